//! prune: delete old revisions, in the API and on the nodes, and node-side pods that have had their turn.

use std::collections::BTreeSet;
use std::time::Duration;

use super::objects::{attempt_pod, census_pod, fit, pod_name, removal_pod, sync_pod, task_pod};
use super::{PODS, PerNode, PodView, SetSnapshot, ending};
use crate::api::conditions::PRUNE_CONTROLLER_DEGRADED;
use crate::api::labels::Role;
use crate::api::{ManagementState, NodeStatus, Retention, Revision};
use crate::common::{SECRETS, Visibility, id};
use crate::engine::{Plan, Reconciler};
use crate::protocol::{Prune, Task};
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
    type Snapshot = SetSnapshot;
    type Fields = PerNode<(), Retention>;
    type Memory = ();

    fn plan(seen: &SetSnapshot, (): &(), plan: &mut Plan<Self>) {
        if seen.visibility != Visibility::Visible || seen.set.management_state() == ManagementState::Unmanaged {
            plan.nodes.values_mut().for_each(|fields| fields.prune_failure = None);
            return plan.problems(Self::DEGRADED, &[]);
        }
        let status = seen.set.status();
        let is_managed = seen.set.management_state() == ManagementState::Managed;
        let attempts = status
            .members()
            .filter_map(|entry| attempt_pod(&seen.set, &entry.node_name, entry.installation.attempt.as_ref()?));
        let syncs = status.members().filter(|_| is_managed).filter_map(|entry| sync_pod(&seen.set, entry));
        let removals = status.selection.former_members.iter().filter_map(|former| removal_pod(&seen.set, former));
        let mut in_use: BTreeSet<String> =
            attempts.chain(syncs).chain(removals).chain(census_pod(seen).map(|(_, name)| name)).collect();
        if is_managed && can_wait(seen, &in_use, plan) {
            return plan.problems(Self::DEGRADED, &[]);
        }
        let keep = keep(seen);
        let (mut pruned, mut problems) = (Vec::new(), Vec::new());
        for entry in status.members() {
            let mut retention = Retention { retained_revisions: retained(entry), prune_failure: None };
            in_use.extend(prune_disk(seen, entry, &keep, &mut retention, &mut pruned, plan));
            let line = |failure| format!("{}: cannot delete the files of {failure}", entry.node_name);
            problems.extend(retention.prune_failure.as_ref().map(|failure| ("PruneFailed", line(failure))));
            plan.nodes.insert(entry.node_name.clone(), retention);
        }
        if !pruned.is_empty() {
            plan.event("RevisionsPruned", &text::list(pruned, "; ", 10));
        }
        // A superseded pod may still be running. Its token is void, so it can be stopped at any point.
        for pod in other_pods(seen, &in_use) {
            plan.delete(&PODS, &pod.name, &pod.uid);
        }
        let live = status.publication.live.as_ref().map(|live| live_secret(seen.set.name(), &live.hash));
        for (name, uid) in seen.live_snapshots.iter().filter(|(name, _)| Some(*name) != live.as_ref()) {
            plan.delete(&SECRETS, name, uid);
        }
        // One above the latest is about to be published.
        let latest = status.publication.latest_available_revision;
        for (number, stored) in
            seen.stored.revisions.iter().filter(|(number, _)| Some(**number) < latest && !keep.contains(number))
        {
            plan.delete(&SECRETS, &revision_secret(seen.set.name(), *number), &stored.uid);
        }
        plan.problems(Self::DEGRADED, &problems);
    }
}

/// The pods that run to completion, but for those named.
fn other_pods<'a>(seen: &'a SetSnapshot, in_use: &'a BTreeSet<String>) -> impl Iterator<Item = &'a PodView> {
    let completes =
        |role: Role| matches!(role, Role::Stage | Role::Pull | Role::Commit | Role::Prune | Role::Sync | Role::Census);
    let pods = seen.pods.values().map(AsRef::as_ref);
    pods.filter(move |pod| completes(pod.role) && !pod.terminating && !in_use.contains(&pod.name))
}

/// Whether more work is about to come, so that one status write will do for all of it.
fn can_wait(seen: &SetSnapshot, in_use: &BTreeSet<String>, plan: &mut Plan<Pruner>) -> bool {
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
        && status.members().all(|entry| entry.retention.prune_failure.is_none())
        && !plan.is_due(oldest + patience)
}

/// The newest revisions, and every one that anything refers to. Deleting the Secret of one that is only kept as history
/// takes it off the nodes too, which is how a retired key is purged.
fn keep(seen: &SetSnapshot) -> BTreeSet<Revision> {
    let (spec, status) = (&seen.set.spec, seen.set.status());
    let latest = status.publication.latest_available_revision;
    let newest = (1..=latest.map_or(0, |latest| latest.0)).rev().take(spec.revision_history_limit).map(Revision);
    let exists = |revision: &Revision| seen.stored.revisions.contains_key(revision);
    let newest = newest.filter(|revision| exists(revision) || !latest.as_ref().is_some_and(exists));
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

/// The revisions that may be on the node's disk.
fn retained(entry: &NodeStatus) -> BTreeSet<Revision> {
    let known = entry.retention.retained_revisions.iter().copied().chain(given(entry).into_iter().flatten());
    known.filter(|_| !entry.installation.removed).collect()
}

/// Returns the name of the pod that is at work on the node.
fn prune_disk(
    seen: &SetSnapshot,
    entry: &NodeStatus,
    keep: &BTreeSet<Revision>,
    retention: &mut Retention,
    pruned: &mut Vec<String>,
    plan: &mut Plan<Pruner>,
) -> Option<String> {
    let old = text::list(retention.retained_revisions.difference(keep), ", ", usize::MAX);
    // A node that is being updated, or is about to be, has better things to do.
    let is_idle = entry.installation.attempt.is_none()
        && !entry.is_outdated()
        && seen.set.management_state() == ManagementState::Managed;
    let node = seen.node_of(entry).filter(|node| node.ready && !old.is_empty())?;
    let name = pod_name(&seen.set, Role::Prune, &node.name, &id(&[seen.set.uid().as_str(), node.uid.as_str(), &old]));
    // A pod that fails is replaced. Were that forgotten meanwhile, Degraded's inertia would start anew each time.
    retention.prune_failure.clone_from(&entry.retention.prune_failure);
    let Some(pod) = seen.pods.get(&name) else {
        if is_idle {
            plan.create(&PODS, task_pod(seen, &name, node, Task::Prune(Prune { keep: keep.clone() })));
        }
        return None;
    };
    let Some(ending) = &pod.ending else { return (!pod.never_starts(plan)).then_some(name) };
    retention.prune_failure =
        ending::failure(ending).map(|failure| fit(&seen.set, &format!("revision {old}: {failure}")));
    if retention.prune_failure.is_none() {
        retention.retained_revisions.retain(|revision| keep.contains(revision));
        pruned.push(format!("{}: deleted the files of revision {old}", node.name));
        return None;
    }
    (!plan.is_due(pod.created + RETRY)).then_some(name)
}
