//! Giving nodes their turns: to swap, and to stage ahead of that.

use std::time::Duration;

use super::machine::{Event, apply};
use super::{InstallerMemory, Member, Plan, rules};
use crate::api::{CheckOutcome, Finding, NodeName, When};
use crate::engine::Verb;
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::budget::Peers;
use crate::kinds::static_pod_set::controls::retry_at;
use crate::kinds::static_pod_set::lease::{LEASE_POLL, Leases};
use crate::kinds::static_pod_set::objects::fit;
use crate::kinds::static_pod_set::silence::Silences;
use crate::kinds::static_pod_set::start::{Start, may_start, needs_claim};
use crate::kinds::static_pod_set::state::{Goal, State};
use crate::kinds::static_pod_set::{PODS, PodView, SetSnapshot, checks, group};
use crate::protocol::Trial;

/// How old a finding may get while the API suggests that it is no longer true.
const FINDING_LIFE: Duration = Duration::from_secs(10);
const TRIAL_LIFE: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// A swap that has taken longer may not end soon, so Leases are no longer read ahead for the next.
const FORESIGHT: Duration = Duration::from_mins(1);

/// Each node is judged with the claims of those before it.
pub(super) fn swap(seen: &SetSnapshot, memory: &InstallerMemory, members: &mut [Member], plan: &mut Plan) {
    let is_serving = |member: &Member| member.state().finding() == Some(Finding::Serving);
    let is_staged = |member: &Member| matches!(member.state(), State::Staged { .. } | State::Claimed { .. });
    let mut order: Vec<usize> =
        (0..members.len()).filter(|&index| members[index].node.is_some() && is_staged(&members[index])).collect();
    // Claims are settled before new ones are made, and broken pods go before healthy ones.
    order.sort_by_key(|&index| {
        let (member, check) = (&members[index], members[index].installation.open_check(When::Before));
        let has_passed = check.is_some_and(|run| run.outcome == CheckOutcome::Passed);
        (!member.is_claimed(), is_serving(member), !has_passed, !member.is_canary())
    });

    let mut stops_healthy_pod = false;
    for index in order {
        let verdict = judge(&members[index], members, memory, plan);
        let member = &mut members[index];
        let event = match verdict {
            Ok(()) | Err(Blocker::Unchecked) if has_waited_long(member) => {
                member.installation.before_check.iter_mut().for_each(|run| run.attempt = None);
                member.goal.clone().map(Event::Begin)
            }
            Ok(()) if has_stale_trial(member) => member.goal.clone().map(Event::Begin),
            Err(Blocker::Unchecked) => {
                super::checks::begin_before(member);
                member.blocker =
                    member.installation.before_check.as_ref().map(|run| Blocker::Check(When::Before, run.job.clone()));
                None
            }
            Ok(()) => proceed(member, memory, plan),
            Err(blocker) => {
                member.blocker = Some(blocker);
                hold(member, plan)
            }
        };
        let Some(event) = event else { continue };
        if matches!(event, Event::Commit) {
            stops_healthy_pod |= is_serving(member);
            announce(member, plan);
        }
        apply(member, event);
    }
    for member in members.iter().filter(|member| super::checks::is_undoing(member)) {
        listen(member, members, &Silences::new(seen, &memory.leases, members), plan);
    }
    let opening =
        |member: &Member| if let Some(Blocker::Window(opening)) = &member.blocker { Some(opening.time) } else { None };
    plan.set.next_window = members.iter().find_map(opening);
    let needed = seen.set.floor(members.len());
    watch_for_life(memory, members, needed, plan);
    if stops_healthy_pod && needed > 0 {
        let available: Vec<&Member> = members.iter().filter(|member| member.is_available()).collect();
        // The node will count any of them that answers, as a drained one does. So the cache must be right about each.
        plan.confirm(Peers { needed: needed.max(available.len()), available }.check(seen));
    }
}

