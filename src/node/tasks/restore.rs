//! Restore: an administrator's way to put a good manifest back, with the API down.

use std::path::PathBuf;

use crate::api::{ContentHash, FailureOutcome};
use crate::manifest::Manifest;
use crate::node::{Error, Node, SetFiles, SwapPhase, etcd, keys};

pub struct Restored {
    pub hash: ContentHash,
    pub images: Vec<String>,
    /// False if that manifest was in place already.
    pub changed: bool,
    /// Where the file that was replaced now is.
    pub copy: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct RestoreOptions {
    /// Go one further back, for a pod that passed its health gate and broke later
    #[arg(long)]
    pub previous: bool,
    /// Do it even if that brings back an older image, or lacks an encryption key that is in use
    #[arg(long)]
    pub force: bool,
}

/// Puts back the last good manifest, or the one before it.
pub fn restore(node: &Node, RestoreOptions { previous, force }: RestoreOptions) -> Result<Restored, Error> {
    let mut files = SetFiles::open(node)?;
    let record = &files.state.record;
    let good = if previous { record.previous_good() } else { record.last_good() }.cloned();
    let good =
        good.ok_or(Error::NothingToRestore("the node remembers no such pod, or a one-way change has been made since"))?;
    if !files.has_files_of(&good)? {
        return Err(Error::NothingToRestore("that pod's files are no longer on the node"));
    }
    let restored = good.manifest();
    // Not even by force: that etcd would not start.
    if let Some(problem) = restored.as_ref().and_then(|it| etcd::downgrade(node.host, &files.state.etcd, it)) {
        return Err(Error::EtcdDowngrade(problem));
    }
    // A file that is missing or damaged says nothing of what has run.
    let latest = files.manifest().cloned().or_else(|| record.last_good()?.manifest());
    if let Some(downgrade) = latest.zip(restored.as_ref()).and_then(|(latest, restored)| latest.downgrade_to(restored))
        && !force
    {
        return Err(Error::Downgrade(downgrade));
    }
    if let Some(loss) = restored.as_ref().filter(|_| !force).and_then(|it| keys::bars_return(node, &files, it, true)) {
        return Err(Error::KeyInUse(loss));
    }
    let images = restored.iter().flat_map(Manifest::images).map(|(image, _)| image.into()).collect();
    let changed = !files.holds(&good);
    let copy = if changed { files.keep_copy()? } else { None };
    let cause = "an administrator ran `node restore`";
    match files.state.swap.as_ref().map(|swap| &swap.phase) {
        // Its watchdog takes it from here, and frees a stuck kubelet if need be.
        Some(SwapPhase::Trying) => {
            files.state.set_phase(SwapPhase::Restoring { cause: cause.into(), since: node.host.now() })
        }
        Some(SwapPhase::Healthy) if previous => {
            files.state.set_phase(SwapPhase::Failed {
                outcome: FailureOutcome::FellBack,
                message: format!("Undone: {cause}"),
            });
        }
        _ => {}
    }
    if previous {
        files.state.record.step_back();
    }
    // A commit that is on its way must not undo this.
    files.state.staged = None;
    files.save()?;
    files.reinstate(&good)?;
    Ok(Restored { hash: good.hash, images, changed, copy })
}
