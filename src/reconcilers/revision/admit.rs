//! Having the API server judge a pod, strictly. A static pod is judged as the kubelet's mirror of it would be.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Plan, Published, Revisioned};
use crate::api::ContentHash;
use crate::cache::Snapshot;
use crate::manifest::{Facts, Invalid, Reference};
use crate::reconcilers::{Effect, Memory};
use crate::revision::{Content, Rendered};

/// What refused the pod, such as a namespace's policy, may be put right without our being told.
const RETRY: Duration = Duration::from_secs(15);

/// A pod to be judged, and where it stands if that is worth saying beside a refusal.
pub(crate) struct Specimen {
    pod: Value,
    place: String,
}

pub(crate) fn admit<S: Revisioned>(
    seen: &S,
    memory: &Memory,
    plan: &mut Plan<S>,
    content: &Content,
) -> Result<(), Published> {
    let mut verdict = Ok(());
    let specimens = seen.specimens(content).map_err(|invalid| Published::Invalid(invalid.to_string()))?;
    for Specimen { pod, place } in specimens {
        let key = ContentHash::of(pod.to_string().as_bytes());
        let answer = memory.admissions.get(&key);
        if answer.is_none_or(|answer| answer.refusal.is_some() && plan.is_due(answer.at + RETRY)) {
            plan.effect(Effect::DryRun { key, pod });
        }
        match answer.map(|answer| &answer.refusal) {
            None => verdict = Err(Published::Pending),
            Some(None) => {}
            // A Deployment's new pod takes the quota that an old one gives up.
            Some(Some(refusal)) if seen.recipe().is_deployment() && refusal.contains("exceeded quota") => {}
            Some(Some(refusal)) => {
                return Err(Published::Invalid(explain(seen.recipe().namespace(), refusal) + &place));
            }
        }
    }
    verdict
}

fn named(rendered: Rendered) -> Value {
    let mut pod = rendered.pod;
    pod["metadata"]["name"] = json!(format!("{}-dry-run-{}", rendered.content.document.name, rendered.hash));
    pod
}

pub(crate) fn replica(content: &Content) -> Result<Specimen, Invalid> {
    Ok(Specimen { pod: named(content.render_replica()?), place: String::new() })
}

pub(crate) fn mirrors(seen: &Snapshot, content: &Content) -> Result<Vec<Specimen>, Invalid> {
    let mirror = |(node, rendered): (String, Rendered)| {
        let (hash, mut pod) = (json!(rendered.hash), named(rendered));
        pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = hash;
        pod["spec"]["nodeName"] = json!(node);
        let has_overrides = !content.document.overrides.is_empty();
        Specimen { pod, place: if has_overrides { format!(" (with the overrides for {node})") } else { String::new() } }
    };
    Ok(variants(seen, content)?.into_iter().map(mirror).collect())
}

/// One node's pod for each combination of patches in use, or a made-up node's if no real one can have the pod.
fn variants(seen: &Snapshot, content: &Content) -> Result<Vec<(String, Rendered)>, Invalid> {
    let (document, paths) = (&content.document, &seen.set.spec.paths);
    let mut found = BTreeMap::new();
    for node in seen.nodes.values().filter(|node| seen.set.spec.node_selector.matches(&node.labels)) {
        let patches = document
            .overrides
            .iter()
            .map(|variant| !variant.rule.patch.is_null() && variant.rule.applies_to(&node.name, &node.labels));
        let patches: Vec<bool> = patches.collect();
        if !found.contains_key(&patches)
            && let Ok(rendered) = content.render(&node.facts(document), paths)
        {
            found.insert(patches, (node.name.to_string(), rendered));
        }
    }
    if !found.is_empty() {
        return Ok(found.into_values().collect());
    }
    let stand_in = |reference: Reference| {
        let value = if reference == Reference::Ip { "192.0.2.1" } else { "node" };
        (reference, value.to_owned())
    };
    let facts: Facts = document.references().into_iter().map(stand_in).collect();
    Ok(vec![("node".into(), content.render(&facts, paths)?)])
}

fn explain(namespace: &str, refusal: &str) -> String {
    let fix = if refusal.contains("PodSecurity") {
        format!(
            "allow it with: kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=privileged --overwrite"
        )
    } else if refusal.contains("unknown field") {
        "check that field's spelling and indentation".into()
    } else if refusal.contains("priority") {
        "make priority and priorityClassName agree, or leave priority out".into()
    } else {
        "correct the template".into()
    };
    let refusal = refusal.rsplit_once("strict decoding error: ").map_or(refusal, |(_, fields)| fields);
    format!("spec.template: the API server refuses this pod: {refusal}; {fix}")
}
