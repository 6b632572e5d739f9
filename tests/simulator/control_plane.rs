//! The ControlPlaneSet's plan against modelled Machines: two leaders, lagging watches, lost replies, creates that
//! land late, crashes, and an administrator who edits the template and deletes Machines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};
use static_pod_operator::api::{ControlPlaneSet, ControlPlaneState, Moment, Strategy};
use static_pod_operator::common::machines::{MACHINE_DEFINITION, MACHINES, MachineView};
use static_pod_operator::common::{CONTROL_PLANES, NODES, NodeView, SETS};
use static_pod_operator::engine::{DEFINITIONS, Query, Reply, Request, RequestError, Store, Undeleted, Verb};
use testbed::provider::{control_plane_set, machine_from};

use crate::api::Table;
use crate::apply::AppliedStatus;
use crate::process::{Call, Note, Process};
use crate::requests::{refused, select, written};

const SEEDS: u64 = if cfg!(debug_assertions) { 30 } else { 100 };
const STORM_STEPS: usize = 700;
const SET: &str = "masters";
const PROVIDER: &str = "provider";
/// The operator's deadline for a request, and the API server's.
const LONGEST_FLIGHT: i64 = 70_000;
/// A model in which these never happen proves nothing.
const EXPECTED: [&str; 8] = [
    "census contradicts the cache",
    "create finds its Machine",
    "create lands late",
    "crash",
    "failed replacement",
    "lost reply",
    "old Machine deleted",
    "status conflict",
];

struct Operator {
    process: Process,
    /// By watch: it delivers nothing before this time.
    frozen_until: [i64; 3],
}

impl Default for Operator {
    fn default() -> Self {
        let mut process = Process::new(false);
        let definitions = [ControlPlaneSet::DEFINITION, MACHINE_DEFINITION].map(|name| (name.into(), Arc::default()));
        process.cache.replace(&DEFINITIONS.all(), Store::of::<Undeleted>(definitions));
        process.cache.replace(&SETS.all(), Store::default());
        process.supervise();
        Self { process, frozen_until: [0; 3] }
    }
}

struct Model {
    rng: Rng,
    now: i64,
    is_stormy: bool,
    sets: Table<ControlPlaneSet>,
    status: AppliedStatus,
    machines: Table<MachineView>,
    nodes: Table<NodeView>,
    /// Creates that their sender has given up on, by when they land.
    in_flight: BTreeMap<i64, Value>,
    names: BTreeSet<String>,
    events: BTreeSet<&'static str>,
}

/// As the server would store it.
fn defaulted(object: &Value) -> Value {
    let mut object = object.clone();
    object["spec"]["providerSpec"]["value"]["tenancy"] = json!("shared");
    object
}

fn size(spec: &Value) -> u64 {
    spec["providerSpec"]["value"]["size"].as_u64().unwrap()
}

