//! Making a pod that runs a component beside itself, and that nobody takes for it.

use std::net::IpAddr;
use std::path::Path;

use serde_json::{Value, json};

use super::Endpoint;
use crate::api::labels::{self, Role};
use crate::kubeadm::{Component, PROBES};
use crate::manifest::Manifest;
use crate::manifest::container::{self, items};
use crate::manifest::flags::{self, CommandLine};
use crate::node::invocation::Invocation;
use crate::protocol::Site;

/// The name of the empty etcd's container, and of its volume.
pub(super) const SCRATCH: &str = "staticpod-etcd";
const SCRATCH_PATH: &str = "/staticpod-etcd";
/// No namespace can have this name, so no lease can be taken in it, whatever the program's rights.
const NO_NAMESPACE: &str = "trial.staticpod.dev";
/// The time for a dismissed stand-in to finish its requests.
const DRAIN_SECONDS: u64 = 15;

/// Where a double's API server keeps its data.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Store<'a> {
    /// Where the real one does. So it is for the other components too.
    Live,
    /// In an empty etcd of this image, which ends with the pod.
    Scratch(&'a str),
}

/// A pod that can be doubled.
pub(super) struct Original<'a> {
    site: &'a Site,
    pub call: Invocation,
    pub port: u16,
}

impl<'a> Original<'a> {
    pub fn of(site: &'a Site, manifest: &Manifest) -> Result<Self, &'static str> {
        let call = Invocation::of(site, &manifest.without_registry(|_| None));
        let usual_port = call.as_ref().and_then(|call| call.component.secure_port());
        let (call, usual_port) = call.zip(usual_port).ok_or("no second copy of it can run")?;
        let (component, pod, main) = (call.component, &call.pod, call.main());
        // A second copy of a sidecar could take its socket or its port away from the first.
        if manifest.containers().count() != 1 {
            return Err("the pod has more than one container");
        } else if pod["spec"]["hostNetwork"] != true {
            return Err("the pod is not on the host's network");
        } else if !main["command"][0].as_str().is_some_and(|program| Path::new(program).ends_with(component.name())) {
            return Err("the pod's command does not start with the component's own program");
        }
        // The trial will find out that it is no number.
        let port = call.flag("secure-port").and_then(|port| port.parse().ok()).unwrap_or(usual_port);
        Ok(Self { site, call, port })
    }

    pub fn manifest(&self) -> Manifest {
        self.call.pod.clone().into()
    }

    /// The one that it listens on. `None` for all.
    pub fn address(&self) -> Result<Option<IpAddr>, &'static str> {
        let address = self.call.flag("bind-address").map(|text| text.parse::<IpAddr>()).transpose();
        Ok(address.map_err(|_| "--bind-address is no plain address")?.filter(|ip| !ip.is_unspecified()))
    }

