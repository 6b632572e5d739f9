//! Which doubles a swap gets.

use super::double::{Original, Store};
use super::{Cover, Double, Lack, Phase, Rehearsal, Route};
use crate::api::labels::Role;
use crate::api::{Token, digest};
use crate::kubeadm::{Component, NAMESPACE};
use crate::manifest::{Manifest, ProbeAction, container};
use crate::node::health::RunningPods;
use crate::node::{Error, Node, Sandbox};

/// Below the ports of Services, and those that the kernel hands out.
const PORTS: std::ops::Range<u16> = 24_000..25_000;
const MIB: u64 = 1 << 20;
/// Twice the kubelet's usual threshold for evictions.
const HEADROOM: u64 = 200 * MIB;
/// An API server with nothing stored, and its etcd.
const SCRATCH_MEMORY: u64 = 450 * MIB;
/// The flags that start so bear on what an API server writes or signs, by itself or for its clients.
const WRITING_FLAGS: [&str; 15] = [
    "api-audiences",
    "client-ca-file",
    "emulat",
    "encryption-",
    "etcd-prefix",
    "etcd-servers-overrides",
    "feature-gates",
    "min-compatibility-",
    "requestheader-",
    "runtime-config",
    "service-account-",
    "service-cluster-ip-range",
    "service-node-port-range",
    "storage-",
    "kubernetes-service-node-port",
];
const NO_ETCD: &str =
    "it must not reach the cluster's etcd, and the node runs none whose image could make an empty one";

impl Rehearsal {
    /// `good` is what a fallback would run, and so what must be able to read all that is written. The kubelet has
    /// `slots` to spare.
    pub(in crate::node) fn plan(
        node: &Node,
        [running, good, new]: [&Manifest; 3],
        token: &Token,
        slots: usize,
    ) -> Result<Self, Error> {
        let mut rehearsal = Self::default();
        let is_server = Component::named(&node.site.namespace, &node.site.set) == Some(Component::ApiServer);
        let (originals, scratch) = ([running, good, new].map(|pod| Original::of(node.site, pod)), etcd_image(node)?);
        let mut parts = Vec::new();
        match &originals {
            [_, _, Err(why)] => rehearsal.note(if is_server { Lack::Both } else { Lack::Trial }, why),
            [_, _, Ok(new)] if !is_server => {
                parts.push(Part { of: new, is_new: true, store: Store::Live, covers: None })
            }
            [running, good, Ok(new)] => parts = cast(node, [running, good], new, scratch.as_deref(), &mut rehearsal),
        }
        let mut free = free_ports(node, token.as_str());
        let doubles: Option<Vec<Double>> =
            parts.iter().map(|part| Some(part.double(node, token, free.next()?))).collect();
        let lack = match (parts.iter().any(|part| part.is_new), parts.iter().any(|part| part.covers.is_some())) {
            (true, true) => Lack::Both,
            (true, false) => Lack::Trial,
            (false, true) => Lack::StandIn,
            (false, false) => return Ok(rehearsal),
        };
        let is_live = parts.iter().any(|part| part.store == Store::Live);
        let has_scratch = parts.iter().any(|part| part.store != Store::Live);
        match (doubles, shortage(node, running, (is_live, has_scratch), slots >= parts.len())?) {
            (_, Some(why)) => rehearsal.note(lack, &why),
            (None, _) => rehearsal.note(lack, &no_port()),
            (Some(doubles), None) => rehearsal.doubles = doubles,
        }
        Ok(rehearsal)
    }
}

/// A trial of `new` that can change nothing, or why there can be none.
pub(in crate::node) fn apart(
    node: &Node,
    [running, new]: [&Manifest; 2],
    name: &str,
    etcd: Option<&str>,
    slots: usize,
) -> Result<Result<Manifest, String>, Error> {
    let is_server = Component::named(&node.site.namespace, &node.site.set) == Some(Component::ApiServer);
    let own = etcd_image(node)?;
    let store = match etcd.or(own.as_deref()) {
        _ if !is_server => Store::Live,
        Some(image) => Store::Scratch(image),
        None => return Ok(Err(format!("{NO_ETCD}; name one with --etcd-image"))),
    };
    if let Some(why) = shortage(node, running, (!is_server, is_server), slots > 0)? {
        return Ok(Err(why));
    }
    let port = free_ports(node, name).next().ok_or_else(no_port);
    Ok(port.and_then(|port| Ok(Original::of(node.site, new)?.double(name, Role::Trial, port, store))))
}

/// A double to be.
struct Part<'a> {
    of: &'a Original<'a>,
    is_new: bool,
    store: Store<'a>,
    /// The server whose connections it takes.
    covers: Option<&'a Original<'a>>,
}

impl Part<'_> {
    fn double(&self, node: &Node, token: &Token, port: u16) -> Double {
        let role = if self.covers.is_some() { Role::StandIn } else { Role::Trial };
        let cover = self.covers.map(|server| Cover {
            route: Route { address: server.address().unwrap_or_default(), from: server.port, to: port },
            endpoint: server.endpoint(),
        });
        let pod = self.of.double(&node.layout.helper(role, token), role, port, self.store);
        Double { pod, is_new: self.is_new, cover, phase: Phase::Starting }
    }
}

