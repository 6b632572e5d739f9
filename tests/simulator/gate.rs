//! The deletion gates of two sets against modelled Machines: two leaders, lagging watches, lost replies, crashes,
//! broken pods, and nodes that die and stay Ready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};
use static_pod_operator::api::{ControlPlaneSet, Moment, StaticPodSet, labels};
use static_pod_operator::common::machines::{MACHINE_DEFINITION, MACHINES, MachineView};
use static_pod_operator::common::{NODES, NodeView, SETS};
use static_pod_operator::engine::{DEFINITIONS, Query, Reply, Request, RequestError, Store, Undeleted, Verb};
use static_pod_operator::kinds::static_pod_set::{PODS, PodView, Renewal};

use crate::api::Table;
use crate::operand::new_set;
use crate::process::{Call, Process};
use crate::requests::{pod_labels, refused, select, written};

const SEEDS: u64 = 100;
const NAMES: [&str; 2] = ["db", "web"];
const MIN_AVAILABLE: usize = 2;
const NODE_GRACE: i64 = 45_000;
/// For how long a renewal speaks for a node.
const LEASE_LIFE: i64 = 15_000;
const EXPECTED: [&str; 5] =
    ["a broken pod's Machine goes first", "a dead peer holds a release", "crash", "lost reply", "two Machines go"];

#[derive(Default)]
struct Host {
    renewed: i64,
    dead_since: Option<i64>,
    /// By set.
    broken_since: BTreeMap<&'static str, i64>,
}

#[derive(Default)]
struct Model {
    rng: Rng,
    now: i64,
    is_stormy: bool,
    hosts: BTreeMap<String, Host>,
    sets: Table<StaticPodSet>,
    /// What each gate last applied.
    applied: BTreeMap<String, Value>,
    machines: Table<MachineView>,
    nodes: Table<NodeView>,
    pods: Table<PodView>,
    events: BTreeSet<&'static str>,
}

