//! What a person has done to a machine's files: the truth that reports of drift are held to.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::json;

use crate::machine::{Author, Definition, Machine};

/// The annotation that tells the model a manifest is an edit.
pub const EDIT_MARK: &str = "example.com/edit";
/// Of a second file that defines a pod. The modelled kubelet prefers the first.
pub const COPY_SUFFIX: &str = ".bak";

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Manifest,
    Copy,
    /// A file in this directory of a revision.
    Volume(PathBuf),
}

/// A change to one file. The machine remembers it for as long as the file stays that way.
#[derive(Clone)]
pub struct Change {
    pub set: String,
    pub place: Place,
    pub path: PathBuf,
    pub before: Option<Rc<[u8]>>,
    pub after: Option<Rc<[u8]>>,
}

impl Change {
    pub fn lasts(&self, machine: &Machine) -> bool {
        let has_place = !matches!(&self.place, Place::Volume(volume) if !machine.disk.has(volume));
        // After a removal, the set's next manifest may have another name than the one that was deleted.
        let is_elsewhere = |now: &Rc<Definition>| {
            now.path != self.path
                && now.path.extension().is_some_and(|end| end == "yaml")
                && now.author == Author::Operator
        };
        let is_superseded = self.place == Place::Manifest && machine.manifests.get(&self.set).is_some_and(is_elsewhere);
        has_place && !is_superseded && machine.disk.peek(&self.path) == self.after
    }
}

impl Machine {
    /// `None` deletes the file.
    pub fn change_by_hand(&mut self, set: &str, place: Place, path: PathBuf, after: Option<Rc<[u8]>>) {
        let before = self.disk.peek(&path);
        self.disk.put(&path, after.as_deref());
        self.changes.push(Change { set: set.into(), place, path, before, after });
        self.scan();
    }

    /// For what is no drift: a manifest from before the set, or a change undone.
    pub fn put(&mut self, path: &Path, bytes: Option<&[u8]>) {
        self.disk.put(path, bytes);
        self.scan();
    }

    /// The changes that bear on the set's pod. A file of a revision that does not run is none.
    pub fn drift(&self, set: &str) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| match &change.place {
            _ if change.set != set => false,
            Place::Volume(volume) => self.manifests.get(set).is_some_and(|live| live.volumes.contains(volume)),
            Place::Manifest | Place::Copy => true,
        })
    }

    /// The manifests that the node's state file counts as the set's, whoever wrote them.
    pub fn recorded(&self, set: &str) -> Vec<String> {
        let state = json!(self.state(set));
        ["accepted", "lastGood"].iter().filter_map(|key| Some(state[key]["manifest"].as_str()?.into())).collect()
    }

    pub fn has_taken_over(&self, change: &Change) -> bool {
        self.recorded(&change.set).iter().any(|text| change.after.as_deref() == Some(text.as_bytes()))
    }

    /// Whether the state file still has, in any place, the manifest from before a change.
    pub fn remembers(&self, change: &Change) -> bool {
        let before = json!(String::from_utf8_lossy(change.before.as_deref().unwrap_or_default()));
        json!(self.state(&change.set)).to_string().contains(&before.to_string())
    }

    /// Whether the node has taken a manifest for the set's, as opposed to meeting one for the first time.
    pub fn knows(&self, set: &str) -> bool {
        self.state(set).swap.is_some() || !self.recorded(set).is_empty()
    }
}
