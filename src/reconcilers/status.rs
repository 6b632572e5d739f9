//! status: fold the reconcilers' conditions into four, on the subject and on its ClusterOperator.

use std::marker::PhantomData;
use std::time::Duration;

use serde_json::{Value, json};

use super::conditions::{
    AS_EXPECTED, AVAILABLE, CLUSTER_OPERATOR_DEGRADED, DEGRADED, PROGRESSING, REVISION_CONTROLLER_PROGRESSING,
    UPGRADEABLE, urgent,
};
use super::objects::owned_by;
use super::{Effect, Kind, Memory, Plan, Reconciler};
use crate::api::{Condition, ConditionStatus, ManagementState, NodeStatus, Observation, Revision, StaticPodSetStatus};
use crate::cache::{ClusterOperatorState, Seen, Snapshot};

/// Long enough for a reboot, which is no reason to wake anyone.
const INERTIA: Duration = Duration::from_mins(2);
const FOLDED: [&str; 4] = [AVAILABLE, PROGRESSING, DEGRADED, UPGRADEABLE];

/// What folding needs to know of a kind.
pub(crate) trait Folded: Seen {
    fn observation(status: &Self::Status) -> &Observation;
    /// Whether every other reconciler has seen this spec. Folding sooner would pass the old state off as the new.
    fn is_reported(&self) -> bool;

    fn is_unmanaged(&self) -> bool {
        false
    }

    /// The revision that the ClusterOperator gives as a version.
    fn stable_revision(&self) -> Option<Revision> {
        None
    }
}

impl Folded for Snapshot {
    fn observation(status: &StaticPodSetStatus) -> &Observation {
        &status.observation
    }

    fn is_reported(&self) -> bool {
        // The installer is the last to see a new spec or revision.
        let (generation, status) = (self.set.metadata.generation, self.set.status());
        status.progress.observed_revision == status.publication.latest_available_revision
            && status.progress.reported_generation == generation
    }

    fn is_unmanaged(&self) -> bool {
        self.set.spec.management_state == ManagementState::Unmanaged
    }

    fn stable_revision(&self) -> Option<Revision> {
        self.set.status().progress.stable_revision
    }
}

pub(crate) struct StatusReconciler<S>(PhantomData<S>);

impl<S: Folded> Reconciler for StatusReconciler<S> {
    const MANAGER: &'static str = "staticpod-status";
    const DEGRADED: &'static str = CLUSTER_OPERATOR_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &FOLDED;
    type Seen = S;
    type Set = Observation;
    type Node = ();

    fn set_fields(status: &S::Status) -> &Observation {
        S::observation(status)
    }

    fn node_fields(_: &NodeStatus) -> &() {
        &()
    }

    fn plan(seen: &S, _: &Memory, plan: &mut Plan<Self>) {
        let generation = seen.subject().metadata().generation;
        if !seen.is_reported() {
            // That a revision is coming is true of this spec already.
            let coming = seen.subject().condition(REVISION_CONTROLLER_PROGRESSING).filter(|said| said.is_true());
            if coming.is_some_and(|said| said.observed_generation == generation)
                && plan.set.observed_generation.is_some()
            {
                fold(seen, PROGRESSING, plan);
                cluster_operator(seen, plan);
            }
            return;
        }
        plan.set.observed_generation = generation;
        for kind in FOLDED {
            fold(seen, kind, plan);
        }
        let collision = cluster_operator(seen, plan);
        plan.problems(Self::DEGRADED, collision.as_slice());
    }
}

fn fold<S: Folded>(seen: &S, kind: &'static str, plan: &mut Plan<StatusReconciler<S>>) {
    if seen.is_unmanaged() {
        return plan.condition(kind, ConditionStatus::Unknown, "Unmanaged", "spec.managementState is Unmanaged");
    }
    let good = ConditionStatus::from(kind == AVAILABLE || kind == UPGRADEABLE);
    let mut parts: Vec<&Condition> =
        seen.subject().conditions().iter().filter(|part| part.kind != kind && part.kind.ends_with(kind)).collect();
    parts.sort_by_key(|part| &part.kind);
    let bad: Vec<&Condition> = parts.iter().copied().filter(|part| part.status != good).collect();
    let counts = |part: &&Condition| {
        kind != DEGRADED
            || urgent::ALL.contains(&part.reason.as_str())
            || plan.is_due(part.last_transition_time + INERTIA)
    };
    let is_bad = bad.iter().copied().filter(counts).count() > 0;
    let lines = |parts: &[&Condition]| {
        let said = parts.iter().filter(|part| !part.message.is_empty());
        said.map(|part| format!("{}: {}", part.kind, part.message)).collect::<Vec<_>>().join("\n")
    };

    if is_bad {
        let status = bad.iter().map(|part| part.status).find(|status| *status != ConditionStatus::Unknown);
        let reasons: Vec<String> =
            bad.iter().map(|part| format!("{}_{}", part.kind.trim_end_matches(kind), part.reason)).collect();
        plan.condition(kind, status.unwrap_or(ConditionStatus::Unknown), &reasons.join("::"), &lines(&bad));
    } else {
        // Not progressing because paused, say, is worth telling from not progressing because done.
        let reason = parts.iter().find(|_| kind == PROGRESSING).map_or(AS_EXPECTED, |part| &part.reason);
        plan.condition(kind, good, reason, &lines(&parts));
    }
}

/// Returns the collision, if the name is someone else's.
fn cluster_operator<S: Folded>(seen: &S, plan: &mut Plan<StatusReconciler<S>>) -> Option<(&'static str, String)> {
    let (subject, name) = (seen.subject(), seen.subject().name());
    let mut object =
        json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": name}});
    match seen.cluster_operator() {
        ClusterOperatorState::Unserved => {}
        ClusterOperatorState::Absent => {
            object["spec"] = json!({});
            plan.create(Kind::ClusterOperator, owned_by(subject, object));
        }
        ClusterOperatorState::Present(found) if found.owner.as_ref().is_none_or(|owner| !owner.is(subject)) => {
            let message = format!(
                "ClusterOperator {name} was not created for this {0}, and is left alone; give the {0} another name",
                S::KIND.as_str()
            );
            return Some((urgent::NAME_TAKEN, message));
        }
        ClusterOperatorState::Present(found) => {
            let status = operator_status(seen, plan.conditions());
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
                plan.effect(Effect::ApplyClusterOperatorStatus(object));
            }
        }
    }
    None
}

fn operator_status<S: Folded>(seen: &S, conditions: &[Condition]) -> Value {
    let (subject, resource) = (seen.subject(), S::KIND.resource());
    // Its schema has no observedGeneration.
    let folded = FOLDED.iter().filter_map(|kind| conditions.iter().find(|condition| condition.kind == *kind));
    let conditions: Vec<Condition> =
        folded.map(|condition| Condition { observed_generation: None, ..condition.clone() }).collect();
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
