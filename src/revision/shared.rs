//! The copy of a revision's files that kubeadm's manifests mount.
//!
//! kubeadm writes the same path on every node, and a revision's own directory is named after one node's content. So
//! each node has the files a second time, under a name that all agree on. It changes with the files: a node that lacks
//! them, or has old ones from before a `kubeadm reset`, starts no pod until they have come.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::volumes::SECRET_VARS;
use super::{Content, Document, File, Rendered};
use crate::api::ContentHash;

impl Document {
    /// The copy's name, for a revision that has not been rendered. `None` if there is to be no copy.
    pub fn shared_name(&self) -> Option<ContentHash> {
        self.component().filter(|_| self.eject_to.is_none())?;
        // What only some nodes have cannot count: a change to it does not bring the others a new copy.
        let varying: BTreeSet<&String> = self.overrides.iter().flat_map(|variant| &variant.volumes).collect();
        let files: Vec<&File> = self.files.iter().filter(|file| !varying.contains(&file.volume)).collect();
        let is_overridden = |name: &String| self.overrides.iter().any(|variant| variant.rule.vars.contains_key(name));
        let is_used = |name: &String| {
            !is_overridden(name) && files.iter().any(|file| file.references.contains(&format!("vars.{name}")))
        };
        let vars: BTreeMap<_, _> = self.vars.iter().filter(|(name, _)| is_used(name)).collect();
        let listed = files.iter().filter(|file| file.volume != SECRET_VARS || is_used(&file.path));
        let listed: Vec<_> = listed.map(|file| json!([file.volume, file.path, file.mode, file.digest])).collect();
        let name = json!(["shared", self.volumes, listed, vars]).to_string();
        (!self.volumes.is_empty() || !varying.is_empty()).then(|| ContentHash::of(name.as_bytes()))
    }
}

impl Rendered {
    /// Its files alone, as a directory of this name.
    #[must_use]
    pub fn shared_as(&self, name: ContentHash) -> Self {
        let whole = &self.content.document;
        let template = json!({"spec": {"securityContext": whole.template["spec"]["securityContext"]}});
        let document = Document { template, force_redeployment_reason: String::new(), ..whole.clone() };
        Self { hash: name, pod: json!({}), content: Content { document, blobs: self.content.blobs.clone() } }
    }
}
