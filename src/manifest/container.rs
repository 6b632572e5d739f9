//! The container that a set's flags, variables and mounts are for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use serde_json::Value;

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn items_mut<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn place(pod: &Value, name: &str) -> usize {
    items(&pod["spec"]["containers"]).position(|container| container["name"] == name).unwrap_or(0)
}

/// The container that has the pod's name, or else the first. Null if there is none.
pub fn main<'a>(pod: &'a Value, name: &str) -> &'a Value {
    &pod["spec"]["containers"][place(pod, name)]
}

pub fn main_mut<'a>(pod: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let place = place(pod, name);
    pod.pointer_mut("/spec/containers")?.get_mut(place).filter(|container| container.is_object())
}

/// Puts `item` into one of an object's lists, in place of the one with the same `key`.
pub(crate) fn put(object: &mut Value, list: &str, key: &str, item: Value) {
    put_all(object, list, key, [item]);
}

/// As [`put`] for each in turn, with one pass over the list.
pub(crate) fn put_all(object: &mut Value, list: &str, key: &str, new: impl IntoIterator<Item = Value>) {
    let mut new = new.into_iter().peekable();
    if new.peek().is_none() {
        return;
    }
    let mut all = if let Value::Array(all) = object[list].take() { all } else { Vec::new() };
    let mut places: HashMap<Value, usize> =
        all.iter().enumerate().rev().map(|(at, old)| (old[key].clone(), at)).collect();
    for item in new {
        let place = *places.entry(item[key].clone()).or_insert(all.len());
        match all.get_mut(place) {
            Some(old) => *old = item,
            None => all.push(item),
        }
    }
    object[list] = Value::Array(all);
}

/// Takes items out of one of an object's lists, and the list too if none is left. Returns them.
pub(crate) fn take(object: &mut Value, list: &str, is_taken: impl Fn(&Value) -> bool) -> Vec<Value> {
    let Some(all) = object.get_mut(list).and_then(Value::as_array_mut) else { return Vec::new() };
    let taken = all.extract_if(.., |item| is_taken(item)).collect();
    if all.is_empty() {
        object.as_object_mut().map(|fields| fields.remove(list));
    }
    taken
}

/// Takes a mount out of the main container, and its volume out of the pod unless something else mounts that.
pub(crate) fn unmount(pod: &mut Value, name: &str, path: &str) {
    unmount_all(pod, name, &[Path::new(path)].into());
}

/// As [`unmount`] for each path, with one pass over the pod.
pub(crate) fn unmount_all(pod: &mut Value, name: &str, paths: &BTreeSet<&Path>) {
    let Some(container) = main_mut(pod, name) else { return };
    let taken = take_mounts(container, paths);
    let containers = items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"]));
    let mounted: HashSet<&Value> = containers.flat_map(|it| items(&it["volumeMounts"])).map(|it| &it["name"]).collect();
    let unused: HashSet<&Value> = taken.iter().map(|it| &it["name"]).filter(|name| !mounted.contains(name)).collect();
    if !unused.is_empty() {
        take(&mut pod["spec"], "volumes", |volume| unused.contains(&volume["name"]));
    }
}

/// Takes a container's mounts at these paths out, and returns them.
pub(crate) fn take_mounts(container: &mut Value, paths: &BTreeSet<&Path>) -> Vec<Value> {
    if paths.is_empty() {
        return Vec::new();
    }
    take(container, "volumeMounts", |mount| mount["mountPath"].as_str().is_some_and(|at| paths.contains(Path::new(at))))
}

/// The volume that a mount names. Null if the pod has none such.
pub(crate) fn volume<'a>(pod: &'a Value, mount: &Value) -> &'a Value {
    items(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap_or(&Value::Null)
}

/// What a mount shows of the node, if it is of a `hostPath`.
pub(crate) fn host_path(pod: &Value, mount: &Value) -> Option<String> {
    let path = volume(pod, mount)["hostPath"]["path"].as_str().filter(|_| mount["subPathExpr"].is_null())?;
    Some(match mount["subPath"].as_str().filter(|inner| !inner.is_empty()) {
        Some(inner) => format!("{}/{inner}", path.trim_end_matches('/')),
        None => path.into(),
    })
}

/// Each path in a container, and the path of the node that is mounted there if it is one.
pub(crate) struct Mounts(Vec<(String, Option<String>)>);

impl Mounts {
    pub fn of(pod: &Value, container: &Value) -> Self {
        let mount = |mount: &Value| Some((mount["mountPath"].as_str()?.into(), host_path(pod, mount)));
        Self(items(&container["volumeMounts"]).filter_map(mount).collect())
    }

    /// Where the node has what the container finds at `path`.
    pub fn on_node(&self, path: &str) -> Option<String> {
        let inside = self.0.iter().filter_map(|(at, source)| Some((Path::new(path).strip_prefix(at).ok()?, source)));
        let (rest, source) = inside.min_by_key(|(rest, _)| rest.components().count())?;
        Some(Path::new(source.as_ref()?).join(rest).to_str()?.trim_end_matches('/').into())
    }
}
