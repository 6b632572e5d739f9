//! What an administrator asks for. The doc comments here are what `kubectl explain` prints.

use std::collections::{BTreeMap, BTreeSet};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    CertificatePolicy, ContentHash, EtcdPolicy, InputSpec, NodeName, NodeSelector, NodeStatus, Overlay, Override,
    Rollout, StaticPodSetStatus, Uid,
};

pub(super) const DEFAULT_NAMESPACE: &str = "kube-system";

pub(super) const NODE_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

pub(super) const NAMESPACE_IS_FIXED: &str =
    "the namespace cannot be changed; what runs in another namespace is another pod, so create that under another name";

/// The static pod to run, where to run it, and how to roll changes out.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "staticpod.dev",
    version = "v1alpha1",
    kind = "StaticPodSet",
    shortname = "sps",
    status = "StaticPodSetStatus",
    derive = "PartialEq",
    doc = "Runs one static pod, named after the set, on every selected node. Creating one is root access to those nodes."
)]
#[serde(rename_all = "camelCase")]
pub struct StaticPodSetSpec {
    /// The nodes that run the pod. A node that stops matching keeps its pod, and is listed in `status.formerMembers`.
    #[serde(default)]
    pub node_selector: NodeSelector,
    /// Takes the pod and its files off these nodes, once they no longer match `nodeSelector`. Not for an overlay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 253), regex(pattern = NODE_NAME)), extend("x-kubernetes-list-type" = "set"))]
    pub remove_from: Vec<NodeName>,
    /// The whole pod, written as for a Deployment; give this or `overlay`. ConfigMap, Secret and projected volumes become directories on the
    /// node and are part of the revision. Strings may use `${{ node.name }}`, `${{ node.ip }}`,
    /// `${{ node.labels['k'] }}`, `${{ node.annotations['k'] }}` and `${{ vars.NAME }}`;
    /// write `$${{` for a literal `${{`.
    // Kept as JSON so that fields newer than this program survive.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "template_schema")]
    pub template: Value,
    /// Changes to the manifest that each node already has for the pod of the set's name, such as kubeadm's. They are
    /// made again whenever its owner writes it anew. Strings may use `${{ … }}`, as in `template`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Overlay>,
    /// Values and files that are observed in other objects. A change in one makes a revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub inputs: Vec<InputSpec>,
    /// Values for `${{ vars.NAME }}`, on the nodes where no override gives one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, String>,
    /// Variables, flags and patches for some of the nodes. All that apply to a node are used, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub overrides: Vec<Override>,
    /// The volumes in whose text files `${{ … }}` is expanded too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>", extend("x-kubernetes-list-type" = "set"))]
    pub expand: BTreeSet<String>,
    /// The volumes that are kept current on the nodes with no revision and no restart, such as certificates.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>", extend("x-kubernetes-list-type" = "set"))]
    pub live_volumes: BTreeSet<String>,
    /// What to do about a manifest that is on a node before the set is. `IfIdentical` takes it over, with no
    /// restart, only if it runs the same pod. Replace also swaps one that differs, and falls back to it.
    /// An overlay needs neither.
    #[serde(default)]
    pub adoption: Adoption,
    /// What to do when someone changes the set's files on a node. Report says so, and never overwrites a changed
    /// manifest. Repair puts the set's back, within the budget. Neither undoes what kubeadm writes.
    #[serde(default)]
    pub drift: DriftPolicy,
    /// Changed manifests whose changes the template now has, so that they may be replaced. `adopt --merge` fills
    /// this in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_manifests: Vec<ContentHash>,
    /// How a new revision moves across the nodes.
    #[serde(default)]
    pub rollout: Rollout,
    /// What a node does when a new revision does not become healthy.
    #[serde(default)]
    pub fallback: Fallback,
    /// For a pod that is a member of an etcd, which the nodes find out by themselves. Protect keeps its quorum, saves a
    /// snapshot before its image changes and refuses a downgrade. Ignore treats it as any other pod.
    #[serde(default, skip_serializing_if = "EtcdPolicy::protects")]
    pub etcd: EtcdPolicy,
    /// When the certificates that the pod uses are renewed, and what follows.
    #[serde(default, skip_serializing_if = "CertificatePolicy::is_default")]
    pub certificates: CertificatePolicy,
    /// Guard pods, which let a PodDisruptionBudget protect the static pods from drains.
    #[serde(default)]
    pub guard: Guard,
    /// Holds the deletion of a member's Machine, by a pre-drain hook, until the set keeps its budget without that
    /// node and any replacement runs the pod. Needs `manifests/machines`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletion_gate: bool,
    /// Managed keeps the nodes up to date. Unmanaged touches no node. Removed takes the pods and their files off;
    /// for an overlay, it puts the owner's manifests back.
    #[serde(default)]
    pub management_state: ManagementState,
    /// A directory on the nodes that gets the pod's files for good, so that the pod no longer needs the operator.
    /// Removed then leaves the pods running. `eject` sets both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "path_schema")]
    pub eject_to: Option<String>,
    /// Changing this makes a new revision, and so restarts the pod on every node.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub force_redeployment_reason: String,
    /// How many of the newest revisions to keep, in the API and on each node. Those in use are always kept.
    #[serde(default = "default_history")]
    #[schemars(with = "i32", range(min = 1, max = 100))]
    pub revision_history_limit: usize,
    /// How much the operator logs about this set.
    #[serde(default)]
    pub operator_log_level: LogLevel,
    /// Where things are on the nodes. The directories cannot be changed.
    #[serde(default)]
    pub paths: Paths,
}

