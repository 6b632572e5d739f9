//! revision: snapshot the inputs, and say what each node should run.

mod admit;
pub(crate) mod kinds;
mod live;
mod observe;
mod publish;
mod quiet;

use std::marker::PhantomData;

use self::kinds::Revisioned;
use super::conditions::{
    AS_EXPECTED, CONFIG_OBSERVATION_DEGRADED, REVISION_CONTROLLER_DEGRADED, REVISION_CONTROLLER_PROGRESSING, urgent,
};
use super::{Memory, Reconciler};
use crate::api::{Desire, ManagementState, NodeStatus, Publication};
use crate::cache::{Snapshot, Visibility};

type Plan<'a, S> = super::Plan<'a, RevisionReconciler<S>>;

pub(crate) struct RevisionReconciler<S = Snapshot>(PhantomData<S>);

/// How far publishing the wanted content has got.
enum Published {
    Yes,
    /// It takes another plan. The condition keeps its old generation, which holds the installer back.
    Pending,
    Invalid(String),
}

impl<S: Revisioned> Reconciler for RevisionReconciler<S> {
    const MANAGER: &'static str = "staticpod-revision";
    const DEGRADED: &'static str = REVISION_CONTROLLER_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[REVISION_CONTROLLER_PROGRESSING, CONFIG_OBSERVATION_DEGRADED];
    type Seen = S;
    type Set = Publication;
    type Node = Desire;

    fn set_fields(status: &S::Status) -> &Publication {
        S::publication(status)
    }

    fn node_fields(entry: &NodeStatus) -> &Desire {
        &entry.desire
    }

    fn plan(seen: &S, memory: &Memory, plan: &mut Plan<S>) {
        if let Visibility::Forbidden { account } = seen.visibility() {
            let namespace = seen.recipe().namespace();
            let message = format!(
                "the operator may not use namespace {namespace}; allow it with: kubectl create rolebinding \
                 static-pod-operator --namespace {namespace} --clusterrole static-pod-operator-operands \
                 --serviceaccount {account}"
            );
            return settle(seen, plan, &[(urgent::FORBIDDEN, message)]);
        }
        if seen.recipe().management_state != ManagementState::Managed {
            observe::report(seen, plan, &[]);
            return settle(seen, plan, &[]);
        }
        let values = observe::observe(seen, plan);
        let (published, fresh) = publish::publish(seen, values.as_ref(), memory, plan);
        let observed = values.as_ref().map(|values| &values.observed);
        let Some(mut problems) = seen.distribute(observed, fresh.as_ref(), plan) else { return };
        match published {
            Published::Pending => return,
            Published::Yes => {}
            Published::Invalid(message) => problems.insert(0, message),
        }
        settle(seen, plan, &problems.iter().map(|line| (urgent::INVALID_INPUT, line.clone())).collect::<Vec<_>>());
        if memory.error.is_none() {
            warn_if_new(seen, plan, Self::DEGRADED, "InvalidInput");
        }
    }
}

/// Announces a condition that has become true, or says something new.
fn warn_if_new<S: Revisioned>(seen: &S, plan: &mut Plan<S>, kind: &str, reason: &'static str) {
    let before = seen.subject().condition(kind);
    let now = plan.conditions().iter().find(|now| now.kind == kind && now.is_true());
    if let Some(now) = now.filter(|now| before.is_none_or(|before| before.message != now.message)) {
        plan.warning(reason, &now.message.clone());
    }
}

fn settle<S: Revisioned>(seen: &S, plan: &mut Plan<S>, problems: &[(&str, String)]) {
    (plan.set.published_generation, plan.set.blocked) = (seen.subject().metadata().generation, !problems.is_empty());
    plan.condition(REVISION_CONTROLLER_PROGRESSING, false, AS_EXPECTED, "");
    plan.problems(REVISION_CONTROLLER_DEGRADED, problems);
}
