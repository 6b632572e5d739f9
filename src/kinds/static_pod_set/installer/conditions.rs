//! What the installer says about the present.

use std::time::Duration;

use super::member::Want;
use super::reports::{POD_FAILED, POD_LOST, is_preflight};
use super::{Member, Plan, live};
use crate::api::{ConditionStatus, FailureOutcome, ManagementState, Moment, Phase};
use crate::cache::Snapshot;
use crate::protocol::Refusal;
use crate::reconcilers::conditions::{
    AS_EXPECTED, FALLBACK_DEGRADED, INSTALLER_CONTROLLER_DEGRADED, NODE_INSTALLER_DEGRADED, NODE_INSTALLER_PROGRESSING,
    NODE_INSTALLER_UPGRADEABLE, STATIC_PODS_AVAILABLE, STATIC_PODS_DEGRADED, urgent,
};
use crate::reconcilers::objects::fit;
use crate::text;

/// A verdict comes before the new pod's mirror and guard are Ready.
const SETTLING: Duration = Duration::from_secs(30);
/// What a node-side pod may take beyond the rollout's own deadlines.
const POD_PATIENCE: Duration = Duration::from_mins(3);
/// A step that has taken less than this is not named. Each new wording costs three writes, for nothing.
const BRIEF: Duration = Duration::from_secs(8);
/// Losing a pod now and then is normal.
const LOSSES_WORTH_TELLING: u32 = 3;
/// Every node may have one, and the status must fit in one object.
const LONGEST_ACTIVITY: usize = 240;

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

pub(super) fn report(seen: &Snapshot, members: &[Member], plan: &mut Plan) {
    // A deleted Node's entry is about to go, and is nobody's problem.
    let members: Vec<&Member> = members.iter().filter(|member| member.node.is_some()).collect();
    plan.problems(INSTALLER_CONTROLLER_DEGRADED, &[]);
    available(seen, &members, plan);
    progressing(seen, &members, plan);

    let mut stuck: Problems = members.iter().filter_map(|member| stuck(seen, member, plan)).collect();
    stuck.sort_by_key(|(reason, _)| *reason != urgent::NODE_REFUSED);
    plan.problems(NODE_INSTALLER_DEGRADED, &stuck);
    let is_removed = seen.set.spec.management_state == ManagementState::Removed;
    let unready: Problems = members.iter().filter(|_| !is_removed).filter_map(|member| unready(member, plan)).collect();
    plan.problems(STATIC_PODS_DEGRADED, &unready);
    let failures = if is_removed { Vec::new() } else { failures(&members, plan) };
    plan.problems(FALLBACK_DEGRADED, &failures);
}

fn available(seen: &Snapshot, members: &[&Member], plan: &mut Plan) {
    // The guard's check is the stricter, but a new guard has not made it yet.
    let is_up = |member: &&&Member| {
        member.is_node_ready()
            && !member.now.is_swapping()
            && (member.ready_guard().is_some()
                || (member.ready_mirror().is_some()
                    && member.guard.is_none_or(|guard| {
                        guard.ending.is_some() || guard.terminating || !plan.is_due(guard.created + SETTLING)
                    })))
    };
    let (up, needed) = (members.iter().filter(is_up).count(), seen.set.spec.rollout.min_available.unwrap_or(1).max(1));
    if up >= needed {
        return plan.condition(
            STATIC_PODS_AVAILABLE,
            true,
            AS_EXPECTED,
            &format!("at least {needed} of {} static pods are ready", members.len()),
        );
    }
    let reason = if seen.set.spec.management_state == ManagementState::Removed { "Removed" } else { "TooFewReady" };
    plan.condition(
        STATIC_PODS_AVAILABLE,
        false,
        reason,
        &format!("{up} of {} static pods are ready; {needed} must be", members.len()),
    );
}

