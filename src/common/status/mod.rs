//! status: fold the reconcilers' conditions into kstatus's three and a ClusterOperator's four.
//!
//! Conditions are what this reconciler sums up. It decides nothing else by them, and no other reads any.

mod cluster_operator;
mod readiness;

use std::marker::PhantomData;
use std::time::Duration;

use self::cluster_operator::mirror;
pub use self::cluster_operator::{CLUSTER_OPERATORS, ClusterOperatorState, concerns, watch};
use crate::api::conditions::{
    AS_EXPECTED, AVAILABLE, CLUSTER_OPERATOR_DEGRADED, DEGRADED, PROGRESSING, READY, RECONCILING,
    REVISION_CONTROLLER_PROGRESSING, STALLED, UPGRADEABLE, urgent,
};
use crate::api::{Condition, ConditionStatus, ManagementState, Observation, Revision};
use crate::engine::{Kind, Part, Plan, Reconciler, Snapshot};

/// Long enough for a reboot, which is no reason to wake anyone.
const INERTIA: Duration = Duration::from_mins(2);
const FOLDED: [&str; 4] = [AVAILABLE, PROGRESSING, DEGRADED, UPGRADEABLE];

/// What folding needs to know of a kind.
pub trait Folded: Kind {
    /// The condition that says how its rollout is going.
    const PROGRESS: &'static str;

    /// What is not up, though the rollout is over.
    fn shortfall(&self) -> Option<String>;
    fn cluster_operator(&self) -> &ClusterOperatorState;
    /// Whether every other reconciler has seen this spec. Folding sooner would pass the old state off as the new.
    fn is_reported(&self) -> bool;

    fn management_state(&self) -> ManagementState {
        ManagementState::Managed
    }

    /// The revision that the ClusterOperator gives as a version.
    fn stable_revision(&self) -> Option<Revision> {
        None
    }
}

pub struct StatusReconciler<S>(PhantomData<S>);

impl<S: Folded> Reconciler for StatusReconciler<S>
where
    Observation: Part<S::Status>,
{
    const MANAGER: &'static str = "staticpod-status";
    const DEGRADED: &'static str = CLUSTER_OPERATOR_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] =
        &[AVAILABLE, PROGRESSING, DEGRADED, UPGRADEABLE, READY, RECONCILING, STALLED];
    type Snapshot = S;
    type Fields = Observation;
    type Memory = ();

    fn plan(seen: &S, (): &(), plan: &mut Plan<Self>) {
        let generation = seen.subject().metadata().generation;
        if !seen.is_reported() {
            return fold_early(seen, plan);
        }
        plan.observed_generation = generation;
        for kind in FOLDED {
            fold(seen, kind, plan);
        }
        readiness::fold(seen, plan);
        let collision = mirror(seen, plan);
        plan.problems(Self::DEGRADED, collision.as_slice());
    }
}

/// Folds what is true of this spec already: that a revision is coming, or that a reconciler cannot get on, and so
/// may never let the others see the spec.
fn fold_early<R: Reconciler<Snapshot: Folded, Fields = Observation>>(seen: &R::Snapshot, plan: &mut Plan<R>) {
    let subject = seen.subject();
    let is_current = |part: &&Condition| part.is_true() && part.observed_generation == subject.metadata().generation;
    let parts = || subject.conditions().iter().filter(is_current);
    let is_coming =
        plan.observed_generation.is_some() && parts().any(|part| part.kind == REVISION_CONTROLLER_PROGRESSING);
    let is_stuck = parts().any(Condition::is_retrying);
    if is_coming {
        fold(seen, PROGRESSING, plan);
        readiness::fold(seen, plan);
    }
    if is_stuck {
        fold(seen, DEGRADED, plan);
    }
    if is_coming || is_stuck {
        mirror(seen, plan);
    }
}

fn fold<R: Reconciler<Snapshot: Folded, Fields = Observation>>(
    seen: &R::Snapshot,
    kind: &'static str,
    plan: &mut Plan<R>,
) {
    let (status, reason, message) = sum_up(seen, kind, plan);
    if kind == PROGRESSING {
        plan.in_progress = status == ConditionStatus::True;
    }
    plan.condition(kind, status, &reason, &message);
}

fn sum_up<R: Reconciler<Snapshot: Folded>>(
    seen: &R::Snapshot,
    kind: &str,
    plan: &mut Plan<R>,
) -> (ConditionStatus, String, String) {
    if seen.management_state() == ManagementState::Unmanaged {
        return (ConditionStatus::Unknown, "Unmanaged".into(), "spec.managementState is Unmanaged".into());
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
        (status.unwrap_or(ConditionStatus::Unknown), reasons.join("::"), lines(&bad))
    } else {
        // Not progressing because paused, say, is worth telling from not progressing because done.
        let reason = parts.iter().find(|_| kind == PROGRESSING).map_or(AS_EXPECTED, |part| &part.reason);
        (good, reason.into(), lines(&parts))
    }
}
