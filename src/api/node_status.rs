//! A node's entry in a set's status, in the parts that each reconciler owns.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Attempt, Certificates, CheckRun, ContentHash, DriftPolicy, Moment, NodeName, Phase, Revision, Token, Uid, When,
};

/// What one node runs, and what is being done to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    /// The Node's name.
    pub node_name: NodeName,
    /// Which Node it is, and whether that is Ready.
    #[serde(flatten)]
    pub membership: Membership,
    /// What it should run.
    #[serde(flatten)]
    pub desire: Desire,
    /// What it does run, and the work under way.
    #[serde(flatten)]
    pub installation: Installation,
    /// The revisions on its disk.
    #[serde(flatten)]
    pub retention: Retention,
    /// Its guard, and any drift.
    #[serde(flatten)]
    pub guarding: Guarding,
    /// Whether its Machine is going.
    #[serde(flatten)]
    pub departure: Departure,
}

impl NodeStatus {
    /// Whether the node should run something other than what is on its disk.
    pub fn is_outdated(&self) -> bool {
        self.desire.desired_hash.is_some() && self.desire.desired_hash != self.installation.on_disk().desired_hash
    }
}

/// The Node behind an entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    /// The Node's UID. An entry without one is on its way out.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<Uid>,
    /// Whether the Node is Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_ready: Option<bool>,
}

/// The content that a node should run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Desire {
    /// The revision that the node should run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_revision: Option<Revision>,
    /// That revision's hash on this node. The pod restarts only if it differs from `currentHash`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_hash: Option<ContentHash>,
}

/// What a node runs, the attempt to change that, and the last failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    /// The last revision that was healthy on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_revision: Option<Revision>,
    /// That revision's hash on this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_hash: Option<ContentHash>,
    /// Whether the manifest is someone else's file that the set has taken over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// Where someone else may write the manifest: stands for the mirror pod that was there when the node was last
    /// checked. Another one means that the file may have been written anew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked: Option<String>,
    /// For a pod of kubeadm's: the directory in which the node has its revision's files for kubeadm's manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_files: Option<ContentHash>,
    /// Where on the node the snapshot is that was saved before etcd's image last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_snapshot: Option<String>,
    /// Why the node's last swap had no trial, or no stand-in, though the set asks for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_swap_caveat: Option<String>,
    /// When the node last tried to renew its certificates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_renewal: Option<Moment>,
    /// Whether the API server is between the two passes of a new encryption key: it reads that, and writes with the old.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub primed: bool,
    /// For an API server: the last revision that it was found to be able to run beside, as to encryption keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agreement: Option<Agreement>,
    /// The `status.live.serial` that the node's live volumes have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_serial: Option<i64>,
    /// Why they could not be updated. It stays while that is tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_failure: Option<String>,
    /// When the node last finished an attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_time: Option<Moment>,
    /// The revision being swapped in, or 0 for a removal. While it is set, the node is claimed and counts as unavailable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_revision: Option<Revision>,
    /// The work in progress on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// The last run of `spec.rollout.checks.before` for the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_check: Option<CheckRun>,
    /// The last run of `spec.rollout.checks.after` for the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_check: Option<CheckRun>,
    /// What holds the node up, in words. Absent while it is done, only waits its turn, or goes through its phases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
    /// Under `managementState: Removed`: the node has confirmed that the pod and its files are gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    /// The revision that last failed on the node. The failure fields are cleared by the next success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_revision: Option<Revision>,
    /// That revision's hash on this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_hash: Option<ContentHash>,
    /// The token of the attempt that failed, so that one failure is counted once. It is never cleared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_token: Option<Token>,
    /// When the failure was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_time: Option<Moment>,
    /// How many times that content has failed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub last_failed_count: Option<u32>,
    /// `FailedTrial`: the revision failed beside the last good pod, which was never stopped.
    /// `FellBack`: that pod is back and healthy. `FallbackFailed`: it is back, but not healthy.
    /// `LeftInPlace`: there was nothing to fall back to, and the failed manifest is still on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_reason: Option<FailureOutcome>,
    /// What went wrong, with the container's exit code and last log lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_message: Option<String>,
}

/// That a node's API server, and the one of a revision, can read what each other writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Agreement {
    /// That revision.
    pub revision: Revision,
    /// A salted hash of the keys that it has on this node.
    pub keys: ContentHash,
    /// Whether the node's keys change, so that it waits for every other to agree too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
}

impl Installation {
    /// Whether the node has its turn, and so counts as unavailable.
    pub fn is_claimed(&self) -> bool {
        self.target_revision.is_some()
    }

    /// The last run of a check.
    pub fn check(&self, when: When) -> Option<&CheckRun> {
        if when == When::Before { &self.before_check } else { &self.after_check }.as_ref()
    }

    pub(crate) fn check_mut(&mut self, when: When) -> &mut Option<CheckRun> {
        if when == When::Before { &mut self.before_check } else { &mut self.after_check }
    }

    /// The same, if it belongs to the attempt under way.
    pub fn open_check(&self, when: When) -> Option<&CheckRun> {
        self.check(when).filter(|run| run.attempt.is_some())
    }

