//! A lock for each set, so that one set's hanging probe delays no other.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The lock is on the set's directory itself, which a pod that may only read can open too.
pub(super) struct HomeLock {
    path: PathBuf,
    home: File,
    /// Shared. A watchdog that outlives an upgrade from the first release takes this one alone, exclusively.
    _all: File,
}

fn is_at(file: &File, path: &Path) -> bool {
    file.metadata().ok().zip(fs::metadata(path).ok()).is_some_and(|(held, there)| held.ino() == there.ino())
}

impl HomeLock {
    /// `None` where the directory is missing and cannot be made, since nothing can be changed in it then.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        let all = File::open(path.parent().unwrap_or(path))?;
        all.lock_shared()?;
        loop {
            let is_there = DirBuilder::new()
                .mode(0o700)
                .create(path)
                .map_or_else(|error| error.kind() == ErrorKind::AlreadyExists, |()| true);
            let home = match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                    if is_there {
                        continue;
                    }
                    return Ok(None);
                }
                opened => opened?,
            };
            home.lock()?;
            // The last holder may have removed it.
            if is_at(&home, path) {
                return Ok(Some(Self { path: path.into(), home, _all: all }));
            }
        }
    }
}

impl Drop for HomeLock {
    /// A directory that was made only to be locked goes again. Any other is not empty.
    fn drop(&mut self) {
        if is_at(&self.home, &self.path) {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_set_excludes_itself_and_no_other_and_leaves_nothing() {
        let root = tempfile::tempdir().unwrap();
        let (_other, is_held) = (HomeLock::take(&root.path().join("other")).unwrap(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..200 {
                        let _lock = HomeLock::take(&root.path().join("web")).unwrap().unwrap();
                        assert!(!is_held.swap(true, Ordering::SeqCst));
                        std::thread::yield_now();
                        is_held.store(false, Ordering::SeqCst);
                    }
                });
            }
        });
        assert!(!root.path().join("web").exists());
    }
}
