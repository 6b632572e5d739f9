//! Guards, drains, and peers that cannot be reached.

use serde_json::json;
use static_pod_operator::api::StaticPodSetStatus;
use testbed::Options;

use crate::drains;
use crate::lab::{Lab, Monitor, Set, entry, says};

const DRAIN: &str = "--ignore-daemonsets --pod-selector=staticpod.dev/set";

fn guard_is(status: &StaticPodSetStatus, node: &str, ready: Option<bool>) -> bool {
    entry(status, node).guarding.guard.as_ref().and_then(|guard| guard.ready) == ready
}

#[test]
fn drains_and_rollouts_share_one_budget() {
    let Some(lab) = Lab::boot(Options::nodes(3)) else { return };
    lab.run("cordon node-3");
    // Reachable on loopback alone, with no readiness probe, and broken for as long as a file exists.
    let set = Set::web(&lab, "local", 8040, |spec| {
        let pod = &mut spec["template"]["spec"];
        pod["volumes"][0] = json!({"name": "www", "hostPath": {"path": "/www", "type": "DirectoryOrCreate"}});
        pod["containers"][0]["command"][5] = json!("127.0.0.1:8040");
        pod["containers"][0]["readinessProbe"] = json!(null);
        let get = json!({"host": "127.0.0.1", "port": 8040, "path": "/index.html"});
        pod["containers"][0]["livenessProbe"] = json!({"httpGet": get, "failureThreshold": 1000, "timeoutSeconds": 5});
        for node in lab.node_names() {
            lab.write(&node, "/www/index.html", "up");
        }
    });
    set.settled(1);
    lab.run("uncordon node-3");
    let allows = |count: u8| {
        lab.run(&format!(
            "-n kube-system wait pdb/local-guard --for=jsonpath={{.status.disruptionsAllowed}}={count} --timeout=5m"
        ))
    };
    allows(1);

    lab.run("drain node-1 --timeout=5m");

    // The drained node may be updated, since it is out already. The others wait for it.
    let before = [set.containers_on("node-2"), set.containers_on("node-3")];
    assert!(before.iter().all(|containers| !containers.is_empty()));
    set.patch(&json!({"forceRedeploymentReason": "during a drain"}));
    set.until("the rollout to wait", |status| {
        says(status, "Progressing", "1 of 3 nodes") && says(status, "Progressing", "node-1 is cordoned (uncordon it")
    });
    assert_eq!([set.containers_on("node-2"), set.containers_on("node-3")], before);

    // The update that is due must not be a way past the budget either.
    drains::keep_one_waiting(&set, "node-2", "/www/index.html");
    lab.run("uncordon node-2");

    // With the budget spent, a broken node can still be drained.
    std::fs::remove_file(lab.node_path("node-3", "/www/index.html").unwrap()).unwrap();
    set.patch(&json!({"rollout": {"paused": true}}));
    set.until("the guard to notice", |status| {
        entry(status, "node-3").guarding.guard.as_ref().is_none_or(|guard| guard.ready != Some(true))
    });
    lab.run(&format!("drain node-3 {DRAIN} --timeout=5m"));
    set.until("no guard on drained nodes", |status| {
        guard_is(status, "node-1", None) && guard_is(status, "node-3", None)
    });

    lab.write("node-3", "/www/index.html", "up");
    lab.run("uncordon node-1 node-3");
    set.patch(&json!({"rollout": {"paused": false}}));
    set.settled(2);
    assert_eq!(set.objects("pods", ",staticpod.dev/role=guard").len(), 3);
    set.remove();
}

#[test]
#[ignore = "long: each swap waits for Leases"]
fn firewalled_nodes_fall_back_to_leases() {
    let Some(lab) = Lab::boot(Options::nodes(3)) else { return };
    let set = Set::web(&lab, "walled", 8041, |_| {});
    set.settled(1);
    lab.cut_traffic_between(&["node-1", "node-2", "node-3"]).unwrap();
    let monitor = Monitor::during(&set, || {
        set.serve("two");
        set.until("the peers to be silent", |status| {
            status
                .members()
                .any(|entry| entry.installation.attempt.as_ref().is_some_and(|attempt| attempt.silent_peers.len() == 2))
        });
        set.settled(2);
    });
    assert_eq!(monitor.most_down, 1);
}
