//! Reading and writing YAML as Kubernetes does: version 1.1, where `0644` is octal and `yes` is true.

use std::fmt::{self, Formatter};

use encoding_rs::UTF_8;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{DuplicateKeyPolicy, Error, ExternalMessageSource, Options, Spanned};

/// No larger pod would fit a revision.
pub const MAX_BYTES: usize = 1 << 20;
/// A real pod is about ten levels deep.
pub const MAX_DEPTH: usize = 48;

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{file}{}: {problem}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Unreadable {
    pub file: String,
    pub line: Option<u64>,
    pub problem: String,
}

/// A document of a file, which remembers where its fields are.
pub struct YamlDocument {
    pub file: String,
    text: String,
    /// How many lines of the file come before `text`.
    skipped: u64,
    pub value: Value,
}

fn options(duplicate_keys: DuplicateKeyPolicy) -> Options {
    serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_total_scalar_bytes: 4 * MAX_BYTES, max_nodes: 100_000 },
    }
}

/// The first document, with the last of two equal keys winning, or `None` for what the kubelet would not read.
pub fn as_the_kubelet_reads(bytes: &[u8]) -> Option<Value> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    serde_json::from_str(&text).ok().or_else(|| {
        // The kubelet's JSON reader replaces such bytes, but its YAML reader refuses them, even in a comment.
        if is_malformed {
            return None;
        }
        let mut reader = text.as_bytes();
        serde_saphyr::read_with_options(&mut reader, options(DuplicateKeyPolicy::LastWins)).next()?.ok()
    })
}

pub fn write(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })
}

impl YamlDocument {
    /// Reads a file that must hold exactly one document.
    pub fn read(file: &str, bytes: &[u8]) -> Result<Self, Unreadable> {
        let mut all = Self::read_all(file, bytes)?;
        let problem = match (all.pop(), all.len()) {
            (Some(only), 0) => return Ok(only),
            (None, _) => "it is empty".into(),
            (_, others) => format!("it holds {} documents, and the kubelet reads only the first; keep one", others + 1),
        };
        Err(Unreadable { file: file.into(), line: None, problem })
    }

    /// Reads YAML or JSON. Nothing is dropped: a repeated key is an error.
    pub fn read_all(file: &str, bytes: &[u8]) -> Result<Vec<Self>, Unreadable> {
        let unreadable = |line: Option<u64>, problem: String| Unreadable { file: file.into(), line, problem };
        if bytes.len() > MAX_BYTES {
            return Err(unreadable(None, "it is larger than the limit of 1 MiB".into()));
        }
        let (text, encoding, is_malformed) = UTF_8.decode(bytes);
        if is_malformed {
            let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
            return Err(unreadable(None, format!("line {line} is not {}; save the file as UTF-8", encoding.name())));
        }
        let parsed = serde_saphyr::from_multiple_with_options::<Value>(&text, options(DuplicateKeyPolicy::Error));
        let documents = parsed.map_err(|error| match placeholder(&text) {
            Some(line) => {
                unreadable(Some(line), "this is an unrendered template (Jinja or Helm); render it first".into())
            }
            None => unreadable(error.location().map(|place| place.line()), explain(&error, &text)),
        })?;
        let documents: Vec<Value> = documents.into_iter().filter(|value| !value.is_null()).collect();
        // Better no line than a wrong one.
        let mut pieces = Some(pieces(&text)).filter(|pieces| pieces.len() == documents.len()).into_iter().flatten();
        let document = |value| {
            let (skipped, text) = pieces.next().unwrap_or_default();
            Self { file: file.into(), text, skipped, value }
        };
        Ok(documents.into_iter().map(document).collect())
    }

