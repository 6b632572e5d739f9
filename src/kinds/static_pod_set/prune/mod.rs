//! prune: delete old revisions, in the API and on the nodes, and node-side pods that have had their turn.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::api::labels::Role;
use crate::api::{Condition, ManagementState, NodeStatus, Retention, Revision, StaticPodSetStatus};
use crate::cache::{PodView, Snapshot, Visibility};
use crate::protocol::{Outcome, Prune, Report, Task};
use crate::reconcilers::conditions::PRUNE_CONTROLLER_DEGRADED;
use crate::reconcilers::objects::{attempt_pod, id, pod_name, sync_pod, task_pod};
use crate::reconcilers::{Kind, Memory, Plan, Reconciler};
use crate::revision::{live_secret, revision_secret};
use crate::text;

const RETRY: Duration = Duration::from_secs(15);
/// How long a finished pod may be left while the rollout goes on.
const LINGER: Duration = Duration::from_secs(30);
/// How long the first prune pod to finish waits for the others.
const STRAGGLE: Duration = Duration::from_secs(5);

pub(crate) struct Pruner;

impl Reconciler for Pruner {
    const MANAGER: &'static str = "staticpod-prune";
    const DEGRADED: &'static str = PRUNE_CONTROLLER_DEGRADED;
    type Seen = Snapshot;
    type Set = ();
    type Node = Retention;

    fn set_fields(_: &StaticPodSetStatus) -> &() {
        &()
    }

    fn node_fields(entry: &NodeStatus) -> &Retention {
        &entry.retention
    }

    fn plan(seen: &Snapshot, _: &Memory, plan: &mut Plan<Self>) {
        if seen.visibility != Visibility::Visible || seen.set.spec.management_state == ManagementState::Unmanaged {
            return plan.problems(Self::DEGRADED, &[]);
        }
        let status = seen.set.status();
        let is_managed = seen.set.spec.management_state == ManagementState::Managed;
        let attempts = status
            .members()
            .filter_map(|entry| attempt_pod(&seen.set, &entry.node_name, entry.installation.attempt.as_ref()?));
        let syncs = status.members().filter(|_| is_managed).filter_map(|entry| sync_pod(&seen.set, entry));
        let mut in_use: BTreeSet<String> = attempts.chain(syncs).collect();
        if is_managed && can_wait(seen, &in_use, plan) {
            return plan.problems(Self::DEGRADED, &[]);
        }
        let keep = keep(seen);
        let (mut pruned, mut problems) = (Vec::new(), Vec::new());
        for entry in status.members() {
            in_use.extend(prune_disk(seen, entry, &keep, plan, &mut pruned, &mut problems));
        }
        if !pruned.is_empty() {
            plan.event("RevisionsPruned", &text::list(pruned, "; ", 10));
        }
        // A superseded pod may still be running. Its token is void, so it can be stopped at any point.
        for pod in other_pods(seen, &in_use) {
            plan.delete(Kind::Pod, &pod.name, &pod.uid);
        }
        let live = status.publication.live.as_ref().map(|live| live_secret(seen.set.name(), &live.hash));
        for (name, uid) in seen.live_snapshots.iter().filter(|(name, _)| Some(*name) != live.as_ref()) {
            plan.delete(Kind::Secret, name, uid);
        }
        // One above the latest is about to be published.
        let latest = status.publication.latest_available_revision;
        for (number, stored) in
            seen.stock.revisions.iter().filter(|(number, _)| Some(**number) < latest && !keep.contains(number))
        {
            plan.delete(Kind::Secret, &revision_secret(seen.set.name(), *number), &stored.uid);
        }
        plan.problems(Self::DEGRADED, &problems);
    }
}

/// The pods that run to completion, but for those named.
fn other_pods<'a>(seen: &'a Snapshot, in_use: &'a BTreeSet<String>) -> impl Iterator<Item = &'a PodView> {
    let completes = |role: Role| matches!(role, Role::Stage | Role::Pull | Role::Commit | Role::Prune | Role::Sync);
    let pods = seen.pods.values().map(AsRef::as_ref);
    pods.filter(move |pod| completes(pod.role) && !pod.terminating && !in_use.contains(&pod.name))
}

