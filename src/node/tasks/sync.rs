//! Sync: bring the live volumes up to date, with no restart.
//!
//! A volume's directory is mounted by running containers, so it is never replaced. Inside it, as in the kubelet's
//! own volumes, each name is a link through `..data`, and one rename of that link changes every file together.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use crate::node::directories::{Tree, access};
use crate::node::disk::At;
use crate::node::{Disk, Error, Layout, Node, SetFiles};
use crate::protocol::{Outcome, Report, SyncOrder};
use crate::revision::Content;

const CURRENT: &str = "..data";

pub fn sync(node: &Node, order: &SyncOrder, content: &Content) -> Result<Report, Error> {
    let mut files = SetFiles::open(node)?;
    if files.state.live_serial.as_ref().is_some_and(|(set, serial)| *set == node.site.set_uid && *serial > order.serial)
    {
        return Ok(Report::bare(Outcome::Error("the node already has newer live volumes".into())));
    }
    // Saved first, so that an older sync which runs after this one was interrupted is refused too.
    files.state.live_serial = Some((node.site.set_uid.clone(), order.serial));
    files.save()?;
    write_volumes(node.disk, &node.layout, content)?;
    files.state.live_files =
        content.files().map(|(file, _)| (format!("{}/{}", file.volume, file.path), file.digest.clone())).collect();
    files.save()?;
    Ok(Report::bare(Outcome::Concluded))
}

pub(super) fn write_volumes(disk: &dyn Disk, layout: &Layout, content: &Content) -> Result<(), Error> {
    let root = layout.live();
    for volume in &content.document.volumes {
        for directory in [&root, &root.join(volume)] {
            disk.create_dir(directory, 0o755).at("create", directory)?;
            disk.sync_parent(directory)?;
        }
        update(disk, &root.join(volume), volume, content)?;
    }
    Ok(())
}

fn update(disk: &dyn Disk, directory: &Path, volume: &str, content: &Content) -> Result<(), Error> {
    let files: Vec<_> = content.files().filter(|(file, _)| file.volume == volume).collect();
    let listed: Vec<_> = files.iter().map(|(file, _)| file).collect();
    let is_whole = |generation: &str| {
        files.iter().all(|(file, bytes)| {
            disk.read(&directory.join(generation).join(&file.path)).ok().flatten().as_deref() == Some(bytes)
        })
    };
    let mut generation =
        format!("..{}", content.document.hash_of(json!([listed, content.document.template]).to_string().as_bytes()));
    let present = disk.list(directory).at("list", directory)?;
    // One that someone has edited is in use, so it is replaced like an old one.
    while present.contains(&generation) && !is_whole(&generation) {
        generation.push('+');
    }
    let draft = directory.join("..draft");
    let link = |target: &Path, name: &str| {
        disk.remove(&draft).at("remove", &draft)?;
        disk.link(target, &draft).at("link", &draft)?;
        disk.rename_synced(&draft, &directory.join(name))
    };

    if !present.contains(&generation) {
        let mut tree = Tree::default();
        tree.files.extend(
            files
                .iter()
                .map(|(file, bytes)| (file.path.clone().into(), (bytes.to_vec(), access(&content.document, file)))),
        );
        tree.write(disk, &draft, &directory.join(&generation))?;
    }
    let names: BTreeSet<&str> = files.iter().filter_map(|(file, _)| file.path.split('/').next()).collect();
    // A new name leads nowhere until the switch, so it appears together with the rest.
    // An old one is linked again, in case an editor has put a file in its place.
    for name in &names {
        link(&Path::new(CURRENT).join(name), name)?;
    }
    link(Path::new(&generation), CURRENT)?;
    for old in present
        .iter()
        .filter(|name| ![CURRENT, "..draft", &generation].contains(&name.as_str()) && !names.contains(name.as_str()))
    {
        // Renamed first: a generation that was half deleted must not be taken for a whole one.
        disk.rename_synced(&directory.join(old), &draft)?;
        disk.remove_synced(&draft)?;
    }
    Ok(())
}
