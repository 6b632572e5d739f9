//! Replacing a working guard, which goes only once its successor is Ready.
//!
//! The budget counts pods, not nodes. So a successor is recorded first, the budget asks for one guard more, and only
//! then is the pod created.

use super::post::{Admission, Post};
use super::{Plan, resident};
use crate::api::NodeStatus;
use crate::api::labels::Role;
use crate::kinds::static_pod_set::{PODS, PodView, SetSnapshot, checks};
use crate::protocol::Task;

pub(super) enum Succession<'a> {
    /// The guard stays.
    None,
    /// A successor is wanted. It may have no name yet, or no pod.
    Coming(Option<String>, Option<&'a PodView>),
    /// This pod is the guard from now on.
    Done(&'a PodView),
}

/// What the nodes' successions share.
pub(super) struct Successions {
    /// Whether the budget allows for the successors on record.
    is_budget_current: bool,
    /// No rollout or drain needs the budget. Until a successor is Ready, the budget has one place less for them.
    is_calm: bool,
    is_turn_taken: bool,
}

impl Successions {
    pub fn new(seen: &SetSnapshot, is_budget_current: bool) -> Self {
        let members = || seen.set.status().members();
        let needs_budget = |entry: &NodeStatus| {
            entry.installation.attempt.is_some()
                || (entry.guarding.guard.is_some() && seen.node_of(entry).is_some_and(|node| node.cordoned))
        };
        Self {
            is_budget_current,
            is_calm: !members().any(needs_budget),
            is_turn_taken: members().any(|entry| entry.guarding.guard_successor.is_some()),
        }
    }

    /// `guard` is the node's present one, if that stays for now.
    pub fn advance<'a>(&mut self, post: &Post<'a>, guard: Option<&PodView>, plan: &mut Plan) -> Succession<'a> {
        let (seen, name) = (post.seen, post.entry.guarding.guard_successor.as_ref());
        let pod = name.and_then(|name| seen.pods.get(name)).map(AsRef::as_ref);
        let is_open = post.admission == Admission::Open;
        if let Some(pod) = pod.filter(|pod| is_open && pod.ready && !post.is_stale(pod)) {
            // A drain that begins after this read lists the successor too.
            plan.confirm(checks::uncordoned(post.node));
            return Succession::Done(pod);
        }
        // Rollouts wait for a guard of the present boot, so that one does not wait for them.
        let has_turn = self.is_calm && (name.is_some() || !self.is_turn_taken);
        let is_due = |guard: &PodView| guard.predates_boot(post.node) || (has_turn && post.is_stale(guard));
        if !is_open || !post.node.ready || !guard.is_some_and(|guard| guard.ready && is_due(guard)) {
            if let Some(name) = name.filter(|_| pod.is_none()) {
                plan.confirm(checks::pod_gone(seen, name));
            }
            return Succession::None;
        }
        self.is_turn_taken = true;
        let name = match (name, pod) {
            (None, _) => (post.guards == 1).then(|| resident::fresh_name(seen, Role::Guard, post.node)),
            (Some(name), None) => {
                if self.is_budget_current {
                    plan.create(&PODS, resident::pod(seen, name, post.node, Task::Guard {}));
                }
                Some(name.clone())
            }
            (Some(_), Some(pod)) if pod.terminating || post.is_stale(pod) || resident::is_spent(pod, plan) => None,
            (Some(name), Some(_)) => Some(name.clone()),
        };
        Succession::Coming(name, pod)
    }
}
