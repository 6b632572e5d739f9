//! Telling the structure of a Kubernetes configuration file from what it guards.

use std::collections::HashSet;

use serde_json::Value;

/// Their values say what a document is and what it is about, and errors quote them.
const KEYS: [&str; 11] = [
    "apiVersion",
    "kind",
    "name",
    "resources",
    "server",
    "cluster",
    "user",
    "contexts",
    "current-context",
    "namespace",
    "endpoint",
];
/// Below these the keys are the author's own, so `user` may be half of a login.
const FREE_FORM: [&str; 4] = ["data", "stringData", "binaryData", "config"];

/// The strings of one document.
#[derive(Default)]
pub(super) struct Strings<'a> {
    structure: HashSet<&'a str>,
    /// The rest, each after its key.
    pub secret: Vec<(&'a str, &'a str)>,
}

impl<'a> Strings<'a> {
    pub fn of(document: &'a Value) -> Self {
        let mut strings = Self::default();
        strings.add("", document, document["apiVersion"].is_string() && document["kind"].is_string());
        strings
    }

    fn add(&mut self, key: &'a str, value: &'a Value, has_schema: bool) {
        match value {
            Value::String(text) if has_schema && KEYS.contains(&key) && !may_hold_login(text) => {
                self.structure.insert(text);
            }
            Value::String(text) => self.secret.push((key, text)),
            Value::Array(items) => items.iter().for_each(|item| self.add(key, item, has_schema)),
            Value::Object(fields) => {
                let has_schema = has_schema && !FREE_FORM.contains(&key);
                fields.iter().for_each(|(key, value)| self.add(key, value, has_schema));
            }
            _ => {}
        }
    }

    /// `key` is `None` for an item of a list.
    pub fn is_structure(&self, key: Option<&str>, value: &str) -> bool {
        key.is_none_or(|key| KEYS.contains(&key)) && self.structure.contains(value)
    }

    pub fn has_structure(&self) -> bool {
        !self.structure.is_empty()
    }
}

fn may_hold_login(text: &str) -> bool {
    text.contains("://") && text.contains(['@', '?'])
}
