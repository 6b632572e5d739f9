//! The CRD's CEL rules and patterns, in Rust. A test holds these and the API server to the same answers.
//!
//! kube's `cel` feature cannot stand in: it runs no pattern, and lacks the `type()` that `maxUnavailable`'s rule needs.

use serde_json::Value;

use super::invalid;
use crate::api::crd::{LONGEST_NAME, is_valid_name};
use crate::api::{MaxUnavailable, StaticPodSet, Subject, is_dns_label};
use crate::manifest::Invalid;

/// `spec` is as it was written, for the rules that ask whether a field is there.
pub(super) fn check(set: &StaticPodSet, spec: &Value) -> Vec<Invalid> {
    let (rollout, paths, mut faults) = (&set.spec.rollout, &set.spec.paths, common(set, spec));
    let mut require =
        |holds: bool, field: &str, problem: &str| faults.extend((!holds).then(|| invalid(field, problem)));

    require(spec["template"].is_null() != spec["overlay"].is_null(), "spec", "give either template or overlay");
    require(
        rollout.min_ready_seconds < rollout.deadline_seconds,
        "spec.rollout.deadlineSeconds",
        "must be greater than minReadySeconds",
    );
    let is_allowance = match &rollout.max_unavailable {
        MaxUnavailable::Nodes(nodes) => *nodes >= 1,
        MaxUnavailable::Percent(text) => (1..=100).any(|percent| *text == format!("{percent}%")),
    };
    require(is_allowance, "spec.rollout.maxUnavailable", "must be a number from 1 up, or a percentage from 1% to 100%");

    let named = [
        ("paths.manifestDir", Some(&paths.manifest_dir)),
        ("paths.resourceDir", Some(&paths.resource_dir)),
        ("paths.runtimeSocket", paths.runtime_socket.as_ref()),
        ("ejectTo", set.spec.eject_to.as_ref()),
    ];
    for (field, path) in named {
        let problem = "must be an absolute path below /, without '.', '..' or ':'";
        require(path.is_none_or(|path| is_plain_path(path)), &format!("spec.{field}"), problem);
    }
    require(
        !std::path::Path::new(&paths.resource_dir).starts_with(&paths.manifest_dir),
        "spec.paths.resourceDir",
        "must be outside manifestDir, which the kubelet reads",
    );

    faults
}

pub(super) fn name(subject: &dyn Subject) -> Option<Invalid> {
    let problem = format!("must be 1 to {LONGEST_NAME} lower-case letters, digits and dashes");
    (!is_valid_name(subject.name())).then(|| invalid("metadata.name", problem))
}

/// The rules that both kinds with pods have.
pub(super) fn common(subject: &dyn Subject, spec: &Value) -> Vec<Invalid> {
    let mut faults: Vec<Invalid> = name(subject).into_iter().collect();
    let mut require =
        |holds: bool, field: &str, problem: &str| faults.extend((!holds).then(|| invalid(field, problem)));

    require(
        is_dns_label(subject.operand_namespace()),
        if spec["overlay"].is_null() { "spec.template.metadata.namespace" } else { "spec.overlay.namespace" },
        "is not the name of a namespace",
    );

    let mut selectors = vec![("spec.nodeSelector".to_owned(), &spec["nodeSelector"])];
    for (index, rule) in spec["overrides"].as_array().into_iter().flatten().enumerate() {
        let field = format!("spec.overrides[{index}]");
        require(rule["nodes"].is_null() != rule["nodeSelector"].is_null(), &field, "give either nodes or nodeSelector");
        selectors.push((field + ".nodeSelector", &rule["nodeSelector"]));
    }
    for (field, selector) in selectors {
        for (index, term) in selector["matchExpressions"].as_array().into_iter().flatten().enumerate() {
            require(
                (term["operator"] == "In" || term["operator"] == "NotIn") != term["values"][0].is_null(),
                &format!("{field}.matchExpressions[{index}]"),
                "In and NotIn need values; Exists and DoesNotExist take none",
            );
        }
    }
    faults
}

fn is_plain_path(path: &str) -> bool {
    let inner = path.strip_suffix('/').unwrap_or(path).strip_prefix('/');
    inner.is_some_and(|inner| inner.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(':')))
}
