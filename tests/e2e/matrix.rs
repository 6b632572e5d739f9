//! What every kind of cluster must show. `make test-matrix` runs it on each.

use std::thread;

use serde_json::json;
use static_pod_operator::api::FailureOutcome;
use testbed::Options;

use crate::lab::{Lab, Monitor, Set, entry, project};
use crate::overlay;

/// The example has `${{ node.ip }}` next to a port.
fn a_rollout_and_a_fallback(web: &Set) {
    web.lab.kubectl(["apply", "-k", &project("examples/web")]).unwrap();
    web.settled(1);
    let monitor = Monitor::during(web, || {
        web.lab.run(r#"-n kube-system patch configmap web-content -p {"data":{"index.html":"two"}}"#);
        web.until("every peer to answer", |status| {
            let mut attempts = status.members().filter_map(|entry| entry.installation.attempt.as_ref());
            assert!(attempts.all(|attempt| attempt.silent_peers.is_empty()), "{status:#?}");
            status.progress.stable_revision.is_some_and(|revision| revision.0 == 2)
        });
        web.settled(2);
        web.edit("args", &json!(["--typo"]));
        assert_eq!(web.halted(3).installation.last_failed_reason, Some(FailureOutcome::FellBack));
    });
    assert_eq!((monitor.most_down, monitor.downtime.len()), (1, 3));
    assert!(web.lab.cli("rollback web").status.success());
    web.settled(4);
    assert_eq!(web.pages(), ["two"; 3]);
}

fn an_overlay(set: &Set) {
    let pages = |rest: &str| [1, 2, 3].map(|number| format!("old node-{number} {rest}"));
    overlay::write_as_owner(set, "old");
    set.lab.eventually("the pods to serve", || set.pages() == pages("plain"));
    set.serve("file");
    set.apply(&overlay::spec("ours", &json!({"minReadySeconds": 1})));
    set.settled(1);
    assert_eq!(set.pages(), pages("ours file"));
}

fn one_drain_and_no_second(web: &Set) {
    let (lab, guards) = (web.lab, "--pod-selector=staticpod.dev/set=web");
    lab.run(&format!("drain node-1 {guards} --timeout=5m"));
    let status = web.until("the first guard to go", |status| entry(status, "node-1").guarding.guard.is_none());
    let guard = entry(&status, "node-2").guarding.guard.clone().unwrap().name;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": guard}});
    let words = ["create", "--raw", &format!("/api/v1/namespaces/kube-system/pods/{guard}/eviction"), "--filename=-"];
    let refusal = lab.kubectl_with_input(words, &eviction.to_string()).unwrap_err().to_string();
    assert!(refusal.contains("disruption budget"), "{refusal}");
    lab.run("uncordon node-1");
    lab.run(&format!("drain node-2 {guards} --timeout=5m"));
}

#[test]
#[ignore = "long: other tests show each part on this kind of cluster"]
fn an_install_a_rollout_a_fallback_an_overlay_and_a_drain() {
    let Some(lab) = Lab::boot(Options::nodes(3)) else { return };
    println!("{}", lab.run("get nodes -o wide"));
    let web = Set::new(&lab, "web", 8080);
    thread::scope(|scope| {
        scope.spawn(|| an_overlay(&Set::new(&lab, "owned", 8060)));
        a_rollout_and_a_fallback(&web);
    });
    one_drain_and_no_second(&web);
}
