//! No healthy static pod is stopped past the budget, and the PodDisruptionBudget says the same to drains.

use serde_json::json;
use static_pod_operator::api::labels::Role;

use crate::kubelets::Step;
use crate::lab::{Lab, NODES, code};
use crate::{assert_mentions, eventually};

fn until_min_available(lab: &Lab, wanted: u32) {
    eventually(&format!("minAvailable to be {wanted}"), || {
        lab.find(&lab.budget_path()).is_some_and(|budget| budget["spec"]["minAvailable"] == wanted)
    });
}

#[test]
fn a_dead_node_blocks_the_rollout_and_deleting_it_does_not_go_below_min_available() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    lab.kubelets.set_power("node-3", false);
    lab.kubelets.set_ready("node-3", false);
    set.edit(json!({"rollout": {"minAvailable": 2}, "forceRedeploymentReason": "again"}));
    set.until_says(
        "Progressing",
        "node-3 is not Ready (bring it back; only if its host is gone for good, delete the Node)",
    );
    lab.kubelets.remove("node-3");
    assert_mentions(
        &set.until_says("Progressing", "minAvailable is 2"),
        &["only 2 members", "add a node, or lower it"],
    );
    until_min_available(&lab, 2);
    assert_eq!(code(&lab.evict(&set.guarded(&NODES[..2])[0]).unwrap_err()), 429);
    assert_eq!(set.starts().len(), 3);
    lab.kubelets.add("node-4");
    set.settle(2);
    assert_eq!(set.most_down(), 1);
}

#[test]
fn a_dead_peer_whose_node_is_still_ready_blocks_the_swap() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    lab.kubelets.set_power("node-3", false);
    set.publish("two");
    assert_mentions(&set.until_says("Progressing", "node-3 did not answer"), &["check that it is running"]);
    assert_eq!(set.starts().len(), 3);
    lab.kubelets.set_power("node-3", true);
    set.settle(2);
    assert_eq!(set.most_down(), 1);
}

#[test]
fn a_peer_that_renews_its_lease_before_its_pod_is_back_blocks_the_swap() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    set.guarded(&NODES);
    // As just after a reboot: the kubelet runs, the pod does not, and the guard's status is from before.
    let _stale = lab.kubelets.hold(Some("node-3"), Role::Guard, Step::Start);
    lab.kubelets.set_healthy("node-3", false);
    set.edit(json!({"rollout": {"skipNodes": ["node-2", "node-3"]}, "forceRedeploymentReason": "again"}));
    eventually("a second call to node-3, or a swap", || {
        let now = set.now();
        let silence = now.entry("node-1").and_then(|entry| entry.installation.attempt.as_ref()?.silence);
        silence.is_some_and(|silence| silence.count > 1) || set.starts().len() > 3
    });
    assert_eq!(set.starts().len(), 3);
    lab.kubelets.set_healthy("node-3", true);
    eventually("the swap", || set.starts().len() > 3);
}

#[test]
fn a_drain_and_a_rollout_wait_for_each_other() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    let cordon = |is_on: bool| lab.patch("/api/v1/nodes/node-3", &json!({"spec": {"unschedulable": is_on}}));
    set.edit(json!({"rollout": {"skipNodes": ["node-3"]}}));
    cordon(true);
    let guard = set.guarded(&NODES).into_iter().find(|guard| guard["spec"]["nodeName"] == "node-3").unwrap();
    eventually("the drain", || lab.evict(&guard).is_ok());
    let hold = lab.kubelets.hold(None, Role::Commit, Step::Swapped);
    set.publish("two");
    set.until_says("Progressing", "node-3 is cordoned (uncordon it when its drain is done)");
    assert_eq!(set.starts().len(), 3);

    cordon(false);
    eventually("a swap", || hold.pod().is_some());
    for guard in set.guards() {
        assert_eq!(code(&lab.evict(&guard).unwrap_err()), 429);
    }
}

#[test]
fn the_pod_disruption_budget_follows_membership_and_the_spec_and_is_repaired() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    until_min_available(&lab, 2);
    lab.kubelets.add("node-4");
    until_min_available(&lab, 3);
    set.edit(json!({"rollout": {"maxUnavailable": "75%"}}));
    until_min_available(&lab, 1);
    set.edit(json!({"rollout": {"minAvailable": 2}}));
    until_min_available(&lab, 2);

    let spec = lab.get(&lab.budget_path())["spec"].take();
    assert_eq!(spec["unhealthyPodEvictionPolicy"], "IfHealthyBudget");
    for edit in [
        json!({"spec": {"minAvailable": 0}}),
        json!({"spec": {"minAvailable": null, "maxUnavailable": 4, "unhealthyPodEvictionPolicy": null}}),
        json!({"spec": {"selector": {"matchLabels": {"other": "x"}}}}),
        json!({"metadata": {"labels": null}, "spec": {"minAvailable": 0}}),
    ] {
        lab.patch(&lab.budget_path(), &edit);
        eventually(&format!("{edit} to be undone"), || lab.get(&lab.budget_path())["spec"] == spec);
    }
    lab.delete(&lab.budget_path());
    until_min_available(&lab, 2);
    set.edit(json!({"guard": {"enabled": false}}));
    eventually("the budget and the guards to go", || lab.find(&lab.budget_path()).is_none() && set.guards().is_empty());
}
