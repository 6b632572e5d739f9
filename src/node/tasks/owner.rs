//! Living with the manifest's owner: whoever writes the file under an overlay, or kubeadm under a template.
//!
//! What the owner writes is no drift. It becomes the node's base, and the set's changes are made in it again.

use std::path::Path;

use serde_json::Value;

use crate::api::{Adoption, ContentHash};
use crate::kubeadm::{self, Component, Receipt};
use crate::manifest::merge::transplant;
use crate::manifest::{Kinship, Manifest, Ownership, container, flags, has_same_effect, kinship, unmarked};
use crate::node::{Error, Layout, Lineage, Node, Saved, SetFiles, health, keys};
use crate::protocol::{Outcome, Payload, Refusal};
use crate::revision::{Document, Rendered};

/// What a manifest is that is not as the set left it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    /// The owner has written it anew.
    Rewritten,
    /// An edit that leaves the overlay's own lines alone, and that works.
    Amended,
    /// An edit has taken the API server's key away. It cannot read Secrets, and would store new ones in the clear.
    Keyless,
    /// Any other edit, which is for `spec.drift` to decide on.
    Drift,
}

/// The component that kubeadm would take this manifest for.
fn component_of(node: &Node, manifest: &Manifest) -> Option<Component> {
    Component::named(&node.site.namespace, &node.site.set).filter(|component| component.labels(manifest.as_value()))
}

/// kubeadm waits on the files that it has written, and moves the old ones back if it fails.
pub(super) fn kubeadm_at_work(node: &Node, pod: &Manifest) -> Option<Outcome> {
    let is_at_work = component_of(node, pod).is_some() && node.host.is_kubeadm_running();
    is_at_work.then(at_work)
}

pub(super) fn at_work() -> Outcome {
    Outcome::refused(Refusal::KubeadmAtWork, "waits for kubeadm to finish")
}

/// For a foreign file.
pub(super) fn classify(node: &Node, files: &SetFiles, is_overlay: bool) -> Result<Change, Error> {
    let site = node.site;
    let Some(now) = files.manifest().filter(|now| now.defines(&site.namespace, &site.set)) else {
        return Ok(Change::Drift);
    };
    let (before, component) = (files.state.record.baseline().and_then(Saved::manifest), component_of(node, now));
    let receipt = |pod: &Manifest| Receipt::in_pod(pod.as_value(), component?);
    // An editor keeps our marks, and kubeadm's receipt.
    let is_anew = now.token().is_none()
        && before.as_ref().map_or(receipt(now).is_some() || files.has_history(), |before| {
            before.token().is_some()
                || receipt(before) != receipt(now)
                || now.downgrade_to(before).is_some()
                || component.is_some_and(|it| kubeadm::has_only_rejoined(before.as_value(), now.as_value(), it))
        });
    if !is_overlay {
        return Ok(match component {
            Some(_) if is_anew => Change::Rewritten,
            _ if is_keyless(node, files) && before.is_some_and(|it| now.downgrade_to(&it).is_none()) => Change::Keyless,
            _ => Change::Drift,
        });
    }
    // A file that has neither gives no sign of who has changed it.
    let hash = match (files.ownership(), files.state.record.baseline()) {
        (Some(Ownership::Edited(hash)), Some(_)) => hash,
        (_, Some(baseline)) if !is_anew && receipt(now).is_some() => &baseline.hash,
        _ => return Ok(Change::Rewritten),
    };
    Ok(match has_overlay(node, files, hash, now)? {
        true if health::may_be_serving(node.host, now)? => Change::Amended,
        false if is_keyless(node, files) => Change::Keyless,
        _ => Change::Drift,
    })
}

/// Whether the manifest is an API server's that lacks the key which the one before it had.
fn is_keyless(node: &Node, files: &SetFiles) -> bool {
    let has_key =
        |pod: &Manifest| flags::read(container::main(pod.as_value(), &node.site.set)).contains_key(keys::FLAG);
    files.manifest().is_some_and(|now| component_of(node, now) == Some(Component::ApiServer) && !has_key(now))
        && files.state.record.baseline().and_then(Saved::manifest).is_some_and(|before| has_key(&before))
}

