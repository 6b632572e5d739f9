//! What the installer says about the present.

use std::time::Duration;

use super::{Member, Plan, activity, etcd, guards, pods, rules};
use crate::api::conditions::{
    AS_EXPECTED, FALLBACK_DEGRADED, INSTALLER_CONTROLLER_DEGRADED, NODE_INSTALLER_DEGRADED, NODE_INSTALLER_PROGRESSING,
    NODE_INSTALLER_UPGRADEABLE, STATIC_PODS_AVAILABLE, STATIC_PODS_DEGRADED, urgent,
};
use crate::api::{ConditionStatus, FailureOutcome, ManagementState, Refusal, Revision, SetbackReason};
use crate::kinds::static_pod_set::SetSnapshot;
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::start::{Start, may_start};
use crate::kinds::static_pod_set::state::{Goal, State, Work};
use crate::kubeadm::Component;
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
    progressing(seen, &members, plan);

    let mut stuck: Problems = members.iter().filter_map(|member| stuck(member, plan)).collect();
    stuck.extend(etcd::silence(seen, plan));
    stuck.sort_by_key(|(reason, _)| *reason != urgent::NODE_REFUSED);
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
        member.is_node_ready()
            && !member.is_swapping()
            && (member.ready_guard().is_some()
                || (member.ready_mirror().is_some()
                    && member.guard.is_none_or(|guard| {
                        guard.ending.is_some() || guard.terminating || !plan.is_due(guard.created + SETTLING)
                    })))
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

fn progressing(seen: &SetSnapshot, members: &[&Member], plan: &mut Plan) {
    let (spec, status) = (&seen.set.spec, seen.set.status());
    let latest = status.publication.latest_available_revision;
    let is_done = |member: &Member| {
        let installation = &member.installation;
        latest.is_some()
            && installation.current_revision == latest
            && installation.current_hash == member.entry.desire.desired_hash
            && !installation.is_stranded()
    };
    let behind: Vec<&Member> = members.iter().copied().filter(|member| !is_done(member)).collect();
    let mut active: Vec<&Member> =
        members.iter().copied().filter(|member| member.state().work().is_some() || member.goal.is_some()).collect();
    active.sort_by_key(|member| (!member.is_claimed(), member.state().work().is_none()));
    let count = match (seen.set.management_state(), latest) {
        (ManagementState::Removed, _) => {
            format!(
                "removed from {} of {} nodes",
                members.iter().filter(|member| member.installation.removed).count(),
                members.len()
            )
        }
        (_, Some(latest)) => {
            format!("{} of {} nodes run revision {latest}", members.len() - behind.len(), members.len())
        }
        (_, None) => "there is no revision yet".into(),
    };
    let assigned = members.iter().filter(|member| member.entry.desire.desired_revision == latest).count();
    let (rules, is_within_cap) = (rules(seen, plan), spec.rollout.max_updated.is_none_or(|most| assigned < most));
    let verdicts =
        behind.iter().map(|member| may_start(rules, member.entry, Start::Assignment { latest, is_within_cap }));
    // Skipped nodes are the reason only if no other is behind.
    let of_nodes = || verdicts.min_by_key(|verdict| *verdict == Err(Blocker::Skipped))?.err();
    let blocker = rules.may_spread(latest).err().or_else(of_nodes);
    let held = blocker.as_ref().and_then(Blocker::rest);
    let is_carrying = Component::of(&seen.set).is_some()
        && plan.set.stable_revision == latest
        && status.carriage.carried_revision != latest;
    let unguarded: Vec<String> =
        members.iter().filter(|member| guards::is_awaited(member, plan)).map(|member| guards::line(member)).collect();
    let rest = match seen.set.management_state() {
        ManagementState::Unmanaged => Blocker::Unmanaged.rest(),
        // Only a person can give the live volumes their sources.
        ManagementState::Managed if !spec.live_volumes.is_empty() && status.publication.live.is_none() => {
            Some(("Blocked", "see RevisionControllerDegraded"))
        }
        _ if !active.is_empty() => None,
        ManagementState::Removed => Some(("Removed", "")),
        _ if blocker == Some(Blocker::Halted) => held,
        _ if members.is_empty() => Some(("NoNodes", "")),
        _ if is_carrying || !unguarded.is_empty() => None,
        _ if behind.is_empty() => Some(("AllNodesAtLatestRevision", "")),
        _ if held.is_some() => held,
        _ if status.publication.blocked => Some(("Blocked", "see RevisionControllerDegraded")),
        _ if behind.iter().all(|member| member.installation.last_failed_reason.is_some()) => {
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
        None if is_carrying && active.is_empty() => {
            ("RollingOut", format!("{count}; updating kubeadm's configuration"))
        }
        None if active.is_empty() => ("RollingOut", text::list([count].into_iter().chain(unguarded), "; ", 6)),
        None => ("RollingOut", text::list([count].into_iter().chain(activity::lines(members, &active, plan)), "; ", 6)),
    };
    plan.condition(NODE_INSTALLER_PROGRESSING, rest.is_none(), reason, &message);
    match reason {
        "AllNodesAtLatestRevision" | "Removed" | "NoNodes" => {
            plan.condition(NODE_INSTALLER_UPGRADEABLE, true, AS_EXPECTED, "")
        }
        _ => plan.condition(NODE_INSTALLER_UPGRADEABLE, false, reason, "not every node runs the latest revision"),
    }
}

/// Work on a node that is not getting anywhere.
fn stuck(member: &Member, plan: &mut Plan) -> Option<(&'static str, String)> {
    let (name, state) = (member.name(), member.state());
    if let Some(failure) = &member.installation.sync_failure {
        return Some(("LiveVolumesFailed", format!("{name}: cannot update the live volumes: {failure}")));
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
            reason if reason.is_preflight() => return Some((urgent::NODE_REFUSED, line)),
            SetbackReason::Refused(Refusal::WatchdogNotStarted | Refusal::EtcdUnreachable) => {
                return Some((urgent::NODE_REFUSED, line));
            }
            SetbackReason::PodLost | SetbackReason::PodFailed if setback.count >= LOSSES_WORTH_TELLING => {
                return Some(("InstallerPodFailed", line));
            }
            _ => {}
        }
    }
    let (pod, work) = (member.pod()?, state.work()?);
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
            problems.push((urgent::REVISION_FAILED, format!("{what} failed on {}. {message}", member.name())));
        }
    }
    if let Some(halted) = halted {
        let advice = "correct or revert the change, set spec.rollout.pinnedRevision, or change spec.forceRedeploymentReason to try again";
        problems.insert(0, (urgent::REVISION_FAILED, format!("revision {halted} is halted; {advice}")));
    }
    problems
}
