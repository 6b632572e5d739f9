//! Tables of what each reconciler does, given one situation.

mod custody;
mod etcd;
mod installer;
mod nodes;
mod owner;
mod status;

use std::sync::Arc;

use serde_json::{Value, json};
use static_pod_operator::api::{Moment, Revision, StaticPodSet};
use static_pod_operator::common::disruption::BudgetView;
use static_pod_operator::common::revisions::StoredRevision;
use static_pod_operator::common::{NODES, NodeView, Owner, RevisionMark, SETS, Visibility};
use static_pod_operator::engine::{Effect, Kind, Request, Verb};
use static_pod_operator::kinds::static_pod_set::{PODS, PodView, SetSnapshot};

use crate::cached::{self, Cached};
use crate::{content, node, set, template};

const NOW: Moment = Moment(1_000_000_000);

/// Three guarded nodes at revision 1. Revision 2 is out, and node-1 has staged it.
struct Scene {
    name: &'static str,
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
            name: "web",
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
        let labels = json!({"staticpod.dev/set": self.name, "staticpod.dev/role": "guard"});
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
            .synced();
        let mut seen = SetSnapshot::take(&world, web, NOW).unwrap();
        seen.budget = self.is_guarded.then(|| BudgetView::from(&budget).into());
        seen.group = self.group.iter().map(|set| serde_json::from_value(set.clone()).unwrap()).collect();
        if !self.is_visible {
            seen.visibility = Visibility::Forbidden { account: "a:b".into() };
        }
        for &(number, seconds) in &self.grace_seconds {
            let content = content(&set(&json!({"template": graceful(seconds)})), &json!({})).unwrap();
            let (number, hash) = (Revision(number), content.document.hash());
            let mark = RevisionMark { owner: Owner::default(), number, hash, one_way: false, made: NOW };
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
