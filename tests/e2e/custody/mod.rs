//! Certificates and encryption keys, on control planes that `kubeadm init` has made.

mod certificates;
mod encryption;

use std::net::SocketAddr;

use serde_json::json;
use testbed::Options;

use crate::lab::{Lab, Set};

const API: &str = "kube-apiserver";
const COMPONENTS: [&str; 4] = ["etcd", API, "kube-controller-manager", "kube-scheduler"];

/// With a set for each of `components` that changes nothing.
fn boot(nodes: usize, components: &[&'static str]) -> Option<Lab> {
    let lab = Lab::boot(Options::kubeadm_cluster(nodes))?;
    for name in components {
        set(&lab, name).apply(&json!({"overlay": {}}));
    }
    for name in components {
        set(&lab, name).settled(1);
    }
    Some(lab)
}

fn set<'a>(lab: &'a Lab, name: &'static str) -> Set<'a> {
    Set::new(lab, name, 0)
}

/// Whether the command succeeded, and all that it said.
fn run(lab: &Lab, words: &str) -> (bool, String) {
    let output = lab.cli(words);
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// What the command prints as JSON, if it succeeds. Its notes go to the other stream.
fn listing(lab: &Lab, words: &str) -> Option<serde_json::Value> {
    let output = lab.cli(&format!("{words} -o json"));
    output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
}

#[track_caller]
fn succeed(lab: &Lab, words: &str) -> String {
    let (is_success, said) = run(lab, words);
    assert!(is_success, "{words}: {said}\n{}", lab.diagnosis());
    said
}

#[track_caller]
fn refuse(lab: &Lab, words: &str, reason: &str) {
    let (is_success, said) = run(lab, words);
    assert!(!is_success && said.contains(reason), "{words}: {said}");
}

/// Runs `work`, and sees that a Secret can be written and read through every API server meanwhile.
fn unnoticed(lab: &Lab, work: impl FnOnce()) {
    let servers: Vec<SocketAddr> = lab.node_names().iter().map(|node| lab.api_server_address(node).unwrap()).collect();
    let ((), knocks) = lab.knocking_on("Secret", None, &servers, work);
    println!("{} requests, {} failed", knocks.sent, knocks.failures.len());
    assert!(knocks.sent > 0 && knocks.failures.is_empty(), "{knocks:#?}");
}

#[test]
#[ignore = "long: four components restart twice"]
fn one_node_renews_its_certificates() {
    let Some(lab) = boot(1, &COMPONENTS) else { return };
    certificates::are_seen_and_renewed(&lab);
}

#[test]
#[ignore = "long: the API server restarts five times"]
fn one_node_turns_encryption_on_and_rotates_it() {
    let Some(lab) = boot(1, &[API]) else { return };
    encryption::is_turned_on_and_rotated(&lab);
}

#[test]
#[ignore = "long: four components restart twice on each of three nodes"]
fn three_nodes_renew_their_certificates() {
    let Some(lab) = boot(3, &COMPONENTS) else { return };
    certificates::are_seen_and_renewed(&lab);
}

#[test]
#[ignore = "long: three API servers restart five times each"]
fn three_nodes_turn_encryption_on_and_rotate_it() {
    let Some(lab) = boot(3, &[API]) else { return };
    encryption::is_turned_on_and_rotated(&lab);
}
