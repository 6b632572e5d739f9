//! One template, and overrides, from each node's own pod.
//!
//! A value that differs among the nodes becomes a reference to the node if that explains it, and otherwise a
//! variable. Only a difference in shape becomes a patch, since a patch hides later edits of what it replaces.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{facts_of, written_set};
use crate::api::Override;
use crate::common::NodeView;
use crate::manifest::expand::{escape, with_references};
use crate::manifest::merge::flag_of;
use crate::manifest::{Facts, patch};

/// One node's pod. The node is unknown for a file that was given offline.
pub struct NodePod {
    pub node: Option<NodeView>,
    pub template: Value,
}

/// The set that runs exactly these pods on their nodes, and notes for its reader.
pub fn adopt(name: &str, pods: Vec<NodePod>) -> (Value, Vec<String>) {
    let is_etcd = pods.iter().any(|pod| is_etcd(&pod.template));
    let members = pods.iter().map(|pod| initial_members(&pod.template)).chain([pods.len()]).max().unwrap_or(1);
    let (nodes, mut templates): (Vec<Option<NodeView>>, Vec<Value>) =
        pods.into_iter().map(|pod| (pod.node, pod.template)).unzip();
    let facts = nodes.iter().map(|node| node.as_ref().map(facts_of).unwrap_or_default()).collect();
    let mut state = Generalizer { facts, vars: vec![BTreeMap::new(); nodes.len()], names: BTreeSet::new() };
    state.visit("", templates.iter_mut().enumerate().collect());

    let base = commonest(templates.iter()).cloned().unwrap_or_default();
    // A value that most nodes share is the default, and so also a new node's.
    let mut defaults = BTreeMap::new();
    for name in &state.names {
        let values = || state.vars.iter().filter_map(|vars| vars.get(name));
        let shared = commonest(values()).filter(|common| values().filter(|value| value == common).count() > 1);
        defaults.extend(shared.map(|value| (name.clone(), value.clone())));
    }
    let (mut overrides, mut remarks): (Vec<Override>, Vec<String>) = (Vec::new(), Vec::new());
    for ((node, template), mut vars) in nodes.iter().zip(&templates).zip(state.vars) {
        vars.retain(|name, value| defaults.get(name) != Some(value));
        let patch = if *template == base { Value::Null } else { patch::between(&base, template) };
        let Some(node) = node.as_ref().filter(|_| !vars.is_empty() || !patch.is_null()) else { continue };
        if !patch.is_null() {
            remarks.push(format!(
                "{} has a patch in spec.overrides; a later edit of the same fields in the template will not reach it",
                node.name
            ));
        }
        match overrides.iter_mut().find(|other| other.vars == vars && other.patch == patch) {
            Some(same) => same.nodes.push(node.name.clone()),
            None => overrides.push(Override { nodes: vec![node.name.clone()], node_selector: None, vars, patch }),
        }
    }

    let mut spec = json!({"template": base});
    if !defaults.is_empty() {
        spec["vars"] = json!(defaults);
    }
    if !overrides.is_empty() {
        spec["overrides"] = json!(overrides);
    }
    // A lone member has no quorum to keep, and a floor of one would forbid every update.
    if is_etcd && members > 1 {
        spec["rollout"] = json!({"minAvailable": members / 2 + 1});
    } else if is_etcd {
        remarks
            .push("this etcd has one member; when it gets more, set spec.rollout.minAvailable to their quorum".into());
    }
    (written_set(&json!({"name": name}), &spec), remarks)
}

fn words(template: &Value) -> impl Iterator<Item = &str> {
    let containers = template["spec"]["containers"].as_array().into_iter().flatten();
    containers
        .flat_map(|container| ["command", "args"].map(|key| &container[key]))
        .filter_map(Value::as_array)
        .flatten()
        .filter_map(Value::as_str)
}

fn is_etcd(template: &Value) -> bool {
    words(template).any(|word| word.rsplit('/').next() == Some("etcd") || word.starts_with("--listen-peer-urls"))
}

fn initial_members(template: &Value) -> usize {
    let listed =
        words(template).filter_map(|word| word.strip_prefix("--initial-cluster=")).flat_map(|list| list.split(','));
    listed.filter_map(|member| Some(member.split_once('=')?.0)).collect::<BTreeSet<_>>().len()
}

