//! The condition types. The last word of each says which of the first four it is folded into.

pub const AVAILABLE: &str = "Available";
pub const PROGRESSING: &str = "Progressing";
pub const DEGRADED: &str = "Degraded";
pub const UPGRADEABLE: &str = "Upgradeable";

pub const NODE_CONTROLLER_DEGRADED: &str = "NodeControllerDegraded";
pub const REVISION_CONTROLLER_DEGRADED: &str = "RevisionControllerDegraded";
pub const REVISION_CONTROLLER_PROGRESSING: &str = "RevisionControllerProgressing";
pub const CONFIG_OBSERVATION_DEGRADED: &str = "ConfigObservationDegraded";
pub const INSTALLER_CONTROLLER_DEGRADED: &str = "InstallerControllerDegraded";
pub const NODE_INSTALLER_PROGRESSING: &str = "NodeInstallerProgressing";
pub const NODE_INSTALLER_DEGRADED: &str = "NodeInstallerDegraded";
pub const NODE_INSTALLER_UPGRADEABLE: &str = "NodeInstallerUpgradeable";
pub const STATIC_PODS_AVAILABLE: &str = "StaticPodsAvailable";
pub const STATIC_PODS_DEGRADED: &str = "StaticPodsDegraded";
pub const FALLBACK_DEGRADED: &str = "StaticPodFallbackRevisionDegraded";
pub const DRIFT_DEGRADED: &str = "StaticPodDriftDegraded";
pub const PRUNE_CONTROLLER_DEGRADED: &str = "PruneControllerDegraded";
pub const GUARD_CONTROLLER_DEGRADED: &str = "GuardControllerDegraded";
pub const CLUSTER_OPERATOR_DEGRADED: &str = "ClusterOperatorDegraded";
pub const DELETION_GATE_DEGRADED: &str = "DeletionGateDegraded";
pub const DELETION_GATE_PROGRESSING: &str = "DeletionGateProgressing";
pub const MACHINES_AVAILABLE: &str = "MachinesAvailable";
pub const MACHINES_PROGRESSING: &str = "MachinesProgressing";
pub const MACHINES_DEGRADED: &str = "MachinesDegraded";
pub const MACHINES_UPGRADEABLE: &str = "MachinesUpgradeable";

pub const DEPLOYMENT_AVAILABLE: &str = "DeploymentAvailable";
pub const DEPLOYMENT_PROGRESSING: &str = "DeploymentProgressing";
pub const DEPLOYMENT_DEGRADED: &str = "DeploymentDegraded";
pub const DEPLOYMENT_UPGRADEABLE: &str = "DeploymentUpgradeable";
pub const WORKLOAD_DEGRADED: &str = "WorkloadDegraded";

pub const AS_EXPECTED: &str = "AsExpected";
/// The reason of any reconciler whose requests keep failing.
pub const REQUEST_FAILED: &str = "RequestFailed";
/// The reason of any reconciler whose plans keep being dropped, because the API server contradicts the cache.
pub const UNCONFIRMED: &str = "Unconfirmed";

/// Reasons that say a person must act. `Degraded` shows them at once, without its inertia.
pub mod urgent {
    pub const INVALID_INPUT: &str = "InvalidInput";
    pub const FORBIDDEN: &str = "NamespaceForbidden";
    pub const NODE_REFUSED: &str = "NodeRefused";
    pub const REVISION_FAILED: &str = "RevisionFailed";
    pub const NAME_TAKEN: &str = "NameTaken";
    pub const DRIFTED: &str = "Drifted";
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
