//! The configuration files of `kubeadm init` and `kubeadm join`.

use serde_json::{Value, json};

use super::{API_PORT, component::REPOSITORY, configuration, images};
use crate::{
    Result,
    family::{api_service, service_ranges},
    node::{self, Node},
    pki::Authority,
    release::Release,
};

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

/// With the defaults, an upgrade mostly waits.
const API_SERVER_FLAGS: [(&str, &str); 2] = [
    // Open watches would keep a server that is told to stop until the kubelet kills it, 30 seconds later.
    ("shutdown-watch-termination-grace-period", "1s"),
    // A kubelet starts a new etcd only after its requests to an API server without one have timed out.
    ("request-timeout", "10s"),
];

pub fn init(node: &Node, token: &str) -> Result<String> {
    let init = json!({
        "apiVersion": API_VERSION,
        "kind": "InitConfiguration",
        "bootstrapTokens": [{ "token": token, "ttl": "0s" }],
        "localAPIEndpoint": endpoint(node),
        "nodeRegistration": registration(node),
    });
    // kubeadm adds each node's first address by itself.
    let others = node.port.ips().into_iter().skip(1).map(|ip| ip.to_string());
    let names: Vec<String> = others.chain(["127.0.0.1".into()]).collect();
    let cluster = json!({
        "apiVersion": API_VERSION,
        "kind": "ClusterConfiguration",
        "kubernetesVersion": Release::Older.version()?,
        "controlPlaneEndpoint": api_service(),
        "imageRepository": REPOSITORY,
        // RSA keys take seconds to generate.
        "encryptionAlgorithm": "ECDSA-P256",
        "networking": { "serviceSubnet": service_ranges() },
        "dns": { "disabled": true },
        "proxy": { "disabled": true },
        "etcd": { "local": { "imageTag": images::etcd_tag()?, "extraArgs": flags(&configuration::ETCD_FLAGS) } },
        "apiServer": { "certSANs": names, "extraArgs": flags(&API_SERVER_FLAGS) },
        "controllerManager": { "extraArgs": flags(&configuration::CONTROLLER_MANAGER_FLAGS) },
    });
    let mut kubelet = node::kubelet_config();
    // kubeadm would choose systemd, and would drop an empty list, for which the kubelet has a default.
    kubelet["cgroupDriver"] = json!("cgroupfs");
    kubelet["enforceNodeAllocatable"] = json!(["none"]);
    Ok(format!("{init:#}\n---\n{cluster:#}\n---\n{kubelet:#}\n"))
}

pub fn join(node: &Node, token: &str, authority: &Authority, role: Role) -> String {
    let join = json!({
        "apiVersion": API_VERSION,
        "kind": "JoinConfiguration",
        "discovery": { "bootstrapToken": {
            "apiServerEndpoint": api_service(),
            "token": token,
            "caCertHashes": [authority.key_hash()],
        } },
        "controlPlane": (role == Role::ControlPlane).then(|| json!({ "localAPIEndpoint": endpoint(node) })),
        "nodeRegistration": registration(node),
    });
    format!("{join:#}\n")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    ControlPlane,
    Worker,
}

fn endpoint(node: &Node) -> Value {
    json!({ "advertiseAddress": node.port.ip(), "bindPort": API_PORT })
}

fn registration(node: &Node) -> Value {
    json!({
        "name": node.name,
        "criSocket": "unix:///run/containerd/containerd.sock",
        // With no default route, a kubelet cannot tell its address.
        "kubeletExtraArgs": flags(&[("node-ip", &node.port.node_ip_flag()), ("v", "2")]),
    })
}

fn flags(flags: &[(&str, &str)]) -> Value {
    configuration::merge(flags, &[])
}
