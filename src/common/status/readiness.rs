//! Ready, Reconciling and Stalled: whether this spec runs everywhere, in the terms of kstatus.

use super::Folded;
use crate::api::conditions::{
    AS_EXPECTED, CERTIFICATES_DEGRADED, CLUSTER_OPERATOR_DEGRADED, DEGRADED, READY, RECONCILING,
    REVISION_CONTROLLER_DEGRADED, REVISION_CONTROLLER_PROGRESSING, STALLED, done, urgent,
};
use crate::api::{Condition, ConditionStatus, ManagementState};
use crate::engine::{Plan, Reconciler};
use crate::text;

/// The finer conditions have the rest.
const LONGEST_MESSAGE: usize = 1000;

enum Readiness {
    Ready,
    Reconciling,
    Stalled,
    Unmanaged,
}

pub(super) fn fold<R: Reconciler<Snapshot: Folded>>(seen: &R::Snapshot, plan: &mut Plan<R>) {
    let (readiness, reason, message) = judge(seen);
    let message = text::clip(&message, LONGEST_MESSAGE);
    let ready = match readiness {
        Readiness::Ready => ConditionStatus::True,
        Readiness::Reconciling | Readiness::Stalled => ConditionStatus::False,
        Readiness::Unmanaged => ConditionStatus::Unknown,
    };
    plan.condition(READY, ready, reason, &message);
    let abnormal = [
        (RECONCILING, matches!(readiness, Readiness::Reconciling)),
        (STALLED, matches!(readiness, Readiness::Stalled)),
    ];
    for (kind, holds) in abnormal {
        let (reason, message) = if holds { (reason, message.as_str()) } else { (AS_EXPECTED, "") };
        plan.condition(kind, holds, reason, message);
    }
}

fn judge<S: Folded>(seen: &S) -> (Readiness, &str, String) {
    fn told(readiness: Readiness, part: &Condition) -> (Readiness, &str, String) {
        (readiness, &part.reason, part.message.clone())
    }
    let subject = seen.subject();
    let holding = |kind: &str| subject.condition(kind).filter(|part| part.is_true());
    if seen.management_state() == ManagementState::Unmanaged {
        return (Readiness::Unmanaged, "Unmanaged", "spec.managementState is Unmanaged".into());
    }
    // It may be what cures a halt.
    if let Some(coming) = holding(REVISION_CONTROLLER_PROGRESSING) {
        return told(Readiness::Reconciling, coming);
    }
    let is_current = |part: &&Condition| part.observed_generation == subject.metadata().generation;
    if let Some(fault) =
        subject.conditions().iter().filter(|part| stalls(part)).min_by_key(|part| (!is_current(part), &part.kind))
    {
        // Flux gives up at Stalled, so what was said of an earlier spec must not pass for it.
        return told(if is_current(&fault) { Readiness::Stalled } else { Readiness::Reconciling }, fault);
    }
    let Some(progress) = subject.condition(S::PROGRESS) else {
        return (Readiness::Reconciling, "Starting", "the operator has yet to act".into());
    };
    match (progress.reason.as_str(), holding(REVISION_CONTROLLER_DEGRADED)) {
        ("Halted", _) => told(Readiness::Stalled, progress),
        (_, Some(trouble)) => told(Readiness::Reconciling, trouble),
        (reason, _) if progress.is_true() || !done::ALL.contains(&reason) => told(Readiness::Reconciling, progress),
        (done::REMOVED, _) => told(Readiness::Ready, progress),
        _ => seen.shortfall().map_or(told(Readiness::Ready, progress), |why| (Readiness::Reconciling, "NotReady", why)),
    }
}

/// Whether it needs a person, and keeps the spec from running. The two that are left out are warnings.
fn stalls(part: &Condition) -> bool {
    part.is_true()
        && part.kind.ends_with(DEGRADED)
        && urgent::ALL.contains(&part.reason.as_str())
        && ![CERTIFICATES_DEGRADED, CLUSTER_OPERATOR_DEGRADED].contains(&part.kind.as_str())
}
