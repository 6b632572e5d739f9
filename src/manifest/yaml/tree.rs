//! A value that has been read, and where its parts were.

use std::collections::BTreeMap;

use serde_json::Value;

/// More than any label's or file's name has.
const MOST_DOTS_IN_A_KEY: usize = 16;

pub(super) struct Parsed {
    pub node: Node,
    /// Each key that a mapping has had before, with its line.
    pub repeats: Vec<(u64, String)>,
}

pub(super) struct Node {
    pub value: Value,
    pub lines: Lines,
}

#[derive(Default)]
pub(super) struct Lines {
    /// Where the value starts, or its key does.
    pub line: u64,
    pub fields: BTreeMap<String, Lines>,
    pub items: Vec<Lines>,
}

impl Node {
    pub fn at(line: u64, value: Value) -> Self {
        Self { value, lines: Lines { line, ..Lines::default() } }
    }

    pub fn push(&mut self, item: Self) {
        if let Value::Array(items) = &mut self.value {
            items.push(item.value);
            self.lines.items.push(item.lines);
        }
    }

    /// Returns whether the key is a repeat.
    pub fn insert(&mut self, key: &str, line: u64, field: Self) -> bool {
        self.value[key] = field.value;
        self.lines.fields.insert(key.into(), Lines { line, ..field.lines }).is_some()
    }
}

impl Lines {
    /// The line of a field such as `spec.containers[0].name`. One that is missing is blamed on its parent.
    pub fn of(&self, field: &str) -> Option<u64> {
        let parts: Vec<&str> = field.split(['.', '[', ']']).filter(|part| !part.is_empty()).collect();
        let (mut here, mut rest, mut line) = (self, &parts[..], None);
        while let Some((inner, used)) = here.step(rest) {
            (here, rest, line) = (inner, &rest[used..], Some(inner.line));
        }
        line
    }

    fn step(&self, parts: &[&str]) -> Option<(&Self, usize)> {
        if let Some(item) = parts.first()?.parse().ok().and_then(|index: usize| self.items.get(index)) {
            return Some((item, 1));
        }
        (1..=parts.len().min(MOST_DOTS_IN_A_KEY))
            .find_map(|used| Some((self.fields.get(&parts[..used].join("."))?, used)))
    }
}
