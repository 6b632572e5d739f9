//! What a node remembers of its member, for when that is down.

use serde::{Deserialize, Serialize};

use super::release::Minor;

/// More than a set is likely to have revisions with different images.
const MOST_RELEASES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EtcdRecord {
    /// What etcd said that it was, by the image's id, since a tag may not say. Oldest first.
    releases: Vec<(String, Minor)>,
    /// Where the running member had its database.
    pub(super) database: Option<String>,
    /// The names of the snapshots on the node. Oldest first.
    pub(super) snapshots: Vec<String>,
}

impl EtcdRecord {
    pub(in crate::node) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn release_of(&self, image_id: &str) -> Option<Minor> {
        self.releases.iter().find(|(id, _)| id == image_id).map(|(_, release)| *release)
    }

    pub(super) fn has_run(&mut self, image_id: String, release: Minor) {
        if self.release_of(&image_id).is_none() {
            self.releases.push((image_id, release));
            self.releases.drain(..self.releases.len().saturating_sub(MOST_RELEASES));
        }
    }
}
