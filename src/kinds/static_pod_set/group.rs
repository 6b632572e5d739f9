//! Sets of one group take turns. So do the control plane's, with nothing set: each API server needs its node's etcd.

use super::SetSnapshot;
use super::start::{Rules, Start, may_start};
use crate::api::{CheckOutcome, Finding, Installation, ManagementState, NodeStatus, Phase, StaticPodSet, When};
use crate::kubeadm::Component;

/// Why two sets take turns.
#[derive(Clone, Copy, PartialEq)]
enum Bond {
    Named,
    ControlPlane,
}

fn is_control_plane(set: &StaticPodSet) -> bool {
    Component::named(set.operand_namespace(), set.name()).is_some()
}

fn bond(set: &StaticPodSet, other: &StaticPodSet) -> Option<Bond> {
    match (&set.spec.rollout.group, &other.spec.rollout.group) {
        _ if set.name() == other.name() => None,
        (Some(ours), Some(theirs)) => (ours == theirs).then_some(Bond::Named),
        _ => (is_control_plane(set) && is_control_plane(other)).then_some(Bond::ControlPlane),
    }
}

/// Whether `other` is another set of the same group.
pub(super) fn shares_group(set: &StaticPodSet, other: &StaticPodSet) -> bool {
    bond(set, other).is_some()
}

/// Whether any set could hold up a node with this finding.
pub(super) fn takes_turns(set: &StaticPodSet, finding: Option<Finding>) -> bool {
    set.spec.rollout.group.is_some() || (is_control_plane(set) && finding != Some(Finding::Broken))
}

/// Whether `other` could. A broken part of the control plane waits for no other part, which may be waiting for it.
pub(super) fn must_heed(set: &StaticPodSet, other: &StaticPodSet, finding: Option<Finding>) -> bool {
    bond(set, other).is_some_and(|bond| bond == Bond::Named || finding != Some(Finding::Broken))
}

/// The set that a node with this finding must wait for.
///
/// The direct read before a swap fails on any other set's claim, so a set makes no claim while it sees one. If two
/// have claimed at once, the second in rank gives way: every set ranks the group alike.
pub(super) fn turn_holder(seen: &SetSnapshot, finding: Option<Finding>) -> Option<&str> {
    let (own_rank, has_claim) = (rank(&seen.set), seen.set.status().has_claim());
    let is_ahead = |other: &&StaticPodSet| match rank(other) < own_rank {
        _ if !must_heed(&seen.set, other, finding) => false,
        _ if is_swapping(other) => true,
        is_earlier if other.status().has_claim() => is_earlier || !has_claim,
        is_earlier => is_earlier && is_rolling(other, bond(&seen.set, other)),
    };
    seen.group.iter().map(AsRef::as_ref).filter(is_ahead).min_by_key(|other| rank(other)).map(StaticPodSet::name)
}

/// Whether the set has a node to update, and nothing that only a person can lift holds that back.
fn is_rolling(set: &StaticPodSet, bond: Option<Bond>) -> bool {
    let (rules, status) = (Rules::of(set), set.status());
    // Nobody has asked for an order among the control plane's sets, so one that is stuck does not keep the turn.
    let is_due = |entry: &NodeStatus| {
        entry.is_outdated()
            && may_start(rules, entry, Start::Upkeep).is_ok()
            && (bond == Some(Bond::Named)
                || !is_stuck(&entry.installation) && entry.membership.node_ready == Some(true))
    };
    set.management_state() == ManagementState::Managed
        && !status.progress.resting
        && rules.may_spread(status.publication.latest_available_revision).is_ok()
        && status.progress.next_window.is_none()
        && (bond == Some(Bond::Named) || could_spare_one(set))
        && status.members().any(is_due)
}

/// Whether the budget has room, as far as the status shows.
fn could_spare_one(set: &StaticPodSet) -> bool {
    let is_up = |entry: &&NodeStatus| {
        let has_lapsed = entry.guarding.guard.as_ref().is_some_and(|guard| guard.lapse.is_some());
        entry.membership.node_ready == Some(true) && !entry.departure.leaving && !has_lapsed
    };
    set.status().members().filter(is_up).count() > set.floor(set.status().members().count())
}

/// A pull has no setback, and may never end.
fn is_stuck(installation: &Installation) -> bool {
    installation.attempt.as_ref().is_some_and(|attempt| attempt.setback.is_some() || attempt.phase == Phase::Pulling)
        || installation.open_check(When::Before).is_some_and(|run| run.outcome == CheckOutcome::Failed)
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
