//! One node, as the installer works on it during a plan.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::labels::Role;
use crate::api::{Attempt, Installation, Moment, NodeName, NodeStatus, Phase, Revision, Setback};
use crate::cache::{NodeView, PodView, Snapshot};
use crate::kinds::static_pod_set::guard::is_guarded;
use crate::protocol::Target;
use crate::reconcilers::Witness;
use crate::reconcilers::objects::{attempt_pod, fit, fresh_id};

/// Nothing tells us when an administrator has put a node right, so retries never get rarer than this.
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);

pub(super) fn backoff(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(16)).min(LONGEST_BACKOFF)
}

pub(crate) const LEAVING: &str = "is leaving with its Machine (if that has gone, delete the Node)";

/// [`Member::availability`] of every member, as the status has it.
pub(crate) fn availability(seen: &Snapshot) -> BTreeMap<&NodeName, Result<Witness, &'static str>> {
    Member::all(seen).iter().map(|member| (member.name(), member.availability())).collect()
}

pub(super) struct Member<'a> {
    seen: &'a Snapshot,
    pub entry: &'a NodeStatus,
    /// `None` once the Node is deleted, until node-status retires the entry.
    pub node: Option<&'a NodeView>,
    pub guard: Option<&'a PodView>,
    pub mirror: Option<&'a PodView>,
    pub is_guarded: bool,
    pub is_skipped: bool,
    /// The installer's fields, as this plan leaves them.
    pub now: Installation,
    pub want: Want,
    /// Why the node is not moving.
    pub wait: Option<String>,
    /// Why its live volumes could not be updated.
    pub live_trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Want {
    Nothing,
    Install(Target),
    Remove,
}

impl Want {
    pub fn target(&self) -> Option<&Target> {
        if let Self::Install(target) = self { Some(target) } else { None }
    }
}

impl<'a> Member<'a> {
    /// In order of name.
    pub fn all(seen: &'a Snapshot) -> Vec<Self> {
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
                is_skipped: seen.set.spec.rollout.skip_nodes.contains(&entry.node_name),
                now: entry.installation.clone(),
                want: Want::Nothing,
                wait: None,
                live_trouble: None,
            }
        };
        let mut members: Vec<Self> = seen.set.status().members().map(member).collect();
        members.sort_by_key(Self::name);
        members
    }

    pub fn name(&self) -> &'a NodeName {
        &self.entry.node_name
    }

    pub fn is_node_ready(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    /// The mirror pod, if it is Ready and shows the content that the node should have.
    pub fn ready_mirror(&self) -> Option<&'a PodView> {
        self.mirror.filter(|mirror| mirror.ready && self.is_expected(mirror))
    }

    /// An adopted manifest's mirror has no hash to go by, and there has been no swap that it could be left from.
    pub fn is_expected(&self, mirror: &PodView) -> bool {
        self.now.adopted || (mirror.hash.is_some() && mirror.hash == self.now.on_disk().desired_hash)
    }

    /// A guard from before this plan's verdict speaks of the old pod.
    pub fn ready_guard(&self) -> Option<&'a PodView> {
        let is_current = self.entry.guarding.guard.as_ref().is_some_and(|record| record.ready == Some(true));
        self.guard.filter(|guard| guard.ready && is_current && !self.entry.installation.is_swapping())
    }

    /// The best that the API says about the static pod. Only the node can confirm that it is broken.
    pub fn looks_up(&self) -> bool {
        if self.guard.is_some() { self.ready_guard().is_some() } else { self.ready_mirror().is_some() }
    }

    /// What vouches for the node in the budget, or else why it does not count, with what can be done.
    pub fn availability(&self) -> Result<Witness, &'static str> {
        let node = self.node.ok_or("has been deleted")?;
        let pod = match () {
            () if self.entry.departure.leaving => return Err(LEAVING),
            () if !node.ready => return Err("is not Ready (bring it back, or delete the Node)"),
            () if self.now.is_claimed() => return Err("is being updated"),
            () if node.cordoned => return Err("is cordoned (uncordon it when its drain is done)"),
            () if self.now.on_disk().desired_hash.is_none() => return Err("does not run the pod yet"),
            () if self.is_guarded => self
                .ready_guard()
                .filter(|guard| !guard.predates_boot(node))
                .ok_or("has no ready guard (if that lasts, look at its static pod)")?,
            () => self.ready_mirror().ok_or("has no ready mirror pod (if that lasts, look at its static pod)")?,
        };
        Ok(Witness { node: node.name.clone(), node_uid: node.uid.clone(), pod: pod.name.clone() })
    }

    /// The pod that does the attempt's current step.
    pub fn pod(&self) -> Option<&'a PodView> {
        self.seen.pods.get(&attempt_pod(&self.seen.set, self.name(), self.now.attempt.as_ref()?)?).map(AsRef::as_ref)
    }

    /// Begins a new attempt for what the node wants. A claim carries over.
    pub fn begin(&mut self) {
        let target = self.want.target();
        self.now.attempt = Some(Attempt {
            id: fresh_id(&self.seen.set, self.name()),
            revision: target.map(|target| target.revision),
            hash: target.map(|target| target.hash.clone()),
            phase: Phase::Staging,
            since: self.seen.now,
            token: None,
            finding: None,
            images: Vec::new(),
            silent_peers: Vec::new(),
            silence: None,
            setback: None,
        });
        if self.now.is_claimed() {
            self.claim();
        }
    }

    /// Moves the attempt on. Each phase gets a new id, so no pod's name is ever used for a second purpose.
    pub fn enter(&mut self, phase: Phase) {
        let id = fresh_id(&self.seen.set, self.name());
        if let Some(attempt) = &mut self.now.attempt {
            (attempt.id, attempt.phase, attempt.since) = (id, phase, self.seen.now);
            if matches!(phase, Phase::Staging | Phase::Waiting) {
                (attempt.token, attempt.finding) = (None, None);
            }
        }
    }

    pub fn claim(&mut self) {
        self.now.target_revision =
            Some(self.now.attempt.as_ref().and_then(|attempt| attempt.revision).unwrap_or(Revision(0)));
    }

    pub fn release(&mut self) {
        self.now.target_revision = None;
    }

    /// Returns whether this is news, and not the last setback again.
    pub fn set_back(&mut self, reason: &str, message: &str) -> bool {
        let Some(attempt) = &mut self.now.attempt else { return false };
        let before = attempt.setback.take();
        let count = before.as_ref().map_or(1, |before| before.count.saturating_add(1));
        let message = fit(&self.seen.set, message);
        attempt.setback = Some(Setback { reason: reason.into(), message, count, time: self.seen.now });
        before.is_none_or(|before| before.reason != reason)
    }

    pub fn setback(&self) -> Option<&Setback> {
        self.now.attempt.as_ref()?.setback.as_ref()
    }

    pub fn retry_at(&self) -> Moment {
        self.setback().map(|setback| setback.time + backoff(setback.count)).unwrap_or_default()
    }
}
