//! Differences among the nodes of a set.

use std::collections::{BTreeMap, BTreeSet};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::overlay::values_schema;
use super::{NodeName, NodeSelector};

/// Variables, flags and a patch for some of the nodes, which are chosen by name or by label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.nodes) != has(self.nodeSelector)",
    "message": "give either nodes or nodeSelector",
}]))]
pub struct Override {
    /// The nodes that this applies to, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeName>,
    /// The nodes that this applies to, by label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,
    /// Values for `${{ vars.NAME }}` on those nodes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, String>,
    /// Flags to set on those nodes, as in `spec.overlay.flags`. The pod's other flags still follow the set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "values_schema")]
    pub flags: BTreeMap<String, Value>,
    /// Flags to leave out on those nodes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>", extend("x-kubernetes-list-type" = "set"))]
    pub remove_flags: BTreeSet<String>,
    /// A strategic-merge patch of the pod, as `kubectl patch` takes.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "patch_schema")]
    pub patch: Value,
}

pub(super) fn patch_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

impl Override {
    /// Whether it names this node, or selects its labels.
    ///
    /// ```
    /// use std::collections::BTreeMap;
    ///
    /// use static_pod_operator::api::Override;
    ///
    /// let rule = Override { nodes: vec!["node-1".into()], ..Override::default() };
    /// assert!(rule.applies_to(&"node-1".into(), &BTreeMap::new()));
    /// assert!(!rule.applies_to(&"node-2".into(), &BTreeMap::new()));
    /// ```
    pub fn applies_to(&self, node: &NodeName, labels: &BTreeMap<String, String>) -> bool {
        self.nodes.contains(node) || self.node_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}
