//! Where the checks come in a node's update, and what their outcomes mean for it.
//!
//! `before` is the last thing that a staged node waits for. `after` holds back the node's report of a healthy swap, so
//! the node stays claimed, and nothing takes it for updated, until that has passed.

use super::machine::{Event, apply};
use super::{Member, Plan, reports};
use crate::api::{CheckOutcome, CheckRun, ManagementState, Revision, When};
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::budget::Peers;
use crate::kinds::static_pod_set::job;
use crate::kinds::static_pod_set::objects::fresh_id;
use crate::kinds::static_pod_set::state::{Goal, State};
use crate::protocol::{Failure, Outcome, Permit, Rejection, Report, Standing};

fn begin(member: &mut Member, when: When, revision: Revision, attempt: &str) {
    let (set, node) = (&member.seen.set, member.name());
    let earlier = member.installation.check(when).filter(|run| run.attempt.as_deref() == Some(attempt));
    let run = CheckRun {
        job: job::name(set, when, node, &fresh_id(set, node)),
        revision,
        attempt: Some(attempt.into()),
        outcome: CheckOutcome::Running,
        time: member.seen.now,
        count: earlier.map_or(1, |run| run.count.saturating_add(1)),
        undoing: false,
        // They stay in view while it is run again.
        message: earlier.map(|run| run.message.clone()).unwrap_or_default(),
        log: earlier.map(|run| run.log.clone()).unwrap_or_default(),
    };
    *member.installation.check_mut(when) = Some(run);
}

/// For a node that waits for nothing else.
pub(super) fn begin_before(member: &mut Member) {
    if let Some(target) = member.goal.as_ref().and_then(Goal::target).cloned() {
        begin(member, When::Before, target.revision, target.hash.as_str());
    }
}

/// Ends the runs whose attempt is over. The next attempt has its own.
pub(super) fn lapse(member: &mut Member) {
    let wanted = member.state().work().and_then(|work| work.goal.target()).map(|target| target.hash.to_string());
    let is_swapping = member.is_swapping();
    if let Some(run) = &mut member.installation.before_check {
        run.attempt.take_if(|attempt| Some(&*attempt) != wanted.as_ref());
    }
    if let Some(run) = &mut member.installation.after_check {
        run.attempt.take_if(|_| !is_swapping);
    }
}

/// Whether a member's report has to wait for its `after` check, or has been overruled by that.
pub(super) fn holds_back(members: &mut [Member], index: usize, report: &Report, plan: &mut Plan) -> bool {
    let member = &mut members[index];
    let (set, installation) = (&member.seen.set, &member.installation);
    let Some((target, token)) = report.proven.as_ref().zip(report.proven_by.as_ref()) else { return false };
    let is_new = installation.current_hash.as_ref() != Some(&target.hash) || installation.is_stranded();
    let is_due = set.spec.rollout.checks.get(When::After).is_some()
        && set.spec.management_state != ManagementState::Removed
        && member.is_swapping()
        && report.standing == Some(Standing::Settled(target.hash.clone()))
        && is_new
        // The first of an encryption key's two passes is not the revision yet.
        && !report.primed;
    if !is_due {
        return false;
    }
    let run = installation.after_check.as_ref().filter(|run| run.attempt.as_deref() == Some(token.as_str()));
    match run.map(|run| run.outcome) {
        Some(CheckOutcome::Passed) => return false,
        Some(CheckOutcome::Failed) => return undo(members, index, (target.revision, &report.outcome), plan),
        Some(CheckOutcome::Running) => {}
        None => begin(member, When::After, target.revision, token.as_str()),
    }
    member.blocker = member.installation.after_check.as_ref().map(|run| Blocker::Check(When::After, run.job.clone()));
    true
}

/// Unlike any other fallback, this one stops a pod that serves, and a peer may have gone since the swap.
fn undo(members: &mut [Member], index: usize, (revision, outcome): (Revision, &Outcome), plan: &mut Plan) -> bool {
    let (seen, name) = (members[index].seen, members[index].name());
    let set = &seen.set;
    plan.set.halted_revision = plan.set.halted_revision.max(Some(revision));
    // A first install has nothing to fall back to, so its pod goes on.
    let needed = if members[index].installation.current_hash.is_some() { set.floor(members.len()) } else { 0 };
    let peers = Peers::without(name, members, needed).map(|peers| (needed > 0).then(|| peers.check(seen)));
    let member = &mut members[index];
    let has_declined = is_undoing(member) && matches!(outcome, Outcome::PeersSilent(_) | Outcome::Refused { .. });
    let is_superseded = set.status().publication.latest_available_revision != Some(revision);
    match peers {
        _ if set.management_state() == ManagementState::Unmanaged => {}
        // The newer revision may be what brings the peers back, and they would wait for this node's claim.
        _ if is_superseded && (has_declined || peers.is_err()) => return false,
        // The node has looked for itself, and will not. It keeps its claim, and is told again.
        Ok(_) if has_declined => reports::end_phase(member, reports::answer(outcome.clone()), None, plan),
        Ok(peers) => {
            if let Some(check) = peers {
                plan.confirm(check);
            }
            member.installation.after_check.iter_mut().for_each(|run| run.undoing = true);
            // Staging is what carries the order.
            apply(member, Event::Cancel);
        }
        Err(shortfall) => member.blocker = Some(Blocker::Undo(shortfall)),
    }
    true
}

pub(super) fn is_undoing(member: &Member) -> bool {
    member.installation.open_check(When::After).is_some_and(|run| run.undoing)
}

/// What a stage pod is to tell the node, while it has a swap to undo.
pub(super) fn rejection(member: &Member, permit: impl FnOnce() -> Permit) -> Option<Rejection> {
    let run = member.installation.after_check.as_ref().filter(|run| run.undoing)?;
    let (token, cause) = (run.attempt.as_deref()?.into(), failure(When::After, run));
    Some(Rejection { token, cause, permit: permit(), etcd: member.seen.set.spec.etcd })
}

fn failure(when: When, run: &CheckRun) -> String {
    let log = if run.log.is_empty() { String::new() } else { format!("{}:\n{}", Failure::LOG_HEADING, run.log) };
    format!("its {when} check {}{log}", run.message)
}

/// A `before` check that holds the node up, or an `after` check that the node has yet to act on.
pub(super) fn problem(member: &Member) -> Option<String> {
    let is_failing = |(_, run): &(When, &CheckRun)| run.outcome != CheckOutcome::Passed && !run.message.is_empty();
    let mut runs = When::BOTH.into_iter().filter_map(|when| Some((when, member.installation.open_check(when)?)));
    let (when, run) = runs.find(is_failing).filter(|_| *member.state() != State::Idle)?;
    Some(format!("{}: {}", member.name(), failure(when, run)))
}
