//! Server-side apply on a set's status, with the rules of its definition.
//!
//! No two managers share a field, so the status is the union of what each last applied.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

const KEYED_LISTS: [(&str, &str); 2] = [("conditions", "type"), ("nodeStatuses", "nodeName")];

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Conflict,
    Invalid(String),
}

#[derive(Clone, Default)]
pub struct AppliedStatus {
    by_manager: BTreeMap<&'static str, Value>,
    pub merged: Value,
}

impl AppliedStatus {
    /// Returns whether the object gets a new resource version.
    pub fn apply(&mut self, manager: &'static str, status: &Value, is_current: bool) -> Result<bool, Refusal> {
        if !is_current {
            return Err(Refusal::Conflict);
        }
        if self.by_manager.get(manager) == Some(status) {
            return Ok(false);
        }
        let others = self.by_manager.iter().filter(|(other, _)| **other != manager).map(|(_, status)| status);
        let merged = merge(&others.chain([status]).collect::<Vec<_>>());
        validate(&self.merged, &merged).map_err(Refusal::Invalid)?;
        self.by_manager.insert(manager, status.clone());
        self.merged = merged;
        Ok(true)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Lists come out sorted by key.
fn merge(applied: &[&Value]) -> Value {
    let own = |into: &mut Map<String, Value>, (field, value): (&String, &Value)| {
        assert!(into.insert(field.clone(), value.clone()).is_none(), "invariant 1: two managers write {field}");
    };
    let mut merged = Map::new();
    let plain =
        applied.iter().copied().flat_map(fields).filter(|(field, _)| KEYED_LISTS.iter().all(|(list, _)| list != field));
    plain.for_each(|field| own(&mut merged, field));
    for (list, key) in KEYED_LISTS {
        let mut entries: BTreeMap<&str, Map<String, Value>> = BTreeMap::new();
        for item in applied.iter().copied().flat_map(|status| items(&status[list])) {
            let entry = entries.entry(item[key].as_str().unwrap()).or_default();
            entry.remove(key);
            fields(item).for_each(|field| own(entry, field));
        }
        if !entries.is_empty() {
            merged.insert(list.into(), entries.into_values().map(Value::Object).collect());
        }
    }
    merged.into()
}

fn validate(old: &Value, new: &Value) -> Result<(), String> {
    let latest = |status: &Value| status["latestAvailableRevision"].as_i64();
    if latest(old).zip(latest(new)).is_some_and(|(old, new)| new < old) {
        return Err("revisions only rise".into());
    }
    let is_new = |entry: &&Value| items(&old["nodeStatuses"]).all(|known| known["nodeName"] != entry["nodeName"]);
    let is_membership = |entry: &Value| {
        !entry["nodeUID"].is_null()
            && fields(entry).all(|(field, _)| ["nodeName", "nodeUID", "nodeReady"].contains(&field.as_str()))
    };
    if items(&new["nodeStatuses"]).filter(is_new).all(is_membership) {
        Ok(())
    } else {
        Err("a new entry must have nodeUID".into())
    }
}