fn zone(name: &str) -> Value {
    json!({"spec": {"providerSpec": {"value": {"zone": name}}}})
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut model = Self {
            rng: Rng::with_seed(seed),
            now: 1_000_000_000,
            is_stormy: true,
            sets: Table::default(),
            status: AppliedStatus::default(),
            machines: Table::default(),
            nodes: Table::default(),
            in_flight: BTreeMap::new(),
            names: BTreeSet::new(),
            events: BTreeSet::new(),
        };
        let mut set = control_plane_set("ns");
        set["spec"]["template"]["spec"]["providerSpec"]["value"]["size"] = json!(0);
        set["spec"]["failureDomains"] = ["a", "b", "c"].map(|name| json!({"name": name, "patch": zone(name)})).into();
        set["spec"]["strategy"] = json!(["RollingUpdate", "OnDelete"][model.rng.usize(..2)]);
        set["spec"]["state"] = json!("Active");
        model.put_set(ControlPlaneSet::deserialize(&set).unwrap());
        for (index, name) in ["c", "a", "b"].into_iter().enumerate() {
            let mut machine = machine_from(&set["spec"]["template"], &format!("first-{index}"));
            json_patch::merge(&mut machine, &zone(name));
            model.create(&machine).unwrap();
            model.boot(&format!("ns/first-{index}"));
        }
        model
    }

    fn set(&self) -> &ControlPlaneSet {
        self.sets.get(SET).unwrap()
    }

    fn put_set(&mut self, mut set: ControlPlaneSet) {
        set.metadata.resource_version = Some((self.sets.version() + 1).to_string());
        self.sets.put(SET, set);
    }

    fn edit_set(&mut self, edit: impl FnOnce(&mut ControlPlaneSet)) {
        let mut set = self.set().clone();
        edit(&mut set);
        if set != *self.set() {
            self.put_set(set);
        }
    }

    fn edit_machine(&mut self, key: &str, edit: impl FnOnce(&mut MachineView)) {
        let version = (self.machines.version() + 1).to_string();
        self.machines.edit(key, |machine| {
            edit(machine);
            machine.resource_version = version;
        });
        if self.machines.get(key).is_some_and(|machine| machine.is_deleting() && machine.finalizers.is_empty()) {
            self.machines.remove(key);
        }
    }

    fn delete(&mut self, key: &str) {
        let now = Moment(self.now);
        self.edit_machine(key, |machine| machine.deleted = machine.deleted.or(Some(now)));
    }

    /// The invariants are checked here, where they would be broken.
    fn create(&mut self, object: &Value) -> Result<Reply, RequestError> {
        let mut new = MachineView::from(DynamicObject::deserialize(defaulted(object)).unwrap());
        if self.machines.get(&new.key()).is_some() {
            self.events.insert("create finds its Machine");
            return refused(409, "already exists");
        }
        assert!(self.names.insert(new.name.clone()), "{} was created again after its deletion", new.name);
        let spec = &self.set().spec;
        let others: Vec<&MachineView> = self.machines.all().filter(|other| other.index() == new.index()).collect();
        let needs_replacing =
            |old: &MachineView| old.is_deleting() || (old.runs && size(&old.spec) < size(&spec.template.spec));
        let is_needed = others.len() < 2 && others.iter().all(|old| needs_replacing(old));
        assert!(is_needed && new.index() < Some(3), "{} is one too many beside {others:#?}", new.name);
        assert!(spec.strategy == Strategy::OnDelete || self.machines.all().count() <= 3, "the surge is above one");
        assert!(spec.strategy == Strategy::RollingUpdate || others.iter().all(|old| old.is_deleting()));
        (new.uid, new.created) = (new.name.as_str().into(), Moment(self.now).whole_seconds());
        new.resource_version = (self.machines.version() + 1).to_string();
        self.machines.put(&new.key(), new);
        Ok(written(self.machines.version()))
    }

    fn boot(&mut self, key: &str) {
        self.nodes.put(key, NodeView { name: key.into(), ready: true, ..NodeView::default() });
        self.edit_machine(key, |machine| {
            (machine.runs, machine.node) = (true, Some(key.into()));
            machine.finalizers.push(PROVIDER.into());
        });
    }

    fn any_machine(&mut self) -> MachineView {
        self.rng.choice(self.machines.all().collect::<Vec<_>>()).unwrap().clone()
    }

    fn provide(&mut self) {
        let machine = self.any_machine();
        let key = machine.key();
        if machine.is_deleting() {
            self.nodes.remove(&key);
            self.edit_machine(&key, |machine| machine.finalizers.retain(|finalizer| finalizer != PROVIDER));
        } else if machine.node.is_none() && machine.failure.is_none() {
            if self.strikes(8) {
                self.events.insert("failed replacement");
                self.edit_machine(&key, |machine| machine.failure = Some("no capacity".into()));
            } else {
                self.boot(&key);
            }
        }
    }

    /// Does what the conditions ask, and in a storm, anything else that leaves an index ready.
    fn administer(&mut self) {
        let machine = self.any_machine();
        let spec = &self.set().spec;
        let is_asked = machine.failure.is_some()
            || (spec.strategy == Strategy::OnDelete && size(&machine.spec) < size(&spec.template.spec));
        let serves = |other: &&MachineView| other.runs && !other.is_deleting() && other.index() != machine.index();
        if self.machines.all().filter(serves).count() >= 2 && (is_asked || self.strikes(4)) || machine.failure.is_some()
        {
            self.delete(&machine.key());
        } else if self.strikes(6) {
            self.edit_set(|set| {
                let template = &mut set.spec.template.spec;
                template["providerSpec"]["value"]["size"] = json!(size(template) + 1);
            });
        } else {
            let state = if self.strikes(10) { ControlPlaneState::Inactive } else { ControlPlaneState::Active };
            self.edit_set(|set| set.spec.state = state);
        }
    }

    /// Once in so many times, during a storm.
    fn strikes(&mut self, odds: u32) -> bool {
        self.is_stormy && self.rng.u32(..odds) == 0
    }

    fn deliver(&mut self, Operator { process, frozen_until }: &mut Operator) {
        for (watch, frozen_until) in frozen_until.iter_mut().enumerate() {
            if self.strikes(25) {
                *frozen_until = self.now + self.rng.i64(0..40_000);
            }
            match watch {
                _ if self.now < *frozen_until => {}
                0 => process.feed(&CONTROL_PLANES.all(), &self.sets, u64::MAX),
                1 => process.feed(&MACHINES.all(), &self.machines, u64::MAX),
                _ => process.feed(&NODES.all(), &self.nodes, u64::MAX),
            }
        }
        process.supervise();
    }

    /// Answers a request of each task, and runs it. Returns whether the operator has nothing to do, now or later.
    fn operate(&mut self, operator: &mut Operator) -> bool {
        let mut has_requested = false;
        for task in operator.process.tasks.values_mut() {
            let call = task.port.calls.borrow_mut().pop_front();
            has_requested |= call.is_some();
            match call {
                Some(Call::Read(query, reply)) => _ = reply.send(Ok(self.read(&query))),
                Some(Call::Send(request, reply)) => _ = reply.send(self.write(&request, task.port.planned_at.get())),
                None => {}
            }
            task.poll(self.now);
            for note in task.port.notes.take() {
                match note {
                    Note::StatusConflict => self.note("status conflict"),
                    Note::Contradicted(action) if action.starts_with("list") => {
                        self.note("census contradicts the cache")
                    }
                    _ => {}
                }
            }
        }
        if has_requested && self.strikes(30) {
            self.note("crash");
            *operator = Operator::default();
        }
        let tasks = &operator.process.tasks;
        !tasks.is_empty() && tasks.values().all(|task| !task.has_work() && task.port.timer.get().is_none())
    }

    fn note(&mut self, event: &'static str) {
        self.events.insert(event);
    }

    fn read(&self, query: &Query) -> Store {
        if query.kind == NODES.kind {
            return select(query, self.nodes.objects.clone(), |node| node.labels.clone());
        }
        let machines = self.machines.objects.values().map(|machine| (machine.name.clone(), machine.clone()));
        select(query, machines, |machine| machine.labels.clone())
    }

    fn write(&mut self, request: &Request, planned_at: i64) -> Result<Reply, RequestError> {
        let (key, lost) = (format!("ns/{}", request.name), || Err(RequestError::Failed("no answer".into())));
        match &request.verb {
            Verb::ApplyStatus { manager, object } => {
                let is_current = object["metadata"]["resourceVersion"] == json!(self.set().metadata.resource_version);
                if self.status.apply(manager, &object["status"], is_current).is_err() {
                    return refused(409, "conflict");
                }
                let status = Deserialize::deserialize(&self.status.merged).unwrap();
                self.edit_set(|set| set.status = Some(status));
                if self.strikes(8) {
                    self.note("lost reply");
                    return lost();
                }
                Ok(written(self.sets.version()))
            }
            Verb::DryRun(object) => Ok(Reply { object: defaulted(object), resource_version: None }),
            Verb::Create(_) if request.watch.kind == "Event" => Ok(Reply::default()),
            Verb::Create(_) if self.strikes(8) => lost(),
            Verb::Create(object) if self.strikes(3) => {
                self.in_flight.insert(planned_at + self.rng.i64(0..LONGEST_FLIGHT), object.clone());
                lost()
            }
            Verb::Create(object) => self.create(object),
            Verb::Edit(patch) => {
                let metadata = &patch["metadata"];
                if self.machines.get(&key).is_none_or(|found| metadata["resourceVersion"] != found.resource_version) {
                    return refused(409, "conflict");
                }
                self.edit_machine(&key, |machine| {
                    machine.labels.extend(BTreeMap::deserialize(&metadata["labels"]).unwrap_or_default());
                    if let Ok(finalizers) = Vec::deserialize(&metadata["finalizers"]) {
                        machine.finalizers = finalizers;
                    }
                });
                Ok(written(self.machines.version()))
            }
            Verb::Delete(_) => {
                let Some(old) = self.machines.get(&key).filter(|old| !old.is_deleting()) else {
                    return Ok(Reply::default());
                };
                let index = old.index();
                // The administrator may have deleted the replacement since it was checked.
                let has_run = |key: &str| key.ends_with(&format!("-{}", index.unwrap()));
                let last_booted =
                    self.nodes.log.iter().rfind(|change| change.object.is_some() && has_run(&change.name));
                assert_ne!(last_booted.unwrap().name, key, "{key} was deleted before its replacement was ready");
                assert_eq!(self.set().spec.strategy, Strategy::RollingUpdate);
                self.note("old Machine deleted");
                self.delete(&key);
                Ok(Reply::default())
            }
            _ => panic!("unexpected: {request}"),
        }
    }

    fn step(&mut self, operators: &mut [Operator; 2]) {
        self.now += self.rng.i64(1..if self.is_stormy { 600 } else { 3000 });
        while let Some(landing) = self.in_flight.first_entry().filter(|landing| *landing.key() <= self.now) {
            let object = landing.remove();
            self.note("create lands late");
            let _ = self.create(&object);
        }
        let operator = &mut operators[self.rng.usize(..2)];
        match self.rng.u8(..20) {
            0 => self.administer(),
            1..=4 => self.provide(),
            5..=9 => self.deliver(operator),
            _ => _ = self.operate(operator),
        }
    }

    fn is_converged(&self) -> bool {
        let wanted = size(&self.set().spec.template.spec);
        let zones: BTreeSet<String> =
            self.machines.all().map(|machine| machine.spec["providerSpec"]["value"]["zone"].to_string()).collect();
        let is_done = |machine: &MachineView| {
            machine.runs && !machine.is_deleting() && size(&machine.spec) == wanted && machine.finalizers == [PROVIDER]
        };
        (self.machines.all().count(), zones.len()) == (3, 3) && self.machines.all().all(is_done)
    }
}

fn run(seed: u64) -> BTreeSet<&'static str> {
    let (mut model, mut operators) = (Model::new(seed), [Operator::default(), Operator::default()]);
    (0..STORM_STEPS).for_each(|_| model.step(&mut operators));
    model.is_stormy = false;
    model.edit_set(|set| set.spec.state = ControlPlaneState::Active);
    let has_converged = (0..20_000).any(|_| {
        model.step(&mut operators);
        model.in_flight.is_empty() && model.is_converged()
    });
    assert!(has_converged, "no convergence: {:#?}", model.set().status);

    // A new operator tries the template, brings the status up to date, and then has nothing to do.
    let mut successor = Operator::default();
    let is_settled = (0..20).any(|_| {
        model.deliver(&mut successor);
        model.operate(&mut successor)
    });
    assert!(is_settled && model.is_converged(), "never at rest: {:#?}", model.set().status);
    model.events
}

#[test]
fn no_index_ever_gets_two_replacements_and_every_seed_converges() {
    crate::seeds::cover_machines(SEEDS, &EXPECTED, run);
}
