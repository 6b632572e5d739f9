//! What a plan asks the executor to do.

use std::fmt::{self, Display, Formatter};

use serde_json::Value;

use super::{MachineEffect, MachineFact};
use crate::api::{ContentHash, InputSpec, Moment, NodeName, Uid};
use crate::cache::{NodeView, PodView};
use crate::revision::InputRef;

/// Deliberately not `Debug`: a revision's object holds Secret bytes. Names are in the set's namespace.
#[derive(Clone, PartialEq)]
pub enum Effect {
    /// Reads past the cache. If the fact does not hold, the cache is behind, and the rest of the plan is dropped.
    Confirm(Fact),
    /// If the set has changed since the snapshot, the rest of the plan is dropped.
    ApplyStatus(StatusApply),
    /// `AlreadyExists` is success: the next plan sees whose the object is.
    Create {
        kind: Kind,
        name: String,
        object: Value,
    },
    /// The object carries the resource version that the plan saw.
    Replace {
        kind: Kind,
        name: String,
        object: Value,
    },
    Delete {
        kind: Kind,
        name: String,
        uid: Uid,
    },
    ApplyClusterOperatorStatus(Value),
    /// Changes an annotation on a mirror pod, which ends the kubelet's back-off.
    Nudge {
        pod: String,
        at: Moment,
    },
    /// The answer goes into [`Memory`](super::Memory), as do the next three.
    Evict {
        pod: String,
        uid: Uid,
    },
    DryRun {
        key: ContentHash,
        pod: Value,
    },
    ReadLeases(Vec<NodeName>),
    /// Sends nothing, and notes in the memory when the edit with this id was first seen.
    NoteEdit(String),
    Machine(MachineEffect),
    Event(Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Pod,
    Secret,
    PodDisruptionBudget,
    ClusterOperator,
    Deployment,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatusApply {
    pub manager: &'static str,
    pub resource_version: String,
    /// Everything that the manager owns: what it leaves out is removed.
    pub status: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// The object has this resource version, or with `None` does not exist.
    Version {
        object: InputRef,
        version: Option<String>,
    },
    /// The input's object gives it the value with this hash. Unlike a version, that is still so after an edit to
    /// another field.
    Observes {
        input: Box<InputSpec>,
        hash: ContentHash,
    },
    /// The subject's own Deployment has this generation, or with `None` does not exist.
    DeploymentAt(Option<i64>),
    PodGone(String),
    /// Of the Nodes that the selector matches, these UIDs are among them and those are not. For any
    /// to be among them, it must match no more than a set can have.
    Selected {
        present: Vec<Uid>,
        absent: Vec<Uid>,
    },
    /// At least `needed` of the peers stand.
    PeersUp {
        peers: Vec<AvailablePeer>,
        needed: usize,
    },
    /// No other set of the group has a claimed node.
    GroupIdle(String),
    Machines(MachineFact),
}

/// A node, and the pod whose readiness stands for its static pod's.
#[derive(Clone, Debug, PartialEq)]
pub struct AvailablePeer {
    pub node: NodeName,
    pub node_uid: Uid,
    pub pod: String,
}

impl AvailablePeer {
    pub fn stands(&self, node: Option<&NodeView>, pod: Option<&PodView>) -> bool {
        node.zip(pod).is_some_and(|(node, pod)| {
            node.uid == self.node_uid && node.ready && !node.cordoned && pod.ready && !pod.predates_boot(node)
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Display for Effect {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confirm(Fact::Version { object, .. }) => write!(f, "read {object}"),
            Self::Confirm(Fact::Observes { input, .. }) => write!(f, "read input {}", input.name),
            Self::Confirm(Fact::DeploymentAt(_)) => f.write_str("read the Deployment"),
            Self::Confirm(Fact::PodGone(name)) => write!(f, "read Pod {name}"),
            Self::Confirm(Fact::Selected { .. }) => f.write_str("list the selected Nodes"),
            Self::Confirm(Fact::PeersUp { needed, .. }) => write!(f, "check that {needed} peers are up"),
            Self::Confirm(Fact::GroupIdle(group)) => write!(f, "check that group {group} is idle"),
            Self::ApplyStatus(apply) => write!(f, "apply the status as {}", apply.manager),
            Self::Create { kind, name, .. } => write!(f, "create {kind:?} {name}"),
            Self::Replace { kind, name, .. } => write!(f, "update {kind:?} {name}"),
            Self::Delete { kind, name, .. } => write!(f, "delete {kind:?} {name}"),
            Self::ApplyClusterOperatorStatus(_) => f.write_str("apply the ClusterOperator's status"),
            Self::Nudge { pod, .. } => write!(f, "annotate mirror pod {pod}"),
            Self::Evict { pod, .. } => write!(f, "evict guard {pod}"),
            Self::DryRun { .. } => f.write_str("try the pod in a dry run"),
            Self::ReadLeases(_) => f.write_str("read the Nodes' Leases"),
            Self::NoteEdit(_) => f.write_str("note an edit"),
            Self::Confirm(Fact::Machines(fact)) => fact.fmt(f),
            Self::Machine(effect) => effect.fmt(f),
            Self::Event(event) => write!(f, "record event {}", event.reason),
        }
    }
}
