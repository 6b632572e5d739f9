//! What plans read of a Node.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::DynamicObject;

use super::uid;
use crate::api::{NodeName, Paths, Uid};
use crate::engine::{Collection, View, parse};
use crate::manifest::{Facts, Reference};
use crate::protocol::Site;
use crate::revision::Document;

pub const NODES: Collection<NodeView> = Collection::cluster("v1", "Node");

/// What cluster-autoscaler, Karpenter and Karpenter before 1.0 use in place of a cordon.
const DRAIN_TAINTS: [&str; 3] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];

/// The mark in a kubelet's version, and the `staticPodPath` that its distribution gives it.
const MANIFEST_DIRS: [(&str, &str); 2] =
    [("+k3s", "/var/lib/rancher/k3s/agent/pod-manifests"), ("+rke2", "/var/lib/rancher/rke2/agent/pod-manifests")];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: NodeName,
    pub uid: Uid,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The first InternalIP.
    pub ip: Option<IpAddr>,
    pub kubelet_port: u16,
    /// How many pods its kubelet takes.
    pub most_pods: Option<usize>,
    /// The 34 of v1.34.3.
    pub kubelet_minor: Option<u32>,
    /// Where its distribution has the kubelet's manifests, if that is not the usual place.
    pub manifest_dir: Option<&'static str>,
    pub boot_id: String,
    pub ready: bool,
    /// Or tainted by an autoscaler that is about to drain it.
    pub cordoned: bool,
    pub taints: Vec<Taint>,
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let address = status.addresses.iter().flatten().find(|address| address.type_ == "InternalIP");
        let endpoint = status.daemon_endpoints.and_then(|endpoints| endpoints.kubelet_endpoint);
        let version = status.node_info.as_ref().map(|info| info.kubelet_version.clone()).unwrap_or_default();
        Self {
            uid: uid(&node.metadata),
            name: node.metadata.name.unwrap_or_default().into(),
            labels: node.metadata.labels.unwrap_or_default(),
            annotations: node.metadata.annotations.unwrap_or_default(),
            ip: address.and_then(|address| address.address.parse().ok()),
            kubelet_port: endpoint.and_then(|endpoint| endpoint.port.try_into().ok()).unwrap_or(0),
            most_pods: status.allocatable.and_then(|all| all.get("pods")?.0.replace('k', "000").parse().ok()),
            kubelet_minor: version.split('.').nth(1).and_then(|minor| minor.parse().ok()),
            manifest_dir: MANIFEST_DIRS.iter().find(|(mark, _)| version.contains(mark)).map(|(_, path)| *path),
            boot_id: status.node_info.map(|info| info.boot_id).unwrap_or_default(),
            ready: status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True"),
            cordoned: spec.unschedulable == Some(true)
                || spec.taints.iter().flatten().any(|taint| DRAIN_TAINTS.contains(&taint.key.as_str())),
            taints: spec.taints.unwrap_or_default(),
        }
    }
}

impl NodeView {
    pub fn kubelet(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.ip?, self.kubelet_port))
    }

    /// What a set's `paths` mean here. The default manifest directory stands for that of the node's distribution.
    pub fn paths(&self, paths: &Paths) -> Paths {
        let own = self.manifest_dir.filter(|_| paths.manifest_dir == Paths::default().manifest_dir);
        Paths { manifest_dir: own.unwrap_or(&paths.manifest_dir).into(), ..paths.clone() }
    }

    /// For the static pod of this name, which need have no set.
    pub fn site(&self, name: &str, namespace: &str, paths: &Paths, pull_secrets: &[String]) -> Site {
        Site {
            set: name.into(),
            set_uid: Uid::default(),
            namespace: namespace.into(),
            node: self.name.clone(),
            node_ip: self.ip,
            paths: self.paths(paths),
            pull_secrets: pull_secrets.into(),
            has_private_root: false,
        }
    }

    /// Whether its kubelet is short of something, and so evicts or refuses all but critical pods.
    pub fn is_under_pressure(&self) -> bool {
        self.taints.iter().any(|taint| taint.key.starts_with("node.kubernetes.io/") && taint.key.ends_with("-pressure"))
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

impl View for NodeView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        parse::<Node>(object).map(Self::from)
    }
}
