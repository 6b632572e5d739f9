//! What a node answers.

use serde::{Deserialize, Serialize};

use super::{FormatError, Target, Trial, read_stamped, stamp};
use crate::api::{
    Agreement, Certificates, ContentHash, Drift, FailureOutcome, Finding, Moment, NodeName, Refusal, Token, Uid,
};
use crate::text;

/// A report names at most this many silent peers. A full list means that any peer may be silent.
pub const MOST_SILENT_PEERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    /// Absent if the node could not tell, in which case the report ends no claim.
    pub standing: Option<Standing>,
    /// What the node's last swap installed, if it was for this set and became healthy.
    pub proven: Option<Target>,
    /// The token of that swap.
    #[serde(default, rename = "provenBy", skip_serializing_if = "Option::is_none")]
    pub proven_by: Option<Token>,
    /// The verdict on the node's last swap, if that was a failure.
    pub failure: Option<Failure>,
    /// Whether the manifest is one that was taken over, and so may lack our marks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// The copy that kubeadm's manifests mount, of the files of the content in the node's manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<ContentHash>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd: Option<EtcdReport>,
    /// What the node's last swap had to do without, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    /// Only an audit reports them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Certificates>,
    /// The time in the last order to renew them that the node has acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewed: Option<Moment>,
    /// Whether the manifest is the first pass of a new encryption key, and no revision's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub primed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agreement: Option<Agreement>,
}

/// What an upgrade check has found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Checked {
    /// With what the pod has now and was tried without, as the upgrade will not write it.
    Passed(String),
    /// With the component's own words.
    Failed(String),
    /// Why there could be no trial.
    Untried(String),
}

/// What a node knows of the etcd that its pod is a member of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EtcdReport {
    /// Absent unless the member serves.
    pub headcount: Option<Headcount>,
    pub leads: bool,
    /// The path of the newest.
    pub snapshot: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Headcount {
    pub voters: usize,
    /// Those that have just served a linearizable read.
    pub serving: usize,
}

impl Headcount {
    /// How many voters, at the least, serve from somewhere other than a set's `nodes`.
    pub fn outside(self, nodes: usize) -> usize {
        self.serving.saturating_sub(nodes)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Staged {
        token: Token,
        finding: Finding,
        #[serde(default, rename = "callsKubelets", skip_serializing_if = "std::ops::Not::not")]
        calls_kubelets: bool,
        #[serde(default, rename = "holdsAddress", skip_serializing_if = "std::ops::Not::not")]
        holds_address: bool,
    },
    NeedsImages(Vec<String>),
    NeedsTrial {
        images: Vec<String>,
        trial: Box<Trial>,
    },
    PeersSilent(Vec<NodeName>),
    Refused {
        reason: Refusal,
        message: String,
    },
    /// There is nothing more to do; `standing` and `failure` say how it went.
    Concluded,
    Audited(Option<Drift>),
    Checked(Checked),
    Error(String),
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

impl Standing {
    /// What a removal that ends in this standing has done.
    pub(crate) fn after_removal(standing: Option<&Self>) -> &'static str {
        match standing {
            Some(Self::Foreign) => "the set's files are gone; the pod's manifest is left in place",
            _ => "the static pod and its files are gone",
        }
    }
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

impl Failure {
    /// Parts the cause from the container's log in `message`.
    pub const LOG_HEADING: &str = "; last log lines";

    /// The cause alone, on one line.
    pub fn headline(&self) -> &str {
        let line = self.message.lines().next().unwrap_or_default();
        line.split_once(Self::LOG_HEADING).map_or(line, |(cause, _)| cause)
    }
}

impl Outcome {
    pub(crate) fn refused(reason: Refusal, message: impl Into<String>) -> Self {
        Self::Refused { reason, message: message.into() }
    }
}

impl Report {
    /// The kubelet cuts a termination message at this length.
    pub const MOST_BYTES: usize = 4096;

    pub fn of_error(error: &impl std::error::Error) -> Self {
        Self::bare(Outcome::Error(error.to_string()))
    }

    /// A report that says nothing about the node's standing.
    pub fn bare(outcome: Outcome) -> Self {
        Self {
            outcome,
            standing: None,
            proven: None,
            proven_by: None,
            failure: None,
            adopted: false,
            shared: None,
            etcd: None,
            caveat: None,
            certificates: None,
            renewed: None,
            primed: false,
            agreement: None,
        }
    }

    /// Always fits a termination message: a report that was cut short could not be read at all.
    pub fn encode(mut self) -> String {
        let mut room = Self::MOST_BYTES;
        loop {
            let encoded = stamp(&self);
            if encoded.len() <= Self::MOST_BYTES || room == 0 {
                return encoded;
            }
            room /= 2;
            if let Some(failure) = &mut self.failure {
                failure.message = text::clip(&failure.message, room);
            }
            self.caveat = self.caveat.map(|caveat| text::clip(&caveat, room));
            match &mut self.outcome {
                Outcome::Refused { message, .. }
                | Outcome::Error(message)
                | Outcome::Checked(Checked::Passed(message) | Checked::Failed(message) | Checked::Untried(message)) => {
                    *message = text::clip(message, room)
                }
                Outcome::NeedsImages(images) => images.truncate(images.len().div_ceil(2)),
                // Its terms can be of any length. The watchdog judges them instead.
                Outcome::NeedsTrial { trial, .. } if trial.terms.is_some() => trial.terms = None,
                Outcome::NeedsTrial { images, trial } => {
                    images.truncate(images.len().div_ceil(2));
                    trial.ports.truncate(trial.ports.len() / 2);
                }
                _ => {}
            }
        }
    }

    pub fn decode(text: &str) -> Result<Self, FormatError> {
        read_stamped("the node's report", text.as_bytes())
    }
}
