//! The rules of `may_start` that a team asks for: canaries, windows and checks.

use super::blocker::Blocker;
use super::budget::is_guarded;
use super::member::{Member, backoff};
use super::state::Goal;
use super::{SetSnapshot, job};
use crate::api::{CheckOutcome, CheckRun, Finding, Moment, NodeName, NodeStatus, Revision, StaticPodSet, When, Window};
use crate::manifest::Invalid;

/// A Job costs more than one of our own pods, so its back-off starts this many steps further on.
const HEAD_START: u32 = 3;

/// Whether the node is a canary, or the revision needs none.
pub(super) fn may_pass_canary(set: &StaticPodSet, node: &NodeName, revision: Option<Revision>) -> Result<(), Blocker> {
    let rollout = &set.spec.rollout;
    let is_free = rollout.canary.is_empty()
        || rollout.canary.contains(node)
        || revision <= set.status().progress.stable_revision
        || revision == rollout.promoted_revision;
    if is_free { Ok(()) } else { Err(Blocker::Canary) }
}

/// Whether no canary has the revision, and one cannot get it until a broken pod is repaired. Such a pod then does not
/// wait for the canary in turn.
pub(super) fn is_canary_starved(seen: &SetSnapshot, revision: Revision) -> bool {
    let (rollout, status) = (&seen.set.spec.rollout, seen.set.status());
    let canaries = || status.members().filter(|entry| rollout.canary.contains(&entry.node_name));
    let has_begun =
        |entry: &NodeStatus| entry.installation.is_claimed() || entry.installation.current_revision == Some(revision);
    let is_up = |entry: &NodeStatus| entry.membership.node_ready == Some(true) && !is_down(seen, entry);
    status.progress.next_window.is_none()
        && !canaries().any(has_begun)
        && canaries().any(|entry| is_up(entry) && !rollout.skip_nodes.contains(&entry.node_name))
        && status.members().filter(|entry| is_up(entry)).count() <= seen.set.floor(status.members().count())
}

/// As far as the API shows. Only its node can confirm it.
pub(super) fn is_down(seen: &SetSnapshot, entry: &NodeStatus) -> bool {
    let mirror = || seen.mirror_on(&entry.node_name).map(|pod| pod.ready);
    let guard = entry.guarding.guard.as_ref().filter(|_| is_guarded(&seen.set));
    guard.and_then(|guard| guard.ready).or_else(mirror) != Some(true)
}

/// For a staged node. Only the node's own finding makes a pod broken.
pub(super) fn is_in_window(member: &Member) -> Result<(), Blocker> {
    let (set, rollout) = (&member.seen.set, &member.seen.set.spec.rollout);
    let has_to_wait = match member.goal.as_ref().and_then(Goal::target) {
        None => !set.leaves_pods() && member.mirror.is_some_and(|mirror| mirror.ready),
        Some(target) => {
            // The field stays in the spec, and must not hurry a renewal or a repair months later.
            let is_hurried = rollout.immediate_revision == Some(target.revision)
                && Some(target.revision) > set.status().progress.stable_revision
                && member.installation.current_revision != Some(target.revision);
            member.state().finding() == Some(Finding::Serving) && !is_hurried
        }
    };
    match Window::next(if has_to_wait { &rollout.windows } else { &[] }, member.seen.now) {
        Ok(opening) => opening.map_or(Ok(()), |opening| Err(Blocker::Window(opening))),
        Err(_) => Err(Blocker::InvalidControl),
    }
}

/// What keeps a check's template from giving a Job for the node.
pub(super) fn unusable_check(member: &Member) -> Option<Invalid> {
    let (set, node) = (&member.seen.set, member.node?);
    When::BOTH.into_iter().find_map(|when| {
        let Invalid { field, problem } =
            job::build(set, set.spec.rollout.checks.get(when)?, "", node, Revision(1)).err()?;
        Some(Invalid::new(format!("spec.rollout.checks.{when}{field}"), problem))
    })
}

pub(super) fn retry_at(run: &CheckRun) -> Moment {
    run.time + backoff(run.count.saturating_add(HEAD_START))
}

/// For a staged node that nothing else holds back. A broken pod may be the scheduler that the Job would need.
pub(super) fn has_passed_check(member: &Member, members: &[Member]) -> Result<(), Blocker> {
    let (rollout, finding) = (&member.seen.set.spec.rollout, member.state().finding());
    let is_change = matches!(&member.goal, Some(Goal::Install(target)) if member.installation.current_hash.as_ref() != Some(&target.hash));
    if !is_change || member.is_claimed() || !matches!(finding, Some(Finding::Serving | Finding::Empty)) {
        return Ok(());
    }
    if unusable_check(member).is_some() {
        return Err(Blocker::InvalidControl);
    }
    match member.installation.open_check(When::Before) {
        _ if rollout.checks.get(When::Before).is_none() => Ok(()),
        Some(run) if run.outcome == CheckOutcome::Passed => Ok(()),
        Some(run) if run.outcome == CheckOutcome::Running => Err(Blocker::Check(When::Before, run.job.clone())),
        Some(run) if member.seen.now < retry_at(run) => Err(Blocker::CheckFailed(run.job.clone())),
        _ if finding == Some(Finding::Empty) => Err(Blocker::Unchecked),
        _ => {
            // Or the next node's check would run before this one's swap, and speak of a cluster that has changed since.
            let ahead = members.iter().filter(|other| other.name() != member.name() && has_turn(other)).count();
            Err(if ahead < rollout.allowance(members.len()) { Blocker::Unchecked } else { Blocker::Turn })
        }
    }
}

fn has_turn(member: &Member) -> bool {
    let is_going_on =
        matches!(member.blocker, None | Some(Blocker::SignsOfLife(_))) && member.state().setback().is_none();
    match member.installation.open_check(When::Before).map(|run| run.outcome) {
        Some(CheckOutcome::Running) => true,
        Some(CheckOutcome::Passed) => is_going_on,
        Some(CheckOutcome::Failed) | None => member.is_claimed(),
    }
}
