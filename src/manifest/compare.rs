//! Whether two manifests run the same pod, and where they differ.

use std::fmt::{self, Display, Formatter};

use serde_json::{Value, json};

use super::container::{host_path, items, items_mut, volume};
use super::typed::fill_blanks;
use super::{fill_priority, flags, surplus};
use crate::api::labels;
use crate::text;

/// What a manifest says, without our marks and without the fields that tools write and that say nothing.
fn essence(pod: &Value) -> Value {
    let mut pod = pod.clone();
    fill_blanks(&mut pod);
    drop_nulls(&mut pod);
    let mut metadata = pod["metadata"].as_object().cloned().unwrap_or_default();
    for key in ["labels", "annotations"] {
        if let Some(map) = metadata.get_mut(key).and_then(Value::as_object_mut) {
            map.retain(|key, _| !key.starts_with(labels::PREFIX));
        }
    }
    metadata.retain(|_, value| *value != json!({}));
    if metadata.get("namespace").is_none_or(|namespace| namespace == "") {
        metadata.insert("namespace".into(), json!("default"));
    }
    if let Some(fields) = pod.as_object_mut() {
        fields.retain(|key, value| {
            !(["apiVersion", "kind"].contains(&key.as_str()) || (key == "status" && *value == json!({})))
        });
        fields.insert("metadata".into(), Value::Object(metadata));
    }
    pod
}

/// The part of that which a set can run.
fn usable(pod: &Value) -> Value {
    let mut pod = pod.clone();
    surplus::shed(&mut pod);
    essence(&pod)
}

/// The template of the set that would run this manifest's pod.
pub(crate) fn template_of(pod: &Value) -> Value {
    let mut template = usable(pod);
    template.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("name"));
    template
}

/// The manifest as it would be had no set written it, and without what a set cannot run.
pub(crate) fn unmarked(pod: &Value) -> Value {
    let mut pod = usable(pod);
    if pod.is_object() {
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    }
    pod
}

fn with_flags_in_order(pod: &Value) -> Value {
    let mut pod = pod.clone();
    if let Some(spec) = pod.get_mut("spec") {
        items_mut(spec, "containers").for_each(flags::sort);
    }
    pod
}

pub fn is_same_but_for_flag_order(ours: &Value, theirs: &Value) -> bool {
    differences(&with_flags_in_order(ours), &with_flags_in_order(theirs)).is_empty()
}

/// Whether two manifests give each container the same, whatever they call their volumes and however they order things.
pub(crate) fn has_same_effect(ours: &Value, theirs: &Value) -> bool {
    let [ours, theirs] = [ours, theirs].map(|pod| {
        let mut plain = usable(pod);
        let Some(spec) = plain.get_mut("spec").filter(|spec| spec.is_object()) else { return plain };
        spec["volumes"] = Value::Null;
        for list in ["initContainers", "containers"] {
            for container in items_mut(spec, list).filter(|container| container.is_object()) {
                let mut mounts: Vec<Value> = items(&container["volumeMounts"]).map(|at| mounted(pod, at)).collect();
                let mut env: Vec<Value> = items(&container["env"]).map(variable).collect();
                mounts.sort_by_key(|mount| mount["mountPath"].to_string());
                env.sort_by_key(|variable| variable["name"].to_string());
                (container["volumeMounts"], container["env"]) = (json!(mounts), json!(env));
            }
        }
        plain
    });
    is_same_but_for_flag_order(&ours, &theirs)
}

/// A mount, with what it shows in place of its volume's name.
fn mounted(pod: &Value, mount: &Value) -> Value {
    let mut shown = Value::Object(mount.as_object().cloned().unwrap_or_default());
    shown["readOnly"] = json!(mount["readOnly"] == true);
    match host_path(pod, mount) {
        Some(path) => (shown["name"], shown["subPath"]) = (json!(path), Value::Null),
        None => shown["name"] = volume(pod, mount).clone(),
    }
    shown
}

/// kubeadm leaves an empty value out, and fills in a field's API version.
fn variable(given: &Value) -> Value {
    let mut variable = given.clone();
    if let Some(field) = variable.pointer_mut("/valueFrom/fieldRef").and_then(Value::as_object_mut) {
        field.remove("apiVersion");
    }
    if given["value"] == "" {
        variable["value"] = Value::Null;
    }
    variable
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// One place where two pods differ. Null is absent. It prints as a difference between the set and a node.
pub struct Difference {
    pub path: String,
    pub ours: Value,
    pub theirs: Value,
}

pub(super) fn show(value: &Value) -> String {
    if value.is_null() { "nothing".into() } else { text::clip(&value.to_string(), 120) }
}

impl Display for Difference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.ours, &self.theirs) {
            (Value::Null, theirs) => write!(f, "{} has {} on the node only", self.path, show(theirs)),
            (ours, Value::Null) => write!(f, "{} lacks {} on the node", self.path, show(ours)),
            (ours, theirs) => write!(f, "{} is {} on the node, not {}", self.path, show(theirs), show(ours)),
        }
    }
}

/// Each place where the pod of `theirs` is not that of `ours`. Images come first, since a message shows only a few.
pub fn differences(ours: &Value, theirs: &Value) -> Vec<Difference> {
    let [ours, theirs] = [ours, theirs].map(|pod| {
        let mut pod = essence(pod);
        if let Some(spec) = pod.get_mut("spec") {
            fill_priority(spec);
        }
        pod
    });
    let mut lines = Vec::new();
    walk("", &ours, &theirs, &mut lines);
    lines.sort_by_key(|line| !line.path.ends_with("].image"));
    lines
}

fn walk(place: &str, ours: &Value, theirs: &Value, found: &mut Vec<Difference>) {
    let path = place.trim_start_matches('.');
    let at =
        |ours: &Value, theirs: &Value| Difference { path: path.into(), ours: ours.clone(), theirs: theirs.clone() };
    let is_blank =
        |value: &Value| value.is_null() || *value == json!([]) || (path.ends_with(".resources") && *value == json!({}));
    match (ours, theirs) {
        _ if ours == theirs || (is_blank(ours) && is_blank(theirs)) => {}
        (Value::Object(a), Value::Object(b)) => {
            for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                walk(&format!("{place}.{key}"), &ours[key], &theirs[key], found);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).for_each(|index| walk(&format!("{place}[{index}]"), &a[index], &b[index], found));
        }
        (Value::Array(a), Value::Array(b))
            if a.iter().any(|item| !b.contains(item)) || b.iter().any(|item| !a.contains(item)) =>
        {
            found.extend(b.iter().filter(|item| !a.contains(item)).map(|item| at(&Value::Null, item)));
            found.extend(a.iter().filter(|item| !b.contains(item)).map(|item| at(item, &Value::Null)));
        }
        _ => found.push(at(ours, theirs)),
    }
}