/// What to do about a manifest that is on a node before the set is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Adoption {
    /// Take it over only if it runs the same pod.
    #[default]
    IfIdentical,
    /// Also swap one that differs, and keep it to fall back to.
    Replace,
}

/// What to do when someone changes the set's files on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DriftPolicy {
    /// Say so, and leave a changed manifest alone.
    #[default]
    Report,
    /// Put the set's files back, within the budget.
    Repair,
}

pub(super) fn default_history() -> usize {
    5
}

pub(super) fn template_schema(_: &mut SchemaGenerator) -> Schema {
    // Unknown fields are preserved at every level: pruned by the server, a misplaced one would vanish silently.
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {
            "metadata": {
                "description": "The pod's namespace, labels and annotations.",
                "type": "object",
                "default": {"namespace": DEFAULT_NAMESPACE},
                "x-kubernetes-preserve-unknown-fields": true,
                "properties": {
                    "namespace": {
                        "description": "Holds the pod, the ConfigMaps and Secrets that it names, and the set's own \
                            objects. Cannot be changed.",
                        "type": "string",
                        "default": DEFAULT_NAMESPACE,
                        "maxLength": 63,
                        "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
                        "x-kubernetes-validations": [{
                            "rule": "self == oldSelf",
                            "message": NAMESPACE_IS_FIXED,
                        }],
                    },
                },
            },
            "spec": {
                "description": "A pod spec; see `kubectl explain pod.spec`.",
                "type": "object",
                "x-kubernetes-preserve-unknown-fields": true,
            },
        },
    })
}

/// What a node does about a revision that does not become healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Fallback {
    /// Automatic restores the last pod that was healthy. Never marks a one-way change, such as a new storage
    /// format: no node falls back past a revision made under it.
    pub policy: FallbackPolicy,
    /// Whether a node may restart its kubelet to finish a fallback. That is needed, and done, only when the
    /// kubelet started during the change and does not act on the restored manifest.
    pub restart_kubelet: bool,
}

impl Default for Fallback {
    fn default() -> Self {
        Self { policy: FallbackPolicy::Automatic, restart_kubelet: true }
    }
}

/// Whether a node may go back to an earlier revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FallbackPolicy {
    /// It restores the last pod that was healthy.
    Automatic,
    /// The change is one-way, so a failed pod stays.
    Never,
}

/// The settings of the guard pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Guard {
    /// Whether to run guards. Without them drains ignore the set, and readiness comes from the mirror pods.
    pub enabled: bool,
}

impl Default for Guard {
    fn default() -> Self {
        Self { enabled: true }
    }
}

/// Whether the operator runs the pods, leaves them alone or takes them away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ManagementState {
    /// They are kept up to date.
    #[default]
    Managed,
    /// They are left as they are.
    Unmanaged,
    /// They are taken away.
    Removed,
}

/// How much is logged about one object. Each level adds to the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum LogLevel {
    /// Each event, and requests that fail.
    #[default]
    Normal,
    /// Each write and live check, with its result.
    Debug,
    /// Each plan.
    Trace,
    /// The content of each status write.
    TraceAll,
}

