//! Recording what node-side pods report.

use super::{Member, Plan};
use crate::api::{FailureOutcome, Installation, Phase, Silence};
use crate::cache::{Ending, Snapshot};
use crate::protocol::{Failure, Outcome, Refusal, Report, Standing};
use crate::reconcilers::objects::fit;
use crate::text;

/// Setbacks that are no refusal by the node.
pub(super) const POD_LOST: &str = "PodLost";
pub(super) const POD_FAILED: &str = "PodFailed";

/// Whether a setback's reason is one that staging finds and only a person can put right.
pub(super) fn is_preflight(reason: &str) -> bool {
    [
        Refusal::ForeignManifest,
        Refusal::Drifted,
        Refusal::DuplicateManifest,
        Refusal::HostPathMissing,
        Refusal::DiskFull,
        Refusal::ImageMissing,
    ]
    .iter()
    .any(|refusal| format!("{refusal:?}") == reason)
}

pub(super) fn absorb(seen: &Snapshot, members: &mut [Member], plan: &mut Plan) {
    let has_failed_it = |installation: &Installation, plan: &Plan| {
        installation.last_failed_revision.is_some() && installation.last_failed_revision == plan.set.halted_revision
    };
    let mut has_recovered = false;
    for member in members.iter_mut().filter(|member| member.node.is_some()) {
        if let Some(ending) = member.pod().and_then(|pod| pod.ending.as_ref()) {
            let was_failing = has_failed_it(&member.now, plan);
            end_step(seen, member, ending, plan);
            has_recovered |= was_failing
                && !has_failed_it(&member.now, plan)
                && member.now.current_revision == plan.set.halted_revision;
        } else if member.is_node_ready() && member.pod().is_some_and(|pod| plan.never_starts(pod)) {
            retry(member, POD_LOST, "the kubelet did not start a pod; check its log if this recurs", plan);
        }
    }
    // Health after a missed deadline counts.
    if has_recovered && !members.iter().any(|member| has_failed_it(&member.now, plan)) {
        plan.set.halted_revision = None;
    }
}

fn end_step(seen: &Snapshot, member: &mut Member, ending: &Ending, plan: &mut Plan) {
    if member.now.phase() == Some(Phase::Pulling) && ending.succeeded {
        return member.enter(Phase::Staging);
    }
    let Ok(report) = Report::decode(&ending.message) else {
        return retry(
            member,
            POD_LOST,
            &format!("a pod ended without a report: {}", text::clip(&ending.message, 300)),
            plan,
        );
    };
    let has_failed =
        report.failure.as_ref().is_some_and(|failure| record_failure(seen, member, failure, &report, plan));
    record_standing(seen, member, &report);

    let name = member.name();
    let Some(attempt) = &mut member.now.attempt else { return };
    match report.outcome {
        Outcome::Staged { token, finding } => {
            (attempt.token, attempt.finding) = (Some(token), Some(finding));
            attempt.setback.take_if(|setback| is_preflight(&setback.reason));
            member.enter(Phase::Staged);
        }
        Outcome::NeedsImages(images) => {
            plan.event("PullingImages", &format!("{name}: pulling {}", images.join(", ")));
            attempt.images = images;
            member.enter(Phase::Pulling);
        }
        Outcome::PeersSilent(peers) => {
            let message = if peers.is_empty() {
                "too few peers were available just before the swap".to_owned()
            } else {
                format!("too few peers answered just before the swap (silent: {})", text::list(&peers, ", ", 3))
            };
            attempt.silent_peers.retain(|peer| !peers.contains(peer));
            attempt.silent_peers.extend(peers);
            let count = attempt.silence.map_or(1, |before| before.count.saturating_add(1));
            attempt.silence = Some(Silence { count, time: seen.now });
            retry(member, "PeersSilent", &message, plan);
        }
        Outcome::Refused { reason, message } => {
            // It may be a live volume that someone has deleted.
            member.now.live_serial.take_if(|_| reason == Refusal::HostPathMissing);
            retry(member, &format!("{reason:?}"), &message, plan);
        }
        Outcome::Audited(_) => retry(member, POD_LOST, "a pod gave another's report", plan),
        Outcome::Error(message) => retry(member, POD_FAILED, &message, plan),
        Outcome::Concluded if member.now.is_claimed() => {
            retry(member, POD_LOST, "the node has not given its verdict", plan)
        }
        Outcome::Concluded => conclude(seen, member, &report, has_failed, plan),
    }
}

