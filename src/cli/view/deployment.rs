//! Reading a `RevisionedDeployment`'s status and pods as an [`Overview`].

use std::collections::BTreeMap;

use super::status::{Health, Overview, RolloutState, Row, problems};
use crate::api::conditions::{
    AVAILABLE, DEPLOYMENT_DEGRADED, DEPLOYMENT_PROGRESSING, PROGRESSING, REVISION_CONTROLLER_DEGRADED,
};
use crate::api::{Condition, ContentHash, ManagementState, Revision, RevisionedDeployment, Subject};
use crate::kinds::deployment::ReplicaView;

/// What the status does not say. Pods and revisions are left empty for those who may not read them.
pub struct Surroundings {
    pub has_new_inputs: bool,
    pub pods: Vec<ReplicaView>,
    /// For each pod hash, the newest revision that gives it.
    pub revisions: BTreeMap<ContentHash, Revision>,
}

pub fn report(object: &RevisionedDeployment, around: &Surroundings) -> Overview {
    let (status, (state, summary)) = (object.status(), state(object, around.has_new_inputs));
    let latest = status.publication.latest_available_revision;
    let desired = latest.filter(|_| object.spec.management_state == ManagementState::Managed);
    let row = |pod: &ReplicaView| {
        let revision = pod.hash.as_ref().and_then(|hash| around.revisions.get(hash)).copied();
        let is_behind = revision.is_some() && desired.is_some() && revision != desired;
        let (health, activity) = match pod.ready {
            true if is_behind => (Health::Ready, "waits its turn".into()),
            true => (Health::Ready, String::new()),
            false if pod.ends.is_some() => (Health::Updating, format!("pod {} {}", pod.name, pod.cause)),
            false => (Health::NotReady, format!("pod {} {}", pod.name, pod.cause)),
        };
        let node = pod.node.clone().unwrap_or("<none>".into());
        Row { node, revision, desired_revision: desired, health, guard: None, activity }
    };
    let mut nodes: Vec<Row> = around.pods.iter().map(row).collect();
    nodes.sort_by(|a, b| a.node.cmp(&b.node));
    Overview {
        kind: "RevisionedDeployment",
        name: object.name().into(),
        state,
        summary,
        latest_revision: latest,
        stable_revision: status.pods.stable_revision,
        pinned_revision: object.spec.pinned_revision,
        problems: problems(&status.conditions),
        nodes,
        machines: Vec::new(),
    }
}

fn state(object: &RevisionedDeployment, has_new_inputs: bool) -> (RolloutState, String) {
    let status = object.status();
    let unseen = || (RolloutState::Pending, "the operator has yet to act on the last edit".into());
    let is_seen = status.observation.observed_generation == object.metadata.generation
        && status.pods.observed_revision == status.publication.latest_available_revision;
    let Some(rollout) = object.condition(DEPLOYMENT_PROGRESSING).filter(|_| is_seen) else { return unseen() };
    let holds = |kind: &str| object.condition(kind).is_some_and(Condition::is_true);
    let reason = |kind: &str| object.condition(kind).filter(|said| said.is_true()).map(|said| said.reason.as_str());
    let is_refused = object.condition(REVISION_CONTROLLER_DEGRADED).is_some_and(Condition::is_refusal);
    // The rest of the message goes on to single pods, which have rows of their own.
    let count = rollout.message.split("; ").next().unwrap_or_default().to_owned();
    match (rollout.reason.as_str(), reason(DEPLOYMENT_DEGRADED)) {
        ("Unmanaged", _) => {
            (RolloutState::Blocked, "spec.managementState is Unmanaged, so the Deployment is left alone".into())
        }
        ("Removed", _) => (RolloutState::Complete, "the Deployment has been removed".into()),
        ("NameTaken", _) => (RolloutState::Blocked, "another Deployment has its name".into()),
        ("InvalidInput", _) => (RolloutState::Blocked, "spec.nodeSelector is not valid".into()),
        _ if is_refused => (RolloutState::Blocked, "it cannot be rolled out as it is".into()),
        _ if has_new_inputs => unseen(),
        ("NoRevision", _) => (RolloutState::Blocked, "there is no revision to run".into()),
        (_, Some("NoNodes")) => (RolloutState::Blocked, "no Node matches spec.nodeSelector".into()),
        (_, Some("RolloutStuck")) => (RolloutState::Halted, format!("{count}; the rollout is stuck")),
        _ if rollout.is_true() || holds(PROGRESSING) => (RolloutState::RollingOut, count),
        _ if holds(AVAILABLE) || status.pods.replicas == Some(0) => (RolloutState::Complete, count),
        _ => (RolloutState::RollingOut, format!("{count}; none of them is ready")),
    }
}
