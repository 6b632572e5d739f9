//! Claims, the budget, groups and deadlines.

use serde_json::{Value, json};
use static_pod_operator::api::Moment;

use super::{NOW, Row, Scene, each};

#[test]
fn a_node_is_claimed_only_within_the_budget() {
    let rows: [Row<Result<(), &str>>; 10] = [
        ("all is well", |_| {}, Ok(())),
        ("a peer is unready", |scene| scene.ready[1] = false, Err("node-2 has no ready guard")),
        ("a peer's Node is down", |scene| scene.nodes[2].ready = false, Err("node-3 is not Ready")),
        ("a peer is cordoned", |scene| scene.nodes[2].cordoned = true, Err("node-3 is cordoned")),
        ("a peer was replaced", |scene| scene.nodes[2].uid = "other".into(), Err("node-3 has been deleted")),
        ("a peer is claimed", |scene| scene.entry(2)["targetRevision"] = json!(2), Err("node-2 is being updated")),
        ("the floor is all", |scene| scene.set["spec"]["rollout"]["minAvailable"] = json!(3), Err("minAvailable is 3")),
        ("it is paused", |scene| scene.set["spec"]["rollout"]["paused"] = json!(true), Err("Paused")),
        ("it is halted", |scene| scene.set["status"]["haltedRevision"] = json!(2), Err("Halted")),
        (
            "it is broken, and so is a peer",
            |scene| {
                scene.ready = vec![false, false, true];
                scene.entry(1)["attempt"]["finding"] = json!("Broken");
            },
            Ok(()),
        ),
    ];
    each(rows, "installer", |status, effects, expected| {
        let is_claimed = status["nodeStatuses"][0]["targetRevision"] == 2;
        let is_serving = status["nodeStatuses"][0]["attempt"]["finding"] == "Serving";
        (is_claimed && is_serving) == effects.contains("evict Pod guard-1")
            && expected
                .map_or_else(|reason| !is_claimed && status["conditions"].to_string().contains(reason), |()| is_claimed)
    });
}

#[test]
fn a_removal_waits_for_a_peers_removal() {
    fn remove(scene: &mut Scene, peer_phase: &str) {
        scene.set["spec"]["managementState"] = json!("Removed");
        scene.is_guarded = false;
        for (number, phase) in [(1, "Staged"), (2, peer_phase)] {
            scene.entry(number)["attempt"] =
                json!({"id": "a", "phase": phase, "since": NOW, "token": "t", "finding": "Empty"});
        }
        if peer_phase == "Committing" {
            scene.entry(2)["targetRevision"] = json!(0);
        }
    }
    let rows: [Row<&str>; 3] = [
        ("the peer has yet to begin", |scene| remove(scene, "Staged"), "Committing"),
        ("the peer has begun", |scene| remove(scene, "Committing"), "Staged"),
        (
            "the cache has yet to show that peer's Node",
            |scene| {
                remove(scene, "Committing");
                scene.nodes.remove(1);
            },
            "Staged",
        ),
    ];
    each(rows, "installer", |status, _, expected| status["nodeStatuses"][0]["attempt"]["phase"] == expected);
}

#[test]
fn a_pod_that_never_starts_is_given_up_and_its_claim_is_kept() {
    fn commit(scene: &mut Scene, phase: &str, age_seconds: i64) {
        scene.claim("Committing");
        scene.run("commit", phase, age_seconds);
    }
    let rows: [Row<&str>; 4] = [
        ("it is new", |scene| commit(scene, "Pending", 89), "Committing"),
        ("it is overdue", |scene| commit(scene, "Pending", 90), "Waiting"),
        ("it runs", |scene| commit(scene, "Running", 90), "Committing"),
        (
            "its node is down",
            |scene| {
                commit(scene, "Pending", 90);
                scene.nodes[0].ready = false;
            },
            "Committing",
        ),
    ];
    each(rows, "installer", |status, _, expected| {
        let entry = &status["nodeStatuses"][0];
        entry["attempt"]["phase"] == expected && entry["targetRevision"] == 2
    });
}

