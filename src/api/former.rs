//! Nodes that have left a set and still have its pod.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Moment, NodeName, Revision, Token, Uid};

/// A node that no longer matches the selector, and still has the set's pod or files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FormerMember {
    /// The Node's name.
    pub node_name: NodeName,
    /// The Node's UID.
    #[serde(rename = "nodeUID")]
    pub node_uid: Uid,
    /// What it ran when it left, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// How far `spec.removeFrom` has come with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
}

/// Taking the pod off a node that has left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Removal {
    /// Ends the name of the pod that does the current step. Absent between tries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Minted by the node in the first step, and quoted in the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    /// When the last step began or ended.
    pub time: Moment,
    /// Why the last try failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The node has confirmed it. The entry stays until the mirror pod has gone too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub done: bool,
}

impl FormerMember {
    /// Whether the pod and its files are gone.
    pub fn is_cleared(&self) -> bool {
        self.removal.as_ref().is_some_and(|removal| removal.done)
    }
}
