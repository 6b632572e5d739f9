//! The rollout's controls: windows, the names of nodes and sets, and the Jobs of the checks.

use std::collections::BTreeSet;

use k8s_openapi::api::batch::v1::JobSpec;
use serde_json::{Value, json};

use super::{Level, STAND_IN, invalid, pod};
use crate::api::{Revision, StaticPodSet, When, Window, crd, is_dns_subdomain};
use crate::cli::bundle::Bundle;
use crate::kinds::static_pod_set::job;
use crate::manifest::container::items;
use crate::manifest::typed::unknown_fields;
use crate::manifest::yaml::type_problem;
use crate::manifest::{Field, Invalid, expand};

pub(super) fn check(set: &StaticPodSet, bundle: &Bundle, unknown: Level) -> Vec<(Level, Invalid)> {
    let rollout = &set.spec.rollout;
    let mut errors: Vec<Invalid> = Window::faults(&rollout.windows).map(|it| invalid(it.field, it.problem)).collect();
    let lists = [
        ("rollout.canary", &rollout.canary),
        ("rollout.skipNodes", &rollout.skip_nodes),
        ("removeFrom", &set.spec.remove_from),
    ];
    for (field, nodes) in lists {
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| !is_dns_subdomain(node.as_str())) {
            errors.push(invalid(
                format!("spec.{field}[{index}]"),
                format!("{:?} cannot be the name of a node", node.as_str()),
            ));
        }
    }
    if !rollout.canary.is_empty() && rollout.canary.iter().all(|node| rollout.skip_nodes.contains(node)) {
        errors.push(invalid("spec.rollout.canary", "all of these are in skipNodes, so no node would get a revision"));
    }
    if set.spec.overlay.is_some() && !set.spec.remove_from.is_empty() {
        errors.push(invalid("spec.removeFrom", crd::OWNERS_POD));
    }
    let mut found: Vec<(Level, Invalid)> = errors.into_iter().map(|fault| (Level::Error, fault)).collect();
    for (index, name) in rollout.after.iter().enumerate() {
        let said = order(set, bundle, name);
        found.extend(said.map(|(level, problem)| (level, invalid(format!("spec.rollout.after[{index}]"), problem))));
    }
    for when in When::BOTH {
        let Some(template) = rollout.checks.get(when) else { continue };
        let faults = of_job(set, template, unknown).unwrap_or_else(|fault| vec![(Level::Error, fault)]);
        found.extend(
            faults.into_iter().map(|(level, fault)| (level, fault.within(&format!("spec.rollout.checks.{when}")))),
        );
    }
    found
}

/// What there is to say of waiting for the set of this name.
fn order(set: &StaticPodSet, bundle: &Bundle, name: &str) -> Option<(Level, String)> {
    if !crd::is_valid_name(name) {
        return Some((Level::Error, format!("{name:?} cannot be the name of a set")));
    }
    let find =
        |name: &str| bundle.of_kind("StaticPodSet").map(|it| &it.value).find(|it| it["metadata"]["name"] == name);
    let (mut paths, mut met) = (vec![vec![set.name(), name]], BTreeSet::new());
    while let Some(path) = paths.pop() {
        let last = path[path.len() - 1];
        if last == set.name() {
            return Some((Level::Error, format!("makes a cycle of sets: {}; take one of them out", path.join(" -> "))));
        }
        let after = find(last).filter(|_| met.insert(last)).map(|other| &other["spec"]["rollout"]["after"]);
        paths.extend(
            after.into_iter().flat_map(items).filter_map(Value::as_str).map(|next| [&path[..], &[next]].concat()),
        );
    }
    find(name)
        .is_none()
        .then(|| (Level::Note, format!("set {name} is not in these files, so the cluster must have it")))
}

fn of_job(set: &StaticPodSet, template: &Value, unknown: Level) -> Result<Vec<(Level, Invalid)>, Invalid> {
    let facts = expand::references(template)?.into_iter().map(|reference| (reference, STAND_IN.into())).collect();
    let given = expand::expand(template, &facts)?;
    job::complete(set, &given, STAND_IN, &STAND_IN.into(), Revision(1))?;

    let mut spec = given["spec"].clone();
    let pod = std::mem::replace(&mut spec["template"], json!({}));
    let typed = serde_path_to_error::deserialize::<_, JobSpec>(&spec);
    let known = json!(typed.map_err(|error| invalid(format!(".spec.{}", error.path()), type_problem(error.inner())))?);
    let strays = unknown_fields(&Field::root(&spec), &known).into_iter();
    let stray = |field: Field| {
        (unknown, field.invalid("not a field of a Job; check its spelling and indentation").within(".spec."))
    };
    let mut found: Vec<(Level, Invalid)> = strays.map(stray).collect();
    let faults = pod::check(&pod, unknown).into_iter().filter(|(_, fault)| fault.problem != pod::NO_PROBE);
    found.extend(faults.map(|(level, fault)| (level, fault.within(".spec.template."))));
    if pod["spec"]["restartPolicy"].as_str().is_some_and(|policy| !["Never", "OnFailure"].contains(&policy)) {
        found.push((Level::Error, invalid(".spec.template.spec.restartPolicy", "must be Never or OnFailure in a Job")));
    }
    Ok(found)
}
