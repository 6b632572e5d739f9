//! How rollouts ended. Events say so too, but they expire.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Moment, Revision};

/// How the rollout of one revision ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutRecord {
    /// The revision that was rolled out.
    pub revision: Revision,
    /// Completed: it became the stable revision. Failed: it did not become healthy.
    pub outcome: RolloutOutcome,
    /// When that was recorded.
    pub time: Moment,
    /// Where and why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// Whether a rollout succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutOutcome {
    /// The revision became the stable one.
    Completed,
    /// The revision did not become healthy.
    Failed,
}

impl RolloutRecord {
    /// Replaces the revision's record. Pruned revisions are forgotten only now, so that pruning costs no write.
    pub fn enter(self, history: &mut Vec<Self>, is_kept: impl Fn(Revision) -> bool) {
        history.retain(|record| record.revision != self.revision && is_kept(record.revision));
        history.push(self);
        history.sort_by_key(|record| record.revision);
    }
}
