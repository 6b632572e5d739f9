//! From the parser's events to values: anchors, merges, keys and limits.

use std::collections::HashMap;
use std::io::BufReader;

use libyaml_safer::{Event, EventData, MappingStyle, Parser, ScalarStyle, SequenceStyle};
use serde_json::{Value, json};

use super::dialect::Masked;
use super::fault::Fault;
use super::scalar::{self, STANDARD_TAG};
use super::tree::{Node, Parsed};
use super::{MAX_BYTES, MAX_DEPTH};

/// What anchors and aliases may copy in one file. It keeps the cost of reading in proportion to the size.
const MOST_COPIED: usize = 8 * MAX_BYTES;
/// About what a value takes in memory beside its text.
const BYTES_PER_VALUE: usize = 32;
/// go-yaml checks the characters of this many bytes at a time, so it never sees a bad one far past the first document.
const CHUNK: usize = 512;

pub(super) struct Composer<'a> {
    masked: &'a Masked,
    parser: Parser<BufReader<&'a [u8]>>,
    anchors: HashMap<String, Value>,
    copied: usize,
    repeats: Vec<(u64, String)>,
}

/// Where a value stands.
#[derive(Clone, Copy, Default)]
struct Within {
    depth: usize,
    brackets: bool,
}

fn line_of(event: &Event) -> u64 {
    event.start_mark.line + 1
}

impl<'a> Composer<'a> {
    pub fn new(masked: &'a Masked) -> Self {
        let mut parser = Parser::new();
        parser.set_input(BufReader::with_capacity(CHUNK, masked.text.as_bytes()));
        Self { masked, parser, anchors: HashMap::new(), copied: 0, repeats: Vec::new() }
    }

    /// The next document. It reads no further than that one's end.
    pub fn next(&mut self) -> Result<Option<Parsed>, Fault> {
        let mut start = self.event()?;
        if matches!(start.data, EventData::StreamStart { .. }) {
            start = self.event()?;
        }
        let EventData::DocumentStart { version_directive, .. } = &start.data else { return Ok(None) };
        if version_directive.is_some_and(|version| version.minor != 1) {
            return Err(Fault::new(line_of(&start), "Kubernetes reads only YAML 1.1; remove the %YAML line"));
        }
        self.anchors = HashMap::new();
        let first = self.event()?;
        let node = self.node(first, Within::default())?;
        self.event()?;
        Ok(Some(Parsed { node, repeats: std::mem::take(&mut self.repeats) }))
    }

    fn event(&mut self) -> Result<Event, Fault> {
        self.parser.parse().map_err(|error| Fault::of_syntax(&error, &self.masked.text))
    }

    /// The start of a list's next item or a map's next key.
    fn entry(&mut self) -> Result<Option<Event>, Fault> {
        Ok(Some(self.event()?).filter(|event| !matches!(event.data, EventData::SequenceEnd | EventData::MappingEnd)))
    }

    fn node(&mut self, event: Event, within: Within) -> Result<Node, Fault> {
        let (line, span) = (line_of(&event), [event.start_mark.index, event.end_mark.index]);
        let inner = |brackets| match within.depth {
            MAX_DEPTH.. => Err(Fault::too_deep(line)),
            depth => Ok(Within { depth: depth + 1, brackets }),
        };
        let (anchor, node) = match event.data {
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let is_plain = style == ScalarStyle::Plain;
                if is_plain && within.brackets && value.contains('?') {
                    return Err(Fault::new(line, "in brackets or braces, a value with ? must be in quotes"));
                }
                let text = self.masked.unmask(&value, style, span);
                let value = text.and_then(|text| scalar::resolve(text, tag.as_deref(), is_plain));
                (anchor, Node::at(line, value.map_err(|problem| Fault::new(line, problem))?))
            }
            EventData::SequenceStart { anchor, style, .. } => {
                let (inner, mut list) = (inner(style == SequenceStyle::Flow)?, Node::at(line, json!([])));
                while let Some(item) = self.entry()? {
                    list.push(self.node(item, inner)?);
                }
                (anchor, list)
            }
            EventData::MappingStart { anchor, style, .. } => {
                (anchor, self.mapping(line, inner(style == MappingStyle::Flow)?)?)
            }
            EventData::Alias { anchor } => {
                let unknown = "a value that starts with * names an anchor, and there is none such; put it in quotes";
                let value = self.anchors.get(&anchor).ok_or_else(|| Fault::new(line, unknown))?;
                (None, Node::at(line, copy(value, within.depth, line, &mut self.copied)?))
            }
            _ => return Err(Fault::new(line, "a value is missing here")),
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, copy(&node.value, within.depth, line, &mut self.copied)?);
        }
        Ok(node)
    }

    fn mapping(&mut self, line: u64, within: Within) -> Result<Node, Fault> {
        let mut map = Node::at(line, json!({}));
        while let Some(key) = self.entry()? {
            let (line, is_merge) = (line_of(&key), is_merge(&key.data));
            let key = self.node(key, within)?.value;
            let start = self.event()?;
            let is_alias = matches!(start.data, EventData::Alias { .. });
            let field = self.node(start, within)?;
            let key = match key {
                _ if is_merge => {
                    merge(&mut map.value, field.value, is_alias)
                        .ok_or_else(|| Fault::new(line, "<< takes a map, or a list of maps"))?;
                    continue;
                }
                Value::String(text) => text,
                Value::Number(_) | Value::Bool(_) => key.to_string(),
                _ => return Err(Fault::new(line, "a key cannot be null, a list or a map; put it in quotes")),
            };
            if map.insert(&key, line, field) {
                self.repeats.push((line, key));
            }
        }
        Ok(map)
    }
}

fn is_merge(key: &EventData) -> bool {
    let EventData::Scalar { value, tag, plain_implicit, .. } = key else { return false };
    value == "<<" && (*plain_implicit || tag.as_ref().and_then(|tag| tag.strip_prefix(STANDARD_TAG)) == Some("merge"))
}

/// Against the specification, go-yaml lets a merge replace the keys that come before it. In a list, the first map wins.
fn merge(map: &mut Value, given: Value, is_alias: bool) -> Option<()> {
    let sources = match given {
        Value::Array(items) if !is_alias => items,
        other => vec![other],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(fields) = source else { return None };
        map.as_object_mut()?.extend(fields);
    }
    Some(())
}

/// Copies a value to a place at `depth`, within the limits.
fn copy(value: &Value, depth: usize, line: u64, copied: &mut usize) -> Result<Value, Fault> {
    let mut left = vec![(value, depth)];
    while let Some((value, depth)) = left.pop() {
        *copied += BYTES_PER_VALUE + value.as_str().map_or(0, str::len);
        match value {
            Value::Array(_) | Value::Object(_) if depth >= MAX_DEPTH => return Err(Fault::too_deep(line)),
            Value::Array(items) => left.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(fields) => {
                *copied += fields.keys().map(String::len).sum::<usize>();
                left.extend(fields.values().map(|field| (field, depth + 1)));
            }
            _ => {}
        }
    }
    if *copied > MOST_COPIED {
        return Err(Fault::new(line, format!("its aliases make it too large: over {} MiB", MOST_COPIED >> 20)));
    }
    Ok(value.clone())
}
