//! Survey: read a static pod's real manifest for `adopt` and `render`. It changes nothing.

use serde::{Deserialize, Serialize};

use crate::manifest::{Manifest, ManifestFile, Ownership};
use crate::node::{Error, Lineage, Node, SetFiles};

/// Travels in the pod's log, since a manifest may not fit a termination message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// The name and text of every file that defines a pod of the set's name, or has the name that ours would.
    pub files: Vec<(String, String)>,
    /// If the set's manifest has been changed: the text that the change started from.
    pub base: Option<String>,
    /// The owner's manifests that the node makes its pod from.
    #[serde(default)]
    pub lineage: Lineage,
}

pub fn survey(node: &Node) -> Result<Survey, Error> {
    let files = SetFiles::open(node)?;
    let is_wanted = |(name, file): &(String, ManifestFile)| {
        file.manifest.as_ref().map_or(*name == files.file_name() || file.may_name(&node.site.set), |manifest| {
            manifest.is_called(&node.site.set)
        })
    };
    let found = node.read_manifests()?.filter(is_wanted).map(|(name, file)| (name, file.text)).collect();
    let base = if files.is_foreign() { base(&files)? } else { None };
    Ok(Survey { files: found, base, lineage: files.state.lineage.clone() })
}

/// An editor starts from our file, and keeps its marks. kubeadm starts from its own last one.
fn base(files: &SetFiles) -> Result<Option<String>, Error> {
    let record = &files.state.record;
    let start = match (files.manifest().and_then(Manifest::token), files.ownership()) {
        (Some(_), Some(Ownership::Edited(hash))) => {
            files.directories().manifest(hash)?.map(|staged| staged.as_value().to_string())
        }
        (Some(_), _) => None,
        (None, _) => record.other_owners_text().map(String::from),
    };
    Ok(start.or_else(|| Some(record.baseline()?.text.clone())))
}
