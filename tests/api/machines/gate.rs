//! The pre-drain hook: when it is there, and when it is released.

use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{Fault, Rule};

use super::{Fleet, MANUAL, assert_falls_silent};
use crate::lab::{NODES, Set};
use crate::{assert_mentions, eventually};

const HELD: &str = "DeletionGateProgressing";

fn ours() -> Value {
    json!({"name": "staticpod.dev/web", "owner": "staticpodset/web"})
}

fn hooks(fleet: &Fleet, machine: &str) -> Vec<Value> {
    let machine = fleet.get(&fleet.machine_path(machine));
    machine["spec"]["lifecycleHooks"]["preDrain"].as_array().cloned().unwrap_or_default()
}

fn until_hooked(fleet: &Fleet, is_hooked: bool) {
    eventually("the hooks", || NODES.iter().all(|node| hooks(fleet, node).contains(&ours()) == is_hooked));
}

/// How many lines the manual's check before uninstalling prints.
fn left_on_machines(fleet: &Fleet) -> usize {
    let columns = MANUAL.split('\'').find(|quoted| quoted.starts_with("NAME:")).unwrap();
    let output = format!("--output=custom-columns={columns}");
    let listed = fleet.cluster.kubectl(["get", "machines.machine.openshift.io", "-A", &output]).unwrap();
    listed.lines().filter(|line| line.contains("staticpod.dev/")).count()
}

pub(super) fn gated(fleet: &Fleet) -> Set<'_> {
    let set = fleet.web();
    set.edit(json!({"deletionGate": true, "rollout": {"minAvailable": 2}}));
    until_hooked(fleet, true);
    set
}

#[test]
fn it_is_off_by_default_keeps_the_hooks_of_others_and_never_outlives_its_set() {
    let Some(fleet) = Fleet::bare() else { return };
    let mut operator = fleet.operator();
    let set = fleet.web();
    set.edit(json!({"deletionGate": true}));
    assert_mentions(&set.until_says("Degraded", "MachinesOff"), &["kubectl apply -k manifests/machines"]);
    let asked = |path: &str| operator.proxy.requests().iter().any(|sent| sent.path.contains(path));
    assert!(!asked("machine") && !asked("controlplanesets"));
    fleet.switch_on();
    set.until_says("Degraded", "NoMachineAPI");
    assert!(!asked("machine"));

    // Someone else's hook arrives while ours is on its way.
    let edits = operator.proxy.add(Rule::new(Fault::Hold).method("PATCH").path("machines/node-1"));
    fleet.install_machines();
    operator.wait_fired(edits, 1);
    let theirs = json!({"name": "EtcdQuorumOperator", "owner": "clusteroperator/etcd"});
    fleet.patch(&fleet.machine_path("node-1"), &json!({"spec": {"lifecycleHooks": {"preDrain": [theirs]}}}));
    operator.proxy.remove(edits);
    until_hooked(&fleet, true);
    assert_eq!(hooks(&fleet, "node-1"), [theirs.clone(), ours()]);
    set.settle(1);
    assert_falls_silent(&operator);

    for (change, is_hooked) in [
        (json!({"deletionGate": null}), false),
        (json!({"deletionGate": true}), true),
        (json!({"managementState": "Removed"}), false),
        (json!({"managementState": "Managed"}), true),
    ] {
        set.edit(change);
        until_hooked(&fleet, is_hooked);
        set.until("the condition to follow", |set| set.condition("DeletionGateDegraded").is_some() == is_hooked);
    }
    operator.stop(Signal::TERM);
    fleet.delete(&set.path());
    assert_eq!(left_on_machines(&fleet), 3);
    operator.start();
    until_hooked(&fleet, false);
    assert_eq!(left_on_machines(&fleet), 0);
    assert_eq!(hooks(&fleet, "node-1"), [theirs]);
}

#[test]
fn of_two_machines_deleted_at_once_the_second_waits_for_a_healthy_replacement() {
    let Some(fleet) = Fleet::new() else { return };
    let operator = fleet.operator();
    let set = gated(&fleet);
    // The operator does not see its own first release when it decides on the second.
    operator.break_on("machines", Fault::Lag(std::time::Duration::from_millis(500)));
    for node in ["node-1", "node-2"] {
        fleet.delete(&fleet.machine_path(node));
    }
    set.until_says(HELD, "Machine node-2 waits for node-1 to go");
    eventually("the release", || hooks(&fleet, "node-1").is_empty());
    assert_eq!(hooks(&fleet, "node-2"), [ours()]);

    // The drain goes through the PodDisruptionBudget.
    fleet.run_until("the first to go", || fleet.names().len() == 2);
    set.until_says(HELD, "minAvailable is 2");
    fleet.add_machine("new-2");
    set.until_says("Progressing", "its replacement new-2, which has no Node yet");
    fleet.kubelets.add("new-2");
    fleet.kubelets.set_healthy("new-2", false);
    fleet.run_until("the replacement to join", || set.now().says(HELD, "its replacement new-2, which is being"));
    assert_eq!(hooks(&fleet, "node-2"), [ours()]);

    fleet.kubelets.set_healthy("new-2", true);
    set.publish("two");
    fleet.run_until("the second to go", || fleet.names() == ["new-2", "node-3"]);
    set.until("both entries to go", |set| set.status.node_statuses.len() == 2 && set.condition(HELD).is_none());
    assert_eq!(set.count_events("MachineReleased"), 2);
}

#[test]
fn a_peer_that_has_just_died_does_not_make_up_for_a_machine() {
    let Some(fleet) = Fleet::new() else { return };
    let operator = fleet.operator();
    let set = gated(&fleet);
    fleet.kubelets.set_power("node-3", false);
    fleet.delete(&fleet.machine_path("node-1"));
    // Its Node and its guard still look Ready, and the other peer has been heard from.
    set.until_says(HELD, "signs of life from node-3,");
    assert_eq!(hooks(&fleet, "node-1"), [ours()]);
    fleet.kubelets.set_power("node-3", true);
    eventually("the release", || hooks(&fleet, "node-1").is_empty());
    assert_falls_silent(&operator);
}
