//! What a static pod's template may hold.
//!
//! Only what is special to static pods is checked here. Spelling and types inside `spec` are left to a dry run
//! on the API server, which knows the fields of its own version.

use serde_json::{Map, Value, json};

use crate::api::labels;
use crate::manifest::{Invalid, is_set, outright_traps};

const USE_A_VOLUME: &str = "a static pod cannot read ConfigMaps or Secrets into its environment; mount a volume";
const NO_ACCOUNT: &str = "a static pod cannot use a service account; mount a kubeconfig from a Secret";

/// The fields of a pod spec that refer to API objects, or that contradict running for ever on a given node.
const FORBIDDEN: [(&str, &str); 8] = [
    ("serviceAccountName", NO_ACCOUNT),
    ("serviceAccount", NO_ACCOUNT),
    ("automountServiceAccountToken", NO_ACCOUNT),
    ("imagePullSecrets", "a static pod cannot use pull secrets; give the node's kubelet the registry's credentials"),
    ("resourceClaims", "a static pod cannot use resource claims; remove them"),
    ("ephemeralContainers", "a static pod cannot have ephemeral containers; remove them"),
    ("activeDeadlineSeconds", "a static pod runs for ever; remove this"),
    ("nodeName", "choose nodes with spec.nodeSelector instead"),
];

/// Checks the template of the set `name`, and returns it without the fields that carry no meaning.
pub fn normalize(name: &str, template: &Value) -> Result<Value, Invalid> {
    let normal = normalize_with(name, template, check_spec)?;
    outright_traps(&normal).into_iter().next().map_or(Ok(normal), |trap| Err(trap.within("spec.template.")))
}

/// The same for a Deployment's template, which may use all that an ordinary pod may.
pub(super) fn normalize_replica(name: &str, template: &Value) -> Result<Value, Invalid> {
    normalize_with(name, template, |spec| {
        check_runs(spec)?;
        match ["activeDeadlineSeconds", "nodeName"].into_iter().find(|key| is_set(&spec[key])) {
            Some(key) => Err(Invalid::new(format!(".{key}"), "a Deployment's pods cannot have this; remove it")),
            None => Ok(()),
        }
    })
}

fn normalize_with(
    name: &str,
    template: &Value,
    check_spec: fn(&Value) -> Result<(), Invalid>,
) -> Result<Value, Invalid> {
    check(name, template).map_err(|invalid| invalid.within("spec.template"))?;
    check_spec(&template["spec"]).map_err(|invalid| invalid.within("spec.template.spec"))?;
    let mut metadata = Map::new();
    for key in ["labels", "annotations"] {
        if is_set(&template["metadata"][key]) {
            metadata.insert(key.into(), template["metadata"][key].clone());
        }
    }
    Ok(json!({"metadata": metadata, "spec": template["spec"]}))
}

fn check(name: &str, template: &Value) -> Result<(), Invalid> {
    // A pasted manifest brings apiVersion, kind, its name, `status: {}` and `creationTimestamp: null`.
    for (key, value) in fields(template) {
        match (key.as_str(), value.as_str()) {
            ("metadata" | "spec", _) | ("apiVersion", Some("v1")) | ("kind", Some("Pod")) => {}
            ("status", _) if !is_set(value) => {}
            _ => {
                let problem = "unknown field; a template has only metadata and spec, so check its indentation";
                return Err(Invalid::new(format!(".{key}"), problem));
            }
        }
    }
    check_metadata(name, &template["metadata"]).map_err(|invalid| invalid.within(".metadata"))
}

fn check_metadata(name: &str, metadata: &Value) -> Result<(), Invalid> {
    for (key, value) in fields(metadata) {
        let problem = match key.as_str() {
            "namespace" => continue,
            "creationTimestamp" | "labels" | "annotations" if value.is_null() => continue,
            "name" if value == name => continue,
            "name" => format!("the pod takes the set's name, {name}; remove this"),
            "labels" | "annotations" if !value.is_object() => "must be a map of strings".into(),
            "labels" | "annotations" => match fields(value).find(|(key, _)| is_reserved(key)) {
                Some((key, _)) => format!("{key} is set by the operator or the kubelet; remove it"),
                None => continue,
            },
            _ => "unknown field; only namespace, labels and annotations can be set, so check its indentation".into(),
        };
        return Err(Invalid::new(format!(".{key}"), problem));
    }
    Ok(())
}

fn is_reserved(key: &str) -> bool {
    key.starts_with(labels::PREFIX) || key.starts_with("kubernetes.io/config.")
}

/// Whether the spec has containers, and keeps them running.
fn check_runs(spec: &Value) -> Result<(), Invalid> {
    if items(&spec["containers"]).next().is_none() {
        return Err(Invalid::new(".containers", "must list at least one container; check spelling and indentation"));
    }
    if is_set(&spec["restartPolicy"]) && spec["restartPolicy"] != "Always" {
        return Err(Invalid::new(".restartPolicy", "the pod runs for ever; use Always"));
    }
    match containers(spec).find(|(_, container)| !container.is_object()) {
        Some((field, _)) => Err(Invalid::new(field, "must be a container, with a name and an image")),
        None => Ok(()),
    }
}

fn check_spec(spec: &Value) -> Result<(), Invalid> {
    check_runs(spec)?;
    if let Some((key, problem)) = FORBIDDEN.iter().find(|(key, _)| is_set(&spec[key])) {
        return Err(Invalid::new(format!(".{key}"), *problem));
    }
    for (field, container) in containers(spec) {
        if is_set(&container["envFrom"]) {
            return Err(Invalid::new(format!("{field}.envFrom"), USE_A_VOLUME));
        }
        for (index, variable) in items(&container["env"]) {
            if let Some(key) =
                ["secretKeyRef", "configMapKeyRef"].iter().find(|key| is_set(&variable["valueFrom"][key]))
            {
                return Err(Invalid::new(format!("{field}.env[{index}].valueFrom.{key}"), USE_A_VOLUME));
            }
        }
    }
    for (index, volume) in items(&spec["volumes"]) {
        let uses_api = |(kind, source): &(&String, &Value)| match kind.as_str() {
            "persistentVolumeClaim" | "ephemeral" | "csi" | "azureFile" | "glusterfs" => true,
            _ => is_set(&source["secretRef"]),
        };
        if let Some((kind, _)) = fields(volume).find(uses_api) {
            let problem = "a static pod cannot use claims or other volumes that need the API; use a hostPath";
            return Err(Invalid::new(format!(".volumes[{index}].{kind}"), problem));
        }
    }
    Ok(())
}

/// Every container of a pod spec, with its place in the spec.
pub(super) fn containers(spec: &Value) -> impl Iterator<Item = (String, &Value)> {
    ["initContainers", "containers"]
        .into_iter()
        .flat_map(|list| items(&spec[list]).map(move |(index, container)| (format!(".{list}[{index}]"), container)))
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
