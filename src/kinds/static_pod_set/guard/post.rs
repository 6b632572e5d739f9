//! One node's guard: when it is created, and when it goes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::resident::{self, SHORTEST_LIFE};
use super::succession::{Succession, Successions};
use super::{Plan, lapse};
use crate::api::labels::Role;
use crate::api::{Finding, GuardRecord, Guarding, Lapse, NodeName, NodeStatus};
use crate::common::NodeView;
use crate::kinds::static_pod_set::budget::is_guarded;
use crate::kinds::static_pod_set::objects::fit;
use crate::kinds::static_pod_set::{PODS, PodView, SetSnapshot, checks};
use crate::protocol::Task;

/// A new guard is soon Ready. Until this long has passed, it is not worth a write to say that it is not.
const FIRST_PROBE: Duration = Duration::from_secs(5);

/// Which guards a node may have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    /// None: the set has no guards, or the pod is being replaced.
    Closed,
    /// The one that it has. A new one could count for a node that has been drained, or given its turn.
    Frozen,
    /// Its first, although it is cordoned. No drain can have asked the budget about it yet.
    First,
    Open,
}

/// A member whose Node is in the cache.
pub(super) struct Post<'a> {
    pub seen: &'a SetSnapshot,
    pub entry: &'a NodeStatus,
    pub node: &'a NodeView,
    pub admission: Admission,
    /// How many guard pods it has, on record or not.
    pub guards: usize,
}

fn has_pod(entry: &NodeStatus) -> bool {
    entry.installation.on_disk().desired_hash.is_some()
}

