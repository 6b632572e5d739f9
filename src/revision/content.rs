//! A revision's content, and how it is stored in a Secret.
//!
//! The key `revision.json` holds the [`Document`]. Each distinct file is under its SHA-256, unencoded, so that
//! the whole of a Secret's capacity can be used.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Recipe, Salt};
use crate::api::{ContentHash, Override, digest};

/// The most data that the API server accepts in a Secret.
pub const MAX_BYTES: usize = 1024 * 1024;
/// The most that one pod's files may take. A key is stored once, but a node writes it out at each of its paths.
const MAX_WRITTEN: usize = 16 * MAX_BYTES;
/// Adds overlays, ejection and flags in overrides. Content that uses none of them is still written as version 1.
const OVERLAY_VERSION: u32 = 2;
/// Adds the salt, without which an older reader would compute other hashes. Only salted content is written so.
const FORMAT_VERSION: u32 = 3;
const DOCUMENT_KEY: &str = "revision.json";

/// Everything about a revision but the bytes of its files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    pub(super) format_version: u32,
    pub name: String,
    pub namespace: String,
    /// A template or an overlay, not expanded. The entries for `volumes` have only their names.
    pub template: Value,
    /// The volumes that are directories of this revision.
    pub volumes: BTreeSet<String>,
    pub files: Vec<File>,
    pub force_redeployment_reason: String,
    /// The volumes that are the node's live directories.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub live: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<StoredOverride>,
    /// The directory of the node that has the volumes, in place of the revision's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eject_to: Option<String>,
    /// Goes into every hash that covers the bytes of a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) salt: Option<Salt>,
}

/// An override, with the files taken out of its patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredOverride {
    pub rule: Override,
    pub volumes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct File {
    pub volume: String,
    pub path: String,
    pub mode: u32,
    /// Whether it came from a Secret, and so must be kept out of every message.
    pub secret: bool,
    pub digest: String,
    /// The index of the override that supplies it, if the template does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expand: bool,
    /// What expanding it asks about a node.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub references: BTreeSet<String>,
}

/// Deliberately not `Debug`: it holds Secret bytes.
#[derive(Clone, PartialEq)]
pub struct Content {
    pub document: Document,
    pub(super) blobs: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("it has format version {0}, which is newer than this operator; upgrade the operator")]
    Newer(u64),
    #[error("it is damaged ({0}); delete its Secret")]
    Damaged(String),
}

pub(super) fn has_flags(rule: &Override) -> bool {
    !rule.flags.is_empty() || !rule.remove_flags.is_empty()
}

impl Document {
    pub(super) fn new(recipe: Recipe, template: Value) -> Self {
        let is_plain = recipe.overlay.is_none() && recipe.eject_to.is_none() && !recipe.overrides.iter().any(has_flags);
        Self {
            format_version: if is_plain { 1 } else { OVERLAY_VERSION },
            salt: None,
            eject_to: None,
            name: recipe.name().into(),
            namespace: recipe.namespace().into(),
            template,
            volumes: BTreeSet::new(),
            files: Vec::new(),
            live: BTreeSet::new(),
            vars: BTreeMap::new(),
            overrides: Vec::new(),
            force_redeployment_reason: recipe.force_redeployment_reason.into(),
        }
    }

    pub fn is_overlay(&self) -> bool {
        self.template[super::overlay::KEY].is_object()
    }

    /// Everything that may end up in a pod's spec.
    pub(super) fn pod_parts(&self) -> impl Iterator<Item = &Value> {
        let rules = self.overrides.iter().map(|variant| &variant.rule);
        rules.flat_map(|rule| rule.flags.values().chain([&rule.patch])).chain([&self.template])
    }

    pub fn has_secrets(&self) -> bool {
        self.files.iter().any(|file| file.secret)
    }

    /// Makes it what a release without salts would have stored.
    pub(super) fn remove_salt(&mut self) {
        if self.salt.take().is_some() {
            let has_flags = self.overrides.iter().any(|variant| has_flags(&variant.rule));
            let is_plain = !self.is_overlay() && self.eject_to.is_none() && !has_flags;
            self.format_version = if is_plain { 1 } else { OVERLAY_VERSION };
        }
    }

    pub fn hash(&self) -> ContentHash {
        self.hash_of(self.hashed().as_bytes())
    }

    /// It confirms a guess at a Secret, so it is only for comparing with a hash that is public already.
    pub fn unsalted_hash(&self) -> ContentHash {
        ContentHash::of(self.hashed().as_bytes())
    }

    /// A hash, fit to be shown, of something that follows from the files.
    pub fn hash_of(&self, bytes: &[u8]) -> ContentHash {
        Salt::hash(self.salt.as_ref(), bytes)
    }

