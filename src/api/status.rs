//! What the operator reports. Each flattened struct belongs to one reconciler, which can write no other.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Awaited, Condition, ContentHash, EtcdStatus, FormerMember, InputStatus, Moment, NodeName, NodeStatus, Revision,
    RolloutRecord,
};

/// The most members that a set can have. Their entries must fit in one API object even when every node has failed.
pub const MOST_NODES: usize = 500;

/// What each node runs, and how the rollout is going.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticPodSetStatus {
    /// What the four summary conditions describe.
    #[serde(flatten)]
    pub observation: Observation,
    /// Which spec chose the members.
    #[serde(flatten)]
    pub selection: Selection,
    /// The latest revision and its inputs.
    #[serde(flatten)]
    pub publication: Publication,
    /// How far the nodes have followed.
    #[serde(flatten)]
    pub progress: Progress,
    /// How far kubeadm's configuration has followed.
    #[serde(flatten)]
    pub carriage: Carriage,
    /// Ready, Reconciling and Stalled; Available, Progressing, Degraded and Upgradeable; and the finer ones that they sum up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// One entry for each member node, of which there are at most 500.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["nodeName"]))]
    pub node_statuses: Vec<NodeStatus>,
}

impl StaticPodSetStatus {
    /// The condition of this type, if it has been written.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The entries that have not been retired.
    pub fn members(&self) -> impl Iterator<Item = &NodeStatus> {
        self.node_statuses.iter().filter(|entry| entry.membership.node_uid.is_some())
    }

    /// The node's entry in `formerMembers`.
    pub fn former(&self, node: &NodeName) -> Option<&FormerMember> {
        self.selection.former_members.iter().find(|former| former.node_name == *node)
    }

    /// The former members that still have the pod, and no entry in `nodeStatuses`.
    pub fn absentees(&self) -> impl Iterator<Item = &FormerMember> {
        let is_member = |former: &FormerMember| self.members().any(|entry| entry.node_name == former.node_name);
        self.selection.former_members.iter().filter(move |former| !former.is_cleared() && !is_member(former))
    }

    /// Whether any node is claimed. No other set of the group stops a healthy pod meanwhile.
    pub(crate) fn has_claim(&self) -> bool {
        self.members().any(|entry| entry.installation.is_claimed())
    }

    /// Whether the latest revision has failed on a node.
    pub fn is_halted(&self) -> bool {
        let halted = self.progress.halted_revision;
        halted.is_some() && halted == self.publication.latest_available_revision
    }
}

/// What goes with the four summary conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    /// The generation of the spec that the summary conditions describe, or -1 before there are any.
    #[serde(default, deserialize_with = "generation", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Whether Progressing is true. A new revision is published only once it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_progress: bool,
}

fn generation<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Ok(Option::deserialize(deserializer)?.filter(|generation| *generation != super::crd::UNOBSERVED))
}

/// Which spec the list of members follows, and who has left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    /// The generation of the spec by which the members were selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selected_generation: Option<i64>,
    /// The nodes that no longer match the selector, and still have the pod. `spec.removeFrom` takes it off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_members: Vec<FormerMember>,
    /// The nodes whose root mount is private. The operator's pods mount it there without propagation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub private_root_nodes: Vec<NodeName>,
}

/// What has been made of the spec and its inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Publication {
    /// The newest complete revision. It only rises.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= oldSelf", "message": "revisions only rise"}]))]
    pub latest_available_revision: Option<Revision>,
    /// That revision's content hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_hash: Option<ContentHash>,
    /// The newest revision made under `fallback.policy: Never`. No node falls back past it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one_way_revision: Option<Revision>,
    /// The newest complete content of the live volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<LiveContent>,
    /// What each of `spec.inputs` gives now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputStatus>,
    /// Ends the name of the Secret that keeps those values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs_hash: Option<ContentHash>,
    /// The generation of the spec that the latest revision was made for, or that `blocked` speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published_generation: Option<i64>,
    /// Whether something keeps that spec from becoming a revision, or from reaching a node. See Degraded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
    /// Since when a new revision has been on its way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publishing_since: Option<Moment>,
    /// The last edit of a set's spec that made a revision. After a restore of etcd, it tells a node that its own is lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_edit: Option<Edit>,
    /// The sets in `spec.rollout.after` that a new revision has to wait for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Awaited>,
}

/// A change of a spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Edit {
    /// The generation that it gave the spec.
    pub generation: i64,
    /// When its revision was published.
    pub time: Moment,
}

/// One version of the live volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LiveContent {
    /// Rises with every change. A node refuses content older than what it has.
    pub serial: i64,
    /// Ends the name of the Secret that holds it.
    pub hash: ContentHash,
}

/// How the rollout stands across all nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The newest revision that was healthy on every node, `skipNodes` aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<Revision>,
    /// The latest revision, if it failed on a node. It goes to no further node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halted_revision: Option<Revision>,
    /// The latest revision when the installer last wrote its conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_revision: Option<Revision>,
    /// The generation of the spec when the installer last wrote its conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_generation: Option<i64>,
    /// How the rollouts of the kept revisions ended. One that was superseded first has no record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RolloutRecord>,
    /// If the pods are members of an etcd: how many it has. Rollouts, drains and the deletion gate keep their quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<EtcdStatus>,
    /// While a node waits for one of `spec.rollout.windows`: when the next opens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Moment>,
    /// Whether Jobs of its checks have remained ever since the set was `Unmanaged`. They are watched until all have gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub jobs_left: bool,
    /// Whether nodes have been assigned a change, and each waits for a window, a promotion or a correction of
    /// `spec.rollout`. The set then leaves the turn to others of its group.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resting: bool,
}

/// What has been put into kubeadm's configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Carriage {
    /// For a pod of kubeadm's: the stable revision, once kubeadm's configuration has all of it that it can carry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carried_revision: Option<Revision>,
}
