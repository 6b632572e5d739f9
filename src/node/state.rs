//! What a node remembers about a set, in `<resourceDir>/<set>/state.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::BootTime;
use super::certificates::renewal::Renewal;
use super::etcd::EtcdRecord;
use super::keys::Remembered;
use super::lineage::Lineage;
use super::precautions::Precautions;
use super::record::ManifestRecord;
use super::rehearsal::Rehearsal;
use crate::api::{ContentHash, Edit, FailureOutcome, Moment, Revision, Token, Uid};
use crate::protocol::{Failure, FormatError, HealthGate, Latest, Rejection, Site, Target, read_stamped, stamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeState {
    /// Lets the commands that an administrator runs on the node find the manifest.
    pub site: Option<Site>,
    /// The one token that a commit may quote.
    pub staged: Option<Staged>,
    /// The last swap. Staging leaves it alone, so its watchdog guards the node until the next rename.
    pub swap: Option<Swap>,
    #[serde(flatten)]
    pub record: ManifestRecord,
    #[serde(skip_serializing_if = "Lineage::is_empty")]
    pub lineage: Lineage,
    /// The copy of its files that kubeadm's manifests mount, for each directory that has one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shared: BTreeMap<ContentHash, ContentHash>,
    /// The last revision that each directory is known to have served, by which it is pruned.
    pub directories: BTreeMap<ContentHash, Revision>,
    /// The set that the live volumes are from, and their serial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_serial: Option<(Uid, i64)>,
    /// The digest of each live file, by `volume/path`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub live_files: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "EtcdRecord::is_empty")]
    pub etcd: EtcdRecord,
    /// The time in the last order to renew certificates that the node has acted on, whatever came of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewed: Option<Moment>,
    /// The names and digests of the keys that the API server started with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keyring: Option<Remembered>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    pub token: Token,
    pub attempt: String,
    /// Absent for a removal.
    pub target: Option<Target>,
    /// A swap to the same content was in flight, so the commit only waits for its verdict.
    pub follows: bool,
    /// The swap that the rename will begin. Written first, so that the rename alone decides whether it began.
    pub armed: Option<Swap>,
    /// The watchdog's heartbeat: it runs, and can reach the container runtime.
    pub watched: bool,
    /// How far the set's history went.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Latest>,
    /// Since when the commit has found the node's etcd without a quorum.
    #[serde(default, rename = "adriftSince", skip_serializing_if = "Option::is_none")]
    pub adrift_since: Option<BootTime>,
    /// Whether the pod is to restart even if the manifest has the target already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarts: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Swap {
    pub token: Token,
    pub set_uid: Uid,
    pub target: Target,
    pub gate: HealthGate,
    pub since: BootTime,
    /// How long the pod that is being replaced may take to stop.
    pub old_grace_seconds: u64,
    pub phase: SwapPhase,
    #[serde(default, skip_serializing_if = "Precautions::is_empty")]
    pub precautions: Precautions,
    #[serde(default, skip_serializing_if = "Rehearsal::is_empty")]
    pub rehearsal: Rehearsal,
    /// As it was staged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Latest>,
    /// The edit that the pod to fall back to came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_edit: Option<Edit>,
    /// Whether the pod that is being replaced was a member of an etcd, and had caught up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_current: bool,
    /// The certificates that it puts in place, until its verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SwapPhase {
    Trying,
    Restoring { cause: String, since: BootTime },
    Healthy,
    Failed { outcome: FailureOutcome, message: String },
}

impl Swap {
    /// When it was armed, or its rehearsal last moved on.
    pub(super) fn last_step(&self) -> &BootTime {
        self.rehearsal.since().unwrap_or(&self.since)
    }
}

impl NodeState {
    pub fn decode(what: &str, bytes: &[u8]) -> Result<Self, FormatError> {
        read_stamped(what, bytes)
    }

    pub fn encode(&self) -> String {
        stamp(self)
    }

    /// The swap, if it has no verdict yet.
    pub fn in_flight(&self) -> Option<&Swap> {
        self.swap.as_ref().filter(|swap| matches!(swap.phase, SwapPhase::Trying | SwapPhase::Restoring { .. }))
    }

    /// The swaps that need a watchdog now.
    pub(super) fn watched(&self) -> impl Iterator<Item = &Swap> {
        self.in_flight().into_iter().chain(self.staged.as_ref().and_then(|staged| staged.armed.as_ref()))
    }

    /// Turns the armed swap into the current one.
    pub(super) fn begin_swap(&mut self) {
        let Some(mut swap) = self.staged.take().and_then(|staged| staged.armed) else { return };
        self.record.swapped(swap.gate.may_fall_back, swap.precautions.way_back.take().as_ref());
        self.renewed = self.renewed.max(swap.renewal.as_ref().map(|renewal| renewal.time));
        self.swap = Some(swap);
    }

    /// Whether the files of a renewal are needed.
    pub(super) fn is_renewing(&self) -> bool {
        self.in_flight().is_some_and(|swap| swap.renewal.is_some()) || self.staged.iter().any(|it| it.renewal.is_some())
    }

    pub(super) fn set_phase(&mut self, phase: SwapPhase) {
        if let Some(swap) = &mut self.swap {
            swap.phase = phase;
        }
        if let (None, Some(swap)) = (self.in_flight().map(drop), &mut self.swap) {
            swap.rehearsal.end();
            swap.renewal = None;
        }
    }

    /// Takes back the verdict that the last swap was healthy, which gives it a watchdog again.
    pub(super) fn reject(&mut self, Rejection { token, cause, .. }: &Rejection, now: BootTime) {
        let Some(swap) = self.swap.as_mut().filter(|swap| swap.token == *token && swap.phase == SwapPhase::Healthy)
        else {
            return;
        };
        if self.record.last_good().is_some_and(|good| good.hash == swap.target.hash) {
            self.record.step_back();
        }
        (swap.phase, swap.since) = (SwapPhase::Restoring { cause: cause.clone(), since: now.clone() }, now);
    }

    /// That of the armed swap, if it has this token.
    pub(super) fn rehearsal(&mut self, token: &Token) -> Option<&mut Rehearsal> {
        Some(&mut self.staged.as_mut()?.armed.as_mut().filter(|armed| armed.token == *token)?.rehearsal)
    }

    /// Ends the armed swap before it has begun. The manifest is as it was, and so is all that is known of it.
    pub(super) fn fail_trial(&mut self, message: String) {
        let Some(mut swap) = self.staged.take().and_then(|staged| staged.armed) else { return };
        swap.precautions = Precautions::default();
        self.swap = Some(swap);
        self.set_phase(SwapPhase::Failed { outcome: FailureOutcome::FailedTrial, message });
    }

    pub fn failure(&self) -> Option<Failure> {
        let swap = self.swap.as_ref()?;
        let SwapPhase::Failed { outcome, message } = &swap.phase else { return None };
        Some(Failure {
            token: swap.token.clone(),
            set_uid: swap.set_uid.clone(),
            target: swap.target.clone(),
            outcome: *outcome,
            message: message.clone(),
        })
    }
}