/// Where things are on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.manifestDir == oldSelf.manifestDir && self.resourceDir == oldSelf.resourceDir",
        "message": "manifestDir and resourceDir cannot be changed; delete the set, which leaves its pods running, \
            and create it anew",
    },
    {
        "rule": "!(self.resourceDir + '/').startsWith(self.manifestDir + (self.manifestDir.endsWith('/') ? '' : '/'))",
        "message": "resourceDir must be outside manifestDir, which the kubelet reads",
    },
]))]
pub struct Paths {
    /// The kubelet's `staticPodPath`. The pod's file is `<manifestDir>/<name>.yaml`. On a node of k3s or RKE2, the
    /// default stands for that distribution's directory.
    #[schemars(schema_with = "path_schema")]
    pub manifest_dir: String,
    /// Holds `<name>/`, with the files of each revision and the node's state.
    #[schemars(schema_with = "path_schema")]
    pub resource_dir: String,
    /// A socket to try besides the usual ones and the kubelet's. The runtime that runs the operator's own pod is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "path_schema")]
    pub runtime_socket: Option<String>,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            manifest_dir: "/etc/kubernetes/manifests".into(),
            resource_dir: "/etc/kubernetes/static-pod-resources".into(),
            runtime_socket: None,
        }
    }
}

fn path_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 256,
        "x-kubernetes-validations": [{
            "rule": "self.matches('^(/[^/:]+)+/?$') && !(self + '/').contains('/../') && !(self + '/').contains('/./')",
            "message": "must be an absolute path below /, without '.', '..' or ':'",
        }],
    })
}

impl StaticPodSet {
    /// Whether it holds its nodes' Machines.
    pub(crate) fn has_gate(&self) -> bool {
        self.spec.deletion_gate && self.management_state() != ManagementState::Removed
    }

    /// The name of the set, and so of its pod.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Tells it from an earlier set of the same name.
    pub fn uid(&self) -> Uid {
        self.metadata.uid.as_deref().unwrap_or_default().into()
    }

    /// Where the pod, its inputs and the set's own objects live.
    pub fn operand_namespace(&self) -> &str {
        let of_overlay = self.spec.overlay.as_ref().and_then(|overlay| overlay.namespace.as_deref());
        of_overlay.or(self.spec.template["metadata"]["namespace"].as_str()).unwrap_or(DEFAULT_NAMESPACE)
    }

    /// The status, which is blank until the operator has written one.
    pub fn status(&self) -> &StaticPodSetStatus {
        static BLANK: std::sync::LazyLock<StaticPodSetStatus> = std::sync::LazyLock::new(Default::default);
        self.status.as_ref().unwrap_or(&BLANK)
    }

    /// Whether its removal leaves the pods running: as their owner wrote them, or as they are once ejected.
    pub fn leaves_pods(&self) -> bool {
        self.spec.overlay.is_some() || self.spec.eject_to.is_some()
    }

    /// `spec.managementState`, but a set that leaves its pods is managed until they are as it will leave them. That is
    /// a rollout like any other, with its budget and its fallback.
    pub fn management_state(&self) -> ManagementState {
        let state = self.spec.management_state;
        let may_go = || self.are_members_left() && self.status().absentees().next().is_none();
        if state == ManagementState::Removed && self.leaves_pods() && !may_go() {
            ManagementState::Managed
        } else {
            state
        }
    }

    /// For a set that leaves its pods: whether each member's is as it will leave it.
    pub(crate) fn are_members_left(&self) -> bool {
        let status = self.status();
        let latest = status.publication.latest_available_revision;
        let is_left = |entry: &NodeStatus| {
            let on_disk = entry.installation.on_disk();
            // The entry of a node that has come back for this is blank, though its manifest has the set's changes.
            self.spec.rollout.skip_nodes.contains(&entry.node_name)
                || entry.installation.removed
                || on_disk.desired_hash.is_none() && status.former(&entry.node_name).is_none()
                || on_disk.desired_revision == latest && !entry.installation.is_stranded()
        };
        status.publication.published_generation == self.metadata.generation
            && !status.publication.blocked
            && status.carriage.carried_revision.is_none_or(|carried| Some(carried) == latest)
            && status.members().all(is_left)
    }

    /// Whether the members and their desired revisions are those of this spec, and not of an earlier one.
    pub fn is_assigned(&self) -> bool {
        let (status, generation) = (self.status(), self.metadata.generation);
        status.selection.selected_generation == generation && status.publication.published_generation == generation
    }
}
