//! What plans read of a set's pods: its own, and the mirrors of its static pods.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, ContainerStatus, Pod};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::ending::LONGEST_QUOTE;
use crate::api::labels::{self, Role};
use crate::api::{ContentHash, Moment, NodeName, SubjectKind, Token, Uid};
use crate::common::{NodeView, Owner, annotation, label, uid};
use crate::engine::{Collection, Plan, Reconciler, View, parse};
use crate::kubeadm::Component;
use crate::protocol::pod::COPY;
use crate::text;

pub const PODS: Collection<PodView> = Collection::namespaced("v1", "Pod");
/// After an outage of the API, a kubelet may take over a minute to act on a pod.
const START_PATIENCE: Duration = Duration::from_secs(90);
const PULL_PATIENCE: Duration = Duration::from_mins(15);
/// The words of containerd, CRI-O and Docker alike. The kubelet's reason is that of any container which cannot be made.
const PRIVATE_MOUNT: &str = "not a shared or slave mount";

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct PodView {
    pub name: String,
    pub uid: Uid,
    pub owner: Owner,
    pub role: Role,
    pub node: NodeName,
    pub created: Moment,
    pub terminating: bool,
    pub ready: bool,
    /// When the Ready condition last changed, by the clock of whoever changed it.
    pub readiness_changed: Option<Moment>,
    /// No container has started.
    pub pending: bool,
    pub ending: Option<Ending>,
    /// Why a container is not running, if that is more than the usual wait.
    pub trouble: Option<String>,
    /// Whether a container has ended, now or before.
    pub has_exited: bool,
    /// Whether the trouble is that an image cannot be pulled.
    pub lacks_image: bool,
    /// Whether the trouble is that the runtime will not pass the mounts below the node's root on to it.
    pub meets_private_root: bool,
    pub hash: Option<ContentHash>,
    pub token: Option<Token>,
    pub nudged: Option<Moment>,
    /// Only guards have one.
    pub boot_id: Option<String>,
    /// For the mirror of one of kubeadm's pods: a pod with its containers and volumes.
    pub kubeadm_spec: Option<Arc<Value>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub succeeded: bool,
    /// The termination message, or else the kubelet's reason.
    pub message: String,
    /// If the kubelet did not admit the pod: why, in one word.
    pub rejection: Option<String>,
}

impl PodView {
    /// `None` for a pod that is no set's.
    pub fn of(pod: &Pod) -> Option<Self> {
        let meta = &pod.metadata;
        let (name, node) = (meta.name.as_ref()?, pod.spec.as_ref()?.node_name.as_deref()?);
        let role = label(meta, labels::ROLE).and_then(Role::parse).filter(|role| *role != Role::Operand);
        let (role, owner) = match (role, annotation(meta, "kubernetes.io/config.mirror")) {
            (Some(role), _) => (role, Owner::of(meta)?),
            // By name, because an adopted manifest has none of our labels.
            (None, Some(_)) => {
                let set = name.strip_suffix(node)?.strip_suffix('-')?.into();
                (Role::Operand, Owner { kind: SubjectKind::StaticPodSet, set, uid: None })
            }
            (None, None) => return None,
        };
        let status = pod.status.clone().unwrap_or_default();
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let waiting = containers()
            .filter_map(|container| Some((container, container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()?)));
        let trouble = waiting
            .filter(|(_, reason)| !["ContainerCreating", "PodInitializing"].contains(reason))
            .min_by_key(|(c, _)| &c.name);
        let lacks_image = trouble.is_some_and(|(_, reason)| reason.contains("Image"));
        let mut secrets = pod.spec.iter().flat_map(|spec| spec.image_pull_secrets.iter().flatten());
        let has_no_secrets = role == Role::Pull && secrets.any(|secret| secret.name.is_empty());
        let is_kubeadms = Component::named(meta.namespace.as_deref().unwrap_or_default(), &owner.set)
            .is_some_and(|component| role == Role::Operand && component.labels(&json!({"metadata": meta})));
        let spec = pod.spec.as_ref().filter(|_| is_kubeadms);
        Some(Self {
            kubeadm_spec: spec
                .map(|spec| json!({"spec": {"containers": spec.containers, "volumes": spec.volumes}}).into()),
            name: name.clone(),
            uid: uid(meta),
            owner,
            role,
            node: node.into(),
            created: meta.creation_timestamp.as_ref().map(|time| time.0.into()).unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            ready: meta.deletion_timestamp.is_none() && is_ready(pod),
            readiness_changed: (status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready"))
                .and_then(|condition| Some(condition.last_transition_time.as_ref()?.0.into())),
            pending: status.phase.as_deref() == Some("Pending"),
            ending: ending(pod, role),
            // The kubelet alternates between ErrImagePull and ImagePullBackOff; a condition should not.
            trouble: trouble.map(|(container, reason)| match reason {
                _ if lacks_image && has_no_secrets => format!(
                    "image {} cannot be pulled with the node's own credentials, the only ones that a static pod gets",
                    container.image
                ),
                _ if lacks_image => format!("image {} cannot be pulled", container.image),
                _ if role == Role::Pull => {
                    format!("container {} is in {reason}: {}", container.name, detail(container))
                }
                _ => format!("container {} is in {reason}", container.name),
            }),
            has_exited: containers()
                .any(|it| it.restart_count > 0 || it.state.as_ref().is_some_and(|it| it.terminated.is_some())),
            lacks_image,
            meets_private_root: trouble.is_some_and(|(container, _)| detail(container).contains(PRIVATE_MOUNT)),
            hash: annotation(meta, labels::HASH).map(Into::into),
            token: annotation(meta, labels::TOKEN).map(Into::into),
            nudged: annotation(meta, labels::NUDGED).and_then(|time| time.parse().ok()),
            boot_id: annotation(meta, labels::BOOT).map(Into::into),
        })
    }

    /// Whether a pod on a Ready node will never start. A kubelet that loses power between creating a container and
    /// starting it leaves a pod that is not to be restarted Pending for ever.
    pub fn never_starts(&self, plan: &mut Plan<impl Reconciler>) -> bool {
        let patience = if self.role == Role::Pull { PULL_PATIENCE } else { START_PATIENCE };
        self.pending && self.ending.is_none() && self.trouble.is_none() && plan.is_due(self.created + patience)
    }

    /// Whether its status may be from before the node's last reboot. A kubelet reports its new boot ID first, and
    /// corrects its pods' statuses some seconds later.
    pub fn predates_boot(&self, node: &NodeView) -> bool {
        self.boot_id.as_ref().is_some_and(|boot_id| *boot_id != node.boot_id)
    }
}

impl View for PodView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        Self::of(&parse(object)?)
    }

    fn standing_uid(&self) -> Option<&str> {
        (!self.terminating).then_some(self.uid.as_str())
    }
}

