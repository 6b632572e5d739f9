//! Whole kubeadm commands on a node, as an administrator runs them. Each returns kubeadm's output.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    documents::{self, Role},
    keys::Keys,
};
use crate::{Error, Result, files, node::Node, pki::Authority, process, release::Release};

/// Outside `/etc/kubernetes`, which is to hold only what kubeadm puts there.
const CONFIG: &str = "/root/kubeadm.yaml";

/// A node has the machine's kernel, cgroups, processors and memory, and only the programs that its pods need.
const IGNORE_ON_SETUP: &str = "--ignore-preflight-errors=SystemVerification,NumCPU,Mem,Swap,\
                               FileExisting-iptables,FileExisting-conntrack";
/// The Job has 15 seconds, which is too few on a busy machine. kubeadm looks for `CoreDNS` even where it is disabled.
const IGNORE_ON_UPGRADE: &str =
    "--ignore-preflight-errors=SystemVerification,CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration";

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
            Release::Older => self.apply(node, &mut node.command("kubeadm")?)?,
            Release::Newer => self.run(node, &["upgrade", "node", IGNORE_ON_UPGRADE])?,
        };
        node.install_package("kubelet", Release::Newer)?;
        process::run(node.command("systemctl")?.args(["restart", "kubelet"]))?;
        Ok(output)
    }

    /// Succeeds if kubeadm got as far as the scheduler, which comes last, failed there, and rolled back.
    ///
    /// kubeadm alone finds the scheduler's kubeconfig read-only, and so cannot renew its certificate. A pod that does
    /// not start would fail it only by a timeout, which holds for etcd too and so cannot be short.
    pub fn upgrade_failing(&self, node: &Node) -> Result<String> {
        const SIGNS: [&str; 2] = [
            r#"failed to renew certificates for component "kube-scheduler""#,
            "recover everything into the earlier state",
        ];
        node.install_package("kubeadm", Release::Newer)?;
        let script = r#"mount --bind --read-only "$0" "$0" && exec kubeadm "$@""#;
        let mut kubeadm = node.command("unshare")?;
        kubeadm.args(["--mount", "sh", "-c", script, "/etc/kubernetes/scheduler.conf"]);
        match self.apply(node, &mut kubeadm) {
            Err(Error::Command { stderr: output, .. }) if SIGNS.iter().all(|sign| output.contains(sign)) => Ok(output),
            Err(error) => Err(error),
            Ok(output) => Err(Error::NoRollback { output }),
        }
    }

    fn apply(&self, node: &Node, kubeadm: &mut Command) -> Result<String> {
        let version = Release::Newer.version()?;
        process::run_logged(kubeadm.args(["upgrade", "apply", &version, "--yes", IGNORE_ON_UPGRADE]), &self.log(node))
    }

    fn run(&self, node: &Node, args: &[&str]) -> Result<String> {
        process::run_logged(node.command("kubeadm")?.args(args), &self.log(node))
    }

    fn log(&self, node: &Node) -> PathBuf {
        self.logs.join(format!("kubeadm-{}.log", node.port.label()))
    }
}

fn install(node: &Node, release: Release) -> Result<()> {
    ["kubeadm", "kubelet"].into_iter().try_for_each(|program| node.install_package(program, release))
}

fn configure(node: &Node, content: &str) -> Result<()> {
    files::write(&node.path(Path::new(CONFIG)), content)
}
