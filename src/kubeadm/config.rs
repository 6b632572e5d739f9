//! kubeadm's `ClusterConfiguration`: what it makes of a component, and putting a set's entries in and taking them out.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::receipt::{is_ours, node_variables, ordinal};
use super::{Component, HostMount, NODE_IP, NODE_NAME, Receipt, Settings, stock};
use crate::api::ContentHash;
use crate::manifest::container::{self, items, take};
use crate::manifest::flags::{self, Flags};
use crate::manifest::yaml;

pub const NAMESPACE: &str = "kube-system";
pub const CONFIG_MAP: &str = "kubeadm-config";
pub const CONFIG_KEY: &str = "ClusterConfiguration";
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const LISTS: [&str; 3] = ["extraArgs", "extraEnvs", "extraVolumes"];
/// With this on, a joining kubelet talks only to its own node's API server. If that waits for a set's files, nothing
/// can ever bring them.
const LOCAL_MODE: &str = "ControlPlaneKubeletLocalMode";
/// The releases in which that gate is on by default, and can be switched off.
const LOCAL_MODE_IS_OPTIONAL: [&str; 2] = ["v1.33.", "v1.34."];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config(Value);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("ConfigMap {NAMESPACE}/{CONFIG_MAP} has no {CONFIG_KEY} that can be read; correct it")]
    Unreadable,
    #[error(
        "ConfigMap {NAMESPACE}/{CONFIG_MAP} is in {0}, and the operator writes only {API_VERSION} (kubeadm 1.31 on)"
    )]
    Version(String),
}

