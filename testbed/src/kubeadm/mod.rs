//! A stacked control plane that kubeadm lays out, and that nodes run as static pods.
//!
//! [`Kubeadm`] runs only the phases that write files, which is quick. [`Commands`] runs all of kubeadm.

mod commands;
mod component;
mod configuration;
mod documents;
pub mod images;
mod keys;

use std::{fs, net::SocketAddr, path::Path};

pub use commands::Commands;
pub use component::Component;
use component::MANIFESTS;
pub use configuration::Change;
pub use documents::Role;
use keys::Keys;

use crate::{During, Error, Result, files, network::Port, node::Node, pki::Authority, process};

const API_PORT: u16 = 6443;
const CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";
const STAGING: &str = "/etc/kubernetes/tmp/manifests";

/// The API server presents a certificate of this group to kubelets. A phase that is skipped here would grant it.
pub const GRANT_ADMINS: [&str; 5] = [
    "create",
    "clusterrolebinding",
    "kubeadm:cluster-admins",
    "--clusterrole=cluster-admin",
    "--group=kubeadm:cluster-admins",
];

/// What the nodes of a control plane have in common.
pub struct Kubeadm {
    members: Vec<(String, Port)>,
    version: String,
    keys: Keys,
}

impl Kubeadm {
    /// `names` are the cluster's first nodes, in order.
    pub fn new(names: &[String]) -> Result<Self> {
        let members: Vec<_> = names.iter().cloned().zip(Port::all()).collect();
        if members.is_empty() {
            return Err(Error::WrongMode { action: "run a control plane", needs: "at least one node" });
        }
        Ok(Self { members, version: Component::ApiServer.tag()?, keys: Keys::generate()? })
    }

    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.members.iter().map(|(_, port)| *port)
    }

    pub fn runs_on(&self, node: &Node) -> bool {
        self.members.iter().any(|(name, _)| *name == node.name)
    }

    /// Writes certificates, kubeconfigs and the manifests of etcd and the API server.
    pub fn init(&self, node: &Node, authority: &Authority) -> Result<()> {
        self.keys.copy_to(node, authority)?;
        self.configure(node, None)?;
        let phases = [
            ["certs", "all"],
            ["kubeconfig", "admin"],
            ["kubeconfig", "super-admin"],
            ["kubeconfig", "controller-manager"],
            ["kubeconfig", "scheduler"],
        ];
        for phase in phases {
            process::run(node.command("kubeadm")?.args(["init", "phase"]).args(phase).args(["--config", CONFIG]))?;
        }
        self.write_manifest(node, Change::none(Component::Etcd))?;
        self.write_manifest(node, Change::none(Component::ApiServer))
    }

    /// Best left until the node's API server is ready: the controller manager gives up on any other, and the kubelet
    /// then backs off.
    pub fn add_controllers(&self, node: &Node) -> Result<()> {
        self.write_manifest(node, Change::none(Component::ControllerManager))?;
        self.write_manifest(node, Change::none(Component::Scheduler))
    }

    /// Like `kubeadm upgrade`, this writes aside and renames, so the kubelet sees only the finished file.
    pub fn write_manifest(&self, node: &Node, change: Change) -> Result<()> {
        let component = change.component;
        self.configure(node, Some(change))?;
        let staging = node.path(Path::new(STAGING));
        files::create_dir(&staging)?;
        // `kubeadm init` has no flag for the folder, so it gets a private mount in its place.
        let script = format!(r#"mount --bind {STAGING} {MANIFESTS} && exec kubeadm init phase "$@" --config {CONFIG}"#);
        process::run(node.command("unshare")?.args(["--mount", "sh", "-c", &script, "sh"]).args(component.phase()))?;

        let staged = staging.join(format!("{component}.yaml"));
        if component == Component::Etcd {
            adapt_etcd(&staged)?;
        }
        fs::rename(staged, node.path(&component.manifest()))
            .during(format_args!("replace the manifest of {component} on {}", node.name))
    }

    fn configure(&self, node: &Node, change: Option<Change>) -> Result<()> {
        files::write(&node.path(Path::new(CONFIG)), configuration::render(self, node, change)?)
    }
}

/// On the cluster's network.
pub fn api_server_at(port: Port) -> SocketAddr {
    (port.ip(), API_PORT).into()
}

/// kubeadm writes for etcd 3.6. This leaves what 3.4, the version on conda-forge, understands as well.
fn adapt_etcd(manifest: &Path) -> Result<()> {
    let is_new_flag = |line: &&str| line.contains("--feature-gates") || line.contains("watch-progress-notify-interval");
    let original = files::read(manifest)?;
    let kept: Vec<_> = original.lines().filter(|line| !is_new_flag(line)).collect();
    files::write(manifest, kept.join("\n").replace("/livez", "/health").replace("/readyz", "/health") + "\n")
}
