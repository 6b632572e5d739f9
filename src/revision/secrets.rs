//! The names of the Secrets that hold content.

use super::deployment::stem;
use crate::api::{ContentHash, Revision};

/// The name of a revision's Secret.
pub fn revision_secret(set: &str, revision: Revision) -> String {
    format!("{set}-revision-{revision}")
}

/// The name of the Secret that holds one content of the live volumes.
pub fn live_secret(set: &str, hash: &ContentHash) -> String {
    format!("{set}-live-{hash}")
}

/// The Secret that a Deployment's pods with this content read.
pub fn files_secret(name: &str, hash: &ContentHash) -> String {
    format!("{}-files-{hash}", stem(name))
}
