//! Tables of what the ControlPlaneSet and the deletion gate do, given one situation.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use static_pod_operator::api::{ControlPlaneSet, Moment, StaticPodSet, Subject};
use static_pod_operator::common::machines::{MACHINE_DEFINITION, MACHINES, MachineView, leftovers};
use static_pod_operator::common::{CONTROL_PLANES, NODES, NodeView, SETS};
use static_pod_operator::engine::{Answer, DEFINITIONS, Effect, Found, Request, Steps, Store, Undeleted, Verb, World};
use static_pod_operator::kinds::static_pod_set::{PODS, PodView, Renewal};
use testbed::provider::{control_plane_set, machine_from};

use crate::cached::{self, Cached};
use crate::{node, template};

const NOW: Moment = Moment(1_000_000_000);
const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";

/// The Machines `m-1` to `m-3`, adopted and hooked, on the nodes of a gated set that runs revision 1 everywhere.
struct Scene {
    masters: Value,
    rival: Option<Value>,
    web: Value,
    machines: Vec<Value>,
    nodes: Vec<NodeView>,
    silent: Vec<&'static str>,
}

impl Scene {
    fn new() -> Self {
        let mut masters = control_plane_set("ns");
        masters["spec"]["state"] = json!("Active");
        let web = json!({
            "metadata": {"name": "web", "generation": 1},
            "spec": {"template": template(&json!({})), "deletionGate": true},
            "status": {"selectedGeneration": 1, "publishedGeneration": 1, "nodeStatuses": []},
        });
        let mut scene = Self { masters, rival: None, web, machines: Vec::new(), nodes: Vec::new(), silent: Vec::new() };
        for name in ["m-1", "m-2", "m-3"] {
            scene.join(name);
        }
        scene
    }

    /// A Machine with no Node yet, newer than the others.
    fn add(&mut self, name: &str) -> &mut Value {
        let mut machine = machine_from(&self.masters["spec"]["template"], name);
        machine["metadata"]["uid"] = json!(name);
        machine["metadata"]["creationTimestamp"] = json!(format!("1970-01-01T00:00:0{}Z", self.machines.len()));
        machine["metadata"]["labels"]["staticpod.dev/control-plane-set"] = json!("masters");
        self.machines.push(machine);
        self.machine(name)
    }

    /// Likewise, on the next node, which runs the pod.
    fn join(&mut self, name: &str) {
        let node = node(u8::try_from(self.nodes.len()).unwrap() + 1);
        let machine = self.add(name);
        machine["status"] = json!({"phase": "Running", "nodeRef": {"name": node.name}});
        machine["spec"]["lifecycleHooks"]["preDrain"] =
            json!([{"name": "staticpod.dev/web", "owner": "staticpodset/web"}]);
        self.web["status"]["nodeStatuses"].as_array_mut().unwrap().push(json!({
            "nodeName": node.name, "nodeUID": node.uid, "currentHash": "one", "desiredHash": "one",
            "guard": {"name": node.name, "ready": true},
        }));
        self.nodes.push(node);
    }

    fn machine(&mut self, name: &str) -> &mut Value {
        self.machines.iter_mut().find(|machine| machine["metadata"]["name"] == name).unwrap()
    }

    fn entry(&mut self, number: usize) -> &mut Value {
        &mut self.web["status"]["nodeStatuses"][number - 1]
    }

    fn delete(&mut self, name: &str) -> &mut Self {
        self.machine(name)["metadata"]["deletionTimestamp"] = json!(NOW);
        self
    }

    fn resize(&mut self) -> &mut Self {
        self.masters["spec"]["template"]["spec"]["providerSpec"]["value"]["size"] = json!("large");
        self
    }

    fn with(&mut self, field: &str, value: impl Into<Value>) -> &mut Self {
        self.masters["spec"][field] = value.into();
        self
    }

    fn record(&mut self, name: &str, requests: u8, age_seconds: i64) -> &mut Self {
        let (index, time) = (name[name.len() - 1..].parse::<u8>().unwrap(), Moment(NOW.0 - age_seconds * 1000));
        let record = json!({"name": name, "index": index, "requests": requests, "lastRequestTime": time});
        self.masters["status"]["replacements"] = json!([record]);
        self
    }

