//! Reasons not to touch a node.

use std::collections::BTreeSet;
use std::path::Path;

use crate::manifest::Manifest;
use crate::node::disk::At;
use crate::node::{Error, Node, PathKind, Store};
use crate::protocol::{Outcome, Payload, Refusal};

/// Beyond the revision itself, for the state, the manifests and the new pod's first logs.
const HEADROOM: u64 = 16 << 20;

fn refused(reason: Refusal, message: String) -> Outcome {
    Outcome::Refused { reason, message }
}

/// Whether the manifest directory is ours to change, and would run the pod that we put there.
pub(super) fn manifests(node: &Node, store: &Store) -> Result<Option<Outcome>, Error> {
    if store.is_foreign() {
        return Ok(Some(refused(Refusal::NodeChanged, "the manifest has changed since it was staged".into())));
    }
    Ok(duplicate(node, store)?.map(|message| refused(Refusal::DuplicateManifest, message)))
}

/// The files that define the set's pod. The kubelet reads every file that is not hidden, whatever its extension.
pub(super) fn definitions(node: &Node) -> Result<Vec<String>, Error> {
    let (site, directory) = (node.site, &node.layout.manifests);
    let mut names = node.disk.list(directory).at("list", directory)?;
    names.retain(|name| {
        let read = || node.read_manifest(name).ok().flatten().as_deref().and_then(Manifest::parse);
        !name.starts_with('.') && read().is_some_and(|manifest| manifest.defines(&site.namespace, &site.set))
    });
    Ok(names)
}

/// Describes a second file that defines the pod.
pub(super) fn duplicate(node: &Node, store: &Store) -> Result<Option<String>, Error> {
    let site = node.site;
    Ok(definitions(node)?.into_iter().find(|name| *name != store.file_name()).map(|name| {
        let path = Path::new(&site.paths.manifest_dir).join(name);
        format!(
            "{} also defines pod {}/{}, and the kubelet may prefer it; move it out of that directory",
            path.display(),
            site.namespace,
            site.set
        )
    }))
}

/// A pod whose typed `hostPath` is missing never starts.
pub(super) fn host_paths(node: &Node, manifest: &Manifest) -> Option<Outcome> {
    let ours = Path::new(&node.site.paths.resource_dir).join(&node.site.set);
    manifest.host_paths().find_map(|(path, kind)| {
        if let Ok(inner) = Path::new(path).strip_prefix(&ours) {
            // The revision's own directory is about to be written.
            let volume = inner.strip_prefix("live").ok()?;
            let is_there = node.disk.list(&node.layout.live().join(volume)).is_ok_and(|names| !names.is_empty());
            let message =
                format!("live volume {} is not on the node; it must be in spec.liveVolumes", volume.display());
            return (!is_there).then(|| refused(Refusal::HostPathMissing, message));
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
        Some(refused(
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
            return Ok(Some(refused(Refusal::DiskFull, message)));
        }
    }
    Ok(None)
}

/// Both the new pod and the one to fall back to must be able to start.
pub(super) fn images(
    node: &Node,
    store: &Store,
    manifest: &Manifest,
    payload: &Payload,
) -> Result<Option<Outcome>, Error> {
    let good = store.state.last_good.as_ref().filter(|_| payload.may_fall_back);
    let good = good.and_then(|good| Manifest::parse(good.manifest.as_bytes()));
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
        Some(image) if payload.pulled => {
            Some(refused(Refusal::ImageMissing, format!("image {image} is not on the node, even after a pull")))
        }
        Some(_) => Some(Outcome::NeedsImages(wanted.into_iter().collect())),
    })
}
