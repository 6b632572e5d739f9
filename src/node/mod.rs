//! What runs on a node. It has no Kubernetes client and no credentials: an [`Order`](crate::protocol::Order)
//! arrives in the pod's environment, a revision as a volume, and a [`Report`](crate::protocol::Report) leaves as
//! the pod's termination message.
//!
//! The [`tasks`] are state machines over two traits, [`Disk`] and [`Host`], so that the same code runs on
//! [`linux`] and in the simulator.

mod certificates;
mod directories;
mod disk;
pub mod etcd;
mod floating;
mod health;
mod helpers;
mod host;
mod invocation;
pub mod keys;
mod last_words;
mod layout;
mod lineage;
pub mod linux;
mod precautions;
mod probation;
pub mod readyz;
mod record;
pub mod rehearsal;
mod set_files;
mod state;
pub mod tasks;

pub use disk::{Access, Disk, Lock};
pub use host::{BootTime, Container, ContainerState, FileFacts, Files, Host, LastWords, Memory, PathKind, Sandbox};
pub use layout::Layout;
pub use lineage::Lineage;
use record::Saved;
pub use set_files::SetFiles;
pub use state::{NodeState, SwapPhase};

use std::io;
use std::path::PathBuf;

use self::disk::At;
use crate::manifest::ManifestFile;
use crate::protocol::{FormatError, Site};

/// A node, as a task sees it.
pub struct Node<'a> {
    pub site: &'a Site,
    pub layout: Layout,
    pub disk: &'a dyn Disk,
    pub host: &'a dyn Host,
}

/// None of this needs the lock: each file is only ever replaced whole.
impl Node<'_> {
    fn read_state(&self) -> Result<NodeState, Error> {
        let path = self.layout.state();
        let Some(bytes) = self.disk.read(&path).at("read", &path)? else { return Ok(NodeState::default()) };
        Ok(NodeState::decode(&path.display().to_string(), &bytes)?)
    }

    fn manifest_name(&self, state: &NodeState) -> String {
        state.record.other_owners_name().map_or_else(|| self.layout.file_name(), String::from)
    }

    /// The set's manifest.
    fn read_current(&self, state: &NodeState) -> Result<Option<ManifestFile>, Error> {
        let name = self.manifest_name(state);
        let file = match self.read_manifest(&name)? {
            // A link that leads nowhere is still someone's.
            None => self.list_manifests()?.contains(&name).then(|| ManifestFile::parse(&[], &self.layout.set)),
            found => found,
        };
        Ok(file.map(|file| state.record.recognise(file)))
    }

    /// The files that the kubelet reads: every one that is not hidden, whatever its extension.
    fn read_manifests(&self) -> Result<impl Iterator<Item = (String, ManifestFile)>, Error> {
        let mut files = Vec::new();
        for name in self.list_manifests()?.into_iter().filter(|name| !name.starts_with('.')) {
            match self.read_manifest(&name) {
                // The kubelet passes over the same.
                Err(Error::File { source, .. }) if source.kind() == io::ErrorKind::InvalidInput => {}
                read => files.extend(read?.map(|file| (name, file))),
            }
        }
        Ok(files.into_iter())
    }

    fn list_manifests(&self) -> Result<Vec<String>, Error> {
        self.disk.list(&self.layout.manifests).at("list", &self.layout.manifests)
    }

    /// A file in the manifest directory. It may be a link to a place that this pod has not mounted.
    fn read_manifest(&self, name: &str) -> Result<Option<ManifestFile>, Error> {
        let path = self.layout.manifests.join(name);
        let found = self.disk.read(&path).at("read", &path)?;
        let bytes = found.or_else(|| self.host.read_file(&self.shown_manifest(name)));
        Ok(bytes.map(|bytes| ManifestFile::parse(&bytes, &self.layout.set)))
    }

    /// The path that a file in the manifest directory has on the node itself.
    fn shown_manifest(&self, name: &str) -> String {
        Layout::on_node(self.site).manifests.join(name).display().to_string()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {operation} {}: {source}", path.display())]
    File { operation: &'static str, path: PathBuf, source: io::Error },
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("cannot {operation} through the container runtime: {problem}")]
    Runtime { operation: &'static str, problem: String },
    #[error("cannot restart the kubelet: {0}")]
    Kubelet(String),
    #[error("cannot lead the API server's connections to its stand-in: {0}")]
    Redirect(io::Error),
    #[error("nothing to restore: {0}")]
    NothingToRestore(&'static str),
    #[error("restoring would be {0}, which may not read the newer one's data; add --force to do it all the same")]
    Downgrade(crate::manifest::Downgrade),
    #[error("cannot restore that manifest: {0}; restore a snapshot of the older release into the data directory first")]
    EtcdDowngrade(String),
    #[error("that manifest {0}; add --force to restore it all the same")]
    KeyInUse(String),
    #[error("cannot count the stored objects: {0}")]
    Count(String),
}