/// Whether the overlay of this hash would change nothing in the manifest.
fn has_overlay(node: &Node, files: &SetFiles, hash: &ContentHash, manifest: &Manifest) -> Result<bool, Error> {
    let pod = unmarked(&as_ours(node, files, manifest, hash));
    let is_kept =
        |document: Document| document.pod(Some(&pod), &node.site.paths).is_ok_and(|it| has_same_effect(&it, &pod));
    Ok(files.directories().document_of(hash)?.is_some_and(is_kept))
}

/// Takes in what the owner has written, and gives `rendered` the pod that this node is to run. Returns the outcome if
/// there is none.
pub(super) fn settle(
    node: &Node,
    files: &mut SetFiles,
    payload: &Payload,
    rendered: &mut Rendered,
) -> Result<Option<Outcome>, Error> {
    let (document, path) = (&rendered.content.document, node.shown_manifest(&files.file_name()));
    let (is_overlay, component) = (document.is_overlay(), document.component());
    if !is_overlay && component.is_none() {
        files.state.lineage.overlaid = false;
        return Ok(None);
    }
    if component.is_some() && node.host.is_kubeadm_running() {
        return Ok(Some(at_work()));
    }
    let unfit = |message: String| Ok(Some(Outcome::refused(Refusal::OverlayUnfit, message)));
    let change = change(node, files, payload, rendered)?;
    let lineage = lineage(files, rendered, change);
    if is_overlay && lineage.base().is_none() {
        let site = node.site;
        return unfit(format!(
            "no file in {} defines pod {}/{}, so the overlay has nothing to change; check the set's name, \
             spec.overlay.namespace and spec.nodeSelector",
            site.paths.manifest_dir, site.namespace, site.set
        ));
    }
    let mut pod = match lineage.pod(document, &node.site.paths) {
        Ok(pod) if pod.to_string().contains(kubeadm::UNSET) => {
            return unfit(
                "a variable of the template has no value for this node; add one to spec.vars or an override".into(),
            );
        }
        Ok(pod) => pod,
        Err(problem) => return unfit(format!("the overlay does not fit {path}: {problem}")),
    };
    if let Some(base) = lineage.base().filter(|_| is_overlay) {
        let has_run = files.directories().hashes()?.contains(&rendered.hash);
        let running = files.manifest().filter(|_| !files.state.lineage.overlaid);
        if let Some(problem) = keep_version(&mut pod, base, running, has_run, &node.site.set) {
            return unfit(problem);
        }
    }
    files.state.lineage = lineage;
    rendered.pod = pod;
    if change.is_some_and(|change| change != Change::Drift) {
        take_over(node, files, rendered)?;
    }
    Ok(None)
}

/// What a foreign file is to the set as it is now.
fn change(node: &Node, files: &SetFiles, payload: &Payload, rendered: &Rendered) -> Result<Option<Change>, Error> {
    if !files.is_foreign() {
        return Ok(None);
    }
    let is_ahead = || files.manifest().is_some_and(|now| now.upgrade_undone_by(&rendered.pod.clone().into()).is_some());
    Ok(Some(match classify(node, files, rendered.content.document.is_overlay())? {
        Change::Amended if payload.takeover.repair => Change::Drift,
        Change::Drift if !files.has_history() && payload.takeover.adoption == Adoption::Replace && is_ahead() => {
            Change::Rewritten
        }
        change => change,
    }))
}

