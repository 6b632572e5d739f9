//! Recording what node-side pods report.

use super::machine::{Event, PodResult, apply};
use super::{Member, Plan, checks, etcd};
use crate::api::{FailureOutcome, Installation, NodeName, Refusal, SetbackReason};
use crate::kinds::static_pod_set::ending::LONGEST_QUOTE;
use crate::kinds::static_pod_set::objects::fit;
use crate::kinds::static_pod_set::state::{Goal, State, Ticket, Work};
use crate::kinds::static_pod_set::{Ending, SetSnapshot, owner};
use crate::protocol::{Failure, Outcome, Report, Standing};
use crate::text;

/// Returns the failures that are news.
pub(super) fn absorb<'a>(
    seen: &SetSnapshot,
    members: &mut [Member<'a>],
    plan: &mut Plan,
) -> Vec<(&'a NodeName, Failure)> {
    let has_failed_it = |member: &Member, plan: &Plan| {
        plan.set.halted_revision.is_some() && member.installation.last_failed_revision == plan.set.halted_revision
    };
    let (mut failures, mut has_recovered) = (Vec::new(), false);
    for index in 0..members.len() {
        let Some(pod) = members[index].pod().filter(|_| members[index].node.is_some()) else { continue };
        let report = pod.ending.as_ref().and_then(|ending| Report::decode(&ending.message).ok());
        if report.is_some_and(|report| checks::holds_back(members, index, &report, plan)) {
            continue;
        }
        let member = &mut members[index];
        if let Some(ending) = &pod.ending {
            let was_failing = has_failed_it(member, plan);
            failures.extend(hear(seen, member, ending, plan).map(|failure| (member.name(), failure)));
            has_recovered |= was_failing
                && !has_failed_it(member, plan)
                && member.installation.current_revision == plan.set.halted_revision;
        } else if member.is_node_ready() && pod.never_starts(plan) {
            end_phase(member, lost("the kubelet did not start a pod; check its log if this recurs"), None, plan);
        }
    }
    // Health after a missed deadline counts.
    if has_recovered && !members.iter().any(|member| has_failed_it(member, plan)) {
        plan.set.halted_revision = None;
    }
    failures
}

/// Returns the failure that the pod tells of, if that is news.
fn hear(seen: &SetSnapshot, member: &mut Member, ending: &Ending, plan: &mut Plan) -> Option<Failure> {
    let is_trial = matches!(member.state(), State::Pulling { work, .. } if work.trial.is_some());
    if let Some(refusal) = refusal(ending, is_trial) {
        end_phase(member, refusal, None, plan);
        return None;
    }
    // A trial's containers have been admitted and made, however they fare under terms that were meant for others.
    if matches!(member.state(), State::Pulling { .. }) && (ending.succeeded || is_trial) {
        end_phase(member, PodResult::Pulled, None, plan);
        return None;
    }
    let Ok(report) = Report::decode(&ending.message) else {
        let message = format!("a pod ended without a report: {}", text::clip(&ending.message, LONGEST_QUOTE));
        end_phase(member, lost(&message), None, plan);
        return None;
    };
    let failure = report.failure.clone().filter(|failure| record_failure(seen, member, failure, &report, plan));
    record_standing(seen, member, &report);
    if matches!(member.state(), State::Committing { .. }) && report.outcome == Outcome::Concluded {
        record_caveat(member, report.caveat.as_deref(), plan);
    }
    if let Some(told) = &report.etcd {
        etcd::hear(member, told, plan);
    }
    // It may be a live volume that someone has deleted.
    let lacks_path = matches!(report.outcome, Outcome::Refused { reason: Refusal::HostPathMissing, .. });
    member.installation.live_serial.take_if(|_| lacks_path);

    let Work { goal, since, .. } = member.state().work()?.clone();
    member.installation.last_renewal = member.installation.last_renewal.max(report.renewed);
    if report.agreement.is_some() {
        member.installation.agreement.clone_from(&report.agreement);
    }
    end_phase(member, answer(report.outcome), report.standing.clone(), plan);
    if *member.state() == State::Idle {
        let checked = || owner::checked(&member.installation, member.mirror, since);
        member.installation.checked = owner::has_owner(&seen.set).then(checked);
        conclude(seen, member, goal, report.standing.as_ref().filter(|_| failure.is_none()), plan);
    }
    failure
}

