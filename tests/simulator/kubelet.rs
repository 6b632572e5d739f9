//! A node's dealings with the API: its Lease, its mirror pods, and the pods that it is sent.

use std::collections::BTreeMap;
use std::task::Poll;

use serde_json::{Value, json};
use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{Moment, Uid};
use static_pod_operator::kinds::static_pod_set::{Ending, PodView};
use static_pod_operator::node::{Error, tasks};
use static_pod_operator::protocol::{Order, Outcome, Report, Standing, Task};
use static_pod_operator::revision::{Content, InputKind, InputRef, revision_secret};

use crate::api::Kind;
use crate::auditors::{Auditors, Killed};
use crate::budget::Swap;
use crate::machine::{Machine, order_of};
use crate::operand::Behaviour;
use crate::ownership::Before;
use crate::simulation::Cluster;

const LEASE_PERIOD: i64 = 10_000;
/// A kubelet renews its Lease as it starts. It may take this long to start a pod or correct a pod's status.
pub const LONGEST_WARM_UP: i64 = 7000;

const MIRROR: &str = "kubernetes.io/config.mirror";

/// The manifest's id, whether a pod serves, and whether that pod is the manifest's.
type OperandState = (Option<String>, bool, bool);

/// What a node cannot reach on its peers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Firewall {
    PodPorts,
    Everything,
}

#[derive(Clone)]
pub struct Kubelet {
    pub machine: Machine,
    pub due: i64,
    pub off_until: i64,
    /// From its next boot until it does more than renew its Lease and report the boot.
    pub warm_up: i64,
    pub sick_until: i64,
    pub full_until: i64,
    /// It has restarted, and calls every guard unready until this time.
    pub unprobed_until: i64,
    /// It cannot reach the API before this time.
    pub cut_off_until: i64,
    pub firewall: Option<Firewall>,
    /// Whether the kill that the disk has in store is a power cut.
    pub dies_with_the_process: bool,
    /// Whether a pod has run here after it was deleted.
    pub has_run_late: bool,
    workers: BTreeMap<Uid, Worker>,
    auditors: Auditors,
    /// By guard: what its probe last found, and in which state of the node.
    probes: BTreeMap<Uid, (OperandState, bool)>,
}

#[derive(Clone)]
struct Worker {
    pod: String,
    /// A pod that pulls images has none.
    order: Option<Order>,
    images: Vec<String>,
    content: Option<Content>,
    starts: i64,
    /// The kubelet takes this long to act on the pod's deletion.
    overstay: i64,
    deleted: Option<i64>,
    ending: Option<Ending>,
}

fn killed() -> Ending {
    Ending { succeeded: false, message: "exit code 137".into(), rejection: None }
}

