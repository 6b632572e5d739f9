//! One run: whoever is due next takes a step, on a clock that jumps.

use std::collections::BTreeMap;

use fastrand::Rng;
use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{Attempt, NodeName, Phase, Uid};
use static_pod_operator::common::{NodeView, Owner};
use static_pod_operator::kinds::static_pod_set::PodView;

use crate::api::{Api, Kind};
use crate::budget::Budget;
use crate::checks::Checks;
use crate::journal::{EPOCH, Journal};
use crate::kubelet::Kubelet;
use crate::machine::Machine;
use crate::operator::Operator;

/// How long a dead Node stays Ready.
const NODE_GRACE: i64 = 45_000;
const CONTROLLER_PERIOD: i64 = 700;
/// No run that makes progress comes near it.
const MOST_STEPS: u32 = 400_000;

/// Chances in a thousand, at each opportunity.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub crashes: u32,
    pub lost_replies: u32,
    pub stalls: u32,
    pub late_pods: u32,
}

impl Weather {
    pub fn random(rng: &mut Rng) -> Self {
        let mut chance = |most: u32| if rng.u8(..3) == 0 { rng.u32(..most) } else { 0 };
        Self { crashes: chance(30), lost_replies: chance(80), stalls: chance(30), late_pods: chance(400) }
    }
}

/// What every actor shares.
pub struct Cluster<'a> {
    pub rng: Rng,
    pub api: Api,
    pub weather: Weather,
    pub checks: Checks,
    pub journal: &'a Journal,
    pub last_effect: i64,
}

impl Cluster<'_> {
    pub fn now(&self) -> i64 {
        self.journal.now.get()
    }

    pub fn strikes(&mut self, chance: u32) -> bool {
        chance > 0 && self.rng.u32(..1000) < chance
    }

    pub fn latency(&mut self) -> i64 {
        if self.strikes(self.weather.stalls) { self.rng.i64(100..8000) } else { self.rng.i64(1..40) }
    }
}

pub struct Simulation<'a> {
    pub cluster: Cluster<'a>,
    pub operators: Vec<Operator>,
    pub nodes: BTreeMap<NodeName, Kubelet>,
    /// The nodes that `kubectl drain` has begun on, each with the pods that it listed then and has yet to see go.
    pub draining: BTreeMap<NodeName, Vec<String>>,
    controllers_due: i64,
    steps: u32,
    machines: u64,
}

/// A run at rest, without its operator.
pub struct Saved {
    api: Api,
    checks: Checks,
    nodes: BTreeMap<NodeName, Kubelet>,
    machines: u64,
    now: i64,
}

impl<'a> Simulation<'a> {
    pub fn save(self) -> Saved {
        let (now, Cluster { api, checks, .. }) = (self.cluster.now(), self.cluster);
        Saved { api, checks, nodes: self.nodes, machines: self.machines, now }
    }

    pub fn resume(saved: &Saved, seed: u64, journal: &'a Journal) -> Self {
        let mut sim = Self::new(seed, journal);
        journal.now.set(saved.now);
        (sim.cluster.api, sim.cluster.checks) = (saved.api.clone(), saved.checks.clone());
        (sim.nodes, sim.machines) = (saved.nodes.clone(), saved.machines);
        sim
    }

    pub fn new(seed: u64, journal: &'a Journal) -> Self {
        journal.now.set(EPOCH);
        let cluster = Cluster {
            rng: Rng::with_seed(seed),
            api: Api::default(),
            weather: Weather::default(),
            checks: Checks::default(),
            journal,
            last_effect: EPOCH,
        };
        let operators = vec![Operator::new("A", EPOCH)];
        Self {
            cluster,
            operators,
            nodes: BTreeMap::new(),
            draining: BTreeMap::new(),
            controllers_due: EPOCH,
            steps: 0,
            machines: 0,
        }
    }

    /// Registers a Node, for a blank machine unless one has that name.
    pub fn add_node(&mut self, name: &NodeName) {
        self.machines += 1;
        let now = self.cluster.now();
        self.nodes.entry(name.clone()).or_insert_with(|| Kubelet::new(Machine::new(name.clone(), self.machines, now)));
        let api = &mut self.cluster.api;
        let node = NodeView {
            name: name.clone(),
            uid: api.new_uid(),
            labels: member_labels(),
            boot_id: self.nodes[name].boot_id(),
            ip: Some([192, 0, 2, *name.as_str().as_bytes().last().unwrap()].into()),
            ..NodeView::default()
        };
        api.nodes.put(name.as_str(), node);
    }

