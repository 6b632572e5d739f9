//! What `spec.rollout.after` waits for.

use std::fmt::{self, Display, Formatter};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// The sets that a new revision has to wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Awaited {
    /// `Unfinished`: they have yet to finish their latest revision. `Missing`: they do not exist, or are `Removed`.
    /// `Cycle`: each waits for the next.
    pub reason: Prerequisite,
    /// Their names.
    pub sets: Vec<String>,
}

/// Why other sets hold one back; see [`Awaited::reason`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "comments on the variants would change the schema")]
pub enum Prerequisite {
    Unfinished,
    Missing,
    Cycle,
}

/// Reads on from "waits for".
impl Display for Awaited {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = text::list(&self.sets, " and ", 5);
        match self.reason {
            Prerequisite::Unfinished => write!(f, "set {names} to finish"),
            Prerequisite::Missing => write!(f, "set {names}, which does not exist or is Removed"),
            Prerequisite::Cycle => write!(f, "a cycle of sets: {}", text::list(&self.sets, " -> ", 12)),
        }
    }
}