/// Asks whether the node may swap, and sees to the blockers that no watch would lift.
fn judge(member: &Member, members: &[Member], memory: &InstallerMemory, plan: &mut Plan) -> Result<(), Blocker> {
    let silences = &Silences::new(member.seen, &memory.leases, members);
    let verdict = may_start(rules(member.seen, plan), member.entry, Start::Swap { member, members, silences });
    match verdict {
        Err(Blocker::SilentPeers(_)) => listen(member, members, silences, plan),
        Err(Blocker::BackOff(_)) => _ = plan.is_due(member.retry_at()),
        // A timer does not follow a clock that is set, or a host that is suspended.
        Err(Blocker::Window(ref opening)) => _ = plan.is_due(opening.time.min(member.seen.now + LONGEST_WAIT)),
        Err(Blocker::CheckFailed(_)) => {
            _ = member.installation.before_check.as_ref().map(|run| plan.is_due(retry_at(run)))
        }
        _ => {}
    }
    verdict
}

/// Reads the Leases of the peers that have been silent.
fn listen(member: &Member, members: &[Member], silences: &Silences, plan: &mut Plan) {
    let peers = members.iter().filter(|peer| peer.name() != member.name() && peer.is_available());
    let (leases, due) = silences.leases(peers.map(Member::name));
    if !leases.is_empty() && plan.is_due(due) {
        Leases::read(plan, leases, |memory| &mut memory.leases);
    }
}

/// Reads the Leases that a staged node needs. Doing so during the swap before its own saves it the wait.
fn watch_for_life(memory: &InstallerMemory, members: &[Member], needed: usize, plan: &mut Plan) {
    let is_waiting = |member: &Member| matches!(member.blocker, Some(Blocker::SignsOfLife(_)));
    let is_next = |member: &Member| member.calls_kubelets() && !member.is_claimed();
    let is_recent = |member: &Member| {
        let began = member.state().work().filter(|_| member.is_claimed()).map(|work| work.since);
        began.is_some_and(|began| member.seen.now.since(began) < FORESIGHT)
    };
    let pace = match () {
        () if members.iter().any(is_waiting) => LEASE_POLL,
        () if needed > 0 && members.iter().any(is_next) && members.iter().any(is_recent) => 3 * LEASE_POLL,
        () => return,
    };
    let nodes: Vec<NodeName> = members.iter().map(|member| member.name().clone()).collect();
    if memory.leases.are_due(plan, &nodes, pace) {
        Leases::read(plan, nodes, |memory| &mut memory.leases);
    }
}

/// Whether what staging found, and any check since, are too old to act on. Its attempt is then begun anew.
fn has_waited_long(member: &Member) -> bool {
    let State::Staged { work, inherited: false, .. } = member.state() else { return false };
    let checked = member.installation.open_check(When::Before).map(|run| run.time);
    member.seen.now.since(work.since.max(checked.unwrap_or_default())) > LONGEST_WAIT
}

/// Whether the node has waited for its turn so long that the scheduler may have used the room which it found.
fn has_stale_trial(member: &Member) -> bool {
    let State::Staged { work, inherited: false, .. } = member.state() else { return false };
    let trial = work.trial.as_deref().and_then(Trial::decode);
    trial.is_some_and(|trial| trial.needs_room()) && member.seen.now.since(work.since) > TRIAL_LIFE
}

