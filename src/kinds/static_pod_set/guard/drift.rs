//! Drift, as the long-running pod on each node reports it: the guard, or where there are no guards, an audit pod.

use super::{GuardReconciler, SHORTEST_LIFE, resident_hash, resident_pod};
use crate::api::conditions::{DRIFT_DEGRADED, urgent};
use crate::api::labels::Role;
use crate::api::{Drift, ManagementState, NodeName, NodeStatus};
use crate::engine::Plan;
use crate::kinds::static_pod_set::member::drift_since;
use crate::kinds::static_pod_set::objects::{MESSAGE_BYTES, fresh_id, pod_name};
use crate::kinds::static_pod_set::{PODS, PodView, SetSnapshot};
use crate::protocol::{Audit, Outcome, Report, Task};

/// Up to here, the longest message from every node fits in the status.
const LARGE_SET: usize = 32;

/// A swap replaces whatever had drifted.
pub(super) fn recorded(entry: &NodeStatus) -> Option<&Drift> {
    drift_since(entry, &entry.installation).filter(|_| !entry.installation.is_swapping())
}

pub(super) fn order(seen: &SetSnapshot, entry: &NodeStatus, drift: Option<&Drift>) -> Audit {
    // In steps, not on a slope: a new order replaces the pod.
    let size = seen.set.status().node_statuses.len().next_power_of_two();
    Audit {
        known: drift.map(Drift::digest),
        expected: entry.installation.on_disk().desired_hash,
        longest_message: (size > LARGE_SET).then_some(MESSAGE_BYTES / size),
    }
}

/// Takes the news from a pod that has ended, and returns whether it ended to give news.
pub(super) fn absorb(
    seen: &SetSnapshot,
    pod: &PodView,
    drift: &mut Option<Drift>,
    plan: &mut Plan<GuardReconciler>,
) -> bool {
    let outcome =
        pod.ending.as_ref().and_then(|ending| Report::decode(&ending.message).ok()).map(|report| report.outcome);
    let Some(Outcome::Audited(found)) = outcome else { return false };
    if found.as_ref().map(Drift::digest) != drift.as_ref().map(Drift::digest) {
        match &found {
            Some(found) => plan.warning("DriftFound", &format!("{}: {}", pod.node, found.message)),
            None => plan.event("DriftEnded", &format!("{}: its files are as the set has them", pod.node)),
        }
        *drift = found.map(|found| Drift { time: seen.now, ..found });
    }
    true
}

/// Runs a node's audit pod, and returns its name if it is to be kept.
pub(super) fn audit(
    seen: &SetSnapshot,
    entry: &NodeStatus,
    drift: &mut Option<Drift>,
    plan: &mut Plan<GuardReconciler>,
) -> Option<String> {
    let installation = &entry.installation;
    let is_idle = !installation.is_claimed() && installation.on_disk().desired_hash.is_some();
    let node = seen.node_of(entry).filter(|_| is_idle && seen.set.management_state() == ManagementState::Managed)?;
    let task = |drift: Option<&Drift>| Task::Audit(order(seen, entry, drift));
    let Some(pod) = entry.guarding.audit.as_ref().and_then(|name| seen.pods.get(name)) else {
        let fresh = || pod_name(&seen.set, Role::Audit, &node.name, &fresh_id(&seen.set, &node.name));
        let name = (!node.cordoned).then(|| entry.guarding.audit.clone().unwrap_or_else(fresh))?;
        plan.create(&PODS, resident_pod(seen, &name, node, task(drift.as_ref())));
        return Some(name);
    };
    let is_spent = absorb(seen, pod, drift, plan)
        || pod.hash != Some(resident_hash(seen, node, task(drift.as_ref())))
        || (pod.ending.is_some() && plan.is_due(pod.created + SHORTEST_LIFE));
    (!is_spent).then(|| pod.name.clone())
}

pub(super) fn condition(seen: &SetSnapshot, plan: &mut Plan<GuardReconciler>) {
    let drifted = plan.nodes.iter().filter_map(|(node, fields)| Some((node, fields.drift.as_ref()?)));
    // An upgrade by kubeadm is no problem, as long as the set's changes are on their way back.
    let is_in_hand = |node: &NodeName| {
        seen.set.status().members().any(|entry| entry.node_name == *node && entry.installation.attempt.is_some())
    };
    let drifted = drifted.filter(|(node, drift)| !drift.mends || !is_in_hand(node));
    let problem = |(node, drift): (_, &Drift)| match () {
        () if drift.passes(seen.set.spec.drift) => ("Repairing", format!("{node}: {}", drift.message)),
        () if drift.manifest.is_some() => {
            let advice =
                Drift::advice(seen.set.name(), seen.set.spec.overlay.is_some(), drift.repairable && !drift.downgrades);
            (urgent::DRIFTED, format!("{node}: {}; {advice}", drift.message))
        }
        () if drift.repairable => {
            (urgent::DRIFTED, format!("{node}: {}; undo it with spec.drift: Repair", drift.message))
        }
        () => (urgent::DRIFTED, format!("{node}: {}", drift.message)),
    };
    let mut problems: Vec<(&str, String)> = drifted.map(problem).collect();
    problems.sort_by_key(|(reason, _)| *reason != urgent::DRIFTED);
    plan.problems(DRIFT_DEGRADED, &problems);
}
