//! Tables of what each reconciler does, given one situation.

use std::sync::Arc;

use serde_json::{Value, json};
use static_pod_operator::api::{Moment, Revision, StaticPodSet};
use static_pod_operator::common::disruption::{BUDGETS, BudgetView};
use static_pod_operator::common::revisions::StoredRevision;
use static_pod_operator::common::{NODES, NodeView, Owner, RevisionMark, SETS, Visibility};
use static_pod_operator::engine::{Effect, Kind, Request, Verb};
use static_pod_operator::kinds::static_pod_set::{PODS, PodView, SetSnapshot};

use crate::cached::{self, Cached};
use crate::{content, node, set, template};

const NOW: Moment = Moment(1_000_000_000);

/// Three guarded nodes at revision 1. Revision 2 is out, and node-1 has staged it.
struct Scene {
    set: Value,
    nodes: Vec<NodeView>,
    ready: Vec<bool>,
    is_guarded: bool,
    pods: Vec<Value>,
    /// The other sets of its group.
    group: Vec<Value>,
    is_visible: bool,
    /// The grace period of the pod of each revision whose content is at hand.
    grace_seconds: Vec<(i32, u32)>,
}

fn condition(kind: &str, status: &str, reason: &str, age_seconds: i64) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "observedGeneration": 1, "lastTransitionTime": Moment(NOW.0 - age_seconds * 1000)})
}

fn graceful(seconds: u32) -> Value {
    let mut template = template(&json!({"image": "web"}));
    template["spec"]["terminationGracePeriodSeconds"] = json!(seconds);
    template
}

impl Scene {
    fn new() -> Self {
        Self::of(3)
    }

    fn of(count: u8) -> Self {
        let entry = |number: u8| {
            json!({
                "nodeName": format!("node-{number}"), "nodeUID": format!("uid-{number}"), "nodeReady": true,
                "currentRevision": 1, "currentHash": "old", "desiredRevision": 2, "desiredHash": "new",
                "guard": {"name": format!("guard-{number}"), "ready": true},
            })
        };
        let conditions = ["NodeControllerDegraded", "RevisionControllerDegraded", "NodeInstallerProgressing"]
            .map(|kind| condition(kind, "False", "AsExpected", 0));
        let mut set = json!({
            "apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet",
            "metadata": {"name": "web", "uid": "set", "generation": 1, "resourceVersion": "7"},
            "spec": {"template": template(&json!({})), "rollout": {}},
            "status": {"latestAvailableRevision": 2, "observedRevision": 2, "selectedGeneration": 1, "publishedGeneration": 1, "reportedGeneration": 1, "conditions": conditions, "nodeStatuses": (1..=count).map(entry).collect::<Vec<_>>()},
        });
        set["status"]["nodeStatuses"][0]["attempt"] = json!({"id": "a", "revision": 2, "hash": "new", "phase": "Staged", "since": NOW, "token": "t", "finding": "Serving"});
        Self {
            set,
            nodes: (1..=count).map(node).collect(),
            ready: vec![true; count.into()],
            is_guarded: true,
            pods: Vec::new(),
            group: Vec::new(),
            is_visible: true,
            grace_seconds: Vec::new(),
        }
    }

    fn entry(&mut self, number: usize) -> &mut Value {
        &mut self.set["status"]["nodeStatuses"][number - 1]
    }

    /// Takes node-1 on to a phase in which it is claimed.
    fn claim(&mut self, phase: &str) {
        self.entry(1)["attempt"]["phase"] = json!(phase);
        self.entry(1)["targetRevision"] = json!(2);
    }

