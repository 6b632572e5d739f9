//! Reading a StaticPodSet's status as an [`Overview`].

use std::collections::BTreeMap;

use super::problems::once;
use super::status::{Health, Overview, RolloutState, Row, problems};
use crate::api::conditions::{
    AVAILABLE, GUARD_CONTROLLER_DEGRADED, KUBEADM_UPGRADEABLE, NODE_INSTALLER_DEGRADED, NODE_INSTALLER_PROGRESSING,
    PROGRESSING, REVISION_CONTROLLER_DEGRADED, REVISION_CONTROLLER_PROGRESSING, urgent,
};
use crate::api::{Condition, FormerMember, ManagementState, NodeName, NodeStatus, Revision, StaticPodSet};
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::budget::is_guarded;
use crate::kinds::static_pod_set::objects::sync_pod;
use crate::kinds::static_pod_set::start::{Rules, Start, may_start};
use crate::kinds::static_pod_set::state::{Goal, State};

/// What the status does not say.
#[derive(Default)]
pub struct Surroundings {
    /// Whether the ConfigMaps and Secrets hold something that has not been published. Editing them changes no
    /// generation, so only reading them tells.
    pub has_new_inputs: bool,
    /// `None` if pods cannot be read.
    pub mirrors: Option<BTreeMap<NodeName, Mirror>>,
}

/// A node's mirror pod. It is current even while the operator is down, and the status is not.
#[derive(Clone, Copy)]
pub struct Mirror {
    pub ready: bool,
    /// Whether it is of the manifest that the status speaks of.
    pub is_known: bool,
}

impl Surroundings {
    fn mirror(&self, node: &NodeName) -> Option<Mirror> {
        self.mirrors.as_ref()?.get(node).copied()
    }
}

pub fn report(set: &StaticPodSet, around: &Surroundings) -> Overview {
    let status = set.status();
    let (state, summary) = state(set, around);
    let is_guarded = is_guarded(set);
    let mut nodes: Vec<Row> = status.members().map(|entry| row(set, entry, is_guarded, around)).collect();
    nodes.sort_by(|a, b| a.node.cmp(&b.node));
    nodes.extend(status.absentees().map(|former| former_row(set, former, around)));
    // In a rollout, kubeadm's configuration is behind as a matter of course.
    let losses =
        status.condition(KUBEADM_UPGRADEABLE).filter(|said| !said.is_true() && state != RolloutState::RollingOut);
    let told: Vec<String> =
        problems(&status.conditions).into_iter().chain(losses.map(|said| said.message.clone())).collect();
    Overview {
        kind: "StaticPodSet",
        name: set.name().into(),
        state,
        summary,
        latest_revision: status.publication.latest_available_revision,
        stable_revision: status.progress.stable_revision,
        pinned_revision: set.spec.rollout.pinned_revision,
        problems: once(&told, &nodes.iter().map(|row| &row.node).collect::<Vec<_>>()),
        nodes,
        machines: Vec::new(),
    }
}

fn state(set: &StaticPodSet, around: &Surroundings) -> (RolloutState, String) {
    let status = set.status();
    let unseen = || (RolloutState::Pending, "the operator has yet to act on the last edit".into());
    let is_seen = status.observation.observed_generation == set.metadata.generation
        && status.progress.observed_revision == status.publication.latest_available_revision;
    let Some(installer) = status.condition(NODE_INSTALLER_PROGRESSING).filter(|_| is_seen) else { return unseen() };
    let holds = |kind: &str| status.condition(kind).is_some_and(Condition::is_true);
    // A refusal blocks nothing if it stands only until the corrected revision, which has been announced, is made.
    let is_refused = status.condition(REVISION_CONTROLLER_DEGRADED).is_some_and(Condition::is_refusal)
        && !holds(REVISION_CONTROLLER_PROGRESSING);
    let is_invalid = status.condition(NODE_INSTALLER_DEGRADED).is_some_and(|said| said.reason == urgent::INVALID_INPUT);
    let is_managed = set.management_state() == ManagementState::Managed;
    // The rest of the message goes on to single nodes, which have rows of their own.
    let mut parts = installer.message.split("; ");
    let count = parts.next().unwrap_or_default().to_owned();
    let advised = parts.next().map_or(count.clone(), |advice| format!("{count}; {advice}"));

    match installer.reason.as_str() {
        "Unmanaged" => (RolloutState::Blocked, "spec.managementState is Unmanaged, so no node is touched".into()),
        _ if is_managed && status.is_halted() && !around.has_new_inputs => {
            (RolloutState::Halted, format!("{count}; it failed, and goes to no further node"))
        }
        _ if is_refused && (around.has_new_inputs || !installer.is_true()) => {
            (RolloutState::Blocked, "the set cannot be rolled out as it is".into())
        }
        _ if around.has_new_inputs => unseen(),
        _ if installer.is_true() || holds(PROGRESSING) => (RolloutState::RollingOut, count),
        "Removed" => (RolloutState::Complete, count),
        _ if is_invalid => (RolloutState::Blocked, format!("{count}; spec.rollout cannot be followed as it is")),
        "Paused" | "AwaitingPromotion" | "AwaitingWindow" | "AwaitingSets" => (RolloutState::Paused, advised),
        "Halted" => (RolloutState::Halted, advised),
        "NoNodes" => (RolloutState::Blocked, "no Node matches spec.nodeSelector".into()),
        "AllNodesAtLatestRevision" | "Capped" | "NodesSkipped" => {
            if status.members().any(|entry| entry.membership.node_ready == Some(true) && lacks_live(set, entry)) {
                (RolloutState::RollingOut, format!("{count}; updating the live volumes"))
            } else if set.spec.management_state == ManagementState::Removed {
                (RolloutState::RollingOut, count)
            } else if let Some(former) = status.absentees().find(|it| set.spec.remove_from.contains(&it.node_name)) {
                (RolloutState::RollingOut, format!("{count}; taking the pod off {}", former.node_name))
            } else if let Some((state, flaw)) = flaw(set, around).or_else(|| exposure(set)) {
                (state, format!("{count}; {flaw}"))
            } else if holds(AVAILABLE) {
                (RolloutState::Complete, advised)
            } else {
                (RolloutState::RollingOut, format!("{count}; too few of the pods are ready"))
            }
        }
        _ => (RolloutState::Blocked, advised),
    }
}

