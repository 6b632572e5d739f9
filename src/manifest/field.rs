//! A place in a pod, which can be read, named in a message, and removed.

use serde_json::Value;

use super::Invalid;

#[derive(Clone)]
pub(crate) struct Field<'a> {
    /// As in `spec.containers[0].name`.
    pub name: String,
    /// Null if it is absent.
    pub value: &'a Value,
    /// As in `/spec/containers/0/name`, which a key with dots cannot confuse.
    pub pointer: String,
}

impl<'a> Field<'a> {
    pub fn root(pod: &'a Value) -> Self {
        Self { name: String::new(), value: pod, pointer: String::new() }
    }

    pub fn get(&self, key: &str) -> Self {
        let name = if self.name.is_empty() { key.into() } else { format!("{}.{key}", self.name) };
        let pointer = format!("{}/{}", self.pointer, key.replace('~', "~0").replace('/', "~1"));
        Self { name, value: &self.value[key], pointer }
    }

    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let Self { name, value, pointer } = self.clone();
        value.as_array().into_iter().flatten().enumerate().map(move |(index, value)| Self {
            name: format!("{name}[{index}]"),
            value,
            pointer: format!("{pointer}/{index}"),
        })
    }

    /// Those that are not null, each with its key.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let parent = self.clone();
        let given = self.value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        given.map(move |(key, _)| (key.as_str(), parent.get(key)))
    }

    /// Of a pod's spec.
    pub fn containers(&self) -> impl Iterator<Item = Self> + use<'a> {
        self.get("initContainers").items().chain(self.get("containers").items())
    }

    /// Empty if it is absent or no text.
    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    /// Whether it says more than its absence would.
    pub fn is_set(&self) -> bool {
        is_set(self.value)
    }

    pub fn invalid(&self, problem: impl Into<String>) -> Invalid {
        Invalid::new(&self.name, problem)
    }
}

pub(crate) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

/// Takes a field out of its map. Returns the map's pointer if that leaves it empty.
pub(super) fn remove<'a>(pod: &mut Value, pointer: &'a str) -> Option<&'a str> {
    let (parent, key) = pointer.rsplit_once('/')?;
    let fields = pod.pointer_mut(parent)?.as_object_mut()?;
    fields.remove(&key.replace("~1", "/").replace("~0", "~"));
    fields.is_empty().then_some(parent)
}
