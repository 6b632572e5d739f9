//! The part of a pod that kubeadm's configuration can carry: one container's flags, variables and mounts.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::receipt::is_ours;
use super::{Component, stock};
use crate::manifest::container::{self, items};
use crate::manifest::flags::{self, Flags};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub flags: Flags,
    /// Whole entries, by name.
    pub env: BTreeMap<String, Value>,
    /// By path in the container. `None` for a volume that is no `hostPath`.
    pub mounts: BTreeMap<String, Option<HostMount>>,
}

/// An entry of `extraVolumes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostMount {
    pub name: String,
    pub host_path: String,
    pub mount_path: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path_type: String,
}

impl HostMount {
    fn of(pod: &Value, mount: &Value) -> Option<Self> {
        let source = &container::volume(pod, mount)["hostPath"];
        let host_path = container::host_path(pod, mount)?;
        // The type is that of the whole volume.
        let path_type = source["type"].as_str().filter(|_| source["path"] == host_path).unwrap_or_default();
        Some(Self {
            name: mount["name"].as_str()?.into(),
            mount_path: mount["mountPath"].as_str()?.into(),
            read_only: mount["readOnly"] == true,
            path_type: path_type.into(),
            host_path,
        })
    }

    /// Mounts it in a component's pod, in place of whatever is at its path or has its name.
    pub(super) fn add_to(&self, pod: &mut Value, component: Component) {
        container::unmount(pod, component.name(), &self.mount_path);
        let Some(main) = container::main_mut(pod, component.name()) else { return };
        let mut mount = json!({"name": self.name, "mountPath": self.mount_path});
        if self.read_only {
            mount["readOnly"] = json!(true);
        }
        container::put(main, "volumeMounts", "name", mount);
        let volume = json!({"name": self.name, "hostPath": {"path": self.host_path, "type": self.path_type}});
        container::put(&mut pod["spec"], "volumes", "name", volume);
    }
}

impl Settings {
    pub fn of(pod: &Value, component: Component) -> Self {
        let main = container::main(pod, component.name());
        let named = |entry: &Value| Some((entry["name"].as_str()?.to_owned(), entry.clone()));
        let placed = |mount: &Value| {
            Some((mount["mountPath"].as_str()?.trim_end_matches('/').to_owned(), HostMount::of(pod, mount)))
        };
        Self {
            flags: flags::read(main),
            env: items(&main["env"]).filter_map(named).filter(|(name, _)| !is_ours(name)).collect(),
            mounts: items(&main["volumeMounts"]).filter_map(placed).collect(),
        }
    }

    /// Those that `stock` does not have in that form.
    #[must_use]
    pub fn beyond(mut self, stock: &Self) -> Self {
        self.flags.retain(|flag, values| {
            stock.flags.get(flag).is_none_or(|usual| usual != values && !stock::is_variant(flag, usual, values))
        });
        let value =
            |entry: &Value| (entry["value"].as_str().unwrap_or_default().to_owned(), entry["valueFrom"].is_null());
        self.env.retain(|name, entry| stock.env.get(name).map(value) != Some(value(entry)));
        let source = |mount: &HostMount| (Path::new(&mount.host_path).to_owned(), mount.read_only);
        self.mounts.retain(|path, mount| {
            mount.as_ref().is_none_or(|mount| {
                stock.mounts.get(path).and_then(Option::as_ref).map(source) != Some(source(mount))
                    && !stock::is_external_etcds(&mount.name)
            })
        });
        self
    }

    /// Without what kubeadm takes from the node that it runs on, for a pod that it had a hand in.
    #[must_use]
    pub fn cluster_wide(mut self, component: Component) -> Self {
        self.flags.retain(|flag, values| !component.is_per_node(flag) || !stock::has_usual_shape(flag, values));
        self
    }

    /// Those that `other` has too.
    #[must_use]
    pub fn shared_with(mut self, other: &Self) -> Self {
        self.flags.retain(|flag, values| other.flags.get(flag) == Some(values));
        self.env.retain(|name, entry| other.env.get(name) == Some(entry));
        self.mounts.retain(|path, mount| other.mounts.get(path) == Some(mount));
        self
    }

    /// Each in a few words, with no value.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let flags = self.flags.keys().map(|flag| format!("--{flag}"));
        let env = self.env.keys().map(|name| format!("variable {name}"));
        flags.chain(env).chain(self.mounts.keys().map(|path| format!("mount {path}")))
    }

    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }

    /// The flags that every release of kubeadm writes, and that these lack.
    pub fn lacking<'a>(&'a self, stock: &'a Self, component: Component) -> impl Iterator<Item = &'a String> {
        let is_lacking =
            move |flag: &&String| !self.flags.contains_key(*flag) && stock::is_lasting(component, flag) != Some(false);
        stock.flags.keys().filter(is_lacking)
    }
}
