//! Keeping a subject's PodDisruptionBudget as it should be.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{Owner, owned_by, uid};
use crate::api::conditions::urgent;
use crate::api::{Subject, Uid};
use crate::engine::{Collection, Plan, Reconciler, Verb, View, parse};

pub const BUDGETS: Collection<BudgetView> = Collection::namespaced("policy/v1", "PodDisruptionBudget");

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetView {
    pub uid: Uid,
    pub resource_version: String,
    pub owner: Option<Owner>,
    pub spec: Value,
    pub disruptions_allowed: i32,
}

impl From<&PodDisruptionBudget> for BudgetView {
    fn from(budget: &PodDisruptionBudget) -> Self {
        Self {
            uid: uid(&budget.metadata),
            resource_version: budget.metadata.resource_version.clone().unwrap_or_default(),
            owner: Owner::of(&budget.metadata),
            spec: json!(budget.spec),
            disruptions_allowed: json!(budget.status)["disruptionsAllowed"]
                .as_i64()
                .and_then(|n| n.try_into().ok())
                .unwrap_or(0),
        }
    }
}

impl View for BudgetView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        parse::<PodDisruptionBudget>(object).as_ref().map(Self::from)
    }

    fn standing_uid(&self) -> Option<&str> {
        Some(self.uid.as_str())
    }
}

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
        (Some(spec), None) => plan.create(&BUDGETS, object(spec)),
        (Some(spec), Some((found, owner))) if found.spec != spec || owner.uid != Some(subject.uid()) => {
            let mut object = object(spec);
            object["metadata"]["resourceVersion"] = json!(found.resource_version);
            plan.send(plan.request(&BUDGETS, name, Verb::Replace(object)));
        }
        (None, Some((found, _))) => plan.delete(&BUDGETS, name, &found.uid),
        _ => {}
    }
    None
}
