//! Prune: delete the directories of old revisions.

use crate::api::ContentHash;
use crate::node::{Error, Node, SetFiles};
use crate::protocol::{Outcome, Prune, Report};

/// Whatever the order says, this keeps what runs, what is staged and what the node would fall back to.
pub fn prune(node: &Node, order: &Prune) -> Result<Report, Error> {
    let mut files = SetFiles::open(node)?;
    let directories = files.directories();
    directories.scratch()?;
    let state = &files.state;
    let is_needed = |hash: &ContentHash| {
        // By text, so that it holds for a manifest that someone has made their own, too.
        files.current.as_ref().is_some_and(|current| current.text.contains(hash.as_str()))
            || state.record.last_good().is_some_and(|good| good.hash == *hash || good.text.contains(hash.as_str()))
            || state
                .staged
                .as_ref()
                .and_then(|staged| staged.target.as_ref())
                .is_some_and(|target| target.hash == *hash)
            || state.in_flight().is_some_and(|swap| swap.target.hash == *hash)
            || state.directories.get(hash).is_some_and(|revision| order.keep.contains(revision))
    };
    // A copy may be there before its directory is, on a node that kubeadm is still joining.
    let present = directories.hashes()?;
    let is_shared = |name: &ContentHash| {
        state.shared.iter().any(|(hash, copy)| copy == name && (is_needed(hash) || !present.contains(hash)))
    };
    let unused: Vec<&ContentHash> = present.iter().filter(|hash| !is_needed(hash) && !is_shared(hash)).collect();
    for hash in &unused {
        directories.remove(hash)?;
    }
    let left = directories.hashes()?;
    files.state.shared.retain(|hash, _| !unused.contains(&hash));
    files.state.directories.retain(|hash, _| left.contains(hash));
    if let Some(previous) = files.state.record.previous_good()
        && !files.has_files_of(previous)?
    {
        files.state.record.forget_previous();
    }
    files.report(Outcome::Concluded)
}
