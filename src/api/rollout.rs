//! How fast, in what order and when a revision reaches the nodes.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::spec::NODE_NAME;
use super::{Checks, NodeName, Revision, Window};

/// The budget, the health gate and the brakes of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// How many nodes may be without a ready pod, for any reason, before rollouts and drains wait: a number, or a
    /// percentage of the members (rounded down, at least 1).
    #[schemars(schema_with = "max_unavailable_schema")]
    pub max_unavailable: MaxUnavailable,
    /// No healthy pod is stopped if fewer than this many would remain, however many members there are. Set it to
    /// the quorum of a store other than etcd, whose own member list is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub min_available: Option<usize>,
    /// How long a new pod must stay healthy before its node counts as done.
    #[schemars(with = "i32", range(min = 0, max = 86_400))]
    pub min_ready_seconds: u32,
    /// How long a new pod has to become healthy. Counted from the swap; the old pod's grace period is added.
    #[schemars(with = "i32", range(min = 1, max = 86_400))]
    pub deadline_seconds: u32,
    /// For kube-apiserver, kube-controller-manager and kube-scheduler: a new revision must first run beside the old
    /// pod, and a second API server takes the node's connections during the swap. False turns off both.
    pub stand_in: bool,
    /// Start no further node. One that is being updated finishes.
    pub paused: bool,
    /// At most this many nodes get the latest revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub max_updated: Option<usize>,
    /// Nodes that are not updated. They still count in the budget.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub skip_nodes: Vec<NodeName>,
    /// Roll back: run this revision's content, whatever the template and its inputs say.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub pinned_revision: Option<Revision>,
    /// Sets with the same group roll one set at a time. So do etcd, kube-apiserver, kube-controller-manager and
    /// kube-scheduler in kube-system, unless they name different groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub group: Option<String>,
    /// Each new revision goes to these nodes, and to no other until it is promoted. A first install goes everywhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 253), regex(pattern = NODE_NAME)), extend("x-kubernetes-list-type" = "set"))]
    pub canary: Vec<NodeName>,
    /// The revision that may go beyond the canary. `promote` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub promoted_revision: Option<Revision>,
    /// A healthy pod is stopped only while one of these is open. Fallbacks, first installs and repairs never wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// The revision that waits for no window. `promote --now` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub immediate_revision: Option<Revision>,
    /// A new revision waits until these sets have finished their latest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 32),
        inner(length(max = 48), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")),
        extend("x-kubernetes-list-type" = "set")
    )]
    pub after: Vec<String>,
    /// Jobs that run for each node, in the pod's namespace, before and after it takes new content.
    #[serde(skip_serializing_if = "Checks::is_empty")]
    pub checks: Checks,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: MaxUnavailable::Nodes(1),
            min_available: None,
            min_ready_seconds: 5,
            deadline_seconds: 300,
            stand_in: true,
            paused: false,
            max_updated: None,
            skip_nodes: Vec::new(),
            pinned_revision: None,
            group: None,
            canary: Vec::new(),
            promoted_revision: None,
            windows: Vec::new(),
            immediate_revision: None,
            after: Vec::new(),
            checks: Checks::default(),
        }
    }
}

impl Rollout {
    /// How many of `members` nodes may be unavailable at once.
    pub fn allowance(&self, members: usize) -> usize {
        let nodes = match &self.max_unavailable {
            MaxUnavailable::Nodes(nodes) => *nodes,
            MaxUnavailable::Percent(text) => members * text.trim_end_matches('%').parse().unwrap_or(0) / 100,
        };
        nodes.max(1)
    }

    /// How many of `members` nodes must stay available.
    pub fn floor(&self, members: usize) -> usize {
        members.saturating_sub(self.allowance(members)).max(self.min_available.unwrap_or(0))
    }
}

/// How many nodes may be without a ready pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum MaxUnavailable {
    /// A number of nodes.
    Nodes(usize),
    /// A share of the members, such as `10%`.
    Percent(String),
}

fn max_unavailable_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "maxLength": 16,
        "x-kubernetes-validations": [{
            "rule": "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')",
            "message": "must be a number from 1 up, or a percentage from 1% to 100%",
        }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_follows_both_limits() {
        let percent = |text: &str| MaxUnavailable::Percent(text.into());
        for (max_unavailable, min_available, members, floor) in [
            (MaxUnavailable::Nodes(1), None, 3, 2),
            (MaxUnavailable::Nodes(1), None, 1, 0),
            (MaxUnavailable::Nodes(9), None, 3, 0),
            (MaxUnavailable::Nodes(1), Some(2), 2, 2),
            (percent("10%"), None, 29, 27),
            (percent("10%"), None, 3, 2),
            (percent("100%"), Some(1), 3, 1),
        ] {
            let rollout = Rollout { max_unavailable, min_available, ..Rollout::default() };
            assert_eq!(rollout.floor(members), floor, "{rollout:?} of {members}");
        }
    }
}