fn progressing(seen: &Snapshot, members: &[&Member], plan: &mut Plan) {
    let (spec, status) = (&seen.set.spec, seen.set.status());
    let latest = status.publication.latest_available_revision;
    let is_done = |member: &Member| {
        let now = &member.now;
        latest.is_some()
            && now.current_revision == latest
            && now.current_hash == member.entry.desire.desired_hash
            && !now.is_stranded()
    };
    let behind: Vec<&Member> = members.iter().copied().filter(|member| !is_done(member)).collect();
    let mut active: Vec<&Member> =
        members.iter().copied().filter(|member| member.now.attempt.is_some() || member.want != Want::Nothing).collect();
    active.sort_by_key(|member| (!member.now.is_claimed(), member.now.attempt.is_none()));
    let count = match (spec.management_state, latest) {
        (ManagementState::Removed, _) => {
            format!(
                "removed from {} of {} nodes",
                members.iter().filter(|member| member.now.removed).count(),
                members.len()
            )
        }
        (_, Some(latest)) => {
            format!("{} of {} nodes run revision {latest}", members.len() - behind.len(), members.len())
        }
        (_, None) => "there is no revision yet".into(),
    };
    let assigned = members.iter().filter(|member| member.entry.desire.desired_revision == latest).count();
    let rest = match spec.management_state {
        ManagementState::Unmanaged => Some(("Unmanaged", "no node is touched")),
        // Only a person can give the live volumes their sources.
        ManagementState::Managed if !spec.live_volumes.is_empty() && status.publication.live.is_none() => {
            Some(("Blocked", "see RevisionControllerDegraded"))
        }
        _ if !active.is_empty() => None,
        ManagementState::Removed => Some(("Removed", "")),
        _ if plan.set.halted_revision.is_some() => Some(("Halted", "it failed, and goes to no further node")),
        _ if members.is_empty() => Some(("NoNodes", "")),
        _ if behind.is_empty() => Some(("AllNodesAtLatestRevision", "")),
        _ if spec.rollout.paused => Some(("Paused", "unset spec.rollout.paused to go on")),
        _ if behind.iter().all(|member| member.is_skipped) => {
            Some(("NodesSkipped", "the rest are in spec.rollout.skipNodes"))
        }
        _ if spec.rollout.max_updated.is_some_and(|most| assigned >= most) => {
            Some(("Capped", "raise or unset spec.rollout.maxUpdated to go on"))
        }
        _ if status.publication.blocked => Some(("Blocked", "see RevisionControllerDegraded")),
        _ if behind.iter().all(|member| member.now.last_failed_reason.is_some()) => {
            Some(("Halted", "see the nodes' failures"))
        }
        ManagementState::Managed => None,
    };
    let (reason, message) = match rest {
        Some((reason, "")) => (reason, count),
        Some((reason, advice)) => (
            reason,
            format!(
                "{count}; {advice}; not updated: {}",
                text::list(behind.iter().map(|member| member.name()), ", ", 5)
            ),
        ),
        None => ("RollingOut", text::list([count].into_iter().chain(activity(seen, members, &active, plan)), "; ", 6)),
    };
    plan.condition(NODE_INSTALLER_PROGRESSING, rest.is_none(), reason, &message);
    match reason {
        "AllNodesAtLatestRevision" | "Removed" | "NoNodes" => {
            plan.condition(NODE_INSTALLER_UPGRADEABLE, true, AS_EXPECTED, "")
        }
        _ => plan.condition(NODE_INSTALLER_UPGRADEABLE, false, reason, "not every node runs the latest revision"),
    }
}

/// A line for each node that has work to do.
fn activity(seen: &Snapshot, members: &[&Member], active: &[&Member], plan: &mut Plan) -> Vec<String> {
    let is_brief = |since: Option<Moment>, plan: &mut Plan| since.is_some_and(|since| !plan.is_due(since + BRIEF));
    let since = |member: &Member| member.now.attempt.as_ref().map(|attempt| attempt.since);
    let is_moving = is_moving(members.iter().copied(), plan);
    let allowance = seen.set.spec.rollout.allowance(members.len());
    let line = |(place, member): (usize, &&Member)| {
        let is_routine = member.is_node_ready()
            && member.want != Want::Remove
            && member.setback().is_none()
            && trouble(member).is_none()
            && match (member.now.phase(), &member.wait) {
                (Some(Phase::Staging | Phase::Claimed | Phase::Committing), None) => is_brief(since(member), plan),
                (Some(Phase::Staged), _) => is_moving && member.looks_up(),
                _ => false,
            };
        let words = match () {
            () if !is_routine => doing(seen, member),
            () if place < allowance || member.now.is_claimed() => "is being updated".into(),
            () => "waits its turn".into(),
        };
        format!("{} {words}", member.name())
    };
    active.iter().enumerate().map(line).collect()
}

fn trouble<'a>(member: &Member<'a>) -> Option<&'a String> {
    let attempt = member.now.attempt.as_ref()?;
    let new_pod = member.mirror.filter(|mirror| mirror.token == attempt.token);
    new_pod.into_iter().chain(member.pod()).find_map(|pod| pod.trouble.as_ref())
}

/// Whether a swap is under way, or a node that has just finished one is getting its new guard.
fn is_moving<'a>(members: impl Iterator<Item = &'a Member<'a>>, plan: &mut Plan) -> bool {
    let last_move = members.map(|member| match &member.now.attempt {
        _ if !member.now.is_claimed() => member.now.settled_time,
        attempt => attempt.as_ref().map(|attempt| attempt.since).filter(|_| member.wait.is_none()),
    });
    last_move.max().flatten().is_some_and(|since| !plan.is_due(since + BRIEF))
}

/// A condition has room for a few nodes only, so each node's entry says what holds it up. What its phase already
/// says is left out, so that a smooth rollout writes nothing for this.
pub(super) fn note_activities(seen: &Snapshot, members: &mut [Member], is_current: bool, plan: &mut Plan) {
    let has_staged = members.iter().any(|member| member.now.phase() == Some(Phase::Staged));
    let is_moving = has_staged && is_moving(members.iter(), plan);
    for member in members {
        let is_smooth = member.is_node_ready() && trouble(member).is_none();
        let is_plain = match (member.now.phase(), &member.wait) {
            (None, None) => true,
            // A plan for an old spec has not worked out why nodes wait.
            _ if !is_current => continue,
            (Some(Phase::Staging | Phase::Claimed | Phase::Committing), None) => is_smooth,
            (Some(Phase::Staged), _) => is_smooth && is_moving && member.looks_up() && member.setback().is_none(),
            _ => false,
        };
        member.now.activity =
            (!is_plain).then(|| fit(&seen.set, &text::clip(&text::printable(&doing(seen, member)), LONGEST_ACTIVITY)));
    }
}

