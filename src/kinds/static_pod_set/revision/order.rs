//! `spec.rollout.after`: which other sets a new revision waits for.

use std::collections::BTreeSet;

use crate::api::{Awaited, ManagementState, Prerequisite, Revision, StaticPodSet};
use crate::kinds::static_pod_set::SetSnapshot;

/// A cycle or a missing set is told even while there is nothing to roll out.
pub(super) fn awaited(seen: &SetSnapshot, latest: Option<Revision>) -> Option<Awaited> {
    let mut path = vec![seen.set.name()];
    if leads_back(seen, &seen.set, &mut path, &mut BTreeSet::new()) {
        return Some(Awaited { reason: Prerequisite::Cycle, sets: path.into_iter().map(String::from).collect() });
    }
    let those = |reason, holds: fn(Option<&StaticPodSet>) -> bool| {
        let names = seen.set.spec.rollout.after.iter();
        let sets: Vec<String> =
            names.filter(|name| holds(seen.prerequisites.get(*name).map(AsRef::as_ref))).cloned().collect();
        (!sets.is_empty()).then_some(Awaited { reason, sets })
    };
    let missing =
        those(Prerequisite::Missing, |set| set.is_none_or(|set| set.spec.management_state == ManagementState::Removed));
    let unfinished = || those(Prerequisite::Unfinished, |set| !set.is_some_and(has_finished));
    missing.or_else(|| unfinished().filter(|_| latest > seen.set.status().progress.stable_revision))
}

/// Whether `from` waits for the subject. If so, `path` ends with the way there.
fn leads_back<'a>(
    seen: &'a SetSnapshot,
    from: &'a StaticPodSet,
    path: &mut Vec<&'a str>,
    met: &mut BTreeSet<&'a str>,
) -> bool {
    for name in &from.spec.rollout.after {
        path.push(name);
        let next = seen.prerequisites.get(name).filter(|_| met.insert(name));
        if name == seen.set.name() || next.is_some_and(|next| leads_back(seen, next, path, met)) {
            return true;
        }
        path.pop();
    }
    false
}

/// An edit that has yet to become a revision counts as one, so that both sets can be applied together.
fn has_finished(set: &StaticPodSet) -> bool {
    let (status, skipped) = (set.status(), &set.spec.rollout.skip_nodes);
    let (publication, stable) = (&status.publication, status.progress.stable_revision);
    set.is_assigned()
        && !publication.blocked
        && publication.publishing_since.is_none()
        && stable.is_some()
        && stable == publication.latest_available_revision
        && !status.members().any(|entry| entry.is_outdated() && !skipped.contains(&entry.node_name))
}
