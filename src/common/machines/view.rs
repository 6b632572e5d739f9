//! What plans read of a Machine.

use std::collections::BTreeMap;

use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::api::{ControlPlaneSet, Moment, NodeName, Subject, Uid, labels};
use crate::common::NodeView;
use crate::engine::View;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineView {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub created: Moment,
    pub deleted: Option<Moment>,
    /// The kind and name of the controller that owns it.
    pub controller: Option<String>,
    pub spec: Value,
    pub node: Option<NodeName>,
    /// Whether its phase is one in which it may serve.
    pub runs: bool,
    pub failure: Option<String>,
}

impl From<DynamicObject> for MachineView {
    fn from(mut machine: DynamicObject) -> Self {
        let (meta, spec) = (machine.metadata, machine.data.get_mut("spec").map(Value::take).unwrap_or_default());
        let status = &machine.data["status"];
        let said = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
        let controller = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        Self {
            controller: controller.map(|owner| format!("{} {}", owner.kind, owner.name)),
            namespace: meta.namespace.unwrap_or_default(),
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default().into(),
            resource_version: meta.resource_version.unwrap_or_default(),
            labels: meta.labels.unwrap_or_default(),
            annotations: meta.annotations.unwrap_or_default(),
            finalizers: meta.finalizers.unwrap_or_default(),
            created: meta.creation_timestamp.map(|time| time.0.into()).unwrap_or_default(),
            deleted: meta.deletion_timestamp.map(|time| time.0.into()),
            spec,
            node: said(&status["nodeRef"]["name"]).map(Into::into),
            runs: status["phase"] == "Running" || status["phase"] == "Deleting",
            failure: said(&status["errorMessage"])
                .or_else(|| (status["phase"] == "Failed").then(|| "its phase is Failed".into())),
        }
    }
}

impl MachineView {
    /// Its place in the cache.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_deleting(&self) -> bool {
        self.deleted.is_some()
    }

    /// A Machine whose Node has vanished is not.
    pub fn is_ready<'a>(&self, find: impl Fn(&NodeName) -> Option<&'a NodeView>) -> bool {
        self.runs && self.node.as_ref().and_then(find).is_some_and(|node| node.ready)
    }

    /// The number after the last hyphen of its name.
    pub fn index(&self) -> Option<u32> {
        self.name.rsplit_once('-')?.1.parse().ok()
    }

    /// Every pre-drain hook, as it is stored.
    pub fn hooks(&self) -> &[Value] {
        self.spec["lifecycleHooks"]["preDrain"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The StaticPodSets that have a hook on it.
    pub fn gates(&self) -> impl Iterator<Item = &str> {
        self.hooks().iter().filter_map(|hook| hook["name"].as_str()?.strip_prefix(labels::HOOK_PREFIX))
    }

    pub fn is_gated_by(&self, set: &str) -> bool {
        self.gates().any(|gate| gate == set)
    }

    /// The ControlPlaneSets that have a finalizer on it.
    pub fn recorders(&self) -> impl Iterator<Item = &str> {
        self.finalizers.iter().filter_map(|finalizer| finalizer.strip_prefix(labels::FINALIZER_PREFIX))
    }

    pub fn is_selected_by(&self, set: &ControlPlaneSet) -> bool {
        self.namespace == set.operand_namespace() && set.spec.selector.matches(&self.labels)
    }

    /// The parts that a template gives.
    pub fn as_template(&self) -> Value {
        let metadata = json!({"namespace": self.namespace, "labels": self.labels, "annotations": self.annotations});
        json!({"metadata": metadata, "spec": self.spec})
    }
}

impl View for MachineView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        Some(object.into())
    }

    fn standing_uid(&self) -> Option<&str> {
        (!self.is_deleting()).then_some(self.uid.as_str())
    }
}
