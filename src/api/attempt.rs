//! One try at moving a node, recorded in status so that any controller can pick it up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ContentHash, Moment, NodeName, Revision, Token};

/// One try at bringing a node to a revision, or at removing its pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Attempt {
    /// Ends the name of the pod that does the current step.
    pub id: String,
    /// The revision to install. Absent when the pod is being removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// That revision's hash on this node. Absent when the pod is being removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<ContentHash>,
    /// Whether the node has had that content before, and is to run it again from its own disk, with no Secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restoring: bool,
    /// Staging writes the files and checks the node. Pulling fetches images, and asks the kubelet whether it
    /// would admit the pod. Staged waits for its turn. Claimed
    /// evicts the guard. Committing swaps the manifest and awaits the verdict. Waiting backs off after a setback.
    pub phase: Phase,
    /// When the phase began.
    pub since: Moment,
    /// Minted by the node while staging. The node refuses a commit that quotes another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    /// What staging found on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
    /// Whether the node cannot reach its peers' pods, and calls their kubelets instead. Their Leases must then show
    /// that they have not just booted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub calls_kubelets: bool,
    /// Whether the node has a virtual address that the pod or its files name. It then goes after those that have none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_address: bool,
    /// The images that the kubelet was asked to pull.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// What the new pod asks of the kubelet beyond the running one, as JSON. The pod that pulls asks the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<String>,
    /// Peers that this node could not reach. They count as alive only once they have renewed their Leases twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_peers: Vec<NodeName>,
    /// The last time that too few peers answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence: Option<Silence>,
    /// The last thing that went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setback: Option<Setback>,
}

/// How far an attempt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// The files are being written, and the node checked.
    Staging,
    /// The kubelet is fetching the images, or judging what the pod asks for.
    Pulling,
    /// The node is prepared, and waits for its turn.
    Staged,
    /// It is the node's turn, and its guard is being evicted.
    Claimed,
    /// The manifest is being swapped, or the verdict is awaited.
    Committing,
    /// Backing off after a setback.
    Waiting,
}

/// What a node runs when it is staged. `Empty`: no manifest. `Serving` and `Broken`: other content, passing its check
/// or not. `Unproven`: the wanted content, without a healthy verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "comments on the variants would change the schema of an optional field")]
pub enum Finding {
    Empty,
    Serving,
    Broken,
    Unproven,
}

/// A commit that was put off because too few peers answered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Silence {
    /// How often it has happened in this attempt.
    #[schemars(with = "i32", range(min = 0))]
    pub count: u32,
    /// When it was reported.
    pub time: Moment,
}

/// Something that went wrong in an attempt, which is then tried again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setback {
    /// The kind of trouble, in one word.
    #[schemars(with = "String")]
    pub reason: SetbackReason,
    /// What happened, and what to do about it.
    pub message: String,
    /// How many setbacks there have been in a row. It sets the back-off.
    #[schemars(with = "i32", range(min = 0))]
    pub count: u32,
    /// When it happened.
    pub time: Moment,
}

/// Stored as the innermost variant's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetbackReason {
    /// The pod for a step went away, or gave no report in time.
    PodLost,
    /// The pod for a step ended with an error.
    PodFailed,
    /// Too few peers answered the node.
    PeersSilent,
    /// The API server would not evict the node's guard.
    EvictionRefused,
    /// The node declined the order.
    #[serde(untagged)]
    Refused(Refusal),
    /// One that a later release has written.
    #[serde(untagged)]
    Unknown(String),
}

/// Why a node declines an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The manifest is someone else's, and may not be taken over.
    ForeignManifest,
    /// Someone has changed or deleted the manifest.
    Drifted,
    /// The node runs a revision that the API server has lost.
    Ahead,
    /// Another file in the manifest directory defines the same pod.
    DuplicateManifest,
    /// The node lacks a path that the pod needs.
    HostPathMissing,
    /// There is too little space for the revision.
    DiskFull,
    /// An image is not on the node.
    ImageMissing,
    /// The kubelet would not run the pod, or only by evicting another.
    NotAdmissible,
    /// The kubelet runs as many pods as it may.
    NoPodSlot,
    /// The watchdog did not start, so nothing could have undone the swap.
    WatchdogNotStarted,
    /// An overlay has no manifest to change, or does not fit the one that is there.
    OverlayUnfit,
    /// kubeadm is running on the node.
    KubeadmAtWork,
    /// The node no longer has the content that it was to restore.
    ContentMissing,
    /// etcd cannot do without the node's member at present.
    QuorumAtRisk,
    /// etcd runs, and cannot be asked.
    EtcdUnreachable,
    /// The revision's etcd is too old for the data on the node.
    EtcdDowngrade,
    /// The revision's API server could not read what is stored.
    KeyInUse,
    /// kubeadm did not renew the certificates.
    RenewalFailed,
    /// The token has been voided.
    Superseded,
    /// The node is no longer as the permit assumed.
    NodeChanged,
}

impl Refusal {
    /// The message of `NoPodSlot`, which both the node and the kubelet may find.
    pub(crate) const NO_SLOT: &str =
        "too few free pod slots; it waits for two, rather than evict anything. Move a pod, or raise maxPods";
}

impl SetbackReason {
    /// Whether trying again is unlikely to help, until something is put right.
    pub(crate) fn needs_person(&self) -> bool {
        self.is_preflight() || matches!(self, Self::Refused(Refusal::WatchdogNotStarted | Refusal::EtcdUnreachable))
    }

    /// Whether staging finds it, and only a person can put it right.
    pub(crate) fn is_preflight(&self) -> bool {
        use Refusal::{
            Ahead, DiskFull, Drifted, DuplicateManifest, EtcdDowngrade, ForeignManifest, HostPathMissing, ImageMissing,
            KeyInUse, NoPodSlot, NotAdmissible, OverlayUnfit, RenewalFailed,
        };
        matches!(
            self,
            Self::Refused(
                ForeignManifest
                    | Drifted
                    | Ahead
                    | DuplicateManifest
                    | HostPathMissing
                    | DiskFull
                    | ImageMissing
                    | NotAdmissible
                    | NoPodSlot
                    | OverlayUnfit
                    | EtcdDowngrade
                    | KeyInUse
                    | RenewalFailed
            )
        )
    }
}