    /// The phase of the attempt, if there is one.
    pub fn phase(&self) -> Option<Phase> {
        self.attempt.as_ref().map(|attempt| attempt.phase)
    }

    /// Whether the pod may be down through our doing. Until a claim's eviction is admitted, it is not.
    pub fn is_swapping(&self) -> bool {
        self.is_claimed() && self.phase() != Some(Phase::Claimed)
    }

    /// Whether the manifest on the node is one that failed.
    pub fn is_stranded(&self) -> bool {
        self.last_failed_reason == Some(FailureOutcome::LeftInPlace)
    }

    /// Whether its pod has failed, and none was healthy before. The next try is still a first install.
    pub fn has_never_worked(&self) -> bool {
        self.is_stranded() && self.current_hash.is_none()
    }

    /// What the node's manifest holds, as far as it has told us. Desiring this restarts nothing.
    pub fn on_disk(&self) -> Desire {
        if self.is_stranded() {
            Desire { desired_revision: self.last_failed_revision, desired_hash: self.last_failed_hash.clone() }
        } else {
            Desire { desired_revision: self.current_revision, desired_hash: self.current_hash.clone() }
        }
    }
}

/// What a node runs after a revision has failed on it; see [`Installation::last_failed_reason`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "comments on the variants would change the schema of an optional field")]
pub enum FailureOutcome {
    FellBack,
    FallbackFailed,
    LeftInPlace,
    FailedTrial,
}

impl FailureOutcome {
    /// Whether the node is as well off as before.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::FellBack | Self::FailedTrial)
    }
}

/// What a node's disk holds, for pruning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// The revisions that the node has been assigned and that have not been pruned from its disk.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<Revision>")]
    pub retained_revisions: BTreeSet<Revision>,
    /// Which revisions could not be pruned, and why. It stays while that is tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune_failure: Option<String>,
}

/// The pods that watch a node, and what they have found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Guarding {
    /// The node's guard pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<GuardRecord>,
    /// The pod that takes the guard's place once it is Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard_successor: Option<String>,
    /// Whether the node has had no guard since it joined, or since guards were turned on. It gets one even if cordoned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub first_guard_due: bool,
    /// Why the guard pod does not run. It stays while the pod is replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard_failure: Option<String>,
    /// The name of the pod that looks for drift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<String>,
    /// When a drain evicted that pod. The next comes 30 s later, so that the drain can find the node empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit_paused: Option<Moment>,
    /// How the set's files on the node differ from what the operator left there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    /// The certificates that the pod uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Certificates>,
}

/// A change that someone else has made to the set's files on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Drift {
    /// Which files, and how.
    pub message: String,
    /// Identifies the changed manifest, for `spec.mergedManifests`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<ContentHash>,
    /// Whether `spec.drift: Repair` would do something. It never removes a stray file, or undoes an upgrade by kubeadm.
    pub repairable: bool,
    /// Whether that repair would bring back an older image.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub downgrades: bool,
    /// Whether the set's changes come back whatever `spec.drift` says: the manifest's owner has written it anew, an
    /// API server has lost its encryption key, or a repair has already begun.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mends: bool,
    /// When it was reported.
    pub time: Moment,
}

impl Drift {
    /// What to do about a changed manifest.
    pub(crate) fn advice(set: &str, is_overlay: bool, may_repair: bool) -> String {
        let keep = if is_overlay {
            "keep the change by making it in spec.overlay".into()
        } else {
            format!("keep the change with `static-pod-operator adopt --merge {set}`")
        };
        if may_repair { keep + ", or undo it with spec.drift: Repair" } else { keep }
    }

    /// Whether the operator puts it right under this policy.
    pub fn passes(&self, policy: DriftPolicy) -> bool {
        self.mends || (self.repairable && policy == DriftPolicy::Repair)
    }

    /// Whether the template has taken the changed manifest in, by `spec.mergedManifests`.
    pub fn is_mended_by(&self, merged: &[ContentHash]) -> bool {
        self.manifest.as_ref().is_some_and(|file| merged.contains(file))
    }

    /// Tells one drift from another, whenever they were reported.
    pub fn digest(&self) -> ContentHash {
        ContentHash::of(format!("{} {}", self.manifest.clone().unwrap_or_default(), self.message).as_bytes())
    }
}

/// A node's guard pod, as last seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct GuardRecord {
    /// The pod's name, recorded before the pod is created. It is never used again once `ready` has been set.
    pub name: String,
    /// Whether the pod is Ready, which it is while the static pod passes its check. Absent while the pod starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// Whether the node has yet to see this guard Ready, or the one that is to replace it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starting: bool,
    /// Present while the static pod seems to be down. If that lasts, a cordoned node is released to its drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lapse: Option<Lapse>,
}

/// A time for which a static pod has seemed to be down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lapse {
    /// `Guard`: the guard is not Ready. `Node`: the Node is not.
    pub witness: Witness,
    /// When the operator first saw that.
    pub since: Moment,
}

/// What says that a static pod is down; see [`Lapse::witness`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "comments on the variants would change the schema")]
pub enum Witness {
    Guard,
    Node,
}

/// Whether a node is on its way out of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Departure {
    /// The node's Machine is being deleted, and the deletion gate no longer holds it. It counts as unavailable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}
