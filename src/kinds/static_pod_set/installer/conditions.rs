//! What the installer says about the present.

use std::time::Duration;

use super::{Member, Plan, checks, etcd, pods, progress};
use crate::api::conditions::{
    AS_EXPECTED, FALLBACK_DEGRADED, INSTALLER_CONTROLLER_DEGRADED, NODE_INSTALLER_DEGRADED, NODE_INSTALLER_PROGRESSING,
    NODE_INSTALLER_UPGRADEABLE, REPAIRING, SKIPPED, STATIC_PODS_AVAILABLE, STATIC_PODS_DEGRADED, urgent,
};
use crate::api::{
    ConditionStatus, FailureOutcome, ManagementState, Prerequisite, Revision, SetbackReason, When, Window,
};
use crate::kinds::static_pod_set::SetSnapshot;
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::controls::{may_pass_canary, unusable_check};
use crate::kinds::static_pod_set::state::{Goal, State, Work};
use crate::text;

/// A verdict comes before the new pod's mirror and guard are Ready.
const SETTLING: Duration = Duration::from_secs(30);
/// What a node-side pod may take beyond the rollout's own deadlines.
const POD_PATIENCE: Duration = Duration::from_mins(3);
/// Losing a pod now and then is normal.
const LOSSES_WORTH_TELLING: u32 = 3;

