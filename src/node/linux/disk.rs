//! The real file system.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use super::lock::HomeLock;
use crate::node::{Access, Disk, Lock};

/// The kubelet reads no manifest larger than this.
const LARGEST_FILE: u64 = 10 << 20;
/// As in the kernel.
const MOST_LINKS: usize = 40;

/// The SELinux label that lets a confined container use a file. Files take it from their directory, and no runtime
/// labels a `hostPath`.
#[cfg(target_os = "linux")]
const CONTAINER_FILE: &[u8] = b"system_u:object_r:container_file_t:s0\0";

pub struct LinuxDisk;

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Disk for LinuxDisk {
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let Some(metadata) = unless_missing(fs::metadata(path))? else { return Ok(None) };
        // Opening a pipe would wait for ever, with the lock held.
        if !metadata.is_file() || metadata.len() > LARGEST_FILE {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file of at most 10 MiB"));
        }
        let mut bytes = Vec::new();
        Ok(unless_missing(File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)))?.map(|_| bytes))
    }

    fn mode(&self, path: &Path) -> io::Result<u32> {
        Ok(fs::metadata(path)?.permissions().mode() & 0o7777)
    }

    fn is_owned(&self, path: &Path) -> io::Result<bool> {
        Ok([0, rustix::process::geteuid().as_raw()].contains(&fs::metadata(path)?.uid()))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let entries = unless_missing(fs::read_dir(directory))?.into_iter().flatten();
        let mut names = entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect::<io::Result<Vec<String>>>()?;
        names.sort();
        Ok(names)
    }

    fn write(&self, path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.write_all(bytes)?;
        if access.group.is_some() {
            fchown(&file, None, access.group)?;
        }
        // Set apart from creation, so that the umask has no say.
        file.set_permissions(Permissions::from_mode(access.mode))
    }

    fn overwrite(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        OpenOptions::new().write(true).open(path)?.write_all(bytes)
    }

    fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        OpenOptions::new().append(true).open(path)?.write_all(bytes)
    }

    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        // It fails where there is no SELinux, or no policy that confines containers.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::setxattr(path, "security.selinux", CONTAINER_FILE, rustix::fs::XattrFlags::empty());
        fs::set_permissions(path, Permissions::from_mode(mode))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, target: &Path, path: &Path) -> io::Result<()> {
        std::os::unix::fs::symlink(target, path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match unless_missing(fs::symlink_metadata(path))? {
            Some(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
            Some(_) => fs::remove_file(path),
            None => Ok(()),
        }
    }

    fn remove_if_empty(&self, path: &Path) -> io::Result<()> {
        let is_none =
            |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::DirectoryNotEmpty);
        fs::remove_dir(path).or_else(|error| if is_none(error.kind()) { Ok(()) } else { Err(error) })
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        unless_missing(File::open(path))?.map_or(Ok(()), |file| file.sync_all())
    }

    fn free_bytes(&self, directory: &Path) -> io::Result<u64> {
        let usage = rustix::fs::statvfs(directory)?;
        Ok(usage.f_bavail.saturating_mul(usage.f_frsize))
    }

    fn lock(&self, home: &Path) -> io::Result<Lock> {
        Ok(Box::new(HomeLock::take(home)?))
    }
}

/// Where `path` of the node is, with the node's root mounted at `root`. Links are followed as the node would
/// follow them: `/var/run` usually points at `/run`, which means something else inside a pod.
pub(super) fn resolve(root: &Path, path: &str) -> Option<PathBuf> {
    let mut found = root.to_owned();
    let mut rest = PathBuf::from(path);
    let mut links = 0;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return fs::symlink_metadata(&found).is_ok().then_some(found) };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::RootDir => root.clone_into(&mut found),
            Component::ParentDir if found != root => drop(found.pop()),
            Component::Normal(name) => match fs::read_link(found.join(name)) {
                Ok(_) if links == MOST_LINKS => return None,
                Ok(target) => (after, links) = (target.join(after), links + 1),
                Err(_) => found.push(name),
            },
            _ => {}
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn a_directory_gets_the_label_that_containers_may_use() {
        let root = tempfile::tempdir().unwrap();
        let (path, name, mut label) = (root.path().join("set"), "security.selinux", [0; 64]);
        // Without SELinux, only root may set one.
        let may_label =
            rustix::fs::setxattr(root.path(), name, CONTAINER_FILE, rustix::fs::XattrFlags::empty()).is_ok();
        LinuxDisk.create_dir(&path, 0o700).unwrap();
        let found = rustix::fs::getxattr(&path, name, &mut label).ok().map(|length| &label[..length]);
        assert_eq!(found == Some(b"system_u:object_r:container_file_t:s0\0"), may_label);
    }

    #[test]
    fn links_are_followed_inside_the_nodes_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir_all(root.join("var")).unwrap();
        fs::create_dir_all(root.join("run/cri")).unwrap();
        symlink("/run", root.join("var/run")).unwrap();
        symlink("../../../run", root.join("var/up")).unwrap();
        symlink("/loop", root.join("loop")).unwrap();
        assert_eq!(resolve(root, "/var/run/cri"), Some(root.join("run/cri")));
        assert_eq!(resolve(root, "/var/up/cri/"), Some(root.join("run/cri")));
        assert_eq!(resolve(root, "/var/run/other"), None);
        assert_eq!(resolve(root, "/loop"), None);
    }
}
