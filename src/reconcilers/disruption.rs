//! Keeping a subject's PodDisruptionBudget as it should be.

use serde_json::{Value, json};

use super::conditions::urgent;
use super::objects::owned_by;
use super::{Effect, Kind, Plan, Reconciler};
use crate::api::Subject;
use crate::cache::BudgetView;

/// `spec` is `None` if there should be no budget. Returns the collision, if the name is someone else's.
pub(crate) fn keep_budget<R: Reconciler>(
    subject: &dyn Subject,
    name: &str,
    found: Option<&BudgetView>,
    spec: Option<Value>,
    plan: &mut Plan<R>,
) -> Option<(&'static str, String)> {
    let namespace = subject.operand_namespace();
    let object = |spec: Value| {
        let metadata = json!({"name": name, "namespace": namespace});
        let budget =
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec});
        owned_by(subject, budget)
    };
    let own = found.and_then(|found| Some((found, found.owner.as_ref().filter(|owner| owner.is(subject))?)));
    match (spec, own) {
        (Some(_), None) if found.is_some() => {
            let kind = subject.subject_kind().as_str();
            let message = format!("PodDisruptionBudget {namespace}/{name} is not this {kind}'s; delete or rename it");
            return Some((urgent::NAME_TAKEN, message));
        }
        (Some(spec), None) => plan.create(Kind::PodDisruptionBudget, object(spec)),
        (Some(spec), Some((found, owner))) if found.spec != spec || owner.uid != Some(subject.uid()) => {
            let mut object = object(spec);
            object["metadata"]["resourceVersion"] = json!(found.resource_version);
            plan.effect(Effect::Replace { kind: Kind::PodDisruptionBudget, name: name.into(), object });
        }
        (None, Some((found, _))) => plan.delete(Kind::PodDisruptionBudget, name, &found.uid),
        _ => {}
    }
    None
}
