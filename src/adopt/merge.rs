//! Bringing another owner's change to a manifest into the set, while keeping the set's own changes.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::generalize::{flag_of, with_references};
use super::manifest;
use crate::api::{ContentHash, StaticPodSet, StaticPodSetSpec};
use crate::cache::NodeView;
use crate::manifest::expand::{expand, is_templated};
use crate::manifest::{Facts, Manifest, Reference, essence, patch};
use crate::text;

/// A manifest that has been changed on a node.
pub struct Change {
    pub node: NodeView,
    /// What the change started from.
    pub base: Value,
    pub changed: Value,
}

pub struct Merged {
    pub set: Value,
    /// Where both sides changed the same thing.
    pub conflicts: Vec<String>,
    pub notes: Vec<String>,
}

pub fn merge(set: &StaticPodSet, changes: &[Change]) -> Merged {
    let mut spec = set.spec.clone();
    let (mut conflicts, mut notes) = (BTreeSet::new(), BTreeSet::new());
    let mut answers = Vec::new();
    for Change { node, base, changed } in changes {
        let [base, theirs] = [base, changed].map(|pod| {
            let mut template = essence(pod);
            template.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("name"));
            template
        });
        let rules: Vec<_> = spec.overrides.iter().filter(|rule| rule.applies_to(&node.name, &node.labels)).collect();
        let labels = node.labels.keys().cloned().map(Reference::Label);
        let references = labels
            .chain(node.annotations.keys().cloned().map(Reference::Annotation))
            .chain([Reference::Name, Reference::Ip]);
        let mut facts: Facts =
            references.filter_map(|reference| Some((reference.clone(), node.answer(&reference)?))).collect();
        for vars in [&spec.vars].into_iter().chain(rules.iter().map(|rule| &rule.vars)) {
            facts.define(vars);
        }

        let is_edit = Manifest::from(changed.clone()).token().is_some();
        let mut merger = Merger { node, is_edit, facts: facts.clone(), conflicts: &mut conflicts, notes: &mut notes };
        let template = merger.merge("", "", &base, &spec.template, &theirs);
        // A patch may cover the very field that has changed.
        let patched = patched(&template, &spec, node);
        if merger.merge("", "", &base, &patched, &theirs) != patched {
            conflicts.insert(format!("{}: its patch in spec.overrides hides the change; edit that patch", node.name));
        }
        spec.template = template;
        answers.push(facts);
    }
    // A file is released only if the set now has its images, so that applying the output can downgrade nothing.
    let mut fingerprints = BTreeSet::<ContentHash>::new();
    for (Change { node, changed, .. }, facts) in changes.iter().zip(&answers) {
        let ours = Manifest::from(expand(&patched(&spec.template, &spec, node), facts).unwrap_or_default());
        let theirs = Manifest::from(changed.clone());
        match theirs.images().find(|(image, _)| !ours.images().any(|(other, _)| other == *image)) {
            None => drop(fingerprints.insert(theirs.fingerprint())),
            Some((image, _)) => drop(conflicts.insert(format!(
                "{} runs {image} and the set would not; put that image in the set, apply it, and merge again",
                node.name
            ))),
        }
    }
    spec.merged_manifests = fingerprints.into_iter().collect();
    if spec.rollout.pinned_revision.take().is_some() {
        notes.insert("spec.rollout.pinnedRevision is left out, since it would keep the old content".into());
    }
    let mut metadata = json!({"name": set.name()});
    if let Some(labels) = &set.metadata.labels {
        metadata["labels"] = json!(labels);
    }
    let mut annotations = set.metadata.annotations.clone().unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    if !annotations.is_empty() {
        metadata["annotations"] = json!(annotations);
    }
    Merged {
        set: manifest(&metadata, &json!(spec)),
        conflicts: conflicts.into_iter().collect(),
        notes: notes.into_iter().collect(),
    }
}

fn patched(template: &Value, spec: &StaticPodSetSpec, node: &NodeView) -> Value {
    let mut patched = template.clone();
    for rule in spec.overrides.iter().filter(|rule| !rule.patch.is_null() && rule.applies_to(&node.name, &node.labels))
    {
        // The operator reports a patch that does not apply.
        let _ = patch::apply(&mut patched, &rule.patch);
    }
    patched
}

struct Merger<'a> {
    node: &'a NodeView,
    /// Whether a person edited our file, as opposed to a tool writing its own anew.
    is_edit: bool,
    facts: Facts,
    conflicts: &'a mut BTreeSet<String>,
    notes: &'a mut BTreeSet<String>,
}

impl Merger<'_> {
    /// `ours` is a template; `base` and `theirs` are as on the node. Null is absent.
    fn merge(&mut self, place: &str, field: &str, base: &Value, ours: &Value, theirs: &Value) -> Value {
        let expanded = expand(ours, &self.facts).unwrap_or_else(|_| ours.clone());
        if base == theirs || expanded == *theirs {
            return ours.clone();
        }
        let path = place.trim_start_matches('.');
        match (ours, theirs) {
            (Value::Object(mine), Value::Object(new)) => {
                let keys: BTreeSet<&String> = mine.keys().chain(new.keys()).collect();
                let fields = keys.into_iter().map(|key| {
                    (key.clone(), self.merge(&format!("{place}.{key}"), key, &base[key], &ours[key], &theirs[key]))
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
                        self.merge(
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
                    self.node.name,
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
                self.node.name,
                show(theirs)
            ));
            return ours.clone();
        }
        templated(theirs, self.node)
    }
}

fn show(value: &Value) -> String {
    if value.is_null() { "nothing".into() } else { text::clip(&value.to_string(), 120) }
}

fn templated(value: &Value, node: &NodeView) -> Value {
    match value {
        Value::String(text) => with_references(text, Some(node)).into(),
        Value::Array(items) => items.iter().map(|item| templated(item, node)).collect(),
        Value::Object(fields) => {
            Value::Object(fields.iter().map(|(key, field)| (key.clone(), templated(field, node))).collect())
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
