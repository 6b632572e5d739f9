//! One replica acts, another takes over, and two at once do no harm.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use static_pod_operator::api::Phase;
use testbed::Fault;

use crate::created_once::assert_each_was_created_once;
use crate::lab::{IMAGE, LEASE, Lab, NODES, Operator, Set, Version};
use crate::{eventually, measured};

fn takeover(signal: Signal, what: &str) {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let mut leader = lab.operator();
    let set = lab.web();
    let standby = lab.operator();
    eventually("the standby to be ready", || standby.probe("/readyz") == 200 && standby.count("GET", "leases") > 1);
    assert!(leader.is_leading() && !standby.is_leading());
    assert!(standby.proxy.requests().iter().all(|sent| sent.method == "GET"));

    let start = Instant::now();
    leader.stop(signal);
    set.publish("two");
    eventually("the standby to lead", || standby.is_leading());
    measured(&format!("takeover after {what}"), start, Instant::now());
    set.settle(2);
    set.assert_never_degraded();
}

#[test]
fn a_standby_takes_over_after_sigkill() {
    takeover(Signal::KILL, "SIGKILL");
}

#[test]
fn a_standby_takes_over_after_sigterm() {
    takeover(Signal::TERM, "SIGTERM");
}

#[test]
fn sigterm_releases_the_lease_and_exits_with_zero() {
    let Some(lab) = Lab::with_nodes(&[]) else { return };
    let mut operator = lab.operator();
    eventually("the operator to lead", || operator.is_leading());
    assert!(lab.get(LEASE)["spec"]["holderIdentity"].is_string());
    assert_eq!(operator.stop(Signal::TERM).code(), Some(0));
    assert!(lab.get(LEASE)["spec"]["holderIdentity"].is_null());
}

/// A leader whose cache has yet to show a peer's guard gives up the claim that the other has just made.
fn claims_given_up(set: &Set) -> usize {
    let phase = |version: &Version, node| Some(version.entry(node)?.installation.attempt.as_ref()?.phase);
    let is_given_up = |pair: &[Arc<Version>], node| {
        (phase(&pair[0], node), phase(&pair[1], node)) == (Some(Phase::Claimed), Some(Phase::Staged))
    };
    set.history().windows(2).map(|pair| NODES.into_iter().filter(|node| is_given_up(pair, node)).count()).sum()
}

fn two_leaders(fault: Option<Fault>) {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operators = [(); 2].map(|()| {
        let mut operator = Operator::new(&lab.cluster);
        operator.start_with(&["--image", IMAGE, "--leader-elect=false"]);
        operator
    });
    if let Some(fault) = fault {
        operators[1].break_on("pods", fault);
    }
    let set = lab.web();
    set.publish("two");
    set.settle(2);
    assert!(operators.iter().all(|operator| operator.count("PATCH", "staticpodsets/status") > 0));
    assert_each_was_created_once(&lab, &set, claims_given_up(&set));
    assert_eq!((set.starts().len(), set.most_down()), (6, 1));
    eventually("the last event", || set.count_events("NodeUpdated") >= 6);
    assert_eq!((set.count_events("RevisionCreated"), set.count_events("NodeUpdated")), (2, 6));
    set.guarded(&NODES);
    set.assert_never_degraded();
}

#[test]
fn two_leaders_at_once_keep_the_invariants() {
    two_leaders(None);
}

#[test]
fn two_leaders_keep_them_when_one_sees_the_pods_late() {
    two_leaders(Some(Fault::Lag(Duration::from_millis(600))));
}
