//! The manifests of the static pods that run beside the set's for a while: watchdogs, trials and stand-ins.

use serde_json::Value;

use super::disk::At;
use super::{Access, Error, Layout, Node};
use crate::api::labels::Role;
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
            let name = Layout::program_of(file);
            self.copy_program(&name)?;
            pod::rehouse(&mut helper, own_image, other_image, &name);
        }
        self.disk.replace(&self.layout.manifests.join(file), format!("{helper:#}\n").as_bytes())
    }

    /// An earlier copy may be running.
    fn copy_program(&self, name: &str) -> Result<(), Error> {
        let [path, draft] = [name, &format!("{name}.new")].map(|name| self.layout.manifests.join(name));
        let program = self.host.program().at("copy this program to", &path)?;
        let written = self.disk.write_synced(&draft, &program, Access { mode: 0o755, group: None });
        if written.is_err() {
            // It may have filled the disk, and then not even the state could be saved.
            self.disk.remove(&draft).at("remove", &draft)?;
        }
        written.and_then(|()| self.disk.rename_synced(&draft, &path))
    }

    /// A check that was cut short may have left its program with no manifest, and the next check has another name.
    pub(super) fn sweep_checks(&self) -> Result<(), Error> {
        let (present, check) = (self.list_manifests()?, format!(".{}.{}-", self.layout.set, Role::Check.as_str()));
        let is_run = |name: &String| present.iter().any(|file| Layout::program_of(file) == *name);
        let mut left = present.iter().filter(|name| name.starts_with(&check) && !is_run(name));
        left.try_for_each(|name| self.disk.remove_synced(&self.layout.manifests.join(name)))
    }

    pub(super) fn remove_helper(&self, file: &str) -> Result<(), Error> {
        let names = [file, &Layout::program_of(file)];
        names.iter().try_for_each(|name| self.disk.remove_synced(&self.layout.manifests.join(name)))
    }
}
