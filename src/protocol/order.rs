//! What the controller asks of a node.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{FormatError, read_stamped, stamp};
use crate::api::{
    Adoption, Certificates, ContentHash, Edit, EtcdPolicy, Moment, NodeName, Paths, Revision, Token, Uid,
};
use crate::kubeadm::Config;
use crate::manifest::Facts;

/// Which set, on which node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    pub set: String,
    pub set_uid: Uid,
    pub namespace: String,
    pub node: NodeName,
    /// Where the kubelet aims the probes of a pod on the host network.
    pub node_ip: Option<IpAddr>,
    pub paths: Paths,
    /// The Secrets in `namespace` that give the operator's image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pull_secrets: Vec<String>,
    /// Whether the node's root mount passes no later mounts on, so that its runtime refuses a pod which asks for them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_private_root: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub site: Site,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Stage(Box<Stage>),
    Commit(Commit),
    Watch(Token),
    Prune(Prune),
    /// Only stays, in a pod whose readiness is the static pod's.
    Guard {},
    Audit(Audit),
    Sync(SyncOrder),
    Survey,
    Census(Census),
    /// Counts the objects that each of the API server's encryption keys holds.
    CountKeys,
    /// Beside the stand-in of this swap: leads the node's connections to it.
    Usher(Token),
    UpgradeCheck(UpgradeCheck),
    /// Beside an upgrade check's trial: takes its manifest, of this name, away if the check has not.
    Tidy(String),
}

/// Tries another version of the pod beside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeCheck {
    pub tag: String,
    /// From which the upgrade will make the pod.
    pub config: Option<Config>,
    /// In place of the image of the node's own etcd.
    pub etcd_image: Option<String>,
    /// The operator's.
    pub image: String,
    pub most_pods: Option<usize>,
}

/// Runs until etcd's members are other than the controller knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// How many the set has.
    pub nodes: usize,
    pub voters: usize,
    pub outside: usize,
}

/// Runs until the node's drift is other than what the controller knows of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub known: Option<ContentHash>,
    /// What the status says that the manifest holds.
    pub expected: Option<ContentHash>,
    /// In a large set, the bytes that the status has room for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_message: Option<usize>,
    /// As last reported, which is how a change since then is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Certificates>,
    /// Whether they are to be reported even if they are the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recheck: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncOrder {
    pub serial: i64,
    pub hash: ContentHash,
}

/// Voids any earlier token, so it is also how an attempt is cancelled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// A repeat of the same attempt gets the same token.
    pub attempt: String,
    /// Absent to prepare the pod's removal.
    pub payload: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Rejection>,
}

/// Has the node fall back from a swap that it found healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    /// That of the swap, so that an order which runs late undoes no other.
    pub token: Token,
    pub cause: String,
    /// Unlike a watchdog's fallback, this one stops a pod that serves.
    pub permit: Permit,
    pub etcd: EtcdPolicy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, in a stored format")]
pub struct Payload {
    pub target: Target,
    pub facts: Facts,
    /// Whether the last good pod must be able to start again.
    pub may_fall_back: bool,
    /// Whether the kubelet has just pulled the images, and passed the trial.
    pub pulled: bool,
    /// How many pods the kubelet takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_pods: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_minor: Option<u32>,
    #[serde(default)]
    pub takeover: Takeover,
    /// What the node runs, under its latest number. A revision that leaves a node's content alone never reaches it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current: Option<Target>,
    /// Whether the content is to be taken from the node's own disk. Its kubelet may be unable to get a Secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    /// Whether the revision has reached every other node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stable: bool,
    /// The name of the copy of the files that kubeadm's manifests mount.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<ContentHash>,
    /// The directory of the node that is to get the files for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eject_to: Option<String>,
    #[serde(default, skip_serializing_if = "EtcdPolicy::protects")]
    pub etcd: EtcdPolicy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest: Option<Latest>,
    /// The certificates for which the pod is to restart, unless it has since they changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
    /// Whether some other node has yet to agree to the revision's encryption keys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_agreement: bool,
    /// The hashes of the keys that the others have agreed to.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub peer_keys: BTreeSet<ContentHash>,
}

/// Has the node's kubeadm renew the pod's certificates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    /// The node reports this as the time of its last renewal.
    pub time: Moment,
    /// Says how long a certificate lasts, and what kind of key it has.
    pub config: Option<Config>,
}

/// How far the set's history goes in the API server. Restoring etcd takes that back, and its numbers are then used again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latest {
    pub revision: Revision,
    pub made: Moment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
}

/// Which manifests that differ from ours may be replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    pub adoption: Adoption,
    pub repair: bool,
    pub merged: Vec<ContentHash>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub revision: Revision,
    pub hash: ContentHash,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub token: Token,
    pub permit: Permit,
    pub gate: HealthGate,
    /// Whether it may put renewed certificates in place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub renews: bool,
    /// How many pods the kubelet takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_pods: Option<usize>,
}

/// Why the controller thinks that a swap is within the budget. The node confirms it just before the rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Permit {
    /// There is no manifest.
    FirstInstall,
    /// The pod is failing its check.
    Broken,
    /// The manifest is already the right one, so nothing stops.
    Unchanged,
    /// At least `needed` of `peers` are up.
    Budget { peers: Vec<Peer>, needed: usize },
    /// The set is being removed.
    Removal,
    /// The set is being removed, and leaves its pod running.
    Release,
    /// As `Release`, on a node that has left the set and shows no pod.
    Vacated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub node: NodeName,
    pub kubelet: Option<SocketAddr>,
    /// Its Lease shows it running, so it counts as up if not even its kubelet can be reached.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vouched: bool,
}

/// What the watchdog holds a new pod to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthGate {
    pub min_ready_seconds: u32,
    pub deadline_seconds: u32,
    pub may_fall_back: bool,
    pub may_restart_kubelet: bool,
    /// The image that the watchdog runs.
    pub image: String,
    #[serde(default, skip_serializing_if = "EtcdPolicy::protects")]
    pub etcd: EtcdPolicy,
    /// Whether the pod is one that gets a trial, and if it is an API server, a stand-in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rehearse: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prune {
    pub keep: BTreeSet<Revision>,
}

impl Order {
    /// The environment variable that carries an order.
    pub const VARIABLE: &str = "STATIC_POD_ORDER";

    /// `$` is written as a JSON escape, because the kubelet expands `$(X)` and `$$` in a variable's value.
    pub fn encode(&self) -> String {
        stamp(self).replace('$', "\\u0024")
    }

    pub fn decode(text: &str) -> Result<Self, FormatError> {
        read_stamped("the order", text.as_bytes())
    }
}
