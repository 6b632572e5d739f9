//! The commonest reasons for which the API server refuses a pod in the operator's dry run.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{Level, invalid};
use crate::api::is_dns_label;
use crate::manifest::Invalid;
use crate::manifest::yaml::type_problem;

pub(super) const NO_PROBE: &str = "none has a probe, so a rollout can check only that they run; add a readinessProbe";
const NO_IMAGE: &str = "a container needs an image";
const NO_VOLUME: &str = "there is no volume";

/// Whether the fault is that something is missing, which an override may supply.
pub(super) fn is_gap(fault: &Invalid) -> bool {
    fault.problem == NO_IMAGE || fault.problem.starts_with(NO_VOLUME)
}

pub(super) fn check(pod: &Value, unknown: Level) -> Vec<(Level, Invalid)> {
    let typed: Pod = match serde_path_to_error::deserialize(pod) {
        Ok(typed) => typed,
        Err(error) => return vec![(Level::Error, invalid(error.path().to_string(), type_problem(error.inner())))],
    };
    let problem = "not a field of a Kubernetes 1.34 pod; check its spelling and indentation";
    let fields = unknown_fields("spec", &pod["spec"], &json!(typed.spec)).into_iter();
    let mut found: Vec<(Level, Invalid)> = fields.map(|field| (unknown, invalid(field, problem))).collect();
    found.extend(names(&pod["spec"]).into_iter().map(|fault| (Level::Error, fault)));
    let has_probe = |(_, container): (String, &Value)| {
        ["readinessProbe", "startupProbe", "livenessProbe"].iter().any(|probe| container[probe].is_object())
    };
    if !entries(&pod["spec"], "spec", "containers").any(has_probe) {
        found.push((Level::Note, invalid("spec.containers", NO_PROBE)));
    }
    found
}

fn entries<'a>(parent: &'a Value, place: &str, key: &str) -> impl Iterator<Item = (String, &'a Value)> + use<'a> {
    let list = format!("{place}.{key}");
    parent[key]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(move |(index, item)| (format!("{list}[{index}]"), item))
}

fn names(spec: &Value) -> Vec<Invalid> {
    let containers = || entries(spec, "spec", "initContainers").chain(entries(spec, "spec", "containers"));
    let mut faults = Vec::new();
    for list in [containers().collect::<Vec<_>>(), entries(spec, "spec", "volumes").collect()] {
        let mut seen = BTreeSet::new();
        for (field, item) in list {
            let (field, name) = (field + ".name", item["name"].as_str().unwrap_or_default());
            if !is_dns_label(name) {
                faults.push(invalid(field, "must be 1 to 63 lower-case letters, digits and dashes"));
            } else if !seen.insert(name) {
                faults.push(invalid(field, format!("{name} is used twice")));
            }
        }
    }
    for (field, container) in containers() {
        if container["image"].as_str().is_none_or(|image| image.trim().is_empty()) {
            faults.push(invalid(format!("{field}.image"), NO_IMAGE));
        }
        for (field, mount) in entries(container, &field, "volumeMounts") {
            if !entries(spec, "spec", "volumes").any(|(_, volume)| volume["name"] == mount["name"]) {
                faults.push(invalid(format!("{field}.name"), format!("{NO_VOLUME} {}", mount["name"])));
            }
            if mount["mountPath"].as_str().is_none_or(str::is_empty) {
                faults.push(invalid(format!("{field}.mountPath"), "is required"));
            }
        }
    }
    faults
}

/// The fields of `value` that are not in `known`, which is what survived of it in our types.
pub(super) fn unknown_fields(field: &str, value: &Value, known: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        _ if known.is_null() => vec![field.into()],
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| unknown_fields(&format!("{field}.{key}"), value, &known[key]))
            .collect(),
        Value::Array(items) => {
            let inner = |(index, item)| unknown_fields(&format!("{field}[{index}]"), item, &known[index]);
            items.iter().enumerate().flat_map(inner).collect()
        }
        _ => Vec::new(),
    }
}