/// How long entries are to stay a set's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stay {
    /// Until the set takes them out again.
    Borrowed,
    /// They become the administrator's.
    ForGood,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let cluster = yaml::as_the_kubelet_reads(text.as_bytes()).ok_or(ConfigError::Unreadable)?;
        let is_sound = |component: &Component| {
            let section = cluster.pointer(component.section()).unwrap_or(&Value::Null);
            let is_list = |list: &&str| section[list].is_null() || section[list].is_array();
            (section.is_null() || section.is_object()) && LISTS.iter().all(is_list)
        };
        let has_gates = cluster["featureGates"].is_null() || cluster["featureGates"].is_object();
        match cluster["apiVersion"].as_str() {
            Some(API_VERSION) if has_gates && Component::ALL.iter().all(is_sound) => Ok(Self(cluster)),
            Some(API_VERSION) | None => Err(ConfigError::Unreadable),
            Some(other) => Err(ConfigError::Version(other.into())),
        }
    }

    pub fn text(&self) -> Result<String, serde_saphyr::SerializeError> {
        yaml::write(&self.0)
    }

    /// The settings that bear on a renewed certificate, as a configuration of their own.
    pub fn for_renewal(&self) -> Value {
        let fields = ["kubernetesVersion", "encryptionAlgorithm", "certificateValidityPeriod"];
        let given = fields.into_iter().filter_map(|field| Some((field, self.0.get(field)?.clone())));
        given.chain([("apiVersion", API_VERSION.into()), ("kind", "ClusterConfiguration".into())]).collect()
    }

    /// False for an etcd that is external.
    pub fn writes(&self, component: Component) -> bool {
        component != Component::Etcd || self.section(component).is_object()
    }

    fn section(&self, component: Component) -> &Value {
        self.0.pointer(component.section()).unwrap_or(&Value::Null)
    }

    fn section_mut(&mut self, component: Component) -> &mut Value {
        component.section().split('/').skip(1).fold(&mut self.0, |parent, key| &mut parent[key])
    }

    pub fn receipt(&self, component: Component) -> Option<Receipt> {
        Receipt::among(&self.section(component)["extraEnvs"])
    }

    /// Whether the configuration has an entry for this flag.
    pub fn sets(&self, component: Component, flag: &str) -> bool {
        stock::extra_args(&self.0, component).contains_key(flag)
    }

    /// The pod that kubeadm would write, as far as [`Settings`] go.
    pub fn pod(&self, component: Component) -> Value {
        let (name, section) = (component.name(), self.section(component));
        let words = stock::flags(&self.0, component).into_iter().flat_map(|(flag, mut values)| {
            values.sort();
            values.into_iter().map(move |value| format!("--{flag}={value}"))
        });
        let command: Vec<String> = [name.to_owned()].into_iter().chain(words).collect();
        let env: Vec<&Value> = items(&section["extraEnvs"]).collect();
        let mut pod = json!({"spec": {"containers": [{"name": name, "image": name, "command": command, "env": env}]}});
        let extra = items(&section["extraVolumes"]).filter_map(|entry| HostMount::deserialize(entry).ok());
        for mount in stock::mounts(&self.0, component).into_iter().chain(extra) {
            mount.add_to(&mut pod, component);
        }
        pod
    }

    /// Gives a node's pod the flags, variables and mounts that the next upgrade will. Returns the names of those that it
    /// had and loses.
    pub fn remake(&self, pod: &mut Value, component: Component) -> Vec<String> {
        let (section, stock) = (self.section(component), Settings::of(&self.pod(component), component));
        let mut lost = Settings::of(pod, component).cluster_wide(component).beyond(&stock);
        lost.mounts.keys().for_each(|path| container::unmount(pod, component.name(), path));
        let Some(main) = container::main_mut(pod, component.name()) else { return Vec::new() };
        let (before, extra) = (flags::read(main), stock::extra_args(&self.0, component));
        flags::edit(main, |line| {
            lost.flags.keys().for_each(|flag| line.set(flag, stock.flags.get(flag).map_or(&[], Vec::as_slice)));
            for (flag, values) in &extra {
                line.set(flag, values);
            }
        });
        let mut variables: Vec<Value> = items(&section["extraEnvs"]).cloned().collect();
        variables.sort_by(|one, other| one["name"].as_str().cmp(&other["name"].as_str()));
        main["env"] = variables.into();
        let extra = items(&section["extraVolumes"]).filter_map(|entry| HostMount::deserialize(entry).ok());
        for mount in lost.mounts.keys().filter_map(|path| stock.mounts.get(path)?.clone()).chain(extra) {
            mount.add_to(pod, component);
        }
        component.aim_probes(pod, &before);
        lost.flags.retain(|flag, _| !stock.flags.contains_key(flag));
        lost.env.retain(|name, _| !stock.env.contains_key(name));
        lost.mounts.retain(|path, _| !stock.mounts.contains_key(path));
        lost.names().collect()
    }

    /// The configuration as it would be had no set put anything in for this component.
    #[must_use]
    pub fn without(&self, component: Component) -> Self {
        let mut config = self.clone();
        let Some(receipt) = self.receipt(component) else { return config };
        let section = config.section_mut(component);
        // By value too: an entry that someone has changed has become theirs.
        take(section, "extraArgs", |entry| {
            let values = entry["name"].as_str().and_then(|flag| receipt.args.get(flag));
            values.is_some_and(|values| values.iter().any(|value| entry["value"].as_str().unwrap_or_default() == value))
        });
        take(section, "extraEnvs", |entry| receipt.lists_variable(entry));
        take(section, "extraVolumes", |entry| receipt.mounts.iter().any(|path| entry["mountPath"] == **path));
        for list in LISTS {
            let is_superseded = |old: &&Value| items(&section[list]).any(|new| is_rival(old, new));
            let restored = items(&receipt.displaced[list]).filter(|old| !is_superseded(old)).cloned().collect();
            append(section, list, restored);
        }
        if receipt.gate {
            let gates = config.0.get_mut("featureGates").and_then(Value::as_object_mut);
            if gates.is_some_and(|gates| {
                gates.retain(|gate, is_on| gate != LOCAL_MODE || *is_on != false);
                gates.is_empty()
            }) {
                config.0.as_object_mut().map(|fields| fields.remove("featureGates"));
            }
        }
        config
    }

    /// The configuration with entries for as much of `wanted` as it can carry. It must have no receipt for the
    /// component. `has_files` says that the pod cannot start before the operator has been at its node.
    #[must_use]
    pub fn with(&self, component: Component, wanted: &Settings, has_files: bool, stay: Stay) -> Self {
        let stock = Settings::of(&self.pod(component), component);
        let (mounts, lost) = mounts(component, wanted, &stock);
        let (args, mut env) = arguments(component, wanted, &lost);
        env.extend(wanted.env.values().cloned());
        env.extend(node_variables(&json!([args, env]).to_string()).collect::<Vec<_>>());
        let entries =
            args.iter().flat_map(|(name, all)| all.iter().map(move |value| json!({"name": name, "value": value})));
        let ours = [entries.collect(), env.clone(), mounts.iter().map(|mount| json!(mount)).collect()];

        let mut config = self.clone();
        let (section, mut displaced) = (config.section_mut(component), Value::Null);
        for (list, entries) in LISTS.into_iter().zip(ours) {
            let theirs = take(section, list, |old| entries.iter().any(|new| is_rival(old, new)));
            append(&mut displaced, list, theirs);
            append(section, list, entries);
        }
        if stay == Stay::ForGood {
            return config;
        }
        let (before, after) = (stock::flags(&self.0, component), stock::flags(&config.0, component));
        let gate = has_files && component == Component::ApiServer && self.may_switch_gate_off();
        let receipt = Receipt {
            seen: self.digest(component),
            env: env.iter().filter_map(|entry| Some(entry["name"].as_str()?.to_owned())).collect(),
            stock_flags: before
                .into_iter()
                .filter(|(flag, _)| args.contains_key(flag) || !after.contains_key(flag))
                .collect(),
            stock_mounts: mounts.iter().filter_map(|ours| stock.mounts.get(&ours.mount_path)?.clone()).collect(),
            mounts: mounts.into_iter().map(|mount| mount.mount_path).collect(),
            args,
            displaced,
            gate,
        };
        append(config.section_mut(component), "extraEnvs", vec![receipt.entry()]);
        if gate {
            config.0["featureGates"][LOCAL_MODE] = json!(false);
        }
        config
    }

    /// An administrator's own word on the gate stands.
    fn may_switch_gate_off(&self) -> bool {
        let version = self.0["kubernetesVersion"].as_str().unwrap_or_default();
        self.takes_joins()
            && self.0["featureGates"][LOCAL_MODE].is_null()
            && LOCAL_MODE_IS_OPTIONAL.iter().any(|release| version.starts_with(release))
    }

    fn takes_joins(&self) -> bool {
        self.0["controlPlaneEndpoint"].as_str().is_some_and(|endpoint| !endpoint.is_empty())
    }

    /// Changes with anything for which someone would have kubeadm write the component anew.
    fn digest(&self, component: Component) -> ContentHash {
        let fields = ["kubernetesVersion", "imageRepository"].map(|field| &self.0[field]);
        let image = ["imageRepository", "imageTag"].map(|field| &self.section(component)[field]);
        ContentHash::of(json!([fields, image, self.pod(component)]).to_string().as_bytes())
    }
}

