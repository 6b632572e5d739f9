//! An overlay as a revision holds it, and the pod that it makes of an owner's manifest.
//!
//! It is stored in the place of a template: the overlay's patch, with a volume for each mount, and the rest under the
//! key `overlay`. So files are gathered, strings expanded and content hashed just as for a template.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use serde_json::{Map, Value, json};

use super::content::has_flags;
use super::template::normalize;
use crate::api::{ContentHash, Mount, Overlay, Override};
use crate::manifest::container::{self, items, items_mut};
use crate::manifest::{Invalid, flags, patch};

pub(super) const KEY: &str = "overlay";
const FIELD: &str = "spec.overlay";
const STAND_IN: &str = "stand-in";

/// The volume of the mount at `path`. It reads like the path where that leaves no doubt.
pub fn volume_name(path: &str) -> String {
    let path = path.trim_matches('/');
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let slug: String = path.to_ascii_lowercase().chars().map(|c| if is_plain(c) { c } else { '-' }).take(40).collect();
    if slug.replace('-', "/") == path {
        format!("overlay-{slug}")
    } else {
        format!("overlay-{slug}-{}", &ContentHash::of(path.as_bytes()).as_str()[..8])
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A flag's values, from one or from a list.
fn values(given: &Value) -> Vec<String> {
    scalar(given).into_iter().chain(items(given).filter_map(scalar)).collect()
}

fn check_name(field: &str, written: &str) -> Result<String, Invalid> {
    let name = flags::name(written);
    if name.trim_start_matches('-').is_empty()
        || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
    {
        return Err(Invalid::new(
            field,
            format!("{written:?} is not a flag's name; write it as in audit-log-path: VALUE"),
        ));
    }
    Ok(name.into())
}

/// With names and values as text, so that `v: 2` and `--v: "2"` are the same content.
pub(super) fn flag_map(field: &str, given: &BTreeMap<String, Value>) -> Result<BTreeMap<String, Value>, Invalid> {
    let mut flags = BTreeMap::new();
    for (written, value) in given {
        let (field, all) = (format!("{field}.{written}"), values(value));
        let value = match &all[..] {
            _ if all.is_empty() || value.as_array().is_some_and(|list| list.len() != all.len()) => {
                let problem =
                    "must be a string, a number, a boolean or a list of them; to drop a flag, use removeFlags";
                return Err(Invalid::new(field, problem));
            }
            [only] => json!(only),
            _ => json!(all),
        };
        if flags.insert(check_name(&field, written)?, value).is_some() {
            return Err(Invalid::new(field, "is given with and without dashes; keep one"));
        }
    }
    Ok(flags)
}

/// The names of flags to remove, none of which may be among those that are set.
pub(super) fn removals<'a>(
    field: &str,
    given: impl IntoIterator<Item = &'a String>,
    is_set: impl Fn(&str) -> bool,
) -> Result<Vec<String>, Invalid> {
    let names = given.into_iter().map(|written| check_name(field, written)).collect::<Result<Vec<_>, _>>()?;
    match names.iter().find(|name| is_set(name)) {
        Some(name) => Err(Invalid::new(field, format!("{name} is also given a value; keep one of the two"))),
        None => Ok(names),
    }
}

fn volume(path: &str, mount: &Mount) -> Result<Value, &'static str> {
    let is_absolute = |path: &str| path.starts_with('/') && !path.split('/').any(|part| part == "..");
    if !is_absolute(path) || path.trim_matches('/').is_empty() {
        return Err("must be an absolute path below /, without '..'");
    }
    let name = volume_name(path);
    match (&mount.config_map, &mount.secret, &mount.host_path) {
        (Some(map), None, None) => Ok(json!({"name": name, "configMap": {"name": map}})),
        (None, Some(secret), None) => Ok(json!({"name": name, "secret": {"secretName": secret}})),
        (None, None, Some(path)) if is_absolute(path) => Ok(json!({"name": name, "hostPath": {"path": path}})),
        (None, None, Some(_)) => Err("its hostPath must be an absolute path, without '..'"),
        _ => Err("give one of configMap, secret and hostPath"),
    }
}

/// A pod with the volumes of the patch, and of every mount that is in order.
pub(super) fn volumes(overlay: &Overlay) -> Value {
    let mounts = overlay.mounts.iter().filter_map(|(path, mount)| volume(path, mount).ok());
    json!({"spec": {"volumes": items(&overlay.patch["spec"]["volumes"]).cloned().chain(mounts).collect::<Value>()}})
}

