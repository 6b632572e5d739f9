//! What each node is doing, or waits for, in words.

use std::time::Duration;

use super::{Member, Plan};
use crate::api::Moment;
use crate::api::labels::Role;
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::objects::fit;
use crate::kinds::static_pod_set::owner::is_with_kubeadm;
use crate::kinds::static_pod_set::state::{Goal, State};
use crate::text;

/// A step that has taken less than this is not named. Each new wording costs three writes, for nothing.
const BRIEF: Duration = Duration::from_secs(8);
/// Every node may have one, and the status must fit in one object.
const LONGEST_ACTIVITY: usize = 240;

/// A line of Progressing for each node that has work to do.
pub(super) fn lines(members: &[&Member], active: &[&Member], plan: &mut Plan) -> Vec<String> {
    let is_moving = is_moving(members.iter().copied(), plan);
    let line = |(place, member): (usize, &&Member)| {
        let is_routine = is_smooth(member)
            && member.goal != Some(Goal::Remove)
            && member.state().setback().is_none()
            && match member.state() {
                State::Staged { .. } => is_moving && member.looks_up() && !is_held(member),
                _ => running_since(member).is_some_and(|since| !plan.is_due(since + BRIEF)),
            };
        let words = if !is_routine {
            doing(member)
        } else if member.is_claimed() || place < member.seen.set.spec.rollout.allowance(members.len()) {
            "is being updated".into()
        } else {
            Blocker::Turn.to_string()
        };
        format!("{} {words}", member.name())
    };
    active.iter().enumerate().map(line).collect()
}

/// A condition has room for a few nodes only, so each node's entry says what holds it up. What its phase already
/// says is left out, so that a smooth rollout writes nothing for this.
pub(super) fn record(members: &mut [Member], is_current: bool, plan: &mut Plan) {
    let has_staged = members.iter().any(|member| matches!(member.state(), State::Staged { .. }));
    let is_moving = has_staged && is_moving(members.iter(), plan);
    for member in members {
        let is_plain = match (member.state(), &member.blocker) {
            (State::Idle | State::Unaccounted { .. }, None | Some(Blocker::Turn)) => true,
            // A plan for an old spec has not worked out why nodes wait.
            _ if !is_current => continue,
            (State::Staged { work, .. }, _) => {
                is_smooth(member) && is_moving && member.looks_up() && work.setback.is_none() && !is_held(member)
            }
            _ if is_with_kubeadm(&member.installation) => false,
            _ => is_smooth(member) && running_since(member).is_some(),
        };
        let words = || text::clip(&text::printable(&doing(member)), LONGEST_ACTIVITY);
        member.installation.activity = (!is_plain).then(|| fit(&member.seen.set, &words()));
    }
}

/// When the node began its phase, if that is one that every update goes through and nothing blocks it.
fn running_since(member: &Member) -> Option<Moment> {
    match (member.state(), &member.blocker) {
        (State::Staging { work, .. } | State::Claimed { work, .. } | State::Committing { work, .. }, None) => {
            Some(work.since)
        }
        _ => None,
    }
}

/// Whether it waits for more than another node's swap.
fn is_held(member: &Member) -> bool {
    matches!(member.blocker, Some(Blocker::Window(_) | Blocker::Canary | Blocker::Check(..) | Blocker::CheckFailed(_)))
}

fn is_smooth(member: &Member) -> bool {
    member.is_node_ready() && trouble(member).is_none()
}

fn trouble<'a>(member: &Member<'a>) -> Option<&'a String> {
    member.state().work()?;
    let token = member.state().ticket().map(|ticket| &ticket.token);
    let new_pod = member.mirror.filter(|mirror| mirror.token.as_ref() == token);
    new_pod.into_iter().chain(member.pod()).find_map(|pod| pod.trouble.as_ref())
}

/// Whether a swap is under way, or a node that has just finished one is getting its new guard.
fn is_moving<'a>(members: impl Iterator<Item = &'a Member<'a>>, plan: &mut Plan) -> bool {
    let last_move = members.map(|member| match member.state().work() {
        _ if !member.is_claimed() => member.installation.settled_time,
        work => work.map(|work| work.since).filter(|_| member.blocker.is_none()),
    });
    last_move.max().flatten().is_some_and(|since| !plan.is_due(since + BRIEF))
}

fn doing(member: &Member) -> String {
    if let Some(blocker) = &member.blocker {
        return blocker.to_string();
    }
    let has = |role: Role| member.seen.pods_with(role).any(|mirror| mirror.node == *member.name());
    let step = match member.state() {
        State::Idle | State::Unaccounted { .. } => Blocker::Turn.to_string(),
        _ if !member.is_node_ready() && member.is_api_restarting() => Blocker::ApiRestarting.to_string(),
        _ if is_with_kubeadm(&member.installation) => Blocker::Kubeadm.to_string(),
        _ if !member.is_node_ready() && member.is_claimed() => {
            "is not Ready, and stays claimed until it returns or its Node is deleted".into()
        }
        _ if !member.is_node_ready() => Blocker::NotReady.to_string(),
        State::Staging { .. } | State::Staged { .. } => "is staging".into(),
        State::Pulling { work, .. } if work.images.is_empty() => "asks its kubelet about the new pod".into(),
        State::Pulling { work, .. } => format!("is pulling {}", work.images.join(", ")),
        State::Committing { .. } if has(Role::Trial) => "tries the new revision beside the running pod".into(),
        State::Committing { .. } if has(Role::StandIn) => "is updating, with a stand-in for its API server".into(),
        State::Claimed { work, .. } | State::Committing { work, .. } => match work.goal {
            Goal::Install(_) | Goal::Restore(_) => {
                format!("is updating, and has {} s to become healthy", member.seen.set.spec.rollout.deadline_seconds)
            }
            Goal::Remove => "is removing the pod".into(),
        },
        State::Waiting { work, .. } => {
            Blocker::BackOff(work.setback.iter().map(|setback| setback.message.as_str()).collect()).to_string()
        }
    };
    trouble(member).map_or(step.clone(), |trouble| format!("{step} ({trouble})"))
}
