//! A pod's fields, types and names, as the API server checks them in the operator's dry run.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Level, invalid, validation};
use crate::api::is_dns_label;
use crate::manifest::typed::{known_part, unknown_fields};
use crate::manifest::{Field, Invalid};

pub(super) const NO_PROBE: &str = "none has a probe, so a rollout can check only that they run; add a readinessProbe";
const NO_IMAGE: &str = "a container needs an image";
const NO_VOLUME: &str = "there is no volume";

/// Whether the fault is that something is missing, which an override may supply.
pub(super) fn is_gap(fault: &Invalid) -> bool {
    fault.problem == NO_IMAGE || fault.problem.starts_with(NO_VOLUME)
}

pub(super) fn check(pod: &Value, unknown: Level) -> Vec<(Level, Invalid)> {
    let known = match known_part(pod) {
        Ok(known) => known,
        Err(fault) => return vec![(Level::Error, fault)],
    };
    let spec = Field::root(pod).get("spec");
    let problem = "not a field of a Kubernetes 1.34 pod; check its spelling and indentation";
    let fields = unknown_fields(&spec, &known["spec"]).into_iter();
    let mut found: Vec<(Level, Invalid)> = fields.map(|field| (unknown, field.invalid(problem))).collect();
    // The rules see only what is known, so that a misspelt field is not counted as a second source or handler.
    let faults = names(&spec).into_iter().chain(validation::check(&known));
    found.extend(faults.map(|fault| (Level::Error, fault)));
    let has_probe = |container: Field| validation::PROBES.iter().any(|probe| container.value[probe].is_object());
    if !spec.get("containers").items().any(has_probe) {
        found.push((Level::Note, invalid("spec.containers", NO_PROBE)));
    }
    found
}

fn names(spec: &Field) -> Vec<Invalid> {
    let mut faults = Vec::new();
    for list in [spec.containers().collect::<Vec<_>>(), spec.get("volumes").items().collect()] {
        let mut seen = BTreeSet::new();
        for name in list.iter().map(|item| item.get("name")) {
            if !is_dns_label(name.text()) {
                faults.push(name.invalid("must be 1 to 63 lower-case letters, digits and dashes"));
            } else if !seen.insert(name.text()) {
                faults.push(name.invalid(format!("{} is used twice", name.text())));
            }
        }
    }
    let volumes: BTreeSet<&str> = spec.get("volumes").items().map(|volume| volume.get("name").text()).collect();
    for container in spec.containers() {
        if container.get("image").text().trim().is_empty() {
            faults.push(container.get("image").invalid(NO_IMAGE));
        }
        for mount in container.get("volumeMounts").items() {
            let (name, path) = (mount.get("name"), mount.get("mountPath"));
            if !volumes.contains(name.text()) {
                faults.push(name.invalid(format!("{NO_VOLUME} {}", name.value)));
            }
            if !path.is_set() {
                faults.push(path.invalid("is required"));
            }
        }
    }
    faults
}
