//! A three-way merge: what has changed in a node's pod, made in a template too.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::compare::show;
use super::expand::{expand, is_templated, with_references};
use super::flags::flag_of;
use super::{Facts, patch};
use crate::api::NodeName;

pub(crate) struct Merger<'a> {
    pub node: &'a NodeName,
    /// Whether a person edited our file, as opposed to a tool writing its own anew.
    pub is_edit: bool,
    pub facts: &'a Facts,
    /// Gains each place where both sides changed the same thing.
    pub conflicts: &'a mut BTreeSet<String>,
    pub notes: &'a mut BTreeSet<String>,
}

/// `pod` with the edit that turned `before` into `after`. Where `pod` has its own value, that stays.
pub(crate) fn transplant(before: &Value, after: &Value, pod: &Value) -> Value {
    let (node, facts) = (NodeName::default(), Facts::default());
    let (mut conflicts, mut notes) = (BTreeSet::new(), BTreeSet::new());
    let mut merger = Merger { node: &node, is_edit: true, facts: &facts, conflicts: &mut conflicts, notes: &mut notes };
    let escaped = merger.merge(before, &templated(pod, &facts), after);
    expand(&escaped, &facts).unwrap_or(escaped)
}

impl Merger<'_> {
    /// `ours` is a template; `base` and `theirs` are as on the node. Null is absent.
    pub fn merge(&mut self, base: &Value, ours: &Value, theirs: &Value) -> Value {
        self.merge_at("", "", base, ours, theirs)
    }

    fn merge_at(&mut self, place: &str, field: &str, base: &Value, ours: &Value, theirs: &Value) -> Value {
        let expanded = expand(ours, self.facts).unwrap_or_else(|_| ours.clone());
        if base == theirs || expanded == *theirs {
            return ours.clone();
        }
        let path = place.trim_start_matches('.');
        match (ours, theirs) {
            (Value::Object(mine), Value::Object(new)) => {
                let keys: BTreeSet<&String> = mine.keys().chain(new.keys()).collect();
                let fields = keys.into_iter().map(|key| {
                    (key.clone(), self.merge_at(&format!("{place}.{key}"), key, &base[key], &ours[key], &theirs[key]))
                });
                Value::Object(fields.filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>())
            }
            (Value::Array(_), Value::Array(_) | Value::Null) | (Value::Null, Value::Array(_)) if is_keyed(field) => {
                let [base, ours, theirs] = [(base, base), (ours, &expanded), (theirs, theirs)]
                    .map(|(list, literal)| keyed(field, list, literal));
                let find = |list: &[(String, Value)], key: &str| {
                    list.iter().find(|(found, _)| found == key).map_or(Value::Null, |(_, item)| item.clone())
                };
                // In their order, which is what their next version will be compared with; ours follow.
                let keys = theirs
                    .iter()
                    .chain(ours.iter().filter(|(key, _)| find(&theirs, key).is_null()))
                    .map(|(key, _)| key);
                let items: Vec<Value> = keys
                    .map(|key| {
                        self.merge_at(
                            &format!("{place}[{key}]"),
                            "",
                            &find(&base, key),
                            &find(&ours, key),
                            &find(&theirs, key),
                        )
                    })
                    .filter(|item| !item.is_null())
                    .collect();
                if items.is_empty() { Value::Null } else { Value::Array(items) }
            }
            _ if expanded == *base => self.take(path, ours, theirs),
            _ => {
                // Keeping ours would put an old image back.
                let (winner, kept) = if field == "image" {
                    ("the node's", self.take(path, ours, theirs))
                } else {
                    ("the set's", ours.clone())
                };
                self.conflicts.insert(format!(
                    "{path}: the set has {} and {} has {}; kept {winner}",
                    show(ours),
                    self.node,
                    show(theirs)
                ));
                kept
            }
        }
    }

    fn take(&mut self, path: &str, ours: &Value, theirs: &Value) -> Value {
        if theirs.is_null() && self.is_edit {
            self.notes.insert(format!("{path}: {} has been removed on the node, and so from the set", show(ours)));
        } else if theirs.is_null() {
            // It was in the file when that was adopted, so it may be a person's: an encryption flag, say.
            let fix = "kept it; remove it unless it is your own";
            self.conflicts.insert(format!("{path}: {} is not in the regenerated file; {fix}", show(ours)));
            return ours.clone();
        } else if ours.as_str().is_some_and(|text| is_templated(text) && text.contains("vars.")) {
            self.conflicts.insert(format!(
                "{path}: {} now has {}, where the set has a variable; kept the set's, so edit the variable",
                self.node,
                show(theirs)
            ));
            return ours.clone();
        }
        templated(theirs, self.facts)
    }
}

fn templated(value: &Value, facts: &Facts) -> Value {
    match value {
        Value::String(text) => with_references(text, facts).into(),
        Value::Array(items) => items.iter().map(|item| templated(item, facts)).collect(),
        Value::Object(fields) => {
            Value::Object(fields.iter().map(|(key, field)| (key.clone(), templated(field, facts))).collect())
        }
        other => other.clone(),
    }
}

fn is_keyed(field: &str) -> bool {
    patch::merge_key(field).is_some() || ["command", "args"].contains(&field)
}

/// A list's items, each with what identifies it: its merge key, its flag, or the flag that it follows.
fn keyed(field: &str, list: &Value, literal: &Value) -> Vec<(String, Value)> {
    let mut items: Vec<(String, Value)> = Vec::new();
    for (item, literal) in list.as_array().into_iter().flatten().zip(literal.as_array().into_iter().flatten()) {
        let name = match (patch::merge_key(field), literal.as_str().and_then(flag_of), items.last()) {
            (Some(key), ..) => literal[key].as_str().map_or_else(|| literal[key].to_string(), String::from),
            (None, Some(flag), _) => flag.into(),
            (None, None, Some((previous, _))) => format!("after {previous}"),
            (None, None, None) => "0".into(),
        };
        let repeats = items.iter().filter(|(key, _)| key.split('#').next() == Some(&name)).count();
        items.push((if repeats == 0 { name } else { format!("{name}#{repeats}") }, item.clone()));
    }
    items
}