    /// Returns the machine, which no longer runs.
    pub fn delete_node(&mut self, name: &NodeName) -> Kubelet {
        self.cluster.api.nodes.remove(name.as_str());
        self.cluster.api.leases.remove(name);
        self.end_drain(name);
        self.nodes.remove(name).unwrap()
    }

    pub fn begin_drain(&mut self, name: &NodeName) {
        self.cluster.journal.event("drain begun", name);
        self.cluster.api.nodes.edit(name.as_str(), |node| node.cordoned = true);
        let is_listed = |pod: &&PodView| pod.node == *name && matches!(pod.role, Role::Guard | Role::Audit);
        let listed = self.cluster.api.pods.all().filter(is_listed).map(|pod| pod.name.clone());
        self.draining.insert(name.clone(), listed.collect());
        self.drain(name);
    }

    pub fn end_drain(&mut self, name: &NodeName) {
        self.cluster.api.nodes.edit(name.as_str(), |node| node.cordoned = false);
        self.draining.remove(name);
        self.cluster.checks.budget.drained.retain(|(_, node), _| node != name);
    }

    pub fn set_names(&self) -> Vec<String> {
        self.cluster.api.sets.objects.keys().cloned().collect()
    }

    pub fn operators_are_idle(&mut self) -> bool {
        self.operators.iter_mut().all(|operator| operator.due(&mut self.cluster).is_none())
    }

    pub fn run_for(&mut self, millis: i64) {
        self.run_until(millis, |_| false);
    }

    /// Runs until an attempt enters `phase`, and returns its node.
    pub fn await_phase(&mut self, millis: i64, phase: Phase) -> Option<NodeName> {
        let start = self.cluster.now();
        let find = |sim: &Self| {
            let mut entries = sim.cluster.api.sets.all().flat_map(|set| set.status().members());
            let has_entered = |attempt: &Attempt| attempt.phase == phase && attempt.since.0 > start;
            entries
                .find(|entry| entry.installation.attempt.as_ref().is_some_and(has_entered))
                .map(|entry| entry.node_name.clone())
        };
        self.run_until(millis, |sim| find(sim).is_some());
        find(self)
    }

    /// Runs until the node has a manifest that its kubelet has yet to act on.
    pub fn await_rename(&mut self, millis: i64, name: &NodeName) {
        self.run_until(millis, |sim| {
            // The status may still name a Node that has been deleted.
            let Some(Kubelet { machine, .. }) = sim.nodes.get(name) else { return true };
            machine.manifests.keys().any(|set| !machine.is_in_step(set))
        });
    }

    /// Stops after `millis` at the latest.
    pub fn run_until(&mut self, millis: i64, has_come: impl Fn(&Self) -> bool) {
        let end = self.cluster.now() + millis;
        while !has_come(self) {
            let operators = self.operators.iter_mut().enumerate();
            let operator = operators.filter_map(|(index, one)| Some((one.due(&mut self.cluster)?, index))).min();
            let node = self.nodes.iter().map(|(name, node)| (node.due, name)).min();
            let others = operator.map(|(at, _)| at).into_iter().chain(node.map(|(at, _)| at));
            let now = others.fold(self.controllers_due.min(end), i64::min).max(self.cluster.now());
            self.cluster.journal.now.set(now);
            match (operator, node) {
                (Some((at, index)), _) if at <= now => self.operators[index].step(&mut self.cluster),
                (_, Some((at, name))) if at <= now => self.tick_node(&name.clone()),
                _ if self.controllers_due <= now => self.run_controllers(),
                _ => return,
            }
            let machine = |name: &NodeName| self.nodes.get(name).map(|node| node.machine.clone());
            self.cluster.checks.after_step(&self.cluster.api, machine, self.cluster.journal);
            self.steps += 1;
            assert!(self.steps < MOST_STEPS, "the operator spins");
        }
    }

