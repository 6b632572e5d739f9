//! The programs that a node gets from the machine.

use std::path::PathBuf;

use super::{BIN, Node};
use crate::{Mode, Result, find_tool, process, release::Release, tools};

pub const RUNTIME: [&str; 4] = ["containerd", "containerd-shim-runc-v2", "ctr", "runc"];
pub const CNI_PLUGINS: [&str; 3] = ["bridge", "host-local", "loopback"];

impl Node {
    /// Makes `kubeadm` or `kubelet` that of a release, as a package manager would. A running kubelet carries on.
    pub fn install_package(&self, program: &str, release: Release) -> Result<()> {
        let target = format!("{}/{program}", folder_of(release));
        process::run(self.command("ln")?.args(["--symbolic", "--force", &target, BIN])).map(drop)
    }
}

/// The boot script's `PROGRAMS`.
pub(super) fn list(node: &Node) -> Result<String> {
    let mut list = String::new();
    let mut add = |folder: &str, name: &str, source: PathBuf| {
        list.extend([folder, "/", name, " ", &source.to_string_lossy(), "\n"]);
    };
    for name in RUNTIME {
        let is_newer = node.has_containerd_2 && name != "runc";
        add(BIN, name, if is_newer { tools::find_containerd_2(name)? } else { find_tool(name)? });
    }
    for name in CNI_PLUGINS {
        add("/opt/cni/bin", name, tools::find_cni_plugin(name)?);
    }
    if node.mode == Mode::KubeadmCluster {
        for release in Release::BOTH {
            for name in ["kubeadm", "kubelet"] {
                add(folder_of(release), name, release.find(name)?);
            }
        }
    } else {
        add(BIN, "kubelet", find_tool("kubelet")?);
        if let Ok(kubeadm) = find_tool("kubeadm") {
            add(BIN, "kubeadm", kubeadm);
        }
    }
    Ok(list)
}

fn folder_of(release: Release) -> &'static str {
    match release {
        Release::Older => "/opt/testbed/older",
        Release::Newer => "/opt/testbed/newer",
    }
}
