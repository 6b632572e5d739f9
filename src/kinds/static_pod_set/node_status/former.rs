//! Nodes that have left the set with its pod: keeping them in view, and taking the pod off when asked.

use std::collections::BTreeMap;
use std::time::Duration;

use super::NodeStatusReconciler;
use crate::api::{FormerMember, MOST_NODES, ManagementState, NodeName, NodeStatus, Removal, Revision};
use crate::common::{NodeView, Visibility};
use crate::kinds::static_pod_set::objects::{fit, fresh_id, health_gate, removal_pod, task_pod};
use crate::kinds::static_pod_set::{Ending, PODS, SetSnapshot, ending};
use crate::protocol::{Commit, Outcome, Permit, Report, Stage, Standing, Task};
use crate::text;

const RETRY: Duration = Duration::from_secs(15);

type Plan<'a> = crate::engine::Plan<'a, NodeStatusReconciler>;

/// Brings the list up to date. `has_left` is whether a Node is known not to match the selector.
pub(super) fn list(seen: &SetSnapshot, has_left: impl Fn(&NodeView) -> bool, plan: &mut Plan) {
    let status = seen.set.status();
    let entries: BTreeMap<&NodeName, &NodeStatus> = status.members().map(|entry| (&entry.node_name, entry)).collect();
    // It also finds a node that left under an earlier release, or an earlier set of this name.
    let has_mirror = |node: &NodeView| seen.mirror_on(&node.name).is_some_and(|pod| pod.hash.is_some());
    let of_node = |node: &NodeView| {
        let known = status.former(&node.name).filter(|former| former.node_uid == node.uid);
        let entry =
            entries.get(&node.name).filter(|entry| seen.node_of(entry).is_some()).map(|entry| &entry.installation);
        let is_busy = known.and_then(|former| former.removal.as_ref()).is_some_and(|removal| removal.id.is_some());
        let anew = |revision: Option<Revision>, removal: Option<Removal>| FormerMember {
            node_name: node.name.clone(),
            node_uid: node.uid.clone(),
            revision,
            removal,
        };
        match (known, entry) {
            (Some(known), _) if is_busy => Some(known.clone()),
            // It stays listed until it has an entry again.
            (known, None) if !has_left(node) => known.filter(|known| !known.is_cleared()).cloned(),
            _ if !has_left(node) => None,
            (_, Some(entry)) if entry.removed => {
                has_mirror(node).then(|| anew(None, Some(Removal { done: true, ..Removal::default() })))
            }
            (Some(known), _) => (!known.is_cleared() || has_mirror(node)).then(|| known.clone()),
            (None, Some(entry)) if entry.is_claimed() || entry.on_disk().desired_hash.is_some() => {
                Some(anew(entry.on_disk().desired_revision.filter(|_| !entry.is_claimed()), None))
            }
            (None, _) => has_mirror(node).then(|| anew(None, None)),
        }
    };
    plan.set.former_members = seen.nodes.values().filter_map(|node| of_node(node)).take(MOST_NODES).collect();
}

/// Whether a node that has left is to be cleared here, and not as a member. A set that leaves its pods would otherwise
/// put one on a node that has lost it.
pub(super) fn is_cleared_apart(seen: &SetSnapshot, node: &NodeView) -> bool {
    let (set, has_pod) = (&seen.set, seen.mirror_on(&node.name).is_some());
    let is_leaving_pods = set.spec.management_state == ManagementState::Removed && set.leaves_pods();
    set.spec.remove_from.contains(&node.name)
        || (is_leaving_pods && node.ready && !has_pod && seen.visibility == Visibility::Visible)
}

/// Whether it comes back for the set's removal. Where that is a rollout, it goes last, so as to hold up no other.
pub(super) fn returns(seen: &SetSnapshot, node: &NodeView) -> bool {
    seen.set.spec.management_state == ManagementState::Removed
        && !is_cleared_apart(seen, node)
        && (!seen.set.leaves_pods() || seen.set.are_members_left())
}