impl<'a> Post<'a> {
    pub fn all(seen: &'a SetSnapshot) -> Vec<Self> {
        let mut counts: BTreeMap<&NodeName, usize> = BTreeMap::new();
        for pod in seen.pods_with(Role::Guard) {
            *counts.entry(&pod.node).or_default() += 1;
        }
        let is_guarded = is_guarded(&seen.set);
        let post = |entry: &'a NodeStatus| {
            let (node, installation) = (seen.node_of(entry)?, &entry.installation);
            // Judging the pod that is there already stops nothing, and has not asked the budget.
            let is_check = installation.attempt.as_ref().is_some_and(|it| it.finding == Some(Finding::Unproven));
            let admission = match () {
                () if !is_guarded || (installation.is_swapping() && !is_check) => Admission::Closed,
                () if !has_pod(entry) || installation.is_claimed() || entry.departure.leaving => Admission::Frozen,
                () if !node.cordoned => Admission::Open,
                () if entry.guarding.first_guard_due => Admission::First,
                () => Admission::Frozen,
            };
            Some(Self { seen, entry, node, admission, guards: counts.get(&node.name).copied().unwrap_or(0) })
        };
        seen.set.status().members().filter_map(post).collect()
    }

    /// Whether a guard made now would be another.
    pub fn is_stale(&self, guard: &PodView) -> bool {
        guard.predates_boot(self.node) || resident::is_outdated(self.seen, guard, self.node, Task::Guard {})
    }

    pub fn takes_guard(&self) -> bool {
        matches!(self.admission, Admission::Open | Admission::First)
    }

    /// Brings the guard's `fields` up to date, and returns its name if it is to be kept.
    pub fn tend(&self, fields: &mut Guarding, successions: &mut Successions, plan: &mut Plan) -> Option<String> {
        let pod = fields.guard.as_ref().and_then(|record| self.seen.pods.get(&record.name)).map(AsRef::as_ref);
        fields.first_guard_due =
            pod.is_none() && (fields.first_guard_due || !self.seen.set.spec.guard.enabled || !has_pod(self.entry));
        let mut kept = None;
        match (&mut fields.guard, pod) {
            // It will never count again, however long it takes to go.
            (Some(_), Some(pod)) if pod.terminating => fields.guard = None,
            (Some(record), Some(pod)) => kept = self.review(record, pod, plan).then_some(pod),
            // Recorded and never seen: it is created below, under the same name.
            (Some(GuardRecord { ready: None, .. }), None) if self.takes_guard() => {}
            (Some(gone), None) => {
                plan.confirm(checks::pod_gone(self.seen, &gone.name));
                fields.guard = None;
            }
            (None, _) => {}
        }
        let (successor, newest) = match successions.advance(self, kept, plan) {
            Succession::None => (None, pod.filter(|pod| !pod.terminating)),
            Succession::Coming(name, pod) => (name, pod),
            Succession::Done(pod) => {
                fields.guard =
                    Some(GuardRecord { name: pod.name.clone(), ready: Some(true), starting: false, lapse: None });
                kept = Some(pod);
                (None, kept)
            }
        };
        fields.guard_successor = successor;
        fields.guard_failure = self.failure(newest, plan);
        if self.takes_guard() && self.guards == 0 {
            self.create(fields, plan);
        }
        kept.map(|pod| pod.name.clone())
    }

    /// Records how the guard is, and returns whether it stays.
    fn review(&self, record: &mut GuardRecord, pod: &PodView, plan: &mut Plan) -> bool {
        let is_void = self.admission == Admission::Closed || resident::is_spent(pod, plan);
        let is_starting = record.ready.is_none() && !pod.ready && !is_void;
        if is_starting && !plan.is_due(pod.created + FIRST_PROBE) {
            return true;
        }
        record.lapse = lapse::observe(self, pod, record.lapse).filter(|_| !is_void);
        let stays = !is_void && !record.lapse.is_some_and(|lapse| self.gives_up(pod, lapse, plan));
        record.starting = !stays || (!pod.ready && (record.starting || record.ready.is_none()));
        record.ready = Some(pod.ready && stays);
        stays
    }

    /// Whether an unready guard goes with no successor: to release a broken node to its drain, or because it is stale
    /// and a fresh one may do better.
    fn gives_up(&self, guard: &PodView, lapse: Lapse, plan: &mut Plan) -> bool {
        let is_release = self.node.cordoned && !lapse::is_in_doubt(self, guard, lapse);
        let is_renewal = self.admission == Admission::Open && self.node.ready && self.is_stale(guard);
        // The API server evicts a Pending pod whatever the budget says.
        let is_due = (is_renewal && guard.pending)
            || ((is_release || is_renewal) && lapse::has_lasted(self, guard, lapse, plan));
        if is_due {
            plan.confirm(checks::still_down(self.seen, self.node, guard));
        }
        if is_due && is_release {
            let what = if self.node.ready { "its static pod has failed its check" } else { "it has not been Ready" };
            let (name, since) = (&self.node.name, lapse.since.whole_seconds());
            plan.warning("NodeReleased", &format!("{name} may be drained outside the budget: {what} since {since}"));
        }
        is_due
    }

    /// A guard that fails is replaced. Were that forgotten meanwhile, Degraded's inertia would start anew each time.
    fn failure(&self, newest: Option<&PodView>, plan: &mut Plan) -> Option<String> {
        let before = self.entry.guarding.guard_failure.clone().filter(|_| self.takes_guard());
        let Some(pod) = newest else { return before };
        let end = pod.ending.as_ref().filter(|ending| !ending.succeeded).map(|ending| &ending.message);
        let now = pod.trouble.as_ref().or(end).map(|trouble| fit(&self.seen.set, trouble));
        now.or(before.filter(|_| !pod.ready && !plan.is_due(pod.created + SHORTEST_LIFE)))
    }

    fn create(&self, fields: &mut Guarding, plan: &mut Plan) {
        if !fields.first_guard_due {
            // The watch of the pods may show a drain's eviction before that of the Nodes shows its cordon.
            plan.confirm(checks::uncordoned(self.node));
        }
        let fresh = || GuardRecord {
            name: resident::fresh_name(self.seen, Role::Guard, self.node),
            ready: None,
            starting: false,
            lapse: None,
        };
        let record = fields.guard.get_or_insert_with(fresh);
        plan.create(&PODS, resident::pod(self.seen, &record.name, self.node, Task::Guard {}));
    }
}
