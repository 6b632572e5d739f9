//! The `RevisionedDeployment` resource. The doc comments here are what `kubectl explain` prints.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::CustomResource;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spec::{DEFAULT_NAMESPACE, default_history, template_schema};
use super::{
    Condition, InputSpec, LogLevel, ManagementState, Moment, NodeSelector, Observation, Publication, Revision,
    RolloutRecord, Subject, SubjectKind,
};

/// The pods to run, and where their configuration comes from.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "staticpod.dev",
    version = "v1alpha1",
    kind = "RevisionedDeployment",
    shortname = "rdeploy",
    status = "RevisionedDeploymentStatus",
    derive = "PartialEq",
    doc = "Runs a Deployment of its own name, whose pods read immutable copies of their configuration. Creating one \
        gives access to all that the operator may read."
)]
#[serde(rename_all = "camelCase")]
pub struct RevisionedDeploymentSpec {
    /// The nodes that the pods may run on.
    #[serde(default)]
    pub node_selector: NodeSelector,
    /// How many pods to run. When unset, one for each selected node. No node ever has two.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 5000))]
    pub replicas: Option<usize>,
    /// The pod, written as for a Deployment. The ConfigMaps and Secrets in its volumes and environment are part of
    /// the revision. Strings may use `${{ vars.NAME }}`; write `$${{` for a literal `${{`.
    #[schemars(schema_with = "template_schema")]
    pub template: Value,
    /// Values and files that are observed in other objects. A change in one makes a revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub inputs: Vec<InputSpec>,
    /// Fixed values for `${{ vars.NAME }}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, String>,
    /// The volumes in whose text files `${{ … }}` is expanded too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>", extend("x-kubernetes-list-type" = "set"))]
    pub expand: BTreeSet<String>,
    /// How long a new pod must stay ready before the next one is replaced.
    #[serde(default)]
    #[schemars(with = "i32", range(min = 0, max = 86_400))]
    pub min_ready_seconds: u32,
    /// How long a pod may take to become ready, or to stop, before its rollout is reported as stuck.
    #[serde(default = "default_deadline")]
    #[schemars(with = "i32", range(min = 1, max = 86_400))]
    pub deadline_seconds: u32,
    /// Roll back: run this revision's content, whatever the template and its inputs say.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub pinned_revision: Option<Revision>,
    /// Managed keeps the Deployment up to date. Unmanaged leaves it alone. Removed deletes it.
    #[serde(default)]
    pub management_state: ManagementState,
    /// Changing this makes a new revision, and so replaces every pod.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub force_redeployment_reason: String,
    /// How many of the newest revisions to keep. Those in use are always kept.
    #[serde(default = "default_history")]
    #[schemars(with = "i32", range(min = 1, max = 100))]
    pub revision_history_limit: usize,
    /// How much the operator logs about this object.
    #[serde(default)]
    pub operator_log_level: LogLevel,
}

fn default_deadline() -> u32 {
    300
}

/// The revisions, and how the rollout is going.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionedDeploymentStatus {
    /// What the four summary conditions describe.
    #[serde(flatten)]
    pub observation: Observation,
    /// The latest revision and its inputs.
    #[serde(flatten)]
    pub publication: Publication,
    /// How far the pods have followed.
    #[serde(flatten)]
    pub pods: Replicas,
    /// Ready, Reconciling and Stalled; Available, Progressing, Degraded and Upgradeable; and the finer ones that they sum up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// How many of a Deployment's pods are ready and up to date.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replicas {
    /// The newest revision that every pod ran, ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<Revision>,
    /// The latest revision when the Deployment's conditions were last written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_revision: Option<Revision>,
    /// The generation of the spec when the Deployment's conditions were last written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_generation: Option<i64>,
    /// When the rollout or removal that is under way began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolling_since: Option<Moment>,
    /// How the rollouts of the kept revisions ended. One that is stuck counts as Failed until it completes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RolloutRecord>,
    /// How many pods there should be.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub replicas: Option<usize>,
    /// How many pods are ready, at any revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub ready_replicas: Option<usize>,
    /// How many pods have the latest revision's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub updated_replicas: Option<usize>,
}

impl RevisionedDeployment {
    /// The name of its CRD.
    pub const DEFINITION: &str = "revisioneddeployments.staticpod.dev";

    /// The status, which is blank until the operator has written one.
    pub fn status(&self) -> &RevisionedDeploymentStatus {
        static BLANK: std::sync::LazyLock<RevisionedDeploymentStatus> = std::sync::LazyLock::new(Default::default);
        self.status.as_ref().unwrap_or(&BLANK)
    }
}

impl Subject for RevisionedDeployment {
    fn subject_kind(&self) -> SubjectKind {
        SubjectKind::RevisionedDeployment
    }

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn as_owner(&self) -> Option<OwnerReference> {
        kube::Resource::controller_owner_ref(self, &())
    }

    fn conditions(&self) -> &[Condition] {
        &self.status().conditions
    }

    fn operand_namespace(&self) -> &str {
        self.spec.template["metadata"]["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE)
    }

    fn log_level(&self) -> LogLevel {
        self.spec.operator_log_level
    }
}
