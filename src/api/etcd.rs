//! What a set says and knows about the etcd that its pods are members of.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ManagementState, Moment, NodeName, StaticPodSet};

/// What the nodes do if the pod turns out to be a member of an etcd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EtcdPolicy {
    /// Ask etcd before and after each change.
    #[default]
    Protect,
    /// Treat it as any other pod.
    Ignore,
}

/// An etcd's members, as a node has last counted them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct EtcdStatus {
    /// How many members vote. Learners do not.
    #[schemars(with = "i32", range(min = 0))]
    pub voters: usize,
    /// How many more of them were serving than the set has nodes, and so run somewhere else.
    #[serde(default)]
    #[schemars(with = "i32", range(min = 0))]
    pub outside: usize,
    /// When either number last changed.
    pub since: Moment,
    /// The node whose member led when it was last asked. It is updated last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<NodeName>,
}

impl EtcdPolicy {
    /// Whether this is the default.
    pub fn protects(&self) -> bool {
        *self == Self::Protect
    }
}

impl EtcdStatus {
    /// How many of `voters` must serve while another is stopped. One or two cannot spare a member, and could never be
    /// changed if they had to keep their quorum.
    ///
    /// ```
    /// use static_pod_operator::api::EtcdStatus;
    ///
    /// assert_eq!([1, 2, 3, 4, 5].map(EtcdStatus::needed), [0, 1, 2, 3, 3]);
    /// ```
    pub fn needed(voters: usize) -> usize {
        Self::quorum(voters).min(voters.saturating_sub(1))
    }

    fn quorum(voters: usize) -> usize {
        voters / 2 + 1
    }

    /// How many of `nodes` must be left when one goes for good. Without a quorum, etcd could not even remove that
    /// member. Nodes beyond the number of voters make up for none.
    pub fn lasting_floor(&self, nodes: usize) -> usize {
        let inside = self.voters.saturating_sub(self.outside);
        Self::quorum(self.voters).saturating_sub(self.outside) + nodes.saturating_sub(inside)
    }

    /// How many of those must be on the set's nodes.
    pub fn floor(&self) -> usize {
        Self::needed(self.voters).saturating_sub(self.outside)
    }
}

impl StaticPodSet {
    /// The etcd that the set's pods are members of, if the set is to protect it.
    pub fn etcd(&self) -> Option<&EtcdStatus> {
        let is_kept = self.spec.etcd.protects() && self.spec.management_state != ManagementState::Removed;
        self.status.as_ref()?.progress.etcd.as_ref().filter(|_| is_kept)
    }

    /// How many pods must stay available, however many nodes the set has.
    pub fn min_available(&self) -> usize {
        self.spec.rollout.min_available.unwrap_or(0).max(self.etcd().map_or(0, EtcdStatus::floor))
    }

    /// How many of `members` nodes must stay available.
    pub fn floor(&self, members: usize) -> usize {
        self.spec.rollout.floor(members).max(self.min_available())
    }
}
