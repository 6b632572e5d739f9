//! The owner's manifests that a node makes its pod from.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{ContentHash, Paths, labels};
use crate::kubeadm::{self, Component};
use crate::manifest::Manifest;
use crate::manifest::container;
use crate::revision::Document;

/// Enough for the last good manifest and the one before it, should someone put either back.
const MOST_BASES: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Lineage {
    /// What the owner would have written with no set, oldest first. A template has none until kubeadm writes anew.
    bases: Vec<Value>,
    /// The manifest of kubeadm's that the template was made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Value>,
    /// Whether the set was an overlay when it was last staged.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) overlaid: bool,
}

fn fingerprint(base: &Value) -> ContentHash {
    Manifest::from(base.clone()).fingerprint()
}

impl Lineage {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn base(&self) -> Option<&Value> {
        self.bases.last()
    }

    pub(super) fn add(&mut self, base: Value) {
        self.bases.retain(|earlier| *earlier != base);
        self.bases.push(base);
        self.bases.drain(..self.bases.len().saturating_sub(MOST_BASES));
    }

    /// kubeadm has written `base` on a node that runs `template`, or is to. `original` is the manifest that the set
    /// took over there, if it did.
    pub(super) fn follow(&mut self, base: Value, template: &Value, original: Option<Value>, component: Component) {
        let image = |pod: &Value| container::main(pod, component.name())["image"].clone();
        let before = self.base().or(original.as_ref()).map(image);
        let known = self.origin.take().or(original);
        let origin = self.origin.insert(known.unwrap_or_else(|| kubeadm::newcomers_origin(template, &base, component)));
        if before != Some(image(&base)) {
            kubeadm::supersede(origin, template, &base, component);
        }
        self.add(base);
    }

    /// A template that takes an overlay's place is measured from the base of that moment.
    pub(super) fn anchor(&mut self) {
        self.origin = self.origin.take().or(self.base().cloned());
    }

    /// One of our manifests is in place, so its base is the one in force: someone may have put back an earlier one.
    pub(super) fn resume(&mut self, manifest: &Manifest) {
        let wanted = manifest.base();
        if let Some(base) = self.bases.iter().find(|base| Some(fingerprint(base)) == wanted).cloned() {
            self.add(base);
        }
    }

    /// The pod that a rendered document makes on this node, or why it does not fit.
    pub fn pod(&self, document: &Document, paths: &Paths) -> Result<Value, String> {
        let mut pod = document.pod(self.base(), paths)?;
        let Some(base) = self.base() else { return Ok(pod) };
        match document.component() {
            _ if document.is_overlay() => {}
            Some(component) => pod = kubeadm::follow(&pod, self.origin.as_ref().unwrap_or(base), base, component),
            None => return Ok(pod),
        }
        pod["metadata"]["annotations"][labels::BASE] = fingerprint(base).as_str().into();
        Ok(pod)
    }
}
