//! Conditions, in the shape of `metav1.Condition`, and their types. The last word of a type says which of the first
//! four it is folded into.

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

    /// Whether it says that a reconciler keeps trying in vain, and not that the spec is wrong.
    pub(crate) fn is_retrying(&self) -> bool {
        self.is_true() && [REQUEST_FAILED, UNCONFIRMED].contains(&self.reason.as_str())
    }

    /// Whether it holds for a reason that trying again will not cure.
    pub(crate) fn is_refusal(&self) -> bool {
        self.is_true() && !self.is_retrying()
    }
}

/// Enough pods or Machines are ready.
pub const AVAILABLE: &str = "Available";
/// A rollout is under way or waiting.
pub const PROGRESSING: &str = "Progressing";
/// A problem has lasted, or needs a person.
pub const DEGRADED: &str = "Degraded";
/// Everything is at the latest revision or template.
pub const UPGRADEABLE: &str = "Upgradeable";

/// This spec runs everywhere. With the next two, it is what kstatus reads, and so Flux and Helm.
pub const READY: &str = "Ready";
/// It does not yet, and nothing has failed.
pub const RECONCILING: &str = "Reconciling";
/// It will not until a person acts.
pub const STALLED: &str = "Stalled";

/// A member is down, or the selector matches no node or too many.
pub const NODE_CONTROLLER_DEGRADED: &str = "NodeControllerDegraded";
/// The spec cannot be made into a revision.
pub const REVISION_CONTROLLER_DEGRADED: &str = "RevisionControllerDegraded";
/// A new revision is on its way.
pub const REVISION_CONTROLLER_PROGRESSING: &str = "RevisionControllerProgressing";
/// An object that `spec.inputs` names cannot be used.
pub const CONFIG_OBSERVATION_DEGRADED: &str = "ConfigObservationDegraded";
/// The installer cannot get its own work done.
pub const INSTALLER_CONTROLLER_DEGRADED: &str = "InstallerControllerDegraded";
/// Some node has yet to reach its desired revision.
pub const NODE_INSTALLER_PROGRESSING: &str = "NodeInstallerProgressing";
/// A node refuses a revision, or the work on it keeps failing.
pub const NODE_INSTALLER_DEGRADED: &str = "NodeInstallerDegraded";
/// Every node runs the latest revision.
pub const NODE_INSTALLER_UPGRADEABLE: &str = "NodeInstallerUpgradeable";
/// Enough static pods are ready.
pub const STATIC_PODS_AVAILABLE: &str = "StaticPodsAvailable";
/// A static pod is down, or is not of the recorded revision.
pub const STATIC_PODS_DEGRADED: &str = "StaticPodsDegraded";
/// A revision did not become healthy on a node.
pub const FALLBACK_DEGRADED: &str = "StaticPodFallbackRevisionDegraded";
/// Someone has changed the set's files on a node.
pub const DRIFT_DEGRADED: &str = "StaticPodDriftDegraded";
/// A certificate that a pod uses is about to expire.
pub const CERTIFICATES_DEGRADED: &str = "CertificatesDegraded";
/// Old revisions could not be deleted.
pub const PRUNE_CONTROLLER_DEGRADED: &str = "PruneControllerDegraded";
/// A guard pod does not run.
pub const GUARD_CONTROLLER_DEGRADED: &str = "GuardControllerDegraded";
/// kubeadm's configuration cannot be read or written.
pub const KUBEADM_DEGRADED: &str = "KubeadmDegraded";
/// `kubeadm upgrade` would start the pod with all its flags, variables and files.
pub const KUBEADM_UPGRADEABLE: &str = "KubeadmUpgradeable";
/// The status cannot be published as a ClusterOperator.
pub const CLUSTER_OPERATOR_DEGRADED: &str = "ClusterOperatorDegraded";
/// The deletion gate cannot hold Machines.
pub const DELETION_GATE_DEGRADED: &str = "DeletionGateDegraded";
/// The deletion gate holds a Machine that is being deleted.
pub const DELETION_GATE_PROGRESSING: &str = "DeletionGateProgressing";
/// Enough of a ControlPlaneSet's Machines are ready.
pub const MACHINES_AVAILABLE: &str = "MachinesAvailable";
/// Machines are being made or replaced.
pub const MACHINES_PROGRESSING: &str = "MachinesProgressing";
/// Something is wrong with the Machines, or with a replacement.
pub const MACHINES_DEGRADED: &str = "MachinesDegraded";
/// Every Machine is ready and up to date, or the set only reports.
pub const MACHINES_UPGRADEABLE: &str = "MachinesUpgradeable";

