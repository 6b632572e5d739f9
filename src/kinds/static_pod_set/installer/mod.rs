//! installer: move each node to what it should run, within the budget.
//!
//! A plan hears what the nodes have reported, steers each towards its goal, and gives out the turns. Each of these
//! raises events for the state machine in [`machine`]. The pods and the conditions then follow from the states.

mod activity;
mod checks;
mod conditions;
mod etcd;
mod goals;
mod guards;
mod history;
mod jobs;
mod live;
mod machine;
mod pods;
mod progress;
mod reports;
mod turns;

use std::time::Duration;

use self::machine::{Event, apply};
use super::lease::Leases;
use super::member::Member;
use super::start::Rules;
use super::state::State;
use super::{PerNode, SetSnapshot};
use crate::api::conditions::{
    FALLBACK_DEGRADED, INSTALLER_CONTROLLER_DEGRADED, NODE_INSTALLER_DEGRADED, NODE_INSTALLER_PROGRESSING,
    NODE_INSTALLER_UPGRADEABLE, STATIC_PODS_AVAILABLE, STATIC_PODS_DEGRADED,
};
use crate::api::{Installation, ManagementState, Progress};
use crate::common::Visibility;
use crate::engine::{Answers, Reconciler};

/// An edit is assigned within seconds, unless another reconciler is stuck.
const ASSIGNMENT_PATIENCE: Duration = Duration::from_secs(30);

type Plan<'a> = crate::engine::Plan<'a, Installer>;

pub(crate) struct Installer;

#[derive(Default)]
pub(crate) struct InstallerMemory {
    /// By the guard's name.
    evictions: Answers,
    leases: Leases,
    logs: jobs::Logs,
}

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
    type Snapshot = SetSnapshot;
    type Fields = PerNode<Progress, Installation>;
    type Memory = InstallerMemory;

    fn plan(seen: &SetSnapshot, memory: &InstallerMemory, plan: &mut Plan) {
        let status = seen.set.status();
        let is_current = seen.set.is_assigned();
        if is_current {
            plan.set.observed_revision = status.publication.latest_available_revision;
            plan.set.reported_generation = seen.set.metadata.generation;
        }
        let mut members = Member::all(seen);
        let is_visible = seen.visibility == Visibility::Visible;
        let may_touch = is_visible && seen.set.management_state() != ManagementState::Unmanaged;
        for member in members.iter_mut().filter(|_| is_visible) {
            jobs::poll(member, memory, plan);
        }
        let failures = if is_visible { reports::absorb(seen, &mut members, plan) } else { Vec::new() };
        if may_touch && is_current {
            for member in members.iter_mut().filter(|member| member.node.is_some()) {
                live::sync(member, plan);
                goals::steer(member, plan);
                checks::lapse(member);
            }
            turns::swap(seen, memory, &mut members, plan);
            turns::stage(seen, &mut members, plan);
        } else {
            // A claim that cannot lead to a swap would hold up the rest of the group for as long as that lasts.
            for member in &mut members {
                if let State::Claimed { work, .. } = member.state()
                    && (!may_touch || plan.is_due(work.since + ASSIGNMENT_PATIENCE))
                {
                    apply(member, Event::Release);
                }
            }
        }
        members.iter_mut().for_each(checks::lapse);
        plan.set.next_window.take_if(|_| !may_touch);
        if may_touch {
            etcd::census(seen, plan);
            jobs::run(seen, &mut members, plan);
            pods::run(seen, memory, &mut members, plan);
        }
        if is_visible {
            // A node may leave meanwhile, and take with it the record that keeps its Job watched.
            plan.set.jobs_left = !seen.jobs.is_empty() && (!may_touch || seen.set.status().progress.jobs_left);
            note_progress(seen, &members, plan);
            history::note(seen, &members, &failures, plan);
            activity::record(&mut members, is_current, plan);
        }
        match (is_current, is_visible) {
            (true, true) => conditions::report(seen, &members, plan),
            (true, false) => conditions::blind(plan),
            (false, _) => {}
        }
        plan.nodes.extend(members.into_iter().map(|member| (member.name().clone(), member.installation)));
    }
}

fn rules<'a>(seen: &'a SetSnapshot, plan: &Plan) -> Rules<'a> {
    Rules { halted: plan.set.halted_revision, ..Rules::of(&seen.set) }
}

fn note_progress(seen: &SetSnapshot, members: &[Member], plan: &mut Plan) {
    let latest = seen.set.status().publication.latest_available_revision;
    plan.set.halted_revision.take_if(|halted| Some(*halted) != latest);

    let counted = members.iter().filter(|member| !seen.set.spec.rollout.skip_nodes.contains(member.name()));
    let mut revisions = counted.map(|member| {
        member.installation.current_revision.filter(|_| !member.is_claimed() && !member.installation.is_stranded())
    });
    if let Some(Some(common)) = revisions.next()
        && revisions.all(|revision| revision == Some(common))
        && Some(common) > plan.set.stable_revision
        && Some(common) != plan.set.halted_revision
    {
        plan.set.stable_revision = Some(common);
        plan.event("RolloutCompleted", &format!("revision {common} is healthy on every node"));
    }
}
