//! The ControlPlaneSet resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{CustomResource, CustomResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::crd::LONGEST_NAME;
use super::{Condition, Moment, NodeName, NodeSelector, Observation, Subject, SubjectKind};

/// Which Machines there should be, and how to replace them.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "staticpod.dev",
    version = "v1alpha1",
    kind = "ControlPlaneSet",
    shortname = "cps",
    status = "ControlPlaneSetStatus",
    derive = "PartialEq",
    doc = "Keeps one Machine for each index, and replaces those that are deleted or differ from a template."
)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneSetSpec {
    /// Inactive only reports what it would do. Active adopts, creates and deletes Machines.
    #[serde(default)]
    pub state: ControlPlaneState,
    /// How many indexes there are. Lowering it deletes nothing: the set waits for you to delete the excess.
    #[serde(default = "default_replicas")]
    #[schemars(with = "i32", range(min = 1, max = 15))]
    pub replicas: usize,
    /// The set's Machines, in the template's namespace. It must match the template's labels. Cannot be changed.
    pub selector: NodeSelector,
    /// `RollingUpdate` replaces outdated and deleted Machines, one at a time. `OnDelete` replaces only deleted ones.
    #[serde(default)]
    pub strategy: Strategy,
    /// What new Machines are made from. A Machine is outdated if its `providerSpec` differs from this one.
    pub template: MachineTemplate,
    /// Variants of the template, such as zones, which are spread evenly over the indexes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub failure_domains: Vec<FailureDomain>,
}

fn default_replicas() -> usize {
    3
}

/// Whether a ControlPlaneSet acts on its Machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ControlPlaneState {
    /// It only reports what it would do.
    #[default]
    Inactive,
    /// It adopts, creates and deletes Machines.
    Active,
}

/// Which Machines get replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    /// Outdated and deleted ones, one at a time.
    #[default]
    RollingUpdate,
    /// Only deleted ones.
    OnDelete,
}

/// What new Machines are made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineTemplate {
    /// The Machines' namespace, labels and annotations.
    pub metadata: MachineMetadata,
    /// The spec of a `machine.openshift.io/v1beta1` Machine; see `kubectl explain machine.spec`.
    #[schemars(schema_with = "opaque")]
    pub spec: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineMetadata {
    /// Where the Machines are. Cannot be changed.
    #[schemars(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// Labels for new Machines.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for new Machines.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// A named variant of the template, such as a zone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailureDomain {
    /// Becomes the label `staticpod.dev/failure-domain` of the Machines that are made in it.
    #[schemars(length(max = 63), pattern("^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"))]
    pub name: String,
    /// A JSON merge patch of the template: objects merge, and lists are replaced whole.
    #[schemars(schema_with = "opaque")]
    pub patch: Value,
}

fn opaque(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The set's Machines, and how their replacement is going.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlPlaneSetStatus {
    /// What the four summary conditions describe.
    #[serde(flatten)]
    pub observation: Observation,
    /// The Machines and their counts.
    #[serde(flatten)]
    pub roster: Roster,
    /// Ready, Reconciling and Stalled; Available, Progressing, Degraded and Upgradeable; and the finer ones that they sum up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The Machines that a set has, and those that it has asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Roster {
    /// How many Machines the set has, with those being deleted.
    #[schemars(with = "i32")]
    pub replicas: usize,
    /// How many of them have a Ready Node.
    #[schemars(with = "i32")]
    pub ready_replicas: usize,
    /// How many are ready, match the template and are not being deleted.
    #[schemars(with = "i32")]
    pub updated_replicas: usize,
    /// How many indexes have no ready Machine.
    #[schemars(with = "i32")]
    pub unavailable_replicas: usize,
    /// The Machines, by index and then age.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineStatus>,
    /// Names that were recorded before their Machines were asked for. Each counts as a Machine until one is seen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<Replacement>,
    /// The generation of the spec that these counts and the Machines' conditions describe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_generation: Option<i64>,
}

