//! File operations, and how they combine into changes that survive a power cut.

use std::any::Any;
use std::io;
use std::path::Path;

use super::Error;

/// Held until dropped.
pub type Lock = Box<dyn Any>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    pub group: Option<u32>,
}

impl Access {
    pub(super) const PRIVATE: Self = Self { mode: 0o600, group: None };
}

/// One operation per method, none of them durable until [`Disk::sync`], so that a test can stop between any two.
pub trait Disk {
    /// `None` if there is no such file. The error is `InvalidInput` for one that no kubelet would read.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>>;
    /// The permission bits of a file that exists.
    fn mode(&self, path: &Path) -> io::Result<u32>;
    /// Whether a file that exists belongs to root, or to whoever runs this program.
    fn is_owned(&self, path: &Path) -> io::Result<bool>;
    /// The names in a directory, sorted; none if it does not exist.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    fn write(&self, path: &Path, bytes: &[u8], access: Access) -> io::Result<()>;
    /// Writes over the start of a file, which takes no new space.
    fn overwrite(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Adds to the end of a file that exists.
    fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Succeeds if the directory exists.
    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Makes a symbolic link at `path`.
    fn link(&self, target: &Path, path: &Path) -> io::Result<()>;
    /// Removes a file or a whole tree. Succeeds if there is none.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Succeeds, and does nothing, unless there is an empty directory.
    fn remove_if_empty(&self, path: &Path) -> io::Result<()>;
    /// Makes a file's bytes, or a directory's names, durable. Succeeds if there is none.
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn free_bytes(&self, directory: &Path) -> io::Result<u64>;
    /// Waits for an exclusive lock on a set's directory, which need not exist.
    fn lock(&self, home: &Path) -> io::Result<Lock>;
}

/// Names the operation and the path in an error.
pub(super) trait At<T> {
    fn at(self, operation: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, operation: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::File { operation, path: path.to_owned(), source })
    }
}

impl dyn Disk + '_ {
    pub(super) fn write_synced(&self, path: &Path, bytes: &[u8], access: Access) -> Result<(), Error> {
        self.write(path, bytes, access).at("write", path)?;
        self.sync(path).at("sync", path)
    }

    pub(super) fn rename_synced(&self, from: &Path, to: &Path) -> Result<(), Error> {
        self.rename(from, to).at("rename onto", to)?;
        self.sync_parent(to)
    }

    pub(super) fn remove_synced(&self, path: &Path) -> Result<(), Error> {
        self.remove(path).at("remove", path)?;
        self.sync_parent(path)
    }

    /// After any interruption, `path` holds either its old content or all of `bytes`.
    pub(super) fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        // The kubelet ignores names that start with a dot.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let draft = path.with_file_name(format!(".{}.new", name.trim_start_matches('.')));
        self.write_synced(&draft, bytes, Access::PRIVATE)?;
        self.rename_synced(&draft, path)
    }

    pub(super) fn sync_parent(&self, path: &Path) -> Result<(), Error> {
        path.parent().map_or(Ok(()), |parent| self.sync(parent).at("sync", parent))
    }
}
