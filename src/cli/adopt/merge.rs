//! Bringing another owner's change to a manifest into the set, while keeping the set's own changes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{facts_of, written_set};
use crate::api::{ContentHash, StaticPodSet, StaticPodSetSpec};
use crate::common::NodeView;
use crate::kubeadm::Component;
use crate::manifest::expand::expand;
use crate::manifest::merge::Merger;
use crate::manifest::{Manifest, patch, template_of};

/// A manifest that has been changed on a node.
pub struct ChangedManifest {
    pub node: NodeView,
    /// What the change started from.
    pub base: Value,
    pub changed: Value,
}

pub struct Merged {
    pub set: Value,
    /// Where both sides changed the same thing.
    pub conflicts: Vec<String>,
    pub notes: Vec<String>,
}

pub fn merge(set: &StaticPodSet, changes: &[ChangedManifest]) -> Merged {
    let mut spec = set.spec.clone();
    let (mut conflicts, mut notes) = (BTreeSet::new(), BTreeSet::new());
    let mut answers = Vec::new();
    for ChangedManifest { node, base, changed } in changes {
        let [base, theirs] = [base, changed].map(template_of);
        let rules: Vec<_> = spec.overrides.iter().filter(|rule| rule.applies_to(&node.name, &node.labels)).collect();
        let mut facts = facts_of(node);
        for vars in [&spec.vars].into_iter().chain(rules.iter().map(|rule| &rule.vars)) {
            facts.define(vars);
        }

        let is_edit = Manifest::from(changed.clone()).token().is_some();
        let mut merger =
            Merger { node: &node.name, is_edit, facts: &facts, conflicts: &mut conflicts, notes: &mut notes };
        let template = merger.merge(&base, &spec.template, &theirs);
        // A patch may cover the very field that has changed.
        let patched = patched(&template, &spec, node);
        if merger.merge(&base, &patched, &theirs) != patched {
            conflicts.insert(format!("{}: its patch in spec.overrides hides the change; edit that patch", node.name));
        }
        spec.template = template;
        answers.push(facts);
    }
    // A file is released only if the set now has its images, so that applying the output can downgrade nothing.
    let mut fingerprints = BTreeSet::<ContentHash>::new();
    for (ChangedManifest { node, base, changed }, facts) in changes.iter().zip(&answers) {
        let ours = Manifest::from(expand(&patched(&spec.template, &spec, node), facts).unwrap_or_default());
        let theirs = Manifest::from(changed.clone());
        // A node keeps the image that it has from kubeadm by itself, whatever the template says.
        let followed = Component::of(set).and(theirs.token()).map(|_| Manifest::from(base.clone()));
        let kept = || followed.iter().chain([&ours]).flat_map(Manifest::images);
        match theirs.images().find(|(image, _)| !kept().any(|(other, _)| other == *image)) {
            None => drop(fingerprints.insert(theirs.fingerprint())),
            Some((image, _)) => drop(conflicts.insert(format!(
                "{} runs {image} and the set would not; put that image in the set, apply it, and merge again",
                node.name
            ))),
        }
    }
    spec.merged_manifests = fingerprints.into_iter().collect();
    if spec.rollout.pinned_revision.take().is_some() {
        notes.insert("spec.rollout.pinnedRevision is left out, since it would keep the old content".into());
    }
    let mut metadata = json!({"name": set.name()});
    if let Some(labels) = &set.metadata.labels {
        metadata["labels"] = json!(labels);
    }
    let mut annotations = set.metadata.annotations.clone().unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    if !annotations.is_empty() {
        metadata["annotations"] = json!(annotations);
    }
    Merged {
        set: written_set(&metadata, &json!(spec)),
        conflicts: conflicts.into_iter().collect(),
        notes: notes.into_iter().collect(),
    }
}

fn patched(template: &Value, spec: &StaticPodSetSpec, node: &NodeView) -> Value {
    let mut patched = template.clone();
    for rule in spec.overrides.iter().filter(|rule| !rule.patch.is_null() && rule.applies_to(&node.name, &node.labels))
    {
        // The operator reports a patch that does not apply.
        let _ = patch::apply(&mut patched, &rule.patch);
    }
    patched
}
