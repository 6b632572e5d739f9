//! A node that runs a revision which the API server has lost, because etcd was restored from an earlier snapshot.
//!
//! What the set then asks for is nobody's wish, and may lack a key that data now needs. So the node stays as it is until
//! someone makes a revision after the restore: by editing the spec, if the spec is what was lost.

use crate::api::{ContentHash, Edit, Revision};
use crate::node::{Node, SetFiles};
use crate::protocol::Payload;

fn describe(node: &Node, revision: Revision) -> String {
    format!(
        "it runs revision {revision}, which is newer than the API server knows, as after a restore of etcd, and is left \
         alone; apply its files and then the set as they last were, or go back with `static-pod-operator restart {}`",
        node.site.set
    )
}

/// Says why an order comes from an older history than the node's pod. Numbers alone would refuse a later edit, and
/// times alone would trust the clocks of two API servers to agree.
pub(super) fn of_order(node: &Node, files: &SetFiles, payload: &Payload) -> Option<String> {
    let (swap, latest) = (files.state.swap.as_ref()?, payload.latest?);
    let running = files.current_hash().or(files.state.record.last_good().map(|good| &good.hash))?;
    let revision = *files.state.directories.get(running).filter(|_| *running != payload.target.hash)?;
    let (known, is_same_set) = (swap.as_of?, swap.set_uid == node.site.set_uid);
    // A Secret that renews itself makes a revision too, from the restored spec.
    let (ours, theirs) = (last_good_edit(files).unwrap_or_default(), latest.edit.unwrap_or_default());
    let is_lost = (known.made > latest.made && (revision > latest.revision || !is_same_set))
        || (is_same_set && ours.time > theirs.time && ours.generation > theirs.generation)
        // The snapshot knew the revision, but not that this node had it.
        || (is_same_set && payload.local && revision > payload.target.revision && has_passed(files, running));
    is_lost.then(|| describe(node, revision))
}

/// Says that the manifest is of a later revision than the `expected` one, and has passed its gate.
pub(super) fn of_status(node: &Node, files: &SetFiles, expected: &ContentHash) -> Option<String> {
    let running = files.current_hash().filter(|hash| has_passed(files, hash));
    let revision = files.state.directories.get(running?)?;
    (Some(revision) > files.state.directories.get(expected)).then(|| describe(node, *revision))
}

/// The edit that the node's last good pod came from. Nothing is lost with one that failed.
pub(super) fn last_good_edit(files: &SetFiles) -> Option<Edit> {
    let swap = files.state.swap.as_ref()?;
    if has_passed(files, &swap.target.hash) { swap.as_of?.edit } else { swap.earlier_edit }
}

fn has_passed(files: &SetFiles, hash: &ContentHash) -> bool {
    files.state.record.last_good().is_some_and(|good| good.hash == *hash)
}
