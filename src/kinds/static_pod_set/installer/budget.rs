//! Which staged nodes may swap now.
//!
//! A healthy pod is stopped only after four checks, each covering a gap in the one before: the cache's count of
//! available peers; the eviction of the node's guard, by which the API server chooses between us and a drain; a
//! live read of the peers, in case the cache is behind; and the node's own call to each peer just before the
//! rename, since a dead Node stays Ready for most of a minute.

use std::time::Duration;

use super::member::Want;
use super::{Member, Plan, group, silence};
use crate::api::labels::Role;
use crate::api::{Finding, NodeName, Phase};
use crate::cache::Snapshot;
use crate::kinds::static_pod_set::guard::own_budget;
use crate::reconcilers::{Effect, Fact, Memory, Witness};
use crate::text;

/// How old a finding may get while the API suggests that it is no longer true.
const FINDING_LIFE: Duration = Duration::from_secs(10);

pub(super) fn advance(seen: &Snapshot, memory: &Memory, members: &mut [Member], plan: &mut Plan) {
    let mut order: Vec<usize> = (0..members.len()).filter(|&index| members[index].node.is_some()).collect();
    order.retain(|&index| matches!(members[index].now.phase(), Some(Phase::Staged | Phase::Claimed)));
    // Claims are settled before new ones are made, and broken pods go before healthy ones.
    order.sort_by_key(|&index| (!members[index].now.is_claimed(), finding(&members[index]) == Some(Finding::Serving)));

    let mut needs_peers = false;
    for index in order {
        let verdict = clearance(seen, memory, members, index, plan);
        let member = &mut members[index];
        match verdict {
            Ok(Clearance::Free) => commit(member, plan),
            Ok(Clearance::Budgeted) if member.now.is_claimed() => {
                if !member.now.is_swapping() && !evict(seen, memory, member, plan) {
                    continue;
                }
                needs_peers |= finding(member) == Some(Finding::Serving);
                if let Some(group) = seen.set.spec.rollout.group.clone().filter(|_| !member.now.is_swapping()) {
                    // Both sets claim before they look, so they cannot both find the other idle.
                    plan.confirm(Fact::GroupIdle(group));
                }
                commit(member, plan);
            }
            Ok(Clearance::Budgeted) => {
                member.enter(Phase::Claimed);
                member.claim();
                if let Some(guard) = member.guard {
                    plan.effect(Effect::Evict { pod: guard.name.clone(), uid: guard.uid.clone() });
                }
            }
            Err(reason) => hold(member, reason, plan),
        }
    }
    let needed = seen.set.spec.rollout.floor(members.len());
    if needs_peers && needed > 0 {
        let witnesses = members.iter().filter_map(|member| member.availability().ok()).collect();
        plan.confirm(Fact::PeersUp { witnesses, needed });
    }
}

enum Clearance {
    /// No claim need be won first.
    Free,
    Budgeted,
}

fn finding(member: &Member) -> Option<Finding> {
    member.now.attempt.as_ref()?.finding
}

/// A removal's finding is `Empty` too.
fn is_first_install(member: &Member) -> bool {
    member.now.attempt.as_ref().is_some_and(|attempt| attempt.hash.is_some() && attempt.finding == Some(Finding::Empty))
}

/// Whether `members[index]` may go on, or else what it waits for.
fn clearance(
    seen: &Snapshot,
    memory: &Memory,
    members: &[Member],
    index: usize,
    plan: &mut Plan,
) -> Result<Clearance, String> {
    let member = &members[index];
    let others = || members.iter().filter(|other| other.name() != member.name());
    let slot = || {
        let busy: Vec<&NodeName> =
            others().filter(|other| other.now.is_claimed() && !is_first_install(other)).map(Member::name).collect();
        let has_room = member.now.is_swapping() || busy.len() < seen.set.spec.rollout.allowance(members.len());
        if has_room { Ok(()) } else { Err(format!("waits for {} to finish", text::list(busy, ", ", 3))) }
    };
    match (&member.want, finding(member)) {
        (Want::Nothing, _) | (_, None) => return Err("waits for the verdict on its last swap".into()),
        _ if !member.is_node_ready() => return Err("waits for the Node to be Ready".into()),
        (Want::Remove, _) if own_budget(seen).is_some() || seen.pods_with(Role::Guard).next().is_some() => {
            return Err("waits for the guards to go".into());
        }
        (Want::Remove, _) => return slot().map(|()| Clearance::Free),
        (_, Some(Finding::Empty | Finding::Unproven)) => return Ok(Clearance::Free),
        // A pod that has never been healthy is still a first install: members of a quorum must come up together.
        (_, Some(Finding::Broken)) if member.now.is_swapping() || member.now.current_hash.is_none() => {
            return Ok(Clearance::Free);
        }
        (_, Some(Finding::Broken)) if member.ready_guard().is_some() => {
            return Err("has recovered, and will be checked again".into());
        }
        (_, Some(Finding::Broken)) => slot()?,
        (_, Some(Finding::Serving)) => {
            let witnesses = peers(seen, others())?;
            silence::heed(seen, memory, members, &witnesses, plan)?;
            if !member.now.is_claimed() {
                own_guard(seen, member)?;
            }
        }
    }
    if let Some(holder) = group::turn_holder(seen).filter(|_| !member.now.is_swapping()) {
        return Err(format!("waits for set {holder} of the same group; pause that set to go first"));
    }
    match member.setback() {
        Some(setback) if !member.now.is_claimed() && !plan.is_due(member.retry_at()) => {
            Err(format!("will try again: {}", setback.message))
        }
        _ => Ok(Clearance::Budgeted),
    }
}

