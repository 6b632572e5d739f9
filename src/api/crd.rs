//! The definitions of the custom resources, as shipped in `crds/`.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::spec::DEFAULT_NAMESPACE;
use super::{RevisionedDeployment, StaticPodSet, is_dns_label, selector};

/// The most characters in the name of a set. It leaves room in a 63-character label and in the names of
/// node-side pods.
pub const LONGEST_NAME: usize = 48;

/// Why an overlay has no `removeFrom`.
pub(crate) const OWNERS_POD: &str =
    "removeFrom needs a template; an overlay's pod is its owner's to take off, as with `kubeadm reset`";

/// The default of `status.observedGeneration`. kstatus takes an object without that field for one that is ready.
pub(super) const UNOBSERVED: i64 = -1;

pub(super) fn default_to_unobserved(root: &mut Value) {
    let status = &mut root["properties"]["status"];
    status["default"] = json!({"observedGeneration": UNOBSERVED});
    status["properties"]["observedGeneration"]["default"] = json!(UNOBSERVED);
}

/// Whether the API server would accept a set of this name.
///
/// ```
/// use static_pod_operator::api::crd::is_valid_name;
///
/// assert!(is_valid_name("kube-apiserver"));
/// assert!(!is_valid_name("etcd.main"));
/// ```
pub fn is_valid_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME && is_dns_label(name)
}

/// The definition of `StaticPodSet`: what the types derive, plus the rules that span several of them.
///
/// ```
/// let definition = static_pod_operator::api::crd::definition()?;
/// assert_eq!(definition["metadata"]["name"], "staticpodsets.staticpod.dev");
/// # Ok::<(), serde_json::Error>(())
/// ```
pub fn definition() -> Result<Value, serde_json::Error> {
    let mut crd = serde_json::to_value(StaticPodSet::crd())?;
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = json!(columns("NodeInstallerProgressing"));

    let root = &mut version["schema"]["openAPIV3Schema"];
    root["x-kubernetes-validations"] = name_rule();
    default_to_unobserved(root);
    selector::add_rules(&mut root["properties"]["spec"]["properties"]["nodeSelector"]);
    root["properties"]["spec"]["x-kubernetes-validations"] = json!([
        {"rule": "has(self.template) != has(self.overlay)", "message": "give either template or overlay"},
        {"rule": "!has(self.overlay) || !has(self.removeFrom) || size(self.removeFrom) == 0", "message": OWNERS_POD},
        {
            // Without it, Removed would take the pods off.
            "rule": "!has(oldSelf.ejectTo) || has(self.ejectTo) || self.managementState != 'Removed'",
            "message": "to call an ejection off, set managementState to Managed as you unset ejectTo",
        },
        {
            "rule": format!("!(has(self.overlay) || has(oldSelf.overlay)) || {} == {}", namespace("self"), namespace("oldSelf")),
            "message": super::spec::NAMESPACE_IS_FIXED,
        },
    ]);
    root["properties"]["spec"]["properties"]["rollout"]["x-kubernetes-validations"] = json!([{
        "rule": "self.minReadySeconds < self.deadlineSeconds",
        "message": "deadlineSeconds must be greater than minReadySeconds",
    }]);

    let entries = &mut root["properties"]["status"]["properties"]["nodeStatuses"];
    entries["items"]["x-kubernetes-validations"] = json!([{
        "rule": only_membership_in_new_entries(&entries["items"]),
        "message": "a new entry must have nodeUID, and no fields but nodeUID and nodeReady",
        "optionalOldSelf": true,
    }]);
    // The server estimates a rule's cost from the longest list that the schema allows.
    entries["maxItems"] = json!(5000);
    Ok(crd)
}

/// The definition of `RevisionedDeployment`.
pub fn deployment_definition() -> Result<Value, serde_json::Error> {
    let mut crd = serde_json::to_value(RevisionedDeployment::crd())?;
    let version = &mut crd["spec"]["versions"][0];
    let mut columns = columns("DeploymentProgressing");
    columns.insert(2, json!({"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"}));
    columns.insert(3, json!({"name": "Desired", "type": "integer", "jsonPath": ".status.replicas"}));
    version["additionalPrinterColumns"] = json!(columns);

    let root = &mut version["schema"]["openAPIV3Schema"];
    root["x-kubernetes-validations"] = name_rule();
    default_to_unobserved(root);
    selector::add_rules(&mut root["properties"]["spec"]["properties"]["nodeSelector"]);
    if let Some(fields) = root["properties"]["status"]["properties"].as_object_mut() {
        // Parts of a publication that only a set has.
        fields.retain(|name, _| !["live", "oneWayRevision", "awaited"].contains(&name.as_str()));
    }
    Ok(crd)
}

/// [`StaticPodSet::operand_namespace`] in CEL, which reserves the word.
fn namespace(spec: &str) -> String {
    let (overlay, template) = (format!("{spec}.overlay"), format!("{spec}.template.metadata"));
    // Spelt out, since the server cannot estimate the cost of comparing optional values.
    format!(
        "(!has({overlay}) ? {template}.__namespace__ : has({overlay}.__namespace__) ? {overlay}.__namespace__ : \
         '{DEFAULT_NAMESPACE}')"
    )
}

fn name_rule() -> Value {
    json!([{
        "rule": format!("size(self.metadata.name) <= {LONGEST_NAME} && !self.metadata.name.contains('.')"),
        "message": format!("metadata.name must have at most {LONGEST_NAME} characters and no dots"),
    }])
}

/// Stops a stale writer from bringing a retired entry back. Requiring `nodeUID` outright would also stop
/// node-status from retiring one.
fn only_membership_in_new_entries(entry: &Value) -> String {
    let fields = entry["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
    let others = fields.filter(|field| !["nodeName", "nodeUID", "nodeReady"].contains(&field.as_str()));
    let absent: Vec<String> = others.map(|field| format!("!has(self.{field})")).collect();
    format!("oldSelf.hasValue() || (has(self.nodeUID) && {})", absent.join(" && "))
}

/// `progress` is the condition whose message says how the rollout is going.
fn columns(progress: &str) -> Vec<Value> {
    let condition = |kind: &str, field: &str| format!(".status.conditions[?(@.type==\"{kind}\")].{field}");
    vec![
        json!({"name": "Latest", "type": "integer", "jsonPath": ".status.latestAvailableRevision"}),
        json!({"name": "Stable", "type": "integer", "jsonPath": ".status.stableRevision"}),
        json!({"name": "Available", "type": "string", "jsonPath": condition("Available", "status")}),
        json!({"name": "Progressing", "type": "string", "jsonPath": condition("Progressing", "status")}),
        json!({"name": "Degraded", "type": "string", "jsonPath": condition("Degraded", "status")}),
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        json!({"name": "State", "type": "string", "priority": 1, "jsonPath": ".spec.managementState"}),
        json!({"name": "Message", "type": "string", "priority": 1, "jsonPath": condition(progress, "message")}),
    ]
}