    /// An API server's entry in etcd.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let advertised = self.call.flag("advertise-address").and_then(|text| text.parse::<IpAddr>().ok());
        let ip = advertised.filter(|ip| !ip.is_unspecified()).or(self.address().ok()?).or(self.site.node_ip)?;
        Some(Endpoint {
            key: format!("{}masterleases/{ip}", self.call.etcd_prefix()),
            urls: Some(self.call.list("etcd-servers")).filter(|urls| !urls.is_empty())?,
            files: self.call.etcd_files(),
        })
    }

    pub fn double(&self, name: &str, role: Role, port: u16, store: Store) -> Manifest {
        let (mut spec, mut main) = (self.call.pod["spec"].clone(), self.call.main().clone());
        self.move_probes(&mut main, port);
        // Hooks may tell a balancer that the real one is going. A static pod's requests would evict others.
        remove(&mut main, &["ports", "lifecycle"]);
        let requests = json!({"cpu": "0", "memory": "0"});
        let limits: Value =
            fields(&main["resources"]["limits"]).filter(|(name, _)| !requests[name].is_null()).collect();
        main["resources"] = json!({"limits": limits, "requests": requests});
        // The usher must be a first process, which a signal to stop does not end before its time.
        remove(&mut spec, &["resources", "hostPID", "shareProcessNamespace", "activeDeadlineSeconds"]);
        spec["restartPolicy"] = json!("Always");
        spec["terminationGracePeriodSeconds"] = json!(if role == Role::StandIn { DRAIN_SECONDS } else { 1 });

        flags::edit(&mut main, |line| {
            line.outrank("secure-port", &port.to_string());
            if self.call.component == Component::ApiServer { as_guest(line) } else { self.as_bystander(line) }
        });
        let etcd = match store {
            Store::Scratch(image) => Some(self.use_scratch(&mut spec, &mut main, image)),
            Store::Live => {
                self.part_audit_log(&mut spec, &mut main);
                None
            }
        };
        spec["containers"] = etcd.into_iter().chain([main]).collect();

        // kubeadm, Services and monitors find the real one by its labels, and kubeadm its address by an annotation.
        let is_mark = |key: &String| key.starts_with(labels::PREFIX) || key.contains("kubeadm.kubernetes.io/");
        let annotations: Value =
            fields(&self.call.pod["metadata"]["annotations"]).filter(|(key, _)| !is_mark(key)).collect();
        let metadata = json!({
            "name": name,
            "namespace": self.site.namespace,
            "labels": {labels::SET: self.site.set, labels::ROLE: role.as_str()},
            "annotations": annotations,
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).into()
    }

    /// Any other probe would ask the real one.
    fn move_probes(&self, main: &mut Value, port: u16) {
        for kind in PROBES {
            let mut probe = main.as_object_mut().and_then(|fields| fields.remove(kind)).unwrap_or_default();
            let is_served = |given: &Value| {
                let named = items(&self.call.main()["ports"]).find(|declared| declared["name"] == *given);
                *named.map_or(given, |declared| &declared["containerPort"]) == self.port
            };
            let way = ["httpGet", "tcpSocket"].into_iter().find(|way| is_served(&probe[way]["port"]));
            // One that can never lead may never be ready, nor one that is newer than the API server.
            if let Some(way) = way.filter(|_| self.call.component == Component::ApiServer || kind != "readinessProbe") {
                probe[way]["port"] = json!(port);
                main[kind] = probe;
            }
        }
    }

    /// The controller manager and the scheduler do nothing until they lead, which this one never can.
    fn as_bystander(&self, line: &mut CommandLine) {
        const COORDINATED: &str = "CoordinatedLeaderElection";
        line.set("leader-elect", &["true".into()]);
        line.outrank("leader-elect-resource-namespace", NO_NAMESPACE);
        let mut gates = self.call.flags.get("feature-gates").into_iter().flatten();
        if gates.any(|gates| gates.contains(COORDINATED) || gates.contains("AllBeta=true")) {
            line.extend("feature-gates", &[format!("{COORDINATED}=false")]);
        }
    }

    /// Two servers that rotate one file write over each other's events, so `audit.log` gets an `audit-stand-in.log`.
    fn part_audit_log(&self, spec: &mut Value, main: &mut Value) {
        const FLAG: &str = "audit-log-path";
        let beside = |path: &str| {
            let (stem, extension) = (Path::new(path).file_stem(), Path::new(path).extension());
            let extension = extension.map(|it| format!(".{}", it.display())).unwrap_or_default();
            let name = format!("{}-stand-in{extension}", stem.unwrap_or_default().display());
            Path::new(path).with_file_name(name).display().to_string()
        };
        let Some(path) = self.call.flag(FLAG).filter(|path| path != "-" && !path.starts_with("/dev/")) else { return };
        // Only the file itself may be mounted. One that the kubelet made beside it would be for everyone to read.
        let is_file = items(&main["volumeMounts"]).any(|mount| mount["mountPath"] == path);
        let own = self.call.on_node(FLAG).filter(|_| is_file).and_then(|file| {
            let (directory, file) = file.rsplit_once('/')?;
            let (name, source) = ("staticpod-audit", json!({"path": format!("{directory}/")}));
            container::put(spec, "volumes", "name", json!({"name": name, "hostPath": source}));
            container::put(main, "volumeMounts", "name", json!({"name": name, "mountPath": format!("/{name}")}));
            Some(format!("/{name}/{file}"))
        });
        flags::set(main, FLAG, &[beside(&own.unwrap_or(path))]);
    }

    /// Returns the container of the empty etcd. It has no port: whoever could write to it could have this server sign
    /// tokens with the cluster's key.
    fn use_scratch(&self, spec: &mut Value, main: &mut Value, image: &str) -> Value {
        flags::edit(main, |line| {
            line.set("etcd-servers", &[format!("unix://{SCRATCH_PATH}/client:1")]);
            // Its events are of no cluster's, so they go to no reader.
            let audit = self.call.flags.contains_key("audit-log-path").then(|| format!("{SCRATCH_PATH}/audit.log"));
            line.set("audit-log-path", audit.as_slice());
            if self.call.flags.contains_key("audit-webhook-config-file") {
                // The file is read, but no batch is ever due, and the server is killed before it would send the last.
                line.outrank("audit-webhook-mode", "batch");
                line.outrank("audit-webhook-batch-max-size", "1000000");
                line.outrank("audit-webhook-batch-max-wait", "48h");
                line.outrank("shutdown-delay-duration", "1h");
            }
            for flag in ["etcd-servers-overrides", "etcd-cafile", "etcd-certfile", "etcd-keyfile"] {
                line.set(flag, &[]);
            }
        });
        let mount = json!({"name": SCRATCH, "mountPath": SCRATCH_PATH});
        container::put(spec, "volumes", "name", json!({"name": SCRATCH, "emptyDir": {"medium": "Memory"}}));
        container::put(main, "volumeMounts", "name", mount.clone());
        json!({
            "name": SCRATCH,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "workingDir": SCRATCH_PATH,
            "command": [
                "etcd",
                "--listen-client-urls=unix://client:1",
                "--advertise-client-urls=unix://client:1",
                "--listen-peer-urls=unix://peer:1",
                "--initial-advertise-peer-urls=unix://peer:1",
                "--initial-cluster=default=unix://peer:1",
            ],
            "securityContext": main["securityContext"],
            "volumeMounts": [mount],
        })
    }
}

/// Has an API server leave the Service and the real one's socket alone, and be quick to drain.
fn as_guest(line: &mut CommandLine) {
    line.outrank("endpoint-reconciler-type", "none");
    line.set("debug-socket-path", &[]);
    // The usher learns of a dismissal no sooner than the kubelet.
    line.outrank("shutdown-delay-duration", "2s");
    line.outrank("shutdown-watch-termination-grace-period", "1s");
}

fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (String, Value)> {
    object.as_object().cloned().into_iter().flatten()
}
