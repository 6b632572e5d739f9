//! Provision: lay a revision out for a node that no operator can reach yet.

use super::sync;
use crate::api::ContentHash;
use crate::manifest::Manifest;
use crate::node::directories::Directories;
use crate::node::disk::At;
use crate::node::{Disk, Error, Layout};
use crate::revision::{Content, Rendered};

/// In place of the token that staging would have minted.
const TOKEN: &str = "provisioned";

/// Writes what a commit would have left, less the node's state. The manifest is sealed, so that staging takes it for
/// the set's own: with equal content nothing restarts, and with other content it is the pod to fall back to.
///
/// Returns false, and writes nothing, if another manifest is in the way.
pub fn provision(
    disk: &dyn Disk,
    layout: &Layout,
    rendered: &Rendered,
    live: &Content,
    shared: Option<&ContentHash>,
) -> Result<bool, Error> {
    let (path, manifest) = (layout.manifest(), Manifest::from(rendered.pod.clone()).sealed(&TOKEN.into()));
    if disk.read(&path).at("read", &path)?.is_some_and(|present| present != manifest.as_bytes()) {
        return Ok(false);
    }
    provision_files(disk, layout, rendered, live, shared)?;
    // Last, in case a kubelet is watching.
    disk.replace(&path, manifest.as_bytes())?;
    Ok(true)
}

/// All but the manifest. `shared` names the copy that one of kubeadm's would mount.
pub fn provision_files(
    disk: &dyn Disk,
    layout: &Layout,
    rendered: &Rendered,
    live: &Content,
    shared: Option<&ContentHash>,
) -> Result<(), Error> {
    let directories = Directories { disk, layout };
    directories.write(rendered)?;
    shared.map_or(Ok(()), |name| directories.write(&rendered.shared_as(name.clone())))?;
    sync::write_volumes(disk, layout, live)
}
