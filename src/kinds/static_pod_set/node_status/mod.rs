//! node-status: which nodes are members. No other reconciler adds an entry.

mod former;
mod private_root;

use std::collections::{BTreeMap, BTreeSet};

use super::objects::removal_pod;
use super::{PerNode, SetSnapshot, checks};
use crate::api::conditions::{NODE_CONTROLLER_DEGRADED, urgent};
use crate::api::{FormerMember, MOST_NODES, ManagementState, Membership, NodeName, Selection, Uid};
use crate::common::NodeView;
use crate::engine::{Plan, Reconciler};

pub(crate) struct NodeStatusReconciler;

impl Reconciler for NodeStatusReconciler {
    const MANAGER: &'static str = "staticpod-node-status";
    const DEGRADED: &'static str = NODE_CONTROLLER_DEGRADED;
    type Snapshot = SetSnapshot;
    type Fields = PerNode<Selection, Membership>;
    type Memory = ();

    fn plan(seen: &SetSnapshot, (): &(), plan: &mut Plan<Self>) {
        let status = seen.set.status();
        // Nobody can tell which nodes an invalid selector means, so none joins, and only a deleted one leaves.
        let is_frozen = seen.set.spec.node_selector.validate().is_err();
        let is_selected = |node: &NodeView| seen.set.spec.node_selector.matches(&node.labels);
        let membership =
            |node: &NodeView| Membership { node_uid: Some(node.uid.clone()), node_ready: Some(node.ready) };

        let is_removed = seen.set.spec.management_state == ManagementState::Removed;
        former::list(seen, |node| !is_frozen && !is_selected(node), plan);
        let failures = former::remove(seen, plan);
        private_root::follow(seen, plan);

        for entry in status.members() {
            let name = &entry.node_name;
            match seen.node_of(entry) {
                // It has come back for the removal, and turns out to have no pod.
                Some(node)
                    if is_removed
                        && status.former(name).is_some()
                        && !is_selected(node)
                        && !entry.installation.is_claimed()
                        && !entry.installation.removed
                        && entry.installation.on_disk().desired_hash.is_none()
                        && former::is_cleared_apart(seen, node) =>
                {
                    plan.nodes.remove(name);
                }
                // A swap that has begun still counts against the budget, selected or not.
                Some(node) if is_frozen || is_removed || is_selected(node) || entry.installation.is_claimed() => {
                    plan.nodes.insert(name.clone(), membership(node));
                }
                Some(_) => {
                    plan.nodes.remove(name);
                    plan.event(
                        "NodeRemoved",
                        &format!("{name} no longer matches the selector; its static pod keeps running"),
                    );
                }
                None => {
                    plan.nodes.remove(name);
                    plan.event("NodeRemoved", &format!("{name} was deleted"));
                }
            }
        }
        // A retired entry must be gone altogether before its name returns, or it would keep its old fields.
        let listed: BTreeSet<&NodeName> = status.node_statuses.iter().map(|entry| &entry.node_name).collect();
        let selected = seen.nodes.values().filter(|node| is_selected(node)).count();
        // Past the limit the selector is probably wrong, so no arbitrary part of what it matches is taken.
        let room = if is_frozen || selected > MOST_NODES { 0 } else { MOST_NODES.saturating_sub(listed.len()) };
        // Those that have left come back for the set's removal.
        let formers: BTreeMap<NodeName, FormerMember> =
            plan.set.former_members.iter().map(|former| (former.node_name.clone(), former.clone())).collect();
        let may_join = |node: &NodeView| match formers.get(&node.name) {
            Some(former) if removal_pod(&seen.set, former).is_some() => false,
            former => {
                is_selected(node) || former.is_some_and(|former| !former.is_cleared() && former::returns(seen, node))
            }
        };
        for node in seen.nodes.values().filter(|node| may_join(node) && !listed.contains(&node.name)).take(room) {
            plan.nodes.insert(node.name.clone(), membership(node));
            plan.event("NodeAdded", &format!("{} is now a member", node.name));
        }

        // The resource version fences the set, not the Nodes. With a lagging watch, a new leader would bring a
        // deleted node back, or retire a new one in mid-swap.
        let uid = |member: &Membership| member.node_uid.clone();
        let present: Vec<Uid> = plan
            .nodes
            .iter()
            .filter(|(name, _)| !listed.contains(name) && seen.nodes.get(*name).is_some_and(|node| is_selected(node)))
            .filter_map(|(_, member)| uid(member))
            .collect();
        let retired = status.members().filter(|entry| !plan.nodes.contains_key(&entry.node_name));
        let absent: Vec<Uid> = retired.filter_map(|entry| uid(&entry.membership)).collect();
        if !present.is_empty() || !absent.is_empty() {
            plan.confirm(checks::selection(seen, present, absent));
        }

        let unready = plan.nodes.iter().filter(|(_, member)| member.node_ready != Some(true));
        let unready: Vec<NodeName> = unready.map(|(name, _)| name.clone()).collect();
        let absence = |name: NodeName| match seen.api_restarts.get(&name) {
            Some(end) if !plan.is_due(*end) => format!("{name} is not Ready while its API server restarts"),
            _ => format!("{name} is not Ready; bring it back, or delete the Node if its host is gone for good"),
        };
        let mut problems: Vec<(&str, String)> =
            unready.into_iter().map(absence).map(|it| ("NodeNotReady", it)).collect();
        if selected > MOST_NODES {
            let message = format!(
                "spec.nodeSelector matches {selected} Nodes, and a set can have {MOST_NODES}; the present members \
                 stay and no node is added until you narrow the selector, or split the set"
            );
            problems.insert(0, (urgent::TOO_MANY_NODES, message));
        }
        if let Err(invalid) = seen.set.spec.validate_selectors() {
            let meanwhile = if is_frozen { "no node joins" } else { "that override applies to no node" };
            problems.insert(0, (urgent::INVALID_INPUT, format!("{invalid}; until then {meanwhile}")));
        } else if seen.set.management_state() == ManagementState::Managed && selected == 0 {
            problems.push(("NoNodes", "no Node matches spec.nodeSelector; label one, or change the selector".into()));
        }
        problems.extend(failures);
        plan.set.selected_generation = seen.set.metadata.generation;
        plan.problems(NODE_CONTROLLER_DEGRADED, &problems);
    }
}