/// One Machine of the set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    /// The Machine's name.
    pub name: String,
    /// The number that ends it.
    #[schemars(with = "i64")]
    pub index: u32,
    /// The failure domain that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_domain: Option<String>,
    /// Its Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<NodeName>,
    /// Whether it runs, with a Ready Node.
    pub ready: bool,
    /// Whether it differs from the template, or is not in its index's failure domain.
    pub outdated: bool,
    /// Whether it is being deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleting: bool,
}

/// A Machine that has been asked for, or is about to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    /// The only name under which this index's Machine is asked for.
    pub name: String,
    /// The index that it is for.
    #[schemars(with = "i64")]
    pub index: u32,
    /// The failure domain that it was last asked for in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_domain: Option<String>,
    /// How many creates may have been sent.
    #[schemars(with = "i64")]
    pub requests: u32,
    /// When the last was.
    pub last_request_time: Moment,
    /// The Machine has been seen, and the record stays only until a repeated create can no longer land.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub created: bool,
}

impl ControlPlaneSet {
    /// Of its CustomResourceDefinition, whose presence switches on everything that concerns Machines.
    pub const DEFINITION: &str = "controlplanesets.staticpod.dev";

    /// Whether it may adopt, create and delete Machines.
    pub fn is_active(&self) -> bool {
        self.spec.state == ControlPlaneState::Active
    }

    pub(crate) fn records(&self) -> &[Replacement] {
        self.status.as_ref().map_or(&[], |status| &status.roster.replacements)
    }

    /// What the types derive, plus the rules that span several of them.
    pub fn definition() -> Result<Value, serde_json::Error> {
        let mut crd = serde_json::to_value(Self::crd())?;
        let version = &mut crd["spec"]["versions"][0];
        version["additionalPrinterColumns"] = columns();

        let rule = |rule: &str, message: &str| json!({"rule": rule, "message": message});
        let fixed = |what: &str| {
            rule("self == oldSelf", &format!("{what} cannot be changed; delete the set, which spares its Machines"))
        };
        let root = &mut version["schema"]["openAPIV3Schema"];
        root["x-kubernetes-validations"] = json!([rule(
            &format!("size(self.metadata.name) <= {LONGEST_NAME} && !self.metadata.name.contains('.')"),
            &format!("metadata.name must have at most {LONGEST_NAME} characters and no dots"),
        )]);
        super::crd::default_to_unobserved(root);
        let spec = &mut root["properties"]["spec"]["properties"];
        spec["template"]["properties"]["metadata"]["properties"]["namespace"]["x-kubernetes-validations"] =
            json!([fixed("the namespace")]);
        let selector = &mut spec["selector"];
        super::selector::add_rules(selector);
        let is_narrow = "(has(self.matchLabels) && size(self.matchLabels) > 0) \
            || (has(self.matchExpressions) && size(self.matchExpressions) > 0)";
        selector["x-kubernetes-validations"] =
            json!([fixed("the selector"), rule(is_narrow, "an empty selector would take in the workers too")]);
        // The type describes itself in terms of nodes.
        for field in selector["properties"].as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
            field["description"] = json!(field["description"].as_str().map(|text| text.replace("node", "Machine")));
        }
        Ok(crd)
    }
}

fn columns() -> Value {
    let condition = |kind: &str, field: &str| format!(".status.conditions[?(@.type==\"{kind}\")].{field}");
    json!([
        {"name": "State", "type": "string", "jsonPath": ".spec.state"},
        {"name": "Desired", "type": "integer", "jsonPath": ".spec.replicas"},
        {"name": "Current", "type": "integer", "jsonPath": ".status.replicas"},
        {"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"},
        {"name": "Updated", "type": "integer", "jsonPath": ".status.updatedReplicas"},
        {"name": "Degraded", "type": "string", "jsonPath": condition("Degraded", "status")},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "priority": 1, "jsonPath": condition("MachinesProgressing", "message")},
    ])
}

impl Subject for ControlPlaneSet {
    fn subject_kind(&self) -> SubjectKind {
        SubjectKind::ControlPlaneSet
    }

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn as_owner(&self) -> Option<OwnerReference> {
        kube::Resource::controller_owner_ref(self, &())
    }

    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    fn operand_namespace(&self) -> &str {
        &self.spec.template.metadata.namespace
    }
}