fn retry(member: &mut Member, reason: &str, message: &str, plan: &mut Plan) {
    if member.set_back(reason, &text::printable(message)) {
        plan.warning("NodeSetBack", &format!("{}: {message}", member.name()));
    }
    if let Some(attempt) = &mut member.now.attempt {
        attempt.images.clear();
    }
    member.enter(Phase::Waiting);
}

/// Returns whether the failure is news.
fn record_failure(seen: &Snapshot, member: &mut Member, failure: &Failure, report: &Report, plan: &mut Plan) -> bool {
    // An earlier set's failure matters only while its manifest is still there, and its number means nothing now.
    let revision = (failure.set_uid == seen.set.uid()).then_some(failure.target.revision);
    let now = &mut member.now;
    if now.last_failed_token.as_ref() == Some(&failure.token)
        || (revision.is_none() && report.standing != Some(Standing::Stranded))
    {
        return false;
    }
    let repeats = now.last_failed_count.filter(|_| now.last_failed_hash.as_ref() == Some(&failure.target.hash));
    now.last_failed_count = Some(repeats.unwrap_or(0).saturating_add(1));
    now.last_failed_revision = revision;
    now.last_failed_hash = Some(failure.target.hash.clone());
    now.last_failed_token = Some(failure.token.clone());
    now.last_failed_time = Some(seen.now.whole_seconds());
    now.last_failed_reason = Some(failure.outcome);
    now.last_failed_message = Some(fit(&seen.set, &text::printable(&failure.message)));
    plan.set.halted_revision = plan.set.halted_revision.max(revision);
    let message = format!("revision {} failed on {}. {}", failure.target.revision, member.name(), failure.message);
    plan.warning("RevisionFailed", &message);
    true
}

fn record_standing(seen: &Snapshot, member: &mut Member, report: &Report) {
    let Some(standing) = &report.standing else { return };
    if *standing == Standing::InFlight {
        return member.claim();
    }
    if member.now.is_claimed() {
        member.now.settled_time = Some(seen.now);
    }
    member.release();
    member.now.adopted = report.adopted;
    let now = &mut member.now;
    match standing {
        Standing::Settled(hash) if now.current_hash.as_ref() != Some(hash) => {
            now.current_hash = Some(hash.clone());
            now.current_revision =
                report.proven.as_ref().filter(|proven| proven.hash == *hash).map(|proven| proven.revision);
            now.settled_time = Some(seen.now);
        }
        Standing::Empty => (now.current_revision, now.current_hash) = (None, None),
        _ => {}
    }
    match standing {
        Standing::Settled(_) | Standing::Empty if now.is_stranded() => forget_failure(now),
        // It can only have been forgotten while the manifest was away.
        Standing::Stranded if !now.is_stranded() => {
            now.last_failed_reason = Some(FailureOutcome::LeftInPlace);
            now.last_failed_hash = report.failure.as_ref().map(|failure| failure.target.hash.clone());
        }
        _ => {}
    }
}

fn conclude(seen: &Snapshot, member: &mut Member, report: &Report, has_failed: bool, plan: &mut Plan) {
    let Some(attempt) = member.now.attempt.take() else { return };
    member.now.settled_time = Some(seen.now);
    // The drift that this attempt was for may be in a live volume.
    member.now.live_serial.take_if(|_| member.entry.guarding.drift.is_some());
    let name = member.name();
    match (attempt.revision, attempt.hash) {
        (Some(revision), Some(hash)) if report.standing == Some(Standing::Settled(hash.clone())) && !has_failed => {
            member.now.current_revision = Some(revision);
            forget_failure(&mut member.now);
            plan.event("NodeUpdated", &format!("{name} runs revision {revision}"));
        }
        (_, None) => {
            member.now = Installation { removed: true, settled_time: Some(seen.now), ..Installation::default() };
            plan.event("StaticPodRemoved", &format!("{name}: the static pod and its files are gone"));
        }
        _ => {}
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
