//! Whether a node may start. Every rule that holds a node back is asked here.
//!
//! A healthy pod is stopped only after four checks, each covering a gap in the one before: the count of available
//! peers that is made here, from the cache; the eviction of the node's guard, by which the API server chooses between
//! us and a drain; a direct read of the peers, in case the cache is behind; and the node's own call to its peers just
//! before the rename, since a dead Node stays Ready for most of a minute.

use super::blocker::Blocker;
use super::budget::{Peers, disruption_budget};
use super::controls::{has_passed_check, is_canary_starved, is_in_window, may_pass_canary};
use super::group;
use super::member::Member;
use super::silence::Silences;
use super::state::Goal;
use crate::api::labels::Role;
use crate::api::{Awaited, Finding, ManagementState, NodeName, NodeStatus, Revision, StaticPodSet};
use crate::protocol::Target;

/// What decides for the whole set.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub set: &'a StaticPodSet,
    /// The installer knows of a halt before the status does.
    pub halted: Option<Revision>,
    /// And the revision reconciler, of the sets to wait for.
    pub awaited: Option<&'a Awaited>,
}

/// What a node would start, in the order that a rollout comes to them.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// Being assigned the latest revision, which may be newer than the status says.
    Assignment { latest: Option<Revision>, is_within_cap: bool },
    /// Work that spreads no revision: a removal, or judging again the pod that it has.
    Upkeep,
    /// Work towards the revision that it has been assigned.
    Update { member: &'a Member<'a>, target: &'a Target },
    /// Staging for its goal. Only so many nodes stage ahead of their turn.
    Staging { member: &'a Member<'a>, has_room: bool },
    /// Swapping in what it has staged.
    Swap { member: &'a Member<'a>, members: &'a [Member<'a>], silences: &'a Silences<'a> },
}

pub(crate) fn may_start(rules: Rules, entry: &NodeStatus, start: Start) -> Result<(), Blocker> {
    let spec = &rules.set.spec;
    // A skipped node that an overlay has yet to meet is staged, which stops nothing, so that its pod counts.
    let is_meeting = spec.overlay.is_some()
        && spec.management_state == ManagementState::Managed
        && entry.desire.desired_hash.is_some()
        && entry.installation.on_disk().desired_hash.is_none()
        && !matches!(start, Start::Assignment { .. } | Start::Swap { .. });
    match start {
        _ if spec.management_state == ManagementState::Unmanaged => Err(Blocker::Unmanaged),
        // Whatever took its goal away, it has staged only to learn how an earlier swap ended.
        Start::Swap { member, .. } if member.goal.is_none() => Err(Blocker::Verdict),
        _ if entry.departure.leaving && !matches!(start, Start::Assignment { .. }) => Err(Blocker::Leaving),
        _ if spec.rollout.skip_nodes.contains(&entry.node_name) && !is_meeting => Err(Blocker::Skipped),
        Start::Assignment { latest, is_within_cap } => {
            rules.may_spread(latest)?;
            require(is_within_cap || spec.rollout.max_updated.is_none(), Blocker::Capped)?;
            may_pass_canary(rules.set, &entry.node_name, latest)
        }
        Start::Upkeep => Ok(()),
        Start::Update { member: Member { installation, .. }, target: Target { revision, hash } } => {
            let has_failed = installation.last_failed_revision == Some(*revision)
                && installation.last_failed_hash.as_ref() == Some(hash);
            require(!has_failed, Blocker::Halted)?;
            let is_newcomer =
                installation.on_disk().desired_hash.is_none() && rules.newcomers_revision() == Some(*revision);
            // Assignment holds nodes back too, but it may not have seen the halt yet.
            if is_newcomer { Ok(()) } else { rules.may_spread(Some(*revision)) }
        }
        Start::Staging { member, has_room } => may_stage(member, has_room),
        Start::Swap { member, members, silences } => {
            if !member.is_swapping() {
                may_overtake(rules, member, members)?;
                is_in_window(member)?;
            }
            may_swap(member, members, silences)
        }
    }
}

impl<'a> Rules<'a> {
    pub fn of(set: &'a StaticPodSet) -> Self {
        let status = set.status();
        Self { set, halted: status.progress.halted_revision, awaited: status.publication.awaited.as_ref() }
    }

    /// The part of [`may_start`] that is the same for every node.
    pub fn may_spread(self, revision: Option<Revision>) -> Result<(), Blocker> {
        require(self.halted.is_none() || self.halted != revision, Blocker::Halted)?;
        require(!self.set.spec.rollout.paused, Blocker::Paused)?;
        let awaited = self.awaited.filter(|_| revision > self.set.status().progress.stable_revision);
        awaited.map_or(Ok(()), |awaited| Err(Blocker::After(awaited.clone())))
    }