type Problems = Vec<(&'static str, String)>;

/// For a namespace that the operator cannot see into.
pub(super) fn blind(plan: &mut Plan) {
    for kind in [NODE_INSTALLER_PROGRESSING, NODE_INSTALLER_UPGRADEABLE, STATIC_PODS_AVAILABLE] {
        plan.condition(kind, ConditionStatus::Unknown, urgent::FORBIDDEN, "the operator cannot see the set's pods");
    }
    for kind in [INSTALLER_CONTROLLER_DEGRADED, NODE_INSTALLER_DEGRADED, STATIC_PODS_DEGRADED, FALLBACK_DEGRADED] {
        plan.problems(kind, &[]);
    }
}

pub(super) fn report(seen: &SetSnapshot, members: &[Member], plan: &mut Plan) {
    // A deleted Node's entry is about to go, and is nobody's problem.
    let members: Vec<&Member> = members.iter().filter(|member| member.node.is_some()).collect();
    plan.problems(INSTALLER_CONTROLLER_DEGRADED, &[]);
    available(seen, &members, plan);
    progress::report(seen, &members, plan);

    let mut stuck: Problems = members.iter().filter_map(|member| stuck(member, plan)).collect();
    stuck.extend(etcd::silence(seen, plan));
    stuck.extend(invalid_controls(seen, &members));
    stuck.sort_by_key(|(reason, _)| !urgent::ALL.contains(reason));
    plan.problems(NODE_INSTALLER_DEGRADED, &stuck);
    let is_removed = seen.set.management_state() == ManagementState::Removed;
    let unready: Problems = members.iter().filter(|_| !is_removed).filter_map(|member| unready(member, plan)).collect();
    plan.problems(STATIC_PODS_DEGRADED, &unready);
    let failures = if is_removed { Vec::new() } else { failures(&members, plan) };
    plan.problems(FALLBACK_DEGRADED, &failures);
}

fn available(seen: &SetSnapshot, members: &[&Member], plan: &mut Plan) {
    // The guard's check is the stricter, but a new guard has not made it yet.
    let is_up = |member: &&&Member| {
        // Its own node has found it healthy.
        if matches!(member.blocker, Some(Blocker::Check(When::After, _) | Blocker::Undo(_))) {
            return member.is_node_ready() && member.mirror.is_some_and(|mirror| mirror.ready);
        }
        member.is_node_ready()
            && !member.is_swapping()
            && (member.looks_up()
                || (member.ready_mirror().is_some()
                    && member
                        .guard
                        .is_some_and(|guard| guard.ending.is_some() || !plan.is_due(guard.created + SETTLING))))
    };
    let (up, needed) = (members.iter().filter(is_up).count(), seen.set.min_available().max(1));
    if up >= needed {
        return plan.condition(
            STATIC_PODS_AVAILABLE,
            true,
            AS_EXPECTED,
            &format!("at least {needed} of {} static pods are ready", members.len()),
        );
    }
    let reason = if seen.set.management_state() == ManagementState::Removed { "Removed" } else { "TooFewReady" };
    plan.condition(
        STATIC_PODS_AVAILABLE,
        false,
        reason,
        &format!("{up} of {} static pods are ready; {needed} must be", members.len()),
    );
}

/// What the API server's validation cannot know to be wrong with `spec.rollout`.
fn invalid_controls(seen: &SetSnapshot, members: &[&Member]) -> Problems {
    let (rollout, status) = (&seen.set.spec.rollout, seen.set.status());
    let mut problems: Problems =
        Window::faults(&rollout.windows).map(|it| (urgent::INVALID_INPUT, it.to_string())).collect();
    let mut held =
        members.iter().filter(|member| matches!(member.blocker, Some(Blocker::InvalidControl | Blocker::Check(..))));
    let unusable = held.find_map(|member| Some(format!("{}: {}", member.name(), unusable_check(member)?)));
    problems.extend(unusable.map(|line| (urgent::INVALID_INPUT, line)));
    problems.extend(status.publication.awaited.as_ref().and_then(|awaited| {
        let (reason, fix) = match awaited.reason {
            Prerequisite::Unfinished => return None,
            // Of sets that are applied together, it may be the next.
            Prerequisite::Missing => ("MissingSet", "create it, or take it out of that list"),
            Prerequisite::Cycle => (urgent::INVALID_INPUT, "take one of them out"),
        };
        Some((reason, format!("spec.rollout.after names {awaited}; {fix}")))
    }));
    let can_go =
        |member: &&Member| rollout.canary.contains(member.name()) && !rollout.skip_nodes.contains(member.name());
    let holds = |member: &&Member| {
        may_pass_canary(&seen.set, member.name(), status.publication.latest_available_revision).is_err()
    };
    if members.iter().any(holds) && !members.iter().any(can_go) {
        let names = text::list(&rollout.canary, ", ", 5);
        problems.push((
            urgent::INVALID_INPUT,
            format!("spec.rollout.canary has no member outside skipNodes ({names}); correct it"),
        ));
    }
    problems.retain(|_| seen.set.management_state() != ManagementState::Unmanaged);
    problems
}

/// Work on a node that is not getting anywhere.
fn stuck(member: &Member, plan: &mut Plan) -> Option<(&'static str, String)> {
    let (name, state) = (member.name(), member.state());
    if let Some(failure) = &member.installation.sync_failure {
        return Some(("LiveVolumesFailed", format!("{name}: cannot update the live volumes: {failure}")));
    }
    if let Some(failure) = checks::problem(member) {
        return Some(("CheckFailed", failure));
    }
    if let Some(trouble) = member.pod().filter(|pod| pod.lacks_image).and_then(|pod| pod.trouble.as_ref()) {
        return Some((
            urgent::NODE_REFUSED,
            format!("{name}: {trouble}; correct its name, or make it available to the node"),
        ));
    }
    if let State::Pulling { work: Work { trial: Some(_), .. }, .. } = state
        && let Some(trouble) = member.pod().and_then(|pod| pod.trouble.as_ref())
    {
        return Some((urgent::NODE_REFUSED, format!("{name}: the kubelet would not start the new pod: {trouble}")));
    }
    if let Some(setback) = state.setback().filter(|_| !matches!(state, State::Staged { .. })) {
        let line = format!("{name}: {}", setback.message);
        match &setback.reason {
            reason if reason.needs_person() => return Some((urgent::NODE_REFUSED, line)),
            SetbackReason::PodLost | SetbackReason::PodFailed if setback.count >= LOSSES_WORTH_TELLING => {
                return Some(("InstallerPodFailed", line));
            }
            _ => {}
        }
    }
    let (pod, work) = (member.pod().filter(|pod| pod.ending.is_none())?, state.work()?);
    let due = work.since + POD_PATIENCE;
    let is_overdue = plan.is_due(due)
        && (!matches!(state, State::Committing { .. }) || plan.is_due(due + longest_swap(member, work)));
    is_overdue.then(|| {
        (
            "InstallerPodOverdue",
            format!("{name}: pod {} has not finished since {}; describe it", pod.name, work.since.whole_seconds()),
        )
    })
}

/// A swap that fails has one deadline for the new pod and another for the old, each lengthened by the grace period of
/// the pod that must stop first. A trial and a stand-in have one each before that.
fn longest_swap(member: &Member, work: &Work) -> Duration {
    let grace =
        |revision: Option<Revision>| Some(pods::manifest(member, member.seen.content(revision?)?)?.grace_period());
    let old = grace(member.installation.on_disk().desired_revision);
    let new = grace(work.goal.target().map(|target| target.revision));
    // An adopted manifest is no revision, and an old revision's content may not be at hand.
    let graces = old.or(new).unwrap_or_default().saturating_add(new.unwrap_or_default());
    let deadlines = if pods::rehearses(&member.seen.set) { 4 } else { 2 };
    graces.saturating_add(deadlines * Duration::from_secs(member.seen.set.spec.rollout.deadline_seconds.into()))
}

/// A static pod that should be up, and is not.
fn unready(member: &Member, plan: &mut Plan) -> Option<(&'static str, String)> {
    member.installation.on_disk().desired_hash?;
    let name = member.name();
    let problem = match member.mirror {
        _ if member.is_claimed() || !member.is_node_ready() => return None,
        _ if matches!(member.goal, Some(Goal::Restore(_))) && member.mirror.is_some_and(|mirror| mirror.ready) => {
            return None;
        }
        Some(mirror) if !member.is_expected(mirror) && member.entry.guarding.drift.is_none() => (
            "UnexpectedPod",
            format!(
                "{name}: mirror pod {} is not of the recorded revision; run `static-pod-operator node status` there",
                mirror.name
            ),
        ),
        _ if member.looks_up() => return None,
        // A new guard has not had its first probe yet.
        _ if member.ready_mirror().is_some()
            && member.guard.is_some_and(|guard| !plan.is_due(guard.created + SETTLING)) =>
        {
            return None;
        }
        Some(mirror) => {
            let why = mirror.trouble.as_deref().unwrap_or("it fails its health check");
            ("NotReady", format!("{name}: static pod {} is not ready: {why}", mirror.name))
        }
        None => ("NotReady", format!("{name}: the static pod has no mirror pod; check the kubelet's log")),
    };
    plan.is_due(member.installation.settled_time.unwrap_or_default() + SETTLING).then_some(problem)
}

/// Failures that still matter: an old one is history.
fn failures(members: &[&Member], plan: &Plan) -> Problems {
    let halted = plan.set.halted_revision;
    let mut problems: Problems = Vec::new();
    for member in members {
        let installation = &member.installation;
        let is_still_down =
            installation.last_failed_reason == Some(FailureOutcome::FallbackFailed) && !member.looks_up();
        if (halted.is_some() && installation.last_failed_revision == halted)
            || installation.is_stranded()
            || is_still_down
        {
            let what =
                installation.last_failed_revision.map_or("the pod".into(), |revision| format!("revision {revision}"));
            let message = installation.last_failed_message.as_deref().unwrap_or_default();
            let reason = match () {
                () if member.seen.set.spec.rollout.skip_nodes.contains(member.name()) => SKIPPED,
                // Or the very edit that cures it would count as stalled.
                () if member.entry.is_outdated() => REPAIRING,
                () => urgent::REVISION_FAILED,
            };
            problems.push((reason, format!("{what} failed on {}. {message}", member.name())));
        }
    }
    problems.sort_by_key(|(reason, _)| *reason != urgent::REVISION_FAILED);
    if let Some(halted) = halted {
        let advice = "correct or revert the change, set spec.rollout.pinnedRevision, or change spec.forceRedeploymentReason to try again";
        problems.insert(0, (urgent::REVISION_FAILED, format!("revision {halted} is halted; {advice}")));
    }
    problems
}
