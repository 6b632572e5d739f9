//! A revision as one node runs it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::template::items;
use super::volumes::SECRET_VARS;
use super::{Content, Document, File};
use crate::api::labels::{self, Role};
use crate::api::{ContentHash, Paths, digest};
use crate::manifest::{Facts, Invalid, Reference, expand, fill_priority, patch};

/// A revision, expanded for one node.
#[derive(Clone, PartialEq)]
pub struct Rendered {
    /// Names the node's directory for this content.
    pub hash: ContentHash,
    pub pod: Value,
    /// Only this node's files, expanded.
    pub content: Content,
}

impl Document {
    /// What the template, its overrides and its expanded files ask about a node.
    pub fn references(&self) -> BTreeSet<Reference> {
        let patches = self.overrides.iter().map(|variant| &variant.rule.patch);
        // Content with a bad reference never becomes a revision.
        let mut found: BTreeSet<Reference> =
            patches.chain([&self.template]).flat_map(|value| expand::references(value).unwrap_or_default()).collect();
        found
            .extend(self.files.iter().flat_map(|file| &file.references).filter_map(|text| Reference::parse(text).ok()));
        found
    }

    /// The template with the node's patches applied, and the node's facts with its variables added.
    fn specialize(&self, facts: &Facts) -> Result<(Value, Facts), Invalid> {
        let (mut template, mut answers) = (self.template.clone(), facts.clone());
        answers.define(&self.vars);
        for (index, variant) in self.overrides.iter().enumerate().filter(|(index, _)| facts.is_overridden_by(*index)) {
            answers.define(&variant.rule.vars);
            if !variant.rule.patch.is_null() {
                patch::apply(&mut template, &variant.rule.patch)
                    .map_err(|problem| Invalid::in_patch(index, &problem))?;
            }
        }
        Ok((template, answers))
    }

    /// The template as a pod, whose revisioned volumes have yet to be given a source.
    pub(super) fn bare_pod(&self, hash: &ContentHash) -> Value {
        let map = |value: &Value| json!(value.as_object().cloned().unwrap_or_default());
        let mut metadata = json!({
            "name": self.name,
            "namespace": self.namespace,
            "labels": map(&self.template["metadata"]["labels"]),
            "annotations": map(&self.template["metadata"]["annotations"]),
        });
        metadata["annotations"][labels::HASH] = json!(hash);
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": map(&self.template["spec"])})
    }
}

impl Content {
    /// The same content with nothing left that depends on the node.
    pub(super) fn resolve(&self, facts: &Facts) -> Result<Self, Invalid> {
        let whole = &self.document;
        let (template, mut answers) = whole.specialize(facts)?;
        let template = expand::expand(&template, &answers).map_err(|invalid| invalid.within("spec.template"))?;
        // The last to define a volume supplies its files.
        let mut suppliers: BTreeMap<&String, Option<usize>> = whole.volumes.iter().map(|name| (name, None)).collect();
        for (index, variant) in whole.overrides.iter().enumerate().filter(|(index, _)| facts.is_overridden_by(*index)) {
            suppliers.extend(variant.volumes.iter().map(|name| (name, Some(index))));
        }
        let is_still_ours =
            |name: &String| items(&template["spec"]["volumes"]).any(|(_, volume)| *volume == json!({"name": name}));
        suppliers.retain(|name, _| is_still_ours(name));

        let (mut files, mut blobs) = (Vec::new(), BTreeMap::new());
        let supplied = || self.files().filter(|(file, _)| suppliers.get(&file.volume) == Some(&file.variant));
        // Defined only now that the template is expanded, so that only files can hold them.
        let mut secret_vars = BTreeSet::new();
        for (file, bytes) in self.files().filter(|(file, _)| file.volume == SECRET_VARS) {
            let var = Reference::Var(file.path.clone());
            if !answers.has(&var) && supplied().any(|(other, _)| other.references.contains(&var.to_string())) {
                answers.define(&[(file.path.clone(), String::from_utf8_lossy(bytes).into_owned())].into());
                secret_vars.insert(var.to_string());
                blobs.insert(file.digest.clone(), bytes.to_vec());
                files.push(file.clone());
            }
        }
        for (file, bytes) in supplied() {
            let secret = file.secret || !file.references.is_disjoint(&secret_vars);
            let mut file = File { variant: None, references: BTreeSet::new(), secret, ..file.clone() };
            let mut bytes = bytes.to_vec();
            if std::mem::take(&mut file.expand) {
                let text = expand::expand_text(&String::from_utf8_lossy(&bytes), &answers);
                bytes = text
                    .map_err(|problem| {
                        // What looks like a reference in a Secret may be part of the secret.
                        let problem =
                            if file.secret { "it refers to something that the node lacks".into() } else { problem };
                        Invalid::new(format!("file {}/{}", file.volume, file.path), problem)
                    })?
                    .into_bytes();
                file.digest = digest(&bytes);
            }
            blobs.insert(file.digest.clone(), bytes);
            files.push(file);
        }
        files.sort_by(|a, b| (&a.volume, &a.path).cmp(&(&b.volume, &b.path)));
        let live = whole.live.iter().filter(|name| is_still_ours(name)).cloned().collect();
        let volumes = suppliers.into_keys().cloned().collect();
        let document =
            Document { template, volumes, files, live, overrides: Vec::new(), vars: BTreeMap::new(), ..whole.clone() };
        Ok(Self { document, blobs })
    }

    /// The hash that [`Content::render`] would give.
    pub fn hash_for(&self, facts: &Facts) -> Result<ContentHash, Invalid> {
        Ok(self.resolve(facts)?.document.hash())
    }

    pub fn render(&self, facts: &Facts, paths: &Paths) -> Result<Rendered, Invalid> {
        let content = self.resolve(facts)?;
        let document = &content.document;
        let hash = document.hash();
        let mut pod = document.bare_pod(&hash);
        pod["metadata"]["labels"][labels::SET] = json!(document.name);
        pod["metadata"]["labels"][labels::ROLE] = json!(Role::Operand.as_str());

        let home = format!("{}/{}", paths.resource_dir.trim_end_matches('/'), document.name);
        let directory = |named: &Value| match named["name"].as_str()? {
            name if document.volumes.contains(name) => Some(format!("{home}/{hash}/volumes/{name}")),
            name if document.live.contains(name) => Some(format!("{home}/live/{name}")),
            _ => None,
        };
        let spec = &mut pod["spec"];
        for volume in list(spec, "volumes") {
            if let Some(path) = directory(volume) {
                volume["hostPath"] = json!({"path": path, "type": "Directory"});
            }
        }
        // A ConfigMap's mount is always read-only. A hostPath's is not, and the directory must never change.
        for containers in ["initContainers", "containers"] {
            for mount in list(spec, containers).flat_map(|container| list(container, "volumeMounts")) {
                if directory(mount).is_some() {
                    mount["readOnly"] = json!(true);
                }
            }
        }
        fill_priority(spec);
        Ok(Rendered { hash, pod, content })
    }
}

pub(super) fn list<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}