/// Carries out `spec.removeFrom`, and returns what has gone wrong with it. These nodes are in no budget any more.
pub(super) fn remove(seen: &SetSnapshot, plan: &mut Plan) -> Vec<(&'static str, String)> {
    let (set, mut formers) = (&seen.set, std::mem::take(&mut plan.set.former_members));
    let may_touch = seen.visibility == Visibility::Visible && set.management_state() != ManagementState::Unmanaged;
    for former in formers.iter_mut().filter(|former| may_touch && !former.is_cleared()) {
        let Some(node) = seen.nodes.get(&former.node_name) else { continue };
        let is_wanted = is_cleared_apart(seen, node)
            && !set.spec.node_selector.matches(&node.labels)
            && !set.status().members().any(|entry| entry.node_name == node.name);
        former.removal = step(seen, former, node, is_wanted, plan);
        if let Some(name) = removal_pod(set, former).filter(|name| !seen.pods.contains_key(name)) {
            plan.create(&PODS, task_pod(seen, &name, node, task(seen, former)));
        }
    }
    let line = |former: &FormerMember| {
        let failure = former.removal.as_ref()?.failure.as_ref()?;
        Some(("RemovalFailed", format!("{}: cannot take the pod off: {failure}", former.node_name)))
    };
    let problems = formers.iter().filter_map(line).collect();
    plan.set.former_members = formers;
    problems
}

/// A commit that has been sent is seen to its end, wanted or not, so that the node cannot rejoin under it.
fn step(
    seen: &SetSnapshot,
    former: &FormerMember,
    node: &NodeView,
    is_wanted: bool,
    plan: &mut Plan,
) -> Option<Removal> {
    let removal = former.removal.clone().unwrap_or_default();
    let next = |token| Removal { id: Some(fresh_id(&seen.set, &node.name)), token, time: seen.now, ..removal.clone() };
    let failed = |why: &str| Removal {
        time: seen.now,
        failure: Some(fit(&seen.set, &text::printable(why))),
        ..Removal::default()
    };
    if !is_wanted && removal.token.is_none() {
        return None;
    }
    let Some(name) = removal_pod(&seen.set, former) else {
        return Some(if node.ready && plan.is_due(removal.time + RETRY) { next(None) } else { removal });
    };
    let Some(pod) = seen.pods.get(&name) else { return Some(removal) };
    Some(match pod.ending.as_ref().map(outcome) {
        None if node.ready && pod.never_starts(plan) => failed("the kubelet did not start a pod"),
        None => removal,
        Some(Ok((Outcome::Staged { token, .. }, _))) => next(Some(token)),
        Some(Ok((Outcome::Concluded, standing))) if removal.token.is_some() => {
            plan.event("StaticPodRemoved", &format!("{}: {}", node.name, Standing::after_removal(standing.as_ref())));
            Removal { time: seen.now, done: true, ..Removal::default() }
        }
        Some(Ok((Outcome::Refused { message, .. } | Outcome::Error(message), _)) | Err(message)) => failed(&message),
        Some(Ok(_)) => failed("a pod gave another's report"),
    })
}

fn outcome(ending: &Ending) -> Result<(Outcome, Option<Standing>), String> {
    Report::decode(&ending.message)
        .map(|report| (report.outcome, report.standing))
        .map_err(|_| text::clip(&ending.message, ending::LONGEST_QUOTE))
}

fn task(seen: &SetSnapshot, former: &FormerMember) -> Task {
    let Removal { id, token, .. } = former.removal.clone().unwrap_or_default();
    let is_left = seen.set.leaves_pods() && !seen.set.spec.remove_from.contains(&former.node_name);
    match token {
        None => Task::Stage(Stage { attempt: id.unwrap_or_default(), payload: None, rejection: None }.into()),
        Some(token) => Task::Commit(Commit {
            token,
            permit: if is_left { Permit::Vacated } else { Permit::Removal },
            gate: health_gate(seen),
            renews: false,
            most_pods: None,
        }),
    }
}