/// The node's lineage once it has taken in the file that is there.
fn lineage(files: &SetFiles, rendered: &Rendered, change: Option<Change>) -> Lineage {
    let (document, record) = (&rendered.content.document, &files.state.record);
    let mut lineage = files.state.lineage.clone();
    lineage.overlaid = document.is_overlay();
    let owners = |manifest: &Manifest, earlier: Option<&Value>| document.owners_part(manifest.as_value(), earlier);
    let original = record.other_owners_text().and_then(|text| Manifest::parse(text.as_bytes()));
    let original = original.map(|manifest| owners(&manifest, None));
    let Some(now) = files.manifest().filter(|now| now.defines(&document.namespace, &document.name)) else {
        return lineage;
    };
    if matches!(files.ownership(), Some(Ownership::Sealed(_))) {
        lineage.resume(now);
    }
    // The set was a template until now, or the node's state has been lost.
    if lineage.overlaid && lineage.base().is_none() && change != Some(Change::Rewritten) {
        lineage.add(original.clone().unwrap_or_else(|| owners(now, None)));
    }
    let followed = document.component().filter(|_| !lineage.overlaid);
    if followed.is_some() {
        lineage.anchor();
    }
    match (change, followed) {
        // It had followed kubeadm before the node's state went, as it does in an ejection.
        (None, Some(component)) if lineage.base().is_none() && now.base().is_some() => {
            lineage.follow(owners(now, None), &rendered.pod, None, component);
        }
        (Some(Change::Rewritten), None) => lineage.add(owners(now, lineage.base())),
        (Some(Change::Rewritten), Some(component)) => {
            let base = owners(now, lineage.base().or(original.as_ref()));
            lineage.follow(base, &rendered.pod, original, component);
        }
        (Some(Change::Amended | Change::Keyless), None) => {
            if let Some((before, base)) = record.baseline().and_then(Saved::manifest).zip(lineage.base()) {
                lineage.add(transplant(&unmarked(before.as_value()), &unmarked(now.as_value()), base));
            }
        }
        _ => {}
    }
    lineage
}

/// Keeps an overlay from bringing an older image than kubeadm's, or than the template that it takes the place of. An
/// image in its patch that kubeadm has overtaken since it first ran gives way.
fn keep_version(pod: &mut Value, base: &Value, running: Option<&Manifest>, has_run: bool, set: &str) -> Option<String> {
    let (owners, image) = (Manifest::from(base.clone()), &container::main(base, set)["image"]);
    if let Some(main) = container::main_mut(pod, set).filter(|_| has_run && owners.is_kubeadms())
        && kinship(main["image"].as_str()?, image.as_str()?) == Kinship::Older
    {
        main["image"] = image.clone();
    }
    let pod = Manifest::from(pod.clone());
    if let Some(downgrade) = owners.upgrade_undone_by(&pod) {
        return Some(format!("the overlay would be {downgrade}, which kubeadm wrote; take the image out of its patch"));
    }
    let downgrade = running.filter(|running| running.token().is_some())?.downgrade_to(&pod)?;
    Some(format!("the owner's manifest is older than the pod, so this would be {downgrade}; give the image in patch"))
}

/// If the file already has all of the set's changes, it stays, and nothing restarts.
fn take_over(node: &Node, files: &mut SetFiles, rendered: &Rendered) -> Result<(), Error> {
    let Some(now) = files.manifest() else { return Ok(()) };
    let is_whole = has_same_effect(&rendered.pod, &as_ours(node, files, now, &rendered.hash));
    // The release that kubeadm has just replaced is nothing to fall back to, whatever state the new one is in.
    let last_good = files.state.record.last_good().and_then(Saved::manifest);
    let has_lost_key = !is_whole && is_keyless(node, files);
    let is_good = match last_good {
        Some(good) if now.downgrade_to(&good).is_some() => true,
        Some(_) => !has_lost_key && health::may_be_serving(node.host, now)?,
        None => true,
    };
    if has_lost_key {
        files.keep_copy()?;
    }
    files.adopt(is_whole.then(|| rendered.hash.clone()), is_good)
}

/// A manifest that kubeadm made from a set's entries, put as the set itself would put it.
fn as_ours(node: &Node, files: &SetFiles, manifest: &Manifest, hash: &ContentHash) -> Value {
    let Some(component) = component_of(node, manifest) else { return manifest.as_value().clone() };
    let ip = node.site.node_ip.map(|ip| ip.to_string()).unwrap_or_default();
    let mut pod = kubeadm::spell_out(manifest.as_value(), component, node.site.node.as_str(), &ip);
    let (layout, shared) = (Layout::on_node(node.site), files.state.shared.get(hash));
    let paths =
        container::items_mut(&mut pod["spec"], "volumes").filter_map(|volume| volume.pointer_mut("/hostPath/path"));
    for path in paths {
        let inner = path
            .as_str()
            .zip(shared)
            .and_then(|(path, shared)| Path::new(path).strip_prefix(layout.directory(shared)).ok());
        if let Some(inner) = inner {
            *path = layout.directory(hash).join(inner).display().to_string().into();
        }
    }
    pod
}
