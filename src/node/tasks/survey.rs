//! Survey: read a static pod's real manifest for `adopt`. It changes nothing.

use serde::{Deserialize, Serialize};

use crate::manifest::Manifest;
use crate::node::disk::At;
use crate::node::{Error, Node, Store};

/// Travels in the pod's log, since a manifest may not fit a termination message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// The name and text of every file that defines a pod of the set's name, or has the name that ours would.
    pub files: Vec<(String, String)>,
    /// If the set's manifest has been changed: the text that the change started from.
    pub base: Option<String>,
}

pub fn survey(node: &Node) -> Result<Survey, Error> {
    let store = Store::open(node)?;
    let directory = &node.layout.manifests;
    let mut survey = Survey::default();
    for name in node.disk.list(directory).at("list", directory)?.into_iter().filter(|name| !name.starts_with('.')) {
        let Some(bytes) = node.read_manifest(&name).ok().flatten() else { continue };
        if Manifest::parse(&bytes).map_or(name == store.file_name(), |manifest| manifest.is_called(&node.site.set)) {
            survey.files.push((name, crate::text::decode(&bytes).into_owned()));
        }
    }
    if store.is_foreign() {
        let ours = store.state.accepted.as_ref().or(store.state.last_good.as_ref()).map(|good| good.manifest.clone());
        // An editor starts from our file, and keeps its marks. kubeadm starts from its own last one.
        let is_edit = store.manifest().is_some_and(|manifest| manifest.token().is_some());
        let staged = store
            .manifest()
            .and_then(|manifest| manifest.hash(&node.site.set))
            .map(|hash| store.directories().manifest(&hash));
        let staged = staged.transpose()?.flatten().map(|manifest| manifest.as_value().to_string());
        survey.base = if is_edit { staged.or(ours) } else { store.state.original.clone().or(ours) };
    }
    Ok(survey)
}
