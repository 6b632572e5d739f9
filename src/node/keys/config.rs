//! An `EncryptionConfiguration`: which keys read each resource, and which one writes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resource::{covers, parts};
use super::stored::Tally;
use crate::api::digest;
use crate::manifest::container::items;
use crate::manifest::yaml;

/// The name of no encryption.
pub const IDENTITY: &str = "identity";
/// The providers that have their keys in the file.
pub const LOCAL: [&str; 3] = ["aescbc", "aesgcm", "secretbox"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// Its provider and its own name, such as `aescbc:key1`.
    pub name: String,
    /// Tells two keys of one name apart. It stays on the node.
    digest: String,
}

/// A configuration without its secrets. The default is that of a server which has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keyring(Vec<Rule>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rule {
    resources: Vec<String>,
    /// The first writes.
    keys: Vec<Key>,
}

/// Deliberately not `Debug`: it holds the keys.
#[derive(Default)]
pub struct Config {
    pub ring: Keyring,
    /// Each key, as a provider of its own.
    providers: BTreeMap<Key, Value>,
}

impl Key {
    fn identity() -> Self {
        Self { name: IDENTITY.into(), digest: String::new() }
    }

    /// The name of the key that a value in etcd is stored with. Its start is `k8s:enc:PROVIDER:VERSION:NAME:`.
    pub(super) fn name_in(value: &[u8]) -> String {
        let Some(rest) = value.strip_prefix(b"k8s:enc:") else { return IDENTITY.into() };
        let mut words = rest.splitn(4, |byte| *byte == b':').map(String::from_utf8_lossy);
        let [provider, version, name] = [(); 3].map(|()| words.next().unwrap_or_default());
        label(&provider, &version, &name)
    }
}

/// Only KMS has two versions. A colon ends a name in etcd, so what follows one cannot count.
fn label(provider: &str, version: &str, name: &str) -> String {
    let name = name.split(':').next().unwrap_or_default();
    if provider == "kms" { format!("kms:{version}:{name}") } else { format!("{provider}:{name}") }
}

impl Keyring {
    /// Never empty. The first writes.
    pub fn keys(&self, resource: &str) -> Vec<Key> {
        let rule = self.0.iter().find(|rule| rule.resources.iter().any(|pattern| covers(pattern, resource)));
        rule.map(|rule| rule.keys.clone()).filter(|keys| !keys.is_empty()).unwrap_or_else(|| vec![Key::identity()])
    }

    pub fn writer(&self, resource: &str) -> Key {
        self.keys(resource).swap_remove(0)
    }

    pub fn reads(&self, resource: &str, name: &str) -> bool {
        self.keys(resource).iter().any(|key| key.name == name)
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|rule| &rule.resources).map(String::as_str)
    }

    /// Whether this has a secret in its file that `other` does not.
    pub fn has_secret_beyond(&self, other: &Self) -> bool {
        let digests = |ring: &Self| {
            ring.0.iter().flat_map(|rule| &rule.keys).map(|key| key.digest.clone()).collect::<BTreeSet<_>>()
        };
        digests(self).difference(&digests(other)).any(|digest| !digest.is_empty())
    }

    /// Every kind of resource that the two could treat differently, narrowest first.
    pub(super) fn classes<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let all: BTreeSet<(u8, &str)> = self.patterns().chain(other.patterns()).map(|it| (breadth(it), it)).collect();
        all.into_iter().map(|(_, pattern)| pattern).collect()
    }

    /// Whether this reads a resource with a key that `other` does not have for it.
    pub(super) fn exceeds(&self, other: &Self, resource: &str) -> bool {
        !self.keys(resource).iter().all(|key| other.keys(resource).contains(key))
    }

    pub(super) fn exceeds_anywhere(&self, other: &Self) -> bool {
        self.classes(other).iter().any(|class| self.exceeds(other, class))
    }

    /// The best guess at what a server has read from its file before someone made it this: the keys that hold objects.
    pub(super) fn in_use(&self, tally: &Tally) -> Self {
        let narrowed = |rule: &Rule| {
            let is_own = |resource: &str| rule.resources.iter().any(|pattern| covers(pattern, resource));
            let holds = |key: &&Key| tally.keys().any(|(resource, name)| *name == key.name && is_own(resource));
            let used: Vec<Key> = rule.keys.iter().filter(holds).cloned().collect();
            // With nothing stored, the last is the likeliest to have been there longest.
            let keys = if used.is_empty() { rule.keys.last().cloned().into_iter().collect() } else { used };
            Rule { resources: rule.resources.clone(), keys }
        };
        Self(self.0.iter().map(narrowed).collect())
    }

    /// A resource that this would write, and `other` could not read.
    pub(super) fn outwrites<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        self.classes(other).into_iter().find(|class| !other.keys(class).contains(&self.writer(class)))
    }
}

