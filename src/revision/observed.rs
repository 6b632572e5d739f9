//! The values of `spec.inputs`: how one is read from an object, and how they are kept in a Secret.
//!
//! The key `inputs.json` holds an index. Each distinct value is under its SHA-256, as in a revision.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Input, InputKind, Salt};
use crate::api::{ContentHash, CopySource, InputSpec, digest};

const FORMAT_VERSION: u32 = 1;
const INDEX_KEY: &str = "inputs.json";
/// The one key of a variable's content.
const VALUE_KEY: &str = "value";

/// One input's value. Deliberately not `Debug`: it may hold Secret bytes.
#[derive(Clone, PartialEq)]
pub struct Held {
    /// Of where it was read. A value says nothing about an input that has since been pointed elsewhere.
    origin: ContentHash,
    pub is_default: bool,
    pub content: Input,
}

/// Why an object gives an input no value. The text names the object, and never holds its content.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    Missing(String),
    Unusable(String),
}

#[derive(Clone, Default, PartialEq)]
pub struct Observed(BTreeMap<String, Held>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Index {
    format_version: u32,
    inputs: BTreeMap<String, IndexEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct IndexEntry {
    origin: ContentHash,
    is_default: bool,
    digests: BTreeMap<String, String>,
}

fn origin(input: &InputSpec) -> ContentHash {
    let mut place = json!([input.object, input.field, input.copy]);
    place.sort_all_objects();
    ContentHash::of(place.to_string().as_bytes())
}

impl Held {
    /// What `object` gives `input`; `None` is an object that does not exist.
    pub fn read(input: &InputSpec, object: Option<&Value>) -> Result<Self, Gap> {
        let Some(source) = input.source() else { return Err(Gap::Unusable("it has neither object nor copy".into())) };
        let absent = || Gap::Missing(format!("{source} does not exist"));
        if let Some(copy) = &input.copy {
            let data = copied(copy, object.ok_or_else(absent)?).map_err(|gap| gap.about(&source.to_string()))?;
            return Ok(Self { origin: origin(input), is_default: false, content: Input { data, ..Input::default() } });
        }
        let field = input.field.as_deref().unwrap_or_default();
        let decoded = object.filter(|_| input.is_secret()).map(|secret| decode_secret(secret, field)).transpose();
        let decoded = decoded.map_err(|gap| gap.about(&source.to_string()))?;
        let found =
            decoded.as_ref().or(object).and_then(|object| object.pointer(field)).filter(|found| !found.is_null());
        match (found, &input.default) {
            (Some(value), _) => Ok(Self::variable(input, value, false)),
            (None, Some(default)) => Ok(Self::variable(input, default, true)),
            (None, None) if object.is_none() => Err(absent()),
            (None, None) => Err(Gap::Missing(format!("{source} has no field {field}"))),
        }
    }

    /// As [`Held::read`], but a default stands in only for an object that has yet to come, not for one that has gone.
    pub fn renew(input: &InputSpec, object: Option<&Value>, last_good: Option<&Self>) -> Result<Self, Gap> {
        match input.source().filter(|_| object.is_none() && last_good.is_some_and(|last| !last.is_default)) {
            Some(source) => Err(Gap::Missing(format!("{source} does not exist"))),
            None => Self::read(input, object),
        }
    }

    /// A string as it is, and anything else as JSON.
    pub fn variable(input: &InputSpec, value: &Value, is_default: bool) -> Self {
        let mut value = value.clone();
        value.sort_all_objects();
        let text = if let Value::String(text) = value { text } else { value.to_string() };
        let content = Input { data: [(VALUE_KEY.to_owned(), text.into_bytes())].into(), ..Input::default() };
        Self { origin: origin(input), is_default, content }
    }

    /// A variable's value.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.content.data.get(VALUE_KEY).map_or(&[], Vec::as_slice)).into_owned()
    }

    /// At least what it takes in the Secret, with its part of the index.
    pub fn size(&self) -> usize {
        const PER_ENTRY: usize = 160;
        PER_ENTRY + self.content.data.iter().map(|(key, bytes)| PER_ENTRY + key.len() + bytes.len()).sum::<usize>()
    }

    fn entry(&self) -> IndexEntry {
        let digests = self.content.data.iter().map(|(key, bytes)| (key.clone(), digest(bytes))).collect();
        IndexEntry { origin: self.origin.clone(), is_default: self.is_default, digests }
    }

    /// Has no salt, so it is never shown.
    pub fn hash(&self) -> ContentHash {
        ContentHash::of(json!(self.entry()).to_string().as_bytes())
    }
}

impl Gap {
    fn about(self, source: &str) -> Self {
        match self {
            Self::Missing(problem) => Self::Missing(format!("{source} {problem}")),
            Self::Unusable(problem) => Self::Unusable(format!("{source} {problem}")),
        }
    }
}

fn copied(copy: &CopySource, object: &Value) -> Result<BTreeMap<String, Vec<u8>>, Gap> {
    let whole = match copy.kind {
        InputKind::ConfigMap => ConfigMap::deserialize(object).map(Input::from),
        InputKind::Secret => Secret::deserialize(object).map(Input::from),
    };
    // The reader's own message would quote the value.
    let mut data = whole.map_err(|_| Gap::Unusable("has malformed data".into()))?.data;
    if let Some(key) = copy.keys.iter().find(|key| !data.contains_key(*key)) {
        return Err(Gap::Missing(format!("has no key {key:?}")));
    }
    data.retain(|key, _| copy.keys.is_empty() || copy.keys.contains(key));
    Ok(data)
}

/// The Secret, with the data at or below `field` as text.
fn decode_secret(secret: &Value, field: &str) -> Result<Value, Gap> {
    let mut secret = secret.clone();
    for (key, value) in secret.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
        if field == "/data" || field.strip_prefix("/data/") == Some(key) {
            let bytes = STANDARD.decode(value.as_str().unwrap_or_default()).ok();
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            *value = json!(text.ok_or(Gap::Unusable(format!("has no text in key {key:?}; mount it through a copy")))?);
        }
    }
    Ok(secret)
}

