//! The deletion gate and the ControlPlaneSet, with a provider that boots simulated kubelets.

mod control_plane;
mod created_once;
mod gate;

use std::ops::Deref;

use http::Method;
use serde_json::{Value, json};
use static_pod_operator::api::ControlPlaneSetStatus;
use testbed::provider::{Provider, control_plane_set, machine_from};
use testbed::{Fault, Rule, RuleId};

use crate::lab::{Lab, NODES, Operator, name};
use crate::{eventually, eventually_some};

const MANUAL: &str = include_str!("../../../docs/machines.md");
const OVERLAY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/machines");
const SETS: &str = "/apis/staticpod.dev/v1alpha1/controlplanesets";
const MASTERS: &str = "/apis/staticpod.dev/v1alpha1/controlplanesets/masters";

/// A lab with the nodes `node-1` to `node-3`, which leaves its cluster without Machines for the next test.
pub struct Fleet {
    provider: Provider,
    lab: Lab,
}

impl Deref for Fleet {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Fleet {
    /// With neither the Machine API nor `manifests/machines`.
    pub fn bare() -> Option<Self> {
        let lab = Lab::with_nodes(&NODES)?;
        let provider = Provider::new(lab.cluster.kubeconfig(), &lab.namespace, &lab.path("pods")).unwrap();
        Some(Self { provider, lab })
    }

    /// With both, and a running Machine for each node.
    fn new() -> Option<Self> {
        let fleet = Self::bare()?;
        fleet.switch_on();
        fleet.install_machines();
        Some(fleet)
    }

    pub fn switch_on(&self) {
        self.cluster.kubectl(["apply", "--kustomize", OVERLAY]).unwrap();
        eventually("ControlPlaneSets to be served", || self.find(SETS).is_some());
    }

    fn install_machines(&self) {
        self.cluster.install_machine_api().unwrap();
        for node in NODES {
            self.add_machine(node);
        }
        self.run_until("the Machines to run", || {
            self.machines().iter().all(|machine| machine["status"]["phase"] == "Running")
        });
    }

    fn add_machine(&self, name: &str) {
        self.post(
            &self.provider.machines,
            &machine_from(&control_plane_set(&self.namespace)["spec"]["template"], name),
        );
    }

    fn machine_path(&self, name: &str) -> String {
        format!("{}/{name}", self.provider.machines)
    }

    fn machines(&self) -> Vec<Value> {
        self.provider.list().unwrap()
    }

    fn names(&self) -> Vec<String> {
        self.machines().iter().map(|machine| name(machine).into()).collect()
    }

    /// Lets the provider work meanwhile.
    fn run_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        eventually(what, || {
            self.provider.step(&self.kubelets).unwrap();
            holds()
        });
    }

    /// Creates the set `masters`, with these fields in its spec.
    pub fn create_masters(&self, fields: &Value) {
        let mut set = control_plane_set(&self.namespace);
        json_patch::merge(&mut set["spec"], fields);
        self.post(SETS, &set);
    }

    fn edit_masters(&self, spec: &Value) {
        self.patch(MASTERS, &json!({"spec": spec}));
    }

    /// The status of `masters`, if it describes the present spec.
    fn status(&self) -> Option<ControlPlaneSetStatus> {
        let mut set = self.get(MASTERS);
        let status = serde_json::from_value::<Option<ControlPlaneSetStatus>>(set["status"].take()).unwrap()?;
        (status.observation.observed_generation == set["metadata"]["generation"].as_i64()).then_some(status)
    }

    fn says(&self, kind: &str, words: &str) -> Option<ControlPlaneSetStatus> {
        self.status().filter(|status| {
            let mut said = status.conditions.iter().filter(|condition| condition.kind == kind);
            said.any(|condition| condition.reason.contains(words) || condition.message.contains(words))
        })
    }

    fn until_says(&self, kind: &str, words: &str) -> ControlPlaneSetStatus {
        eventually_some(&format!("{kind} of masters to say {words:?}"), || self.says(kind, words))
    }

    /// Runs the provider until the set has three Machines, all up to date and none of them among `gone`.
    fn finish(&self, gone: &[&str]) {
        self.run_until("the replacements to finish", || {
            let is_done = |status: ControlPlaneSetStatus| {
                status.roster.machines.iter().all(|machine| !gone.contains(&machine.name.as_str()))
            };
            self.says("Progressing", "AllMachinesUpdated").is_some_and(is_done)
        });
        assert_eq!(self.names().len(), 3);
    }

    /// The name and status code of each request to create a Machine, as the API server recorded them.
    fn machine_creates(&self) -> Vec<(String, u16)> {
        let sent = self.requests_to_create(&["machines"]);
        sent.into_iter().map(|entry| (entry.name, entry.code)).collect()
    }

    fn until_creates(&self, count: usize) -> Vec<(String, u16)> {
        eventually_some("the creates", || Some(self.machine_creates()).filter(|sent| sent.len() >= count))
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("masters: {:?}\n{:?}", self.send(Method::GET, MASTERS, &Value::Null), self.provider.list());
        }
        for machine in self.provider.list().unwrap_or_default() {
            let free = json!({"metadata": {"finalizers": null}});
            let _ = self.send(Method::PATCH, &self.machine_path(name(&machine)), &free);
        }
        for what in [&["--kustomize", OVERLAY][..], &["crd/machines.machine.openshift.io"]] {
            let deleted = self.cluster.kubectl(["delete", "--ignore-not-found"].iter().chain(what));
            assert!(deleted.is_ok() || std::thread::panicking(), "{deleted:?}");
        }
    }
}

/// Lays a fault on the creates of Machines, and not on their dry runs.
fn break_creates(operator: &Operator, fault: Fault) -> RuleId {
    operator.proxy.add(Rule::new(fault).method("POST").resource("machines").path("fieldManager").times(1))
}

/// Waits for three renewals of the Lease with nothing else in between, which outlasts every retry.
fn assert_falls_silent(operator: &Operator) {
    eventually("the operator to fall silent", || {
        let sent = operator.proxy.requests();
        let quiet = sent.iter().rev().take_while(|request| request.is_watch() || request.resource() == "leases");
        quiet.filter(|request| request.method == "PUT").count() >= 3
    });
}