fn start() -> Process {
    let process = Process::new(false);
    let definitions = [ControlPlaneSet::DEFINITION, MACHINE_DEFINITION].map(|name| (name.into(), Arc::default()));
    process.cache.replace(&DEFINITIONS.all(), Store::of::<Undeleted>(definitions));
    process
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut model = Self { rng: Rng::with_seed(seed), now: 1_000_000_000, is_stormy: true, ..Self::default() };
        for name in (1..=4).map(|number| format!("node-{number}")) {
            let hooks = NAMES.map(|set| json!({"name": format!("{}{set}", labels::HOOK_PREFIX)}));
            let machine = MachineView {
                namespace: "ns".into(),
                name: name.clone(),
                uid: name.as_str().into(),
                spec: json!({"lifecycleHooks": {"preDrain": hooks}}),
                node: Some(name.as_str().into()),
                ..MachineView::default()
            };
            model.machines.put(&machine.key(), machine);
            model.hosts.insert(name, Host { renewed: model.now - model.rng.i64(0..10_000), ..Host::default() });
        }
        model.publish();
        model
    }

    fn strikes(&mut self, odds: u32) -> bool {
        self.is_stormy && self.rng.u32(..odds) == 0
    }

    /// What the kubelets, the node controller and the other reconcilers make of the hosts.
    fn publish(&mut self) {
        fn put<V: Clone + PartialEq>(table: &mut Table<V>, name: &str, new: V) {
            if table.get(name) != Some(&new) {
                table.put(name, new);
            }
        }
        for (name, host) in &mut self.hosts {
            if host.dead_since.is_none() && self.now - host.renewed >= 10_000 {
                host.renewed = self.now;
            }
            let (ready, labels) = (self.now - host.renewed < NODE_GRACE, crate::simulation::member_labels());
            let node = NodeView {
                name: name.as_str().into(),
                uid: name.as_str().into(),
                ready,
                labels,
                ..NodeView::default()
            };
            put(&mut self.nodes, name, node);
            for set in NAMES {
                let (pod, is_ready) = (format!("{set}-{name}"), ready && !host.broken_since.contains_key(set));
                if self.pods.get(&pod).is_none_or(|known| known.ready != is_ready) {
                    let metadata = json!({"name": pod, "labels": {labels::SET: set, labels::ROLE: "guard"}});
                    let guard = json!({"metadata": metadata, "spec": {"nodeName": name, "containers": []}});
                    let guard = PodView::of(&serde_json::from_value(guard).unwrap()).unwrap();
                    self.pods.put(&pod, PodView { ready: is_ready, ..guard });
                }
            }
        }
        for name in NAMES {
            self.publish_status(name);
        }
    }

    fn publish_status(&mut self, name: &str) {
        let applied = self.applied.entry(name.into()).or_default();
        let entry = |node: &String| {
            let mut own = applied["nodeStatuses"].as_array().into_iter().flatten();
            let guard = self.pods.get(&format!("{name}-{node}")).unwrap();
            json!({
                "nodeName": node, "nodeUID": node, "currentHash": "one", "desiredHash": "one",
                "guard": {"name": guard.name, "ready": guard.ready},
                "leaving": own.any(|entry| entry["nodeName"] == *node && entry["leaving"] == true),
            })
        };
        let status = json!({
            "selectedGeneration": 1, "publishedGeneration": 1, "nodeStatuses": self.hosts.keys().map(entry).collect::<Value>(),
            "conditions": applied["conditions"].as_array().cloned().unwrap_or_default(),
        });
        let status = Some(Deserialize::deserialize(&status).unwrap());
        if self.sets.get(name).is_none_or(|known| known.status != status) {
            let mut set = StaticPodSet { status, ..new_set(name) };
            (set.spec.deletion_gate, set.spec.rollout.min_available) = (true, Some(MIN_AVAILABLE));
            (set.metadata.uid, set.metadata.generation) = (Some(name.into()), Some(1));
            set.metadata.resource_version = Some((self.sets.version() + 1).to_string());
            self.sets.put(name, set);
        }
    }

    fn edit_machine(&mut self, node: &str, edit: impl FnOnce(&mut MachineView)) {
        let version = (self.machines.version() + 1).to_string();
        self.machines.edit(&format!("ns/{node}"), |machine| {
            edit(machine);
            machine.resource_version = version;
        });
    }

    fn delete(&mut self, node: &str) {
        let now = Moment(self.now);
        self.edit_machine(node, |machine| machine.deleted = machine.deleted.or(Some(now)));
    }

    /// Destroys the hosts that no hook holds.
    fn provide(&mut self) {
        let free = self.machines.all().filter(|machine| machine.is_deleting() && machine.hooks().is_empty());
        for machine in free.cloned().collect::<Vec<_>>() {
            self.machines.remove(&machine.key());
            self.nodes.remove(&machine.name);
            self.hosts.remove(&machine.name);
        }
    }

    fn meddle(&mut self) {
        let (node, set) = (self.rng.choice(self.hosts.keys()).unwrap().clone(), self.rng.choice(NAMES).unwrap());
        let staying = self.machines.all().filter(|machine| !machine.is_deleting()).count();
        match self.rng.u8(..8) {
            0..3 if staying > MIN_AVAILABLE => self.delete(&node),
            3 => _ = self.hosts.get_mut(&node).unwrap().dead_since.get_or_insert(self.now),
            4 => _ = self.hosts.get_mut(&node).unwrap().broken_since.entry(set).or_insert(self.now),
            _ => self.heal(),
        }
    }

    fn heal(&mut self) {
        self.hosts.values_mut().for_each(|host| *host = Host { renewed: host.renewed, ..Host::default() });
    }

    /// The invariant is checked here, where it would be broken.
    fn release(&mut self, set: &str, machine: &MachineView, planned_at: i64) {
        let alive_at = machine.deleted.unwrap().0.max(planned_at - LEASE_LIFE);
        let serves = |other: &&MachineView| {
            let host = &self.hosts[&other.name];
            other.name != machine.name
                && other.is_gated_by(set)
                && host.dead_since.is_none_or(|since| since >= alive_at)
                && host.broken_since.get(set).is_none_or(|since| *since >= planned_at)
        };
        let (serving, floor) = (self.machines.all().filter(serves).count(), (self.hosts.len() - 1).max(MIN_AVAILABLE));
        assert!(serving >= floor, "{set} releases {} with {serving} peers of {floor}", machine.name);
    }

    fn read(&self, query: &Query) -> Store {
        match &*query.kind {
            "Node" => select(query, self.nodes.objects.clone(), |node| node.labels.clone()),
            "Pod" => select(query, self.pods.objects.clone(), pod_labels),
            _ => {
                let lease =
                    |host: &Host| Arc::new(Renewal { time: Moment(host.renewed), duration: Duration::from_secs(40) });
                select(query, self.hosts.iter().map(|(name, host)| (name.clone(), lease(host))), |_| BTreeMap::new())
            }
        }
    }

    fn write(&mut self, set: &str, request: &Request, planned_at: i64) -> Result<Reply, RequestError> {
        let version = request.object().map(|object| object["metadata"]["resourceVersion"].clone()).unwrap_or_default();
        let reply = match &request.verb {
            Verb::ApplyStatus { object, .. }
                if version == json!(self.sets.get(set).unwrap().metadata.resource_version) =>
            {
                self.applied.insert(set.into(), object["status"].clone());
                self.publish_status(set);
                written(self.sets.get(set).unwrap().metadata.resource_version.as_ref().unwrap().parse().unwrap())
            }
            Verb::Edit(patch) => {
                let machine = self.machines.get(&format!("ns/{}", request.name)).cloned();
                let is_current =
                    |machine: &MachineView| patch["metadata"]["resourceVersion"] == machine.resource_version;
                let Some(machine) = machine.filter(is_current) else { return refused(409, "conflict") };
                self.release(set, &machine, planned_at);
                self.edit_machine(&request.name, |machine| machine.spec = patch["spec"].clone());
                written(self.machines.version())
            }
            Verb::Create(_) => Reply::default(),
            _ => return refused(409, "conflict"),
        };
        if self.strikes(8) {
            self.events.insert("lost reply");
            return Err(RequestError::Failed("no answer".into()));
        }
        Ok(reply)
    }

    fn operate(&mut self, process: &mut Process) {
        process.supervise();
        let queries: Vec<Query> = process.cache.world().stores.keys().cloned().collect();
        for query in &queries {
            match &*query.kind {
                _ if self.strikes(2) => {}
                kind if kind == SETS.kind => process.feed(query, &self.sets, u64::MAX),
                kind if kind == NODES.kind => process.feed(query, &self.nodes, u64::MAX),
                kind if kind == PODS.kind => process.feed(query, &self.pods, u64::MAX),
                kind if kind == MACHINES.kind => process.feed(query, &self.machines, u64::MAX),
                _ => process.feed(query, &Table::<Undeleted>::default(), u64::MAX),
            }
        }
        for task in process.tasks.values_mut() {
            let Some(set) = task.label.strip_suffix("/staticpod-deletion-gate").map(String::from) else { continue };
            for call in task.port.calls.take() {
                match call {
                    Call::Read(query, reply) => _ = reply.send(Ok(self.read(&query))),
                    Call::Send(request, reply) => {
                        _ = reply.send(self.write(&set, &request, task.port.planned_at.get()))
                    }
                }
            }
            task.poll(self.now);
        }
        if self.strikes(400) {
            self.events.insert("crash");
            *process = start();
        }
    }

    fn step(&mut self, operators: &mut [Process]) {
        self.now += self.rng.i64(1..600);
        if self.strikes(60) {
            self.meddle();
        }
        if self.rng.u8(..20) == 0 {
            self.provide();
        }
        self.publish();
        let operator = self.rng.usize(..operators.len());
        self.operate(&mut operators[operator]);
    }

    fn assert_deletions_end(&mut self, operators: &mut [Process]) {
        self.is_stormy = false;
        let have_ended = (0..3000).any(|_| {
            self.step(operators);
            self.machines.all().all(|machine| !machine.is_deleting())
        });
        assert!(have_ended, "a deadlock: {:#?}", self.applied);
    }
}

