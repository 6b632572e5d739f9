//! Whether this machine can run a cluster.

use crate::{Component, During, Error, Mode, Options, Result, find_tool, node, process, tools};

const OVERLAYFS_MAGIC: rustix::fs::FsWord = 0x794c_7630;

pub fn check(&Options { mode, has_namespaces, .. }: &Options) -> Result<()> {
    if !has_namespaces {
        return find_all(&["setsid", "etcd", "kube-apiserver", "kubectl"]);
    }
    if !rustix::process::geteuid().is_root() {
        return Err(Error::NotRoot);
    }
    find_all(&["setsid", "unshare", "nsenter", "mount", "ip", "etcd", "kube-apiserver", "kubectl"])?;
    process::run(tools::command("unshare")?.args(["--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "true"]))
        .map_err(|error| Error::NoNamespaces { detail: error.to_string() })?;
    if mode == Mode::ApiOnly {
        return Ok(());
    }

    find_all(&["kube-controller-manager", "kube-scheduler", "pivot_root", "findmnt", "catatonit", "busybox"])?;
    find_all(&node::RUNTIME)?;
    find_tool("kubelet")?;
    node::CNI_PLUGINS.iter().try_for_each(|plugin| tools::find_cni_plugin(plugin).map(drop))?;
    if mode != Mode::Nodes {
        find_tool("kubeadm")?;
    }
    if mode == Mode::KubeadmCluster {
        let mut older = Component::ALL.map(Component::name).into_iter().chain(["kubeadm", "kubelet"]);
        older.try_for_each(|program| tools::find_older(program).map(drop))?;
    }
    let dir = std::env::temp_dir();
    if rustix::fs::statfs(&dir).during(format_args!("inspect {}", dir.display()))?.f_type == OVERLAYFS_MAGIC {
        return Err(Error::OverlayTempDir { dir });
    }
    Ok(())
}

fn find_all(programs: &[&str]) -> Result<()> {
    programs.iter().try_for_each(|program| find_tool(program).map(drop))
}
