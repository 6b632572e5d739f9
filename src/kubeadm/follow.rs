//! Bringing a whole template up to date with a manifest that kubeadm has written since.
//!
//! The template has the last word, but for what kubeadm changes from release to release or from node to node. There it
//! has it only if it departs from its `origin`, the manifest that it was made from.

use serde_json::{Value, json};

use super::component::PROBES;
use super::{Component, stock};
use crate::manifest::container::{self, items};
use crate::manifest::{Kinship, flags, kinship};

/// Stands for a variable that has no value on a node, where kubeadm's manifest will give one.
pub const UNSET: &str = "unset.staticpod.dev";
/// What a member joined with is a fact of that node's past, which no template knows better.
const BOOTSTRAP: [&str; 2] = ["initial-cluster", "initial-cluster-state"];

/// The pod for a node on which kubeadm has written `base`.
pub fn follow(template: &Value, origin: &Value, base: &Value, component: Component) -> Value {
    let mut pod = template.clone();
    let [ours, old, new] = [template, origin, base].map(|pod| container::main(pod, component.name()));
    let Some(main) = container::main_mut(&mut pod, component.name()) else { return pod };
    if !is_image_chosen(ours, old, new) {
        main["image"] = new["image"].clone();
    }
    follow_flags(main, old, new, component);
    for (field, value) in new.as_object().into_iter().flatten() {
        match field.as_str() {
            "command" | "args" | "image" | "env" | "volumeMounts" => {}
            _ if ours[field].is_null() && old[field].is_null() => main[field] = value.clone(),
            "ports" if ours[field] == old[field] && items(&ours[field]).count() <= 1 => main[field] = value.clone(),
            _ => {}
        }
    }
    for probe in PROBES.iter().filter(|probe| ours[probe]["httpGet"] == old[probe]["httpGet"]) {
        follow_probe(main, probe, new);
    }
    for entry in items(&new["env"]).filter(|entry| is_added(entry, "name", &ours["env"], &old["env"])) {
        container::put(main, "env", "name", entry.clone());
    }
    let is_new = |mount: &&Value| {
        is_added(mount, "mountPath", &ours["volumeMounts"], &old["volumeMounts"])
            && container::volume(template, mount).is_null()
    };
    for mount in items(&new["volumeMounts"]).filter(is_new) {
        if let Some(main) = container::main_mut(&mut pod, component.name()) {
            container::put(main, "volumeMounts", "mountPath", mount.clone());
        }
        container::put(&mut pod["spec"], "volumes", "name", container::volume(base, mount).clone());
    }
    // kubeadm finds the node's address in these.
    for (key, value) in base["metadata"]["annotations"].as_object().into_iter().flatten() {
        if template["metadata"]["annotations"][key] == origin["metadata"]["annotations"][key] {
            pod["metadata"]["annotations"][key] = value.clone();
        }
    }
    component.aim_probes(&mut pod, &flags::read(new));
    pod
}

/// The origin for a node that had no pod before kubeadm wrote `base`. What the template says of other nodes' addresses
/// is no choice that was made for this one.
pub fn newcomers_origin(template: &Value, base: &Value, component: Component) -> Value {
    let mut origin = template.clone();
    if let Some(old) = container::main_mut(&mut origin, component.name()) {
        old["image"] = container::main(base, component.name())["image"].clone();
    }
    origin
}

/// A template without the places that [`follow`] fills in for a node that joins.
pub fn without_per_node_parts(template: &Value, component: Component) -> Value {
    let mut rest = template.clone();
    if let Some(annotations) = rest.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.retain(|key, _| !key.starts_with("kubeadm.kubernetes.io/"));
    }
    if let Some(main) = container::main_mut(&mut rest, component.name()) {
        for flag in flags::read(main).keys().filter(|flag| component.is_per_node(flag)) {
            flags::set(main, flag, &[]);
        }
        for probe in PROBES {
            main.pointer_mut(&format!("/{probe}/httpGet/host")).map(Value::take);
        }
    }
    rest
}

/// Whether kubeadm has added the item, as opposed to the template having it or having dropped it.
fn is_added(item: &Value, key: &str, ours: &Value, old: &Value) -> bool {
    !items(ours).chain(items(old)).any(|other| other[key] == item[key])
}

fn image(container: &Value) -> &str {
    container["image"].as_str().unwrap_or_default()
}

fn is_image_chosen(ours: &Value, old: &Value, new: &Value) -> bool {
    match kinship(image(ours), image(new)) {
        Kinship::Older => false,
        Kinship::OtherProgram => true,
        Kinship::NotOlder | Kinship::Unknown => image(ours) != image(old),
    }
}

/// Makes `origin` fit for when kubeadm has just changed the image. A template's image whose tag does not show it to be
/// the newer has been superseded, until the template gives another.
pub fn supersede(origin: &mut Value, template: &Value, base: &Value, component: Component) {
    let [ours, new] = [template, base].map(|pod| image(container::main(pod, component.name())));
    if let Some(old) = container::main_mut(origin, component.name()).filter(|_| kinship(ours, new) == Kinship::Unknown)
    {
        old["image"] = json!(ours);
    }
}

fn follow_flags(main: &mut Value, old: &Value, new: &Value, component: Component) {
    let [ours, old, new] = [&*main, old, new].map(flags::read);
    for flag in ours.keys().chain(new.keys()) {
        let (is_untouched, lasting) = (ours.get(flag) == old.get(flag), stock::is_lasting(component, flag));
        let is_kubeadms = match (ours.contains_key(flag), new.contains_key(flag)) {
            _ if BOOTSTRAP.contains(&flag.as_str()) => true,
            _ if component.is_per_node(flag) => {
                is_untouched && ours.get(flag).is_none_or(|values| stock::has_usual_shape(flag, values))
            }
            (true, true) => false,
            // The new release may refuse it.
            (true, false) => is_untouched && lasting == Some(false),
            (false, _) => is_untouched && lasting != Some(true),
        };
        if is_kubeadms {
            flags::set(main, flag, new.get(flag).map_or(&[], Vec::as_slice));
        }
    }
}

/// Takes kubeadm's address and path, and keeps the template's timing.
fn follow_probe(main: &mut Value, probe: &str, new: &Value) {
    let get = &new[probe]["httpGet"];
    let is_reachable = !get["port"].is_string() || items(&main["ports"]).any(|port| port["name"] == get["port"]);
    let is_stock = |get: &Value| get.is_object() && get["httpHeaders"].is_null();
    if is_reachable && is_stock(get) && is_stock(&main[probe]["httpGet"]) {
        main[probe]["httpGet"] = get.clone();
    }
}

/// Whether two manifests differ as they do when a node is reset and joins again.
pub fn has_only_rejoined(before: &Value, now: &Value, component: Component) -> bool {
    let [before, now] = [before, now].map(|pod| {
        let mut pod = pod.clone();
        if let Some(main) = container::main_mut(&mut pod, component.name()) {
            for flag in BOOTSTRAP {
                flags::set(main, flag, &[]);
            }
        }
        pod
    });
    before == now
}