/// The available peers, if there are enough.
fn peers<'a>(seen: &Snapshot, others: impl Iterator<Item = &'a Member<'a>>) -> Result<Vec<Witness>, String> {
    let (mut witnesses, mut blockers) = (Vec::new(), Vec::new());
    for other in others {
        match other.availability() {
            Ok(witness) => witnesses.push(witness),
            Err(why) => blockers.push(format!("{} {why}", other.name())),
        }
    }
    let count = witnesses.len() + blockers.len() + 1;
    let floor = seen.set.spec.rollout.floor(count);
    match () {
        () if witnesses.len() >= floor => Ok(witnesses),
        () if count <= floor => Err(format!(
            "waits because minAvailable is {floor} and there are only {count} members; add a node, or lower it"
        )),
        () => Err(format!("waits because {floor} must stay available, and {}", text::list(blockers, ", and ", 3))),
    }
}

/// Evicting a guard that is not Ready would be admitted without asking the budget.
fn own_guard(seen: &Snapshot, member: &Member) -> Result<(), String> {
    let is_drained = member.guard.is_none() && member.node.is_some_and(|node| node.cordoned);
    match (member.ready_guard(), own_budget(seen)) {
        _ if !member.is_guarded || is_drained => Ok(()),
        (None, _) => Err("waits for its guard to be Ready".into()),
        (_, Some(budget)) if budget.disruptions_allowed > 0 => Ok(()),
        _ => {
            Err("waits for its PodDisruptionBudget to allow a disruption; if that lasts, check kube-controller-manager"
                .into())
        }
    }
}

/// Returns whether the node's guard is out of the way. A refusal releases the claim.
fn evict(seen: &Snapshot, memory: &Memory, member: &mut Member, plan: &mut Plan) -> bool {
    let Some(guard) = member.guard else {
        // Another leader may have made the claim, and seen a guard that this cache has yet to show.
        let is_evicted = |name: &str| memory.evictions.get(name).is_some_and(|answer| answer.refusal.is_none());
        if let Some(record) = member.entry.guarding.guard.as_ref().filter(|record| !is_evicted(&record.name)) {
            plan.confirm(Fact::PodGone(record.name.clone()));
        }
        return true;
    };
    let claimed = member.now.attempt.as_ref().map_or(seen.now, |attempt| attempt.since);
    match memory.evictions.get(&guard.name).filter(|answer| answer.at >= claimed).map(|answer| &answer.refusal) {
        Some(None) => return true,
        Some(Some(refusal)) => {
            member.set_back("EvictionRefused", &format!("its guard could not be evicted: {refusal}"));
            hold(member, format!("will try again: its guard could not be evicted: {refusal}"), plan);
        }
        None => plan.effect(Effect::Evict { pod: guard.name.clone(), uid: guard.uid.clone() }),
    }
    false
}

fn commit(member: &mut Member, plan: &mut Plan) {
    member.enter(Phase::Committing);
    member.claim();
    let name = member.name();
    match (member.want.target(), finding(member)) {
        (None, _) => plan.event("NodeRemoving", &format!("{name}: removing the static pod")),
        (Some(target), Some(Finding::Unproven)) => {
            plan.event("NodeUpdating", &format!("{name}: checking revision {}", target.revision))
        }
        (Some(target), _) => plan.event("NodeUpdating", &format!("{name}: swapping in revision {}", target.revision)),
    }
}

fn hold(member: &mut Member, reason: String, plan: &mut Plan) {
    member.wait = Some(reason);
    if member.now.phase() == Some(Phase::Claimed) {
        member.release();
        return member.enter(Phase::Staged);
    }
    // Only the node can say whether an inherited swap has ended, or whether its pod has broken or recovered.
    let is_doubtful = match finding(member) {
        _ if member.now.is_claimed() => true,
        Some(Finding::Serving) => !member.looks_up(),
        Some(Finding::Broken) => member.ready_guard().is_some(),
        _ => false,
    };
    let staged = member.now.attempt.as_ref().map(|attempt| attempt.since).unwrap_or_default();
    if is_doubtful && member.is_node_ready() && plan.is_due(staged + FINDING_LIFE) {
        member.enter(Phase::Staging);
    }
}