impl Kubelet {
    pub fn new(machine: Machine) -> Self {
        Self {
            due: machine.now,
            machine,
            off_until: 0,
            warm_up: 0,
            sick_until: 0,
            full_until: 0,
            unprobed_until: 0,
            cut_off_until: 0,
            firewall: None,
            dies_with_the_process: false,
            has_run_late: false,
            workers: BTreeMap::new(),
            auditors: Auditors::default(),
            probes: BTreeMap::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.workers.is_empty() && !self.machine.has_watchdog()
    }

    pub fn cut_power(&mut self, cluster: &mut Cluster, millis: i64) {
        cluster.journal.event("power cut", format_args!("{} for {millis} ms", self.machine.name));
        self.machine.cut_power(|| cluster.rng.bool());
        cluster.checks.after_power_cut(&self.machine);
        self.auditors = Auditors::default();
        self.off_until = cluster.now() + millis;
        self.warm_up = cluster.rng.i64(0..=LONGEST_WARM_UP);
        for worker in self.workers.values_mut().filter(|worker| worker.starts <= cluster.now()) {
            worker.ending.get_or_insert_with(killed);
        }
    }

    /// `peers` is every other machine, for the node's calls to them and for the budget's ground truth.
    pub fn tick(&mut self, cluster: &mut Cluster, peers: &[&Kubelet]) {
        let now = cluster.now();
        self.machine.is_sick = now < self.sick_until;
        self.machine.disk.is_full.set(now < self.full_until);
        let is_connected = now >= self.cut_off_until;
        if !self.machine.is_on {
            if is_connected && now >= self.off_until {
                self.renew_lease(cluster);
            }
            if is_connected && now >= self.off_until + self.warm_up / 4 {
                self.report_boot(cluster);
            }
            if now < self.off_until + self.warm_up {
                return;
            }
            self.machine.boot();
            cluster.journal.event("boot", &self.machine.name);
        }
        if is_connected {
            self.machine.has_reached_api.set(true);
            self.admit(cluster);
        }
        let before = (self.machine.manifests.clone(), self.machine.kubelet_restarts.get());
        let has_survived = self.machine.tick();
        cluster.checks.after_watchdog(&self.machine, &before.0, cluster.journal);
        if self.machine.kubelet_restarts.get() > before.1 {
            cluster.journal.event("kubelet rescued", &self.machine.name);
        }
        if !has_survived {
            self.mourn(cluster, "a watchdog");
        }
        let mut turns: Vec<Uid> = self.workers.keys().cloned().collect();
        cluster.rng.shuffle(&mut turns);
        for uid in turns {
            self.work(cluster, &uid, peers);
        }
        if is_connected && self.machine.is_on {
            self.audit(cluster);
        }
        if is_connected && self.machine.is_on {
            self.report(cluster);
        }
    }

    fn mourn(&mut self, cluster: &mut Cluster, victim: &str) {
        cluster.journal.event("killed between file operations", format_args!("{victim} on {}", self.machine.name));
        if std::mem::take(&mut self.dies_with_the_process) {
            let millis = cluster.rng.i64(1000..10_000);
            self.cut_power(cluster, millis);
        }
    }

    fn admit(&mut self, cluster: &mut Cluster) {
        let now = cluster.now();
        let is_new = |pod: &&PodView| {
            pod.node == self.machine.name
                && !matches!(pod.role, Role::Operand | Role::Guard | Role::Audit)
                && pod.ending.is_none()
                && !self.workers.contains_key(&pod.uid)
        };
        for pod in cluster.api.pods.all().filter(is_new).cloned().collect::<Vec<_>>() {
            if pod.terminating {
                cluster.api.pods.remove(&pod.name);
                continue;
            }
            let spec = &cluster.api.pod_specs[&pod.uid];
            let order = order_of(spec);
            let containers = spec["spec"]["containers"].as_array().unwrap();
            let images = containers.iter().map(|container| container["image"].as_str().unwrap().into()).collect();
            let mut content = None;
            if let Some(Order { site, task: Task::Stage(stage) }) = &order
                && let Some(payload) = &stage.payload
            {
                let name = revision_secret(&site.set, payload.target.revision);
                // The pod waits for its volume.
                let Some(secret) = cluster.api.read(&InputRef { kind: InputKind::Secret, name }) else { continue };
                content = Some(Content::decode(|key| secret.data.get(key).cloned()).unwrap());
            }
            let mut delay = || if cluster.strikes(cluster.weather.late_pods) { cluster.rng.i64(0..20_000) } else { 0 };
            let (starts, overstay) = (now + delay(), 2 * delay());
            let overstay = overstay.max(starts - now);
            let worker =
                Worker { pod: pod.name, order, images, content, starts, overstay, deleted: None, ending: None };
            self.workers.insert(pod.uid, worker);
        }
        self.workers.retain(|uid, worker| {
            let pod = cluster.api.pods.get(&worker.pod).filter(|pod| pod.uid == *uid);
            if pod.is_none_or(|pod| pod.terminating) {
                let deleted = *worker.deleted.get_or_insert(now);
                if worker.ending.is_some() || now >= deleted + worker.overstay {
                    if pod.is_some() {
                        cluster.api.pods.remove(&worker.pod);
                    }
                    return false;
                }
            }
            true
        });
    }

    fn work(&mut self, cluster: &mut Cluster, uid: &Uid, peers: &[&Kubelet]) {
        let (machine, worker) = (&mut self.machine, self.workers.get_mut(uid).unwrap());
        if worker.ending.is_some() || cluster.now() < worker.starts || !machine.is_on {
            return;
        }
        let Some(order) = &worker.order else {
            machine.images.extend(worker.images.clone());
            worker.ending = Some(Ending { succeeded: true, message: "exit code 0".into(), rejection: None });
            return;
        };
        if worker.deleted.is_some() {
            self.has_run_late = true;
            cluster.journal.event("deleted pod runs", &worker.pod);
        }
        let set = &order.site.set;
        let answering = peers.iter().filter(|peer| self.firewall.is_none() && peer.machine.is_serving(set));
        machine.answering = answering.map(|peer| peer.machine.name.clone()).collect();
        let running = peers.iter().filter(|peer| cluster.now() >= peer.off_until);
        let in_reach = running.filter(|_| self.firewall != Some(Firewall::Everything));
        machine.answering_kubelets = in_reach.map(|peer| peer.machine.name.clone()).collect();
        let before = Before::of(machine, order, worker.content.as_ref());
        let was_serving = before.manifest.is_some() && machine.is_serving(set) && machine.is_in_step(set);
        let result = machine.run(&order.site, |node| -> Result<Poll<Report>, Error> {
            match &order.task {
                Task::Stage(order) => tasks::stage(node, order, worker.content.as_ref()).map(Poll::Ready),
                Task::Commit(order) => tasks::commit(node, order),
                Task::Prune(order) => tasks::prune(node, order).map(Poll::Ready),
                _ => unreachable!("the rest do not run to completion, or are not modelled"),
            }
        });
        let is_killed = result.is_none();
        let report = match result {
            Some(Ok(Poll::Ready(report))) => Some(report),
            Some(Err(error)) => Some(Report::of_error(&error)),
            Some(Ok(Poll::Pending)) | None => None,
        };
        let outcome = report.as_ref().map(|report| &report.outcome);
        cluster.checks.ownership.after_step(machine, order, &before, outcome, cluster.journal);
        if let Some(report) = report {
            cluster.journal.note(format_args!("{}: {:?}, {:?}", worker.pod, report.outcome, report.standing));
            if let Outcome::PeersSilent(silent) = &report.outcome {
                cluster.checks.budget.hear_of_silence(&order.site, silent, machine.now);
                cluster.journal.count("peers silent");
            }
            if let (Outcome::Staged { token, .. }, Some(Standing::InFlight)) = (&report.outcome, &report.standing) {
                cluster.checks.inherited.insert(token.clone());
            }
            let succeeded = !matches!(report.outcome, Outcome::Error(_));
            worker.ending = Some(Ending { succeeded, message: report.encode(), rejection: None });
        } else if is_killed {
            worker.ending = Some(killed());
        }
        let (order, pod) = (order.clone(), worker.pod.clone());
        let swap = Swap { order: &order, node: self, peers, was_serving };
        cluster.checks.after_task(&cluster.api, &swap, &before, cluster.journal);
        if is_killed {
            self.mourn(cluster, &pod);
        }
    }

    fn audit(&mut self, cluster: &mut Cluster) {
        let is_auditing =
            |pod: &&PodView| pod.node == self.machine.name && pod.role == Role::Audit && pod.ending.is_none();
        for pod in cluster.api.pods.all().filter(is_auditing).cloned().collect::<Vec<_>>() {
            let report = match self.auditors.tick(&mut self.machine, &pod.uid, &cluster.api.pod_specs[&pod.uid]) {
                Ok(Some(report)) => report,
                Ok(None) => continue,
                Err(Killed) => {
                    cluster.api.pods.edit(&pod.name, |pod| (pod.ready, pod.ending) = (false, Some(killed())));
                    return self.mourn(cluster, &pod.name);
                }
            };
            cluster.journal.event("news from an audit pod", format_args!("{}: {:?}", pod.name, report.outcome));
            let ending = Ending { succeeded: true, message: report.encode(), rejection: None };
            cluster.api.pods.edit(&pod.name, |pod| (pod.ready, pod.ending) = (false, Some(ending)));
        }
    }

    fn renew_lease(&self, cluster: &mut Cluster) {
        let (now, name) = (cluster.now(), &self.machine.name);
        let is_due = |renewed: &Moment| renewed.0 < self.off_until || now - renewed.0 >= LEASE_PERIOD;
        if cluster.api.leases.get(name).is_none_or(is_due) {
            cluster.api.leases.insert(name.clone(), Moment(now));
            cluster.api.nodes.edit(name.as_str(), |node| node.ready = true);
        }
    }

    fn report_boot(&self, cluster: &mut Cluster) {
        let (nodes, name) = (&mut cluster.api.nodes, self.machine.name.as_str());
        if nodes.get(name).is_some_and(|node| node.boot_id != self.boot_id()) {
            nodes.edit(name, |node| node.boot_id = self.boot_id());
        }
    }

    pub fn boot_id(&self) -> String {
        self.off_until.to_string()
    }

    fn report(&mut self, cluster: &mut Cluster) {
        self.renew_lease(cluster);
        self.report_boot(cluster);
        let (now, name) = (Moment(cluster.now()), self.machine.name.clone());
        let api = &mut cluster.api;
        for (uid, worker) in self.workers.extract_if(.., |_, worker| worker.ending.is_some()) {
            match api.pods.get(&worker.pod).filter(|pod| pod.uid == uid) {
                Some(pod) if pod.terminating => api.pods.remove(&worker.pod),
                Some(_) => api.pods.edit(&worker.pod, |pod| pod.ending = worker.ending),
                None => {}
            }
        }
        let standing = api.pods.objects.values().filter(|pod| pod.node == name && pod.ending.is_none());
        for pod in standing.filter(|pod| matches!(pod.role, Role::Guard | Role::Operand)).cloned().collect::<Vec<_>>() {
            let set = &pod.owner.set;
            let running = self.machine.pods.borrow().get(set).map(|running| running.definition.clone());
            let ready = if pod.role == Role::Guard {
                now.0 >= self.unprobed_until && self.probe_guard(&pod, &api.pod_specs[&pod.uid])
            } else if running
                .as_ref()
                .is_some_and(|running| api.pod_specs[&pod.uid]["metadata"]["annotations"][MIRROR] == running.id())
            {
                // The old mirror stays Ready while its pod is being replaced.
                self.machine.is_serving(set) || (pod.ready && !self.machine.is_in_step(set))
            } else {
                api.pods.remove(&pod.name);
                continue;
            };
            let is_crashing =
                pod.role == Role::Operand && running.is_some_and(|r| r.behaviour == Behaviour::CrashLoops);
            if ready != pod.ready || is_crashing != pod.trouble.is_some() {
                let trouble = is_crashing.then(|| "container main is in CrashLoopBackOff".into());
                api.pods.edit(&pod.name, |pod| (pod.ready, pod.trouble) = (ready, trouble));
            }
        }
        for (set, running) in self.machine.pods.borrow().iter() {
            let mirror = format!("{set}-{name}");
            if api.pods.get(&mirror).is_none() {
                let mut pod = json!({"metadata": running.definition.pod["metadata"], "spec": {"nodeName": name}});
                pod["metadata"]["name"] = json!(mirror);
                pod["metadata"]["annotations"][MIRROR] = json!(running.definition.id());
                api.create(Kind::Pod, &mirror, &pod, now);
            }
        }
    }

    /// The production check, run again only when its answer may have changed.
    fn probe_guard(&mut self, guard: &PodView, spec: &Value) -> bool {
        let (machine, set) = (&mut self.machine, &guard.owner.set);
        let id = machine.manifests.get(set).map(|manifest| manifest.id());
        let state = (id, machine.is_serving(set), machine.is_in_step(set));
        if let Some((_, ready)) = self.probes.get(&guard.uid).filter(|(known, _)| *known == state) {
            return *ready;
        }
        let ready = machine.run(&order_of(spec).unwrap().site, tasks::check) == Some(Ok(()));
        self.probes.insert(guard.uid.clone(), (state, ready));
        ready
    }
}
