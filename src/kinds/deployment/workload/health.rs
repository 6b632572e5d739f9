//! The conditions that describe the pods. They come from the pods themselves, and so never lag behind them.

use std::time::Duration;

use super::{Plan, record};
use crate::api::conditions::{
    AS_EXPECTED, DEPLOYMENT_AVAILABLE, DEPLOYMENT_DEGRADED, DEPLOYMENT_PROGRESSING, DEPLOYMENT_UPGRADEABLE, done,
    urgent,
};
use crate::api::{ContentHash, ManagementState, RolloutOutcome};
use crate::engine::Kind;
use crate::kinds::deployment::{DeploymentSnapshot, ReplicaView, wanted};
use crate::text;

pub(super) const NO_NODES: &str = "NoNodes";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Course {
    Rolling,
    /// The last rollout has finished, whatever has become of its pods since.
    Settled,
    Removing,
    /// Nothing is being deployed, for this reason.
    Idle(&'static str),
}

pub(super) fn is_updated(pod: &ReplicaView, hash: Option<&ContentHash>) -> bool {
    pod.ends.is_none() && hash.is_some() && pod.hash.as_ref() == hash
}

pub(super) fn availability(seen: &DeploymentSnapshot, plan: &mut Plan) {
    let is_removed = seen.object.spec.management_state == ManagementState::Removed;
    let replicas = if is_removed { 0 } else { wanted::replicas(seen) };
    let ready = seen.pods.iter().filter(|pod| pod.ready).count();
    (plan.replicas, plan.ready_replicas) = (Some(replicas), Some(ready));
    let reason = match ready {
        0 if is_removed => "Removed",
        0 => "NoPod",
        _ => AS_EXPECTED,
    };
    plan.condition(DEPLOYMENT_AVAILABLE, ready > 0, reason, &format!("{ready} of {replicas} pods are ready"));
}

fn describe(pod: &ReplicaView) -> String {
    let place = pod.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    format!("pod {}{place} {}", pod.name, pod.cause)
}

/// `hash` is that of the latest revision's pod.
pub(super) fn report(seen: &DeploymentSnapshot, course: Course, hash: Option<&ContentHash>, plan: &mut Plan) {
    availability(seen, plan);
    let updated = seen.pods.iter().filter(|pod| is_updated(pod, hash)).count();
    plan.updated_replicas = Some(updated);
    let latest = seen.status().publication.latest_available_revision.map_or(0, |latest| latest.0);
    let count = format!("{updated} of {} pods are at revision {latest}", wanted::replicas(seen));
    let waits = || text::list(seen.pods.iter().filter(|pod| !pod.ready).map(|pod| describe(pod)), "; ", 3);
    let (is_moving, reason, message) = match course {
        Course::Rolling => (true, "PodsUpdating", format!("{count}; {}", waits())),
        Course::Removing => (true, "Removing", format!("deleting the Deployment; {}", waits())),
        Course::Settled => (false, done::PODS, count),
        Course::Idle(reason) => (false, reason, String::new()),
    };
    plan.rolling_since = is_moving.then(|| plan.rolling_since.unwrap_or(seen.now.whole_seconds()));
    plan.condition(DEPLOYMENT_PROGRESSING, is_moving, reason, message.trim_end_matches("; "));
    if matches!(course, Course::Settled | Course::Idle("Removed")) {
        plan.condition(DEPLOYMENT_UPGRADEABLE, true, AS_EXPECTED, "");
    } else {
        plan.condition(DEPLOYMENT_UPGRADEABLE, false, reason, "not every pod runs the latest revision");
    }
    let mut problems = match course {
        Course::Rolling | Course::Removing => stuck(seen, hash, plan),
        Course::Settled => unavailable(seen).into_iter().chain(refusal(seen)).collect(),
        Course::Idle(_) => Vec::new(),
    };
    if matches!(course, Course::Rolling | Course::Settled | Course::Idle(NO_NODES)) && wanted::lacks_nodes(seen) {
        problems.push((NO_NODES, "no Node matches spec.nodeSelector; label one, or change the selector".into()));
    }
    let is_unproven = plan.stable_revision != seen.status().publication.latest_available_revision;
    if let Some((urgent::ROLLOUT_STUCK, cause)) = problems.first().filter(|_| course == Course::Rolling && is_unproven)
    {
        record(seen, RolloutOutcome::Failed, cause, plan);
    }
    plan.problems(DEPLOYMENT_DEGRADED, &problems);
}

/// A rollout takes pods down by design. Only one that fails, or overstays, is a problem.
fn stuck(seen: &DeploymentSnapshot, hash: Option<&ContentHash>, plan: &mut Plan) -> Vec<(&'static str, String)> {
    let deadline = Duration::from_secs(seen.object.spec.deadline_seconds.into());
    let began = plan.rolling_since.unwrap_or(seen.now);
    let mut problems = Vec::new();
    // An old pod's trouble may be the very thing that this rollout cures. It is to blame only if it will not stop.
    let awaited = || seen.pods.iter().filter(|pod| !pod.ready && (pod.ends.is_some() || is_updated(pod, hash)));
    for pod in awaited() {
        if pod.is_failing || plan.is_due(pod.ends.unwrap_or(pod.created).max(began) + deadline) {
            problems.push((urgent::ROLLOUT_STUCK, describe(pod)));
        }
    }
    let last_move = seen.pods.iter().map(|pod| pod.ends.unwrap_or(pod.created)).fold(began, Ord::max);
    let soak = Duration::from_secs(seen.object.spec.min_ready_seconds.into());
    let is_overdue = plan.is_due(last_move + deadline + soak);
    match refusal(seen) {
        // A new pod may need the quota that an old one has yet to give up.
        Some(refused) if is_overdue || !refused.1.contains("exceeded quota") => problems.push(refused),
        // With no pod to blame, it is the Deployment's controller that does nothing.
        None if is_overdue && awaited().next().is_none() => {
            let message = "no pod has been created or replaced in time; check that kube-controller-manager is running";
            problems.push(("NoProgress", message.into()));
        }
        _ => {}
    }
    problems
}

fn refusal(seen: &DeploymentSnapshot) -> Option<(&'static str, String)> {
    let why = seen.own_deployment()?.failure.as_ref()?;
    Some((urgent::ROLLOUT_STUCK, format!("pods cannot be created: {why}")))
}

fn unavailable(seen: &DeploymentSnapshot) -> Vec<(&'static str, String)> {
    let (ready, replicas) = (seen.pods.iter().filter(|pod| pod.ready).count(), wanted::replicas(seen));
    if ready >= replicas {
        return Vec::new();
    }
    let count = format!("{} of {replicas} pods are unavailable", replicas - ready);
    let lines = [count].into_iter().chain(seen.pods.iter().filter(|pod| !pod.ready).map(|pod| describe(pod)));
    lines.map(|line| ("UnavailablePod", line)).collect()
}