/// Takes a node that may swap one step towards its commit.
fn proceed(member: &mut Member, memory: &InstallerMemory, plan: &mut Plan) -> Option<Event> {
    if !needs_claim(member) || member.is_swapping() {
        return Some(Event::Commit);
    }
    // The budget would refuse if two are broken. The node has confirmed that this one is, so its guard is just deleted.
    let asks_budget = member.state().finding() != Some(Finding::Broken);
    let guard = member.guard.filter(|_| asks_budget);
    let State::Claimed { work, .. } = member.state() else {
        evict(guard, plan);
        return Some(Event::Claim);
    };
    let answer = |guard: &str| memory.evictions.get(guard);
    if let Some(guard) = guard {
        let Some(answer) = answer(&guard.name).filter(|answer| answer.at >= work.since) else {
            evict(Some(guard), plan);
            return None;
        };
        if let Err(refusal) = &answer.outcome {
            let message = format!("its guard could not be evicted: {refusal}");
            let event = Event::EvictionRefused(fit(&member.seen.set, &message));
            member.blocker = Some(Blocker::BackOff(message));
            return Some(event);
        }
    } else if let Some(record) = &member.entry.guarding.guard
        && asks_budget
        && answer(&record.name).is_none_or(|answer| answer.outcome.is_err())
    {
        // Another leader may have made the claim, and seen a guard that this cache has yet to show.
        plan.confirm(checks::pod_gone(member.seen, &record.name));
    }
    if let Some(node) = member.node.filter(|_| !asks_budget && member.guard.is_some()) {
        plan.confirm(checks::uncordoned(node));
    }
    if group::takes_turns(&member.seen.set, member.state().finding()) {
        // Both sets claim before they look, so they cannot both find the other idle.
        plan.confirm(checks::group_idle(member.seen, member.state().finding()));
    }
    Some(Event::Commit)
}

fn evict(guard: Option<&PodView>, plan: &mut Plan) {
    if let Some(guard) = guard {
        let name = guard.name.clone();
        plan.ask(plan.request(&PODS, &name, Verb::Evict(guard.uid.clone())), move |memory, answer| {
            memory.evictions.insert(&name, answer)
        });
    }
}

/// What becomes of a node that may not swap.
fn hold(member: &Member, plan: &mut Plan) -> Option<Event> {
    let State::Staged { work, ticket, inherited } = member.state() else { return Some(Event::Release) };
    // Only the node can say whether an inherited swap has ended, or whether its pod has broken or recovered.
    let is_doubtful = match ticket.finding {
        _ if *inherited => true,
        Finding::Serving => !member.looks_up(),
        Finding::Broken => member.ready_guard().is_some(),
        Finding::Empty | Finding::Unproven => false,
    };
    (is_doubtful && member.is_node_ready() && plan.is_due(work.since + FINDING_LIFE)).then_some(Event::Restage)
}

fn announce(member: &Member, plan: &mut Plan) {
    let name = member.name();
    let Some(target) = member.goal.as_ref().and_then(Goal::target) else {
        return plan.event("NodeRemoving", &format!("{name}: removing the static pod"));
    };
    let verb = if member.state().finding() == Some(Finding::Unproven) { "checking" } else { "swapping in" };
    plan.event("NodeUpdating", &format!("{name}: {verb} revision {}", target.revision));
}

/// Stages as many nodes ahead as may swap at once, so that they are ready when their turn comes.
pub(super) fn stage(seen: &SetSnapshot, members: &mut [Member], plan: &mut Plan) {
    let allowance = seen.set.spec.rollout.allowance(members.len());
    // A node that cannot go on must not keep another from staging.
    let is_busy = |member: &&Member| {
        member.is_node_ready()
            && member.state().work().is_some_and(|work| work.setback.is_none())
            && !matches!(member.blocker, Some(Blocker::Holder(_) | Blocker::Leader(_)))
    };
    let mut room = allowance.saturating_mul(2).saturating_sub(members.iter().filter(is_busy).count());

    let mut idle: Vec<&mut Member> = members.iter_mut().filter(|member| member.state().work().is_none()).collect();
    idle.sort_by_key(|member| !member.is_canary());
    for member in idle {
        let Some(goal) = member.goal.clone() else { continue };
        match may_start(rules(seen, plan), member.entry, Start::Staging { member, has_room: room > 0 }) {
            Ok(()) => {
                room = room.saturating_sub(1);
                apply(member, Event::Begin(goal));
            }
            Err(blocker) => member.blocker = Some(blocker),
        }
    }
}
