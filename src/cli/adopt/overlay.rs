//! The overlay that keeps what people have edited into kubeadm's manifests, and that its next upgrade would drop.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{NodePod, facts_of, written_set};
use crate::api::{Mount, Overlay, Override};
use crate::kubeadm::{Component, Config, Settings, spell_out};
use crate::manifest::container::items;
use crate::manifest::expand::with_references;

/// The set, and notes for its reader. Applying it restarts nothing, since each node has its part already.
pub fn adopt_edits(component: Component, config: &Config, pods: &[NodePod]) -> (Value, Vec<String>) {
    let mut notes = Vec::new();
    let each: Vec<Overlay> = pods.iter().map(|pod| edits(component, config, pod, &mut notes)).collect();
    let mut overlay = each.first().cloned().unwrap_or_default();
    for other in &each {
        overlay.flags.retain(|flag, value| other.flags.get(flag) == Some(value));
        overlay.add_to_flags.retain(|flag, value| other.add_to_flags.get(flag) == Some(value));
        overlay.remove_flags.retain(|flag| other.remove_flags.contains(flag));
        overlay.env.retain(|name, value| other.env.get(name) == Some(value));
        overlay.mounts.retain(|path, mount| other.mounts.get(path) == Some(mount));
    }
    let mut overrides = Vec::new();
    for (pod, own) in pods.iter().zip(&each).filter(|(_, own)| **own != overlay) {
        let Some(node) = &pod.node else { continue };
        notes.push(format!(
            "{} has edits that other nodes lack, in spec.overrides; kubeadm keeps only what every node has, so move \
             them into spec.overlay if you can",
            node.name
        ));
        overrides.push(Override { nodes: vec![node.name.clone()], ..rest(component, pod, own, &overlay) });
    }
    if each.iter().all(|own| *own == Overlay::default()) {
        notes.push("the manifests are as kubeadm writes them, so the overlay is empty; add your flags to it".into());
    }
    let mut spec = json!({"overlay": overlay});
    if !overrides.is_empty() {
        spec["overrides"] = json!(overrides);
    }
    (written_set(&json!({"name": component.name()}), &spec), notes)
}

fn one_or_all(values: impl IntoIterator<Item = String>) -> Value {
    match &values.into_iter().collect::<Vec<_>>()[..] {
        [only] => json!(only),
        all => json!(all),
    }
}

/// What the node's pod has, and what kubeadm would give it.
fn compared(component: Component, pod: &NodePod, stock: &Value) -> [Settings; 2] {
    let node = pod.node.clone().unwrap_or_default();
    let ip = node.ip.map(|ip| ip.to_string()).unwrap_or_default();
    [&pod.template, stock].map(|pod| Settings::of(&spell_out(pod, component, node.name.as_str(), &ip), component))
}

fn edits(component: Component, config: &Config, pod: &NodePod, notes: &mut Vec<String>) -> Overlay {
    let facts = pod.node.as_ref().map(facts_of).unwrap_or_default();
    let text = |value: &str| with_references(value, &facts);
    let [running, stock] = compared(component, pod, &config.pod(component));
    // An entry that the pod lacks is a change that someone means the next upgrade to make.
    let remove_flags =
        running.lacking(&stock, component).filter(|flag| !config.sets(component, flag)).cloned().collect();
    let (mut overlay, edited) =
        (Overlay { remove_flags, ..Overlay::default() }, running.cluster_wide(component).beyond(&stock));
    for (flag, values) in edited.flags {
        let added = match (&values[..], stock.flags.get(&flag).map(Vec::as_slice)) {
            ([value], Some([usual])) => value.strip_prefix(&format!("{usual},")).filter(|added| !added.contains('=')),
            _ => None,
        };
        match added {
            Some(added) => overlay.add_to_flags.insert(flag, one_or_all(added.split(',').map(text))),
            None => overlay.flags.insert(flag, one_or_all(values.iter().map(|value| text(value)))),
        };
    }
    let containers = items(&pod.template["spec"]["containers"]).chain(items(&pod.template["spec"]["initContainers"]));
    let others = containers.filter_map(|found| found["name"].as_str()).filter(|name| *name != component.name());
    let mut left: Vec<String> = others.map(|name| format!("container {name}")).collect();
    for (name, entry) in edited.env {
        if entry["valueFrom"].is_null() {
            overlay.env.insert(name, text(entry["value"].as_str().unwrap_or_default()).into());
        } else {
            left.push(format!("variable {name}"));
        }
    }
    for (path, mount) in edited.mounts {
        let Some(mount) = mount else {
            left.push(format!("mount {path}"));
            continue;
        };
        let host_path = Some(text(&mount.host_path));
        overlay.mounts.insert(path, Mount { host_path, read_only: mount.read_only, ..Mount::default() });
    }
    if let (Some(node), false) = (&pod.node, left.is_empty()) {
        let left = left.join(", ");
        notes.push(format!(
            "{} also has {left}, which an upgrade would drop; add that to spec.overlay.patch",
            node.name
        ));
    }
    overlay
}

/// What one node has beyond the `common` overlay.
fn rest(component: Component, pod: &NodePod, own: &Overlay, common: &Overlay) -> Override {
    let (facts, [running, _]) =
        (pod.node.as_ref().map(facts_of).unwrap_or_default(), compared(component, pod, &Value::Null));
    let changed = own.flags.keys().chain(own.add_to_flags.keys());
    let changed = changed.filter(|flag| !common.flags.contains_key(*flag) && !common.add_to_flags.contains_key(*flag));
    let value =
        |flag: &String| one_or_all(running.flags.get(flag).into_iter().flatten().map(|it| with_references(it, &facts)));
    let flags: BTreeMap<String, Value> = changed.map(|flag| (flag.clone(), value(flag))).collect();

    let env = own.env.iter().filter(|(name, _)| !common.env.contains_key(*name));
    let env: Vec<Value> = env.map(|(name, value)| json!({"name": name, "value": value})).collect();
    let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
    for (path, given) in own.mounts.iter().filter(|(path, _)| !common.mounts.contains_key(*path)) {
        let name = crate::revision::volume_name(path);
        mounts.push(json!({"name": name, "mountPath": path, "readOnly": given.read_only}));
        volumes.push(json!({"name": name, "hostPath": {"path": given.host_path}}));
    }
    let patch = if env.is_empty() && mounts.is_empty() {
        Value::Null
    } else {
        json!({"spec": {"containers": [{"name": component.name(), "env": env, "volumeMounts": mounts}], "volumes": volumes}})
    };
    Override { flags, remove_flags: &own.remove_flags - &common.remove_flags, patch, ..Override::default() }
}
