//! However far the watches lag, each revision, node-side pod and guard is created once.

use std::collections::BTreeSet;
use std::time::Duration;

use testbed::{Fault, Rule};

use crate::eventually;
use crate::lab::{Lab, NODES, Set};

/// After two revisions on three nodes. A claim that was given up may have cost its node a guard.
pub fn assert_each_was_created_once(lab: &Lab, set: &Set, claims_given_up: usize) {
    let kinds = ["web-revision-", "web-stage-", "web-commit-"];
    let last = set.settle(2);
    eventually("the audit log to catch up", || {
        last.status.members().all(|entry| lab.created(&entry.guarding.guard.as_ref().unwrap().name) > 0)
    });
    assert_eq!(kinds.map(|kind| lab.created(kind)), [2, 6, 6], "{kinds:?}");
    let guards = lab.created("web-guard-");
    assert!((6..=6 + claims_given_up).contains(&guards), "{guards} guards, {claims_given_up} claims given up");
    let names: Vec<String> = lab.creates().into_iter().filter(|sent| sent.code == 201).map(|sent| sent.name).collect();
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len(), "{names:#?}");
}

fn assert_none_was_sent_twice(lab: &Lab) {
    let refused: Vec<_> = lab.creates().into_iter().filter(|sent| sent.code != 201).map(|sent| sent.name).collect();
    assert_eq!(refused, [""; 0]);
}

#[test]
fn lagging_watches_create_nothing_twice() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operator = lab.operator();
    // Unequal, so that the kinds are also seen out of order.
    for (resource, lag) in [("pods", 400), ("secrets", 900), ("poddisruptionbudgets", 200), ("staticpodsets", 30)] {
        operator.break_on(resource, Fault::Lag(Duration::from_millis(lag)));
    }
    let set = lab.web();
    set.publish("two");
    set.settle(2);
    assert_each_was_created_once(&lab, &set, 0);
    assert_none_was_sent_twice(&lab);
    assert_eq!(set.most_down(), 1);
}

#[test]
fn frozen_watches_create_nothing_twice() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operator = lab.operator();
    let set = lab.web();
    let frozen = ["secrets", "pods"].map(|resource| operator.break_on(resource, Fault::Freeze));
    for rule in frozen {
        operator.wait_fired(rule, 1);
    }
    let before = [1, 3];
    set.publish("two");
    for ((rule, before), (prefix, manager)) in
        frozen.into_iter().zip(before).zip([("web-revision-", "revision"), ("web-stage-", "installer")])
    {
        eventually("the create", || lab.created(prefix) > before);
        // A change of spec makes the reconciler plan again once it has given up waiting for the watch.
        let plans = operator.proxy.add(Rule::new(Fault::Delay(Duration::ZERO)).path(&format!("=staticpod-{manager}")));
        set.edit(serde_json::json!({"revisionHistoryLimit": 5 + before}));
        operator.wait_fired(plans, 1);
        eventually("that plan's write", || operator.proxy.requests().iter().all(|sent| sent.status.is_some()));
        operator.proxy.remove(rule);
    }
    set.settle(2);
    assert_each_was_created_once(&lab, &set, 0);
    assert_none_was_sent_twice(&lab);
}

#[test]
fn lost_replies_create_nothing_twice() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operator = lab.operator();
    let set = lab.web();
    // Behind by more than the first retry, so that the operator sends each create again.
    let lost = ["secrets", "pods"].map(|resource| {
        operator.break_on(resource, Fault::Lag(Duration::from_millis(400)));
        let creates = Rule::new(Fault::LoseReply).method("POST").resource(resource).path("fieldManager");
        operator.proxy.add(creates)
    });
    operator.proxy.add(Rule::new(Fault::LoseReply).resource("pods/eviction").times(1));
    operator.proxy.add(Rule::new(Fault::LoseReply).path("=staticpod-installer").times(4));
    set.publish("two");
    set.settle(2);
    assert!(lost.iter().all(|rule| operator.proxy.fired(*rule) > 0));
    assert_each_was_created_once(&lab, &set, 0);
    assert_eq!((set.starts().len(), set.most_down()), (6, 1));
}
