//! Tables of what each reconciler does, given one situation.

use std::sync::Arc;

use serde_json::{Value, json};
use static_pod_operator::api::{Moment, StaticPodSet};
use static_pod_operator::cache::{Namespace, NodeView, PodView, Snapshot, World};
use static_pod_operator::reconcilers::{Effect, Memory, PLANNERS};

use crate::{node, template};

const NOW: Moment = Moment(1_000_000_000);

/// Three guarded nodes at revision 1. Revision 2 is out, and node-1 has staged it.
struct Scene {
    set: Value,
    nodes: Vec<NodeView>,
    ready: [bool; 3],
    is_guarded: bool,
    pods: Vec<Value>,
}

fn condition(kind: &str, status: &str, reason: &str, age_seconds: i64) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "observedGeneration": 1, "lastTransitionTime": Moment(NOW.0 - age_seconds * 1000)})
}

impl Scene {
    fn new() -> Self {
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
            "status": {"latestAvailableRevision": 2, "observedRevision": 2, "selectedGeneration": 1, "publishedGeneration": 1, "reportedGeneration": 1, "conditions": conditions, "nodeStatuses": [entry(1), entry(2), entry(3)]},
        });
        set["status"]["nodeStatuses"][0]["attempt"] = json!({"id": "a", "revision": 2, "hash": "new", "phase": "Staged", "since": NOW, "token": "t", "finding": "Serving"});
        Self { set, nodes: (1..=3).map(node).collect(), ready: [true; 3], is_guarded: true, pods: Vec::new() }
    }

    fn entry(&mut self, number: usize) -> &mut Value {
        &mut self.set["status"]["nodeStatuses"][number - 1]
    }

    fn snapshot(&self) -> Snapshot {
        let (mut world, mut namespace) = (World::default(), Namespace::default());
        world
            .sets
            .objects
            .insert("web".into(), Arc::new(serde_json::from_value::<StaticPodSet>(self.set.clone()).unwrap()));
        world.nodes.objects.extend(self.nodes.iter().map(|node| (node.name.to_string(), Arc::new(node.clone()))));
        let labels = json!({"staticpod.dev/set": "web", "staticpod.dev/role": "guard"});
        for (number, ready) in (1..).zip(self.ready).filter(|_| self.is_guarded) {
            let status = json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]});
            let pod = json!({"metadata": {"name": format!("guard-{number}"), "labels": labels}, "spec": {"nodeName": format!("node-{number}"), "containers": []}, "status": status});
            namespace.pods.objects.insert(
                format!("guard-{number}"),
                Arc::new(PodView::of(&serde_json::from_value(pod).unwrap()).unwrap()),
            );
        }
        for pod in &self.pods {
            let view = PodView::of(&serde_json::from_value(pod.clone()).unwrap()).unwrap();
            namespace.pods.objects.insert(view.name.clone(), Arc::new(view));
        }
        let budget: k8s_openapi::api::policy::v1::PodDisruptionBudget =
            serde_json::from_value(json!({"metadata": {"labels": labels}, "status": {"disruptionsAllowed": 1}}))
                .unwrap();
        namespace.budgets.objects.extend(self.is_guarded.then(|| ("web-guard".into(), Arc::new((&budget).into()))));
        let Namespace { pods, config_maps, secrets, budgets, .. } = &mut namespace;
        for synced in [
            &mut pods.synced,
            &mut config_maps.synced,
            &mut secrets.synced,
            &mut budgets.synced,
            &mut world.sets.synced,
            &mut world.nodes.synced,
            &mut world.definitions.synced,
        ] {
            *synced = true;
        }
        world.namespaces.insert("kube-system".into(), namespace);
        world.snapshot("web", NOW).unwrap()
    }

    /// The status that one reconciler would apply, and its other effects in words.
    fn plan(&self, reconciler: &str) -> (Value, String) {
        let planner = PLANNERS.iter().find(|planner| planner.manager == format!("staticpod-{reconciler}")).unwrap();
        let effects = (planner.plan)(&self.snapshot(), &Memory::default()).effects;
        let status = effects
            .iter()
            .find_map(|effect| if let Effect::ApplyStatus(apply) = effect { Some(apply.status.clone()) } else { None });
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
                scene.ready = [false, false, true];
                scene.entry(1)["attempt"]["finding"] = json!("Broken");
            },
            Ok(()),
        ),
    ];
    each(rows, "installer", |status, effects, expected| {
        let is_claimed = status["nodeStatuses"][0]["targetRevision"] == 2;
        is_claimed == effects.contains("evict guard guard-1")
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
        scene.entry(1)["attempt"]["phase"] = json!("Committing");
        scene.entry(1)["targetRevision"] = json!(2);
        let labels = json!({"staticpod.dev/set": "web", "staticpod.dev/role": "commit"});
        let created = Moment(NOW.0 - age_seconds * 1000);
        let metadata = json!({"name": "web-commit-node-1-a", "labels": labels, "creationTimestamp": created});
        let spec = json!({"nodeName": "node-1", "containers": []});
        scene.pods.push(json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}}));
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
