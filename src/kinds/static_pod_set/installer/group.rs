//! Sets of one group take turns.

use crate::api::{ManagementState, StaticPodSet};
use crate::cache::Snapshot;

/// The set that this one must wait for. Every set ranks the group alike, so exactly one finds none.
pub(super) fn turn_holder(seen: &Snapshot) -> Option<&str> {
    let first = seen.group.iter().filter(|other| is_rolling(other)).min_by_key(|other| rank(other))?;
    (rank(first) < rank(&seen.set)).then(|| first.name())
}

fn is_rolling(set: &StaticPodSet) -> bool {
    let (spec, status) = (&set.spec, set.status());
    let may_start = spec.management_state == ManagementState::Managed && !spec.rollout.paused && !status.is_halted();
    status.members().any(|entry| entry.installation.is_swapping() || (may_start && entry.is_outdated()))
}

/// A set that is swapping comes first, then one that has begun, so that a set keeps the turn until it is done.
fn rank(set: &StaticPodSet) -> (bool, bool, &str) {
    let status = set.status();
    let is_swapping = status.members().any(|entry| entry.installation.is_swapping());
    let has_begun = status
        .members()
        .any(|entry| entry.installation.current_revision == status.publication.latest_available_revision);
    (!is_swapping, !has_begun, set.name())
}
