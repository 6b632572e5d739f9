//! Changes to a manifest that someone else writes.

use std::collections::{BTreeMap, BTreeSet};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::overrides::patch_schema;

/// What to change in the manifest that each node already has. Flags, variables and mounts go to the container that has
/// the set's name, or else to the first. Taking something out brings the owner's value back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overlay {
    /// Holds the pod, the ConfigMaps and Secrets that it names, and the set's own objects; kube-system if left out.
    /// Cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// Flags to set, by name without the dashes. A value is a string, a number or a boolean, or a list of them for a
    /// flag that is repeated.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "values_schema")]
    pub flags: BTreeMap<String, Value>,
    /// Items to add to flags that hold a comma-separated list, keeping the owner's. An item `KEY=VALUE` replaces the
    /// owner's item of that key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "values_schema")]
    pub add_to_flags: BTreeMap<String, Value>,
    /// Flags of the owner's to leave out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>", extend("x-kubernetes-list-type" = "set"))]
    pub remove_flags: BTreeSet<String>,
    /// Environment variables to set, by name. A value is a string, a number or a boolean.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "values_schema")]
    pub env: BTreeMap<String, Value>,
    /// What to mount, by its path in the container. `spec.expand` and `spec.liveVolumes` name a mount by that path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mounts: BTreeMap<String, Mount>,
    /// A strategic-merge patch of the pod for everything else, as `kubectl patch` takes. It is applied first.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "patch_schema")]
    pub patch: Value,
}

/// Where a mount's files come from: one of `configMap`, `secret` and `hostPath`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// A ConfigMap, with a file for each key. Editing it is a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<String>,
    /// A Secret, with a file for each key. Editing it is a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// A file or directory of the node. A missing one is made as a directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_path: Option<String>,
    /// Whether a `hostPath` is read-only. The other two always are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

/// A schema cannot offer a choice of types, so the operator checks them.
pub(super) fn values_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true}})
}
