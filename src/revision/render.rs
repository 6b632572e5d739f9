//! A revision as one node runs it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::content::count_written;
use super::template::items;
use super::volumes::SECRET_VARS;
use super::{Content, Document, File, overlay};
use crate::api::labels::{self, Role};
use crate::api::{ContentHash, Paths, digest};
use crate::kubeadm::{self, Component, Receipt};
use crate::manifest::container::{self, items_mut as list};
use crate::manifest::expand::Budget;
use crate::manifest::{Facts, Invalid, Reference, expand, fill_priority, flags, patch, unmarked};

/// A revision, expanded for one node.
#[derive(Clone, PartialEq)]
pub struct Rendered {
    /// Names the node's directory for this content.
    pub hash: ContentHash,
    /// For an overlay, a stand-in until it has been given the owner's manifest; see [`Document::pod`].
    pub pod: Value,
    /// Only this node's files, expanded.
    pub content: Content,
}

impl Document {
    /// What the template, its overrides and its expanded files ask about a node.
    pub fn references(&self) -> BTreeSet<Reference> {
        // Content with a bad reference never becomes a revision.
        let mut found: BTreeSet<Reference> =
            self.pod_parts().flat_map(|value| expand::references(value).unwrap_or_default()).collect();
        found
            .extend(self.files.iter().flat_map(|file| &file.references).filter_map(|text| Reference::parse(text).ok()));
        found
    }

    /// The template with the node's patches applied, and the node's facts with its variables added.
    fn specialize(&self, facts: &Facts) -> Result<(Value, Facts), Invalid> {
        let (mut template, mut answers) = (self.template.clone(), facts.clone());
        answers.define(&self.vars);
        // Flags are set together for as long as no patch comes between them.
        let mut unflagged = Vec::new();
        for (index, variant) in self.overrides.iter().enumerate().filter(|(index, _)| facts.is_overridden_by(*index)) {
            answers.define(&variant.rule.vars);
            if self.is_overlay() {
                overlay::add_override(&mut template, &variant.rule);
                continue;
            }
            if !variant.rule.patch.is_null() {
                overlay::override_flags(&mut template, &self.name, std::mem::take(&mut unflagged));
                patch::apply(&mut template, &variant.rule.patch)
                    .map_err(|problem| Invalid::in_patch(index, &problem))?;
            }
            unflagged.push(&variant.rule);
        }
        overlay::override_flags(&mut template, &self.name, unflagged);
        // A node that joins has no override yet, and needs none for what kubeadm knows better.
        if let Some(component) = self.component().filter(|_| !self.is_overlay()) {
            let asked = |pod: &Value| expand::references(pod).unwrap_or_default();
            let needed = asked(&kubeadm::without_per_node_parts(&template, component));
            let in_files: BTreeSet<&String> = self.files.iter().flat_map(|file| &file.references).collect();
            for reference in asked(&template).difference(&needed) {
                let is_in_a_file = in_files.contains(&reference.to_string());
                if let (Reference::Var(name), false) = (reference, answers.has(reference) || is_in_a_file) {
                    answers.define(&[(name.clone(), kubeadm::UNSET.into())].into());
                }
            }
        }
        Ok((template, answers))
    }

    /// As [`Component::of`], for the set as it was when this was made.
    pub fn component(&self) -> Option<Component> {
        Component::named(&self.namespace, &self.name).filter(|it| self.is_overlay() || it.labels(&self.template))
    }

    /// What the owner of this pod's manifest would have written with no set. `earlier` is the same of an older one.
    pub fn owners_part(&self, manifest: &Value, earlier: Option<&Value>) -> Value {
        let pod = unmarked(manifest);
        self.component().map(|component| Receipt::undo(&pod, component, earlier)).unwrap_or(pod)
    }

    /// The directory of a node that a volume is mounted from, if it is one of those that the set writes. `hash`
    /// names the directory of the revision.
    pub fn directory(&self, volume: &str, hash: &ContentHash, paths: &Paths) -> Option<String> {
        let home = format!("{}/{}", paths.resource_dir.trim_end_matches('/'), self.name);
        match &self.eject_to {
            _ if !self.volumes.contains(volume) => self.live.contains(volume).then(|| format!("{home}/live/{volume}")),
            Some(place) => Some(format!("{place}/{volume}")),
            None => Some(format!("{home}/{hash}/volumes/{volume}")),
        }
    }

