//! Which revision each node should run.

use std::collections::{BTreeMap, BTreeSet};

use super::{RevisionReconciler, order};
use crate::api::labels::Role;
use crate::api::{ContentHash, Desire, NodeName, NodeStatus, Revision};
use crate::common::NodeView;
use crate::engine::Plan;
use crate::kinds::static_pod_set::SetSnapshot;
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::controls::{is_canary_starved, is_down};
use crate::kinds::static_pod_set::owner::has_owner;
use crate::kinds::static_pod_set::start::{Rules, Start, may_start};
use crate::revision::Content;

/// Returns what blocks single nodes, or `None` while a revision's content is still being fetched. `fresh` is the
/// latest revision's content, if the caller has it.
pub(crate) fn assign(
    seen: &SetSnapshot,
    fresh: Option<&Content>,
    plan: &mut Plan<RevisionReconciler>,
) -> Option<Vec<String>> {
    let Some(latest) = plan.set.latest_available_revision else { return Some(Vec::new()) };
    let awaited = order::awaited(seen, Some(latest));
    let (status, rules) = (seen.set.status(), Rules { awaited: awaited.as_ref(), ..Rules::of(&seen.set) });
    let content = |revision: Revision| fresh.filter(|_| revision == latest).or_else(|| seen.content(revision));
    let (within_cap, newcomers) = (within_cap(seen, latest), rules.newcomers_revision());
    let is_starved = is_canary_starved(seen, latest);

    let mirrors = seen.pods_with(Role::Operand).filter_map(|pod| Some((&pod.node, pod.hash.as_ref()?))).collect();
    let (mut problems, mut is_complete) = (Vec::new(), true);
    // Most nodes have the same facts, and expanding a revision is the costliest part of any plan.
    let mut worked_out = BTreeMap::new();
    let mut hash_of = |revision: Revision, entry: &NodeStatus, node: &NodeView| {
        let content = content(revision)?;
        let key = (revision, node.facts(&content.document));
        let hashes = worked_out.entry(key).or_insert_with_key(|(_, facts)| content.hashes_for(facts));
        Some(hashes.as_ref().map(|hashes| hashes.among(&known_hashes(entry, &mirrors))).map_err(ToString::to_string))
    };
    for entry in status.members() {
        let (name, on_disk) = (&entry.node_name, entry.installation.on_disk());
        // Changing what a node in mid-swap should run would restart it once more.
        let kept = if entry.installation.is_swapping() { entry.desire.clone() } else { on_disk.clone() };
        let is_new = kept.desired_hash.is_none();
        let start = Start::Assignment { latest: Some(latest), is_within_cap: within_cap.contains(name) };
        // So a canary that is rolled back needs no promotion.
        let mut is_left_alone = || {
            let hash = seen.node_of(entry).and_then(|node| hash_of(latest, entry, node)?.ok());
            hash.is_some() && hash == kept.desired_hash
        };
        let revision = match may_start(rules, entry, start) {
            Ok(()) if is_new => carried(seen, entry, latest).or(Some(latest)),
            Ok(()) => Some(latest),
            Err(Blocker::Skipped) => Some(latest)
                .filter(|_| is_new && has_pod_to_meet(seen, entry) && rules.may_spread(Some(latest)).is_ok()),
            // Its pod counts in the budget only once it has been staged. The cap then holds it back.
            Err(Blocker::Capped) if is_new && newcomers.is_none() && seen.set.spec.overlay.is_some() => Some(latest),
            // Only the node can tell a first install, which goes ahead, from a pod to take over, which is then held back.
            Err(Blocker::Canary)
                if (is_new && newcomers.is_none()) || entry.installation.has_never_worked() || is_left_alone() =>
            {
                Some(latest)
            }
            Err(Blocker::Canary) if !is_new && is_starved && is_down(seen, entry) => Some(latest),
            // What the owner has written anew is no revision.
            Err(_) => newcomers.filter(|_| is_new || (has_owner(&seen.set) && kept.desired_revision.is_none())),
        };
        let desire = match revision.zip(seen.node_of(entry)) {
            None => kept,
            Some((revision, node)) => match hash_of(revision, entry, node) {
                Some(Ok(hash)) => Desire { desired_revision: Some(revision), desired_hash: Some(hash) },
                Some(Err(invalid)) => {
                    problems.push(format!("{name}: {invalid}"));
                    kept
                }
                None if seen.stored.is_unread(revision) => {
                    is_complete = false;
                    entry.desire.clone()
                }
                None => {
                    let problem = format!("{name}: revision {revision} has been deleted or damaged; make a new one");
                    problems.push(problem);
                    kept
                }
            },
        };
        plan.nodes.insert(name.clone(), desire);
    }
    is_complete.then_some(problems)
}