#[test]
fn a_claim_that_cannot_lead_to_a_swap_is_given_back_but_a_swap_keeps_its_own() {
    let stops: [Row<()>; 6] = [
        (
            "its spec is still not assigned",
            |scene| {
                scene.set["metadata"]["generation"] = json!(2);
                scene.entry(1)["attempt"]["since"] = json!(Moment(NOW.0 - 30_000));
            },
            (),
        ),
        ("unmanaged", |scene| scene.set["spec"]["managementState"] = json!("Unmanaged"), ()),
        ("paused", |scene| scene.set["spec"]["rollout"]["paused"] = json!(true), ()),
        ("skipped", |scene| scene.set["spec"]["rollout"]["skipNodes"] = json!(["node-1"]), ()),
        ("leaving", |scene| scene.entry(1)["leaving"] = json!(true), ()),
        ("its namespace is unseen", |scene| scene.is_visible = false, ()),
    ];
    for (title, stop, ()) in stops {
        for (phase, is_kept) in [("Claimed", false), ("Committing", true)] {
            let mut scene = Scene::new();
            scene.claim(phase);
            stop(&mut scene);
            let (status, effects) = scene.plan("installer");
            let status = if status.is_null() { &scene.set["status"] } else { &status };
            assert_eq!(status["nodeStatuses"][0]["targetRevision"] == 2, is_kept, "{title}, {phase}: {status:#}");
            assert!(!effects.contains("evict"), "{title}, {phase}: {effects}");
        }
    }
}

#[test]
fn a_set_waits_for_exactly_those_of_its_group_that_can_go_on() {
    /// A claim for a node that has the right revision, as when drift is repaired.
    fn repair(other: &mut Scene) {
        other.claim("Claimed");
        (1..=3).for_each(|number| other.entry(number)["currentHash"] = json!("new"));
    }
    fn leave(other: &mut Scene) {
        (1..=3).for_each(|number| other.entry(number)["leaving"] = json!(true));
    }
    fn pause(other: &mut Scene) {
        other.set["spec"]["rollout"]["paused"] = json!(true);
    }
    let rows: [Row<Option<&str>>; 8] = [
        (
            "both are swapping, and this one has room for another node",
            |scene| {
                scene.set["spec"]["rollout"]["maxUnavailable"] = json!(2);
                scene.entry(2)["attempt"] = scene.entry(1)["attempt"].clone();
                (scene.entry(2)["attempt"]["phase"], scene.entry(2)["targetRevision"]) =
                    (json!("Committing"), json!(2));
                // Long enough for the wait to be named.
                scene.entry(2)["attempt"]["since"] = json!(Moment(NOW.0 - 60_000));
                scene.join("zoo", |other| other.claim("Committing"));
            },
            Some("zoo"),
        ),
        ("an earlier set is rolling", |scene| scene.join("api", |_| {}), Some("api")),
        ("a later set is rolling", |scene| scene.join("zoo", |_| {}), None),
        ("an earlier set is paused", |scene| scene.join("api", pause), None),
        ("an earlier set's old nodes are leaving", |scene| scene.join("api", leave), None),
        ("a later set has a claim", |scene| scene.join("zoo", repair), Some("zoo")),
        (
            "both have a claim, and this one is the later",
            |scene| {
                scene.claim("Claimed");
                scene.join("api", repair);
            },
            Some("api"),
        ),
        (
            "both have a claim, and this one is the earlier",
            |scene| {
                scene.claim("Claimed");
                scene.join("zoo", repair);
            },
            None,
        ),
    ];
    each(rows, "installer", |status, _, holder| {
        let entry = &status["nodeStatuses"][0];
        let names = |set: &str| entry["activity"].to_string().contains(&format!("waits for set {set} "));
        holder.map_or(entry["targetRevision"] == 2, |set| entry["targetRevision"].is_null() && names(set))
    });
}

