//! The configuration file that single phases of kubeadm read.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{API_PORT, Component, Kubeadm, component::REPOSITORY};
use crate::{
    Error, Result,
    family::{api_service, service_ranges},
    node::Node,
};

/// On a busy machine, a member can wait for the processor for longer than the default second.
pub const ETCD_FLAGS: [(&str, &str); 2] = [("heartbeat-interval", "250"), ("election-timeout", "2500")];
/// The default is under /usr, which a node cannot write.
pub const CONTROLLER_MANAGER_FLAGS: [(&str, &str); 1] = [("flex-volume-plugin-dir", "/var/lib/kubelet/volume-plugins")];

/// How one component departs from what the cluster boots with.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub component: Component,
    pub extra_args: &'a [(&'a str, &'a str)],
    pub image_tag: Option<&'a str>,
}

impl Change<'_> {
    pub fn none(component: Component) -> Self {
        Self { component, extra_args: &[], image_tag: None }
    }
}

pub fn render(kubeadm: &Kubeadm, node: &Node, change: Option<Change>) -> Result<String> {
    let change_to = |component| change.filter(|change| change.component == component);
    let extra_args = |component, usual: &[(&str, &str)]| {
        merge(usual, change_to(component).map(|change| change.extra_args).unwrap_or_default())
    };
    let etcd_tag = change_to(Component::Etcd).and_then(|change| change.image_tag);
    let version = change.filter(|change| change.component != Component::Etcd).and_then(|change| change.image_tag);
    let members: Vec<_> = kubeadm
        .members
        .iter()
        .map(|(name, port)| format!("{name}=https://{}", SocketAddr::new(port.ip(), 2380)))
        .collect();
    let members = members.join(",");
    // Members that start together need no joining, which would take them one at a time.
    let etcd_flags = [[("initial-cluster", members.as_str())].as_slice(), &ETCD_FLAGS].concat();

    let init = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "InitConfiguration",
        "localAPIEndpoint": { "advertiseAddress": node.port.ip(), "bindPort": API_PORT },
        "nodeRegistration": { "name": node.name, "criSocket": "unix:///run/containerd/containerd.sock" },
    });
    let cluster = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": version.map_or(Ok(kubeadm.version.as_str()), checked_version)?,
        "controlPlaneEndpoint": api_service(),
        "imageRepository": REPOSITORY,
        // RSA keys take seconds to generate.
        "encryptionAlgorithm": "ECDSA-P256",
        "networking": { "serviceSubnet": service_ranges() },
        "etcd": { "local": {
            "imageTag": etcd_tag.map_or_else(|| Component::Etcd.tag(), |tag| Ok(tag.to_owned()))?,
            "extraArgs": extra_args(Component::Etcd, &etcd_flags),
        } },
        "apiServer": { "certSANs": ["127.0.0.1"], "extraArgs": extra_args(Component::ApiServer, &[]) },
        "controllerManager": { "extraArgs": extra_args(Component::ControllerManager, &CONTROLLER_MANAGER_FLAGS) },
        "scheduler": { "extraArgs": extra_args(Component::Scheduler, &[]) },
    });
    Ok(format!("{init:#}\n---\n{cluster:#}\n"))
}

/// kubeadm would write a flag twice if it were listed twice.
pub fn merge(usual: &[(&str, &str)], changed: &[(&str, &str)]) -> Value {
    let changed: Vec<_> = changed.iter().map(|(name, value)| (name.trim_start_matches('-'), *value)).collect();
    let kept = usual.iter().filter(|(name, _)| changed.iter().all(|(other, _)| other != name));
    kept.chain(&changed).map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

/// kubeadm takes other words for release labels, which it tries to look up on the internet.
fn checked_version(tag: &str) -> Result<&str> {
    let numbers: Vec<_> = tag.strip_prefix('v').unwrap_or_default().split('.').collect();
    let is_version = numbers.len() == 3 && numbers.iter().all(|number| number.parse::<u32>().is_ok());
    is_version.then_some(tag).ok_or_else(|| Error::NotAVersion { tag: tag.to_owned() })
}
