//! installer: move each node to what it should run, within the budget.
//!
//! ```text
//! Staging -> Staged -> Claimed -> Committing -> (recorded)
//!   ^  \-> Pulling -\      |           |
//!   \--- Waiting <---+-----+-----------/
//! ```
//!
//! From Committing on, the claim ends only when a report shows that the node has no swap in flight and no token
//! that a commit could still quote. Staging voids earlier tokens, so staging again is how anything is cancelled.

mod budget;
mod conditions;
mod group;
mod history;
mod live;
mod member;
mod pods;
mod reports;
mod schedule;
mod silence;

use self::member::Member;
pub(crate) use self::member::{LEAVING, availability};
use crate::api::{Installation, ManagementState, NodeStatus, Progress, StaticPodSetStatus};
use crate::cache::{Snapshot, Visibility};
use crate::reconcilers::conditions::{
    FALLBACK_DEGRADED, INSTALLER_CONTROLLER_DEGRADED, NODE_INSTALLER_DEGRADED, NODE_INSTALLER_PROGRESSING,
    NODE_INSTALLER_UPGRADEABLE, STATIC_PODS_AVAILABLE, STATIC_PODS_DEGRADED,
};
use crate::reconcilers::{Memory, Reconciler};

type Plan<'a> = crate::reconcilers::Plan<'a, Installer>;

pub(crate) struct Installer;

impl Reconciler for Installer {
    const MANAGER: &'static str = "staticpod-installer";
    const DEGRADED: &'static str = INSTALLER_CONTROLLER_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[
        NODE_INSTALLER_PROGRESSING,
        NODE_INSTALLER_DEGRADED,
        NODE_INSTALLER_UPGRADEABLE,
        STATIC_PODS_AVAILABLE,
        STATIC_PODS_DEGRADED,
        FALLBACK_DEGRADED,
    ];
    type Seen = Snapshot;
    type Set = Progress;
    type Node = Installation;

    fn set_fields(status: &StaticPodSetStatus) -> &Progress {
        &status.progress
    }

    fn node_fields(entry: &NodeStatus) -> &Installation {
        &entry.installation
    }

    fn plan(seen: &Snapshot, memory: &Memory, plan: &mut Plan) {
        let status = seen.set.status();
        let is_current = seen.set.is_assigned();
        if is_current {
            plan.set.observed_revision = status.publication.latest_available_revision;
            plan.set.reported_generation = seen.set.metadata.generation;
        }
        if seen.visibility != Visibility::Visible {
            if is_current {
                conditions::blind(plan);
            }
            return;
        }

        let mut members = Member::all(seen);
        reports::absorb(seen, &mut members, plan);
        if seen.set.spec.management_state != ManagementState::Unmanaged && is_current {
            live::sync(seen, &mut members, plan);
            schedule::retarget(seen, &mut members, plan);
            budget::advance(seen, memory, &mut members, plan);
            schedule::begin(seen, &mut members, plan);
        }
        if seen.set.spec.management_state != ManagementState::Unmanaged {
            pods::run(seen, memory, &mut members, plan);
        }
        note_progress(seen, &members, plan);
        history::note(seen, &members, plan);
        conditions::note_activities(seen, &mut members, is_current, plan);
        if is_current {
            conditions::report(seen, &members, plan);
        }
        plan.nodes.extend(members.into_iter().map(|member| (member.name().clone(), member.now)));
    }
}

fn note_progress(seen: &Snapshot, members: &[Member], plan: &mut Plan) {
    let latest = seen.set.status().publication.latest_available_revision;
    plan.set.halted_revision.take_if(|halted| Some(*halted) != latest);

    let counted = members.iter().filter(|member| !member.is_skipped);
    let mut revisions = counted
        .map(|member| member.now.current_revision.filter(|_| !member.now.is_claimed() && !member.now.is_stranded()));
    if let Some(Some(common)) = revisions.next()
        && revisions.all(|revision| revision == Some(common))
        && Some(common) > plan.set.stable_revision
        && Some(common) != plan.set.halted_revision
    {
        plan.set.stable_revision = Some(common);
        plan.event("RolloutCompleted", &format!("revision {common} is healthy on every node"));
    }
}