/// Whether two entries of one list cannot both stand.
fn is_rival(one: &Value, other: &Value) -> bool {
    let place = |entry: &Value| entry["mountPath"].as_str().map(|path| Path::new(path).to_owned());
    one["name"] == other["name"] || (place(one).is_some() && place(one) == place(other))
}

fn append(section: &mut Value, list: &str, entries: Vec<Value>) {
    if !entries.is_empty() {
        section[list] = items(&section[list]).cloned().chain(entries).collect();
    }
}

fn is_per_node(text: &str) -> bool {
    text.contains(NODE_NAME) || text.contains(NODE_IP)
}

/// The entries of `extraVolumes`, and the paths of the mounts that can have none.
fn mounts<'a>(component: Component, wanted: &'a Settings, stock: &Settings) -> (Vec<HostMount>, Vec<&'a String>) {
    let (mut entries, mut lost) = (Vec::<HostMount>::new(), Vec::new());
    let mut names: BTreeSet<String> = stock.mounts.values().flatten().map(|mount| mount.name.clone()).collect();
    for (path, mount) in &wanted.mounts {
        // kubeadm takes no volume for etcd, and the kubelet expands no variable in a path.
        let Some(mount) = mount.as_ref().filter(|mount| component != Component::Etcd && !is_per_node(&mount.host_path))
        else {
            lost.push(path);
            continue;
        };
        // An entry replaces the mount that has its name, and a volume can have only one.
        let name = match stock.mounts.get(path) {
            Some(Some(replaced)) => replaced.name.clone(),
            _ if names.insert(mount.name.clone()) => mount.name.clone(),
            _ => format!("mount-{}", ContentHash::of(path.as_bytes())),
        };
        entries.push(HostMount { name, mount_path: path.clone(), ..mount.clone() });
    }
    (entries, lost)
}

/// The entries of `extraArgs`, and the variables that they need. A flag that names a file in one of the `lost` mounts
/// would keep the component from starting.
fn arguments(component: Component, wanted: &Settings, lost: &[&String]) -> (Flags, Vec<Value>) {
    let (mut args, mut env) = (Flags::new(), Vec::new());
    for (flag, values) in wanted.flags.iter().filter(|(flag, _)| !flag.starts_with('-') && !is_ours(flag)) {
        let is_portable = |value: &String| {
            !is_per_node(component.part_read(flag, value))
                && !lost.iter().any(|path| Path::new(value).starts_with(path))
        };
        if !values.iter().all(is_portable) {
            continue;
        }
        // kubeadm sorts a repeated flag by value, and order can matter: the first service-account-issuer signs.
        let values = if values.is_sorted() && !(values.len() > 1 && values.iter().any(|value| is_per_node(value))) {
            values.clone()
        } else {
            let (variables, references): (Vec<Value>, _) =
                values.iter().enumerate().map(|(place, value)| ordinal(flag, place, value)).unzip();
            env.extend(variables);
            references
        };
        args.insert(flag.clone(), values);
    }
    (args, env)
}
