//! The version that every order, report and node's state is stamped with.
//!
//! During an upgrade either side may be the newer, so readers ignore fields that they do not know, and
//! `formatVersion` rises only for a change that an older reader would get wrong.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const FORMAT_VERSION: u64 = 1;

/// Something that is damaged, or from a newer release.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {what}: {problem}")]
pub struct FormatError {
    what: String,
    problem: String,
}

impl FormatError {
    pub fn new(what: &str, problem: impl std::fmt::Display) -> Self {
        Self { what: what.into(), problem: problem.to_string() }
    }
}

/// JSON with a `formatVersion`.
pub(crate) fn stamp(value: &impl Serialize) -> String {
    let mut value = json!(value);
    value["formatVersion"] = json!(FORMAT_VERSION);
    value.to_string()
}

pub(crate) fn read_stamped<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, FormatError> {
    let unreadable = |error| FormatError::new(what, error);
    let value: Value = serde_json::from_slice(bytes).map_err(unreadable)?;
    match value["formatVersion"].as_u64() {
        Some(..=FORMAT_VERSION) => T::deserialize(value).map_err(unreadable),
        Some(newer) => {
            Err(FormatError::new(what, format!("format version {newer} is newer than this program; upgrade it")))
        }
        None => Err(FormatError::new(what, "it has no formatVersion")),
    }
}
