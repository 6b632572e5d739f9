//! The directories of revisions. Each is whole: it gets its name last, and loses it first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::disk::At;
use super::{Access, Disk, Error, Layout};
use crate::api::{ContentHash, digest};
use crate::manifest::Manifest;
use crate::revision::{Content, Document, File, Rendered};

const POD: &str = "pod.json";
const INDEX: &str = "revision.json";

/// Had from a [`SetFiles`](super::SetFiles), whose lock covers it.
pub struct Directories<'a> {
    pub(super) disk: &'a dyn Disk,
    pub(super) layout: &'a Layout,
}

/// Files and directories, by relative path.
#[derive(Default)]
pub(super) struct Tree {
    pub files: BTreeMap<PathBuf, (Vec<u8>, Access)>,
    /// Those that may be empty. The rest follow from the files.
    directories: BTreeSet<PathBuf>,
}

/// The kubelet applies `fsGroup` to a ConfigMap volume, but not to a `hostPath`.
pub(super) fn access(document: &Document, file: &File) -> Access {
    let group =
        document.template["spec"]["securityContext"]["fsGroup"].as_u64().and_then(|group| group.try_into().ok());
    Access { mode: if group.is_some() { file.mode | 0o440 } else { file.mode }, group }
}

fn place(file: &File) -> PathBuf {
    Path::new("volumes").join(&file.volume).join(&file.path)
}

impl Tree {
    fn of(rendered: &Rendered) -> Self {
        let document = &rendered.content.document;
        let mut files: BTreeMap<_, _> = rendered
            .content
            .files()
            .map(|(file, bytes)| (place(file), (bytes.to_vec(), access(document, file))))
            .collect();
        files.insert(POD.into(), (rendered.pod.to_string().into_bytes(), Access::PRIVATE));
        files.insert(INDEX.into(), (document.to_bytes(), Access::PRIVATE));
        Self { files, directories: document.volumes.iter().map(|volume| Path::new("volumes").join(volume)).collect() }
    }

    /// Parents first.
    fn all_directories(&self, root: &Path) -> BTreeSet<PathBuf> {
        let leaves =
            self.files.keys().filter_map(|path| path.parent()).chain(self.directories.iter().map(PathBuf::as_path));
        let inner = leaves.flat_map(Path::ancestors).filter(|path| !path.as_os_str().is_empty());
        inner.map(|path| root.join(path)).chain([root.to_owned()]).collect()
    }

    /// Builds the tree at `draft`, makes it durable, and only then gives it its name.
    pub fn write(&self, disk: &dyn Disk, draft: &Path, name: &Path) -> Result<(), Error> {
        disk.remove(draft).at("remove", draft)?;
        let directories = self.all_directories(draft);
        directories.iter().try_for_each(|path| disk.create_dir(path, 0o755).at("create", path))?;
        self.files
            .iter()
            .try_for_each(|(path, (bytes, access))| disk.write_synced(&draft.join(path), bytes, *access))?;
        directories.iter().try_for_each(|path| disk.sync(path).at("sync", path))?;
        disk.rename_synced(draft, name)
    }
}

