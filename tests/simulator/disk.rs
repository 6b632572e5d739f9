//! A file system in memory that promises no more than POSIX does.
//!
//! Syncing a file keeps its bytes but not its name. Syncing a directory keeps its names but not their bytes. A power
//! cut keeps any subset of the other changes; only a rename within a directory is all or nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use static_pod_operator::node::{Access, Disk, Lock};

type Names = BTreeMap<String, usize>;
/// Names that are bound or freed together.
type Change = Vec<(String, Option<usize>)>;

#[derive(Clone)]
enum Inode {
    File { bytes: Rc<[u8]>, durable: Rc<[u8]> },
    Directory { names: Names, durable: Names, pending: Vec<Change> },
}

impl Inode {
    fn directory() -> Self {
        Self::Directory { names: Names::new(), durable: Names::new(), pending: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Every operation fails from then on, so the process does nothing more.
    Kill,
    Fill,
}

#[derive(Clone)]
pub struct MemoryDisk {
    /// The root is the first.
    inodes: RefCell<Vec<Inode>>,
    /// By inode.
    modes: RefCell<std::collections::BTreeMap<usize, u32>>,
    /// Counts the operations that changed something, which are the only ones that a crash can tell apart.
    operations: Cell<usize>,
    fuse: Cell<Option<(usize, Mishap)>>,
    is_killed: Cell<bool>,
    pub is_full: Cell<bool>,
}

fn apply(names: &mut Names, change: &Change) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into()
}

impl MemoryDisk {
    pub fn with_directories(paths: &[&str]) -> Self {
        let disk = Self {
            inodes: RefCell::new(vec![Inode::directory()]),
            modes: RefCell::default(),
            operations: Cell::new(0),
            fuse: Cell::new(None),
            is_killed: Cell::new(false),
            is_full: Cell::new(false),
        };
        for path in paths {
            disk.create_dir(Path::new(path), 0o755).unwrap();
        }
        disk.sync(Path::new("/")).unwrap();
        disk
    }

    pub fn operations(&self) -> usize {
        self.operations.get()
    }

    /// The mishap comes once that many more operations, at least one, have been done.
    pub fn after(&self, operations: usize, mishap: Mishap) {
        self.fuse.set(Some((self.operations() + operations, mishap)));
    }

    pub fn defuse(&self) {
        self.fuse.set(None);
    }

    /// Whether the process that last used the disk was killed. The next one may use it again.
    pub fn take_killed(&self) -> bool {
        self.is_killed.take()
    }

    /// `survives` decides each change that was not synced.
    pub fn lose_power(&self, mut survives: impl FnMut() -> bool) {
        for inode in self.inodes.borrow_mut().iter_mut() {
            match inode {
                Inode::File { bytes, durable } if bytes != durable => {
                    if survives() {
                        *durable = if survives() { bytes.clone() } else { bytes[..bytes.len() / 2].into() };
                    }
                    *bytes = durable.clone();
                }
                Inode::File { .. } => {}
                Inode::Directory { names, durable, pending } => {
                    pending.drain(..).filter(|_| survives()).for_each(|change| apply(durable, &change));
                    names.clone_from(durable);
                }
            }
        }
        self.operations.set(self.operations() + 1);
    }