fn run(seed: u64) -> BTreeSet<&'static str> {
    let mut model = Model::new(seed);
    let mut operators: Vec<Process> = (0..=seed % 2).map(|_| start()).collect();
    if seed.is_multiple_of(5) {
        // Only one set needs the later deletion to go first, and nobody repairs its pod.
        let set = model.rng.choice(NAMES).unwrap();
        model.hosts.get_mut("node-2").unwrap().broken_since.insert(set, 0);
        model.delete("node-1");
        model.now += 1000;
        model.delete("node-2");
        model.assert_deletions_end(&mut operators);
        model.events.insert("a broken pod's Machine goes first");
        return model.events;
    }
    for _ in 0..800 {
        model.step(&mut operators);
        let is_named =
            |name: &String| model.applied.values().any(|it| it.to_string().contains(&format!("life from {name},")));
        if model.hosts.iter().any(|(name, host)| host.dead_since.is_some() && is_named(name)) {
            model.events.insert("a dead peer holds a release");
        }
    }
    model.heal();
    model.assert_deletions_end(&mut operators);
    model.events.extend((model.hosts.len() == 2).then_some("two Machines go"));
    model.events
}

#[test]
fn no_machine_goes_without_live_peers_and_every_deletion_ends() {
    crate::seeds::cover_machines(SEEDS, &EXPECTED, run);
}
