//! What runs on a node. It has no Kubernetes client and no credentials: an [`Order`] arrives in the pod's
//! environment, a revision as a volume, and a [`Report`] leaves as the pod's termination message.
//!
//! The [`tasks`] are state machines over two traits, [`Disk`] and [`Host`], so that the same code runs on
//! [`linux`] and in the simulator.

mod directories;
mod disk;
mod health;
mod host;
pub mod linux;
pub mod readyz;
mod redact;
mod state;
mod store;
pub mod tasks;

pub use disk::{Access, Disk, Lock};
pub use host::{BootTime, Container, ContainerState, Host, LastWords, PathKind, Sandbox};
pub use state::{State, SwapPhase};
pub use store::{Layout, Store};

use std::io;
use std::path::PathBuf;

use crate::protocol::{FormatError, Site};

/// A node, as a task sees it.
pub struct Node<'a> {
    pub site: &'a Site,
    pub layout: Layout,
    pub disk: &'a dyn Disk,
    pub host: &'a dyn Host,
}

impl Node<'_> {
    /// A file in the manifest directory. It may be a link to a place that this pod has not mounted.
    fn read_manifest(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let found = self.disk.read(&self.layout.manifests.join(name))?;
        Ok(found.or_else(|| self.host.read_file(&format!("{}/{name}", self.site.paths.manifest_dir))))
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
    #[error("nothing to restore: {0}")]
    NothingToRestore(&'static str),
}
