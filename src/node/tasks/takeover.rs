//! What to do about a manifest that is not as we left it: someone else's, or ours and edited.

use std::path::Path;

use crate::api::{Adoption, ContentHash};
use crate::manifest::differences;
use crate::node::state::Good;
use crate::node::{Error, Node, Store, health};
use crate::protocol::{Outcome, Payload, Refusal};
use crate::revision::Rendered;
use crate::text;

/// Makes the live manifest ours if the set allows it, and otherwise returns the refusal. The file is not touched:
/// if it must change, that is an ordinary swap, under the budget.
pub(super) fn consider(
    node: &Node,
    store: &mut Store,
    payload: &Payload,
    rendered: &Rendered,
) -> Result<Option<Outcome>, Error> {
    let site = node.site;
    let path = Path::new(&site.paths.manifest_dir).join(store.file_name()).display().to_string();
    let refused = |reason: Refusal, message: String| Ok(Some(Outcome::Refused { reason, message }));
    // Moving the file out for a while is how people restart such a pod, or restore an etcd. It may come back newer.
    if store.live.is_none() && store.state.original.is_some() && !payload.takeover.repair {
        return refused(
            Refusal::Drifted,
            format!("{path} has been deleted or moved; put it back, or set spec.drift: Repair"),
        );
    }
    let Some(live) = store.live.as_ref().filter(|live| live.hash.is_none()) else { return Ok(None) };
    let Some(manifest) = &live.manifest else {
        if store.has_history() && payload.takeover.repair {
            return accept(store, None, false).map(|()| None);
        }
        return refused(
            Refusal::ForeignManifest,
            format!("{path} was not written by this operator, and is not a manifest; move it out of that directory"),
        );
    };
    let differing = differences(&rendered.pod, manifest.as_value());
    if differing.is_empty() {
        return accept(store, Some(rendered.hash.clone()), true).map(|()| None);
    }
    let shown = text::list(differing, "; ", 6);
    let is_merged = payload.takeover.merged.contains(&manifest.fingerprint());
    // `adoption` has no say here. Left at Replace, it would otherwise undo every later kubeadm upgrade.
    let is_drift = store.has_history() || manifest.hash(&site.set).is_some();
    if is_drift && !is_merged && !payload.takeover.repair {
        let fix = format!(
            "keep the change with `static-pod-operator adopt --merge {}`, or undo it with spec.drift: Repair",
            site.set
        );
        return refused(
            Refusal::Drifted,
            format!("{path} has been changed on the node, and is left alone; {fix}. {shown}"),
        );
    }
    if !is_drift
        && (payload.takeover.adoption == Adoption::IfIdentical || !manifest.defines(&site.namespace, &site.set))
    {
        let fix = if manifest.defines(&site.namespace, &site.set) {
            format!("import it with `static-pod-operator adopt {}`, or set spec.adoption: Replace", site.set)
        } else {
            "it defines another pod, so move it or give the set another name".into()
        };
        return refused(
            Refusal::ForeignManifest,
            format!("{path} was not written by this operator and differs from the set; {fix}. {shown}"),
        );
    }
    // A hand edit that broke the pod is nothing to fall back to.
    let is_good = !is_drift || is_merged || health::may_be_serving(node.host, manifest)?;
    accept(store, None, is_good).map(|()| None)
}

/// Treats the live file as holding `hash`, or else as content of its own that the next swap will replace.
pub(super) fn accept(store: &mut Store, hash: Option<ContentHash>, is_good: bool) -> Result<(), Error> {
    let Some(live) = &store.live else { return Ok(()) };
    let good =
        Good { hash: hash.unwrap_or_else(|| ContentHash::of(live.text.as_bytes())), manifest: live.text.clone() };
    if live.manifest.as_ref().is_some_and(|manifest| manifest.token().is_none()) {
        store.state.original = Some(live.text.clone());
    }
    if is_good {
        store.state.previous_good = store.state.last_good.replace(good.clone());
    }
    store.state.accepted = Some(good);
    store.reread()
}