/// The Deployment has a ready pod.
pub const DEPLOYMENT_AVAILABLE: &str = "DeploymentAvailable";
/// The Deployment's pods are being replaced.
pub const DEPLOYMENT_PROGRESSING: &str = "DeploymentProgressing";
/// The Deployment lacks ready pods, or its rollout is stuck.
pub const DEPLOYMENT_DEGRADED: &str = "DeploymentDegraded";
/// Every pod of the Deployment runs the latest revision.
pub const DEPLOYMENT_UPGRADEABLE: &str = "DeploymentUpgradeable";
/// The Deployment or its disruption budget cannot be written.
pub const WORKLOAD_DEGRADED: &str = "WorkloadDegraded";

pub(crate) const AS_EXPECTED: &str = "AsExpected";
/// The reason of any reconciler whose requests keep failing.
pub(crate) const REQUEST_FAILED: &str = "RequestFailed";
/// The reason of any reconciler whose plans keep being dropped, because the API server contradicts the cache.
pub(crate) const UNCONFIRMED: &str = "Unconfirmed";

/// The reasons with which a rollout has come to rest because it is done.
pub(crate) mod done {
    pub const NODES: &str = "AllNodesAtLatestRevision";
    pub const BUT_SKIPPED: &str = "NodesSkipped";
    pub const PODS: &str = "AllPodsAtLatestRevision";
    pub const MACHINES: &str = "AllMachinesUpdated";
    pub const INACTIVE: &str = "Inactive";
    pub const REMOVED: &str = "Removed";
    pub const ALL: &[&str] = &[NODES, BUT_SKIPPED, PODS, MACHINES, INACTIVE, REMOVED];
}

/// The reason for a fault whose cure is on its way to the node.
pub(crate) const REPAIRING: &str = "Repairing";
/// The reason for a fault on a node in `skipNodes`, which holds nothing up.
pub(crate) const SKIPPED: &str = "Skipped";

/// Reasons that say a person must act. `Degraded` shows them at once, without its inertia.
pub(crate) mod urgent {
    pub const INVALID_INPUT: &str = "InvalidInput";
    pub const FORBIDDEN: &str = "NamespaceForbidden";
    pub const NODE_REFUSED: &str = "NodeRefused";
    pub const REVISION_FAILED: &str = "RevisionFailed";
    pub const NAME_TAKEN: &str = "NameTaken";
    pub const DRIFTED: &str = "Drifted";
    pub const EXPIRING: &str = "Expiring";
    pub const TOO_MANY_NODES: &str = "TooManyNodes";
    pub const INPUT_FORBIDDEN: &str = "InputForbidden";
    pub const ROLLOUT_STUCK: &str = "RolloutStuck";
    pub const MACHINES_OFF: &str = "MachinesOff";
    pub const NO_MACHINE_API: &str = "NoMachineAPI";
    pub const ALREADY_OWNED: &str = "MachinesAlreadyOwned";
    pub const NO_READY_MACHINES: &str = "NoReadyMachines";
    pub const EXCESS_MACHINES: &str = "ExcessMachines";
    pub const FAILED_REPLACEMENT: &str = "FailedReplacement";
    pub const ALL: &[&str] = &[
        INPUT_FORBIDDEN,
        ROLLOUT_STUCK,
        TOO_MANY_NODES,
        DRIFTED,
        EXPIRING,
        INVALID_INPUT,
        FORBIDDEN,
        NODE_REFUSED,
        REVISION_FAILED,
        NAME_TAKEN,
        MACHINES_OFF,
        NO_MACHINE_API,
        ALREADY_OWNED,
        NO_READY_MACHINES,
        EXCESS_MACHINES,
        FAILED_REPLACEMENT,
    ];
}