/// Checks an overlay of the set `name`, and returns it as a revision holds it.
pub(super) fn lower(name: &str, overlay: &Overlay) -> Result<Value, Invalid> {
    let flags = flag_map(&format!("{FIELD}.flags"), &overlay.flags)?;
    let added = flag_map(&format!("{FIELD}.addToFlags"), &overlay.add_to_flags)?;
    let is_set = |flag: &str| flags.contains_key(flag) || added.contains_key(flag);
    let removed = removals(&format!("{FIELD}.removeFlags"), &overlay.remove_flags, is_set)?;
    let mut env = Map::new();
    for (variable, value) in &overlay.env {
        let problem = "must be a string, a number or a boolean; for valueFrom, use patch";
        let value = scalar(value).ok_or_else(|| Invalid::new(format!("{FIELD}.env.{variable}"), problem))?;
        env.insert(variable.clone(), json!(value));
    }
    let mut mounts = Map::new();
    for (path, mount) in &overlay.mounts {
        let invalid = |problem| Invalid::new(format!("{FIELD}.mounts.{path}"), problem);
        let volume = volume(path, mount).map_err(invalid)?;
        let entry = json!({"name": volume["name"], "readOnly": mount.read_only});
        if mounts.insert(path.trim_end_matches('/').into(), entry).is_some() {
            return Err(invalid("is given with and without a final slash; keep one"));
        }
    }
    check_patch(name, &overlay.patch, &format!("{FIELD}.patch"))?;

    let mut lowered = Value::Object(overlay.patch.as_object().cloned().unwrap_or_default());
    if !mounts.is_empty() {
        lowered["spec"]["volumes"] = volumes(overlay)["spec"]["volumes"].take();
    }
    lowered[KEY] = json!({"flags": flags, "addToFlags": added, "removeFlags": removed, "env": env, "mounts": mounts});
    Ok(lowered)
}

/// Checks a patch for what no owner's manifest could make right.
pub(super) fn check_patch(name: &str, given: &Value, field: &str) -> Result<(), Invalid> {
    if given.is_null() {
        return Ok(());
    }
    let is_list = |pointer| given.pointer(pointer).is_none_or(|list| list.is_array() || list.is_null());
    if !given["metadata"]["namespace"].is_null() {
        return Err(Invalid::new(format!("{field}.metadata.namespace"), "use spec.overlay.namespace"));
    } else if !given.get("spec").is_none_or(Value::is_object) || !is_list("/spec/volumes") || given.get(KEY).is_some() {
        return Err(Invalid::new(field, "must have the shape of a pod; check its indentation"));
    }
    let mut pod = bare(name, given);
    patch::apply(&mut pod, given).map_err(|problem| Invalid::in_patch_at(field, &problem))?;
    fill_gaps(&mut pod);
    let relocate = |invalid: Invalid| Invalid { field: invalid.field.replacen("spec.template", field, 1), ..invalid };
    normalize(name, &pod).map(drop).map_err(relocate)
}

/// Turns a place in an overlay as a revision holds it into a field of the set.
pub(super) fn locate(invalid: Invalid) -> Invalid {
    let parent = if invalid.field.starts_with(".overlay") { "spec" } else { "spec.overlay.patch" };
    invalid.within(parent)
}

/// Adds an override to an overlay as a revision holds it.
pub(super) fn add_override(template: &mut Value, rule: &Override) {
    let edits = &mut template[KEY];
    if !rule.patch.is_null() {
        let mut patches = take_list(&mut edits["patches"]);
        patches.push(rule.patch.clone());
        edits["patches"] = Value::Array(patches);
    }
    for flag in rule.flags.keys().chain(&rule.remove_flags) {
        for map in ["flags", "addToFlags"] {
            edits[map].as_object_mut().map(|flags| flags.remove(flag));
        }
    }
    let mut removed = take_list(&mut edits["removeFlags"]);
    removed.retain(|flag| flag.as_str().is_some_and(|flag| !rule.flags.contains_key(flag)));
    removed.extend(rule.remove_flags.iter().map(|flag| json!(flag)));
    edits["removeFlags"] = Value::Array(removed);
    for (flag, value) in &rule.flags {
        edits["flags"][flag] = value.clone();
    }
}

fn take_list(list: &mut Value) -> Vec<Value> {
    if let Value::Array(items) = list.take() { items } else { Vec::new() }
}

/// Makes these overrides' changes to flags in a whole pod.
pub(super) fn override_flags(pod: &mut Value, name: &str, mut rules: Vec<&Override>) {
    rules.retain(|rule| has_flags(rule));
    let Some(main) = container::main_mut(pod, name).filter(|_| !rules.is_empty()) else { return };
    flags::edit(main, |line| {
        for rule in rules {
            rule.remove_flags.iter().for_each(|flag| line.set(flag, &[]));
            rule.flags.iter().for_each(|(flag, value)| line.set(flag, &values(value)));
        }
    });
}

/// In the order in which they apply.
pub(super) fn patches(template: &Value) -> impl Iterator<Item = Value> {
    let mut own = template.as_object().cloned().unwrap_or_default();
    own.remove(KEY);
    [Value::Object(own)].into_iter().chain(items(&template[KEY]["patches"]).cloned())
}

fn entries<'a>(template: &'a Value, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    template[KEY][key].as_object().into_iter().flatten()
}