fn breadth(pattern: &str) -> u8 {
    let (plural, group) = parts(pattern);
    u8::from(plural == "*") + u8::from(group == "*")
}

impl Config {
    /// As the API server reads it. `None` if it is no such configuration.
    pub fn document(bytes: &[u8]) -> Option<Value> {
        let is_one =
            |document: &Value| document["kind"].as_str().is_some_and(|kind| kind.starts_with("EncryptionConfig"));
        yaml::as_the_kubelet_reads(bytes).filter(is_one)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut config = Self::default();
        for rule in items(&Self::document(bytes)?["resources"]) {
            let providers = items(&rule["providers"]).filter_map(Value::as_object).flatten();
            let keys: Vec<(Key, Value)> = providers.flat_map(|(kind, body)| split(kind, body)).collect();
            config.ring.0.push(Rule {
                resources: items(&rule["resources"]).filter_map(Value::as_str).map(String::from).collect(),
                keys: keys.iter().map(|(key, _)| key.clone()).collect(),
            });
            config.providers.extend(keys);
        }
        Some(config)
    }

    /// One that writes as `old` does, and reads all that either reads. `spare` has the keys that only `old` has, as far as
    /// they are still to be had.
    pub(super) fn primed(&self, old: &Keyring, spare: &Self) -> Result<Value, String> {
        let provider = |key: &Key| match &*key.name {
            IDENTITY => Some(json!({IDENTITY: {}})),
            _ => self.providers.get(key).or(spare.providers.get(key)).cloned(),
        };
        // A wildcard may follow what it covers, but not stand beside it.
        let mut rules: Vec<(Vec<Value>, Vec<&str>)> = Vec::new();
        for class in self.ring.classes(old) {
            let mut seen = BTreeSet::new();
            let only_old = old.keys(class).into_iter().filter(|key| !self.ring.reads(class, &key.name));
            let keys = [old.writer(class)].into_iter().chain(self.ring.keys(class)).chain(only_old);
            let providers: Vec<Value> =
                keys.filter(|key| seen.insert(key.clone())).filter_map(|key| provider(&key)).collect();
            match rules.iter_mut().find(|(same, classes)| *same == providers && breadth(classes[0]) == breadth(class)) {
                Some((_, classes)) => classes.push(class),
                None => rules.push((providers, vec![class])),
            }
        }
        let mut names = BTreeSet::new();
        let mut services =
            rules.iter().flat_map(|(providers, _)| providers).filter_map(|it| it["kms"]["name"].as_str());
        if let Some(name) = services.find(|name| !names.insert(*name)) {
            return Err(format!(
                "KMS {name} is for resources that are written with different keys now, which no one rule can go on doing; \
                 add them to its rule one revision at a time"
            ));
        }
        let rules: Vec<Value> =
            rules.iter().map(|(providers, classes)| json!({"resources": classes, "providers": providers})).collect();
        Ok(json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": rules}))
    }
}

/// A provider's keys.
fn split(kind: &str, body: &Value) -> Vec<(Key, Value)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let local = |key: &Value| {
        let digest = digest(text(&key["secret"]).replace(char::is_whitespace, "").as_bytes());
        (Key { name: label(kind, "v1", &text(&key["name"])), digest }, json!({kind: {"keys": [key]}}))
    };
    match kind {
        _ if body.is_null() => Vec::new(),
        IDENTITY => vec![(Key::identity(), json!({kind: body}))],
        "kms" => {
            let name = label(kind, body["apiVersion"].as_str().unwrap_or("v1"), &text(&body["name"]));
            vec![(Key { name, digest: String::new() }, json!({kind: body}))]
        }
        _ => items(&body["keys"]).map(local).collect(),
    }
}