impl FromIterator<(String, Held)> for Observed {
    fn from_iter<I: IntoIterator<Item = (String, Held)>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl Observed {
    pub const NOTHING: Self = Self(BTreeMap::new());

    pub fn get(&self, name: &str) -> Option<&Held> {
        self.0.get(name)
    }

    /// The value that was read for `input`, from where it points now.
    pub fn last_good(&self, input: &InputSpec) -> Option<&Held> {
        self.get(&input.name).filter(|held| held.origin == origin(input))
    }

    fn index(&self) -> Vec<u8> {
        let index: BTreeMap<&String, IndexEntry> = self.0.iter().map(|(name, held)| (name, held.entry())).collect();
        json!({"formatVersion": FORMAT_VERSION, "inputs": index}).to_string().into_bytes()
    }

    /// `None` if there are no values. It is public, so it takes a salt if any of them is a Secret's.
    pub fn hash(&self, salt: Option<&Salt>) -> Option<ContentHash> {
        (!self.0.is_empty()).then(|| Salt::hash(salt, &self.index()))
    }

    /// The data of the Secret.
    pub fn encode(&self) -> BTreeMap<String, Vec<u8>> {
        let values = self.0.values().flat_map(|held| held.content.data.values());
        values.map(|bytes| (digest(bytes), bytes.clone())).chain([(INDEX_KEY.into(), self.index())]).collect()
    }

    /// Whatever is damaged, or of a newer format, is left out, and so has no last good value.
    pub fn decode(stored: &Input) -> Self {
        let index = stored.data.get(INDEX_KEY).and_then(|bytes| serde_json::from_slice::<Index>(bytes).ok());
        let entries = index.filter(|index| index.format_version <= FORMAT_VERSION).map(|index| index.inputs);
        let held = |(name, entry): (String, IndexEntry)| {
            let value = |(key, sum): (String, String)| {
                Some((key, stored.data.get(&sum).filter(|bytes| digest(bytes) == sum)?.clone()))
            };
            let content =
                Input { data: entry.digests.into_iter().map(value).collect::<Option<_>>()?, ..Input::default() };
            Some((name, Held { origin: entry.origin, is_default: entry.is_default, content }))
        };
        entries.into_iter().flatten().filter_map(held).collect()
    }
}
