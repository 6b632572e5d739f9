//! What each node is to do, and what that means for the attempt that it has.

use std::time::Duration;

use super::machine::{Event, apply};
use super::{Member, Plan, rules};
use crate::api::{Desire, DriftPolicy, ManagementState};
use crate::kinds::static_pod_set::member::{backoff, drift_since};
use crate::kinds::static_pod_set::owner::{has_owner, is_unchecked};
use crate::kinds::static_pod_set::start::{Rules, Start, may_start};
use crate::kinds::static_pod_set::state::{Goal, State};
use crate::protocol::Target;

const INHERITED_PULL_LIMIT: Duration = Duration::from_secs(20);
/// A stage pod that has not started by then is probably waiting for its Secret.
const MOUNT_PATIENCE: Duration = Duration::from_secs(20);

pub(super) fn steer(member: &mut Member, plan: &mut Plan) {
    if member.seen.set.management_state() == ManagementState::Managed {
        let (installation, desire) = (&mut member.installation, &member.entry.desire);
        installation.removed = false;
        // The same content under a new number.
        if !installation.is_swapping()
            && !installation.is_stranded()
            && desire.desired_hash == installation.current_hash
        {
            installation.current_revision = desire.desired_revision.or(installation.current_revision);
        }
    }
    member.goal = goal(member, plan);
    if let Some(event) = correction(member, plan) {
        apply(member, event);
    }
}

fn goal(member: &Member, plan: &mut Plan) -> Option<Goal> {
    let (installation, desire, rules) = (&member.installation, &member.entry.desire, rules(member.seen, plan));
    may_start(rules, member.entry, Start::Upkeep).ok()?;
    if rules.set.management_state() == ManagementState::Removed {
        return (!installation.removed).then_some(Goal::Remove);
    }
    if let Some(target) = restoration(member, rules, plan) {
        return Some(Goal::Restore(target));
    }
    let target = Target { revision: desire.desired_revision?, hash: desire.desired_hash.clone()? };
    let is_in_place = !member.is_swapping() && installation.on_disk().desired_hash == desire.desired_hash;
    let is_wanted = if is_in_place && installation.primed && !installation.is_stranded() {
        // A brake keeps it between the two passes, with content that no revision could give it again.
        false
    } else if is_in_place && installation.is_stranded() {
        // Judging a pod again restarts nothing, and is how health after a missed deadline comes to count.
        let due =
            installation.last_failed_time.unwrap_or_default() + backoff(installation.last_failed_count.unwrap_or(1));
        member.state().work().is_some() || (member.ready_mirror().is_some() && plan.is_due(due))
    } else {
        (!is_in_place || is_to_be_repaired(member) || needs_certificates(member, plan))
            && may_start(rules, member.entry, Start::Update { member, target: &target }).is_ok()
    };
    is_wanted.then_some(Goal::Install(target))
}

/// The content to run again on a node whose manifest may no longer hold it, where an owner writes that too.
fn restoration(member: &Member, rules: Rules, plan: &mut Plan) -> Option<Target> {
    let (installation, desire) = (&member.installation, &member.entry.desire);
    let work = member.state().work();
    let under_way = work.and_then(|work| if let Goal::Restore(target) = &work.goal { Some(target) } else { None });
    if !has_owner(rules.set) || member.is_swapping() {
        return under_way.cloned();
    }
    // What it runs is no revision's content. The second pass takes in what the owner has written.
    if installation.primed {
        return None;
    }
    let Desire { desired_revision, desired_hash } = installation.on_disk();
    let target =
        under_way.cloned().or(desired_revision.zip(desired_hash).map(|(revision, hash)| Target { revision, hash }))?;
    // Newer content does the job as well, if the node can get it. One whose API server is down may not.
    let has_newer = desire.desired_revision.is_some() && desire.desired_hash.as_ref() != Some(&target.hash);
    let is_refused = under_way.and(member.state().setback()).is_some_and(|setback| setback.reason.is_preflight());
    let is_held_up =
        member.pod().filter(|pod| pod.pending).is_some_and(|pod| plan.is_due(pod.created + MOUNT_PATIENCE));
    let is_getting_newer = work.is_some() && under_way.is_none() && !is_held_up;
    let is_called_for = match drift_since(member.entry, installation) {
        _ if has_newer && (member.looks_up() || is_refused || is_getting_newer) => false,
        Some(drift) if drift.mends => true,
        Some(drift) => {
            drift.repairable
                && rules.set.spec.drift == DriftPolicy::Repair
                && rules.may_spread(Some(target.revision)).is_ok()
        }
        None if under_way.is_some() => true,
        None => {
            let is_in_doubt = is_unchecked(installation, member.mirror) || member.lacks_shared_files();
            member.is_node_ready() && !installation.is_stranded() && is_in_doubt
        }
    };
    is_called_for.then_some(target)
}

fn needs_certificates(member: &Member, plan: &mut Plan) -> bool {
    !member.outdated_certificates().is_empty() || member.renewal_due().is_some_and(|due| plan.is_due(due))
}

fn is_to_be_repaired(member: &Member) -> bool {
    let spec = &member.seen.set.spec;
    drift_since(member.entry, &member.installation).is_some_and(|drift| {
        drift.repairable && (drift.passes(spec.drift) || drift.is_mended_by(&spec.merged_manifests))
    })
}

/// What an attempt needs that is no longer for the node's goal, or has waited long enough.
fn correction(member: &Member, plan: &mut Plan) -> Option<Event> {
    let (state, goal) = (member.state(), member.goal.as_ref());
    let work = state.work()?;
    let redirection = || goal.cloned().map_or(Event::Cancel, Event::Begin);
    let is_on_course = match (state, goal) {
        _ if !member.is_swapping() => goal == Some(&work.goal),
        (_, Some(goal)) => goal.has_effect_of(&work.goal),
        // A swap that is under way when the rollout stops is left to finish. A removal is not.
        (State::Committing { .. }, None) => work.goal != Goal::Remove,
        // It has been cancelled already.
        (_, None) => work.goal == Goal::Remove,
    };
    match state {
        _ if !is_on_course && member.is_swapping() => Some(redirection()),
        // The next attempt waits for its turn to stage.
        _ if !is_on_course => Some(Event::Cancel),
        // A pull that never ends must not keep an inherited claim for ever: staging again learns its verdict.
        State::Pulling { inherited: true, .. } => {
            let pull = member.pod().filter(|pod| pod.trouble.is_some())?;
            plan.is_due(pull.created + INHERITED_PULL_LIMIT).then(redirection)
        }
        // The edit may be the cure, so the refusal must not pass for an answer to it.
        State::Staging { .. } | State::Pulling { .. } | State::Waiting { .. }
            if member.seen.set.status().progress.reported_generation != member.seen.set.metadata.generation
                && work.setback.as_ref().is_some_and(|setback| setback.reason.needs_person())
                && work.silence.is_none() =>
        {
            Some(redirection())
        }
        State::Waiting { .. } => plan.is_due(member.retry_at()).then_some(Event::Restage),
        _ => None,
    }
}