    /// Leaves two nodes.
    fn of_etcd(&mut self, voters: usize) -> &mut Self {
        self.nodes.pop();
        self.machines.pop();
        self.web["status"]["nodeStatuses"].as_array_mut().unwrap().pop();
        self.web["status"]["etcd"] = json!({"voters": voters, "since": NOW});
        self
    }

    fn kill(&mut self, number: usize) -> &mut Self {
        self.nodes[number - 1].ready = false;
        self
    }

    fn world(&self) -> World {
        fn parse<T: serde::de::DeserializeOwned>(object: &Value) -> T {
            serde_json::from_value(object.clone()).unwrap()
        }
        let guard = |node: &NodeView| {
            let labels = json!({"staticpod.dev/set": "web", "staticpod.dev/role": "guard"});
            let guard = json!({
                "metadata": {"name": node.name, "labels": labels},
                "spec": {"nodeName": node.name, "containers": []},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            });
            PodView::of(&parse(&guard)).unwrap()
        };
        let definitions = [ControlPlaneSet::DEFINITION, MACHINE_DEFINITION].map(|name| (name.into(), Arc::default()));
        let control_planes = self.rival.iter().chain([&self.masters]).map(parse::<ControlPlaneSet>);
        let machines =
            self.machines.iter().map(|machine| MachineView::from(parse::<kube::api::DynamicObject>(machine)));
        let mut cached = Cached::new()
            .with(SETS.all(), [parse::<StaticPodSet>(&self.web)], |set| set.name().into())
            .with(CONTROL_PLANES.all(), control_planes, |set| set.name().into())
            .with(MACHINES.all(), machines, MachineView::key)
            .with(NODES.all(), self.nodes.clone(), |node| node.name.to_string())
            .with(PODS.query("kube-system"), self.nodes.iter().map(guard), |pod| pod.name.clone());
        cached.0.stores.insert(DEFINITIONS.all(), Store::of::<Undeleted>(definitions));
        cached.synced()
    }

    /// Once the dry runs have been answered, by a server that defaults nothing.
    fn control_plane(&self) -> Steps {
        let seen = cached::snapshot(&self.world(), "ControlPlaneSet", "masters", NOW);
        let planner = cached::planner(&*seen, "control-plane");
        let mut memory = (planner.blank_memory)();
        for effect in (planner.plan)(&*seen, &memory).effects {
            if let Some(Request { verb: Verb::DryRun(object), .. }) = effect.request() {
                effect.answer(&mut memory, Answer { outcome: Ok(object.clone()), at: NOW });
            }
        }
        (planner.plan)(&*seen, &memory)
    }

    /// After 20 s of reading the Leases, which all but the `silent` Nodes renew.
    fn gate(&self) -> Steps {
        let seen = |second: i64| cached::snapshot(&self.world(), "StaticPodSet", "web", Moment(NOW.0 + second * 1000));
        let planner = cached::planner(&*seen(0), "deletion-gate");
        let mut memory = (planner.blank_memory)();
        for second in [0, 10, 20] {
            let now = Moment(NOW.0 + second * 1000);
            let renewal = |node: &NodeView| {
                let time = if self.silent.contains(&node.name.as_str()) { NOW } else { now };
                (node.name.to_string(), Arc::new(Renewal { time, duration: Duration::from_secs(40) }))
            };
            for effect in (planner.plan)(&*seen(second), &memory).effects {
                effect.find(&mut memory, Found(vec![Store::of(self.nodes.iter().map(renewal))]), now);
            }
        }
        (planner.plan)(&*seen(20), &memory)
    }
}

