//! Having the API server judge a pod, strictly.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Drafts, Published, Publisher, Revisioned};
use crate::api::ContentHash;
use crate::engine::{Collection, Plan, Unwatched, Verb};
use crate::revision::{Content, Recipe, Rendered};

/// What refused the pod, such as a namespace's policy, may be put right without our being told.
const RETRY: Duration = Duration::from_secs(15);
const PODS: Collection<Unwatched> = Collection::namespaced("v1", "Pod");

/// A pod to be judged, and where it stands if that is worth saying beside a refusal.
pub struct Specimen {
    pub pod: Value,
    pub place: String,
}

impl From<Rendered> for Specimen {
    fn from(rendered: Rendered) -> Self {
        let mut pod = rendered.pod;
        pod["metadata"]["name"] = json!(format!("{}-dry-run-{}", rendered.content.document.name, rendered.hash));
        Self { pod, place: String::new() }
    }
}

pub(super) fn admit<R: Publisher>(
    seen: &R::Snapshot,
    memory: &Drafts,
    plan: &mut Plan<R>,
    content: &Content,
) -> Result<(), Published> {
    let mut verdict = Ok(());
    let specimens = R::specimens(seen, content).map_err(|invalid| Published::Invalid(invalid.to_string()))?;
    for Specimen { pod, place } in specimens {
        let key = ContentHash::of(pod.to_string().as_bytes());
        let answer = memory.admissions.get(key.as_str());
        if answer.is_none_or(|answer| answer.outcome.is_err() && plan.is_due(answer.at + RETRY)) {
            let request = plan.request(&PODS, "", Verb::DryRun(pod));
            plan.ask(request, move |memory, answer| memory.admissions.insert(key.as_str(), answer));
        }
        match answer.map(|answer| &answer.outcome) {
            None => verdict = Err(Published::Pending),
            Some(Ok(_)) => {}
            // A Deployment's new pod takes the quota that an old one gives up.
            Some(Err(refusal)) if seen.recipe().is_deployment() && refusal.contains("exceeded quota") => {}
            Some(Err(refusal)) => {
                return Err(Published::Invalid(explain(seen.recipe(), refusal) + &place));
            }
        }
    }
    verdict
}

fn explain(recipe: Recipe, refusal: &str) -> String {
    let (namespace, field) = (recipe.namespace(), recipe.field());
    let fix = if refusal.contains("PodSecurity") {
        format!(
            "allow it with: kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=privileged --overwrite"
        )
    } else if refusal.contains("unknown field") {
        "check that field's spelling and indentation".into()
    } else if refusal.contains("priority") {
        "make priority and priorityClassName agree, or leave priority out".into()
    } else {
        format!("correct the {}", field.trim_start_matches("spec."))
    };
    let refusal = refusal.rsplit_once("strict decoding error: ").map_or(refusal, |(_, fields)| fields);
    format!("{field}: the API server refuses this pod: {refusal}; {fix}")
}
