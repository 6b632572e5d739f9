//! guard: an evictable pod that stands for each static pod, the PodDisruptionBudget over them, and the audit pods.
//!
//! A drain lists a node's pods once, and is done when those have gone, whoever deleted them. So deleting the guard of
//! a cordoned node admits its drain, and no guard is deleted there unless its static pod is broken or being replaced.

mod disruption;
mod drift;
mod expiry;
mod lapse;
mod post;
mod resident;
mod succession;

use std::collections::BTreeSet;

use self::post::Post;
use self::succession::Successions;
use super::{PODS, PerNode, SetSnapshot};
use crate::api::conditions::{CERTIFICATES_DEGRADED, DRIFT_DEGRADED, GUARD_CONTROLLER_DEGRADED};
use crate::api::labels::Role;
use crate::api::{Guarding, ManagementState};
use crate::common::Visibility;
use crate::engine::Reconciler;

type Plan<'a> = crate::engine::Plan<'a, GuardReconciler>;

pub(crate) struct GuardReconciler;

impl Reconciler for GuardReconciler {
    const MANAGER: &'static str = "staticpod-guard";
    const DEGRADED: &'static str = GUARD_CONTROLLER_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[DRIFT_DEGRADED, CERTIFICATES_DEGRADED];
    type Snapshot = SetSnapshot;
    type Fields = PerNode<(), Guarding>;
    type Memory = ();

    fn plan(seen: &SetSnapshot, (): &(), plan: &mut Plan) {
        let mut problems = Vec::new();
        if seen.visibility == Visibility::Visible && seen.set.management_state() != ManagementState::Unmanaged {
            let least = disruption::min_available(seen);
            problems.extend(disruption::keep(seen, least, plan));
            residents(seen, disruption::asks_for(seen, least), plan, &mut problems);
        } else {
            plan.nodes.values_mut().for_each(|fields| fields.guard_failure = None);
        }
        plan.problems(Self::DEGRADED, &problems);
        drift::condition(seen, plan);
        expiry::condition(seen, plan);
    }
}

/// Runs the pods that stay on each node, and deletes every other of their kind.
fn residents(seen: &SetSnapshot, is_budget_current: bool, plan: &mut Plan, problems: &mut Vec<(&str, String)>) {
    let mut successions = Successions::new(seen, is_budget_current);
    let mut kept = BTreeSet::new();
    let posts = Post::all(seen);
    for post in &posts {
        let mut fields = post.entry.guarding.clone();
        kept.extend(post.tend(&mut fields, &mut successions, plan));
        drift::audit(post, &mut fields, plan);
        kept.extend(fields.guard_successor.clone().into_iter().chain(fields.audit.clone()));
        let line = |failure| format!("{}: its guard is not running: {failure}", post.node.name);
        problems.extend(fields.guard_failure.as_ref().map(|failure| ("GuardNotRunning", line(failure))));
        plan.nodes.insert(post.node.name.clone(), fields);
    }
    // Whether a Node is gone or only missing from this cache is for node-status to find out.
    for entry in seen.set.status().members().filter(|entry| seen.node_of(entry).is_none()) {
        let Guarding { guard, guard_successor, audit, .. } = entry.guarding.clone();
        kept.extend([guard.map(|guard| guard.name), guard_successor, audit].into_iter().flatten());
    }
    let pods = seen.pods_with(Role::Guard).chain(seen.pods_with(Role::Audit));
    for pod in pods.filter(|pod| !pod.terminating && !kept.contains(&pod.name)) {
        plan.delete(&PODS, &pod.name, &pod.uid);
    }
}
