//! Whole kubeadm commands on a node, as an administrator runs them. Each returns kubeadm's output.

use std::path::{Path, PathBuf};

use super::{
    Component,
    documents::{self, Role},
    keys::Keys,
};
use crate::{Error, Result, files, node::Node, pki::Authority, process, release::Release};

/// Outside `/etc/kubernetes`, which is to hold only what kubeadm puts there.
const CONFIG: &str = "/root/kubeadm.yaml";
const PATCHES: &str = "/root/patches";

/// A node has the machine's kernel, cgroups, processors and memory, and only the programs that its pods need.
const IGNORE_ON_SETUP: &str = "--ignore-preflight-errors=SystemVerification,NumCPU,Mem,Swap,\
                               FileExisting-iptables,FileExisting-conntrack";
/// The Job has 15 seconds, which is too few on a busy machine.
const IGNORE_ON_UPGRADE: &str = "--ignore-preflight-errors=SystemVerification,CreateJob";

pub struct Commands {
    keys: Keys,
    token: String,
    logs: PathBuf,
}

impl Commands {
    pub fn new(logs: PathBuf) -> Result<Self> {
        let token = process::run(Release::Older.kubeadm()?.args(["token", "generate"]))?.trim().to_owned();
        Ok(Self { keys: Keys::generate()?, token, logs })
    }

    pub fn init(&self, node: &Node, authority: &Authority) -> Result<String> {
        install(node, Release::Older)?;
        self.keys.copy_to(node, authority)?;
        configure(node, &documents::init(node, &self.token)?)?;
        self.run(node, &["init", "--config", CONFIG, IGNORE_ON_SETUP])
    }

    /// The file stands for `--control-plane` and the other flags, which kubeadm does not take beside it.
    pub fn join(&self, node: &Node, authority: &Authority, release: Release, role: Role) -> Result<String> {
        install(node, release)?;
        if role == Role::ControlPlane {
            self.keys.copy_to(node, authority)?;
        }
        configure(node, &documents::join(node, &self.token, authority, role))?;
        self.run(node, &["join", "--config", CONFIG, IGNORE_ON_SETUP])
    }

    pub fn reset(&self, node: &Node) -> Result<String> {
        self.run(node, &["reset", "--force"])
    }

    /// `cluster` is the release that kubeadm-config names.
    pub fn upgrade(&self, node: &Node, cluster: Release) -> Result<String> {
        node.install_package("kubeadm", Release::Newer)?;
        let output = match cluster {
            Release::Older => self.apply(node, &[])?,
            Release::Newer => self.run(node, &["upgrade", "node", IGNORE_ON_UPGRADE])?,
        };
        node.install_package("kubelet", Release::Newer)?;
        process::run(node.command("systemctl")?.args(["restart", "kubelet"]))?;
        Ok(output)
    }

    /// Succeeds if kubeadm got as far as the controller manager, failed there, and put the old manifests back.
    pub fn upgrade_failing(&self, node: &Node) -> Result<String> {
        let broken = Component::ControllerManager;
        node.install_package("kubeadm", Release::Newer)?;
        files::write(&node.path(&Path::new(PATCHES).join(format!("{broken}.json"))), documents::absent_image(broken))?;
        configure(node, &documents::impatient_upgrade(PATCHES))?;

        let rolled_back = |output: &str| {
            output.contains(&format!("/manifests/{broken}.yaml\" and backed up"))
                && !output.contains(&format!("Component \"{broken}\" upgraded successfully"))
                && output.contains("has recovered everything into the earlier state")
                && !output.contains("Errors faced: [")
        };
        match self.apply(node, &["--config", CONFIG]) {
            Err(Error::Command { stderr: output, .. }) if rolled_back(&output) => Ok(output),
            Err(error) => Err(error),
            Ok(output) => Err(Error::NoRollback { output }),
        }
    }

    fn apply(&self, node: &Node, more: &[&str]) -> Result<String> {
        let version = Release::Newer.version()?;
        self.run(node, &[&["upgrade", "apply", &version, "--yes", IGNORE_ON_UPGRADE], more].concat())
    }

    fn run(&self, node: &Node, args: &[&str]) -> Result<String> {
        let log = self.logs.join(format!("kubeadm-{}.log", node.port.label()));
        process::run_logged(node.command("kubeadm")?.args(args), &log)
    }
}

fn install(node: &Node, release: Release) -> Result<()> {
    ["kubeadm", "kubelet"].into_iter().try_for_each(|program| node.install_package(program, release))
}

fn configure(node: &Node, content: &str) -> Result<()> {
    files::write(&node.path(Path::new(CONFIG)), content)
}