/// What it means for the update that the kubelet has rejected one of our pods, if more than a lost pod.
fn refusal(ending: &Ending, is_trial: bool) -> Option<PodResult> {
    let (reason, message) = match ending.rejection.as_deref()? {
        "OutOfpods" => (Refusal::NoPodSlot, Refusal::NO_SLOT.into()),
        _ if !is_trial => return None,
        "Evicted" => {
            let problem = "the kubelet cannot tell whether the new pod's requests fit until its pressure ends";
            (Refusal::NotAdmissible, format!("{problem} ({}); free what the node is short of", ending.message))
        }
        reason if reason.starts_with("OutOf") => {
            let fix = "lower its requests, or make room on the node";
            let problem = "the kubelet has no room for what the new pod requests beyond the old";
            (Refusal::NotAdmissible, format!("{problem} ({reason}: {}); {fix}", ending.message))
        }
        reason => {
            (Refusal::NotAdmissible, format!("the kubelet would refuse the new pod ({reason}: {})", ending.message))
        }
    };
    Some(PodResult::Failed { reason: SetbackReason::Refused(reason), message })
}

pub(super) fn answer(outcome: Outcome) -> PodResult {
    match outcome {
        Outcome::Staged { token, finding, calls_kubelets, holds_address } => {
            PodResult::Staged(Ticket { token, finding, calls_kubelets, holds_address })
        }
        Outcome::NeedsImages(images) => PodResult::NeedsPull { images, trial: None },
        Outcome::NeedsTrial { images, trial } => PodResult::NeedsPull { images, trial: Some(trial.encode()) },
        Outcome::PeersSilent(peers) => {
            let message = if peers.is_empty() {
                "too few peers were available just before the swap".to_owned()
            } else {
                format!("too few peers answered just before the swap (silent: {})", text::list(&peers, ", ", 3))
            };
            PodResult::PeersSilent { peers, message }
        }
        Outcome::Refused { reason, message } => PodResult::Failed { reason: SetbackReason::Refused(reason), message },
        Outcome::Audited(_) | Outcome::Checked(_) => lost("a pod gave another's report"),
        Outcome::Error(message) => PodResult::Failed { reason: SetbackReason::PodFailed, message },
        Outcome::Concluded => PodResult::Concluded,
    }
}

fn lost(message: &str) -> PodResult {
    PodResult::Failed { reason: SetbackReason::PodLost, message: message.into() }
}

pub(super) fn end_phase(member: &mut Member, mut answer: PodResult, standing: Option<Standing>, plan: &mut Plan) {
    // An event has room for the whole of a message that the entry may not.
    let mut whole = None;
    if let PodResult::Failed { message, .. } | PodResult::PeersSilent { message, .. } = &mut answer {
        whole = Some(std::mem::replace(message, fit(&member.seen.set, &text::printable(message))));
    }
    let (name, before) = (member.name(), member.state().setback().map(|setback| setback.reason.clone()));
    apply(member, Event::Ended { answer, standing });
    match (member.state(), member.state().setback()) {
        (State::Pulling { work, .. }, _) if !work.images.is_empty() => {
            plan.event("PullingImages", &format!("{name}: pulling {}", work.images.join(", ")));
        }
        (State::Waiting { .. }, Some(setback)) if before.as_ref() == Some(&setback.reason) => {}
        (State::Waiting { .. }, Some(_)) if owner::is_with_kubeadm(&member.installation) => {
            plan.event("KubeadmAtWork", &format!("{name}: waiting for kubeadm to finish"));
        }
        (State::Waiting { .. }, Some(setback)) => {
            plan.warning("NodeSetBack", &format!("{name}: {}", whole.as_ref().unwrap_or(&setback.message)));
        }
        _ => {}
    }
}

/// Whether the failed revision is the one that has its number now. Numbers are used again when a set is created anew,
/// and when etcd is restored. The status then knows of no swap that could have failed.
fn is_of_this_history(seen: &SetSnapshot, member: &Member, Failure { set_uid, target, .. }: &Failure) -> bool {
    let desire = &member.entry.desire;
    let is_desired =
        (desire.desired_revision, desire.desired_hash.as_ref()) == (Some(target.revision), Some(&target.hash));
    let is_known = Some(target.revision) <= seen.set.status().publication.latest_available_revision;
    *set_uid == seen.set.uid() && (is_desired || (member.is_swapping() && is_known))
}

