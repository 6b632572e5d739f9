//! The watch on one manifest's pod: whether it has proved itself, or will never do so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::etcd::{self, CatchUp};
use super::health::{Ailment, Examiner, RunningPods, Standard};
use super::{BootTime, ContainerState, Error, Node, Sandbox};
use crate::manifest::{Manifest, ProbeKind, Restart};

/// One exit can be bad luck, such as a port still held. The kubelet restarts at once, so the second comes soon.
const EXITS_IN_A_CRASH_LOOP: usize = 2;
/// With no probe, running is the only evidence, and a program with a bad flag runs for a moment too.
const SOAK_WITHOUT_A_PROBE: Duration = Duration::from_secs(3);
/// The kubelet kills a container whose `postStart` hook fails, and nothing on the node shows when the hook has ended.
const SOAK_WITH_A_HOOK: Duration = Duration::from_mins(1);
/// What a look may take although the deadline has come, so that a slow pod can finish its soak.
const LAST_LOOK: Duration = Duration::from_secs(5);
/// The kubelet drops the old pod and takes the new one in two steps.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(5);
/// For a kubelet that does not say what it has admitted. One whose API server hangs takes some 40 s to start a pod.
const SANDBOX_PATIENCE: Duration = Duration::from_secs(90);
/// It makes the containers straight after the sandbox, from images that are there.
const CREATION_PATIENCE: Duration = Duration::from_secs(20);

/// What a pod is held to.
pub(super) struct Terms {
    /// The set's name, or that of a pod which runs beside the set's.
    pub pod: String,
    pub manifest: Manifest,
    pub standard: Standard,
    pub soak: Duration,
    pub deadline: Duration,
    /// The name in the watchdog's own manifest, if that is who watches.
    pub watchdog: Option<String>,
    pub catch_up: CatchUp,
}

/// What one look has found.
pub(super) struct Look {
    /// `None` if the runtime did not answer.
    pub seen: Option<RunningPods>,
    /// Nothing once the pod has been healthy through the soak.
    pub ailment: Option<Ailment>,
}

pub(super) struct Probation {
    pub terms: Terms,
    pub began: BootTime,
    examiner: Examiner,
    /// The containers that have passed every check since a time.
    healthy: Streak<Vec<String>>,
    ailing: Streak<Ailment>,
    /// The kubelet runs our own pod, and not this one.
    shunned: Streak<()>,
    /// The ids that have exited, by container name. The kubelet keeps only the last.
    exits: BTreeMap<String, BTreeSet<String>>,
    /// Whether another manifest's pod ran too at the last look. A kubelet can start one before it stops the other.
    was_crowded: bool,
    /// The ids that may have met that pod's ports or locks, so that their exits prove nothing by themselves.
    excused: BTreeSet<String>,
    /// The last failure of a probe that kills, by container name.
    threats: BTreeMap<String, String>,
}

/// Something that every look has found since a time.
struct Streak<T>(Option<(T, BootTime)>);

impl<T> Streak<T> {
    fn note(&mut self, found: Option<T>, now: &BootTime, is_same: impl Fn(&T, &T) -> bool) {
        let before = self.0.take().filter(|(before, _)| found.as_ref().is_some_and(|found| is_same(before, found)));
        self.0 = found.map(|found| (found, before.map_or_else(|| now.clone(), |(_, since)| since)));
    }

    fn lasted(&self, now: &BootTime) -> Option<(&T, Duration)> {
        self.0.as_ref().map(|(found, since)| (found, now.since(since)))
    }
}

/// A probe may fail in another way each time.
fn is_same_ailment(before: &Ailment, now: &Ailment) -> bool {
    match (before, now) {
        (Ailment::Probe { container: a, probe: first, .. }, Ailment::Probe { container: b, probe: second, .. }) => {
            a.id == b.id && first.kind == second.kind
        }
        _ => before == now,
    }
}

impl Probation {
    pub fn new(node: &Node, terms: Terms) -> Self {
        Self {
            examiner: Examiner::new(terms.standard),
            terms,
            began: node.host.now(),
            healthy: Streak(None),
            ailing: Streak(None),
            shunned: Streak(None),
            exits: BTreeMap::new(),
            was_crowded: false,
            excused: BTreeSet::new(),
            threats: BTreeMap::new(),
        }
    }

    pub fn sandboxes(&self, node: &Node) -> Result<Vec<Sandbox>, Error> {
        if self.terms.pod == node.site.set { node.host.sandboxes() } else { node.host.sandboxes_of(&self.terms.pod) }
    }

