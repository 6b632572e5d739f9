//! The entry in kubeadm's configuration that says which others are a set's, and what they stand in for.
//!
//! It travels with them: into every manifest, and into whichever copy of the configuration a tool uploads. So it is
//! right for a node that joins, and for a manifest that kubeadm made from an earlier revision's entries.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Component, HostMount};
use crate::api::ContentHash;
use crate::manifest::container::{self, items, items_mut};
use crate::manifest::flags::{self, Flags};

/// kubeadm sorts variables by name, and one can use only those before it. A dot sorts before every letter.
const PREFIX: &str = ".staticpod.";
const RECEIPT: &str = ".staticpod.receipt";
/// What `${{ node.name }}` and `${{ node.ip }}` become in kubeadm's configuration. The kubelet expands them.
pub const NODE_NAME: &str = "$(.staticpod.node-name)";
pub const NODE_IP: &str = "$(.staticpod.node-ip)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Receipt {
    /// Of the rest of the component's configuration. A manifest with another was written anew, and not edited.
    pub(super) seen: ContentHash,
    /// The set's `extraArgs`.
    #[serde(skip_serializing_if = "Flags::is_empty")]
    pub(super) args: Flags,
    /// The names of its `extraEnvs`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) env: BTreeSet<String>,
    /// The mount paths of its `extraVolumes`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) mounts: BTreeSet<String>,
    /// What kubeadm would write for those flags, and for any that they drive out, without the set.
    #[serde(skip_serializing_if = "Flags::is_empty")]
    pub(super) stock_flags: Flags,
    /// What it would mount at those paths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) stock_mounts: Vec<HostMount>,
    /// The administrator's entries that have made way, in lists named as in the configuration.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(super) displaced: Value,
    /// Whether the set has switched off the feature gate that would keep its files from a node that joins.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) gate: bool,
}

/// Whether a variable is only there to carry a set's changes.
pub(super) fn is_ours(variable: &str) -> bool {
    variable.starts_with(PREFIX)
}

/// A variable that holds one value of a repeated flag, and the reference to it. The references sort by `place`.
pub(super) fn ordinal(flag: &str, place: usize, value: &str) -> (Value, String) {
    let name = format!("{PREFIX}value.{flag}.{place:03}");
    (json!({"name": name, "value": value}), format!("$({name})"))
}

/// The variables behind [`NODE_NAME`] and [`NODE_IP`], if `text` uses them.
pub(super) fn node_variables(text: &str) -> impl Iterator<Item = Value> {
    let used =
        [(NODE_NAME, "spec.nodeName"), (NODE_IP, "status.hostIP")].into_iter().filter(|(it, _)| text.contains(it));
    used.map(|(reference, field)| {
        json!({"name": &reference[2..reference.len() - 1], "valueFrom": {"fieldRef": {"fieldPath": field}}})
    })
}

/// The pod as the kubelet runs it on one node, with the variables that only carry things expanded and gone.
pub fn spell_out(pod: &Value, component: Component, node: &str, ip: &str) -> Value {
    let mut pod = pod.clone();
    let Some(main) = container::main_mut(&mut pod, component.name()) else { return pod };
    let ours = container::take(main, "env", |entry| entry["name"].as_str().is_some_and(is_ours));
    let literal =
        |entry: &Value| Some((format!("$({})", entry["name"].as_str()?), entry["value"].as_str()?.to_owned()));
    let of_node = [(NODE_NAME, node), (NODE_IP, ip)].map(|(reference, value)| (reference.into(), value.into()));
    let values: Vec<(String, String)> = ours.iter().filter_map(literal).chain(of_node).collect();
    let expand = |text: &mut Value| {
        if let Value::String(text) = text {
            *text = values.iter().fold(text.clone(), |text, (reference, value)| text.replace(reference, value));
        }
    };
    items_mut(main, "command").for_each(expand);
    items_mut(main, "env").filter_map(|entry| entry.get_mut("value")).for_each(expand);
    pod
}

impl Receipt {
    pub(super) fn among(variables: &Value) -> Option<Self> {
        serde_json::from_str(items(variables).find(|entry| entry["name"] == RECEIPT)?["value"].as_str()?).ok()
    }

    pub fn in_pod(pod: &Value, component: Component) -> Option<Self> {
        Self::among(&container::main(pod, component.name())["env"])
    }

    pub(super) fn entry(&self) -> Value {
        json!({"name": RECEIPT, "value": json!(self).to_string()})
    }

    /// Whether an entry of `extraEnvs`, or of a container's `env`, is the set's.
    pub(super) fn lists_variable(&self, entry: &Value) -> bool {
        entry["name"].as_str().is_some_and(|name| name == RECEIPT || self.env.contains(name))
    }

    /// The manifest that kubeadm would have written with no set. `earlier` is such a manifest of the same node, for the
    /// flags that only the node knows the value of.
    pub fn undo(pod: &Value, component: Component, earlier: Option<&Value>) -> Value {
        let mut pod = pod.clone();
        let Some(receipt) = Self::in_pod(&pod, component) else { return pod };
        let Some(main) = container::main_mut(&mut pod, component.name()) else { return pod };
        let carried = flags::read(main);
        let earlier = earlier.map(|earlier| flags::read(container::main(earlier, component.name())));
        for flag in receipt.args.keys().chain(receipt.stock_flags.keys()) {
            let own = earlier.as_ref().unwrap_or(&carried).get(flag).filter(|_| component.is_per_node(flag));
            flags::set(main, flag, receipt.stock_flags.get(flag).or(own).map_or(&[], Vec::as_slice));
        }
        // A value that has had to stay may still use them.
        let command = main["command"].to_string();
        let is_in_use =
            |entry: &Value| entry["name"].as_str().is_some_and(|name| is_ours(name) && command.contains(name));
        container::take(main, "env", |entry| receipt.lists_variable(entry) && !is_in_use(entry));
        for entry in items(&receipt.displaced["extraEnvs"]) {
            container::put(main, "env", "name", entry.clone());
        }
        for path in &receipt.mounts {
            container::unmount(&mut pod, component.name(), path);
        }
        for mount in &receipt.stock_mounts {
            mount.add_to(&mut pod, component);
        }
        component.aim_probes(&mut pod, &carried);
        pod
    }
}
