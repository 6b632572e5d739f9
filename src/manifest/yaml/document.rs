//! A file's documents, for those who must tell a person what is wrong in them, and where.

use encoding_rs::UTF_8;
use serde_json::Value;

use super::compose::Composer;
use super::dialect::Masked;
use super::fault::{Fault, Unreadable, type_problem};
use super::tree::{Lines, Node, Parsed};
use super::{MAX_BYTES, first_document, is_json, json};
use crate::text;

/// A document of a file, which remembers where its fields are.
pub struct YamlDocument {
    pub file: String,
    pub value: Value,
    lines: Lines,
}

fn whole(file: &str, problem: impl Into<String>) -> Unreadable {
    Unreadable { file: file.into(), line: None, problem: problem.into() }
}

fn check_size(file: &str, bytes: &[u8]) -> Result<(), Unreadable> {
    if bytes.len() > MAX_BYTES { Err(whole(file, "it is larger than the limit of 1 MiB")) } else { Ok(()) }
}

fn decode(file: &str, bytes: &[u8]) -> Result<String, Unreadable> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(whole(file, format!("line {line} is not {}; save the file as UTF-8", encoding.name())));
    }
    Ok(text.into_owned())
}

/// As kubectl reads them. Unlike the kubelet, it tries YAML on what is not JSON after all.
fn documents(text: &str) -> Result<Vec<Parsed>, Fault> {
    let as_json = is_json(text.as_bytes()).then(|| json::all(text).ok()).flatten();
    let as_yaml = || {
        let masked = Masked::new(text);
        let mut documents = Composer::new(&masked);
        std::iter::from_fn(|| documents.next().transpose()).collect()
    };
    let mut all: Vec<Parsed> = as_json.map_or_else(as_yaml, Ok)?;
    all.retain(|parsed| !parsed.node.value.is_null());
    Ok(all)
}

fn repeated(file: &str, (line, key): &(u64, String), consequence: &str) -> Unreadable {
    let problem = format!("{:?} is a duplicate key{consequence}", text::clip(key, 80));
    Unreadable { file: file.into(), line: Some(*line), problem }
}

impl YamlDocument {
    fn new(file: &str, Node { value, lines }: Node) -> Self {
        Self { file: file.into(), value, lines }
    }

    /// Reads a file that must hold exactly one document.
    pub fn read(file: &str, bytes: &[u8]) -> Result<Self, Unreadable> {
        let mut all = Self::read_all(file, bytes)?;
        match (all.pop(), all.len()) {
            (Some(only), 0) => Ok(only),
            (None, _) => Err(whole(file, "it is empty")),
            (_, others) => Err(whole(file, format!("it holds {} documents; keep one", others + 1))),
        }
    }

    /// Reads YAML or JSON. Nothing is dropped: a repeated key is an error.
    pub fn read_all(file: &str, bytes: &[u8]) -> Result<Vec<Self>, Unreadable> {
        check_size(file, bytes)?;
        let text = decode(file, bytes)?;
        let all = documents(&text).map_err(|fault| fault.in_file(file, &text))?;
        if let Some(repeat) = all.iter().find_map(|parsed| parsed.repeats.first()) {
            return Err(repeated(file, repeat, "; keep one"));
        }
        Ok(all.into_iter().map(|parsed| Self::new(file, parsed.node)).collect())
    }

    /// Reads a manifest as the kubelet does, with a note on each thing that it passes over.
    pub fn read_manifest(file: &str, bytes: &[u8]) -> Result<(Self, Vec<String>), Unreadable> {
        check_size(file, bytes)?;
        let text = text::decode(bytes);
        let first = first_document(bytes)
            .map_err(|fault| decode(file, bytes).err().unwrap_or_else(|| fault.in_file(file, &text)))?;
        let count = documents(&text).map(|all| all.len()).ok();
        let Some(Parsed { node, repeats }) = first.filter(|first| !first.node.value.is_null()) else {
            let problem = "its first document is empty, and the kubelet reads no other; remove the extra ---";
            return Err(whole(file, if count == Some(0) { "it is empty" } else { problem }));
        };
        let repeats = repeats.iter().map(|repeat| repeated(file, repeat, "; the last counts, as for the kubelet"));
        let more = (count != Some(1)).then(|| whole(file, "only its first document counts, as for the kubelet"));
        Ok((Self::new(file, node), repeats.chain(more).map(|note| note.to_string()).collect()))
    }

    /// The items of a `List`, or else the document itself.
    pub fn into_items(mut self) -> Vec<Self> {
        let is_list = self.value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match self.value.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list).map(std::mem::take) {
            Some(items) => {
                let mut lines = self.lines.fields.remove("items").unwrap_or_default().items.into_iter();
                let item = |value| Self::new(&self.file, Node { value, lines: lines.next().unwrap_or_default() });
                items.into_iter().map(item).collect()
            }
            None => vec![self],
        }
    }

    /// A value of the wrong type.
    pub fn misread(&self, error: &serde_path_to_error::Error<serde_json::Error>) -> Unreadable {
        self.fault(&error.path().to_string(), &type_problem(error.inner()))
    }

    /// A problem with a field, written as `spec.containers[0].name`.
    pub fn fault(&self, field: &str, problem: &str) -> Unreadable {
        Unreadable { file: self.file.clone(), line: self.lines.of(field), problem: format!("{field}: {problem}") }
    }
}
