//! How far the rollout has come, and why it has stopped if it has.

use super::{Member, Plan, activity, guards, rules};
use crate::api::ManagementState;
use crate::api::conditions::{AS_EXPECTED, NODE_INSTALLER_PROGRESSING, NODE_INSTALLER_UPGRADEABLE, done};
use crate::kinds::static_pod_set::SetSnapshot;
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::controls::may_pass_canary;
use crate::kinds::static_pod_set::start::{Start, may_start};
use crate::kubeadm::Component;
use crate::text;

pub(super) fn report(seen: &SetSnapshot, members: &[&Member], plan: &mut Plan) {
    let (set, status) = (&seen.set, seen.set.status());
    let (state, latest) = (set.management_state(), status.publication.latest_available_revision);
    let behind: Vec<&Member> = members.iter().copied().filter(|member| !is_done(member)).collect();
    let mut active: Vec<&Member> =
        members.iter().copied().filter(|member| member.state().work().is_some() || member.goal.is_some()).collect();
    active.sort_by_key(|member| (!member.is_claimed(), member.state().work().is_none()));
    let absentees = status.absentees().count();
    let count = match (state, latest) {
        (ManagementState::Removed, _) => {
            let removed = members.iter().filter(|member| member.installation.removed).count();
            format!("removed from {removed} of {} nodes", members.len() + absentees)
        }
        (_, Some(latest)) => {
            format!("{} of {} nodes run revision {latest}", members.len() - behind.len(), members.len())
        }
        (_, None) => "there is no revision yet".into(),
    };
    plan.set.resting = standstill(&active).is_some();
    let blocker = brake(seen, members, &behind, plan);
    let held = blocker.as_ref().and_then(|blocker| blocker.rest(set.name()));
    let is_carrying = Component::of(set).is_some()
        && plan.set.stable_revision == latest
        && status.carriage.carried_revision != latest;
    let mut awaited: Vec<String> =
        members.iter().filter(|member| guards::is_awaited(member, plan)).map(|member| guards::line(member)).collect();
    if set.spec.management_state == ManagementState::Removed && active.is_empty() && behind.is_empty() {
        awaited.extend(
            status.absentees().map(|former| format!("{} has left the set, and is yet to be cleared", former.node_name)),
        );
    }
    let said = |reason: &'static str, advice: &str| Some((reason, advice.to_owned()));
    let rest = match state {
        ManagementState::Unmanaged => Blocker::Unmanaged.rest(set.name()),
        // Only a person can give the live volumes their sources.
        ManagementState::Managed if !set.spec.live_volumes.is_empty() && status.publication.live.is_none() => {
            said("Blocked", "see RevisionControllerDegraded")
        }
        _ if !active.is_empty() => {
            standstill(&active).filter(|_| awaited.is_empty()).and_then(|it| it.rest(set.name()))
        }
        ManagementState::Removed => said(done::REMOVED, "").filter(|_| absentees == 0),
        _ if blocker == Some(Blocker::Halted) => held,
        _ if members.is_empty() => said("NoNodes", ""),
        _ if is_carrying || !awaited.is_empty() => None,
        _ if behind.is_empty() => said(done::NODES, ""),
        _ if held.is_some() => held,
        _ if status.publication.blocked => said("Blocked", "see RevisionControllerDegraded"),
        _ if behind.iter().all(|member| member.installation.last_failed_reason.is_some()) => {
            said("Halted", "see the nodes' failures")
        }
        ManagementState::Managed => None,
    };
    let (reason, message) = match &rest {
        Some((reason, advice)) if advice.is_empty() => (*reason, count),
        Some((reason, advice)) => {
            let waiting = if active.is_empty() || reason == &"Unmanaged" { &behind } else { &active };
            let names = text::list(waiting.iter().map(|member| member.name()), ", ", 5);
            (*reason, format!("{count}; {advice}; not updated: {names}"))
        }
        None if is_carrying && active.is_empty() => {
            ("RollingOut", format!("{count}; updating kubeadm's configuration"))
        }
        None if active.is_empty() => ("RollingOut", text::list([count].into_iter().chain(awaited), "; ", 6)),
        None => ("RollingOut", text::list([count].into_iter().chain(activity::lines(members, &active, plan)), "; ", 6)),
    };
    plan.condition(NODE_INSTALLER_PROGRESSING, rest.is_none(), reason, &message);
    match reason {
        done::NODES | done::REMOVED | "NoNodes" => plan.condition(NODE_INSTALLER_UPGRADEABLE, true, AS_EXPECTED, ""),
        _ => plan.condition(NODE_INSTALLER_UPGRADEABLE, false, reason, "not every node runs the latest revision"),
    }
}

fn is_done(member: &Member) -> bool {
    let (installation, latest) = (&member.installation, member.seen.set.status().publication.latest_available_revision);
    latest.is_some()
        && installation.current_revision == latest
        && installation.current_hash == member.entry.desire.desired_hash
        && !installation.is_stranded()
}

/// What keeps the latest revision from being assigned to the nodes that are behind.
fn brake(seen: &SetSnapshot, members: &[&Member], behind: &[&Member], plan: &Plan) -> Option<Blocker> {
    let (rules, latest) = (rules(seen, plan), seen.set.status().publication.latest_available_revision);
    let assigned = members.iter().filter(|member| member.entry.desire.desired_revision == latest).count();
    let is_within_cap = seen.set.spec.rollout.max_updated.is_none_or(|most| assigned < most);
    let verdicts =
        behind.iter().map(|member| may_start(rules, member.entry, Start::Assignment { latest, is_within_cap }));
    // Skipped nodes are the reason only if no other is behind.
    let of_nodes = || verdicts.min_by_key(|verdict| *verdict == Err(Blocker::Skipped))?.err();
    rules.may_spread(latest).err().or_else(of_nodes)
}

/// What the staged nodes wait for, if nothing will move until that comes.
fn standstill<'a>(active: &[&'a Member]) -> Option<&'a Blocker> {
    let blocker = |member: &&'a Member| {
        let (set, revision) = (&member.seen.set, member.entry.desire.desired_revision);
        match member.blocker.as_ref()? {
            // The canary has made the first of a key's two passes, and itself keeps the others from making theirs.
            Blocker::Keys(peers) if peers.iter().any(|peer| may_pass_canary(set, peer, revision).is_err()) => {
                Some(&Blocker::Canary)
            }
            blocker => Some(blocker),
        }
    };
    let blockers: Vec<&Blocker> = active.iter().map(blocker).collect::<Option<_>>()?;
    let is_lasting =
        |blocker: &Blocker| matches!(blocker, Blocker::Window(_) | Blocker::Canary | Blocker::InvalidControl);
    let lasting = blockers.iter().copied().filter(|blocker| is_lasting(blocker));
    let first = lasting.min_by_key(|blocker| **blocker == Blocker::Canary);
    first.filter(|_| blockers.iter().all(|blocker| is_lasting(blocker) || **blocker == Blocker::Turn))
}
