//! What can go wrong, in words that a failed test can print as they are.

use std::{fmt, io, path::PathBuf, time::Duration};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(thiserror::Error)]
pub enum Error {
    #[error("a test cluster needs root to make its namespaces; run it through `make test` or sudo")]
    NotRoot,
    #[error("cannot make namespaces ({detail}); use a virtual machine or a privileged container")]
    NoNamespaces { detail: String },
    #[error("cannot find the program {name}; run scripts/setup, which installs it")]
    MissingProgram { name: String },
    #[error("{dir} is on overlayfs, where containerd cannot unpack images; point TMPDIR at another file system")]
    OverlayTempDir { dir: PathBuf },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("`{command}` failed ({status}): {stderr}")]
    Command { command: String, status: std::process::ExitStatus, stderr: String },
    #[error("{name} exited; its log ends:\n{log}")]
    Exited { name: String, log: String },
    #[error("waited {timeout:?} for {what}; last seen: {last}")]
    Timeout { what: String, timeout: Duration, last: String },
    #[error("cannot issue a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot parse {what}: {cause}")]
    Json { what: String, cause: serde_json::Error },
    #[error("the cluster has no node {name}; add it with add_node")]
    UnknownNode { name: String },
    #[error("cannot {action} node {name}: {reason}")]
    Node { action: &'static str, name: String, reason: &'static str },
    #[error("cannot {action} on this cluster; boot it with {needs}")]
    WrongMode { action: &'static str, needs: &'static str },
    #[error("kubeadm cannot use the image tag {tag:?}; give a version such as v1.34.2")]
    NotAVersion { tag: String },
    #[error("kubeadm finished an upgrade that was to fail:\n{output}")]
    NoRollback { output: String },
    #[error("{binary} is linked dynamically and cannot run in an empty image; build it with `make image`")]
    NotStatic { binary: PathBuf },
    #[error("{path} is no Linux executable ({cause}); add scripts and data with Image::file")]
    NotAProgram { path: PathBuf, cause: elf::ParseError },
}

/// `unwrap` prints this form, and a derived one would fold log excerpts into a single escaped line.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Names the operation behind an input or output error.
pub trait During<T> {
    /// `action` completes the sentence "cannot ...".
    fn during(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause: cause.into() })
    }
}
