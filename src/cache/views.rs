//! The parts of API objects that plans read. A change to anything else, such as a heartbeat, wakes no plan.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, Taint};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use crate::api::labels::{self, Role};
use crate::api::{ContentHash, Moment, NodeName, Revision, Subject, SubjectKind, Token, Uid};
use crate::manifest::{Facts, Reference};
use crate::revision::Document;

fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

fn uid(meta: &ObjectMeta) -> Uid {
    meta.uid.as_deref().unwrap_or_default().into()
}

/// The subject that an object was made for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub kind: SubjectKind,
    /// Its name.
    pub set: String,
    /// Tells a subject from an earlier one of the same name. Mirror pods have none.
    pub uid: Option<Uid>,
}

impl Owner {
    pub(crate) fn of(meta: &ObjectMeta) -> Option<Self> {
        SubjectKind::ALL.iter().find_map(|&kind| {
            let is_ours =
                |owner: &&OwnerReference| owner.kind == kind.as_str() && owner.api_version.starts_with(labels::PREFIX);
            let reference = meta.owner_references.iter().flatten().find(is_ours);
            // Either mark will do, so that an edit which drops one does not turn our object into someone else's.
            let set = label(meta, kind.label()).or(reference.map(|owner| owner.name.as_str()))?;
            Some(Self { kind, set: set.into(), uid: reference.map(|owner| owner.uid.as_str().into()) })
        })
    }

    /// Whether this is `subject`, or an earlier one of its kind and name.
    pub fn is(&self, subject: &dyn Subject) -> bool {
        self.kind == subject.subject_kind() && self.set == subject.name()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: NodeName,
    pub uid: Uid,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The first InternalIP.
    pub ip: Option<IpAddr>,
    pub kubelet_port: u16,
    pub boot_id: String,
    pub ready: bool,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let address = status.addresses.iter().flatten().find(|address| address.type_ == "InternalIP");
        let endpoint = status.daemon_endpoints.and_then(|endpoints| endpoints.kubelet_endpoint);
        Self {
            uid: uid(&node.metadata),
            name: node.metadata.name.unwrap_or_default().into(),
            labels: node.metadata.labels.unwrap_or_default(),
            annotations: node.metadata.annotations.unwrap_or_default(),
            ip: address.and_then(|address| address.address.parse().ok()),
            kubelet_port: endpoint.and_then(|endpoint| endpoint.port.try_into().ok()).unwrap_or(0),
            boot_id: status.node_info.map(|info| info.boot_id).unwrap_or_default(),
            ready: status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True"),
            cordoned: spec.unschedulable == Some(true),
            taints: spec.taints.unwrap_or_default(),
        }
    }
}

impl NodeView {
    pub fn kubelet(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.ip?, self.kubelet_port))
    }

    pub fn answer(&self, reference: &Reference) -> Option<String> {
        match reference {
            Reference::Name => Some(self.name.to_string()),
            Reference::Ip => self.ip.map(|ip| ip.to_string()),
            Reference::Label(key) => self.labels.get(key).cloned(),
            Reference::Annotation(key) => self.annotations.get(key).cloned(),
            Reference::Var(_) => None,
        }
    }

    /// What this node has of the things that a revision asks for.
    pub fn facts(&self, document: &Document) -> Facts {
        let answers =
            document.references().into_iter().map(|reference| Some((reference.clone(), self.answer(&reference)?)));
        let mut facts: Facts = answers.flatten().collect();
        for (index, _) in document
            .overrides
            .iter()
            .enumerate()
            .filter(|(_, variant)| variant.rule.applies_to(&self.name, &self.labels))
        {
            facts.add_override(index);
        }
        facts
    }
}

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
    /// No container has started.
    pub pending: bool,
    pub ending: Option<Ending>,
    /// Why a container is not running, if that is more than the usual wait.
    pub trouble: Option<String>,
    /// Whether the trouble is that an image cannot be pulled.
    pub lacks_image: bool,
    pub hash: Option<ContentHash>,
    pub token: Option<Token>,
    pub nudged: Option<Moment>,
    /// Only guards have one.
    pub boot_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub succeeded: bool,
    /// The termination message, or else the kubelet's reason.
    pub message: String,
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
        Some(Self {
            name: name.clone(),
            uid: uid(meta),
            owner,
            role,
            node: node.into(),
            created: meta.creation_timestamp.as_ref().map(|time| time.0.into()).unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            ready: meta.deletion_timestamp.is_none()
                && status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True"),
            pending: status.phase.as_deref() == Some("Pending"),
            ending: ending(pod, role),
            // The kubelet alternates between ErrImagePull and ImagePullBackOff; a condition should not.
            trouble: trouble.map(|(container, reason)| match reason {
                _ if lacks_image => format!("image {} cannot be pulled", container.image),
                _ => format!("container {} is in {reason}", container.name),
            }),
            lacks_image,
            hash: annotation(meta, labels::HASH).map(Into::into),
            token: annotation(meta, labels::TOKEN).map(Into::into),
            nudged: annotation(meta, labels::NUDGED).and_then(|time| time.parse().ok()),
            boot_id: annotation(meta, labels::BOOT).map(Into::into),
        })
    }

    /// Whether its status may be from before the node's last reboot. A kubelet reports its new boot ID first, and
    /// corrects its pods' statuses some seconds later.
    pub fn predates_boot(&self, node: &NodeView) -> bool {
        self.boot_id.as_ref().is_some_and(|boot_id| *boot_id != node.boot_id)
    }
}