    /// The pod of a document that has been rendered for a node. An overlay changes `base`, or without one a stand-in;
    /// the error says why it does not fit.
    pub fn pod(&self, base: Option<&Value>, paths: &Paths) -> Result<Value, String> {
        let template = match base {
            _ if !self.is_overlay() => self.template.clone(),
            None => overlay::stand_in(&self.template, &self.name)?,
            Some(base) => {
                let mut pod = overlay::apply(&self.template, &self.name, base)?;
                if let Some(component) = self.component().filter(|component| component.labels(base)) {
                    component.aim_probes(&mut pod, &flags::read(container::main(base, &self.name)));
                }
                pod
            }
        };
        Ok(self.finish(template, paths))
    }

    /// As [`Document::pod`], on a `model` that has only some of what the owner's manifest has.
    pub fn pod_on_model(&self, model: &Value, paths: &Paths) -> Result<Value, String> {
        if !self.is_overlay() {
            return self.pod(None, paths);
        }
        Ok(self.finish(overlay::change(&self.template, &self.name, model.clone())?, paths))
    }

    /// Adds the set's marks, and gives its volumes their directories.
    fn finish(&self, template: Value, paths: &Paths) -> Value {
        let hash = self.hash();
        let mut pod = Self { template, ..self.clone() }.bare_pod(&hash);
        pod["metadata"]["labels"][labels::SET] = json!(self.name);
        pod["metadata"]["labels"][labels::ROLE] = json!(Role::Operand.as_str());

        let is_ours = |named: &Value| {
            named["name"].as_str().is_some_and(|it| self.volumes.contains(it) || self.live.contains(it))
        };
        let spec = &mut pod["spec"];
        for volume in list(spec, "volumes") {
            if let Some(path) = volume["name"].as_str().and_then(|name| self.directory(name, &hash, paths)) {
                volume["hostPath"] = json!({"path": path, "type": "Directory"});
            }
        }
        // A ConfigMap's mount is always read-only. A hostPath's is not, and the directory must never change.
        for containers in ["initContainers", "containers"] {
            for mount in list(spec, containers).flat_map(|container| list(container, "volumeMounts")) {
                if is_ours(mount) {
                    mount["readOnly"] = json!(true);
                }
            }
        }
        fill_priority(spec);
        pod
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
        let locate = |invalid: Invalid| {
            if whole.is_overlay() { overlay::locate(invalid) } else { invalid.within("spec.template") }
        };
        let mut budget = Budget::default();
        let template = budget.expand(template, &answers).map_err(locate)?;
        // The last to define a volume supplies its files.
        let mut suppliers: BTreeMap<&String, Option<usize>> = whole.volumes.iter().map(|name| (name, None)).collect();
        for (index, variant) in whole.overrides.iter().enumerate().filter(|(index, _)| facts.is_overridden_by(*index)) {
            suppliers.extend(variant.volumes.iter().map(|name| (name, Some(index))));
        }
        let layers: Vec<Value> = overlay::patches(&template).collect();
        let mut last_of = BTreeMap::new();
        let volumes = layers.iter().flat_map(|layer| items(&layer["spec"]["volumes"]));
        last_of.extend(volumes.filter_map(|(_, volume)| Some((volume["name"].as_str()?, volume))));
        let is_still_ours = |name: &String| {
            let last = last_of.get(name.as_str()).copied();
            [json!({"name": name}), json!({"name": name, "$patch": "replace"})].iter().any(|bare| Some(bare) == last)
        };
        suppliers.retain(|name, _| is_still_ours(name));

        let (mut files, mut blobs) = (Vec::new(), BTreeMap::new());
        let supplied = || self.files().filter(|(file, _)| suppliers.get(&file.volume) == Some(&file.variant));
        // Defined only now that the template is expanded, so that only files can hold them.
        let mut secret_vars = BTreeSet::new();
        let asked: BTreeSet<&String> = supplied().flat_map(|(file, _)| &file.references).collect();
        for (file, bytes) in self.files().filter(|(file, _)| file.volume == SECRET_VARS) {
            let var = Reference::Var(file.path.clone());
            if !answers.has(&var) && asked.contains(&var.to_string()) {
                answers.define(&[(file.path.clone(), String::from_utf8_lossy(bytes).into_owned())].into());
                secret_vars.insert(var.to_string());
                blobs.insert(file.digest.clone(), bytes.to_vec());
                files.push(file.clone());
            }
        }
        let mut written = 0;
        for (file, bytes) in supplied() {
            let invalid = |problem: String| Invalid::new(format!("file {}/{}", file.volume, file.path), problem);
            let secret = file.secret || !file.references.is_disjoint(&secret_vars);
            let mut own = File { variant: None, references: BTreeSet::new(), expand: false, secret, ..file.clone() };
            let mut bytes = Cow::Borrowed(bytes);
            if file.expand {
                let text = budget.expand_text(&String::from_utf8_lossy(&bytes), &answers).map_err(|problem| {
                    // What looks like a reference in a Secret may be part of the secret.
                    let is_private = file.secret && !budget.is_exceeded();
                    invalid(if is_private { "it refers to something that the node lacks".into() } else { problem })
                })?;
                (own.digest, bytes) = (digest(text.as_bytes()), Cow::Owned(text.into_bytes()));
            }
            count_written(&mut written, bytes.len()).map_err(invalid)?;
            blobs.entry(own.digest.clone()).or_insert_with(|| bytes.into_owned());
            files.push(own);
        }
        files.sort_by(|a, b| (&a.volume, &a.path).cmp(&(&b.volume, &b.path)));
        let live = whole.live.iter().filter(|name| is_still_ours(name)).cloned().collect();
        let volumes = suppliers.into_keys().cloned().collect();
        let mut document =
            Document { template, volumes, files, live, overrides: Vec::new(), vars: BTreeMap::new(), ..whole.clone() };
        // A Secret for one node must not restart the others.
        if !document.has_secrets() {
            document.remove_salt();
        }
        Ok(Self { document, blobs })
    }

