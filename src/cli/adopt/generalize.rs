//! One template, and overrides, from each node's own pod.
//!
//! A value that differs among the nodes becomes a reference to the node if that explains it, and otherwise a
//! variable. A flag that only some have is set or removed for those nodes. Only another difference in shape becomes a patch, since a patch hides later edits of what it replaces.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{facts_of, written_set};
use crate::api::Override;
use crate::common::NodeView;
use crate::manifest::expand::{escape, with_references};
use crate::manifest::flags::{self, flag_of};
use crate::manifest::{Facts, container, is_same_but_for_flag_order, patch};

/// One node's pod. The node is unknown for a file that was given offline.
pub struct NodePod {
    pub node: Option<NodeView>,
    pub template: Value,
}

/// The set that runs exactly these pods on their nodes, and notes for its reader.
pub fn adopt(name: &str, pods: Vec<NodePod>) -> (Value, Vec<String>) {
    let mut spec = json!({});
    let mut remarks: Vec<String> = Vec::new();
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
    let mut overrides: Vec<Override> = Vec::new();
    for ((node, template), mut vars) in nodes.iter().zip(&templates).zip(state.vars) {
        vars.retain(|name, value| defaults.get(name) != Some(value));
        let rule = Override { vars, ..departure(name, &base, template) };
        let Some(node) = node.as_ref().filter(|_| rule != Override::default()) else { continue };
        if !rule.patch.is_null() {
            remarks.push(format!(
                "{} has a patch in spec.overrides; a later edit of the same fields in the template will not reach it",
                node.name
            ));
        }
        match overrides.iter_mut().find(|other| Override { nodes: Vec::new(), ..(*other).clone() } == rule) {
            Some(same) => same.nodes.push(node.name.clone()),
            None => overrides.push(Override { nodes: vec![node.name.clone()], ..rule }),
        }
    }

    spec["template"] = base;
    if !defaults.is_empty() {
        spec["vars"] = json!(defaults);
    }
    if !overrides.is_empty() {
        spec["overrides"] = json!(overrides);
    }
    (written_set(&json!({"name": name}), &spec), remarks)
}

/// The override that turns `base` into one node's `template`.
fn departure(name: &str, base: &Value, template: &Value) -> Override {
    let [usual, own] = [base, template].map(|pod| flags::read(container::main(pod, name)));
    let mut rule = Override::default();
    let (mut edited, mut rest) = (base.clone(), template.clone());
    if let Some((main, left)) = container::main_mut(&mut edited, name).zip(container::main_mut(&mut rest, name)) {
        for flag in usual.keys().filter(|flag| !own.contains_key(*flag)) {
            flags::set(main, flag, &[]);
            rule.remove_flags.insert(flag.clone());
        }
        for (flag, values) in own.iter().filter(|(flag, values)| usual.get(*flag) != Some(values)) {
            flags::set(main, flag, values);
            rule.flags.insert(flag.clone(), if let [only] = &values[..] { json!(only) } else { json!(values) });
        }
        let line = |of: &Value| json!({"spec": {"containers": [{"command": of["command"], "args": of["args"]}]}});
        let is_name = |flag: &String| {
            flag.starts_with(char::is_alphanumeric) && flag.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let is_enough = rule.flags.keys().chain(&rule.remove_flags).all(is_name)
            && main["name"] == left["name"]
            && is_same_but_for_flag_order(&line(main), &line(left));
        if is_enough {
            for list in ["command", "args"] {
                left.as_object_mut().map(|fields| fields.remove(list));
                container::main(base, name).get(list).into_iter().for_each(|words| left[list] = words.clone());
            }
        } else {
            rule = Override::default();
        }
    }
    Override { patch: if rest == *base { Value::Null } else { patch::between(base, &rest) }, ..rule }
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
