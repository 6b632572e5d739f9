//! Whatever dies at whichever step of a swap, the node ends with an API server that serves, and with no redirect.

use serde_json::json;
use static_pod_operator::api::Revision;
use testbed::Options;

use super::FIRST;
use super::plane::{API, Plane};
use crate::lab::condition;

/// Each is found by words that its process has.
const STAND_IN: &str = "--secure-port=24";
const USHER: &str = r#""task":{"usher""#;
const WATCHDOG: &str = r#""task":{"watch""#;
const COMMIT: &str = r#""task":{"commit""#;
const NODE: &str = "the node";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Trial,
    Redirected,
    Renamed,
}

fn signal(plane: &Plane, signal: &str, victim: &str) {
    plane.lab.eventually(victim, || {
        let pids = plane.pids(FIRST, victim);
        !pids.is_empty() && plane.lab.node_shell(FIRST, &format!("kill -{signal} {}", pids.join(" "))).is_ok()
    });
}

/// Starts a revision, and holds its swap at a step.
fn reach(plane: &Plane, step: Step, revision: i32) {
    // The second gets a trial on an empty etcd, and then the old revision for its stand-in.
    let name =
        ["event-ttl", "service-account-max-token-expiration"][(revision.unsigned_abs() as usize + step as usize) % 2];
    let (lab, flag) = (&plane.lab, format!("--{name}={revision}h"));
    // The pod that replaces the old one stays unproven for long enough to be met.
    let rollout = json!({"minReadySeconds": if step == Step::Renamed { 8 } else { 1 }});
    let change = json!({"spec": {"overlay": {"flags": {name: format!("{revision}h")}}, "rollout": rollout}});
    lab.eventually("the edit", || {
        lab.kubectl(["patch", "sps", API, "--type=merge", "-p", &change.to_string()]).is_ok()
    });
    lab.eventually("a stand-in", || !plane.pids(FIRST, STAND_IN).is_empty());
    match step {
        Step::Trial => assert!(!plane.rules(FIRST).contains("staticpod")),
        Step::Redirected => {
            // At a moment when it does not hold the set's lock.
            let pid = plane.pids(FIRST, COMMIT).join(" ");
            plane.shell(FIRST, &format!("flock {}/{API} kill -STOP {pid}", crate::lab::RESOURCES));
            lab.eventually("the redirect", || {
                plane.state(FIRST)["staged"]["armed"]["rehearsal"]["doubles"][0]["phase"] == "serving"
            });
        }
        Step::Renamed => lab.eventually("the rename", || plane.manifest(FIRST, API).contains(&flag)),
    }
    assert_eq!(plane.manifest(FIRST, API).contains(&flag), step == Step::Renamed);
    assert!(step == Step::Trial || plane.rules(FIRST).contains("dport set 24"));
}

fn kill_at(step: Step) {
    let Some(plane) = Plane::boot(Options::kubeadm_cluster(1)) else { return };
    let (lab, set) = (&plane.lab, plane.set(API));
    set.apply(&json!({"overlay": {}}));
    set.settled(1);
    for (revision, victim) in (2..).zip([STAND_IN, USHER, WATCHDOG, COMMIT, NODE]) {
        reach(&plane, step, revision);
        if victim == NODE {
            lab.stop_node(FIRST).unwrap();
            lab.boot_node(FIRST).unwrap();
        } else {
            signal(&plane, "KILL", victim);
        }
        if step == Step::Redirected && ![COMMIT, NODE].contains(&victim) {
            // The old server is still there, and is not hidden behind a redirect that leads nowhere.
            lab.eventually("an answer", || lab.kubectl_via(FIRST, ["get", "--raw=/readyz"]).is_ok());
            signal(&plane, "CONT", COMMIT);
        }
        let status = set.until("the swap to end", |status| {
            status.publication.latest_available_revision == Some(Revision(revision))
                && status.progress.observed_revision == Some(Revision(revision))
                && condition(status, "Progressing") == Some(false)
        });
        plane.await_calm(FIRST);
        lab.eventually("the real server", || lab.kubectl_via(FIRST, ["get", "--raw=/readyz"]).is_ok());
        let entry = &status.members().next().unwrap().installation;
        println!("{step:?}, {victim}: {:?} {:?}", entry.last_failed_message, entry.last_swap_caveat);
        assert_eq!(entry.current_revision, Some(Revision(revision)), "{victim}: {entry:#?}");
    }
}

#[test]
#[ignore = "long: five swaps of the API server"]
fn anything_may_die_during_the_trial() {
    kill_at(Step::Trial);
}

#[test]
#[ignore = "long: five swaps of the API server"]
fn anything_may_die_once_connections_are_redirected() {
    kill_at(Step::Redirected);
}

#[test]
#[ignore = "long: five swaps of the API server"]
fn anything_may_die_after_the_rename() {
    kill_at(Step::Renamed);
}