#[test]
fn the_control_planes_sets_take_turns_unless_one_is_broken_stuck_or_set_apart() {
    fn beside_etcd(scene: &mut Scene, arrange: fn(&mut Scene)) -> &mut Scene {
        scene.join("etcd", arrange);
        scene.name = "kube-apiserver";
        scene.set["metadata"]["name"] = json!(scene.name);
        for set in [&mut scene.set, &mut scene.group[0]] {
            set["spec"]["rollout"]["group"] = Value::Null;
        }
        scene
    }
    fn refuse(etcd: &mut Scene) {
        (2..=3).for_each(|number| etcd.entry(number)["currentHash"] = json!("new"));
        etcd.entry(1)["attempt"]["setback"] = json!({"reason": "DiskFull", "message": "", "time": NOW, "count": 1});
    }
    fn break_pod(scene: &mut Scene) {
        (scene.ready[0], scene.entry(1)["attempt"]["finding"]) = (false, json!("Broken"));
    }
    fn name_groups(scene: &mut Scene, ours: Value) {
        (scene.set["spec"]["rollout"]["group"], scene.group[0]["spec"]["rollout"]["group"]) = (ours, json!("data"));
    }
    fn crash(etcd: &mut Scene) {
        etcd.entry(3)["guard"]["lapse"] = json!({"witness": "Guard", "since": NOW});
    }
    let rows: [Row<bool>; 8] = [
        ("etcd waits for a pod that has broken", |scene| _ = beside_etcd(scene, crash), false),
        ("etcd is rolling", |scene| _ = beside_etcd(scene, |_| {}), true),
        ("etcd is swapping", |scene| _ = beside_etcd(scene, |etcd| etcd.claim("Committing")), true),
        ("etcd's last node refuses", |scene| _ = beside_etcd(scene, refuse), false),
        (
            "etcd can spare none",
            |s| _ = beside_etcd(s, |etcd| etcd.set["spec"]["rollout"]["minAvailable"] = json!(3)),
            false,
        ),
        ("this pod is broken", |scene| break_pod(beside_etcd(scene, |etcd| etcd.claim("Committing"))), false),
        ("only etcd has a group", |scene| name_groups(beside_etcd(scene, |_| {}), Value::Null), true),
        ("each has its own", |scene| name_groups(beside_etcd(scene, |_| {}), json!("api")), false),
    ];
    each(rows, "installer", |status, _, waits| {
        let entry = &status["nodeStatuses"][0];
        (entry["targetRevision"].is_null(), entry["activity"].to_string().contains("waits for set etcd "))
            == (waits, waits)
    });
}

#[test]
fn room_that_was_found_long_ago_is_asked_for_again() {
    fn tried(scene: &mut Scene, trial: &Value, age_seconds: i64) {
        scene.entry(1)["attempt"]["trial"] = json!(trial.to_string());
        scene.entry(1)["attempt"]["since"] = json!(Moment(NOW.0 - age_seconds * 1000));
    }
    let rows: [Row<&str>; 3] = [
        ("just now", |scene| tried(scene, &json!({"requests": {"cpu": "1"}}), 1), "Claimed"),
        ("long ago", |scene| tried(scene, &json!({"requests": {"cpu": "1"}}), 60), "Staging"),
        ("no room", |scene| tried(scene, &json!({"ports": [{"containerPort": 1}]}), 60), "Claimed"),
    ];
    each(rows, "installer", |status, _, phase| status["nodeStatuses"][0]["attempt"]["phase"] == phase);
}