/// The hashes that are public for a node, beginning with the one that it is surest to run. Only the mirror pod knows of
/// a manifest that `render` or an earlier set has written, and the last wish stands in while a mirror pod is away.
fn known_hashes(entry: &NodeStatus, mirrors: &BTreeMap<&NodeName, &ContentHash>) -> Vec<ContentHash> {
    let (on_disk, current) = (entry.installation.on_disk().desired_hash, entry.installation.current_hash.clone());
    let mirror = mirrors.get(&entry.node_name).filter(|_| on_disk.is_none()).map(|&hash| hash.clone());
    [on_disk, current, mirror, entry.desire.desired_hash.clone()].into_iter().flatten().collect()
}

/// The revision for a new node to begin with, since kubeadm may be joining it and waiting for a pod that mounts that
/// one's files. A node that cannot have it goes straight to the latest, which may be what cures that.
fn carried(seen: &SetSnapshot, entry: &NodeStatus, latest: Revision) -> Option<Revision> {
    let status = seen.set.status();
    let revision =
        status.carriage.carried_revision.filter(|carried| Some(*carried) == status.progress.stable_revision)?;
    let setback = entry.installation.attempt.as_ref().and_then(|attempt| attempt.setback.as_ref());
    let fits = |content: &Content| {
        seen.node_of(entry).is_some_and(|node| content.hash_for(&node.facts(&content.document)).is_ok())
    };
    let is_passed = entry.desire.desired_revision == Some(latest) || setback.is_some_and(|it| it.reason.is_preflight());
    (!is_passed && seen.content(revision).map_or(seen.stored.is_unread(revision), fits)).then_some(revision)
}

/// Whether an overlay must stage on a node that it will not update, for the pod there to count in the budget.
fn has_pod_to_meet(seen: &SetSnapshot, entry: &NodeStatus) -> bool {
    seen.set.spec.overlay.is_some()
        && entry.membership.node_ready == Some(true)
        && seen.mirror_on(&entry.node_name).is_some()
}

/// The nodes that `maxUpdated` has room for.
fn within_cap(seen: &SetSnapshot, latest: Revision) -> BTreeSet<&NodeName> {
    let rollout = &seen.set.spec.rollout;
    let has_it = |entry: &NodeStatus| {
        entry.installation.on_disk().desired_revision == Some(latest)
            || entry.installation.target_revision == Some(latest)
    };
    let mut entries: Vec<&NodeStatus> = seen.set.status().members().collect();
    entries.retain(|entry| has_it(entry) || !rollout.skip_nodes.contains(&entry.node_name));
    // A canary stays the same node. A dead node makes a poor one, and a healthy one would wait for a broken one.
    let is_failing = |entry: &NodeStatus| rollout.max_updated.is_some() && is_down(seen, entry);
    entries.sort_by_key(|entry| {
        (
            !has_it(entry),
            !rollout.canary.contains(&entry.node_name),
            entry.desire.desired_revision != Some(latest),
            entry.membership.node_ready != Some(true),
            !is_failing(entry),
            seen.set.etcd().is_some_and(|etcd| etcd.leader.as_ref() == Some(&entry.node_name)),
            &entry.node_name,
        )
    });
    let most = rollout.max_updated.unwrap_or(usize::MAX).max(entries.iter().filter(|entry| has_it(entry)).count());
    entries.into_iter().take(most).map(|entry| &entry.node_name).collect()
}
