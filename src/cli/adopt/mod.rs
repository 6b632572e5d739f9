//! From the manifests that nodes already run to a set that describes them. Only `command` does input or output.

mod command;
mod generalize;
mod import;
mod merge;
mod overlay;

pub(super) use command::{Options, run};
pub use generalize::{NodePod, adopt};
pub use import::import;
use import::{Imported, import_beside};
pub use merge::{ChangedManifest, Merged, merge};
pub use overlay::adopt_edits;

use serde_json::{Value, json};

use crate::common::NodeView;
use crate::manifest::{Facts, Reference};

/// Everything that a template could ask about the node itself.
fn facts_of(node: &NodeView) -> Facts {
    let labels = node.labels.keys().cloned().map(Reference::Label);
    let annotations = node.annotations.keys().cloned().map(Reference::Annotation);
    let references = labels.chain(annotations).chain([Reference::Name, Reference::Ip]);
    references.filter_map(|reference| Some((reference.clone(), node.answer(&reference)?))).collect()
}

/// A set as a person would write it: no status, and nothing that the server adds.
fn written_set(metadata: &Value, spec: &Value) -> Value {
    json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": metadata, "spec": spec})
}