    /// Whether the two would have one hash under one salt.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.hashed() == other.hashed()
    }

    /// What goes in here can never change: a new hash for old content would restart every pod on an upgrade.
    fn hashed(&self) -> String {
        let files: Vec<Value> = self.files.iter().map(|f| json!([f.volume, f.path, f.mode, f.digest])).collect();
        let mut parts = vec![
            json!(self.namespace),
            self.template.clone(),
            json!(self.volumes),
            json!(files),
            json!(self.force_redeployment_reason),
        ];
        // Optional features count only when in use, so that adding one leaves other content's hash alone.
        let marks: Vec<Value> = self
            .files
            .iter()
            .enumerate()
            .filter(|(_, f)| f.expand || f.variant.is_some())
            .map(|(index, f)| json!([index, f.expand, f.variant]))
            .collect();
        let optional = [
            ("live", json!(self.live)),
            ("vars", json!(self.vars)),
            ("overrides", json!(self.overrides)),
            ("marks", json!(marks)),
            ("ejectTo", json!(self.eject_to.as_slice())),
        ];
        parts.extend(
            optional.iter().filter(|(_, value)| *value != json!([]) && *value != json!({})).map(|part| json!(part)),
        );
        let mut content = Value::Array(parts);
        content.sort_all_objects();
        content.to_string()
    }

    /// The files that only one of the two has in that form, as `volume/path`.
    pub fn changed_files(&self, other: &Self) -> BTreeSet<String> {
        let [own, others] = [self, other].map(|document| document.files.iter().collect::<BTreeSet<_>>());
        own.symmetric_difference(&others).map(|file| format!("{}/{}", file.volume, file.path)).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        json!(self).to_string().into_bytes()
    }
}

impl Content {
    /// Puts content together again from a node's copies of its files. `None` if one is missing or altered.
    pub fn reassemble(document: Document, read: impl Fn(&File) -> Option<Vec<u8>>) -> Option<Self> {
        let blob = |file: &File| Some((file.digest.clone(), read(file).filter(|bytes| digest(bytes) == file.digest)?));
        Some(Self { blobs: document.files.iter().map(blob).collect::<Option<_>>()?, document })
    }

    /// With `salt` in its hashes, if it has any Secret bytes. Other content stays as it is.
    #[must_use]
    pub fn salted(mut self, salt: &Salt) -> Self {
        if self.document.has_secrets() {
            (self.document.salt, self.document.format_version) = (Some(salt.clone()), FORMAT_VERSION);
        }
        self
    }

    /// Every file, with its bytes.
    pub fn files(&self) -> impl Iterator<Item = (&File, &[u8])> {
        self.document.files.iter().filter_map(|file| Some((file, self.blobs.get(&file.digest)?.as_slice())))
    }

    /// The bytes that count against [`MAX_BYTES`].
    pub fn size(&self) -> usize {
        self.document.to_bytes().len() + self.blobs.values().map(Vec::len).sum::<usize>()
    }

    /// The data of the revision's Secret.
    pub fn encode(&self) -> BTreeMap<String, Vec<u8>> {
        let mut data = self.blobs.clone();
        data.insert(DOCUMENT_KEY.into(), self.document.to_bytes());
        data
    }

    /// Reads a revision through `key`, which returns one value of its Secret.
    pub fn decode(key: impl Fn(&str) -> Option<Vec<u8>>) -> Result<Self, DecodeError> {
        let damaged = |error: serde_json::Error| DecodeError::Damaged(format!("{DOCUMENT_KEY}: {error}"));
        let document: Value = serde_json::from_slice(&key(DOCUMENT_KEY).unwrap_or_default()).map_err(damaged)?;
        if let Some(version) = document["formatVersion"].as_u64().filter(|&found| found > FORMAT_VERSION.into()) {
            return Err(DecodeError::Newer(version));
        }
        let document = Document::deserialize(document).map_err(damaged)?;
        let paths = document.files.iter().flat_map(|file| [&file.volume, &file.path, &file.digest]);
        if let Some(path) = paths
            .chain(&document.volumes)
            .chain(&document.live)
            .chain(document.overrides.iter().flat_map(|variant| &variant.volumes))
            .find(|path| !is_inside(path))
        {
            return Err(DecodeError::Damaged(format!("{path:?} would leave its directory")));
        }
        let mut blobs = BTreeMap::new();
        for file in &document.files {
            if blobs.contains_key(&file.digest) {
                continue;
            }
            let bytes = key(&file.digest).filter(|bytes| digest(bytes) == file.digest);
            let missing = || DecodeError::Damaged(format!("{}/{} is missing or altered", file.volume, file.path));
            blobs.insert(file.digest.clone(), bytes.ok_or_else(missing)?);
        }
        Ok(Self { document, blobs })
    }
}

/// Adds a file's size to the `total` that a node will write.
pub(super) fn count_written(total: &mut usize, size: usize) -> Result<(), String> {
    *total += size;
    if *total > MAX_WRITTEN {
        return Err(format!(
            "with this, the files take more than {MAX_WRITTEN} bytes (16 MiB) on a node, which writes a key once for \
             each of its paths; give large keys fewer paths"
        ));
    }
    Ok(())
}

/// Whether `path`, joined to a directory, names something in that directory.
pub(super) fn is_inside(path: &str) -> bool {
    !path.contains('\0') && path.split('/').all(|part| !matches!(part, "" | "." | "..") && part.len() <= 255)
}
