//! Sets of one group take turns.

use super::SetSnapshot;
use super::start::{Rules, Start, may_start};
use crate::api::{ManagementState, NodeStatus, StaticPodSet};

/// The set that this one must wait for.
///
/// The direct read before a swap fails on any other set's claim, so a set makes no claim while it sees one. If two
/// have claimed at once, the second in rank gives way: every set ranks the group alike.
pub(super) fn turn_holder(seen: &SetSnapshot) -> Option<&str> {
    let (own_rank, has_claim) = (rank(&seen.set), seen.set.status().has_claim());
    let is_ahead = |other: &&StaticPodSet| match rank(other) < own_rank {
        _ if is_swapping(other) => true,
        is_earlier if other.status().has_claim() => is_earlier || !has_claim,
        is_earlier => is_earlier && is_rolling(other),
    };
    seen.group.iter().map(AsRef::as_ref).filter(is_ahead).min_by_key(|other| rank(other)).map(StaticPodSet::name)
}

/// Whether the set has a node to update, and nothing that only a person can lift holds that back.
fn is_rolling(set: &StaticPodSet) -> bool {
    let (rules, status) = (Rules::of(set), set.status());
    let is_due = |entry: &NodeStatus| entry.is_outdated() && may_start(rules, entry, Start::Upkeep).is_ok();
    set.management_state() == ManagementState::Managed
        && rules.may_spread(status.publication.latest_available_revision).is_ok()
        && status.members().any(is_due)
}

/// A set that is swapping comes first, then one that has begun, so that a set keeps the turn until it is done.
fn rank(set: &StaticPodSet) -> (bool, bool, &str) {
    let status = set.status();
    let has_begun = status
        .members()
        .any(|entry| entry.installation.current_revision == status.publication.latest_available_revision);
    (!is_swapping(set), !has_begun, set.name())
}

fn is_swapping(set: &StaticPodSet) -> bool {
    set.status().members().any(|entry| entry.installation.is_swapping())
}