/// What keeps a set whose rollout is over from being as it was asked to be. Nodes in `skipNodes` do not count.
fn flaw(set: &StaticPodSet, around: &Surroundings) -> Option<(RolloutState, String)> {
    let of_node = |entry: &NodeStatus| {
        let (name, mirror) = (&entry.node_name, around.mirror(&entry.node_name));
        let (state, words) = match (&entry.guarding.drift, row(set, entry, false, around).health) {
            (Some(drift), _) if !drift.passes(set.spec.drift) => (RolloutState::Blocked, "has drifted"),
            (Some(_), _) => (RolloutState::RollingOut, "has yet to get the set's changes back"),
            (None, Health::Absent | Health::Unknown) => return None,
            _ if entry.installation.on_disk().desired_hash.is_none() && entry.membership.node_ready == Some(true) => {
                return None;
            }
            (None, Health::Ready) if mirror.is_some_and(|it| !it.is_known) => {
                (RolloutState::RollingOut, "runs a manifest that the operator has yet to check")
            }
            (None, Health::Ready) if mirror.is_none_or(|it| it.ready) => return None,
            (None, _) => (RolloutState::RollingOut, "has no ready pod"),
        };
        Some((state, format!("{name} {words}")))
    };
    let counted = set.status().members().filter(|entry| !set.spec.rollout.skip_nodes.contains(&entry.node_name));
    counted.filter_map(of_node).min_by_key(|(state, _)| *state != RolloutState::Blocked)
}

/// What leaves a set that should be guarded open to drains. A drained node has no guard on record, and is owed none.
fn exposure(set: &StaticPodSet) -> Option<(RolloutState, String)> {
    let said = set.status().condition(GUARD_CONTROLLER_DEGRADED).filter(|said| said.is_true());
    if said.is_some_and(|said| said.reason == urgent::NAME_TAKEN) {
        return Some((RolloutState::Blocked, "it has no PodDisruptionBudget".into()));
    }
    let is_exposed = |entry: &&NodeStatus| {
        let fields = &entry.guarding;
        let is_missing = fields.first_guard_due || fields.guard_failure.is_some();
        !set.spec.rollout.skip_nodes.contains(&entry.node_name)
            && entry.installation.on_disk().desired_hash.is_some()
            && fields.guard.as_ref().map_or(is_missing, |guard| guard.ready != Some(true))
    };
    let entry = set.status().members().find(is_exposed).filter(|_| is_guarded(set))?;
    Some((RolloutState::RollingOut, format!("{} has no ready guard", entry.node_name)))
}

fn lacks_live(set: &StaticPodSet, entry: &NodeStatus) -> bool {
    set.management_state() == ManagementState::Managed && sync_pod(set, entry).is_some()
}

