//! A guard for each member, and what lets a drain evict it.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use serde_json::{Value, json};
use static_pod_operator::api::labels::Role;

use crate::eventually;
use crate::kubelets::{Step, is_ready, role};
use crate::lab::{Lab, NODES, code, name, pod_path, text};

/// Replays [`Lab::record_pods`], and returns the fewest nodes with a ready guard since there first were `full`.
fn replay(changes: &[Value], full: usize) -> usize {
    let mut guards: BTreeMap<&str, &Value> = BTreeMap::new();
    let mut counts = Vec::new();
    for change in changes.iter().filter(|change| role(&change["pod"]) == Some(Role::Guard)) {
        let pod = &change["pod"];
        guards.remove(name(pod));
        guards.extend((change["exists"] == true).then_some((name(pod), pod)));
        let ready = guards.values().filter(|pod| is_ready(pod));
        counts.push(ready.map(|pod| text(&pod["spec"]["nodeName"])).collect::<BTreeSet<_>>().len());
    }
    counts.into_iter().skip_while(|count| *count < full).min().unwrap()
}

fn cordon(lab: &Lab, node: &str) {
    lab.patch(&format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": true}}));
}

fn guard_on(guards: &[Value], node: &str) -> Value {
    guards.iter().find(|guard| guard["spec"]["nodeName"] == node).unwrap().clone()
}

fn until_budget(lab: &Lab, desired: u32, healthy: u32) {
    eventually(&format!("the budget to have {healthy} of {desired}"), || {
        let status = lab.get(&lab.budget_path())["status"].take();
        status["desiredHealthy"] == desired && status["currentHealthy"] == healthy
    });
}

#[test]
fn a_failed_check_admits_no_second_drain_even_before_the_budget_has_counted_it() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    let guards = set.guarded(&NODES);
    cordon(&lab, "node-3");
    eventually("the first drain", || lab.evict(&guard_on(&guards, "node-3")).is_ok());
    cordon(&lab, "node-2");
    until_budget(&lab, 3, 2);
    let guard = guard_on(&guards, "node-2");
    for is_healthy in [false, true].repeat(20) {
        lab.kubelets.set_healthy("node-2", is_healthy);
        eventually("the guard to notice", || {
            let has_noticed = is_ready(&lab.get(&pod_path(&guard))) == is_healthy;
            assert_eq!(code(&lab.evict(&guard).unwrap_err()), 429);
            has_noticed
        });
    }
    set.guarded(&NODES[..2]);
}

#[test]
fn an_autoscalers_taint_counts_as_a_cordon() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    for key in ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"] {
        let taint = |node: &str, taints: Value| {
            lab.patch(&format!("/api/v1/nodes/{node}"), &json!({"spec": {"taints": taints}}));
        };
        let guards = set.guarded(&NODES);
        let (first, second) = (guard_on(&guards, "node-3"), guard_on(&guards, "node-2"));
        assert_eq!(first["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");
        let mut tolerations = first["spec"]["tolerations"].as_array().unwrap().iter();
        assert!(tolerations.all(|it| it["effect"] == "NoExecute" || it["key"] == "node.kubernetes.io/memory-pressure"));

        taint("node-3", json!([{"key": key, "effect": "NoSchedule"}]));
        // A rollout would go ahead if the node still counted, and a new guard there would make the drain endless.
        eventually("the drain", || lab.evict(&first).is_ok());
        until_budget(&lab, 2, 2);
        set.edit(json!({"forceRedeploymentReason": key, "rollout": {"skipNodes": ["node-3"]}}));
        set.until_says("Progressing", "node-3 is cordoned");
        assert_eq!(code(&lab.evict(&second).unwrap_err()), 429);
        set.guarded(&NODES[..2]);
        taint("node-3", Value::Null);
        set.edit(json!({"rollout": {"skipNodes": null}}));
        set.until("the rollout", |set| set.is("Ready"));
    }
}

#[test]
fn two_broken_nodes_are_released_and_the_healthy_one_is_not() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    for node in &NODES[1..] {
        lab.kubelets.set_healthy(node, false);
    }
    until_budget(&lab, 2, 1);
    for node in NODES {
        cordon(&lab, node);
    }
    for guard in set.guards() {
        assert_eq!(code(&lab.evict(&guard).unwrap_err()), 429);
    }
    assert_eq!(code(&lab.evict(&set.guarded(&NODES[..1])[0]).unwrap_err()), 429);
    eventually("the events", || set.count_events("NodeReleased") == 2);
}

#[test]
fn a_rollout_is_not_over_until_every_node_is_guarded_cordoned_or_not() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    cordon(&lab, "node-3");
    let hold = lab.kubelets.hold(Some("node-3"), Role::Guard, Step::Start);
    let set = lab.create("web", &lab.spec());
    set.until("the wait", |set| set.is("Progressing") && set.says("Progressing", "node-3 waits for its guard, pod"));
    assert!(!set.history().iter().any(|set| set.says("Progressing", "AllNodesAtLatestRevision")));
    drop(hold);
    set.settle(1);
    set.guarded(&NODES);
}

#[test]
fn each_member_has_one_through_node_replacement() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let pods = lab.record_pods();
    let _operator = lab.operator();
    let set = lab.web();
    for (old, new) in [("node-1", "node-4"), ("node-2", "node-2")] {
        lab.kubelets.remove(old);
        lab.kubelets.add(new);
        set.settle(1);
    }
    set.guarded(&["node-2", "node-3", "node-4"]);
    assert_eq!(replay(&pods.lock().unwrap(), 3), 2);
}

#[test]
fn an_operator_upgrade_replaces_them_and_the_budget_with_no_gap_and_restarts_no_static_pod() {
    const NEW: &str = "localhost/static-pod-operator:new";
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let pods = lab.record_pods();
    let mut operator = lab.operator();
    let set = lab.web();
    operator.stop(Signal::TERM);
    lab.patch(&lab.budget_path(), &json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}));
    let budget = lab.get(&lab.budget_path());
    operator.start_with(&["--image", NEW]);
    eventually("new guards", || set.guarded(&NODES).iter().all(|guard| guard["spec"]["containers"][0]["image"] == NEW));
    set.settle(1);
    assert_eq!(replay(&pods.lock().unwrap(), 3), 3);
    until_budget(&lab, 2, 3);
    let now = lab.get(&lab.budget_path());
    assert_eq!(now["metadata"]["uid"], budget["metadata"]["uid"]);
    assert_eq!(now["spec"]["unhealthyPodEvictionPolicy"], "IfHealthyBudget");
    assert_eq!((set.starts().len(), lab.created("web-revision-"), lab.created("web-guard-")), (3, 1, 6));
}

#[test]
fn one_that_has_lost_its_labels_is_replaced() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    lab.patch(&pod_path(&set.guards()[0]), &json!({"metadata": {"labels": null}}));
    set.guarded(&NODES);
}

#[test]
fn long_and_dotted_node_names_each_get_one() {
    let long = "x".repeat(63);
    let nodes = [format!("{long}.a.example"), format!("{long}.b.example"), format!("{}-y.{long}", &long[..23])];
    let nodes = nodes.each_ref().map(String::as_str);
    let Some(lab) = Lab::with_nodes(&nodes) else { return };
    let _operator = lab.operator();
    let set = lab.create(&"s".repeat(48), &lab.spec());
    set.settle(1);
    set.publish("two");
    set.settle(2);
    set.guarded(&nodes);
    set.assert_never_degraded();
}
