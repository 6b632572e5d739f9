//! Drift, as the audit pod on each node reports it.

use std::time::Duration;

use super::post::Post;
use super::{Plan, expiry, resident};
use crate::api::conditions::{DRIFT_DEGRADED, REPAIRING, SKIPPED, urgent};
use crate::api::labels::Role;
use crate::api::{Certificates, Drift, Guarding, ManagementState, Moment, NodeName, NodeStatus};
use crate::kinds::static_pod_set::member::drift_since;
use crate::kinds::static_pod_set::objects::MESSAGE_BYTES;
use crate::kinds::static_pod_set::{PODS, PodView, SetSnapshot};
use crate::protocol::{Audit, Outcome, Report, Task};

/// Some drains go on until they find the node empty. Cluster API's looks every 20 s.
const AFTER_EVICTION: Duration = Duration::from_secs(30);

/// Up to here, the longest message from every node fits in the status.
const LARGE_SET: usize = 32;

/// A swap replaces whatever had drifted.
fn recorded(entry: &NodeStatus) -> Option<&Drift> {
    drift_since(entry, &entry.installation).filter(|_| !entry.installation.is_swapping())
}

fn order(seen: &SetSnapshot, entry: &NodeStatus, fields: &Guarding) -> Audit {
    // In steps, not on a slope: a new order replaces the pod.
    let size = seen.set.status().node_statuses.len().next_power_of_two();
    Audit {
        known: fields.drift.as_ref().map(Drift::digest),
        expected: entry.installation.on_disk().desired_hash,
        longest_message: (size > LARGE_SET).then_some(MESSAGE_BYTES / size),
        certificates: fields.certificates.clone().map(|known| Certificates { time: Moment::default(), ..known }),
        recheck: expiry::is_in_doubt(entry, fields),
    }
}

/// Takes the news from a pod that has ended, and returns whether it ended to give news.
fn absorb(seen: &SetSnapshot, pod: &PodView, fields: &mut Guarding, plan: &mut Plan) -> bool {
    let report = pod.ending.as_ref().and_then(|ending| Report::decode(&ending.message).ok());
    let Some(Report { outcome: Outcome::Audited(found), certificates, .. }) = report else { return false };
    fields.certificates = certificates.map(|found| Certificates { time: seen.now, ..found });
    let drift = &mut fields.drift;
    if found.as_ref().map(Drift::digest) != drift.as_ref().map(Drift::digest) {
        match &found {
            Some(found) => plan.warning("DriftFound", &format!("{}: {}", pod.node, found.message)),
            None => plan.event("DriftEnded", &format!("{}: its files are as the set has them", pod.node)),
        }
        *drift = found.map(|found| Drift { time: seen.now, ..found });
    }
    true
}

/// Runs a node's audit pod, and brings its `fields` up to date. Those of the guard must be so already.
pub(super) fn audit(post: &Post, fields: &mut Guarding, plan: &mut Plan) {
    let Post { seen, entry, node, .. } = *post;
    let (name, pause) = (fields.audit.take(), fields.audit_paused.take());
    fields.drift = recorded(entry).cloned();
    fields.certificates.take_if(|_| seen.set.management_state() == ManagementState::Removed);
    // It goes with the evicted guard, in the same write.
    let is_kept_for_now = name.is_some() && fields.guard.is_some() && !entry.installation.is_swapping();
    let is_idle =
        (!entry.installation.is_claimed() || is_kept_for_now) && entry.installation.on_disk().desired_hash.is_some();
    if !is_idle || entry.departure.leaving || seen.set.management_state() != ManagementState::Managed {
        return;
    }
    // On a full node the guard gets the last pod slot.
    let gives_way = post.takes_guard() && fields.guard_failure.is_some();
    let task = |fields: &Guarding| Task::Audit(order(seen, entry, fields));
    if let Some(pod) = name.as_ref().and_then(|name| seen.pods.get(name)) {
        let is_over = absorb(seen, pod, fields, plan)
            || resident::is_outdated(seen, pod, node, task(fields))
            || resident::is_spent(pod, plan);
        fields.audit = name.filter(|_| !is_over && !gives_way);
        return;
    }
    if node.cordoned && fields.guard.is_none() {
        let evicted = name.as_ref().map(|_| seen.now).or(pause);
        fields.audit_paused = evicted.filter(|time| !plan.is_due(*time + AFTER_EVICTION));
    }
    let is_guard_starting = post.takes_guard() && fields.guard.as_ref().is_none_or(|guard| guard.ready.is_none());
    if fields.audit_paused.is_none() && !gives_way && !is_guard_starting {
        let name = name.unwrap_or_else(|| resident::fresh_name(seen, Role::Audit, node));
        plan.create(&PODS, resident::pod(seen, &name, node, task(fields)));
        fields.audit = Some(name);
    }
}

pub(super) fn condition(seen: &SetSnapshot, plan: &mut Plan) {
    let drifted = plan.nodes.iter().filter_map(|(node, fields)| Some((node, fields.drift.as_ref()?)));
    // An upgrade by kubeadm is no problem, as long as the set's changes are on their way back.
    let is_in_hand = |node: &NodeName| {
        seen.set.status().members().any(|entry| entry.node_name == *node && entry.installation.attempt.is_some())
    };
    let drifted = drifted.filter(|(node, drift)| !drift.mends || !is_in_hand(node));
    let spec = &seen.set.spec;
    let problem = |(node, drift): (&NodeName, &Drift)| match () {
        () if spec.rollout.skip_nodes.contains(node) => (SKIPPED, format!("{node}: {}", drift.message)),
        () if drift.passes(spec.drift) || drift.is_mended_by(&spec.merged_manifests) => {
            (REPAIRING, format!("{node}: {}", drift.message))
        }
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
