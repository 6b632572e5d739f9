//! Nodes whose root mount is private, as on hosts without systemd. Only a pod that the runtime refuses shows it.

use std::collections::BTreeSet;

use super::NodeStatusReconciler;
use crate::api::NodeName;
use crate::api::labels::Role;
use crate::engine::Plan;
use crate::kinds::static_pod_set::{PODS, SetSnapshot};

/// Lists such nodes, and then deletes the refused pods, which whoever made them makes again.
pub(super) fn follow(seen: &SetSnapshot, plan: &mut Plan<NodeStatusReconciler>) {
    let known = &seen.set.status().selection.private_root_nodes;
    let mut nodes: BTreeSet<&NodeName> = known.iter().collect();
    for pod in seen.pods.values().filter(|pod| pod.meets_private_root && !pod.terminating) {
        match pod.role {
            Role::Stage | Role::Commit | Role::Prune | Role::Sync | Role::Census if known.contains(&pod.node) => {
                plan.delete(&PODS, &pod.name, &pod.uid);
            }
            // The last two are replaced for having an old order.
            Role::Stage | Role::Commit | Role::Prune | Role::Sync | Role::Census | Role::Guard | Role::Audit => {
                nodes.insert(&pod.node);
            }
            _ => {}
        }
    }
    plan.set.private_root_nodes = nodes.into_iter().filter(|node| seen.nodes.contains_key(*node)).cloned().collect();
}