    fn tick_node(&mut self, name: &NodeName) {
        let now = self.cluster.now();
        self.nodes.values_mut().for_each(|node| node.machine.now = now);
        let mut node = self.nodes.remove(name).unwrap();
        node.tick(&mut self.cluster, &self.nodes.values().collect::<Vec<_>>());
        node.due = now + self.cluster.rng.i64(400..1400);
        self.cluster.checks.budget.observe(&node);
        self.nodes.insert(name.clone(), node);
    }

    /// What kube-controller-manager and `kubectl drain` do.
    fn run_controllers(&mut self) {
        let now = self.cluster.now();
        self.controllers_due = now + CONTROLLER_PERIOD;
        self.collect_garbage();
        crate::jobs::control(&mut self.cluster);
        let api = &mut self.cluster.api;
        for (name, _) in api.leases.iter().filter(|(_, renewed)| now - renewed.0 > NODE_GRACE) {
            if api.nodes.get(name.as_str()).is_some_and(|node| node.ready) {
                self.cluster.journal.event("Node marked not Ready", name);
                api.nodes.edit(name.as_str(), |node| node.ready = false);
                for pod in api.pods.objects.clone().values().filter(|pod| pod.node == *name) {
                    api.pods.edit(&pod.name, |pod| pod.ready = false);
                }
            }
        }
        for name in self.draining.keys().cloned().collect::<Vec<_>>() {
            self.drain(&name);
        }
        self.cluster.api.publish_budgets();
    }

    fn drain(&mut self, name: &NodeName) {
        let Cluster { api, checks, journal, .. } = &mut self.cluster;
        let listed = self.draining.get_mut(name).unwrap();
        let mut arbitrated = Vec::new();
        listed.retain(|pod| {
            let Some(pod) = api.pods.get(pod).cloned() else { return false };
            let is_arbitrated = pod.ready && Budget::is_arbitrated(api, &pod.owner.set);
            if pod.role == Role::Audit {
                api.pods.remove(&pod.name);
            } else if api.evict(&pod.name, &pod.uid).is_some() {
                journal.count("drain refused by the budget");
                return true;
            } else {
                journal.event("drain admitted", &pod.name);
                checks.after_drain(api, &pod);
                arbitrated.extend(is_arbitrated.then_some(pod.owner.set));
            }
            checks.lost_pods.insert(pod.name);
            false
        });
        for set in api.sets.objects.keys().filter(|set| !api.guards(set).any(|pod| listed.contains(&pod.name))) {
            let since = if arbitrated.contains(set) { 0 } else { journal.now.get() };
            checks.budget.drained.entry((set.clone(), name.clone())).or_insert(since);
        }
    }

    /// Objects whose set or Node is gone go too, each after a while.
    fn collect_garbage(&mut self) {
        let Cluster { api, rng, checks, .. } = &mut self.cluster;
        let is_orphan = |owner: &Owner| {
            let live = api.sets.get(&owner.set).and_then(|set| set.metadata.uid.as_deref());
            owner.uid.is_some() && owner.uid.as_ref().map(Uid::as_str) != live
        };
        let pods = api.pods.all().filter(|pod| is_orphan(&pod.owner)).map(|pod| (Kind::Pod, &pod.name));
        let secrets = api.secrets.objects.iter();
        let secrets = secrets.filter(|(_, secret)| secret.revision.as_ref().is_some_and(|mark| is_orphan(&mark.owner)));
        let budgets = api.budgets.objects.iter().filter(|(_, budget)| budget.owner.as_ref().is_some_and(is_orphan));
        let orphans: Vec<(Kind, String)> = pods
            .chain(secrets.map(|(name, _)| (Kind::Secret, name)))
            .chain(budgets.map(|(name, _)| (Kind::PodDisruptionBudget, name)))
            .map(|(kind, name)| (kind, name.clone()))
            .collect();
        let homeless = api.pods.all().filter(|pod| api.nodes.get(pod.node.as_str()).is_none());
        for name in homeless.map(|pod| pod.name.clone()).collect::<Vec<_>>() {
            if rng.u8(..8) == 0 {
                api.pods.remove(&name);
                checks.lost_pods.insert(name);
            }
        }
        for (kind, name) in orphans.into_iter().filter(|_| rng.u8(..3) == 0) {
            api.delete(kind, &name);
        }
    }
}

/// What the default selector matches.
pub fn member_labels() -> BTreeMap<String, String> {
    [("node-role.kubernetes.io/control-plane".into(), String::new())].into()
}