    /// A file's bytes, as the kubelet or a check sees them.
    pub fn peek(&self, path: &Path) -> Option<Rc<[u8]>> {
        match &self.inodes.borrow()[self.find(path)?] {
            Inode::File { bytes, .. } => Some(bytes.clone()),
            Inode::Directory { .. } => None,
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.find(path).is_some()
    }

    /// Writes or deletes a file as a careful person does: whole, durably, and whatever mishap is in store.
    pub fn put(&self, path: &Path, bytes: Option<&[u8]>) {
        let (fuse, is_full) = (self.fuse.take(), self.is_full.take());
        let access = Access { mode: self.mode(path).unwrap_or(0o644), group: None };
        bytes.map_or_else(|| self.remove(path), |bytes| self.write(path, bytes, access)).unwrap();
        self.sync(path).and_then(|()| self.sync(path.parent().unwrap())).unwrap();
        self.fuse.set(fuse);
        self.is_full.set(is_full);
    }

    pub fn names(&self, directory: &Path) -> Vec<String> {
        match self.find(directory).map(|inode| (inode, self.inodes.borrow())) {
            Some((inode, inodes)) => match &inodes[inode] {
                Inode::Directory { names, .. } => names.keys().cloned().collect(),
                Inode::File { .. } => Vec::new(),
            },
            None => Vec::new(),
        }
    }

    fn find(&self, path: &Path) -> Option<usize> {
        let inodes = self.inodes.borrow();
        path.to_str()?.split('/').filter(|part| !part.is_empty()).try_fold(0, |at, part| match &inodes[at] {
            Inode::Directory { names, .. } => names.get(part).copied(),
            Inode::File { .. } => None,
        })
    }

    fn alive(&self) -> io::Result<()> {
        if self.is_killed.get() { Err(io::Error::other("killed")) } else { Ok(()) }
    }

    fn room(&self) -> io::Result<()> {
        if self.is_full.get() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn count(&self) {
        self.operations.set(self.operations() + 1);
        if let Some((_, mishap)) = self.fuse.get().filter(|(at, _)| *at <= self.operations()) {
            self.defuse();
            match mishap {
                Mishap::Kill => self.is_killed.set(true),
                Mishap::Fill => self.is_full.set(true),
            }
        }
    }

    fn change_beside(&self, path: &Path, change: Change) -> io::Result<()> {
        self.alive()?;
        let parent = path.parent().and_then(|parent| self.find(parent)).ok_or(ErrorKind::NotFound)?;
        let Inode::Directory { names, pending, .. } = &mut self.inodes.borrow_mut()[parent] else {
            return Err(ErrorKind::NotADirectory.into());
        };
        apply(names, &change);
        pending.push(change);
        self.count();
        Ok(())
    }

    fn add(&self, path: &Path, inode: Inode) -> io::Result<usize> {
        let number = self.inodes.borrow().len();
        self.inodes.borrow_mut().push(inode);
        self.change_beside(path, vec![(name_of(path), Some(number))]).map(|()| number)
    }
}

impl Disk for MemoryDisk {
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.alive().map(|()| self.peek(path).map(|bytes| bytes.to_vec()))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.alive().map(|()| self.names(directory))
    }

    /// Opening and writing are two operations, and a full disk allows the first.
    fn write(&self, path: &Path, new: &[u8], access: Access) -> io::Result<()> {
        let fill = |inode: usize, new: &[u8]| {
            if let Inode::File { bytes, .. } = &mut self.inodes.borrow_mut()[inode] {
                *bytes = new.into();
            }
            self.count();
        };
        self.alive()?;
        let inode = match self.find(path) {
            Some(inode) => {
                fill(inode, &[]);
                inode
            }
            None => self.add(path, Inode::File { bytes: Rc::default(), durable: Rc::default() })?,
        };
        self.modes.borrow_mut().insert(inode, access.mode);
        self.alive().and(self.room()).map(|()| fill(inode, new))
    }

    fn mode(&self, path: &Path) -> io::Result<u32> {
        self.alive()?;
        Ok(self.modes.borrow()[&self.find(path).ok_or(ErrorKind::NotFound)?])
    }

    fn is_owned(&self, _: &Path) -> io::Result<bool> {
        Ok(true)
    }

    fn overwrite(&self, path: &Path, new: &[u8]) -> io::Result<()> {
        self.alive()?;
        let inode = self.find(path).ok_or(ErrorKind::NotFound)?;
        if let Inode::File { bytes, .. } = &mut self.inodes.borrow_mut()[inode] {
            *bytes = [new, bytes.get(new.len()..).ok_or(ErrorKind::StorageFull)?].concat().into();
        }
        self.count();
        Ok(())
    }

    fn append(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        unreachable!("etcd is not modelled")
    }

    fn remove_if_empty(&self, _: &Path) -> io::Result<()> {
        unreachable!("no modelled node lacks a path")
    }

    fn link(&self, _: &Path, _: &Path) -> io::Result<()> {
        unreachable!("live volumes are not modelled")
    }

    fn create_dir(&self, path: &Path, _: u32) -> io::Result<()> {
        self.alive()?;
        if self.find(path).is_some() {
            return Ok(());
        }
        self.create_dir(path.parent().unwrap(), 0)?;
        self.room()?;
        self.add(path, Inode::directory()).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = self.find(from).ok_or(ErrorKind::NotFound)?;
        if !self.names(to).is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        if from.parent() != to.parent() {
            // Each directory keeps or loses its half by itself, but no kill comes between them.
            self.alive()?;
            let fuse = self.fuse.take();
            let bound = self.change_beside(to, vec![(name_of(to), Some(inode))]);
            self.fuse.set(fuse);
            return bound.and_then(|()| self.change_beside(from, vec![(name_of(from), None)]));
        }
        self.change_beside(to, vec![(name_of(from), None), (name_of(to), Some(inode))])
    }

    /// A tree goes one name at a time.
    fn remove(&self, path: &Path) -> io::Result<()> {
        self.alive()?;
        if self.find(path).is_none() {
            return Ok(());
        }
        self.names(path).iter().try_for_each(|name| self.remove(&path.join(name)))?;
        self.change_beside(path, vec![(name_of(path), None)])
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.alive()?;
        let Some(inode) = self.find(path) else { return Ok(()) };
        match &mut self.inodes.borrow_mut()[inode] {
            Inode::File { bytes, durable } if bytes != durable => *durable = bytes.clone(),
            Inode::Directory { names, durable, pending } if !pending.is_empty() => {
                durable.clone_from(names);
                pending.clear();
            }
            _ => return Ok(()),
        }
        self.count();
        Ok(())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        self.alive().map(|()| if self.is_full.get() { 0 } else { 1 << 30 })
    }

    /// Tasks run one at a time, which is what the lock is for.
    fn lock(&self, _: &Path) -> io::Result<Lock> {
        self.alive().map(|()| Box::new(()) as Lock)
    }
}
