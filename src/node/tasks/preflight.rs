//! Reasons not to touch a node.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use crate::api::Token;
use crate::api::labels::Role;
use crate::manifest::{LAST_STRICT_KUBELET, Manifest, too_new_for_a_file, traps};
use crate::node::disk::At;
use crate::node::precautions::absent_mounts;
use crate::node::{Error, Layout, Node, PathKind, Saved, SetFiles};
use crate::protocol::{Outcome, Payload, Refusal, Site, Trial};

/// Beyond the revision itself, for the state, the manifests and the new pod's first logs.
const HEADROOM: u64 = 16 << 20;
/// More than the copies of this program for a watchdog and a stand-in take.
const PROGRAM_COPIES: u64 = 64 << 20;
/// Where a kubelet records with whose credentials it has pulled each image, under `KubeletEnsureSecretPulledImages`.
const PULL_RECORDS: &str = "/var/lib/kubelet/image_manager";
const FIRST_KUBELET_TO_RECORD_PULLS: u32 = 35;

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

/// Describes a second file that defines the pod, or for all we can tell may.
pub(super) fn duplicate(node: &Node, files: &SetFiles) -> Result<Option<String>, Error> {
    let (Site { namespace, set, .. }, own) = (node.site, files.file_name());
    Ok(node.read_manifests()?.filter(|(name, _)| *name != own).find_map(|(name, file)| {
        let path = node.shown_manifest(&name);
        match &file.manifest {
            Some(manifest) => manifest.defines(namespace, set).then(|| {
                format!("{path} also defines pod {namespace}/{set}, and the kubelet may prefer it; move it out of that directory")
            }),
            None => file.may_name(set).then(|| {
                format!("{path} cannot be read, and may define pod {set}; `static-pod-operator adopt --from-file` says why")
            }),
        }
    }))
}

/// A pod that runs from no file that we can see must not get a twin.
pub(super) fn hidden_source(node: &Node, files: &SetFiles) -> Result<Option<Outcome>, Error> {
    let is_hidden = files.current.is_none()
        && !files.has_history()
        && node.host.sandboxes()?.iter().any(|pod| pod.is_running() && pod.token.is_none());
    let Site { namespace, set, paths, .. } = node.site;
    let message = format!(
        "the kubelet runs pod {namespace}/{set}, but from no file that can be read in {}; check its staticPodPath",
        paths.manifest_dir
    );
    Ok(is_hidden.then(|| Outcome::refused(Refusal::ForeignManifest, message)))
}

/// Whether the node can take the pod, as far as that shows without the kubelet. `is_tried` says that its mounts have
/// been found right before, on this node or others.
pub(super) fn fitness(node: &Node, files: &SetFiles, manifest: &Manifest, is_tried: bool) -> Option<Outcome> {
    long_name(node)
        .or_else(|| new_trap(files, manifest))
        .or_else(|| host_paths(node, manifest))
        .or_else(|| missing_file(node, files, manifest, is_tried))
}

/// The kubelet keeps a static pod's logs in `<namespace>_<name>-<node>_<uid>`, and starts no pod if that is too long for
/// a file's name. Of the set's pods, the watchdog has the longest.
fn long_name(node: &Node) -> Option<Outcome> {
    const LONGEST_FILE_NAME: usize = 255;
    const UID: usize = 32;
    let (Site { namespace, node: name, .. }, token) = (node.site, "0".repeat(Token::LENGTH).into());
    let rest = format!("{namespace}_{}-_", node.layout.helper(Role::Watchdog, &token)).len() + UID;
    let (length, most) = (name.as_str().len(), LONGEST_FILE_NAME.saturating_sub(rest));
    let message = format!(
        "the node's name has {length} characters, and the kubelet can run this set's static pods only up to {most}; \
         join the node under a shorter name"
    );
    (length > most).then(|| Outcome::refused(Refusal::NotAdmissible, message))
}

/// The controller has not seen the pod that an overlay makes, nor judged a revision that is older than its rules. What
/// the running pod has too is no reason to keep that one.
fn new_trap(files: &SetFiles, manifest: &Manifest) -> Option<Outcome> {
    let now = files.manifest().cloned().or_else(|| files.state.record.last_good()?.manifest());
    let present = now.map(|now| traps(now.as_value())).unwrap_or_default();
    let trap = traps(manifest.as_value()).into_iter().find(|trap| !present.contains(trap))?;
    Some(Outcome::refused(Refusal::NotAdmissible, trap.to_string()))
}

/// For an untyped `hostPath` or a `subPath` that is missing, a container gets a new directory. That suits one for data,
/// but is never what was meant by a file's name, or by a change that adds something to read.
fn missing_file(node: &Node, files: &SetFiles, manifest: &Manifest, is_tried: bool) -> Option<Outcome> {
    let is_file = |path: &Path| {
        let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
        (extension.len() > 1 && extension.starts_with(|first: char| first.is_ascii_alphabetic()))
            || path.file_name().is_some_and(|name| name == "kubeconfig")
    };
    let is_new =
        |path: &str| files.manifest().map_or(!is_tried, |now| now.unchecked_mounts().all(|(other, _)| other != path));
    let (path, _) =
        absent_mounts(node, manifest).find(|(path, reads)| is_file(Path::new(path)) || (*reads && is_new(path)))?;
    let message = format!(
        "hostPath {path} does not exist, and the pod would get an empty directory; create it. If a directory is meant, \
         a volume of type DirectoryOrCreate with that whole path makes it"
    );
    Some(Outcome::refused(Refusal::HostPathMissing, message))
}

