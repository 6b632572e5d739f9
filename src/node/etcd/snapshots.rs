//! The copies of etcd's database that are saved before its image changes.

use std::io;
use std::path::Path;

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use tracing::warn;

use super::WAY_OUT;
use super::inquiry::{Contact, Local};
use super::setup::Setup;
use crate::manifest::Manifest;
use crate::node::disk::At;
use crate::node::{Access, Error, Layout, Node, SetFiles};
use crate::protocol::{Outcome, Refusal, Target};

/// The one before the last may be the only one of the previous release.
const KEPT: usize = 2;
const HEADROOM: u64 = 16 << 20;
const COPY: &str = "etcd-stopped";
const PIECE_BYTES: usize = 1 << 20;
/// Holds the two pages of which every transaction rewrites one, at any page size.
const HEADER_BYTES: usize = 128 << 10;

/// Whether `new` would run the member from another image, be it under the same tag.
pub(super) fn is_due(local: &Local, new: &Manifest) -> Result<bool, Error> {
    let same = new.containers().find(|container| container["name"] == *local.setup.container);
    if same.is_none_or(|container| container["image"] != *local.setup.image) {
        return Ok(true);
    }
    let running = Some(&local.container.image).filter(|image| !image.is_empty()).unwrap_or(&local.setup.image);
    Ok(local.host.image_id(running)?.zip(local.host.image_id(&local.setup.image)?).is_some_and(|(old, new)| old != new))
}

/// As much again must stay free, since etcd may be on the same disk and a new release may rewrite its database.
pub(super) fn lacks_room(node: &Node, contact: &Contact) -> Result<Option<Outcome>, Error> {
    let needed = contact.answer.database_bytes.saturating_mul(2).saturating_add(HEADROOM);
    let free = node.disk.free_bytes(&node.layout.resources).at("measure", &node.layout.resources)?;
    let (directory, free_mib, needed_mib) = (&node.site.paths.resource_dir, free >> 20, needed.div_ceil(1 << 20));
    let message =
        format!("{directory} has {free_mib} MiB free, and a snapshot of etcd needs {needed_mib} MiB; free some space");
    Ok((free < needed).then(|| Outcome::refused(Refusal::DiskFull, message)))
}

/// The newest, as a path of the node.
pub(super) fn newest(node: &Node, files: &SetFiles) -> Option<String> {
    Some(Layout::on_node(node.site).snapshots().join(files.state.etcd.snapshots.last()?).display().to_string())
}

/// Returns the refusal if it could not be saved. Older ones go only once this one is whole.
pub(super) fn save(
    node: &Node,
    files: &mut SetFiles,
    (local, contact): (&Local, &Contact),
    target: &Target,
) -> Result<Option<Outcome>, Error> {
    let (disk, draft) = (node.disk, files.directories().scratch()?);
    if let Some(refusal) = lacks_room(node, contact)? {
        return Ok(Some(refusal));
    }
    if let Err(problem) = download(node, local, contact, &draft) {
        disk.remove(&draft).at("remove", &draft)?;
        let message =
            format!("cannot save a snapshot of etcd before its image changes: {problem}; correct that, or {WAY_OUT}");
        return Ok(Some(Outcome::refused(Refusal::EtcdUnreachable, message)));
    }
    // With the version, or a set that is made anew could write over the only snapshot of an older release.
    let version: String =
        contact.answer.version.chars().filter(|it| it.is_ascii_digit() || *it == '.').take(16).collect();
    keep(node, files, &draft, format!("etcd-{version}-before-revision-{}.db", target.revision)).map(|()| None)
}