/// The kubelet never calls a pod Ready again once a container has ended, even one that was meant to.
fn is_ready(pod: &Pod) -> bool {
    let Some((spec, status)) = pod.spec.as_ref().zip(pod.status.as_ref()) else { return false };
    let is_done = |container: &&ContainerStatus| {
        let may_end =
            |it: &Container| it.name == container.name && it.restart_policy.as_ref().is_some_and(|p| p != "Always");
        let ended = container.state.as_ref().and_then(|state| state.terminated.as_ref());
        ended.is_some_and(|ended| ended.exit_code == 0) && spec.containers.iter().any(may_end)
    };
    let (done, rest): (Vec<_>, Vec<_>) = status.container_statuses.iter().flatten().partition(is_done);
    status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True")
        || (!done.is_empty() && !rest.is_empty() && rest.iter().all(|container| container.ready))
}

/// Why a container waits, without the pod's own name, which the kubelet adds and which changes with every try.
fn detail(container: &ContainerStatus) -> String {
    let message = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.message.as_deref());
    text::clip(message.unwrap_or_default().split(" (pod: ").next().unwrap_or_default(), LONGEST_QUOTE)
}

fn ending(pod: &Pod, role: Role) -> Option<Ending> {
    let status = pod.status.as_ref()?;
    if let Some(message) = status.message.as_deref().and_then(|message| message.strip_prefix("Pod was rejected: ")) {
        return Some(Ending { succeeded: false, message: message.into(), rejection: status.reason.clone() });
    }
    let terminated = |container: &ContainerStatus| {
        // A pull pod may have been given no program. containerd then ends the container, but CRI-O does not make it.
        let lacks_program = role == Role::Pull && detail(container).contains(COPY);
        let unmade = || ContainerStateTerminated { exit_code: 127, ..ContainerStateTerminated::default() };
        container.state.clone()?.terminated.or(lacks_program.then(unmade))
    };
    let ended: Option<Vec<_>> = status.container_statuses.iter().flatten().map(terminated).collect();
    let phase = status.phase.as_deref().unwrap_or_default();
    let is_over = matches!(phase, "Succeeded" | "Failed");
    match ended.as_deref() {
        // A container's end is reported a second before the pod's.
        Some(all @ [first, ..])
            if is_over
                || matches!(
                    role,
                    Role::Stage | Role::Pull | Role::Commit | Role::Prune | Role::Sync | Role::Census | Role::Check
                ) =>
        {
            Some(Ending {
                succeeded: all.iter().all(|container| container.exit_code == 0),
                message: first.message.clone().unwrap_or_else(|| format!("exit code {}", first.exit_code)),
                rejection: None,
            })
        }
        _ if is_over => {
            let message = status.message.clone().or(status.reason.clone()).unwrap_or(phase.into());
            Some(Ending { succeeded: phase == "Succeeded", message, rejection: None })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_has_ended_once_each_container_has_its_image() {
        let waiting = |message: &str| json!({"state": {"waiting": {"message": message}}});
        let unmade = waiting("container create failed: executable file `/staticpod/program` not found");
        for (other, has_ended) in [(unmade.clone(), true), (waiting("Back-off pulling image"), false)] {
            let pod = serde_json::from_value(json!({"status": {"containerStatuses": [unmade, other]}})).unwrap();
            assert_eq!(ending(&pod, Role::Pull).is_some(), has_ended);
        }
    }

    #[test]
    fn a_container_that_was_meant_to_end_leaves_its_pod_ready() {
        for (policy, code, expected) in [(Some("Never"), 0, true), (Some("Never"), 1, false), (None, 0, false)] {
            let statuses =
                json!([{"name": "web", "ready": true}, {"name": "once", "state": {"terminated": {"exitCode": code}}}]);
            let containers = json!([{"name": "web"}, {"name": "once", "restartPolicy": policy}]);
            let pod = json!({"spec": {"containers": containers}, "status": {"containerStatuses": statuses}});
            assert_eq!(is_ready(&serde_json::from_value(pod).unwrap()), expected, "{policy:?} {code}");
        }
    }
}
