//! The ClusterOperator that repeats a subject's four conditions, where the cluster has that API.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FOLDED, Folded};
use crate::api::conditions::{AVAILABLE, UPGRADEABLE, urgent};
use crate::api::{Condition, ManagementState, Subject};
use crate::common::{Owner, owned_by};
use crate::engine::{Change, Collection, Kind, Plan, Query, Reconciler, Snapshot, Verb, View, World};
use crate::manifest::container::items;

pub const CLUSTER_OPERATORS: Collection<ClusterOperatorView> =
    Collection::cluster("config.openshift.io/v1", "ClusterOperator");

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterOperatorView {
    pub resource_version: String,
    pub owner: Option<Owner>,
    /// Not kept for other operators'.
    pub status: Value,
}

impl View for ClusterOperatorView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        let owner = Owner::of(&object.metadata);
        let status = if owner.is_some() { object.data["status"].clone() } else { Value::Null };
        Some(Self { resource_version: object.metadata.resource_version.unwrap_or_default(), owner, status })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClusterOperatorState {
    /// The cluster does not serve that API, or its watch has not synced.
    Unserved,
    Absent,
    Present(Arc<ClusterOperatorView>),
}

impl ClusterOperatorState {
    /// The ClusterOperator of this name, whoever's it is.
    pub fn of(world: &World, name: &str) -> Self {
        let operators = world.all(&CLUSTER_OPERATORS);
        if operators.store.synced { operators.shared(name).map_or(Self::Absent, Self::Present) } else { Self::Unserved }
    }
}

pub fn watch(world: &World) -> Option<Query> {
    world.defines("clusteroperators.config.openshift.io").then(|| CLUSTER_OPERATORS.all())
}

pub fn concerns(subject: &dyn Subject, change: &Change) -> bool {
    change.key == subject.name() && change.of(&CLUSTER_OPERATORS, subject).is_some()
}

/// Returns the collision, if the name is someone else's.
pub(super) fn mirror<R: Reconciler<Snapshot: Folded>>(
    seen: &R::Snapshot,
    plan: &mut Plan<R>,
) -> Option<(&'static str, String)> {
    let (subject, name) = (seen.subject(), seen.subject().name());
    let mut object =
        json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": name}});
    match seen.cluster_operator() {
        ClusterOperatorState::Unserved => {}
        ClusterOperatorState::Absent => {
            object["spec"] = json!({});
            plan.create(&CLUSTER_OPERATORS, owned_by(subject, object));
        }
        ClusterOperatorState::Present(found) if found.owner.as_ref().is_none_or(|owner| !owner.is(subject)) => {
            let message = format!(
                "ClusterOperator {name} was not created for this {0}, and is left alone; give the {0} another name",
                R::Snapshot::SUBJECTS.kind
            );
            return Some((urgent::NAME_TAKEN, message));
        }
        ClusterOperatorState::Present(found) => {
            let status = operator_status(seen, plan.conditions(), &found.status);
            // Others may add conditions and fields of their own.
            let is_there = |(key, wanted): (&String, &Value)| match (key.as_str(), found.status[key].as_array()) {
                ("conditions", Some(present)) => {
                    wanted.as_array().into_iter().flatten().all(|condition| present.contains(condition))
                }
                _ => found.status[key] == *wanted,
            };
            if !status.as_object().into_iter().flatten().all(is_there) {
                object["metadata"]["resourceVersion"] = json!(found.resource_version);
                object["status"] = status;
                plan.send(plan.request(&CLUSTER_OPERATORS, name, Verb::ApplyStatus { manager: R::MANAGER, object }));
            }
        }
    }
    None
}

/// OpenShift pages when Available is not True, and warns when Degraded is Unknown. Neither is news to whoever has
/// asked for `Unmanaged` or `Removed`.
fn quietened<S: Folded>(seen: &S, condition: &Condition, before: &Value) -> Condition {
    let (state, mut told) = (seen.management_state(), condition.clone());
    if state == ManagementState::Unmanaged || (state == ManagementState::Removed && told.kind == AVAILABLE) {
        told.status = [AVAILABLE, UPGRADEABLE].contains(&told.kind.as_str()).into();
        (told.reason, told.message) = (format!("{state:?}"), format!("spec.managementState is {state:?}"));
    }
    let mut earlier = items(&before["conditions"]).filter_map(|said| Condition::deserialize(said).ok());
    told.last_transition_time = match earlier.find(|said| said.kind == told.kind) {
        Some(said) if said.status == told.status => said.last_transition_time,
        Some(_) if told.status != condition.status => seen.now().whole_seconds(),
        _ => told.last_transition_time,
    };
    told
}

fn operator_status<S: Folded>(seen: &S, conditions: &[Condition], before: &Value) -> Value {
    let (subject, resource) = (seen.subject(), S::SUBJECTS.all().resource());
    // Its schema has no observedGeneration.
    let folded = FOLDED.iter().filter_map(|kind| conditions.iter().find(|condition| condition.kind == *kind));
    let conditions: Vec<Condition> =
        folded.map(|condition| Condition { observed_generation: None, ..quietened(seen, condition, before) }).collect();
    let mut versions = vec![json!({"name": "operator", "version": env!("CARGO_PKG_VERSION")})];
    versions.extend(seen.stable_revision().map(|stable| json!({"name": "revision", "version": stable.to_string()})));
    json!({
        "conditions": conditions,
        "versions": versions,
        "relatedObjects": [
            {"group": resource.group, "resource": resource.plural, "name": subject.name()},
            {"group": "", "resource": "namespaces", "name": subject.operand_namespace()},
        ],
    })
}
