//! One member of a set: its entry, its Node and its pods, seen together.

use std::collections::BTreeMap;
use std::time::Duration;

use super::blocker::Blocker;
use super::budget::is_guarded;
use super::objects::attempt_pod;
use super::state::{Goal, State};
use super::{PodView, SetSnapshot, owner};
use crate::api::labels::Role;
use crate::api::{Drift, Installation, Moment, NodeName, NodeStatus};
use crate::common::NodeView;

/// Nothing tells us when an administrator has put a node right, so retries never get rarer than this.
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);

/// Nothing tells us when kubeadm has finished either, and the set is incomplete until we know.
const KUBEADM_PACE: Duration = Duration::from_secs(5);

pub(super) fn backoff(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(16)).min(LONGEST_BACKOFF)
}

/// Whether a Node, and the pod whose readiness stands for its static pod's, count in the budget. The cache and the
/// direct read before a swap are judged alike.
pub(super) fn counts(node: &NodeView, pod: &PodView) -> bool {
    node.ready && !node.cordoned && pod.ready && !pod.predates_boot(node)
}

/// The drift last reported, unless the installer has been at the node since.
pub(super) fn drift_since<'a>(entry: &'a NodeStatus, installation: &Installation) -> Option<&'a Drift> {
    entry.guarding.drift.as_ref().filter(|drift| Some(drift.time) > installation.settled_time)
}

/// Why a member does not count in the budget, with what can be done.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("has been deleted")]
    Deleted,
    #[error("is leaving with its Machine (if its host is gone for good, delete the Node)")]
    Leaving,
    #[error("is not Ready (bring it back; only if its host is gone for good, delete the Node)")]
    NotReady,
    #[error("is not Ready while its API server restarts")]
    ApiRestarting,
    #[error("is being changed by kubeadm")]
    Kubeadm,
    #[error("is being updated")]
    Updating,
    #[error("is cordoned (uncordon it when its drain is done)")]
    Cordoned,
    #[error("does not run the pod yet")]
    NoPod,
    #[error("has no ready guard (if that lasts, look at its static pod)")]
    NoGuard,
    #[error("has no ready mirror pod (if that lasts, look at its static pod)")]
    NoMirror,
}

pub(crate) struct Member<'a> {
    pub seen: &'a SetSnapshot,
    /// As the status has it.
    pub entry: &'a NodeStatus,
    /// `None` once the Node is deleted, until node-status retires the entry.
    pub node: Option<&'a NodeView>,
    pub guard: Option<&'a PodView>,
    pub mirror: Option<&'a PodView>,
    pub is_guarded: bool,
    /// As this plan leaves it, like the fields below.
    pub is_leaving: bool,
    pub leads_etcd: bool,
    /// Its `attempt` and `target_revision` follow the state.
    pub installation: Installation,
    state: State,
    /// What the installer is to do on the node, if anything.
    pub goal: Option<Goal>,
    /// Why it does not get on with that.
    pub blocker: Option<Blocker>,
}