/// Returns whether the failure is news.
fn record_failure(
    seen: &SetSnapshot,
    member: &mut Member,
    failure: &Failure,
    report: &Report,
    plan: &mut Plan,
) -> bool {
    // Any other failure matters only while its manifest is still there, and its number means nothing now.
    let revision = is_of_this_history(seen, member, failure).then_some(failure.target.revision);
    let installation = &mut member.installation;
    if installation.last_failed_token.as_ref() == Some(&failure.token) {
        return false;
    }
    if revision.is_none() && report.standing != Some(Standing::Stranded) {
        // Or a later report, in mid-swap, would pass it off as that swap's.
        installation.last_failed_token = Some(failure.token.clone());
        return false;
    }
    let repeats =
        installation.last_failed_count.filter(|_| installation.last_failed_hash.as_ref() == Some(&failure.target.hash));
    installation.last_failed_count = Some(repeats.unwrap_or(0).saturating_add(1));
    installation.last_failed_revision = revision;
    installation.last_failed_hash = Some(failure.target.hash.clone());
    installation.last_failed_token = Some(failure.token.clone());
    installation.last_failed_time = Some(seen.now.whole_seconds());
    installation.last_failed_reason = Some(failure.outcome);
    installation.last_failed_message = Some(fit(&seen.set, &text::printable(&failure.message)));
    plan.set.halted_revision = plan.set.halted_revision.max(revision);
    let message = format!("revision {} failed on {}. {}", failure.target.revision, member.name(), failure.message);
    plan.warning("RevisionFailed", &message);
    true
}

fn record_caveat(member: &mut Member, caveat: Option<&str>, plan: &mut Plan) {
    member.installation.last_swap_caveat = caveat.map(|caveat| fit(&member.seen.set, &text::printable(caveat)));
    if let Some(caveat) = caveat {
        plan.warning("SwapUnprotected", &format!("{}: the swap had {caveat}", member.name()));
    }
}

fn record_standing(seen: &SetSnapshot, member: &mut Member, report: &Report) {
    let Some(standing) = report.standing.as_ref().filter(|standing| **standing != Standing::InFlight) else { return };
    let installation = &mut member.installation;
    if installation.is_claimed() {
        installation.settled_time = Some(seen.now);
    }
    // An edit may be undone on the node, and no report would then say that the file is the adopted one again.
    if *standing != Standing::Foreign {
        installation.adopted = report.adopted;
        installation.primed = report.primed;
    }
    if *standing != Standing::Foreign && !report.primed {
        installation.shared_files.clone_from(&report.shared);
    }
    match standing {
        // It has the revision only after the second pass.
        Standing::Settled(hash) if report.primed => installation.current_hash = Some(hash.clone()),
        Standing::Settled(hash) if installation.current_hash.as_ref() != Some(hash) => {
            installation.current_hash = Some(hash.clone());
            installation.current_revision =
                report.proven.as_ref().filter(|proven| proven.hash == *hash).map(|proven| proven.revision);
            installation.settled_time = Some(seen.now);
        }
        Standing::Empty => (installation.current_revision, installation.current_hash) = (None, None),
        _ => {}
    }
    match standing {
        Standing::Settled(_) | Standing::Empty if installation.is_stranded() => forget_failure(installation),
        // It can only have been forgotten while the manifest was away.
        Standing::Stranded if !installation.is_stranded() => {
            installation.last_failed_reason = Some(FailureOutcome::LeftInPlace);
            installation.last_failed_hash = report.failure.as_ref().map(|failure| failure.target.hash.clone());
        }
        _ => {}
    }
}

/// `standing` is `None` if the node has just told of a failure.
fn conclude(seen: &SetSnapshot, member: &mut Member, goal: Goal, standing: Option<&Standing>, plan: &mut Plan) {
    let (name, installation) = (member.name(), &mut member.installation);
    installation.settled_time = Some(seen.now);
    // The drift that this attempt was for may be in a live volume.
    installation.live_serial.take_if(|_| member.entry.guarding.drift.is_some());
    match (goal, standing) {
        (Goal::Install(target) | Goal::Restore(target), Some(Standing::Settled(hash))) if *hash == target.hash => {
            installation.current_revision = Some(target.revision);
            forget_failure(installation);
            plan.event("NodeUpdated", &format!("{name} runs revision {}", target.revision));
        }
        (Goal::Install(_) | Goal::Restore(_), _) => {}
        (Goal::Remove, _) => {
            *installation = Installation { removed: true, settled_time: Some(seen.now), ..Installation::default() };
            plan.event("StaticPodRemoved", &format!("{name}: {}", Standing::after_removal(standing)));
        }
    }
}

/// The token stays, so that a node which still remembers the failure does not report it anew.
fn forget_failure(installation: &mut Installation) {
    installation.last_failed_revision = None;
    installation.last_failed_hash = None;
    installation.last_failed_time = None;
    installation.last_failed_count = None;
    installation.last_failed_reason = None;
    installation.last_failed_message = None;
}