/// A title, the situation, the writes to Machines, and words of the status. A new name is written `new-<index>`.
type Row = (&'static str, fn(&mut Scene), &'static str, &'static str);

fn check(plan: fn(&Scene) -> Steps, rows: &[Row]) {
    for (title, arrange, expected, words) in rows {
        let mut scene = Scene::new();
        arrange(&mut scene);
        let (mut status, mut writes) = (None, Vec::new());
        for effect in plan(&scene).effects {
            match effect {
                Effect::ApplyStatus(_) => status = effect.status().cloned(),
                Effect::Send(effect) | Effect::Ask(effect, _) => {
                    let status = status.as_ref().unwrap_or_else(|| panic!("{title}: {effect} has no fence"));
                    let mut write = effect.to_string().replace("Machine ", "");
                    if let Request { verb: Verb::Create(_), name, .. } = &effect {
                        assert!(status["replacements"].to_string().contains(name), "{title}: {name} is not recorded");
                        let index = name.strip_prefix("masters-").and_then(|rest| rest.split_once('-'));
                        write = index.map_or(write, |(_, index)| format!("create new-{index}"));
                    }
                    writes.push(write);
                }
                _ => {}
            }
        }
        let status = status.unwrap_or_default();
        assert_eq!(writes.join(", "), *expected, "{title}: {status:#}");
        assert!(status.to_string().contains(words), "{title}: {status:#}");
    }
}

#[test]
#[rustfmt::skip]
fn each_strategy_replaces_what_it_should() {
    check(Scene::control_plane, &[
        ("at rest", |_| {}, "", "AllMachinesUpdated"),
        ("outdated", |s| _ = s.resize(), "create new-1", "index 2 waits for index 1"),
        ("inactive", |s| _ = s.resize().with("state", "Inactive"), "", "index 1 would create"),
        ("the new one boots", |s| _ = s.resize().add("n-1"), "", "waits for Machine n-1 to be ready"),
        ("the new one is ready", |s| s.resize().join("n-1"), "delete m-1", "deletes Machine m-1"),
        ("two of three share an index", |s| { s.machines.pop(); s.join("n-1"); }, "create new-0", "index 1 waits for index 0"),
        ("the third boots", |s| { s.machines.pop(); s.join("n-1"); s.add("n-0"); }, "", "index 1 waits for index 0"),
        ("a repair needs the surge back", |s| s.delete("m-3").kill(3).join("n-1"), "delete m-1", "index 3 waits for index 1"),
        ("its Node has vanished", |s| { s.resize().join("n-1"); s.nodes.pop(); }, "", "Node node-4 is not Ready"),
        ("the old one is going", |s| s.resize().delete("m-1").join("n-1"), "", "held by staticpodset/web"),
        ("an edit while it boots", |s| { s.add("n-1"); s.resize(); }, "", "waits for Machine n-1"),
        ("likewise, alone", |s| { s.machines.remove(0); s.add("n-1"); s.resize(); }, "", "waits for index 1"),
        ("a repair goes first", |s| _ = s.resize().delete("m-3"), "create new-3", "index 1 waits for index 3"),
        ("so does a dead one", |s| _ = s.resize().kill(2), "create new-2", "MachineNotReady"),
        ("two are deleted", |s| _ = s.delete("m-1").delete("m-2"), "create new-1", "index 2 waits for index 1"),
        ("a shortfall takes the lowest", |s| _ = s.with("replicas", 5), "create new-0, create new-4", "Replacing"),
        ("the excess is not replaced", |s| _ = s.with("replicas", 2).delete("m-2"), "", "Machine m-2 to go"),
        ("OnDelete, outdated", |s| _ = s.resize().with("strategy", "OnDelete"), "", "AwaitingDeletion"),
        ("OnDelete, two", |s| _ = s.with("strategy", "OnDelete").delete("m-1").delete("m-2"), "create new-1, create new-2", ""),
        ("OnDelete, up to date", |s| s.with("strategy", "OnDelete").delete("m-1").join("n-1"), "", "Replacing"),
        ("never a third", |s| { s.with("strategy", "OnDelete").delete("m-1").add("n-1"); s.delete("n-1"); }, "", "n-1 to go"),
        ("adoption comes first", |s| s.resize().machine("m-2")["metadata"]["labels"]["staticpod.dev/control-plane-set"] = json!("old"), "edit m-2", ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_record_stands_in_for_its_machine() {
    fn born(scene: &mut Scene) {
        scene.add("r-3")["metadata"]["finalizers"] = json!(["controlplaneset.staticpod.dev/masters"]);
    }
    check(Scene::control_plane, &[
        ("it is the surge", |s| _ = s.resize().record("r-3", 1, 0), "", "index 1 waits for index 3"),
        ("only its name is retried", |s| _ = s.resize().record("r-3", 1, 5), "create r-3", "\"requests\":2"),
        ("it outlasts its reason", |s| _ = s.record("r-3", 1, 9999), "create r-3", ""),
        ("and a pause", |s| _ = s.with("state", "Inactive").record("r-3", 1, 9999), "", "r-3"),
        ("it goes with the finalizer", |s| born(s.record("r-3", 1, 0)), "edit r-3", ""),
        ("unless a repeat may land", |s| born(s.record("r-3", 2, 89)), "", "\"created\":true"),
        ("which it then cannot", |s| born(s.record("r-3", 2, 90)), "edit r-3", ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn trouble_stops_all_creation_and_deletion() {
    fn rival(scene: &mut Scene) {
        scene.rival = Some(scene.masters.clone());
        scene.rival.as_mut().unwrap()["metadata"]["name"] = json!("rival");
    }
    fn domain(scene: &mut Scene, patch: &Value) {
        scene.delete("m-1").with("failureDomains", json!([{"name": "a", "patch": patch}]));
    }
    check(Scene::control_plane, &[
        ("an invalid selector", |s| s.resize().masters["spec"]["selector"]["matchExpressions"] = json!([{"key": "zone", "operator": "NotIn", "values": ["a,b"]}]), "", "is not a label value"),
        ("a failed replacement", |s| s.delete("m-2").resize().add("n-1")["status"]["errorMessage"] = json!("quota"), "", "n-1 has failed: quota"),
        ("an old Machine's failure is none", |s| s.resize().machine("m-2")["status"]["phase"] = json!("Failed"), "create new-2", ""),
        ("too many indexes", |s| s.resize().join("m-4"), "", "there are 4 indexes"),
        ("three at an index", |s| { s.join("n-1"); s.join("o-1"); }, "", "ExcessMachines"),
        ("a surge of two", |s| { s.resize().join("n-1"); s.join("n-2"); }, "", "ExcessMachines"),
        ("twins under OnDelete", |s| s.with("strategy", "OnDelete").delete("m-2").join("n-1"), "", "ExcessMachines"),
        ("nothing is ready", |s| _ = s.resize().kill(1).kill(2).kill(3), "", "NoReadyMachines"),
        ("nothing matches", |s| s.machines.clear(), "", "matches no Machine in ns"),
        ("no index", |s| s.resize().join("spare"), "", "does not end in -<index>"),
        ("a new one was relabelled", |s| s.resize().add("n-1")["metadata"]["labels"][ROLE] = json!("other"), "", "n-1 no longer matches"),
        ("and then given up", |s| s.resize().add("n-1")["metadata"]["labels"] = json!({}), "create new-1", ""),
        ("a rival came later", |s| rival(s.resize()), "create new-1", ""),
        ("a rival came first", |s| { rival(s); s.machine("m-1")["metadata"]["labels"]["staticpod.dev/control-plane-set"] = json!("rival"); }, "", "belongs to ControlPlaneSet rival"),
        ("labels that miss the selector", |s| domain(s, &json!({"metadata": {"labels": null}})), "", "do not match spec.selector"),
        ("a patch of the wrong level", |s| domain(s, &json!({"providerSpec": {}})), "", "the patch sets providerSpec"),
        ("a patch of the namespace", |s| domain(s, &json!({"metadata": {"namespace": "x"}})), "", "the patch sets namespace"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_gate_releases_only_what_the_set_can_spare() {
    fn alone(scene: &mut Scene) -> &mut Scene {
        scene.with("state", "Inactive").delete("m-1")
    }
    fn replaced(scene: &mut Scene) -> &mut Scene {
        scene.delete("m-1").join("n-1");
        scene
    }
    fn hook(scene: &mut Scene, name: &str) {
        let hooks = scene.machine("m-1")["spec"]["lifecycleHooks"]["preDrain"].as_array_mut().unwrap();
        hooks.push(json!({"name": name, "owner": "other"}));
    }
    /// Whatever their role, the set selects the Machines that it has.
    fn roleless(scene: &mut Scene) -> &mut Scene {
        replaced(scene).with("selector", json!({"matchLabels": {"staticpod.dev/control-plane-set": "masters"}}))
    }
    fn by_hand(scene: &mut Scene) -> &mut Scene {
        alone(scene).join("spare");
        scene
    }
    const LEAVING: &str = "\"leaving\":true";
    check(Scene::gate, &[
        ("at rest", |_| {}, "", "AsExpected"),
        ("a member lacks the hook", |s| s.machine("m-2")["spec"]["lifecycleHooks"] = json!({}), "edit m-2", ""),
        ("a stranger has it", |s| s.machine("m-2")["status"]["nodeRef"]["name"] = json!("other"), "edit m-2", ""),
        ("no replacement will come", |s| _ = alone(s), "edit m-1", LEAVING),
        ("a peer is down", |s| _ = alone(s).kill(2), "", "node-2 is not Ready"),
        ("a peer has just died", |s| alone(s).silent.push("node-2"), "", "signs of life from node-2"),
        ("the node itself has", |s| alone(s).silent.push("node-1"), "edit m-1", LEAVING),
        ("a peer is being updated", |s| alone(s).entry(3)["targetRevision"] = json!(2), "", "node-3 is being updated"),
        ("the floor is all", |s| alone(s).web["spec"]["rollout"] = json!({"minAvailable": 3}), "", "minAvailable is 3"),
        ("etcd has two members", |s| _ = alone(s).of_etcd(2), "", "etcd would lose its quorum for good"),
        ("and then only the other", |s| _ = alone(s).of_etcd(1).kill(1), "edit m-1", LEAVING),
        ("the other is a learner", |s| _ = alone(s).of_etcd(1), "", "add or promote a member"),
        ("two at once", |s| _ = alone(s).delete("m-2"), "edit m-1", "m-2 waits for node-1 to go"),
        ("one has left by itself", |s| alone(s).delete("m-2").machine("m-2")["spec"] = json!({}), "", "waits for node-2 to go"),
        ("the dead one goes first", |s| _ = alone(s).delete("m-2").kill(2), "edit m-2", LEAVING),
        ("a replacement will come", |s| _ = s.delete("m-1"), "", "waits for ControlPlaneSet masters"),
        ("not for an excess index", |s| _ = s.with("replicas", 2).delete("m-1"), "edit m-1", LEAVING),
        ("it boots", |s| _ = s.delete("m-1").add("n-1"), "", "n-1, which has no Node yet"),
        ("one made by hand boots", |s| _ = alone(s).add("spare"), "", "spare, which has no Node yet"),
        ("its Node has no entry yet", |s| _ = by_hand(s).web["status"]["nodeStatuses"].as_array_mut().unwrap().pop(), "", "spare, which is no member"),
        ("the budget could do without it", |s| {
            by_hand(s).web["spec"]["rollout"] = json!({"maxUnavailable": 2});
            s.machine("spare")["metadata"]["creationTimestamp"] = json!(NOW);
            s.entry(4)["guard"]["ready"] = json!(false);
        }, "", "spare, which has no ready guard"),
        ("the one made by hand serves", |s| by_hand(s).machine("spare")["metadata"]["creationTimestamp"] = json!(NOW), "edit m-1", LEAVING),
        ("it is no member", |s| _ = replaced(s).web["status"]["nodeStatuses"].as_array_mut().unwrap().pop(), "", "is no member"),
        ("it is unhealthy", |s| replaced(s).entry(4)["guard"]["ready"] = json!(false), "", "n-1, which has no ready guard"),
        ("it is behind", |s| replaced(s).entry(4)["desiredHash"] = json!("two"), "", "does not run the revision"),
        ("it serves", |s| _ = replaced(s), "edit m-1", LEAVING),
        ("it has another role", |s| roleless(s).machine("n-1")["metadata"]["labels"][ROLE] = json!("new"), "edit m-1", LEAVING),
        ("a stranger has the index", |s| roleless(s).add("other-1")["metadata"]["labels"] = json!({ROLE: "master"}), "edit m-1", LEAVING),
        ("it is behind a dead one", |s| replaced(s).kill(1).entry(4)["desiredHash"] = json!("two"), "", "if node-1 holds its update"),
        ("the older one is no replacement", |s| { s.join("n-1"); s.delete("n-1").kill(4).entry(1)["desiredHash"] = json!("two"); }, "edit n-1", LEAVING),
        ("the next awaits the surge", |s| _ = replaced(s).delete("m-2"), "edit m-1", "m-2 waits for ControlPlaneSet"),
        ("unless it is dead", |s| _ = replaced(s).delete("m-2").kill(2), "edit m-2", LEAVING),
        ("or broken", |s| replaced(s).delete("m-2").entry(2)["guard"]["ready"] = json!(false), "edit m-2", LEAVING),
        ("an update ends by itself", |s| replaced(s).delete("m-2").entry(2)["targetRevision"] = json!(2), "", "m-2 waits for ControlPlaneSet"),
        ("so may a boot", |s| _ = s.delete("m-1").delete("m-2").kill(2).add("n-1"), "", "m-2 waits for ControlPlaneSet"),
        ("OnDelete has no surge to hold", |s| _ = replaced(s).with("strategy", "OnDelete").delete("m-2").kill(2), "", "m-2 waits for ControlPlaneSet"),
        ("it was deleted too", |s| _ = replaced(s).delete("n-1"), "edit m-1", "n-1 waits for ControlPlaneSet"),
        ("two dead ones are replaced", |s| replaced(s).delete("m-2").kill(1).kill(2).join("n-2"), "edit m-1, edit m-2", LEAVING),
        ("an earlier set holds it", |s| hook(replaced(s), "staticpod.dev/etcd"), "", "waits for set etcd"),
        ("a later set holds it", |s| hook(replaced(s), "staticpod.dev/zone"), "edit m-1", LEAVING),
        ("a new spec delays releases, not hooks", |s| { replaced(s).web["metadata"]["generation"] = json!(2); s.machine("m-2")["spec"] = json!({}); }, "edit m-2", ""),
        ("unmanaged", |s| replaced(s).web["spec"]["managementState"] = json!("Unmanaged"), "", "Unmanaged"),
        ("the gate is taken off", |s| s.web["spec"]["deletionGate"] = json!(false), "edit m-1, edit m-2, edit m-3", ""),
    ]);
}

#[test]
fn only_what_a_deleted_set_left_is_swept() {
    let mut scene = Scene::new();
    let machine = scene.machine("m-2");
    machine["metadata"]["finalizers"] =
        json!(["a", "controlplaneset.staticpod.dev/gone", "controlplaneset.staticpod.dev/masters"]);
    let hooks = machine["spec"]["lifecycleHooks"]["preDrain"].as_array_mut().unwrap();
    hooks.push(json!({"name": "Theirs", "owner": "them"}));
    let kept = hooks.clone();
    hooks.push(json!({"name": "staticpod.dev/gone", "owner": "staticpodset/gone"}));

    let mut world = scene.world();
    let [sweep] = leftovers(&world).try_into().ok().unwrap();
    let [Effect::Confirm(_), Effect::Confirm(_), Effect::Send(Request { verb: Verb::Edit(patch), .. })] = &sweep[..]
    else {
        panic!("{:?}", sweep.iter().map(ToString::to_string).collect::<Vec<_>>())
    };
    assert_eq!(patch["spec"]["lifecycleHooks"]["preDrain"], json!(kept));
    assert_eq!(patch["metadata"]["finalizers"], json!(["a", "controlplaneset.staticpod.dev/masters"]));
    // Before the sets have been listed, their absence means nothing.
    world.stores.get_mut(&SETS.all()).unwrap().synced = false;
    assert!(leftovers(&world).is_empty());
}
