//! Membership, assignment, and what conditions say.

use serde_json::{Value, json};

use super::{Row, Scene, condition, each, graceful};
use crate::node;

#[test]
fn membership_follows_the_selector_and_the_uid() {
    let rows: [Row<&[&str]>; 6] = [
        ("a new node", |scene| scene.nodes.push(node(4)), &["uid-1", "uid-2", "uid-3", "uid-4"]),
        ("a deleted node", |scene| drop(scene.nodes.pop()), &["uid-1", "uid-2"]),
        ("a replaced node first leaves", |scene| scene.nodes[2].uid = "other".into(), &["uid-1", "uid-2"]),
        ("and waits for its entry to go", |scene| scene.entry(3)["nodeUID"] = Value::Null, &["uid-1", "uid-2"]),
        ("an unlabelled node", |scene| scene.nodes[2].labels.clear(), &["uid-1", "uid-2"]),
        (
            "an unlabelled node that is claimed",
            |scene| {
                scene.nodes[2].labels.clear();
                scene.entry(3)["targetRevision"] = json!(2);
            },
            &["uid-1", "uid-2", "uid-3"],
        ),
    ];
    for (title, arrange, expected) in rows {
        let mut scene = Scene::new();
        arrange(&mut scene);
        // So that there is always something to write.
        scene.set["metadata"]["generation"] = json!(2);
        let (status, _) = scene.plan("node-status");
        assert_eq!(
            status["nodeStatuses"].as_array().unwrap().iter().map(|entry| &entry["nodeUID"]).collect::<Vec<_>>(),
            expected,
            "{title}"
        );
    }
}

#[test]
fn every_other_reconciler_drops_a_retired_entry() {
    for reconciler in ["revision", "installer", "prune", "guard"] {
        let mut scene = Scene::new();
        scene.entry(3)["nodeUID"] = Value::Null;
        let (status, _) = scene.plan(reconciler);
        assert!(
            status["nodeStatuses"].is_array() && !status["nodeStatuses"].to_string().contains("node-3"),
            "{reconciler}: {status}"
        );
    }
}

#[test]
fn degraded_has_inertia_unless_a_person_must_act() {
    fn trouble(scene: &mut Scene, reason: &str, age_seconds: i64) {
        scene.set["status"]["conditions"][0] = condition("NodeControllerDegraded", "True", reason, age_seconds);
    }
    let rows: [Row<&str>; 4] = [
        ("fresh trouble", |scene| trouble(scene, "NodeNotReady", 119), "False"),
        ("lasting trouble", |scene| trouble(scene, "NodeNotReady", 120), "True"),
        ("invalid input", |scene| trouble(scene, "InvalidInput", 0), "True"),
        ("unmanaged", |scene| scene.set["spec"]["managementState"] = json!("Unmanaged"), "Unknown"),
    ];
    each(rows, "status", |status, _, expected| {
        status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|condition| condition["type"] == "Degraded" && condition["status"] == expected)
    });
}

#[test]
fn the_revision_after_a_halted_one_is_assigned_as_it_is_published() {
    let mut scene = Scene::new();
    scene.set["status"]["haltedRevision"] = json!(2);
    scene.set["spec"]["template"] = graceful(30);
    scene.grace_seconds = vec![(3, 30)];
    let (status, _) = scene.plan("revision");
    assert_eq!(
        [&status["latestAvailableRevision"], &status["nodeStatuses"][0]["desiredRevision"]],
        [3, 3],
        "{status:#}"
    );
}

#[test]
fn a_failure_outlasts_its_pod_until_the_work_is_done() {
    type Edit = fn(&mut Scene);
    let rows: [(&str, &str, Edit, Edit); 3] = [
        (
            "installer",
            "syncFailure",
            |scene| {
                scene.set["spec"]["liveVolumes"] = json!(["certs"]);
                scene.set["status"]["live"] = json!({"serial": 1, "hash": "certs"});
            },
            |scene| scene.entry(2)["liveSerial"] = json!(1),
        ),
        (
            "prune",
            "pruneFailure",
            |scene| {
                scene.set["status"]["latestAvailableRevision"] = json!(20);
                scene.entry(2)["retainedRevisions"] = json!([1, 2, 3]);
            },
            |scene| scene.entry(2)["retainedRevisions"] = json!([1, 2]),
        ),
        (
            "guard",
            "guardFailure",
            |scene| scene.entry(2)["guard"]["name"] = json!("gone"),
            |scene| scene.entry(2)["guard"]["name"] = json!("guard-2"),
        ),
    ];
    for (reconciler, field, begin, finish) in rows {
        let mut scene = Scene::new();
        scene.entry(2)[field] = json!("the disk is full");
        for (edit, is_failing) in [(begin, true), (finish, false)] {
            edit(&mut scene);
            let (status, _) = scene.plan(reconciler);
            for part in ["conditions", "nodeStatuses"] {
                assert!(status[part].is_array(), "{reconciler}: {status:#}");
                assert_eq!(
                    status[part].to_string().contains("the disk is full"),
                    is_failing,
                    "{reconciler}: {status:#}"
                );
            }
        }
    }
}
