//! The parts of Deployments and their pods that plans read.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use crate::api::{ContentHash, Moment, NodeName, Subject, Uid, labels};
use crate::common::Owner;
use crate::engine::{View, parse};

/// One crash may be bad luck.
const CRASHES_WORTH_TELLING: i32 = 2;

/// Of someone else's Deployment, nothing is kept but that it exists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeploymentView {
    pub owner: Option<Owner>,
    pub metadata: ObjectMeta,
    pub strategy: Value,
    /// Whether the Deployment controller has seen this spec, and has only available pods of it, as many as it asks.
    pub is_complete: bool,
    /// Why pods cannot be created.
    pub failure: Option<String>,
}

impl From<Deployment> for DeploymentView {
    fn from(deployment: Deployment) -> Self {
        let Some(owner) = Owner::of(&deployment.metadata) else { return Self::default() };
        let (spec, status) = (deployment.spec.unwrap_or_default(), deployment.status.unwrap_or_default());
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        let failure = status.conditions.iter().flatten().find(|c| c.type_ == "ReplicaFailure" && c.status == "True");
        Self {
            owner: Some(owner),
            strategy: json!(spec.strategy),
            is_complete: status.observed_generation >= deployment.metadata.generation
                && counts.iter().all(|count| count.unwrap_or(0) == spec.replicas.unwrap_or(1)),
            failure: failure.and_then(|failure| failure.message.clone()),
            metadata: ObjectMeta { managed_fields: None, ..deployment.metadata },
        }
    }
}

impl DeploymentView {
    pub fn is_owned_by(&self, subject: &dyn Subject) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.is(subject))
    }
}

impl View for DeploymentView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        parse::<Deployment>(object).map(Self::from)
    }

    fn standing_uid(&self) -> Option<&str> {
        self.metadata.uid.as_deref().filter(|_| self.metadata.deletion_timestamp.is_none())
    }
}

/// A pod of a `RevisionedDeployment`.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaView {
    pub name: String,
    pub uid: Uid,
    /// The name of its `RevisionedDeployment`.
    pub owner: String,
    pub node: Option<NodeName>,
    pub hash: Option<ContentHash>,
    pub created: Moment,
    /// When it should be gone, once it has been deleted.
    pub ends: Option<Moment>,
    pub ready: bool,
    /// Why it is not ready, in words that follow "pod NAME". Never the container's own: they may quote a Secret.
    pub cause: String,
    /// Whether that is more than a healthy pod goes through as it starts.
    pub is_failing: bool,
}

impl ReplicaView {
    /// `None` for a pod that will never run again.
    pub fn of(pod: &Pod) -> Option<Self> {
        let status = pod.status.clone().unwrap_or_default();
        if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            return None;
        }
        let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let ends = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0.into());
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).map(NodeName::from);
        let failure = containers().find_map(failure);
        let unready = containers().find(|container| !container.ready);
        let cause = match (&failure, unready) {
            _ if ends.is_some() => "is stopping".to_owned(),
            (Some(failure), _) => format!("is failing: {failure}"),
            _ if node.is_none() => match condition("PodScheduled").and_then(|said| said.message.as_ref()) {
                // The rest is about preemption, and says the same again.
                Some(why) => format!("cannot be scheduled: {}", why.split(" preemption:").next().unwrap_or(why)),
                None => "is waiting for a node".into(),
            },
            (_, Some(container)) if container.state.as_ref().is_some_and(|state| state.running.is_some()) => {
                format!("is not ready: container {} runs, but has not passed its probe", container.name)
            }
            (_, Some(container)) => format!("is not ready: container {} has not started", container.name),
            _ => "is not ready".into(),
        };
        Some(Self {
            name: pod.name_any(),
            uid: pod.metadata.uid.as_deref().unwrap_or_default().into(),
            owner: pod.labels().get(labels::DEPLOYMENT)?.clone(),
            node,
            hash: pod.annotations().get(labels::HASH).map(|hash| hash.as_str().into()),
            created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0.into()).unwrap_or_default(),
            ready: ends.is_none() && condition("Ready").is_some_and(|said| said.status == "True"),
            is_failing: ends.is_none() && failure.is_some(),
            ends,
            cause,
        })
    }
}

impl View for ReplicaView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        Self::of(&parse(object)?)
    }

    fn standing_uid(&self) -> Option<&str> {
        self.ends.is_none().then_some(self.uid.as_str())
    }
}

/// A failing container passes through several states. It counts as failing in all of them.
fn failure(container: &ContainerStatus) -> Option<String> {
    let (name, state) = (&container.name, container.state.as_ref().filter(|_| !container.ready)?);
    let waiting = state.waiting.as_ref();
    let reason = waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
    let last = state.terminated.as_ref().or(container.last_state.as_ref().and_then(|last| last.terminated.as_ref()));
    let is_looping = reason == "CrashLoopBackOff" || container.restart_count >= CRASHES_WORTH_TELLING;
    match last {
        _ if reason.contains("Image") => Some(format!("image {} cannot be pulled", container.image)),
        Some(last) if is_looping => {
            let how = if state.running.is_some() { "has restarted repeatedly" } else { "is in CrashLoopBackOff" };
            let why = last.reason.as_deref().unwrap_or("Error");
            Some(format!("container {name} {how}, and last ended with exit code {} ({why})", last.exit_code))
        }
        _ if ["", "ContainerCreating", "PodInitializing"].contains(&reason) => None,
        _ => {
            let message = waiting.and_then(|waiting| waiting.message.as_deref()).unwrap_or_default();
            Some(format!("container {name} is in {reason}: {message}"))
        }
    }
}