fn ending(pod: &Pod, role: Role) -> Option<Ending> {
    let status = pod.status.as_ref()?;
    let terminated = |container: &ContainerStatus| container.state.clone()?.terminated;
    let ended: Option<Vec<_>> = status.container_statuses.iter().flatten().map(terminated).collect();
    let phase = status.phase.as_deref().unwrap_or_default();
    let is_over = matches!(phase, "Succeeded" | "Failed");
    match ended.as_deref() {
        // A container's end is reported a second before the pod's.
        Some(all @ [first, ..])
            if is_over || matches!(role, Role::Stage | Role::Pull | Role::Commit | Role::Prune | Role::Sync) =>
        {
            Some(Ending {
                succeeded: all.iter().all(|container| container.exit_code == 0),
                message: first.message.clone().unwrap_or_else(|| format!("exit code {}", first.exit_code)),
            })
        }
        _ if is_over => {
            let message = status.message.clone().or(status.reason.clone()).unwrap_or(phase.into());
            Some(Ending { succeeded: phase == "Succeeded", message })
        }
        _ => None,
    }
}

/// A ConfigMap or Secret, without its content.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectView {
    pub uid: Uid,
    pub resource_version: String,
    pub revision: Option<Box<RevisionMark>>,
    /// For any object that a set has made.
    pub owner: Option<Box<Owner>>,
}

/// What the metadata of a revision's Secret says.
#[derive(Clone, Debug, PartialEq)]
pub struct RevisionMark {
    pub owner: Owner,
    pub number: Revision,
    pub hash: ContentHash,
    pub one_way: bool,
}

impl From<&ObjectMeta> for ObjectView {
    fn from(meta: &ObjectMeta) -> Self {
        let mark = || {
            Some(Box::new(RevisionMark {
                owner: Owner::of(meta)?,
                number: Revision(label(meta, labels::REVISION)?.parse().ok()?),
                hash: annotation(meta, labels::HASH)?.into(),
                one_way: annotation(meta, labels::ONE_WAY).is_some(),
            }))
        };
        Self {
            uid: uid(meta),
            resource_version: meta.resource_version.clone().unwrap_or_default(),
            revision: mark(),
            owner: Owner::of(meta).map(Box::new),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetView {
    pub uid: Uid,
    pub resource_version: String,
    pub owner: Option<Owner>,
    pub spec: Value,
    pub disruptions_allowed: i32,
}

impl From<&PodDisruptionBudget> for BudgetView {
    fn from(budget: &PodDisruptionBudget) -> Self {
        Self {
            uid: uid(&budget.metadata),
            resource_version: budget.metadata.resource_version.clone().unwrap_or_default(),
            owner: Owner::of(&budget.metadata),
            spec: json!(budget.spec),
            disruptions_allowed: json!(budget.status)["disruptionsAllowed"]
                .as_i64()
                .and_then(|n| n.try_into().ok())
                .unwrap_or(0),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterOperatorView {
    pub resource_version: String,
    pub owner: Option<Owner>,
    /// Not kept for other operators'.
    pub status: Value,
}

impl From<&DynamicObject> for ClusterOperatorView {
    fn from(object: &DynamicObject) -> Self {
        let owner = Owner::of(&object.metadata);
        Self {
            resource_version: object.metadata.resource_version.clone().unwrap_or_default(),
            status: if owner.is_some() { object.data["status"].clone() } else { Value::Null },
            owner,
        }
    }
}
