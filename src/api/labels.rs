//! Labels and annotations that the operator writes.

/// Every key below starts with this; templates may not use it.
pub const PREFIX: &str = "staticpod.dev/";
/// Label: the set that an object belongs to.
pub const SET: &str = "staticpod.dev/set";
/// Label: the `RevisionedDeployment` that an object belongs to.
pub const DEPLOYMENT: &str = "staticpod.dev/deployment";
/// Label: what a pod is for; see [`Role`].
pub const ROLE: &str = "staticpod.dev/role";
/// Label on a revision's Secret: its number.
pub const REVISION: &str = "staticpod.dev/revision";
/// Annotation: the boot ID that its Node had when a guard was made.
pub const BOOT: &str = "staticpod.dev/boot";
/// Annotation: the content hash of a revision, of a static pod as expanded for its node, or of the `providerSpec`
/// that a Machine was made from.
pub const HASH: &str = "staticpod.dev/hash";
/// Annotation on a revision's Secret: it was made under `fallback.policy: Never`.
pub const ONE_WAY: &str = "staticpod.dev/one-way";
/// Annotation on a static pod: the token of the commit that wrote its manifest.
pub const TOKEN: &str = "staticpod.dev/token";
/// Annotation on a static pod: a hash of the rest of its manifest, by which an edit is noticed. On a Deployment:
/// a hash of the spec that was written, and the generation that it got.
pub const SEAL: &str = "staticpod.dev/seal";
/// Annotation on a static pod: the fingerprint of the owner's manifest that it was made from.
pub const BASE: &str = "staticpod.dev/base";
/// Annotation on a mirror pod: changed to make the kubelet look at the pod again.
pub const NUDGED: &str = "staticpod.dev/nudged";
/// Annotation on a Secret with an `EncryptionConfiguration`: the key that `encryption rotate` has added, until it is done.
pub const ROTATING: &str = "staticpod.dev/rotating";
/// Label on a Machine: the ControlPlaneSet that has adopted or made it.
pub const CONTROL_PLANE_SET: &str = "staticpod.dev/control-plane-set";
/// Label on a Machine: the failure domain that it was made in.
pub const FAILURE_DOMAIN: &str = "staticpod.dev/failure-domain";
/// Annotation on a Machine: when it was asked for.
pub const REQUESTED: &str = "staticpod.dev/requested";
/// With a StaticPodSet's name, the name of its pre-drain hook.
pub const HOOK_PREFIX: &str = PREFIX;
/// With a ControlPlaneSet's name, the finalizer of a Machine that it has on record.
pub const FINALIZER_PREFIX: &str = "controlplaneset.staticpod.dev/";

/// What a pod of a set is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The static pod itself.
    Operand,
    /// Writes a revision's files on a node, beside those in use.
    Stage,
    /// Has a node pull a revision's images.
    Pull,
    /// Swaps the staged manifest in, and reports how that ended.
    Commit,
    /// Watches a swap from the node itself, and falls back if it fails.
    Watchdog,
    /// Deletes the revisions that a node no longer needs.
    Prune,
    /// Is ready while the static pod is, so that a disruption budget can count it.
    Guard,
    /// Looks for drift.
    Audit,
    /// Writes a node's live volumes.
    Sync,
    /// Reads a node's manifest for `adopt`, or counts what each encryption key holds.
    Survey,
    /// Counts etcd's members, while they are not as many as the set's nodes.
    Census,
    /// Runs a new revision of a control-plane component beside the static pod, before that is touched.
    Trial,
    /// Takes an API server's connections while that is replaced.
    StandIn,
    /// Runs a trial for `upgrade-check`.
    Check,
    /// Belongs to the Job of one of `spec.rollout.checks`.
    Job,
}

impl Role {
    /// The value of the label [`ROLE`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Operand => "operand",
            Self::Stage => "stage",
            Self::Pull => "pull",
            Self::Commit => "commit",
            Self::Watchdog => "watchdog",
            Self::Prune => "prune",
            Self::Guard => "guard",
            Self::Audit => "audit",
            Self::Sync => "sync",
            Self::Survey => "survey",
            Self::Census => "census",
            Self::Trial => "trial",
            Self::StandIn => "stand-in",
            Self::Check => "check",
            Self::Job => "job",
        }
    }

    /// Reads a value of the label [`ROLE`].
    ///
    /// ```
    /// use static_pod_operator::api::labels::Role;
    ///
    /// assert_eq!(Role::parse("guard"), Some(Role::Guard));
    /// assert_eq!(Role::parse("janitor"), None);
    /// ```
    pub fn parse(label: &str) -> Option<Self> {
        [
            Self::Operand,
            Self::Stage,
            Self::Pull,
            Self::Commit,
            Self::Watchdog,
            Self::Prune,
            Self::Guard,
            Self::Audit,
            Self::Sync,
            Self::Survey,
            Self::Census,
            Self::Trial,
            Self::StandIn,
            Self::Check,
            Self::Job,
        ]
        .into_iter()
        .find(|role| role.as_str() == label)
    }
}
