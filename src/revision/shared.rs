//! The copy of a revision's files that kubeadm's manifests mount.
//!
//! kubeadm writes the same path on every node, and a revision's own directory is named after one node's content. So
//! each node has the files a second time, under a name that all agree on. It changes with the files: a node that lacks
//! them, or has old ones from before a `kubeadm reset`, starts no pod until they have come.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::volumes::SECRET_VARS;
use super::{Content, Document, File, Rendered, Salt};
use crate::api::{ContentHash, digest};

impl Document {
    /// The copy's name, for a revision that has not been rendered. `None` if there is to be no copy.
    pub fn shared_name(&self) -> Option<ContentHash> {
        let (listing, has_secrets) = self.shared_listing()?;
        Some(Salt::hash(self.salt.as_ref().filter(|_| has_secrets), listing.as_bytes()))
    }

    /// Whether the two would have one copy under one salt.
    pub fn shares_files_with(&self, other: &Self) -> bool {
        let listing = |document: &Self| document.shared_listing().map(|(listing, _)| listing);
        listing(self) == listing(other)
    }

    /// What the copy is named after, and whether that covers Secret bytes.
    fn shared_listing(&self) -> Option<(String, bool)> {
        self.component().filter(|_| self.eject_to.is_none())?;
        // What only some nodes have cannot count: a change to it does not bring the others a new copy.
        let varying: BTreeSet<&String> = self.overrides.iter().flat_map(|variant| &variant.volumes).collect();
        let files: Vec<&File> = self.files.iter().filter(|file| !varying.contains(&file.volume)).collect();
        let overridden: BTreeSet<&String> =
            self.overrides.iter().flat_map(|variant| variant.rule.vars.keys()).collect();
        let asked: BTreeSet<&String> = files.iter().flat_map(|file| &file.references).collect();
        let is_used = |name: &String| !overridden.contains(name) && asked.contains(&format!("vars.{name}"));
        let vars: BTreeMap<_, _> = self.vars.iter().filter(|(name, _)| is_used(name)).collect();
        let listed = || files.iter().filter(|file| file.volume != SECRET_VARS || is_used(&file.path));
        let entries: Vec<_> = listed().map(|file| json!([file.volume, file.path, file.mode, file.digest])).collect();
        let listing = json!(["shared", self.volumes, entries, vars]).to_string();
        (!self.volumes.is_empty() || !varying.is_empty()).then(|| (listing, listed().any(|file| file.secret)))
    }
}

impl Rendered {
    /// A directory of this name that has `pod`, and one file that is no part of the revision.
    #[must_use]
    pub fn with_only(&self, name: ContentHash, pod: Value, [volume, path]: [&str; 2], secret: Vec<u8>) -> Self {
        let file = File {
            volume: volume.into(),
            path: path.into(),
            // As a Secret's. Only root can reach it on the node.
            mode: 0o644,
            secret: true,
            digest: digest(&secret),
            variant: None,
            expand: false,
            references: BTreeSet::new(),
        };
        let mut only = Self { pod, ..self.shared_as(name) };
        only.content.blobs = [(file.digest.clone(), secret)].into();
        (only.content.document.volumes, only.content.document.files) = ([volume.into()].into(), vec![file]);
        only
    }

    /// Its files alone, as a directory of this name.
    #[must_use]
    pub fn shared_as(&self, name: ContentHash) -> Self {
        let whole = &self.content.document;
        let template = json!({"spec": {"securityContext": whole.template["spec"]["securityContext"]}});
        let document = Document { template, force_redeployment_reason: String::new(), ..whole.clone() };
        Self { hash: name, pod: json!({}), content: Content { document, blobs: self.content.blobs.clone() } }
    }
}
