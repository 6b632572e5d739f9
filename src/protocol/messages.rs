//! What the controller and a node say to each other.
//!
//! During an upgrade either may be the newer, so readers ignore fields that they do not know, and
//! `formatVersion` rises only for a change that an older reader would get wrong.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Adoption, ContentHash, Drift, FailureOutcome, Finding, NodeName, Paths, Revision, Token, Uid};
use crate::manifest::Facts;
use crate::node::Error;
use crate::text;

const FORMAT_VERSION: u64 = 1;
/// The kubelet cuts a termination message at this length.
const REPORT_BYTES: usize = 4096;
/// A report names at most this many silent peers. A full list means that any peer may be silent.
pub const MOST_SILENT_PEERS: usize = 8;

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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub site: Site,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Stage(Stage),
    Commit(Commit),
    Watch(Token),
    Prune(Prune),
    /// Like `Audit`, in a pod whose readiness is the static pod's.
    Guard(Audit),
    Audit(Audit),
    Sync(SyncOrder),
    Survey,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    pub target: Target,
    pub facts: Facts,
    /// Whether the last good pod must be able to start again.
    pub may_fall_back: bool,
    /// Whether the kubelet has just pulled the images.
    pub pulled: bool,
    #[serde(default)]
    pub takeover: Takeover,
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
    pub gate: Gate,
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
pub struct Gate {
    pub min_ready_seconds: u32,
    pub deadline_seconds: u32,
    pub may_fall_back: bool,
    pub may_restart_kubelet: bool,
    /// The image that the watchdog runs.
    pub image: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prune {
    pub keep: BTreeSet<Revision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    /// Absent if the node could not tell, in which case the report ends no claim.
    pub standing: Option<Standing>,
    /// What the node's last swap installed, if it was for this set and became healthy.
    pub proven: Option<Target>,
    /// The verdict on the node's last swap, if that was a failure.
    pub failure: Option<Failure>,
    /// Whether the manifest is one that was taken over, and so may lack our marks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Staged {
        token: Token,
        finding: Finding,
    },
    NeedsImages(Vec<String>),
    PeersSilent(Vec<NodeName>),
    Refused {
        reason: Refusal,
        message: String,
    },
    /// There is nothing more to do; `standing` and `failure` say how it went.
    Concluded,
    Audited(Option<Drift>),
    Error(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    ForeignManifest,
    Drifted,
    DuplicateManifest,
    HostPathMissing,
    DiskFull,
    ImageMissing,
    WatchdogNotStarted,
    /// The token has been voided.
    Superseded,
    /// The node is no longer as the permit assumed.
    NodeChanged,
}

/// What is in the node's manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    Empty,
    Foreign,
    /// A swap has no verdict yet.
    InFlight,
    Settled(ContentHash),
    /// Content that failed, and was left in place.
    Stranded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub token: Token,
    /// Revision numbers start again when a set is created anew.
    pub set_uid: Uid,
    pub target: Target,
    pub outcome: FailureOutcome,
    pub message: String,
}

impl Order {
    /// The environment variable that carries an order.
    pub const VARIABLE: &str = "STATIC_POD_ORDER";

    /// `$` is written as a JSON escape, because the kubelet expands `$(X)` and `$$` in a variable's value.
    pub fn encode(&self) -> String {
        stamp(self).replace('$', "\\u0024")
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        read_stamped("the order", text.as_bytes())
    }
}

impl Report {
    pub fn of_error(error: &Error) -> Self {
        Self::bare(Outcome::Error(error.to_string()))
    }

    /// A report that says nothing about the node's standing.
    pub fn bare(outcome: Outcome) -> Self {
        Self { outcome, standing: None, proven: None, failure: None, adopted: false }
    }

    /// Always fits a termination message: a report that was cut short could not be read at all.
    pub fn encode(mut self) -> String {
        let mut room = REPORT_BYTES;
        loop {
            let encoded = stamp(&self);
            if encoded.len() <= REPORT_BYTES || room == 0 {
                return encoded;
            }
            room /= 2;
            if let Some(failure) = &mut self.failure {
                failure.message = text::clip(&failure.message, room);
            }
            match &mut self.outcome {
                Outcome::Refused { message, .. } | Outcome::Error(message) => *message = text::clip(message, room),
                Outcome::NeedsImages(images) => images.truncate(images.len().div_ceil(2)),
                _ => {}
            }
        }
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        read_stamped("the node's report", text.as_bytes())
    }
}

/// JSON with a `formatVersion`.
pub(crate) fn stamp(value: &impl Serialize) -> String {
    let mut value = json!(value);
    value["formatVersion"] = json!(FORMAT_VERSION);
    value.to_string()
}

pub(crate) fn read_stamped<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, Error> {
    let unreadable = |problem: String| Error::Format { what: what.into(), problem };
    let value: Value = serde_json::from_slice(bytes).map_err(|error| unreadable(error.to_string()))?;
    match value["formatVersion"].as_u64() {
        Some(..=FORMAT_VERSION) => T::deserialize(value).map_err(|error| unreadable(error.to_string())),
        Some(newer) => Err(unreadable(format!("format version {newer} is newer than this program; upgrade it"))),
        None => Err(unreadable("it has no formatVersion".into())),
    }
}