impl Directories<'_> {
    pub fn hashes(&self) -> Result<BTreeSet<ContentHash>, Error> {
        Ok(self.list(&self.layout.home())?.iter().filter_map(|name| ContentHash::parse(name)).collect())
    }

    /// Private to root, whatever modes the files have: a container's mount does not pass through it.
    pub(super) fn create_home(&self) -> Result<(), Error> {
        let home = self.layout.home();
        self.disk.create_dir(&home, 0o700).at("create", &home)?;
        self.disk.sync_parent(&home)
    }

    /// Writes the directory, or puts right one that someone has damaged. A container may have that one mounted,
    /// so it is mended file by file.
    pub(super) fn write(&self, rendered: &Rendered) -> Result<(), Error> {
        let (disk, tree, root) = (self.disk, Tree::of(rendered), self.layout.directory(&rendered.hash));
        if !self.hashes()?.contains(&rendered.hash) {
            self.create_home()?;
            return tree.write(disk, &self.scratch()?, &root);
        }
        let mend = |path: &Path| {
            let Some((bytes, access)) = tree.files.get(path) else { return disk.remove_synced(&root.join(path)) };
            for directory in tree.all_directories(&root) {
                disk.create_dir(&directory, 0o755).at("create", &directory)?;
                disk.sync_parent(&directory)?;
            }
            let draft = self.scratch()?;
            disk.write_synced(&draft, bytes, *access)?;
            disk.rename_synced(&draft, &root.join(path))
        };
        // Without the index, nothing else can be checked.
        if !self.lists(rendered)? {
            mend(Path::new(INDEX))?;
        }
        // The same content makes another pod once the manifest's owner has written anew.
        if self.manifest(&rendered.hash)?.is_some_and(|staged| *staged.as_value() != rendered.pod) {
            mend(Path::new(POD))?;
        }
        self.damage(&rendered.hash)?.iter().try_for_each(|path| mend(path))
    }

    /// Whether the directory's index has these files.
    fn lists(&self, rendered: &Rendered) -> Result<bool, Error> {
        let wanted = &rendered.content.document;
        Ok(self.document_of(&rendered.hash)?.is_some_and(|found| found.files == wanted.files))
    }

    /// As [`Self::write`], but it leaves damage alone, which is for `spec.drift` to decide on.
    pub(super) fn share(&self, copy: &Rendered) -> Result<(), Error> {
        if self.lists(copy)? { Ok(()) } else { self.write(copy) }
    }

    pub(super) fn document_of(&self, hash: &ContentHash) -> Result<Option<Document>, Error> {
        self.document(&self.layout.directory(hash))
    }

    /// What was written there. `None` unless all of it is still as it was.
    pub(super) fn content(&self, hash: &ContentHash) -> Result<Option<Content>, Error> {
        let read = |file: &File| self.read(&self.layout.directory(hash).join(place(file))).ok().flatten();
        Ok(self.document_of(hash)?.and_then(|document| Content::reassemble(document, read)))
    }

    pub(super) fn remove(&self, hash: &ContentHash) -> Result<(), Error> {
        let scratch = self.scratch()?;
        self.disk.rename_synced(&self.layout.directory(hash), &scratch)?;
        self.disk.remove_synced(&scratch)
    }

    /// A free name for something that is not whole. Whatever an interrupted task left there goes.
    pub(super) fn scratch(&self) -> Result<PathBuf, Error> {
        let scratch = self.layout.home().join(".scratch");
        self.disk.remove(&scratch).at("remove", &scratch)?;
        Ok(scratch)
    }

    /// `None` if the directory has been deleted.
    pub(super) fn manifest(&self, hash: &ContentHash) -> Result<Option<Manifest>, Error> {
        Ok(self.read(&self.layout.directory(hash).join(POD))?.as_deref().and_then(Manifest::parse))
    }

    /// The files that are missing, altered or not ours, relative to the directory.
    pub(super) fn damage(&self, hash: &ContentHash) -> Result<Vec<PathBuf>, Error> {
        let root = self.layout.directory(hash);
        let Some(document) = self.document(&root)? else { return Ok(vec![INDEX.into()]) };
        let places: BTreeSet<PathBuf> = document.files.iter().map(place).collect();
        let mut damaged: Vec<PathBuf> = self.manifest(hash)?.is_none().then(|| POD.into()).into_iter().collect();
        for (file, path) in document.files.iter().map(|file| (file, place(file))) {
            if self.read(&root.join(&path)).ok().flatten().is_none_or(|bytes| digest(&bytes) != file.digest)
                || self.disk.mode(&root.join(&path)).ok() != Some(access(&document, file).mode)
            {
                damaged.push(path);
            }
        }
        for volume in document.volumes.iter().map(|volume| Path::new("volumes").join(volume)) {
            // The kubelet makes a directory for a subPath that an optional source has not supplied.
            let added = self
                .files_in(&root.join(&volume))
                .into_iter()
                .filter_map(|path| Some(path.strip_prefix(&root).ok()?.to_owned()));
            damaged.extend(added.filter(|path| !places.contains(path)));
        }
        Ok(damaged)
    }

    /// The content of every file that came from a Secret, in every revision on the disk, and of every live file.
    pub(super) fn secrets(&self) -> Result<Vec<Vec<u8>>, Error> {
        let mut paths = self.files_in(&self.layout.live());
        for root in self.hashes()?.iter().map(|hash| self.layout.directory(hash)) {
            match self.document(&root)? {
                Some(document) => {
                    paths.extend(document.files.iter().filter(|file| file.secret).map(|file| root.join(place(file))))
                }
                None => paths.extend(self.files_in(&root.join("volumes"))),
            }
        }
        paths.iter().filter_map(|path| self.read(path).transpose()).collect()
    }

    /// Everything below `directory` that reads as a file.
    fn files_in(&self, directory: &Path) -> Vec<PathBuf> {
        // A link that leads back up the tree must not be followed for ever.
        const DEEPEST: usize = 32;
        let (mut files, mut pending) = (Vec::new(), vec![(directory.to_owned(), 0)]);
        while let Some((directory, depth)) = pending.pop() {
            for path in self.list(&directory).unwrap_or_default().iter().map(|name| directory.join(name)) {
                match self.read(&path) {
                    Ok(Some(_)) => files.push(path),
                    _ if depth < DEEPEST => pending.push((path, depth + 1)),
                    _ => {}
                }
            }
        }
        files
    }

    fn document(&self, root: &Path) -> Result<Option<Document>, Error> {
        Ok(self.read(&root.join(INDEX))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        self.disk.read(path).at("read", path)
    }

    fn list(&self, path: &Path) -> Result<Vec<String>, Error> {
        self.disk.list(path).at("list", path)
    }
}
