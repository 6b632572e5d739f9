//! The manifests of the static pods that run beside the set's for a while: watchdogs, trials and stand-ins.

use serde_json::Value;

use super::disk::At;
use super::{Access, Error, Layout, Node};
use crate::manifest::Manifest;
use crate::protocol::pod;

impl Node<'_> {
    /// Where the operator's `own_image` takes a pull secret, its containers run in an image of `host`, which static
    /// pods are known to get.
    pub(super) fn write_helper(
        &self,
        file: &str,
        mut helper: Value,
        own_image: &str,
        host: Option<&Manifest>,
    ) -> Result<(), Error> {
        let other_image = host.and_then(|host| host.images().next()).filter(|_| !self.site.pull_secrets.is_empty());
        if let Some((other_image, _)) = other_image {
            let (name, path) = (Layout::program_of(file), self.layout.manifests.join(Layout::program_of(file)));
            let program = self.host.program().at("copy this program to", &path)?;
            self.disk.write_synced(&path, &program, Access { mode: 0o755, group: None })?;
            self.disk.sync_parent(&path)?;
            pod::rehouse(&mut helper, own_image, other_image, &self.shown_manifest(&name));
        }
        self.disk.replace(&self.layout.manifests.join(file), format!("{helper:#}\n").as_bytes())
    }

    pub(super) fn remove_helper(&self, file: &str) -> Result<(), Error> {
        // The pod ends with its manifest, and may be the one that is doing this.
        let names = [Layout::program_of(file), file.into()];
        names.iter().try_for_each(|name| self.disk.remove_synced(&self.layout.manifests.join(name)))
    }
}