    /// Resolved content, without its salt if that gives a hash that `is_in_use`. Such a hash is public already, so
    /// a restart would hide nothing.
    pub(super) fn keeping_hash(mut self, is_in_use: impl Fn(&ContentHash) -> bool) -> Self {
        if self.document.salt.is_some() && is_in_use(&self.document.unsalted_hash()) {
            self.document.remove_salt();
        }
        self
    }

    /// The hashes that can stand for a node's content: that of [`Content::hash_for`], and the same without a salt.
    pub fn hashes_for(&self, facts: &Facts) -> Result<Hashes, Invalid> {
        let document = self.resolve(facts)?.document;
        Ok(Hashes { own: document.hash(), unsalted: document.salt.as_ref().map(|_| document.unsalted_hash()) })
    }

    /// The hash that [`Content::render`] would give.
    pub fn hash_for(&self, facts: &Facts) -> Result<ContentHash, Invalid> {
        Ok(self.resolve(facts)?.document.hash())
    }

    pub fn render(&self, facts: &Facts, paths: &Paths) -> Result<Rendered, Invalid> {
        self.resolve(facts)?.into_rendered(paths)
    }

    /// As [`Content::render`], for a node that has been told to run `hash`. `None` if the content does not give that.
    pub fn render_as(&self, hash: &ContentHash, facts: &Facts, paths: &Paths) -> Result<Option<Rendered>, Invalid> {
        let rendered = self.resolve(facts)?.keeping_hash(|unsalted| unsalted == hash).into_rendered(paths)?;
        Ok(Some(rendered).filter(|rendered| rendered.hash == *hash))
    }

    /// For content that has nothing left that depends on the node.
    pub fn into_rendered(self, paths: &Paths) -> Result<Rendered, Invalid> {
        let pod = self.document.pod(None, paths).map_err(|problem| Invalid::new("spec.overlay", problem))?;
        Ok(Rendered { hash: self.document.hash(), pod, content: self })
    }
}

/// See [`Content::hashes_for`].
pub struct Hashes {
    own: ContentHash,
    unsalted: Option<ContentHash>,
}

impl Hashes {
    /// The one to give a node: the first of `known` that is either, or else its own.
    pub fn among(&self, known: &[ContentHash]) -> ContentHash {
        known
            .iter()
            .find(|known| **known == self.own || Some(*known) == self.unsalted.as_ref())
            .unwrap_or(&self.own)
            .clone()
    }
}
