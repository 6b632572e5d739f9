//! The PodDisruptionBudget over the guards.

use std::collections::BTreeSet;

use serde_json::json;

use super::Plan;
use crate::api::NodeStatus;
use crate::api::labels::{self, Role};
use crate::common::disruption::keep_budget;
use crate::kinds::static_pod_set::budget::{disruption_budget, is_guarded};
use crate::kinds::static_pod_set::objects::budget_name;
use crate::kinds::static_pod_set::{PodView, SetSnapshot};

/// The set's floor, and more for as long as the floor alone would admit a drain that it should not.
pub(super) fn min_available(seen: &SetSnapshot) -> usize {
    let floor = seen.set.floor(seen.set.status().members().count());
    floor.saturating_add(doubles(seen) + usize::from(holds_a_drain(seen, floor)))
}

/// The guards that may be Ready and stand for no further member: successors, and those that are about to be deleted.
fn doubles(seen: &SetSnapshot) -> usize {
    let fields = || seen.set.status().members().map(|entry| &entry.guarding);
    let counted: BTreeSet<&String> = fields().filter_map(|fields| Some(&fields.guard.as_ref()?.name)).collect();
    let running = seen.pods_with(Role::Guard).filter(|pod| !pod.terminating && pod.ending.is_none());
    let others = running.map(|pod| &pod.name).filter(|name| !counted.contains(name));
    others.chain(fields().filter_map(|fields| fields.guard_successor.as_ref())).collect::<BTreeSet<_>>().len()
}

/// Whether a cordoned node has a guard that the others cannot do without.
///
/// The API server evicts an unready pod if the budget's status shows the floor met, and that status still counts a
/// guard that has only just turned unready: for a moment, or until kube-controller-manager is back. A budget that is
/// short already refuses it.
fn holds_a_drain(seen: &SetSnapshot, floor: usize) -> bool {
    let guard = |entry: &NodeStatus| seen.pods.get(&entry.guarding.guard.as_ref()?.name).map(AsRef::as_ref);
    let guards = || seen.set.status().members().filter_map(|entry| Some((seen.node_of(entry)?, guard(entry)?)));
    let ready = guards().filter(|(_, pod)| pod.ready).count();
    let is_needed = |pod: &PodView| ready - usize::from(pod.ready) < floor;
    guards().any(|(node, pod)| node.cordoned && is_needed(pod))
}

/// Whether the stored budget asks for that many guards.
pub(super) fn asks_for(seen: &SetSnapshot, least: usize) -> bool {
    disruption_budget(seen).is_some_and(|budget| budget.spec["minAvailable"] == least)
}

/// Returns the collision, if the budget's name is someone else's.
pub(super) fn keep(seen: &SetSnapshot, least: usize, plan: &mut Plan) -> Option<(&'static str, String)> {
    let (set, name) = (&seen.set, budget_name(&seen.set));
    let spec = json!({
        // A percentage or maxUnavailable would need the owner to have a scale subresource.
        "minAvailable": least,
        "selector": {"matchLabels": {labels::SET: set.name(), labels::ROLE: Role::Guard.as_str()}},
        // A restart of the kubelet makes a guard unready too. One whose pod is really broken is released.
        "unhealthyPodEvictionPolicy": "IfHealthyBudget",
    });
    keep_budget(&**set, &name, seen.budget.as_deref(), is_guarded(set).then_some(spec), plan)
}
