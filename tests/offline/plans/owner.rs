//! Sets whose manifests an owner writes too, and nodes whose API server restarts.

use serde_json::{Value, json};
use static_pod_operator::api::Moment;

use super::{NOW, Row, Scene, each};
use crate::cached;

/// An overlay at rest at revision 1, whose nodes have been checked.
fn overlay(scene: &mut Scene) {
    scene.set["spec"] = json!({"overlay": {}, "rollout": {}});
    for field in ["latestAvailableRevision", "observedRevision", "stableRevision"] {
        scene.set["status"][field] = json!(1);
    }
    for number in 1..=3 {
        let rest = json!({"desiredRevision": 1, "desiredHash": "old", "attempt": null, "checked": "earlier"});
        json_patch::merge(scene.entry(number), &rest);
    }
}

fn drift(scene: &mut Scene, mends: bool) {
    scene.entry(1)["drift"] = json!({"message": "changed", "repairable": true, "mends": mends, "time": NOW});
}

fn mirror(scene: &mut Scene, hash: &str) {
    let annotations = json!({"kubernetes.io/config.mirror": "", "staticpod.dev/hash": hash});
    let metadata = json!({"name": "web-node-1", "uid": "new", "annotations": annotations});
    scene.pods.push(json!({"metadata": metadata, "spec": {"nodeName": "node-1", "containers": []}}));
}

fn newer(scene: &mut Scene) {
    scene.set["status"]["latestAvailableRevision"] = json!(2);
    json_patch::merge(scene.entry(1), &json!({"desiredRevision": 2, "desiredHash": "new"}));
}

#[test]
fn a_node_gets_its_content_again_when_the_owner_may_have_written() {
    type Steps = &'static [fn(&mut Scene)];
    type Staged = Option<(i32, bool)>;
    // The revision that is staged, and whether from the node's own disk.
    let rows: [(&str, Steps, Staged); 9] = [
        ("nothing has happened", &[|scene| mirror(scene, "old")], None),
        (
            "a drained node has another pod",
            &[|scene| mirror(scene, ""), |scene| scene.nodes[0].cordoned = true],
            Some((1, true)),
        ),
        ("the guard has seen the owner write", &[|scene| drift(scene, true)], Some((1, true))),
        (
            "the same while paused",
            &[|scene| drift(scene, true), |scene| scene.set["spec"]["rollout"]["paused"] = json!(true)],
            Some((1, true)),
        ),
        (
            "the same on a skipped node",
            &[|scene| drift(scene, true), |scene| scene.set["spec"]["rollout"]["skipNodes"] = json!(["node-1"])],
            None,
        ),
        ("an edit by hand", &[|scene| drift(scene, false), |scene| mirror(scene, "")], None),
        ("it has never been checked", &[|scene| scene.entry(1)["checked"] = Value::Null], Some((1, true))),
        ("there is newer content", &[|scene| drift(scene, true), newer], Some((2, false))),
        (
            "it may be unable to get that",
            &[|scene| drift(scene, true), newer, |scene| scene.ready[0] = false],
            Some((1, true)),
        ),
    ];
    for (title, steps, expected) in rows {
        let mut scene = Scene::new();
        overlay(&mut scene);
        for arrange in steps {
            arrange(&mut scene);
        }
        let (status, effects) = scene.plan("installer");
        let attempt = &status["nodeStatuses"][0]["attempt"];
        let staged = attempt["revision"].as_i64().map(|revision| (revision, attempt["restoring"] == true));
        assert_eq!(staged, expected.map(|(revision, local)| (revision.into(), local)), "{title}");
        if expected == Some((1, true)) {
            let created = scene.created("installer");
            assert!(created.len() == 1 && !created[0].to_string().contains("secretName"), "{title}: {effects}");
        }
    }
}

#[test]
fn no_node_stops_while_kubeadm_is_at_work_on_a_peer() {
    let rows: [Row<()>; 1] = [(
        "node-2",
        |scene| {
            let setback = json!({"reason": "KubeadmAtWork", "message": "", "count": 1, "time": NOW});
            scene.entry(2)["attempt"] =
                json!({"id": "b", "revision": 2, "hash": "new", "phase": "Waiting", "since": NOW, "setback": setback});
        },
        (),
    )];
    each(rows, "installer", |status, effects, ()| {
        !effects.contains("evict") && status["conditions"].to_string().contains("node-2 is being changed by kubeadm")
    });
}

#[test]
fn nobody_is_told_to_delete_a_node_whose_api_server_restarts() {
    for (end, is_advised) in [(Moment(NOW.0 + 1), false), (NOW, true)] {
        let mut scene = Scene::new();
        scene.nodes[1].ready = false;
        let mut seen = scene.snapshot();
        seen.api_restarts.insert("node-2".into(), end);
        for reconciler in ["node-status", "installer"] {
            let said = cached::plan(&seen, reconciler).status().unwrap().to_string();
            assert_eq!(
                [said.contains("delete"), said.contains("API server restarts")],
                [is_advised, !is_advised],
                "{said}"
            );
        }
    }
}

fn attempt(revision: i32, hash: &str, phase: &str) -> Value {
    json!({"id": "a", "revision": revision, "hash": hash, "phase": phase, "since": NOW, "token": "t", "finding": "Serving"})
}

#[test]
fn a_correction_is_not_cancelled_for_the_content_that_was_refused() {
    let mut scene = Scene::new();
    overlay(&mut scene);
    newer(&mut scene);
    drift(&mut scene, true);
    scene.ready[0] = false;
    scene.entry(1)["attempt"] = attempt(2, "new", "Staging");
    for (age, revision) in [(1, 2), (30, 1)] {
        scene.pods.clear();
        scene.run("stage", "Pending", age);
        assert_eq!(scene.plan("installer").0["nodeStatuses"][0]["attempt"]["revision"], revision, "after {age} s");
    }
}

#[test]
fn a_healthy_pod_is_not_stopped_to_restore_what_has_failed_or_is_paused() {
    let rows: [Row<bool>; 3] = [
        ("all is well", |_| {}, true),
        ("halted", |scene| scene.set["status"]["haltedRevision"] = json!(1), false),
        ("paused", |scene| scene.set["spec"]["rollout"]["paused"] = json!(true), false),
    ];
    for (title, arrange, is_claimed) in rows {
        let mut scene = Scene::new();
        overlay(&mut scene);
        scene.entry(1)["attempt"] = attempt(1, "old", "Staged");
        scene.entry(1)["attempt"]["restoring"] = json!(true);
        arrange(&mut scene);
        assert_eq!(scene.plan("installer").1.contains("evict"), is_claimed, "{title}");
    }
}