/// A pod whose typed `hostPath` is missing never starts.
fn host_paths(node: &Node, manifest: &Manifest) -> Option<Outcome> {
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
    let bytes = bytes + if node.site.pull_secrets.is_empty() { 0 } else { PROGRAM_COPIES };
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

/// Whether the kubelet has slots for a commit, its watchdog and the pod, beside the pods that stay, or beside all. For
/// the last two it would evict another pod.
pub(super) fn has_slots(node: &Node, most_pods: Option<usize>, is_now: bool) -> Result<bool, Error> {
    Ok(spare_slots(node, most_pods, is_now)?.is_some())
}

/// How many are left then.
pub(super) fn spare_slots(node: &Node, most_pods: Option<usize>, is_now: bool) -> Result<Option<usize>, Error> {
    let Some(most) = most_pods else { return Ok(Some(usize::MAX)) };
    let takes_room = |role: &Option<Role>| match role {
        Some(Role::Commit | Role::Check) => false,
        Some(Role::Stage | Role::Pull | Role::Guard | Role::Audit) => is_now,
        _ => true,
    };
    Ok(most.checked_sub(node.host.neighbours()?.iter().filter(|role| takes_room(role)).count() + 3))
}

pub(super) fn no_slots() -> Outcome {
    Outcome::refused(Refusal::NoPodSlot, Refusal::NO_SLOT)
}

/// The images that the node lacks, of the new pod and of the one to fall back to.
pub(super) fn missing_images(node: &Node, new: &Manifest, good: Option<&Saved>) -> Result<BTreeSet<String>, Error> {
    let (good, mut missing) = (good.and_then(Saved::manifest), BTreeSet::new());
    for (image, _) in new.images().chain(good.iter().flat_map(Manifest::images)) {
        if node.host.image_id(image)?.is_none() {
            missing.insert(image.to_owned());
        }
    }
    Ok(missing)
}

/// Whether the kubelet would read the file, and what it must do first: pull images, and say whether it would admit the pod.
pub(super) fn kubelets_part(
    node: &Node,
    files: &SetFiles,
    manifest: &Manifest,
    payload: &Payload,
) -> Result<Option<Outcome>, Error> {
    // No trial could ask this: the API server takes no such pod with our containers in it.
    if manifest.as_value()["spec"]["os"]["name"].as_str().is_some_and(|os| os != "linux") {
        let message = "the kubelet would refuse the new pod (PodOSNotSupported); make spec.os.name linux, or remove it";
        return Ok(Some(Outcome::refused(Refusal::NotAdmissible, message)));
    }
    let is_strict = payload.kubelet_minor.is_some_and(|minor| minor <= LAST_STRICT_KUBELET);
    if let Some(fault) = too_new_for_a_file(manifest.as_value()).first().filter(|_| is_strict) {
        return Ok(Some(Outcome::refused(Refusal::NotAdmissible, fault.to_string())));
    }
    let mut images = missing_images(node, manifest, files.state.record.last_good().filter(|_| payload.may_fall_back))?;
    if payload.pulled {
        let message = |image: &String| format!("image {image} is not on the node, even after a pull");
        return Ok(images.first().map(|image| Outcome::refused(Refusal::ImageMissing, message(image))));
    }
    // Not the fallback's: that would stop an administrator from moving away from a registry that has gone.
    images.extend(manifest.images().filter(|(_, always)| *always).map(|(image, _)| image.to_owned()));
    // Content from the node's own disk has run there, and may be what brings an API server's key back.
    let mut trial = Trial::of(manifest, files.manifest()).filter(|_| !payload.local);
    let is_guarded = guards_images(node, payload);
    let is_proven =
        |image: &str| payload.local || files.manifest().iter().flat_map(|now| now.images()).any(|it| it.0 == image);
    images.extend(manifest.images().filter(|(image, _)| is_guarded && !is_proven(image)).map(|it| it.0.to_owned()));
    // Then an image that a pull secret has brought to the node is of no use to the static pod.
    if !images.is_empty() && (is_guarded || manifest.images().any(|(_, always)| always)) {
        trial = Some(trial.unwrap_or_default().without_secrets());
    }
    let images: Vec<String> = images.into_iter().collect();
    Ok(match trial {
        Some(trial) => Some(Outcome::NeedsTrial { images, trial: trial.into() }),
        None => (!images.is_empty()).then_some(Outcome::NeedsImages(images)),
    })
}

/// Whether the kubelet may keep a pod from an image that the node has, because it came with another's pull secret.
fn guards_images(node: &Node, payload: &Payload) -> bool {
    payload.kubelet_minor >= Some(FIRST_KUBELET_TO_RECORD_PULLS)
        || !node.host.list_directory(PULL_RECORDS, 1).is_empty()
}