/// Copies the database of a member that cannot give a snapshot, if `new` has other images. The lack of a copy must not
/// keep the member from being repaired.
pub(super) fn copy(node: &Node, files: &mut SetFiles, new: &Manifest, target: &Target) -> Result<(), Error> {
    let Some(old) = files.manifest().filter(|old| !old.images().eq(new.images())) else { return Ok(()) };
    let written = Setup::of(old, &|_| None, &|path| node.host.read_file(path)).and_then(|setup| setup.database());
    let Some(database) = written.or(files.state.etcd.database.clone()) else { return Ok(()) };
    let (draft, name) = (files.directories().scratch()?, format!("{COPY}-before-revision-{}.db", target.revision));
    // That revision has had a try at the data since.
    if files.state.etcd.snapshots.contains(&name) {
        return Ok(());
    }
    let copied = transcribe(node, &database, &draft).at("copy etcd's database to", &draft);
    if let Err(error) = copied.and_then(|()| keep(node, files, &draft, name)) {
        warn!(%error, "etcd's image changes with no copy of its database");
        node.disk.remove(&draft).at("remove", &draft)?;
    }
    Ok(())
}

/// Writes the database as etcd would in a snapshot, followed by its checksum.
fn transcribe(node: &Node, database: &str, path: &Path) -> io::Result<()> {
    let read = |offset: u64, length: usize| {
        node.host.etcd().read_at(database, offset, length).ok_or_else(|| io::Error::other("it cannot be read"))
    };
    node.disk.write(path, &[], Access::PRIVATE)?;
    let (header, mut hash, mut offset) = (read(0, HEADER_BYTES)?, Context::new(&SHA256), 0);
    while let piece @ [_, ..] = &read(offset, PIECE_BYTES)?[..] {
        offset += piece.len() as u64;
        if node.disk.free_bytes(&node.layout.resources)? < offset + HEADROOM {
            return Err(io::ErrorKind::StorageFull.into());
        }
        hash.update(piece);
        node.disk.append(path, piece)?;
    }
    if header.is_empty() || read(0, HEADER_BYTES)? != header {
        return Err(io::Error::other("it is empty, or was written to meanwhile"));
    }
    node.disk.append(path, hash.finish().as_ref())?;
    node.disk.sync(path)
}

/// A copy may be of data that a failed repair has damaged, so it displaces neither a snapshot nor the first copy.
fn keep(node: &Node, files: &mut SetFiles, draft: &Path, name: String) -> Result<(), Error> {
    let (disk, directory) = (node.disk, node.layout.snapshots());
    disk.create_dir(&directory, 0o700).at("create", &directory)?;
    disk.sync_parent(&directory)?;
    disk.rename_synced(draft, &directory.join(&name))?;
    let kept = &mut files.state.etcd.snapshots;
    let first = kept.iter().find(|other| other.starts_with(COPY) && name.starts_with(COPY)).cloned();
    kept.retain(|other| *other != name && (!other.starts_with(COPY) || Some(other) == first.as_ref()));
    if !name.starts_with(COPY) {
        kept.drain(..(kept.len() + 1).saturating_sub(KEPT));
    }
    kept.push(name);
    files.save()?;
    let present = disk.list(&directory).at("list", &directory)?;
    let mut old = present.iter().filter(|name| name.starts_with("etcd-") && !files.state.etcd.snapshots.contains(name));
    old.try_for_each(|name| disk.remove_synced(&directory.join(name)))
}

fn download(node: &Node, local: &Local, contact: &Contact, path: &Path) -> Result<(), String> {
    node.disk.write(path, &[], Access::PRIVATE).map_err(|error| error.to_string())?;
    let (mut hash, mut tail) = (Context::new(&SHA256), Vec::new());
    let mut sink = |piece: &[u8]| {
        tail.extend_from_slice(piece);
        hash.update(tail.drain(..tail.len().saturating_sub(SHA256_OUTPUT_LEN)).as_slice());
        node.disk.append(path, piece)
    };
    node.host.etcd().snapshot(&contact.url, &local.identities, &mut sink).map_err(|fault| fault.to_string())?;
    if hash.finish().as_ref() != tail {
        return Err("it does not match its checksum".into());
    }
    node.disk.sync(path).map_err(|error| error.to_string())
}
