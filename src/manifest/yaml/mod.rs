//! Reading and writing YAML as Kubernetes does: version 1.1, where `0644` is octal and `yes` is true.
//!
//! The kubelet and kubectl read with go-yaml, a port of libyaml. So the syntax here is libyaml's too, since a parser
//! that follows the specification refuses files that run.

mod compose;
mod dialect;
mod document;
mod fault;
mod json;
mod scalar;
mod tree;

use encoding_rs::UTF_8;
use serde::Serialize;
use serde_json::Value;

use self::compose::Composer;
use self::dialect::Masked;
pub use self::document::YamlDocument;
use self::fault::Fault;
pub use self::fault::{Unreadable, type_problem};
use self::tree::Parsed;

/// No larger pod would fit a revision.
pub const MAX_BYTES: usize = 1 << 20;
/// A real pod is about ten levels deep.
pub const MAX_DEPTH: usize = 48;

/// The first document, with the last of two equal keys winning, or `None` for what the kubelet would not read.
pub fn as_the_kubelet_reads(bytes: &[u8]) -> Option<Value> {
    first_document(bytes).ok()?.map(|parsed| parsed.node.value)
}

/// A file as UTF-8, in which the kubelet reads the same.
pub(super) fn text_of(bytes: &[u8]) -> String {
    let text = UTF_8.decode(bytes).0;
    // The byte-order mark is all that makes such a file YAML, which allows more than JSON does.
    if is_json(text.as_bytes()) && !is_json(bytes) { format!("\u{feff}{text}") } else { text.into_owned() }
}

pub fn write(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })
}

/// The kubelet gives such a file to its JSON reader, and never tries it as YAML.
fn is_json(bytes: &[u8]) -> bool {
    bytes.utf8_chunks().next().is_some_and(|chunk| chunk.valid().trim_start().starts_with('{'))
}

fn first_document(bytes: &[u8]) -> Result<Option<Parsed>, Fault> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let mut first = if is_json(bytes) {
        Some(json::only(&text)?)
    } else {
        // The JSON reader replaces such bytes. The YAML reader refuses them, even in a comment, once it gets to them.
        let text = if is_malformed { text.replace(char::REPLACEMENT_CHARACTER, "\0").into() } else { text };
        Composer::new(&Masked::new(&text)).next()?
    };
    if let Some(fields) = first.as_mut().and_then(|parsed| parsed.node.value.as_object_mut()) {
        // These two alone are looked up without regard to case.
        for name in ["apiVersion", "kind"] {
            let spelt = fields.keys().filter(|key| key.eq_ignore_ascii_case(name)).max().cloned();
            if let Some(value) = spelt.filter(|spelt| spelt != name).and_then(|spelt| fields.remove(&spelt)) {
                fields.insert(name.into(), value);
            }
        }
    }
    Ok(first)
}