    /// What a node with no pod gets while the rollout is held.
    pub fn newcomers_revision(self) -> Option<Revision> {
        let (status, rollout) = (self.set.status(), &self.set.spec.rollout);
        let latest = status.publication.latest_available_revision;
        // The first member of a quorum misses its deadline if the others are late, and only they can cure that.
        let is_waiting =
            |entry: &NodeStatus| entry.installation.is_stranded() && entry.installation.last_failed_revision == latest;
        let is_forming =
            status.is_halted() && !rollout.paused && rollout.max_updated.is_none() && status.members().any(is_waiting);
        status.progress.stable_revision.or(latest.filter(|_| is_forming))
    }
}

fn require(holds: bool, otherwise: Blocker) -> Result<(), Blocker> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn may_stage(member: &Member, has_room: bool) -> Result<(), Blocker> {
    let absence = if member.is_api_restarting() { Blocker::ApiRestarting } else { Blocker::NotReadyToStage };
    require(member.is_node_ready(), absence)?;
    if member.goal == Some(Goal::Remove) {
        return require(has_room, Blocker::Turn);
    }
    // It needs no Secret, and may be what lets the node get one again.
    if matches!(member.goal, Some(Goal::Restore(_))) {
        return Ok(());
    }
    require(!member.lacks_live_volumes(), Blocker::LiveVolumes)?;
    let dissenters = awaited_keys(member);
    require(dissenters.is_empty(), Blocker::Keys(dissenters))?;
    // A node that is already out of the budget costs nothing to update, and the others may be waiting for it.
    let is_out = !member.looks_up() || member.is_cordoned() || member.installation.on_disk().desired_hash.is_none();
    require(has_room || is_out, Blocker::Turn)
}

/// The nodes that must be able to read its revision's encryption keys before it can go on.
fn awaited_keys(member: &Member) -> Vec<NodeName> {
    let revision = member.goal.as_ref().and_then(Goal::target).map(|target| target.revision);
    let agreed = member.installation.agreement.as_ref().filter(|it| it.waiting && Some(it.revision) == revision);
    agreed.map(|agreed| member.dissenters(agreed.revision)).unwrap_or_default()
}

/// Whether a staged node must win a claim before it commits. A removal's finding is `Empty`.
pub(super) fn needs_claim(member: &Member) -> bool {
    match member.state().finding() {
        Some(Finding::Empty | Finding::Unproven) => false,
        // A pod that has never been healthy is still a first install: members of a quorum must come up together.
        Some(Finding::Broken) => !member.is_swapping() && member.installation.current_hash.is_some(),
        Some(Finding::Serving) | None => true,
    }
}

fn may_swap(member: &Member, members: &[Member], silences: &Silences) -> Result<(), Blocker> {
    let seen = member.seen;
    require(member.is_node_ready(), Blocker::NotReady)?;
    if member.goal == Some(Goal::Remove) {
        let has_guards = disruption_budget(seen).is_some() || seen.pods_with(Role::Guard).next().is_some();
        require(!has_guards, Blocker::GuardsRemain)?;
        return has_slot(member, members);
    }
    let has_returned =
        seen.set.spec.management_state == ManagementState::Removed && seen.set.status().former(member.name()).is_some();
    require(!has_returned || member.state().finding() != Some(Finding::Empty), Blocker::Vacated)?;
    if !needs_claim(member) {
        return has_passed_check(member, members);
    }
    let mut quiet = Vec::new();
    if member.state().finding() == Some(Finding::Broken) {
        require(member.ready_guard().is_none(), Blocker::Recovered)?;
        // The swap would take the guard away, and so admit a waiting drain on the word of one failed check.
        require(!member.is_cordoned() || member.guard.is_none(), Blocker::Release)?;
        has_slot(member, members)?;
    } else {
        let needed = seen.set.floor(members.len());
        let peers = Peers::without(member.name(), members, needed).map_err(Blocker::Budget)?.available;
        let doubted: Vec<NodeName> =
            peers.iter().map(|peer| peer.name()).filter(|peer| silences.is_in_doubt(peer)).cloned().collect();
        require(peers.len() - doubted.len() >= needed, Blocker::SilentPeers(doubted))?;
        if !member.is_claimed() {
            may_lead_off(member, members)?;
            may_evict(member)?;
            if member.calls_kubelets() {
                quiet = silences.without_signs_of_life(Peers { available: peers, needed });
            }
        }
    }
    if let Some(holder) = group::turn_holder(seen, member.state().finding()).filter(|_| !member.is_swapping()) {
        return Err(Blocker::Group(holder.into()));
    }
    let setback = member.state().setback().filter(|_| !member.is_claimed() && seen.now < member.retry_at());
    setback.map_or(Ok(()), |setback| Err(Blocker::BackOff(setback.message.clone())))?;
    has_passed_check(member, members)?;
    // Last, since Leases are read for as long as this holds a node, and what they show soon goes stale.
    require(quiet.is_empty(), Blocker::SignsOfLife(quiet))
}