impl<'a> Member<'a> {
    /// In order of name.
    pub fn all(seen: &'a SetSnapshot) -> Vec<Self> {
        // By node, not by name: the kubelet has its own rules for a mirror pod's name.
        let mirrors: BTreeMap<&NodeName, &PodView> =
            seen.pods_with(Role::Operand).map(|pod| (&pod.node, pod)).collect();
        let is_guarded = is_guarded(&seen.set);
        let member = |entry: &'a NodeStatus| {
            let record = entry.guarding.guard.as_ref().filter(|record| record.ready.is_some());
            Self {
                seen,
                entry,
                node: seen.node_of(entry),
                guard: record.and_then(|record| seen.pods.get(&record.name)).map(AsRef::as_ref),
                mirror: mirrors.get(&entry.node_name).copied(),
                is_guarded,
                is_leaving: entry.departure.leaving,
                leads_etcd: seen.set.etcd().is_some_and(|etcd| etcd.leader.as_ref() == Some(&entry.node_name)),
                installation: entry.installation.clone(),
                state: State::decode(&entry.installation),
                goal: None,
                blocker: None,
            }
        };
        let mut members: Vec<Self> = seen.set.status().members().map(member).collect();
        members.sort_by_key(Self::name);
        members
    }

    pub fn name(&self) -> &'a NodeName {
        &self.entry.node_name
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn set_state(&mut self, state: State) {
        (self.installation.attempt, self.installation.target_revision) = state.encode();
        self.state = state;
    }

    pub fn is_claimed(&self) -> bool {
        self.installation.is_claimed()
    }

    pub fn is_swapping(&self) -> bool {
        self.installation.is_swapping()
    }

    pub fn calls_kubelets(&self) -> bool {
        self.state.ticket().is_some_and(|ticket| ticket.calls_kubelets)
    }

    pub fn holds_address(&self) -> bool {
        self.state.ticket().is_some_and(|ticket| ticket.holds_address)
    }

    pub fn is_canary(&self) -> bool {
        self.seen.set.spec.rollout.canary.contains(self.name())
    }

    pub fn is_node_ready(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    pub fn is_cordoned(&self) -> bool {
        self.node.is_some_and(|node| node.cordoned)
    }

    /// The mirror pod, if it is Ready and shows the content that the node should have.
    pub fn ready_mirror(&self) -> Option<&'a PodView> {
        self.mirror.filter(|mirror| mirror.ready && self.is_expected(mirror))
    }

    pub fn is_expected(&self, mirror: &PodView) -> bool {
        owner::is_expected(&self.installation, mirror)
    }

    /// Whether the node lacks the copy of its revision's files that kubeadm's manifest would mount. An earlier release
    /// made none, and a revision can have a new one and still leave this node's own content alone.
    pub fn lacks_shared_files(&self) -> bool {
        let content = self.installation.current_revision.and_then(|revision| self.seen.content(revision));
        let wanted = content.and_then(|content| content.document.shared_name());
        wanted.is_some() && wanted != self.installation.shared_files
    }

    pub fn is_api_restarting(&self) -> bool {
        self.seen.is_api_restarting(self.name())
    }

    /// A guard from before this plan's verdict speaks of the old pod.
    pub fn ready_guard(&self) -> Option<&'a PodView> {
        let is_current = self.entry.guarding.guard.as_ref().is_some_and(|record| record.ready == Some(true));
        self.guard.filter(|guard| guard.ready && is_current && !self.entry.installation.is_swapping())
    }

    /// The best that the API says about the static pod. Only the node can confirm that it is broken.
    pub fn looks_up(&self) -> bool {
        // A guard that is being taken away stops counting before it goes, and says nothing against the pod by that.
        let objects = |guard: &PodView| !guard.ready && !guard.terminating;
        self.ready_guard().is_some() || (self.ready_mirror().is_some() && !self.guard.is_some_and(objects))
    }

    /// The pod whose readiness makes the member count in the budget.
    pub fn availability(&self) -> Result<&'a PodView, Unavailable> {
        match self.node.ok_or(Unavailable::Deleted)? {
            _ if self.is_leaving => Err(Unavailable::Leaving),
            node if !node.ready && self.is_api_restarting() => Err(Unavailable::ApiRestarting),
            node if !node.ready => Err(Unavailable::NotReady),
            _ if owner::is_with_kubeadm(&self.installation) => Err(Unavailable::Kubeadm),
            _ if self.is_claimed() => Err(Unavailable::Updating),
            node if node.cordoned => Err(Unavailable::Cordoned),
            _ if self.installation.on_disk().desired_hash.is_none() => Err(Unavailable::NoPod),
            node if self.is_guarded => self.ready_guard().filter(|pod| counts(node, pod)).ok_or(Unavailable::NoGuard),
            node => self.ready_mirror().filter(|pod| counts(node, pod)).ok_or(Unavailable::NoMirror),
        }
    }

    pub fn is_available(&self) -> bool {
        self.availability().is_ok()
    }

    /// Whether a pod that starts on the node now would miss its live volumes.
    pub fn lacks_live_volumes(&self) -> bool {
        let live = self.seen.set.status().publication.live.as_ref();
        !self.seen.set.spec.live_volumes.is_empty()
            && live.is_none_or(|live| self.installation.live_serial != Some(live.serial))
    }

    /// The pod of the attempt's present phase.
    pub fn pod(&self) -> Option<&'a PodView> {
        let name = attempt_pod(&self.seen.set, self.name(), self.installation.attempt.as_ref()?)?;
        self.seen.pods.get(&name).map(AsRef::as_ref)
    }

    pub fn retry_at(&self) -> Moment {
        let longest = if owner::is_with_kubeadm(&self.installation) { KUBEADM_PACE } else { LONGEST_BACKOFF };
        self.state.setback().map(|setback| setback.time + backoff(setback.count).min(longest)).unwrap_or_default()
    }
}
