//! The Jobs that run before and after a node takes a revision.

use std::fmt::{self, Display, Formatter};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Moment, Revision};

/// Jobs that run for each node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checks {
    /// Runs when a node's turn has come, unless its pod is broken. While it fails, the node waits and it is run again.
    /// Written as the `jobTemplate` of a `CronJob`. Its containers get `NODE_NAME`, and strings may use `${{ … }}`.
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "job_schema")]
    pub before: Value,
    /// Runs when a node's new pod is healthy. If it fails, the revision halts and the node falls back. Written as
    /// `before` is.
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "job_schema")]
    pub after: Value,
}

fn job_schema(_: &mut SchemaGenerator) -> Schema {
    let part = |description: &str| serde_json::json!({"description": description, "type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json_schema!({
        "type": "object",
        "required": ["spec"],
        "properties": {
            "metadata": part("The Job's labels and annotations."),
            "spec": part("A Job's spec; see `kubectl explain job.spec`."),
        },
    })
}

/// Which of the two checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// [`Checks::before`].
    Before,
    /// [`Checks::after`].
    After,
}

impl When {
    /// In the order in which they run.
    pub const BOTH: [Self; 2] = [Self::Before, Self::After];
}

impl Display for When {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Before { "before" } else { "after" })
    }
}

impl Checks {
    /// The check's template, if there is one.
    pub fn get(&self, when: When) -> Option<&Value> {
        Some(if when == When::Before { &self.before } else { &self.after }).filter(|template| !template.is_null())
    }

    /// Whether there is neither.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The last run of a check for one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct CheckRun {
    /// The Job's name, recorded before the Job is created. One that has failed is kept until the next run.
    pub job: String,
    /// The revision that it is for.
    pub revision: Revision,
    /// Stands for the attempt that it belongs to, for as long as that lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
    /// How it has ended, if it has.
    pub outcome: CheckOutcome,
    /// When it began, or ended.
    pub time: Moment,
    /// Which run of this attempt it is.
    #[schemars(with = "i32", range(min = 1))]
    pub count: u32,
    /// For a failed `after`: whether the node has been told to fall back, which the budget must allow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undoing: bool,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Its last log lines, without the values of the Secrets that it uses.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log: String,
}

/// How a run of a check stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckOutcome {
    /// Its Job has not ended.
    Running,
    /// Its Job is complete.
    Passed,
    /// Its Job has failed, or has run out of time.
    Failed,
}
