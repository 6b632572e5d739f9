//! What is worked out before a swap, while the old pod still runs, so that it can be undone without a trace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{Error, Layout, Node, Saved, SetFiles, keys};
use crate::manifest::{Manifest, Ownership, repository};
use crate::protocol::pod;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Precautions {
    /// What stands in for the last good manifest, if that would need a registry, or get another image or key than it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) way_back: Option<Saved>,
    /// The images that only the way back needs, and that the kubelet could therefore collect during the swap.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) images: Vec<String>,
    /// The directories that mounting the new pod's volumes will make, each as an existing one and the rest.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    made: BTreeSet<(String, PathBuf)>,
}

impl Precautions {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn take(node: &Node, files: &SetFiles, new: &Manifest, may_fall_back: bool) -> Result<Self, Error> {
        let good = files.state.record.last_good().filter(|_| may_fall_back);
        let Some((good, manifest)) = good.zip(good.and_then(Saved::manifest)) else { return Ok(Self::default()) };
        let moved = moved_images(node, &manifest)?;
        let local = manifest.without_registry(|container| Some(moved.iter().find(|it| it.0 == container)?.1.clone()));
        let local = keys::faithful(node, files, local, new)?;
        let images: BTreeSet<&str> = local.images().map(|(image, _)| image).collect();
        let images = images.into_iter().filter(|kept| new.images().all(|(image, _)| image != *kept)).map(String::from);
        let text = || match (manifest.ownership(&node.site.set), manifest.token()) {
            (Ownership::Sealed(_), Some(token)) => local.clone().sealed(&token),
            _ => format!("{:#}\n", local.as_value()),
        };
        let split = |(path, _): (String, bool)| {
            let parent =
                Path::new(&path).ancestors().filter_map(Path::to_str).find(|it| node.host.path_kind(it).is_some())?;
            Some((parent.to_owned(), Path::new(&path).strip_prefix(parent).ok()?.to_owned()))
        };
        Ok(Self {
            way_back: (local != manifest).then(|| Saved { hash: good.hash.clone(), text: text() }),
            images: images.collect(),
            made: absent_mounts(node, new).filter_map(split).collect(),
        })
    }

    /// The directories in which the watchdog must be able to write.
    pub(super) fn parents(&self) -> Vec<&str> {
        self.made.iter().map(|(parent, _)| parent.as_str()).collect()
    }

    /// Takes away the directories that were made for the failed pod, unless it has put something there. One of them may
    /// be in the place of the file whose absence was the fault.
    pub(super) fn clear_up(&self, node: &Node) {
        for (index, (_, rest)) in self.made.iter().enumerate() {
            let parent = Path::new(pod::PARENTS).join(index.to_string());
            let mut made = rest.ancestors().filter(|inner| !inner.as_os_str().is_empty());
            if let Err(error) = made.try_for_each(|inner| node.disk.remove_if_empty(&parent.join(inner))) {
                warn!(%error, "a directory of the failed pod stays");
            }
        }
    }
}

/// The paths that a pod mounts unchecked and that the node lacks, and whether each mount is read-only.
pub(super) fn absent_mounts(node: &Node, manifest: &Manifest) -> impl Iterator<Item = (String, bool)> {
    let ours = Layout::on_node(node.site).home();
    let is_absent = move |path: &str| !Path::new(path).starts_with(&ours) && node.host.path_kind(path).is_none();
    manifest.unchecked_mounts().filter(move |(path, _)| is_absent(path))
}

/// Each container whose tag no longer leads to the image that it runs, as after a pull of `latest`, with that image.
fn moved_images(node: &Node, manifest: &Manifest) -> Result<Vec<(String, String)>, Error> {
    let sandboxes = node.host.sandboxes()?;
    let own = sandboxes.iter().filter(|pod| pod.ready && pod.token == manifest.token()).flat_map(|pod| &pod.containers);
    let mut moved = Vec::new();
    for written in manifest.containers() {
        let Some(container) = own.clone().rfind(|it| written["name"] == *it.name && !it.image.is_empty()) else {
            continue;
        };
        let named = written["image"].as_str().unwrap_or_default();
        let Some((tagged, running)) = node.host.image_id(named)?.zip(node.host.image_id(&container.image)?) else {
            continue;
        };
        if tagged != running {
            moved.push((container.name.clone(), exact_name(node, named, &container.image, &running)?));
        }
    }
    Ok(moved)
}

/// A name for the image `id`, which the runtime calls `listed`. A kubelet that records its pulls gives it to a pod only
/// under the repository that it was pulled from, spelt as it was in `named`.
fn exact_name(node: &Node, named: &str, listed: &str, id: &str) -> Result<String, Error> {
    for name in node.host.image_digests(listed)?.iter().map(|digest| format!("{}@{digest}", repository(named))) {
        if node.host.image_id(&name)?.as_deref() == Some(id) {
            return Ok(name);
        }
    }
    // The kubelet takes no bare id for an image's name.
    Ok(if listed.contains(':') { listed.into() } else { format!("sha256:{listed}") })
}
