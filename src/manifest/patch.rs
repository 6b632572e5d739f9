//! Strategic-merge patches of a pod template: applying one, and finding the one between two templates.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use serde_json::{Map, Value, json};

const DIRECTIVE: &str = "$patch";
const RETAIN: &str = "$retainKeys";

/// The field that identifies an item in one of a pod's lists. Any other list is replaced whole.
pub fn merge_key(list: &str) -> Option<&'static str> {
    Some(match list {
        "containers" | "initContainers" | "volumes" | "env" => "name",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "ports" => "containerPort",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        _ => return None,
    })
}

/// The error names the place, relative to the patch.
pub fn apply(target: &mut Value, patch: &Value) -> Result<(), String> {
    merge("", target, patch)
}

fn merge(field: &str, target: &mut Value, patch: &Value) -> Result<(), String> {
    match (patch, merge_key(field)) {
        (Value::Object(changes), _) => merge_object(target, changes),
        (Value::Array(changes), Some(key)) => merge_list(field, key, target, changes),
        _ => {
            target.clone_from(patch);
            Ok(())
        }
    }
}

fn merge_object(target: &mut Value, changes: &Map<String, Value>) -> Result<(), String> {
    let mut fields = match (target.take(), changes.get(DIRECTIVE).and_then(Value::as_str)) {
        (Value::Object(fields), None | Some("merge")) => fields,
        (_, None | Some("merge" | "replace")) => Map::new(),
        (_, Some(other)) => {
            return Err(format!(": {DIRECTIVE} cannot be {other:?} here; use replace, merge or delete"));
        }
    };
    if let Some(kept) = changes.get(RETAIN).and_then(Value::as_array) {
        let kept: BTreeSet<&str> = kept.iter().filter_map(Value::as_str).collect();
        fields.retain(|key, _| kept.contains(key.as_str()));
    }
    for (key, change) in changes.iter().filter(|(key, _)| *key != DIRECTIVE && *key != RETAIN) {
        if key.starts_with('$') {
            return Err(format!(".{key}: only {DIRECTIVE} and {RETAIN} are understood"));
        } else if change.is_null() || change[DIRECTIVE] == "delete" {
            fields.remove(key);
        } else {
            merge(key, fields.entry(key).or_insert(Value::Null), change).map_err(|place| format!(".{key}{place}"))?;
        }
    }
    *target = Value::Object(fields);
    Ok(())
}

fn merge_list(field: &str, key: &str, target: &mut Value, changes: &[Value]) -> Result<(), String> {
    let marker = json!({DIRECTIVE: "replace"});
    if changes.contains(&marker) {
        *target = changes.iter().filter(|change| **change != marker).cloned().collect();
        return Ok(());
    }
    let mut items = if let Value::Array(items) = target.take() { items } else { Vec::new() };
    // A change is to the first item with its key that has not been deleted.
    let mut places: HashMap<&Value, VecDeque<usize>> =
        changes.iter().map(|change| (&change[key], VecDeque::new())).collect();
    for (position, item) in items.iter().enumerate() {
        if let Some((&named, _)) = places.get_key_value(&item[key]) {
            places.entry(named).or_default().push_back(position);
        }
    }
    let mut deleted = BTreeSet::new();
    for (index, change) in changes.iter().enumerate() {
        if change[key].is_null() {
            return Err(format!("[{index}]: has no {key}, by which the items of {field} are matched"));
        }
        let places = places.entry(&change[key]).or_default();
        if change[DIRECTIVE] == "delete" {
            deleted.extend(places.pop_front());
            continue;
        }
        if places.is_empty() {
            places.push_back(items.len());
            items.push(Value::Null);
        }
        let item = &mut items[places[0]];
        // A volume has one source, so naming another replaces it.
        let is_new_source = |kind: &String| !kind.starts_with('$') && item[kind].is_null();
        if field == "volumes" && change.as_object().is_some_and(|change| change.keys().any(is_new_source)) {
            *item = Value::Null;
        }
        merge("", item, change).map_err(|place| format!("[{index}]{place}"))?;
    }
    *target = items.into_iter().enumerate().filter(|(at, _)| !deleted.contains(at)).map(|(_, item)| item).collect();
    Ok(())
}

/// The patch that turns `from` into `to`. It holds no nulls, which `kubectl apply` would drop.
pub fn between(from: &Value, to: &Value) -> Value {
    difference("", from, to)
}

fn difference(field: &str, from: &Value, to: &Value) -> Value {
    match (from, to, merge_key(field)) {
        (Value::Object(before), Value::Object(after), _) => {
            let changed = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
            let mut patch: Map<String, Value> =
                changed.map(|(key, value)| (key.clone(), difference(key, &from[key], value))).collect();
            if before.keys().any(|key| !after.contains_key(key)) {
                patch.insert(RETAIN.into(), after.keys().cloned().collect());
            }
            Value::Object(patch)
        }
        (_, Value::Object(after), _) => difference(field, &json!({}), &Value::Object(after.clone())),
        (_, Value::Array(after), Some(key)) => {
            let before = from.as_array().map_or(&[][..], Vec::as_slice);
            let unchanged: HashSet<&Value> = before.iter().collect();
            let first: HashMap<&Value, &Value> = before.iter().rev().map(|old| (&old[key], old)).collect();
            let kept: HashSet<&Value> = after.iter().map(|item| &item[key]).collect();
            let changed = after.iter().filter(|item| !unchanged.contains(item) && item.is_object()).map(|item| {
                let mut change = between(first.get(&item[key]).unwrap_or(&&Value::Null), item);
                change[key] = item[key].clone();
                change
            });
            let removed = before.iter().filter(|old| !kept.contains(&old[key]));
            let patch: Value = changed.chain(removed.map(|old| json!({key: old[key], DIRECTIVE: "delete"}))).collect();
            // Order matters to a pod, and a merge cannot change it.
            let mut tried = from.clone();
            if merge(field, &mut tried, &patch).is_ok() && tried == *to {
                patch
            } else {
                after.iter().cloned().chain([json!({DIRECTIVE: "replace"})]).collect()
            }
        }
        _ => to.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_merge_by_their_keys() {
        let mut pod = json!({
            "containers": [{"name": "a", "args": ["x"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]}, {"name": "b"}],
            "volumes": [{"name": "v", "hostPath": {"path": "/a", "type": "File"}}, {"name": "w", "emptyDir": {}}],
            "hostPID": true,
        });
        let patch = json!({
            "containers": [{"name": "a", "args": ["y"], "env": [{"name": "B", "value": "3"}, {"name": "C"}]}, {"name": "b", "$patch": "delete"}],
            "volumes": [{"name": "v", "hostPath": {"path": "/b"}}, {"name": "w", "hostPath": {"path": "/w"}}],
            "hostPID": null,
        });
        apply(&mut pod, &patch).unwrap();
        let expected = json!({
            "containers": [{"name": "a", "args": ["y"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "3"}, {"name": "C"}]}],
            "volumes": [{"name": "v", "hostPath": {"path": "/b", "type": "File"}}, {"name": "w", "hostPath": {"path": "/w"}}],
        });
        assert_eq!(pod, expected);
    }

    #[test]
    fn an_item_without_its_key_is_named() {
        let error = apply(&mut json!({}), &json!({"spec": {"containers": [{"image": "a"}]}})).unwrap_err();
        assert!(error.starts_with(".spec.containers[0]: has no name"), "{error}");
    }
}