/// As [`apply`], with no check that the result is a whole pod.
pub(super) fn change(template: &Value, name: &str, mut pod: Value) -> Result<Value, String> {
    // Of two ways to write one path, the last counts.
    let last: BTreeMap<&Path, &String> = entries(template, "mounts").map(|(path, _)| (Path::new(path), path)).collect();
    let paths: BTreeSet<&Path> = last.keys().copied().collect();
    container::unmount_all(&mut pod, name, &paths);
    patches(template).try_for_each(|given| patch::apply(&mut pod, &given)).map_err(|place| format!("patch{place}"))?;
    let main = container::main_mut(&mut pod, name).ok_or("the pod has no container")?;
    flags::edit(main, |line| {
        items(&template[KEY]["removeFlags"]).filter_map(Value::as_str).for_each(|flag| line.set(flag, &[]));
        entries(template, "flags").for_each(|(flag, value)| line.set(flag, &values(value)));
        entries(template, "addToFlags").for_each(|(flag, value)| line.extend(flag, &values(value)));
    });
    let env = entries(template, "env").map(|(variable, value)| json!({"name": variable, "value": value}));
    container::put_all(main, "env", "name", env);
    container::take_mounts(main, &paths);
    let mounts = entries(template, "mounts").filter(|(path, _)| last.get(Path::new(path)) == Some(path));
    let mounts = mounts.map(|(path, given)| {
        let mut mount = json!({"name": given["name"], "mountPath": path});
        if given["readOnly"] == true {
            mount["readOnly"] = json!(true);
        }
        mount
    });
    container::put_all(main, "volumeMounts", "mountPath", mounts);
    Ok(pod)
}

fn volume_names(spec: &Value) -> HashSet<&Value> {
    items(&spec["volumes"]).map(|volume| &volume["name"]).collect()
}

/// The pod that the overlay makes of `base`, or why it does not fit.
pub(super) fn apply(template: &Value, name: &str, base: &Value) -> Result<Value, String> {
    let pod = change(template, name, base.clone())?;
    let sets_flags = ["flags", "addToFlags"].iter().any(|key| entries(template, key).next().is_some())
        || items(&template[KEY]["removeFlags"]).next().is_some();
    if sets_flags && flags::is_scripted(container::main(&pod, name)) {
        return Err("its program's flags are inside a shell script; replace the command with patch".into());
    }
    let names: Vec<&str> = items(&base["spec"]["containers"]).filter_map(|owners| owners["name"].as_str()).collect();
    let volumes = volume_names(&pod["spec"]);
    for found in items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"])) {
        if !found["image"].is_string() {
            let (name, names) = (&found["name"], names.join(", "));
            return Err(format!(
                "it has no container {name}, only {names}; correct the name, or give a new one an image"
            ));
        }
        if let Some(mount) = items(&found["volumeMounts"]).find(|mount| !volumes.contains(&mount["name"])) {
            return Err(format!("it has no volume {}; add one to the patch", mount["name"]));
        }
    }
    Ok(pod)
}

/// What a patch is applied to where the owner's manifest is not at hand. Its containers keep their places.
fn bare(name: &str, patch: &Value) -> Value {
    let has_own = items(&patch["spec"]["containers"]).any(|given| given["$patch"].is_null());
    json!({"spec": {"containers": if has_own { json!([]) } else { json!([{"name": name}]) }}})
}

/// A pod that has all of the overlay and is valid if the overlay is, for checks that cannot see a node.
pub(super) fn stand_in(template: &Value, name: &str) -> Result<Value, String> {
    let mut pod = change(template, name, bare(name, template))?;
    fill_gaps(&mut pod);
    Ok(pod)
}

/// Supplies what a patch may leave to the owner's manifest.
fn fill_gaps(pod: &mut Value) {
    let Some(spec) = pod.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    let fill = |object: &mut Value, key: &str, value: Value| {
        object.as_object_mut().map(|fields| fields.entry(key).or_insert(value));
    };
    let mut mounted = Vec::new();
    for list in ["initContainers", "containers"] {
        for found in items_mut(spec, list).filter(|found| found.is_object()) {
            fill(found, "image", json!(STAND_IN));
            for mount in items_mut(found, "volumeMounts") {
                fill(mount, "name", json!(STAND_IN));
                mounted.push(mount["name"].clone());
            }
            for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
                let Some(probe) = found.get_mut(probe) else { continue };
                let handler = ["exec", "grpc", "tcpSocket"].into_iter().find(|kind| probe[kind].is_object());
                let handler = handler.unwrap_or("httpGet");
                fill(probe, handler, json!({}));
                probe
                    .get_mut(handler)
                    .filter(|_| handler != "exec")
                    .into_iter()
                    .for_each(|at| fill(at, "port", json!(1)));
            }
        }
    }
    for source in items_mut(spec, "volumes").filter_map(|volume| volume.get_mut("hostPath")) {
        fill(source, "path", json!("/"));
    }
    let volumes = volume_names(spec);
    mounted.retain(|name| !volumes.contains(name));
    container::put_all(spec, "volumes", "name", mounted.into_iter().map(|name| json!({"name": name, "emptyDir": {}})));
}