    /// Adds a pod of node-1's attempt.
    fn run(&mut self, role: &str, phase: &str, age_seconds: i64) {
        let labels = json!({"staticpod.dev/set": "web", "staticpod.dev/role": role});
        let created = Moment(NOW.0 - age_seconds * 1000);
        let metadata = json!({"name": format!("web-{role}-node-1-a"), "labels": labels, "creationTimestamp": created});
        let spec = json!({"nodeName": "node-1", "containers": []});
        self.pods.push(json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}}));
    }

    /// Puts this set in a group with another, which starts as a new scene's.
    fn join(&mut self, name: &str, arrange: impl FnOnce(&mut Self)) {
        let mut other = Self::new();
        other.set["metadata"]["name"] = json!(name);
        arrange(&mut other);
        for set in [&mut self.set, &mut other.set] {
            set["spec"]["rollout"]["group"] = json!("all");
        }
        self.group.push(other.set);
    }

    fn snapshot(&self) -> SetSnapshot {
        let mut pods = self.pods.clone();
        let labels = json!({"staticpod.dev/set": "web", "staticpod.dev/role": "guard"});
        for (number, ready) in (1..).zip(self.ready.clone()).filter(|_| self.is_guarded) {
            let status = json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]});
            let pod = json!({"metadata": {"name": format!("guard-{number}"), "labels": labels}, "spec": {"nodeName": format!("node-{number}"), "containers": []}, "status": status});
            pods.push(pod);
        }
        let pods = pods.into_iter().map(|pod| PodView::of(&serde_json::from_value(pod).unwrap()).unwrap());
        let budget: k8s_openapi::api::policy::v1::PodDisruptionBudget =
            serde_json::from_value(json!({"metadata": {"labels": labels}, "status": {"disruptionsAllowed": 1}}))
                .unwrap();
        let web = Arc::new(serde_json::from_value::<StaticPodSet>(self.set.clone()).unwrap());
        let world = Cached::new()
            .with(SETS.all(), [(*web).clone()], |set| set.name().into())
            .with(NODES.all(), self.nodes.clone(), |node| node.name.to_string())
            .with(PODS.query("kube-system"), pods, |pod| pod.name.clone())
            .with(BUDGETS.query("kube-system"), self.is_guarded.then(|| BudgetView::from(&budget)), |_| {
                "web-guard".into()
            })
            .synced();
        let mut seen = SetSnapshot::take(&world, web, NOW).unwrap();
        seen.group = self.group.iter().map(|set| serde_json::from_value(set.clone()).unwrap()).collect();
        if !self.is_visible {
            seen.visibility = Visibility::Forbidden { account: "a:b".into() };
        }
        for &(number, seconds) in &self.grace_seconds {
            let content = content(&set(&json!({"template": graceful(seconds)})), &json!({})).unwrap();
            let (number, hash) = (Revision(number), content.document.hash());
            let mark = RevisionMark { owner: Owner::default(), number, hash, one_way: false };
            let stored = StoredRevision { uid: "secret".into(), mark, content: Some(Ok(Arc::new(content))) };
            seen.stored.revisions.insert(number, stored);
        }
        seen
    }

    fn effects(&self, reconciler: &str) -> Vec<Effect> {
        cached::plan(&self.snapshot(), reconciler).effects
    }

    /// The objects that one reconciler would create.
    fn created(&self, reconciler: &str) -> Vec<Value> {
        let object = |effect| {
            if let Effect::Send(Request { verb: Verb::Create(object), .. }) = effect { Some(object) } else { None }
        };
        self.effects(reconciler).into_iter().filter_map(object).collect()
    }

    /// The status that one reconciler would apply, and its other effects in words.
    fn plan(&self, reconciler: &str) -> (Value, String) {
        let effects = self.effects(reconciler);
        let status = effects.iter().find_map(Effect::status).cloned();
        (status.unwrap_or_default(), effects.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    }
}

type Row<T> = (&'static str, fn(&mut Scene), T);

fn each<T>(rows: impl IntoIterator<Item = Row<T>>, reconciler: &str, check: impl Fn(&Value, &str, T) -> bool) {
    for (title, arrange, expected) in rows {
        let mut scene = Scene::new();
        arrange(&mut scene);
        let (status, effects) = scene.plan(reconciler);
        assert!(check(&status, &effects, expected), "{title}: {effects}\n{status:#}");
    }
}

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
        is_claimed == effects.contains("evict Pod guard-1")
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
    let stops: [Row<()>; 5] = [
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
        assert_eq!(effects.contains(&format!("check that {needed} peers are up")), needed > 0, "{case}: {effects}");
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