/// Whether more work is about to come, so that one status write will do for all of it.
fn can_wait(seen: &Snapshot, in_use: &BTreeSet<String>, plan: &mut Plan<Pruner>) -> bool {
    let status = seen.set.status();
    let pods: Vec<&PodView> = other_pods(seen, in_use).collect();
    let Some(oldest) = pods.iter().map(|pod| pod.created).min() else { return false };
    // A sync pod's name may be needed again, and an attempt's pod that still runs should be stopped.
    let is_done = |pod: &&PodView| matches!(pod.role, Role::Stage | Role::Pull | Role::Commit) && pod.ending.is_some();
    let patience = if pods.iter().all(is_done) && status.members().any(|entry| entry.installation.attempt.is_some()) {
        LINGER
    } else if pods.iter().all(|pod| pod.role == Role::Prune) && pods.iter().any(|pod| pod.ending.is_none()) {
        STRAGGLE
    } else {
        return false;
    };
    let is_recorded = |entry: &NodeStatus| {
        given(entry).iter().flatten().all(|revision| entry.retention.retained_revisions.contains(revision))
    };
    // The server's clock stamped the pod. If that is ahead, the wait would be as much too long.
    oldest <= seen.now
        && status.members().all(is_recorded)
        && !status.condition(PRUNE_CONTROLLER_DEGRADED).is_some_and(Condition::is_true)
        && !plan.is_due(oldest + patience)
}

/// The newest revisions, and every one that anything refers to.
fn keep(seen: &Snapshot) -> BTreeSet<Revision> {
    let (spec, status) = (&seen.set.spec, seen.set.status());
    let latest = status.publication.latest_available_revision;
    let newest = (1..=latest.map_or(0, |latest| latest.0)).rev().take(spec.revision_history_limit).map(Revision);
    let by_nodes =
        status.members().flat_map(|entry| [entry.installation.target_revision].into_iter().chain(given(entry)));
    by_nodes.chain([status.progress.stable_revision, spec.rollout.pinned_revision]).flatten().chain(newest).collect()
}

/// The revisions that the installer has on the node, or may put there at any moment.
fn given(entry: &NodeStatus) -> [Option<Revision>; 4] {
    let installation = &entry.installation;
    [
        entry.desire.desired_revision,
        installation.current_revision,
        installation.on_disk().desired_revision,
        installation.attempt.as_ref().and_then(|attempt| attempt.revision),
    ]
}

/// Returns the name of the pod that is at work on the node.
fn prune_disk(
    seen: &Snapshot,
    entry: &NodeStatus,
    keep: &BTreeSet<Revision>,
    plan: &mut Plan<Pruner>,
    pruned: &mut Vec<String>,
    problems: &mut Vec<(&str, String)>,
) -> Option<String> {
    let mut retained = entry.retention.retained_revisions.clone();
    retained.extend(given(entry).into_iter().flatten());
    if entry.installation.removed {
        retained.clear();
    }
    let old = text::list(retained.difference(keep), ", ", usize::MAX);
    plan.nodes.insert(entry.node_name.clone(), Retention { retained_revisions: retained.clone() });

    // A node that is being updated, or is about to be, has better things to do.
    let is_idle = entry.installation.attempt.is_none()
        && !entry.is_outdated()
        && seen.set.spec.management_state == ManagementState::Managed;
    let node = seen.node_of(entry).filter(|node| node.ready && !old.is_empty())?;
    let name = pod_name(&seen.set, Role::Prune, &node.name, &id(&[seen.set.uid().as_str(), node.uid.as_str(), &old]));
    let prefix = format!("{}: cannot delete the files", node.name);
    if seen.pods.get(&name).is_none_or(|pod| pod.ending.is_none()) {
        problems.extend(plan.standing_problem(PRUNE_CONTROLLER_DEGRADED, &prefix).map(|line| ("PruneFailed", line)));
    }
    let Some(pod) = seen.pods.get(&name) else {
        if is_idle {
            plan.create(Kind::Pod, task_pod(seen, &name, node, Task::Prune(Prune { keep: keep.clone() })));
        }
        return None;
    };
    let Some(ending) = &pod.ending else { return (!plan.never_starts(pod)).then_some(name) };
    let problem = match Report::decode(&ending.message).map(|report| report.outcome) {
        Ok(Outcome::Concluded) => {
            retained.retain(|revision| keep.contains(revision));
            plan.nodes.insert(node.name.clone(), Retention { retained_revisions: retained });
            pruned.push(format!("{}: deleted the files of revision {old}", node.name));
            return None;
        }
        Ok(Outcome::Error(error)) => error,
        _ => text::clip(&ending.message, 300),
    };
    problems.push(("PruneFailed", format!("{prefix} of revision {old}: {problem}")));
    (!plan.is_due(pod.created + RETRY)).then_some(name)
}