#[test]
fn a_swap_is_overdue_only_after_both_deadlines_and_both_grace_periods() {
    fn swap(scene: &mut Scene, grace_seconds: &[(i32, u32)], beyond_seconds: i64) {
        // Twice the default deadline, and three minutes for the pod itself.
        let age_seconds = 2 * 300 + 180 + beyond_seconds;
        scene.claim("Committing");
        scene.run("commit", "Running", age_seconds);
        scene.entry(1)["attempt"]["since"] = json!(Moment(NOW.0 - age_seconds * 1000));
        scene.grace_seconds = grace_seconds.into();
    }
    let rows: [Row<bool>; 4] = [
        ("within them", |scene| swap(scene, &[(1, 900), (2, 100)], 999), false),
        ("past them", |scene| swap(scene, &[(1, 900), (2, 100)], 1000), true),
        ("an unknown old pod is taken to be like the new", |scene| swap(scene, &[(2, 600)], 1199), false),
        ("and no slower", |scene| swap(scene, &[(2, 600)], 1200), true),
    ];
    each(rows, "installer", |status, _, is_overdue| {
        status["conditions"].to_string().contains("InstallerPodOverdue") == is_overdue
    });
}

#[test]
fn a_swap_checks_every_peer_of_a_small_set_and_a_sample_of_a_large_one() {
    for (members, max_unavailable, checked, needed) in [
        (3, 1, 2, 2),
        (65, 1, 64, 64),
        (65, 5, 64, 60),
        (66, 1, 16, 16),
        (200, 1, 16, 16),
        (200, 100, 16, 9),
        (200, 200, 16, 0),
    ] {
        let mut scene = Scene::of(members);
        scene.set["spec"]["rollout"]["maxUnavailable"] = json!(max_unavailable);
        scene.claim("Claimed");
        scene.entry(1)["guard"] = Value::Null;
        scene.entry(members.into())["settledTime"] = json!(NOW);
        let case = format!("{max_unavailable} of {members}");

        let (_, effects) = scene.plan("installer");
        assert_eq!(effects.contains(&format!("check that {checked} peers are up")), needed > 0, "{case}: {effects}");
        let pod = scene.created("installer").into_iter().find(|pod| pod["spec"]["nodeName"] == "node-1").unwrap();
        let order: Value =
            serde_json::from_str(pod["spec"]["containers"][0]["env"][0]["value"].as_str().unwrap()).unwrap();
        let budget = &order["task"]["commit"]["permit"]["budget"];
        let peers = budget["peers"].as_array().unwrap();
        assert_eq!((peers.len(), &budget["needed"]), (checked, &json!(needed)), "{case}");
        assert!(peers.iter().any(|peer| peer["node"] == format!("node-{members}")), "{case}: the last to be updated");
    }
}

#[test]
fn an_edit_of_an_adopted_manifest_does_not_make_it_less_adopted() {
    let mut scene = Scene::new();
    (scene.entry(1)["adopted"], scene.entry(1)["attempt"]["phase"]) = (json!(true), json!("Staging"));
    scene.run("stage", "Succeeded", 1);
    let refused = json!({"refused": {"reason": "Drifted", "message": "edited"}});
    let report = json!({"formatVersion": 1, "outcome": refused, "standing": "foreign"}).to_string();
    let state = json!({"terminated": {"exitCode": 0, "message": report}});
    scene.pods[0]["status"]["containerStatuses"] = json!([{"name": "stage", "state": state}]);
    let (status, _) = scene.plan("installer");
    let entry = &status["nodeStatuses"][0];
    assert_eq!([&entry["attempt"]["setback"]["reason"], &entry["adopted"]], [&json!("Drifted"), &json!(true)]);
}

#[test]
fn a_node_with_no_pod_on_record_stages_although_the_others_take_the_room() {
    let mut scene = Scene::new();
    scene.entry(2)["attempt"] = scene.entry(1)["attempt"].clone();
    for field in ["currentRevision", "currentHash"] {
        scene.entry(3)[field].take();
    }
    assert_eq!(scene.plan("installer").0["nodeStatuses"][2]["attempt"]["phase"], "Staging");
}