fn row(set: &StaticPodSet, entry: &NodeStatus, is_guarded: bool, around: &Surroundings) -> Row {
    let installation = &entry.installation;
    let readiness = |ready: bool| if ready { Health::Ready } else { Health::NotReady };
    let guard = entry.guarding.guard.as_ref().and_then(|guard| guard.ready);
    let mirror = around.mirror(&entry.node_name).map(|mirror| mirror.ready);
    let health = match (guard, mirror) {
        _ if entry.membership.node_ready != Some(true) => Health::NodeNotReady,
        _ if installation.is_claimed() => Health::Updating,
        // A pod that has yet to be adopted runs all the same.
        (_, None) if installation.on_disk().desired_hash.is_none() => Health::Absent,
        _ if installation.removed => Health::Absent,
        // After a swap either may be the first to see the new pod.
        (Some(true), _) => Health::Ready,
        (_, Some(ready)) | (Some(ready), None) => readiness(ready),
        (None, None) => Health::Unknown,
    };
    // A node's desired revision is withdrawn a moment after the halt, which is when a watch takes its last look.
    let is_coming = |desired: &Revision| {
        set.management_state() == ManagementState::Managed
            && (Some(*desired) != set.status().progress.halted_revision || installation.attempt.is_some())
    };
    Row {
        node: entry.node_name.clone(),
        revision: installation.on_disk().desired_revision,
        desired_revision: entry.desire.desired_revision.filter(is_coming),
        health,
        guard: is_guarded.then(|| {
            guard.map_or(if entry.guarding.guard.is_some() { Health::Starting } else { Health::Absent }, readiness)
        }),
        activity: installation.activity.clone().or_else(|| step(entry)).unwrap_or_else(|| idleness(set, entry)),
    }
}

fn former_row(set: &StaticPodSet, former: &FormerMember, around: &Surroundings) -> Row {
    let health = match around.mirror(&former.node_name) {
        Some(mirror) if mirror.ready => Health::Ready,
        Some(_) => Health::NotReady,
        None => Health::Unknown,
    };
    let activity = match () {
        () if set.spec.remove_from.contains(&former.node_name) => "has left the set, and is removing the pod",
        () if set.spec.overlay.is_some() => "has left the set, and keeps its changes",
        () => "has left the set, and keeps its pod; list it in spec.removeFrom to take that off",
    };
    let node = former.node_name.clone();
    Row { node, revision: former.revision, desired_revision: None, health, guard: None, activity: activity.into() }
}

fn step(entry: &NodeStatus) -> Option<String> {
    let words = match State::decode(&entry.installation) {
        State::Idle | State::Unaccounted { .. } => return None,
        State::Staging { .. } | State::Pulling { .. } | State::Waiting { .. } => "is staging",
        State::Staged { .. } => "is staged, and waits its turn",
        State::Claimed { work, .. } | State::Committing { work, .. } => match work.goal {
            Goal::Remove => "is removing the pod",
            Goal::Install(_) | Goal::Restore(_) => "waits for the new pod to be healthy",
        },
    };
    Some(words.into())
}

/// Why a node is not at work. The installer records nothing for these, which may be most of a large set.
fn idleness(set: &StaticPodSet, entry: &NodeStatus) -> String {
    let installation = &entry.installation;
    let latest = set.status().publication.latest_available_revision;
    if let (Some(failed), Some(outcome)) = (installation.last_failed_revision, installation.last_failed_reason)
        && (Some(failed) == latest || installation.is_stranded() && !entry.is_outdated())
    {
        return format!("failed revision {failed} ({outcome:?})");
    }
    let is_done = latest.is_some() && installation.current_revision == latest && !entry.is_outdated();
    let (is_removed, is_assigned) =
        (set.management_state() == ManagementState::Removed, entry.desire.desired_revision == latest);
    let may = |start| may_start(Rules::of(set), entry, start);
    let verdict = match may(Start::Upkeep) {
        Ok(()) if !is_removed && latest.is_some() => may(Start::Assignment { latest, is_within_cap: is_assigned }),
        verdict => verdict,
    };
    match verdict {
        _ if is_removed && installation.removed => String::new(),
        Err(blocker @ (Blocker::Unmanaged | Blocker::Leaving)) => blocker.to_string(),
        _ if entry.guarding.drift.as_ref().is_some_and(|drift| drift.mends) => "has a new manifest".into(),
        _ if entry.guarding.drift.is_some() => "has drifted".into(),
        _ if lacks_live(set, entry) => Blocker::LiveVolumes.to_string(),
        _ if is_done && !is_removed => installation
            .last_swap_caveat
            .as_ref()
            .map(|caveat| format!("was swapped with {caveat}"))
            .unwrap_or_default(),
        Err(blocker) => blocker.to_string(),
        Ok(()) if is_removed || (is_assigned && latest.is_some()) => Blocker::Turn.to_string(),
        Ok(()) if latest.is_none() => "waits for a first revision".into(),
        Ok(()) => "waits for values that the revision needs of it".into(),
    }
}
