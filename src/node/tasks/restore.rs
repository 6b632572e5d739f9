//! Restore: an administrator's way to put a good manifest back, with the API down.

use std::path::PathBuf;

use crate::api::{ContentHash, FailureOutcome, digest};
use crate::node::{Error, Node, SetFiles, SwapPhase};

pub struct Restored {
    pub hash: ContentHash,
    /// False if that manifest was in place already.
    pub changed: bool,
    /// Where the file that was replaced now is.
    pub copy: Option<PathBuf>,
}

/// Puts back the last good manifest, or with `previous` the one before it.
pub fn restore(node: &Node, previous: bool) -> Result<Restored, Error> {
    let mut files = SetFiles::open(node)?;
    let record = &files.state.record;
    let good = if previous { record.previous_good() } else { record.last_good() }.cloned();
    let good =
        good.ok_or(Error::NothingToRestore("the node remembers no such pod, or a one-way change has been made since"))?;
    if !files.has_files_of(&good)? {
        return Err(Error::NothingToRestore("that pod's files are no longer on the node"));
    }
    let changed = !files.holds(&good);
    let mut copy = None;
    if let Some(current) = files.current.as_ref().filter(|_| changed) {
        let path = node.layout.home().join(format!("replaced-{}.yaml", &digest(current.text.as_bytes())[..8]));
        node.disk.replace(&path, current.text.as_bytes())?;
        copy = Some(path);
    }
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
    Ok(Restored { hash: good.hash, changed, copy })
}
