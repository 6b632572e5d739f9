//! Finds the programs that a cluster is made of.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Error, Result};

/// Searched after PATH, from which sudo and ordinary accounts each drop some of these.
pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Where Debian, Fedora and the plugins' own releases put them.
const CNI_PATH: &str = "/usr/lib/cni:/usr/libexec/cni:/opt/cni/bin";

/// The absolute path of a program.
///
/// The folder that `scripts/setup` fills comes first, because PATH may hold a kubectl of any version. It is
/// `$TESTBED_TOOLS/bin`, by default `target/tools/bin`. Kubernetes is of the minor version in
/// `$TESTBED_KUBERNETES` if that is set, which `scripts/get-kubernetes` must have fetched.
pub fn find_tool(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(minor) = env::var_os("TESTBED_KUBERNETES").filter(|_| name.starts_with("kube")) {
        return find_in(&tools().join(minor).join("bin"), name);
    }
    first_in(
        [tools().join("bin")].into_iter().chain(env::split_paths(&path)).chain(env::split_paths(SYSTEM_PATH)),
        name,
    )
}

/// A program of the cluster that kubeadm upgrades. Any on PATH would be of the wrong version.
pub(crate) fn find_older(name: &str) -> Result<PathBuf> {
    find_in(&tools().join("older/bin"), name)
}

pub(crate) fn find_containerd_2(name: &str) -> Result<PathBuf> {
    find_in(&tools().join("containerd-2/bin"), name)
}

fn find_in(folder: &Path, name: &str) -> Result<PathBuf> {
    first_in([folder.to_owned()].into_iter(), name)
        .map_err(|_| Error::MissingProgram { name: folder.join(name).display().to_string() })
}

pub(crate) fn find_cni_plugin(name: &str) -> Result<PathBuf> {
    first_in(env::split_paths(CNI_PATH), name)
        .map_err(|_| Error::MissingProgram { name: format!("{name} (a CNI plugin, in {CNI_PATH})") })
}

fn tools() -> PathBuf {
    env::var_os("TESTBED_TOOLS")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target").join("tools"), PathBuf::from)
}

fn first_in(folders: impl Iterator<Item = PathBuf>, name: &str) -> Result<PathBuf> {
    folders
        .map(|folder| folder.join(name))
        .find(|candidate| candidate.is_file())
        .and_then(|found| std::path::absolute(found).ok())
        .ok_or_else(|| Error::MissingProgram { name: name.to_owned() })
}

/// A command without the caller's environment, whose proxy settings and KUBECONFIG would mislead a cluster.
pub(crate) fn command(name: &str) -> Result<Command> {
    let mut command = Command::new(find_tool(name)?);
    command.env_clear().env("PATH", SYSTEM_PATH);
    Ok(command)
}
