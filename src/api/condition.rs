//! Conditions, in the shape of `metav1.Condition`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Moment;

/// One aspect of an object's state, with the reason for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in one word for programs.
    pub reason: String,
    /// Why, and what to do about it, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Moment,
    /// The generation of the spec that this describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// The operator cannot tell.
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl Condition {
    /// Whether it is known to hold.
    ///
    /// ```
    /// use serde_json::json;
    /// use static_pod_operator::api::Condition;
    ///
    /// let condition: Condition = serde_json::from_value(json!({
    ///     "type": "Available", "status": "Unknown", "reason": "Starting", "lastTransitionTime": "2025-01-01T00:00:00Z",
    /// }))?;
    /// assert!(!condition.is_true());
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}
