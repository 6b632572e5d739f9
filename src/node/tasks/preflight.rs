//! Reasons not to touch a node.

use std::collections::BTreeSet;
use std::path::Path;

use crate::manifest::Manifest;
use crate::node::disk::At;
use crate::node::{Error, Layout, Node, PathKind, Saved, SetFiles};
use crate::protocol::{Outcome, Payload, Refusal};

/// Beyond the revision itself, for the state, the manifests and the new pod's first logs.
const HEADROOM: u64 = 16 << 20;

/// What was decided at staging no longer holds.
pub(super) fn changed() -> Outcome {
    Outcome::refused(Refusal::NodeChanged, "the manifest has changed since it was staged")
}

/// Whether the manifest directory is ours to change, and would run the pod that we put there.
pub(super) fn manifests(node: &Node, files: &SetFiles) -> Result<Option<Outcome>, Error> {
    if files.is_foreign() {
        return Ok(Some(changed()));
    }
    Ok(duplicate(node, files)?.map(|message| Outcome::refused(Refusal::DuplicateManifest, message)))
}

/// The names of the files that define the set's pod.
pub(super) fn definitions(node: &Node) -> Result<Vec<String>, Error> {
    let defines = |manifest: Manifest| manifest.defines(&node.site.namespace, &node.site.set);
    Ok(node.read_manifests()?.filter_map(|(name, file)| file.manifest.is_some_and(defines).then_some(name)).collect())
}

/// Describes a second file that defines the pod.
pub(super) fn duplicate(node: &Node, files: &SetFiles) -> Result<Option<String>, Error> {
    let site = node.site;
    Ok(definitions(node)?.into_iter().find(|name| *name != files.file_name()).map(|name| {
        format!(
            "{} also defines pod {}/{}, and the kubelet may prefer it; move it out of that directory",
            node.shown_manifest(&name),
            site.namespace,
            site.set
        )
    }))
}

/// A pod whose typed `hostPath` is missing never starts.
pub(super) fn host_paths(node: &Node, manifest: &Manifest) -> Option<Outcome> {
    let ours = Layout::on_node(node.site).home();
    manifest.host_paths().find_map(|(path, kind)| {
        if let Ok(inner) = Path::new(path).strip_prefix(&ours) {
            // The revision's own directory is about to be written.
            let volume = inner.strip_prefix("live").ok()?;
            let is_there = node.disk.list(&node.layout.live().join(volume)).is_ok_and(|names| !names.is_empty());
            let message =
                format!("live volume {} is not on the node; it must be in spec.liveVolumes", volume.display());
            return (!is_there).then(|| Outcome::refused(Refusal::HostPathMissing, message));
        }
        let wanted = match kind.trim_end_matches("OrCreate") {
            "Directory" => PathKind::Directory,
            "File" => PathKind::File,
            "Socket" => PathKind::Socket,
            "CharDevice" => PathKind::CharDevice,
            "BlockDevice" => PathKind::BlockDevice,
            _ => return None,
        };
        let has_parent =
            || Path::new(path).parent().and_then(Path::to_str).and_then(|parent| node.host.path_kind(parent)).is_some();
        let problem = match node.host.path_kind(path) {
            Some(found) if found == wanted => return None,
            None if kind == "DirectoryOrCreate" || (kind == "FileOrCreate" && has_parent()) => return None,
            Some(found) => format!("is of type {found:?}"),
            None => "does not exist".into(),
        };
        Some(Outcome::refused(
            Refusal::HostPathMissing,
            format!("hostPath {path} of type {kind} {problem}; create it, or correct the volume"),
        ))
    })
}

pub(super) fn space(node: &Node, bytes: u64) -> Result<Option<Outcome>, Error> {
    let (layout, paths) = (&node.layout, &node.site.paths);
    for (directory, on_node) in [(&layout.resources, &paths.resource_dir), (&layout.manifests, &paths.manifest_dir)] {
        let (free, needed) = (node.disk.free_bytes(directory).at("measure", directory)?, bytes + HEADROOM);
        if free < needed {
            let message =
                format!("{on_node} has {} KiB free and needs {} KiB; free some space", free >> 10, needed >> 10);
            return Ok(Some(Outcome::refused(Refusal::DiskFull, message)));
        }
    }
    Ok(None)
}

/// Both the new pod and the one to fall back to must be able to start.
pub(super) fn images(
    node: &Node,
    files: &SetFiles,
    manifest: &Manifest,
    payload: &Payload,
) -> Result<Option<Outcome>, Error> {
    let good = files.state.record.last_good().filter(|_| payload.may_fall_back).and_then(Saved::manifest);
    // The fallback's images need only be present. Asking the registry for them too would stop an administrator
    // from moving away from a registry that has gone.
    let fallback = good.iter().flat_map(Manifest::images).map(|(image, _)| (image, false));
    let mut wanted = BTreeSet::new();
    for (image, always) in manifest.images().chain(fallback) {
        if (always && !payload.pulled) || !node.host.has_image(image)? {
            wanted.insert(image.to_owned());
        }
    }
    Ok(match wanted.first() {
        None => None,
        Some(image) if payload.pulled => Some(Outcome::refused(
            Refusal::ImageMissing,
            format!("image {image} is not on the node, even after a pull"),
        )),
        Some(_) => Some(Outcome::NeedsImages(wanted.into_iter().collect())),
    })
}
