//! Getting images onto nodes.

use std::path::Path;

use super::{Cluster, in_parallel};
use crate::{Image, Result};

impl Cluster {
    /// Loads an archive onto every node, also those that boot later.
    pub fn load_image(&self, archive: impl AsRef<Path>) -> Result<()> {
        self.publish(self.shelf.copy(archive.as_ref())?)
    }

    /// Loads an archive onto one running node.
    pub fn load_image_on(&self, node: &str, archive: impl AsRef<Path>) -> Result<()> {
        self.node(node)?.import(&self.shelf.copy(archive.as_ref())?)
    }

    /// Packs an image and loads it like [`Self::load_image`].
    pub fn load(&self, image: &Image) -> Result<()> {
        self.publish(self.shelf.pack(image)?)
    }

    /// Packs an image and loads it like [`Self::load_image_on`].
    pub fn load_on(&self, node: &str, image: &Image) -> Result<()> {
        self.node(node)?.import(&self.shelf.pack(image)?)
    }

    /// For the cluster's own images, which no node refuses. Their tags must differ, because they are packed at once.
    pub(super) fn load_all(&self, images: &[Image]) -> Result<()> {
        in_parallel(images, |image| self.shelf.pack(image).map(|archive| self.shelf.publish(archive)))?;
        self.import_everywhere()
    }

    fn publish(&self, archive: String) -> Result<()> {
        let nodes = self.nodes.lock().clone();
        // An archive that one node refuses stays unpublished, or it would fail every later load and boot.
        if let Some(node) = nodes.iter().find(|node| node.is_running()) {
            node.import(&archive)?;
        }
        self.shelf.publish(archive);
        self.import_everywhere()
    }

    fn import_everywhere(&self) -> Result<()> {
        let nodes = self.nodes.lock().clone();
        in_parallel(&nodes, |node| node.import_new(&self.shelf))
    }
}
