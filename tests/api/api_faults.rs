//! The operator outlasts whatever the API server, or the way to it, does.

use std::time::Instant;

use http::Method;
use serde_json::json;
use static_pod_operator::api::crd;
use testbed::{Fault, Rule};

use crate::lab::{Lab, NODES};
use crate::selectors::DEFINITIONS;
use crate::{eventually, measured};

/// Seven watches and the Lease. At worst each starts with a burst, and then tries once a second.
const STREAMS: u64 = 8;
const BURST: u64 = 5;

fn outage(fault: Fault) {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let mut operator = lab.operator();
    let set = lab.web();
    let (start, before) = (Instant::now(), operator.proxy.requests().len());
    let cut = operator.proxy.add(Rule::new(fault));
    eventually("the operator to pause", || !operator.is_leading());
    set.publish("two");
    let (requests, seconds) = ((operator.proxy.requests().len() - before) as u64, start.elapsed().as_secs());
    assert!(requests <= STREAMS * (BURST + seconds), "{requests} requests in {seconds} s");
    assert!(operator.is_running());
    assert_eq!(operator.probe("/healthz"), 200);

    let start = Instant::now();
    operator.proxy.remove(cut);
    let resumed = set.first(start, "the operator to resume", |set| set.is("Progressing")).seen;
    measured(&format!("resume after {fault:?} ({requests} requests in {seconds} s of outage)"), start, resumed);
    set.settle(2);
    set.assert_never_degraded();
}

#[test]
fn a_dead_watch_is_noticed() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let operator = lab.operator();
    let set = lab.web();
    let silence = operator.break_on("configmaps", Fault::SilenceWatches);
    operator.wait_fired(silence, 1);
    let start = Instant::now();
    set.publish("two");
    measured("dead watch to Progressing", start, set.first(start, "Progressing", |set| set.is("Progressing")).seen);
    set.settle(2);
}

#[test]
fn a_reset_api_pauses_the_operator_until_it_returns() {
    outage(Fault::Reset);
}

#[test]
fn a_black_hole_pauses_the_operator_until_it_ends() {
    outage(Fault::BlackHole);
}

#[test]
fn expired_watches_are_listed_again_and_show_what_vanished() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operator = lab.operator();
    let set = lab.web();
    let expiry = operator.proxy.add(Rule::new(Fault::Expire));
    operator.wait_fired(expiry, 7);
    lab.kubelets.remove("node-3");
    lab.delete(&lab.budget_path());
    set.publish("two");
    operator.proxy.remove(expiry);
    set.settle(2);
    eventually("the budget to return", || lab.find(&lab.budget_path()).is_some());
    set.assert_never_degraded();
}

#[test]
fn a_rollout_outlasts_429_500_and_504_on_every_kind_of_request() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operator = lab.operator();
    let set = lab.web();
    let requests = [
        ("GET", "configmaps"),
        ("GET", "pods"),
        ("POST", "secrets"),
        ("POST", "pods/eviction"),
        ("POST", "pods"),
        ("DELETE", "pods"),
        ("PATCH", "staticpodsets/status"),
    ];
    let mut rules = Vec::new();
    for (method, resource) in requests {
        let rule = |code| Rule::new(Fault::Status(code)).method(method).resource(resource).watch(false).times(1);
        rules.extend([500, 504, 429].map(|code| operator.proxy.add(rule(code))));
    }
    set.publish("two");
    set.settle(2);
    assert!(rules.iter().all(|rule| operator.proxy.fired(*rule) == 1));
    assert_eq!((set.starts().len(), set.most_down()), (6, 1));
    assert!(set.history().iter().all(|version| !version.is("Degraded")));
}

#[test]
fn a_direct_read_that_keeps_failing_shows_in_a_condition() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let operator = lab.operator();
    let set = lab.web();
    let refusal = operator.proxy.add(Rule::new(Fault::Status(500)).resource("nodes").path("labelSelector"));
    lab.kubelets.add("node-2");
    let said = set.until_says("NodeControllerDegraded", "RequestFailed");
    assert!(said.contains("cannot list the selected Nodes") && set.now().entry("node-2").is_none(), "{said}");
    operator.proxy.remove(refusal);
    assert!(!set.settle(1).is("NodeControllerDegraded"));
}

#[test]
fn a_plan_that_keeps_being_dropped_shows_in_a_condition() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let operator = lab.operator();
    let set = lab.web();
    // The cache keeps a Node that is deleted before the direct read can confirm it.
    let hold = operator.proxy.add(Rule::new(Fault::Hold).resource("nodes").path("labelSelector"));
    lab.kubelets.add("node-2");
    operator.wait_fired(hold, 1);
    let freeze = operator.proxy.add(Rule::new(Fault::Freeze).resource("nodes"));
    lab.kubelets.remove("node-2");
    operator.proxy.remove(hold);

    let said = set.until_says("NodeControllerDegraded", "Unconfirmed");
    assert!(said.contains("the Nodes to add match spec.nodeSelector") && set.now().entry("node-2").is_none(), "{said}");
    operator.proxy.remove(freeze);
    eventually("the condition to clear", || !set.now().is("NodeControllerDegraded"));
}

#[test]
fn a_status_that_the_definition_refuses_shows_in_a_condition() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    let (definition, path) = (crd::definition().unwrap(), format!("{DEFINITIONS}/staticpodsets.staticpod.dev"));
    let mut narrow = json!({"spec": definition["spec"]});
    let status = &mut narrow["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["properties"]["selectedGeneration"]["maximum"] = json!(1);
    lab.patch(&path, &narrow);
    let trial = format!("{}/status?dryRun=All", set.path());
    let is_refused = || lab.send(Method::PATCH, &trial, &json!({"status": {"selectedGeneration": 2}})).is_err();
    eventually("the narrower definition to hold", is_refused);

    set.edit(json!({"revisionHistoryLimit": 6}));
    let said = set.until_says("NodeControllerDegraded", "RequestFailed");
    lab.patch(&path, &json!({"spec": definition["spec"]}));
    assert!(said.contains("cannot apply the status") && said.contains("selectedGeneration"), "{said}");
    eventually("the condition to clear", || !set.now().is("NodeControllerDegraded"));
}