    /// May take until the deadline, so no lock must be held meanwhile.
    pub fn look(&mut self, node: &Node) -> Look {
        let (host, manifest) = (node.host, &self.terms.manifest);
        let limit = self.terms.deadline.saturating_sub(host.now().since(&self.began)).max(LAST_LOOK);
        let seen = self.sandboxes(node).map(|sandboxes| RunningPods::among(sandboxes, manifest));
        let result = match &seen {
            Ok(seen) => self.examiner.examine(host, manifest, seen, limit).and_then(|lasting| {
                let lag = seen.own.as_ref().and_then(|own| etcd::lag(host, manifest, own, self.terms.catch_up));
                lag.map_or(Ok(lasting), |lag| Err(Ailment::Lagging(lag)))
            }),
            Err(error) => Err(Ailment::Unknown(error.to_string())),
        };
        let mut soak = self.terms.soak;
        if manifest.services().any(|service| service.probes.is_empty()) {
            soak = soak.max(SOAK_WITHOUT_A_PROBE);
        }
        if self.terms.standard == Standard::Lasting && manifest.has_start_hook() {
            soak = soak.max(SOAK_WITH_A_HOOK);
        }
        let (seen, now) = (seen.ok(), host.now());
        let is_shunned = seen.as_ref().is_some_and(|seen| seen.own.is_none())
            && self.terms.watchdog.as_ref().is_some_and(|watchdog| host.has_admitted(watchdog) == Some(true))
            && host.has_admitted(&self.terms.pod) == Some(false);
        self.shunned.note(is_shunned.then_some(()), &now, PartialEq::eq);
        self.healthy.note(result.clone().ok(), &now, PartialEq::eq);
        self.ailing.note(result.clone().err(), &now, is_same_ailment);
        if let Err(ailment @ Ailment::Probe { container, probe, .. }) = &result
            && probe.kind != ProbeKind::Readiness
        {
            self.threats.insert(container.name.clone(), ailment.to_string());
        }
        if let Some(seen) = &seen {
            self.count_exits(node, seen);
        }
        let is_soaking = self.healthy.lasted(&now).is_some_and(|(_, lasted)| lasted < soak);
        Look { seen, ailment: result.err().or(is_soaking.then_some(Ailment::Soaking(soak))) }
    }

    fn count_exits(&mut self, node: &Node, seen: &RunningPods) {
        let is_crowded = seen.own.is_some() && seen.is_another_running();
        if std::mem::replace(&mut self.was_crowded, is_crowded) || is_crowded {
            self.excused.extend(seen.containers().map(|container| container.id.clone()));
        }
        let services = || self.terms.manifest.services();
        for container in seen.containers().filter(|container| container.state == ContainerState::Exited) {
            // The others are meant to exit.
            if services().any(|service| service.name == container.name && service.restart == Restart::Always)
                || node.host.last_words(container).is_some_and(|words| words.exit_code != Some(0))
            {
                self.exits.entry(container.name.clone()).or_default().insert(container.id.clone());
            } else {
                self.exits.remove(&container.name);
            }
        }
        // Once the services have started, the init containers have succeeded, however many tries that took.
        if services().all(|service| seen.containers().any(|container| container.name == service.name)) {
            self.exits.retain(|name, _| services().any(|service| service.name == name));
        }
    }

    /// Exits beside the previous pod have made the kubelet back off for long, so one more is all that is waited for.
    /// A pod that is healthy now is allowed to finish its soak.
    fn crash_looping(&self) -> Option<&str> {
        let is_looping = |ids: &BTreeSet<String>| ids.len() >= EXITS_IN_A_CRASH_LOOP && !ids.is_subset(&self.excused);
        let looping = self.exits.iter().find(|(_, ids)| is_looping(ids));
        looping.filter(|_| self.healthy.0.is_none()).map(|(name, _)| name.as_str())
    }

    /// The container that is at fault, if one is known to be.
    pub fn suspect(&self) -> Option<&str> {
        self.crash_looping().or(match &self.ailing.0 {
            Some((Ailment::Probe { container, .. }, _)) => Some(&container.name),
            Some((Ailment::Ended(name), _)) => Some(name),
            _ => None,
        })
    }

    /// Why the pod need not be waited for any longer, deadline or not.
    fn doom(&self, node: &Node) -> Option<String> {
        if let Some(name) = self.crash_looping() {
            let threat = self.threats.get(name).map(|threat| format!(" (last seen: {threat})"));
            return Some(format!("container {name} keeps exiting{}", threat.unwrap_or_default()));
        }
        let (now, site) = (node.host.now(), node.site);
        let why = format!(
            "`kubectl events -n {} --for pod/{}-{}` or its log says why",
            site.namespace, self.terms.pod, site.node
        );
        let is_shunned = self.shunned.lasted(&now).is_some_and(|((), lasted)| lasted >= ADMISSION_PATIENCE);
        match self.ailing.lasted(&now)? {
            (Ailment::NoPod, _) if is_shunned => {
                Some(format!("the kubelet has refused the pod, or given it up; {why}"))
            }
            (ailment @ Ailment::NoPod, lasted) if lasted > SANDBOX_PATIENCE => Some(format!("{ailment}; {why}")),
            (ailment @ Ailment::NotCreated(_), lasted) if lasted > CREATION_PATIENCE => {
                self.terms.manifest.starts_at_once().then(|| format!("{ailment}; {why}"))
            }
            (ailment @ Ailment::Ended(_), _) => Some(ailment.to_string()),
            (ailment @ Ailment::Probe { probe, .. }, lasted) if probe.kind != ProbeKind::Readiness => {
                (lasted > probe.tolerance).then(|| format!("{ailment}; the kubelet kills it for that"))
            }
            _ => None,
        }
    }

    /// Why the pod has failed, if its ailment is not to be waited out.
    pub fn failure(&self, node: &Node, ailment: &Ailment, may_end_early: bool) -> Option<String> {
        let late = || format!("not healthy after {} s: {ailment}", self.terms.deadline.as_secs());
        self.doom(node).filter(|_| may_end_early).or_else(|| self.is_overdue(node).then(late))
    }

    pub fn is_overdue(&self, node: &Node) -> bool {
        self.healthy.0.is_none() && node.host.now().since(&self.began) > self.terms.deadline
    }
}