/// An API server's parts. A revision that may write what the old one cannot read is tried on an empty etcd, and the old
/// one stands in, so that no client reaches the new one before it has passed its health gate.
fn cast<'a>(
    node: &Node,
    [running, good]: [&'a Result<Original<'a>, &'static str>; 2],
    new: &'a Original<'a>,
    scratch: Option<&'a str>,
    rehearsal: &mut Rehearsal,
) -> Vec<Part<'a>> {
    let olds = running.as_ref().and_then(|running| Ok((running, good.as_ref()?))).map_err(|why| *why);
    let covers = olds.and_then(|(running, good)| obstacle([running, good, new]).map_or(Ok(running), Err));
    if let Err(why) = covers {
        rehearsal.note(Lack::StandIn, why);
    }
    if olds.is_ok_and(|(_, good)| writes_alike(node, good, new)) {
        return vec![Part { of: new, is_new: true, store: Store::Live, covers: covers.ok() }];
    }
    if scratch.is_none() {
        rehearsal.note(Lack::Trial, NO_ETCD);
    }
    let trial = scratch.map(|image| Part { of: new, is_new: true, store: Store::Scratch(image), covers: None });
    let stand_in = olds.ok().zip(covers.ok());
    let stand_in =
        stand_in.map(|((_, good), server)| Part { of: good, is_new: false, store: Store::Live, covers: Some(server) });
    trial.into_iter().chain(stand_in).collect()
}

/// Why connections cannot be redirected while one of these servers gives way to another.
fn obstacle(servers: [&Original; 3]) -> Option<&'static str> {
    let is_command = |server: &&Original| {
        let manifest = server.manifest();
        manifest.services().flat_map(|it| it.probes).any(|probe| matches!(probe.action, ProbeAction::Exec { .. }))
    };
    if servers.iter().any(is_command) {
        return Some("a probe that runs a command would take it for the real server");
    }
    let addresses = servers.map(Original::address);
    let differ = addresses.iter().any(|address| *address != addresses[0]);
    addresses[0].err().or(differ.then_some("--bind-address changes"))
}

fn writes_alike(node: &Node, old: &Original, new: &Original) -> bool {
    let flags = |server: &Original| {
        let mut flags = server.call.flags.clone();
        flags.retain(|flag, _| WRITING_FLAGS.iter().any(|start| flag.starts_with(start)));
        flags
    };
    // A file that the node does not have is one of the image's, or is not there for either.
    let has_same_file = |flag: &String| {
        let read = |server: &Original| node.host.read_file(&server.call.on_node(flag)?);
        read(old) == read(new)
    };
    let (before, [old_main, new_main]) = (flags(old), [old, new].map(|server| server.call.main()));
    ["image", "env"].iter().all(|field| old_main[field] == new_main[field])
        && before == flags(new)
        && before.keys().all(has_same_file)
}

fn etcd_image(node: &Node) -> Result<Option<String>, Error> {
    let name = Component::Etcd.name();
    let own = node.read_manifests()?.filter_map(|(_, file)| file.manifest).find(|pod| pod.defines(NAMESPACE, name));
    Ok(own.and_then(|pod| container::main(pod.as_value(), name)["image"].as_str().map(String::from)))
}

/// Each `seed` starts elsewhere, since another double may have been given a port that it has yet to open.
fn free_ports(node: &Node, seed: &str) -> impl Iterator<Item = u16> {
    let start = usize::from_str_radix(&digest(seed.as_bytes())[..4], 16).unwrap_or(0) % PORTS.len();
    PORTS.cycle().skip(start).take(PORTS.len()).filter(|port| node.host.is_port_free(*port))
}

fn no_port() -> String {
    format!("no port from {} to {} is free", PORTS.start, PORTS.end - 1)
}

/// What the node lacks for doubles of the `running` pod: live ones, and ones on an empty etcd.
fn shortage(
    node: &Node,
    running: &Manifest,
    (is_live, has_scratch): (bool, bool),
    has_slots: bool,
) -> Result<Option<String>, Error> {
    if !has_slots {
        return Ok(Some("the kubelet has too few free pod slots".into()));
    }
    let seen = RunningPods::of(node.host, running)?;
    let mut containers = seen.own.iter().chain(&seen.others).flat_map(Sandbox::running);
    let Some(memory) = containers.find_map(|container| node.host.memory(container)) else {
        return Ok(Some("the node does not say how much memory the running pod takes".into()));
    };
    // A server holds more while it fills its caches.
    let live = if is_live { memory.used + memory.used / 4 } else { 0 };
    let needed = live.max(if has_scratch { SCRATCH_MEMORY } else { 0 }) + HEADROOM;
    let words = || format!("the node has {} MiB of memory free, and needs {}", memory.available / MIB, needed / MIB);
    Ok((memory.available < needed).then(words))
}
