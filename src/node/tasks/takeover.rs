//! What to do about a manifest that is not as we left it: someone else's, or ours and edited.

use crate::api::{Adoption, Drift};
use crate::manifest::{Ownership, differences, is_same_but_for_flag_order, surplus};
use crate::node::{Error, Node, Saved, SetFiles, health};
use crate::protocol::{Outcome, Payload, Refusal};
use crate::revision::Rendered;
use crate::text;

/// Makes the current manifest ours if the set allows it, and otherwise returns the refusal. The file is not touched:
/// if it must change, that is an ordinary swap, under the budget.
pub(super) fn consider(
    node: &Node,
    files: &mut SetFiles,
    payload: &Payload,
    rendered: &Rendered,
) -> Result<Option<Outcome>, Error> {
    let site = node.site;
    let path = node.shown_manifest(&files.file_name());
    let refused = |reason: Refusal, message: String| Ok(Some(Outcome::refused(reason, message)));
    // Moving the file out for a while is how people restart such a pod, or restore an etcd. It may come back newer.
    if files.current.is_none() && files.state.record.expects_file() && !payload.takeover.repair {
        return refused(
            Refusal::Drifted,
            format!("{path} has been deleted or moved; put it back, or set spec.drift: Repair"),
        );
    }
    // Whatever the set allows, and also once the file has been taken over.
    if let Some(downgrade) = files.manifest().and_then(|now| now.upgrade_undone_by(&rendered.pod.clone().into())) {
        let reason = if files.has_history() { Refusal::Drifted } else { Refusal::ForeignManifest };
        let fix = "give the set kubeadm's image, or a newer one";
        return refused(reason, format!("kubeadm wrote {path}, and the set would be {downgrade}; {fix}"));
    }
    let Some(current) = files.current.as_ref().filter(|current| current.hash().is_none()) else { return Ok(None) };
    let Some(manifest) = &current.manifest else {
        if files.has_history() && payload.takeover.repair {
            return files.adopt(None, false).map(|()| None);
        }
        return refused(
            Refusal::ForeignManifest,
            format!(
                "{path} was not written by this operator, and cannot be read; `static-pod-operator adopt --from-file` says why"
            ),
        );
    };
    // `adoption` has no say in drift. Left at Replace, it would otherwise undo every later kubeadm upgrade.
    let is_drift = files.has_history() || matches!(current.ownership, Ownership::Edited(_));
    // No set could match a file that has a uid, say. Once the file is ours, adding one is an edit like any other.
    let pods = [&rendered.pod, manifest.as_value()];
    let [ours, theirs] = pods.map(|pod| if is_drift { pod.clone() } else { surplus::as_adopted(pod, &rendered.pod) });
    let differing = differences(&ours, &theirs);
    if is_same_but_for_flag_order(&ours, &theirs) {
        return files.adopt(Some(rendered.hash.clone()), true).map(|()| None);
    }
    if let Some(hash) = files.state.record.undone_to(current) {
        return files.adopt(Some(hash), true).map(|()| None);
    }
    let shown = text::list(differing, "; ", 6);
    let is_merged = payload.takeover.merged.contains(&manifest.fingerprint());
    if is_drift && !is_merged && !payload.takeover.repair {
        let is_downgrade = manifest.downgrade_to(&rendered.pod.clone().into()).is_some();
        let fix = Drift::advice(&site.set, rendered.content.document.is_overlay(), !is_downgrade);
        return refused(
            Refusal::Drifted,
            format!("{path} has been changed on the node, and is left alone; {fix}. {shown}"),
        );
    }
    let is_same_pod = manifest.defines(&site.namespace, &site.set);
    if !is_drift && (payload.takeover.adoption == Adoption::IfIdentical || !is_same_pod) {
        let fix = if is_same_pod {
            format!("import it with `static-pod-operator adopt {}`, or set spec.adoption: Replace", site.set)
        } else {
            "it defines another pod, so give the set another name; moving the file would stop that pod".into()
        };
        return refused(
            Refusal::ForeignManifest,
            format!("{path} was not written by this operator and differs from the set; {fix}. {shown}"),
        );
    }
    // A hand edit that broke the pod is nothing to fall back to. Nor is the release that kubeadm has just replaced.
    let last_good = files.state.record.last_good().and_then(Saved::manifest);
    let is_upgrade = last_good.is_some_and(|good| manifest.upgrade_undone_by(&good).is_some());
    let is_good = !is_drift || is_merged || is_upgrade || health::may_be_serving(node.host, manifest)?;
    files.adopt(None, is_good).map(|()| None)
}