    /// The items of a `List`, or else the document itself.
    pub fn into_items(mut self) -> Vec<Self> {
        let is_list = self.value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match self.value.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list).map(std::mem::take) {
            Some(items) => {
                let item = |value| Self { file: self.file.clone(), text: String::new(), skipped: 0, value };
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
        let path: Vec<&str> = field.split(['.', '[', ']']).filter(|part| !part.is_empty()).collect();
        // A field that is missing is blamed on its parent.
        let line = (1..=path.len()).rev().find_map(|length| {
            let mut line = None;
            let seek = Seek { path: &path[..length], line: &mut line };
            let _ = serde_saphyr::with_deserializer_from_str_with_options(
                &self.text,
                options(DuplicateKeyPolicy::Error),
                |de| seek.deserialize(de),
            );
            line
        });
        Unreadable {
            file: self.file.clone(),
            line: line.map(|line| line + self.skipped),
            problem: format!("{field}: {problem}"),
        }
    }
}

/// What is wrong with `text`, in words that say what to do.
fn explain(error: &Error, text: &str) -> String {
    let too_large = || format!("it is nested more than {MAX_DEPTH} levels deep, or its aliases make it too large");
    match error {
        Error::AliasError { error, .. } => explain(error, text),
        // The parser would quote the value, which may be a Secret's.
        Error::NonFiniteFloat { .. } => "this value reads as a number that is out of range; put it in quotes".into(),
        Error::Budget { .. }
        | Error::AliasReplayCounterOverflow { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => too_large(),
        Error::ExternalMessage { source, .. }
            if let ExternalMessageSource::Parser(scan) = &**source
                && matches!(scan.kind(), ErrorKind::RecursionLimitExceeded) =>
        {
            too_large()
        }
        _ => mishap(text).map_or_else(|| error.to_string(), |(line, cause)| format!("{error}; line {line} {cause}")),
    }
}

/// What is wrong with a value of the wrong type. `serde_json` has one variant for all such errors, so the type that
/// was expected is only in the text.
pub fn type_problem(error: &serde_json::Error) -> String {
    let problem = error.to_string();
    if problem.ends_with("expected a string") { problem + "; put it in quotes" } else { problem }
}

/// The text of each document that is not empty, with the number of lines before it.
fn pieces(text: &str) -> Vec<(u64, String)> {
    let is_marker =
        |line: &str| line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
    let mut pieces = vec![(0, String::new())];
    for (line, before) in text.split_inclusive('\n').zip(0..) {
        match pieces.last_mut() {
            Some((_, piece)) if !is_marker(line) => piece.push_str(line),
            _ => pieces.push((before, line.into())),
        }
    }
    let has_content =
        |line: &str| !matches!(line.trim_start_matches("---").trim().chars().next(), None | Some('#' | '%'));
    pieces.retain(|(_, piece)| piece.lines().any(has_content));
    pieces
}

/// The first line that shows the text to have been pasted or saved badly, which may be why it cannot be read.
fn mishap(text: &str) -> Option<(u64, &'static str)> {
    text.lines().zip(1..).find_map(|(line, number)| match line {
        _ if line.contains('\0') => Some((number, "has a zero byte, as UTF-16 does; save the file as UTF-8")),
        _ if line.starts_with("```") => Some((number, "is a Markdown fence; remove it")),
        _ if line.contains('\u{a0}') => Some((number, "has a non-breaking space; use a plain one")),
        _ => None,
    })
}

/// The first line where a template's markup stands in place of a value or a key.
fn placeholder(text: &str) -> Option<u64> {
    let is_markup = |line: &str| {
        let value = line.split_once(": ").map_or(line, |(_, value)| value).trim_start_matches([' ', '-']);
        value.starts_with("{{") || line.trim_start().starts_with("{%")
    };
    text.lines().zip(1..).find(|(line, _)| is_markup(line)).map(|(_, number)| number)
}

/// Walks a document to a field, and notes its line.
struct Seek<'a> {
    path: &'a [&'a str],
    line: &'a mut Option<u64>,
}

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if !self.path.is_empty() {
            return deserializer.deserialize_any(self);
        }
        *self.line = Some(Spanned::<IgnoredAny>::deserialize(deserializer)?.referenced.line());
        Ok(())
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == self.path[0] {
                return map.next_value_seed(Seek { path: &self.path[1..], line: self.line });
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for _ in 0..self.path[0].parse().unwrap_or(0_usize) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek { path: &self.path[1..], line: self.line }).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_means_what_the_kubelet_reads_in_its_bytes() {
        let marked = "\u{feff}a: é\r\n";
        let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
        for saved in ["a: é".into(), marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let saved: Vec<u8> = saved;
            assert_eq!(as_the_kubelet_reads(&saved), Some(json!({"a": "é"})), "{saved:?}");
        }
        assert_eq!(as_the_kubelet_reads(b"{\"a\": \"\xe9\"}"), Some(json!({"a": "\u{fffd}"})));
        assert_eq!(as_the_kubelet_reads(b"a: b # caf\xe9\n"), None);
    }

    #[test]
    fn each_kind_of_fault_gets_its_own_advice() {
        for (text, expected) in [
            ("a: 1e999", "put it in quotes"),
            ("a\0:\0 \0b\0", "as UTF-16 does"),
            ("a: *nowhere", "unknown anchor"),
            // These are keys, whatever the parser's own limits are called.
            ("budget: 1\nbudget: 2", "duplicate"),
            ("alias: 1\nalias: 2", "duplicate"),
            (&("[".repeat(60) + &"]".repeat(60)), "48 levels"),
        ] {
            let problem = YamlDocument::read("file", text.as_bytes()).err().unwrap().problem;
            assert!(problem.contains(expected) && !problem.contains("1e999"), "{text}: {problem}");
        }
    }
}
