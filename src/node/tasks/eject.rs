//! Ejection: write a revision's files where they will outlast the operator.

use std::path::Path;

use crate::node::directories::{Tree, access};
use crate::node::disk::At;
use crate::node::{Error, Node};
use crate::protocol::{Outcome, Refusal, pod};
use crate::revision::Rendered;

const DRAFT: &str = ".draft";

/// `place` is what the node calls the directory. Returns the outcome if someone else's files are there.
pub(super) fn write(node: &Node, rendered: &Rendered, place: &str) -> Result<Option<Outcome>, Error> {
    let (disk, root, document) = (node.disk, Path::new(pod::EJECTED), &rendered.content.document);
    let present = disk.list(root).at("list", root)?;
    let files = || rendered.content.files().filter(|(file, _)| document.volumes.contains(&file.volume));
    let stranger = present.iter().find(|name| *name != DRAFT && !document.volumes.contains(*name)).cloned();
    let differing = files().filter(|(file, _)| present.contains(&file.volume)).find_map(|(file, bytes)| {
        let path = format!("{}/{}", file.volume, file.path);
        (disk.read(&root.join(&path)).ok().flatten().as_deref() != Some(bytes)).then_some(path)
    });
    if let Some(path) = stranger.or(differing) {
        let message = format!("{place}/{path} is in the way; move it, or eject into another directory with --dir");
        return Ok(Some(Outcome::refused(Refusal::HostPathMissing, message)));
    }
    // As private as the directory that the files had.
    disk.create_dir(root, 0o700).at("create", root)?;
    for volume in document.volumes.iter().filter(|volume| !present.contains(volume)) {
        let mut tree = Tree::default();
        let own = files().filter(|(file, _)| file.volume == *volume);
        tree.files
            .extend(own.map(|(file, bytes)| (file.path.clone().into(), (bytes.to_vec(), access(document, file)))));
        tree.write(disk, &root.join(DRAFT), &root.join(volume))?;
    }
    Ok(None)
}
