//! What each node wants, and which nodes stage for it now.

use std::time::Duration;

use super::member::{Want, backoff};
use super::{Member, Plan, live};
use crate::api::{DriftPolicy, ManagementState, Phase};
use crate::cache::Snapshot;
use crate::protocol::Target;

const PULL_PATIENCE: Duration = Duration::from_secs(20);

/// Drops or redirects attempts that are no longer for what their node wants.
pub(super) fn retarget(seen: &Snapshot, members: &mut [Member], plan: &mut Plan) {
    for member in members.iter_mut().filter(|member| member.node.is_some()) {
        let desire = &member.entry.desire;
        if seen.set.spec.management_state == ManagementState::Managed {
            member.now.removed = false;
            // The same content under a new number.
            if !member.now.is_swapping() && !member.now.is_stranded() && desire.desired_hash == member.now.current_hash
            {
                member.now.current_revision = desire.desired_revision.or(member.now.current_revision);
            }
        }
        member.want = want(seen, member, plan);
        let Some(attempt) = &member.now.attempt else { continue };
        let target = member.want.target();
        let is_same = attempt.hash.as_ref() == target.map(|target| &target.hash);

        if member.now.is_swapping() {
            // A swap that is under way when the rollout stops is left to finish. A removal is not.
            let may_finish = attempt.phase == Phase::Committing && member.want == Want::Nothing;
            let is_on_course = if may_finish { attempt.hash.is_some() } else { is_same };
            if !is_on_course {
                member.begin();
            }
        } else if !is_same || member.want == Want::Nothing || attempt.revision != target.map(|target| target.revision) {
            // No commit pod has been made for its token, so the node need not be asked.
            member.release();
            member.now.attempt = None;
        }
        // A pull that never ends must not keep an inherited claim for ever: staging again learns its verdict.
        if let Some(pull) = member
            .pod()
            .filter(|pod| pod.lacks_image && member.now.is_swapping() && member.now.phase() == Some(Phase::Pulling))
            && plan.is_due(pull.created + PULL_PATIENCE)
        {
            member.begin();
        }
        if member.now.phase() == Some(Phase::Waiting) && plan.is_due(member.retry_at()) {
            member.enter(Phase::Staging);
        }
    }
}

fn want(seen: &Snapshot, member: &Member, plan: &mut Plan) -> Want {
    let (spec, now, desire) = (&seen.set.spec, &member.now, &member.entry.desire);
    if member.is_skipped || member.entry.departure.leaving {
        return Want::Nothing;
    }
    if spec.management_state == ManagementState::Removed {
        return if now.removed { Want::Nothing } else { Want::Remove };
    }
    let (Some(revision), Some(hash)) = (desire.desired_revision, desire.desired_hash.clone()) else {
        return Want::Nothing;
    };
    let on_disk = now.on_disk().desired_hash;
    let is_wanted = if now.is_stranded() && on_disk.as_ref() == Some(&hash) && !now.is_swapping() {
        // Judging a pod again restarts nothing, and is how health after a missed deadline comes to count.
        let due = now.last_failed_time.unwrap_or_default() + backoff(now.last_failed_count.unwrap_or(1));
        now.attempt.is_some() || (member.ready_mirror().is_some() && plan.is_due(due))
    } else {
        let has_failed = now.last_failed_revision == Some(revision) && now.last_failed_hash.as_ref() == Some(&hash);
        // The revision reconciler holds nodes back too, but it may not have seen the halt yet.
        let is_stopped = spec.rollout.paused || plan.set.halted_revision == Some(revision);
        let is_newcomer = on_disk.is_none() && seen.set.newcomers_revision() == Some(revision);
        (now.is_swapping() || on_disk.as_ref() != Some(&hash) || is_to_be_repaired(seen, member))
            && !has_failed
            && (!is_stopped || is_newcomer)
    };
    if is_wanted { Want::Install(Target { revision, hash }) } else { Want::Nothing }
}

fn is_to_be_repaired(seen: &Snapshot, member: &Member) -> bool {
    let spec = &seen.set.spec;
    let drift = member
        .entry
        .guarding
        .drift
        .as_ref()
        .filter(|drift| drift.repairable && Some(drift.time) > member.now.settled_time);
    drift.is_some_and(|drift| {
        spec.drift == DriftPolicy::Repair
            || drift.manifest.as_ref().is_some_and(|file| spec.merged_manifests.contains(file))
    })
}

/// Stages as many nodes ahead as may swap at once, so that they are ready when their turn comes.
pub(super) fn begin(seen: &Snapshot, members: &mut [Member], plan: &mut Plan) {
    let allowance = seen.set.spec.rollout.allowance(members.len());
    // A node that cannot go on must not keep another from staging.
    let is_busy =
        |member: &&Member| member.is_node_ready() && member.now.attempt.is_some() && member.setback().is_none();
    let mut room = allowance.saturating_mul(2).saturating_sub(members.iter().filter(is_busy).count());
    let is_cordoned = |member: &Member| member.node.is_some_and(|node| node.cordoned);

    for member in members.iter_mut().filter(|member| member.want != Want::Nothing && member.now.attempt.is_none()) {
        // A node that is already out of the budget costs nothing to update, and the others may be waiting for it.
        let is_out = member.want != Want::Remove && (!member.looks_up() || is_cordoned(member));
        if !member.is_node_ready() {
            member.wait =
                Some("waits for the Node to be Ready; delete it, or list it in skipNodes, if it will not be".into());
        } else if member.want != Want::Remove && live::is_missing(seen, member) {
            member.wait = Some("waits for its live volumes".into());
        } else if is_out || room > 0 {
            room = room.saturating_sub(1);
            member.begin();
            if let Some(target) = member.want.target() {
                plan.event("NodeStaging", &format!("{}: staging revision {}", member.name(), target.revision));
            }
        }
    }
}