fn doing(seen: &Snapshot, member: &Member) -> String {
    let (Some(attempt), None) = (&member.now.attempt, &member.wait) else {
        return member.wait.clone().unwrap_or("waits its turn".into());
    };
    let step = match attempt.phase {
        _ if !member.is_node_ready() && member.now.is_claimed() => {
            "is not Ready, and stays claimed until it returns or its Node is deleted".into()
        }
        _ if !member.is_node_ready() => "waits for the Node to be Ready".into(),
        Phase::Staging | Phase::Staged => "is staging".into(),
        Phase::Pulling => format!("is pulling {}", attempt.images.join(", ")),
        Phase::Claimed | Phase::Committing if attempt.hash.is_none() => "is removing the pod".into(),
        Phase::Claimed | Phase::Committing => {
            format!("is updating, and has {} s to become healthy", seen.set.spec.rollout.deadline_seconds)
        }
        Phase::Waiting => format!("will try again: {}", member.setback().map_or("", |setback| &setback.message)),
    };
    trouble(member).map_or(step.clone(), |trouble| format!("{step} ({trouble})"))
}

/// An attempt that is not getting anywhere.
fn stuck(seen: &Snapshot, member: &Member, plan: &mut Plan) -> Option<(&'static str, String)> {
    let name = member.name();
    let prefix = format!("{name}: cannot update the live volumes: ");
    let earlier = || plan.standing_problem(NODE_INSTALLER_DEGRADED, &prefix).filter(|_| live::is_missing(seen, member));
    if let Some(line) = member.live_trouble.as_ref().map(|trouble| format!("{prefix}{trouble}")).or_else(earlier) {
        return Some(("LiveVolumesFailed", line));
    }
    let attempt = member.now.attempt.as_ref()?;
    if let Some(trouble) = member.pod().filter(|pod| pod.lacks_image).and_then(|pod| pod.trouble.as_ref()) {
        return Some((
            urgent::NODE_REFUSED,
            format!("{name}: {trouble}; correct its name, or make it available to the node"),
        ));
    }
    if let Some(setback) = attempt.setback.as_ref().filter(|_| attempt.phase != Phase::Staged) {
        let line = format!("{name}: {}", setback.message);
        if is_preflight(&setback.reason) || setback.reason == format!("{:?}", Refusal::WatchdogNotStarted) {
            return Some((urgent::NODE_REFUSED, line));
        }
        if [POD_LOST, POD_FAILED].contains(&setback.reason.as_str()) && setback.count >= LOSSES_WORTH_TELLING {
            return Some(("InstallerPodFailed", line));
        }
    }
    let pod = member.pod()?;
    // A swap that fails has one deadline for the new pod and another for the old.
    let deadlines =
        if attempt.phase == Phase::Committing { 2 * u64::from(seen.set.spec.rollout.deadline_seconds) } else { 0 };
    let due = attempt.since + Duration::from_secs(deadlines) + POD_PATIENCE;
    plan.is_due(due).then(|| {
        (
            "InstallerPodOverdue",
            format!("{name}: pod {} has not finished since {}; describe it", pod.name, attempt.since.whole_seconds()),
        )
    })
}

/// A static pod that should be up, and is not.
fn unready(member: &Member, plan: &mut Plan) -> Option<(&'static str, String)> {
    member.now.on_disk().desired_hash?;
    let name = member.name();
    let problem = match member.mirror {
        _ if member.now.is_claimed() || !member.is_node_ready() => return None,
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
    plan.is_due(member.now.settled_time.unwrap_or_default() + SETTLING).then_some(problem)
}

/// Failures that still matter: an old one is history.
fn failures(members: &[&Member], plan: &Plan) -> Problems {
    let halted = plan.set.halted_revision;
    let mut problems: Problems = Vec::new();
    for member in members {
        let now = &member.now;
        let is_still_down = now.last_failed_reason == Some(FailureOutcome::FallbackFailed) && !member.looks_up();
        if (halted.is_some() && now.last_failed_revision == halted) || now.is_stranded() || is_still_down {
            let what = now.last_failed_revision.map_or("the pod".into(), |revision| format!("revision {revision}"));
            let message = now.last_failed_message.as_deref().unwrap_or_default();
            problems.push((urgent::REVISION_FAILED, format!("{what} failed on {}. {message}", member.name())));
        }
    }
    if let Some(halted) = halted {
        let advice = "correct or revert the change, set spec.rollout.pinnedRevision, or change spec.forceRedeploymentReason to try again";
        problems.insert(0, (urgent::REVISION_FAILED, format!("revision {halted} is halted; {advice}")));
    }
    problems
}