/// Two kinds of node stage in spite of the brakes, and are held here: one whose owner has written its manifest anew,
/// and one that the set meets for the first time, which may turn out to have a pod.
fn may_overtake(rules: Rules, member: &Member, members: &[Member]) -> Result<(), Blocker> {
    let (set, rollout) = (&member.seen.set, &member.seen.set.spec.rollout);
    if let Some(Goal::Install(target)) = &member.goal
        && matches!(member.state().finding(), Some(Finding::Serving | Finding::Broken))
        && member.installation.on_disk().desired_revision != Some(target.revision)
        && !member.installation.has_never_worked()
        && !(member.state().finding() == Some(Finding::Broken) && is_canary_starved(member.seen, target.revision))
    {
        may_pass_canary(set, member.name(), Some(target.revision))?;
    }
    match (&member.goal, rollout.max_updated) {
        (Some(Goal::Restore(target)), _) if member.state().finding() == Some(Finding::Serving) => {
            rules.may_spread(Some(target.revision))
        }
        (Some(Goal::Install(target)), Some(most))
            if set.spec.overlay.is_some() && set.status().progress.stable_revision.is_none() =>
        {
            let has_it = |other: &&Member| {
                let installation = &other.installation;
                other.name() != member.name()
                    && [installation.current_revision, installation.target_revision].contains(&Some(target.revision))
            };
            require(members.iter().filter(has_it).count() < most, Blocker::Capped)
        }
        _ => Ok(()),
    }
}

/// Where no healthy pod is at stake, `maxUnavailable` nodes go at a time. First installs are not counted.
fn has_slot(member: &Member, members: &[Member]) -> Result<(), Blocker> {
    let is_first_install = |other: &Member| {
        other.state().finding() == Some(Finding::Empty)
            && other.state().work().is_some_and(|work| work.goal != Goal::Remove)
    };
    let is_updating = |other: &&Member| other.name() != member.name() && other.is_claimed() && !is_first_install(other);
    let updating: Vec<NodeName> = members.iter().filter(is_updating).map(|other| other.name().clone()).collect();
    let allowance = member.seen.set.spec.rollout.allowance(members.len());
    require(member.is_swapping() || updating.len() < allowance, Blocker::Updating(updating))
}

/// etcd's leader goes last, and the holder of a virtual address just before, so that each moves once. Neither waits
/// for a node that may be waiting for it.
fn may_lead_off(member: &Member, members: &[Member]) -> Result<(), Blocker> {
    let rank = |member: &Member| (member.leads_etcd, member.holds_address());
    let can_go = |other: &&Member| {
        rank(other) < rank(member)
            && (other.is_canary() || !member.is_canary())
            && !member.seen.set.spec.rollout.skip_nodes.contains(other.name())
            && matches!(other.goal, Some(Goal::Install(_)))
            && awaited_keys(other).is_empty()
            && other.is_available()
            && other.state().setback().is_none()
    };
    if rank(member) == (false, false) || !member.is_available() {
        return Ok(());
    }
    let followers: Vec<NodeName> = members.iter().filter(can_go).map(|other| other.name().clone()).collect();
    require(
        followers.is_empty(),
        if member.leads_etcd { Blocker::Leader(followers) } else { Blocker::Holder(followers) },
    )
}

/// Evicting a guard that is not Ready takes nothing from the budget, so it would not keep a drain out.
fn may_evict(member: &Member) -> Result<(), Blocker> {
    let is_drained = member.guard.is_none() && member.is_cordoned();
    if !member.is_guarded || is_drained {
        return Ok(());
    }
    require(member.ready_guard().is_some(), Blocker::GuardNotReady)?;
    let is_allowed = disruption_budget(member.seen).is_some_and(|budget| budget.disruptions_allowed > 0);
    require(is_allowed, Blocker::DisruptionBudget)
}