/// The first of those that occur most often.
fn commonest<'a, T: PartialEq>(values: impl Iterator<Item = &'a T>) -> Option<&'a T> {
    let values: Vec<&T> = values.collect();
    values.iter().rev().copied().max_by_key(|value| values.iter().filter(|other| *other == value).count())
}

struct Generalizer {
    /// By node, as `vars` is.
    facts: Vec<Facts>,
    vars: Vec<BTreeMap<String, String>>,
    names: BTreeSet<String>,
}

/// The same place in several nodes' pods, by the index of the node.
type Column<'a> = Vec<(usize, &'a mut Value)>;

impl Generalizer {
    /// `label` is what a variable for this place would be called.
    fn visit(&mut self, label: &str, column: Column) {
        let mut strings: Vec<(usize, &mut String)> = Vec::new();
        let mut children: BTreeMap<(String, usize), Column> = BTreeMap::new();
        for (node, value) in column {
            match value {
                Value::String(text) => strings.push((node, text)),
                Value::Object(fields) => {
                    let owner = fields.get("name").and_then(Value::as_str).map(String::from);
                    for (key, field) in fields {
                        let label = owner.as_ref().filter(|_| key == "value").unwrap_or(key);
                        children.entry((label.clone(), 0)).or_default().push((node, field));
                    }
                }
                Value::Array(items) => {
                    let mut seen: BTreeMap<String, usize> = BTreeMap::new();
                    for item in items {
                        let identity = identity(label, item);
                        let repeat = seen.entry(identity.clone()).and_modify(|count| *count += 1).or_default();
                        children.entry((identity, *repeat)).or_default().push((node, item));
                    }
                }
                _ => {}
            }
        }
        self.unify(label, strings);
        for ((label, _), column) in children {
            self.visit(&label, column);
        }
    }

    fn unify(&mut self, label: &str, mut strings: Vec<(usize, &mut String)>) {
        let all_equal = |texts: &[String]| texts.windows(2).all(|pair| pair[0] == pair[1]);
        let literal: Vec<String> = strings.iter().map(|(_, text)| escape(text)).collect();
        let referring: Vec<String> =
            strings.iter().map(|(node, text)| with_references(text, &self.facts[*node])).collect();
        // An address that every node has, such as one in a list of all members, is not the node's own. And
        // the namespace and the names that identify items are never templates.
        let is_fixed = ["namespace", "name"].contains(&label);
        let chosen = match () {
            () if is_fixed || (strings.len() > 1 && all_equal(&literal)) => literal,
            () if all_equal(&referring) => referring,
            () => {
                let flag = flag_of(strings[0].1)
                    .filter(|flag| strings.iter().all(|(_, text)| text.starts_with(&format!("{flag}="))));
                let prefix = flag.map(|flag| format!("{flag}=")).unwrap_or_default();
                let name = self.fresh_name(label);
                for (node, text) in &strings {
                    self.vars[*node].insert(name.clone(), text[prefix.len()..].into());
                }
                vec![format!("{}${{{{ vars.{name} }}}}", escape(&prefix)); strings.len()]
            }
        };
        for ((_, text), chosen) in strings.iter_mut().zip(chosen) {
            **text = chosen;
        }
    }

    fn fresh_name(&mut self, label: &str) -> String {
        let name: String =
            label.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect();
        let name = Some(name.trim_matches('_')).filter(|name| !name.is_empty()).unwrap_or("VALUE");
        let numbered = (2..=self.names.len() + 2).map(|number| format!("{name}_{number}"));
        let name =
            [name.to_owned()].into_iter().chain(numbered).find(|name| !self.names.contains(name)).unwrap_or_default();
        self.names.insert(name.clone());
        name
    }
}

/// What pairs an item with its counterpart in another node's list. Items with the same identity pair in order.
fn identity(list: &str, item: &Value) -> String {
    match (patch::merge_key(list), item.as_str().and_then(flag_of)) {
        (Some(key), _) => format!("{list}/{}", item[key]),
        (None, Some(flag)) => flag.into(),
        (None, None) => format!("{list}/"),
    }
}
