//! What the controller makes of etcd's member list.

use serde_json::json;
use static_pod_operator::api::Moment;

use super::{NOW, Row, Scene, each};

fn counted(scene: &mut Scene, voters: usize, outside: usize) {
    scene.set["status"]["etcd"] = json!({"voters": voters, "outside": outside, "since": NOW});
}

fn led(scene: &mut Scene) {
    counted(scene, 3, 0);
    scene.set["status"]["etcd"]["leader"] = json!("node-1");
}

fn of_two_nodes(scene: &mut Scene, voters: usize, outside: usize) {
    *scene = Scene::of(2);
    counted(scene, voters, outside);
}

fn settled_etcd(scene: &mut Scene) {
    scene.set["spec"]["template"]["spec"]["containers"][0]["command"] =
        json!(["etcd", "--listen-peer-urls=http://[::]:2380"]);
    scene.entry(1)["attempt"].take();
}

#[test]
fn the_floor_is_the_quorum_and_the_leader_goes_last() {
    let rows: [Row<Result<(), &str>>; 10] = [
        ("a dead Node was deleted", |scene| of_two_nodes(scene, 3, 0), Err("etcd has 3 members and needs 2")),
        ("and so was its member", |scene| of_two_nodes(scene, 2, 0), Ok(())),
        ("the third serves from elsewhere", |scene| of_two_nodes(scene, 3, 1), Ok(())),
        (
            "etcd is ignored",
            |scene| {
                of_two_nodes(scene, 3, 0);
                scene.set["spec"]["etcd"] = json!("Ignore");
            },
            Ok(()),
        ),
        (
            "maxUnavailable would allow more",
            |scene| {
                counted(scene, 3, 0);
                scene.set["spec"]["rollout"]["maxUnavailable"] = json!(2);
                scene.ready[1] = false;
            },
            Err("2 must stay available"),
        ),
        (
            "it has only just said that it leads",
            |scene| {
                scene.entry(1)["attempt"]["phase"] = json!("Staging");
                scene.run("stage", "Succeeded", 1);
                let report = json!({
                    "formatVersion": 1, "outcome": {"staged": {"token": "t", "finding": "Serving"}},
                    "etcd": {"leads": true, "headcount": {"voters": 3, "serving": 3}},
                });
                let state = json!({"terminated": {"exitCode": 0, "message": report.to_string()}});
                scene.pods[0]["status"]["containerStatuses"] = json!([{"state": state}]);
            },
            Err("leads etcd"),
        ),
        ("it leads", led, Err("leads etcd, and goes after node-2, node-3")),
        (
            "it leads, and the others are done or skipped",
            |scene| {
                led(scene);
                scene.entry(2)["currentHash"] = json!("new");
                scene.set["spec"]["rollout"]["skipNodes"] = json!(["node-3"]);
            },
            Ok(()),
        ),
        (
            "it leads, and the others wait for it",
            |scene| {
                led(scene);
                scene.ready[0] = false;
                scene.entry(1)["attempt"]["finding"] = json!("Broken");
            },
            Ok(()),
        ),
        (
            "another leads",
            |scene| {
                led(scene);
                scene.set["status"]["etcd"]["leader"] = json!("node-2");
            },
            Ok(()),
        ),
    ];
    each(rows, "installer", |status, _, expected| {
        let is_claimed = status["nodeStatuses"][0]["targetRevision"] == 2;
        expected.map_or_else(|reason| !is_claimed && status.to_string().contains(reason), |()| is_claimed)
    });
}

#[test]
fn members_are_counted_only_while_they_are_not_the_nodes() {
    let rows: [Row<bool>; 7] = [
        ("it is no etcd", |_| {}, false),
        ("an etcd has never been asked", settled_etcd, true),
        (
            "nor is it to be",
            |scene| {
                settled_etcd(scene);
                scene.set["spec"]["etcd"] = json!("Ignore");
            },
            false,
        ),
        (
            "a gate waits for one of two to be removed",
            |scene| {
                of_two_nodes(scene, 2, 0);
                scene.set["spec"]["deletionGate"] = json!(true);
            },
            true,
        ),
        ("one on each node", |scene| counted(scene, 3, 0), false),
        ("one too many", |scene| counted(scene, 4, 0), true),
        ("one is still a learner", |scene| counted(scene, 2, 0), true),
    ];
    each(rows, "installer", |_, effects, expected| effects.contains("web-census-") == expected);
}

#[test]
fn a_first_count_that_never_comes_is_reported() {
    for (age_seconds, is_reported) in [(60, false), (180, true)] {
        let mut scene = Scene::new();
        settled_etcd(&mut scene);
        (1..=3).for_each(|number| scene.entry(number)["currentHash"] = json!("new"));
        let mut pod = scene.created("installer").pop().unwrap();
        pod["metadata"]["creationTimestamp"] = json!(Moment(NOW.0 - age_seconds * 1000));
        pod["status"] = json!({"phase": "Running"});
        scene.pods.push(pod);
        assert_eq!(scene.plan("installer").0.to_string().contains("who its members are"), is_reported);
    }
}
