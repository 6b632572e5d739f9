//! Why a node may not start, in the words that status and the command line show.

use super::budget::Shortfall;
use crate::api::conditions::done;
use crate::api::{Awaited, NodeName, Opening, Revision, When};
use crate::text;

/// Each reads on from the node's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Blocker {
    #[error("is unmanaged")]
    Unmanaged,
    #[error("is leaving with its Machine")]
    Leaving,
    #[error("is in spec.rollout.skipNodes")]
    Skipped,
    #[error("waits for a revision that has not failed")]
    Halted,
    #[error("waits for the rollout to be resumed")]
    Paused,
    #[error("waits for spec.rollout.maxUpdated to be raised")]
    Capped,
    #[error("waits for the canary to be promoted")]
    Canary,
    #[error("waits for {0}")]
    After(Awaited),

    #[error("waits for the Node to be Ready; bring it back, or list it in skipNodes to go on without it")]
    NotReadyToStage,
    #[error("is not Ready while its API server restarts")]
    ApiRestarting,
    #[error("waits for kubeadm to finish")]
    Kubeadm,
    #[error("waits for its live volumes")]
    LiveVolumes,
    #[error(
        "waits until {} can read its encryption keys, for which every API server must get the revision",
        text::list(.0, ", ", 3)
    )]
    Keys(Vec<NodeName>),
    #[error("waits its turn")]
    Turn,
    #[error("waits for the Secret of revision {0}")]
    RevisionSecret(Revision),

    #[error("waits for the verdict on its last swap")]
    Verdict,
    #[error("waits for the Node to be Ready")]
    NotReady,
    #[error("has left the set and lost its pod, and gets no new one")]
    Vacated,
    #[error("waits for the guards to go")]
    GuardsRemain,
    #[error("has recovered, and will be checked again")]
    Recovered,
    #[error("is cordoned and fails its check; it waits up to a minute, in case that passes")]
    Release,
    #[error("waits for {} to finish", text::list(.0, ", ", 3))]
    Updating(Vec<NodeName>),
    #[error("waits because {0}")]
    Budget(Shortfall),
    #[error(
        "waits because {} did not answer and has not renewed its Lease twice since; check that it is running",
        text::list(.0, ", ", 3)
    )]
    SilentPeers(Vec<NodeName>),
    #[error("waits for signs of life from {}, which take 20 s from a node that runs", text::list(.0, ", ", 3))]
    SignsOfLife(Vec<NodeName>),
    #[error("leads etcd, and goes after {}", text::list(.0, ", ", 3))]
    Leader(Vec<NodeName>),
    #[error("holds a virtual address, and goes after {}", text::list(.0, ", ", 3))]
    Holder(Vec<NodeName>),
    #[error("waits for its guard to be Ready")]
    GuardNotReady,
    #[error("waits for its PodDisruptionBudget to allow a disruption; if that lasts, check kube-controller-manager")]
    DisruptionBudget,
    #[error("waits for set {0} of the same group; pause that set to go first")]
    Group(String),
    #[error("waits for the window that opens on {0}")]
    Window(Opening),
    #[error("waits for spec.rollout to be corrected")]
    InvalidControl,
    /// Nothing else holds it, so its `before` check may begin.
    #[error("starts its before check")]
    Unchecked,
    #[error("runs its {0} check, Job {1}")]
    Check(When, String),
    #[error("has failed its before check, Job {0}, and will run it again")]
    CheckFailed(String),
    #[error("has failed its after check, and waits to fall back because {0}")]
    Undo(Shortfall),
    /// With the last setback's message.
    #[error("will try again: {0}")]
    BackOff(String),
}

impl Blocker {
    /// The reason and the advice in Progressing, if this brings a rollout to rest.
    pub fn rest(&self, set: &str) -> Option<(&'static str, String)> {
        let (reason, advice) = match self {
            Self::Unmanaged => ("Unmanaged", "no node is touched".into()),
            Self::Skipped => (done::BUT_SKIPPED, "the rest are in spec.rollout.skipNodes".into()),
            Self::Halted => ("Halted", "it failed, and goes to no further node".into()),
            Self::Paused => ("Paused", "unset spec.rollout.paused to go on".into()),
            Self::Capped => ("Capped", "raise or unset spec.rollout.maxUpdated to go on".into()),
            Self::Canary => {
                ("AwaitingPromotion", format!("the canary holds it, until `static-pod-operator promote {set}`"))
            }
            Self::After(_) => ("AwaitingSets", format!("it {self}")),
            Self::Window(opening) => ("AwaitingWindow", format!("the next window opens on {opening}")),
            Self::InvalidControl => ("Blocked", "see NodeInstallerDegraded".into()),
            _ => return None,
        };
        Some((reason, advice))
    }
}
