//! Making revisions of a subject's template and inputs, for any kind that has them.

mod admit;
mod observe;
mod publish;
mod queries;
mod quiet;
mod salt;
mod stored;

use std::time::Duration;

pub use self::admit::Specimen;
pub use self::publish::{confirm_inputs, gather};
pub use self::queries::{InputObject, RevisionContent, concerns, fetches, input_query, source_query, sources, watches};
pub use self::salt::salted;
pub use self::stored::{Lookup, StoredObjects, StoredRevision, secrets_of};
use super::Visibility;
use crate::api::conditions::{
    AS_EXPECTED, CONFIG_OBSERVATION_DEGRADED, REQUEST_FAILED, REVISION_CONTROLLER_DEGRADED,
    REVISION_CONTROLLER_PROGRESSING, urgent,
};
use crate::api::{ManagementState, Moment, Observation, Publication};
use crate::engine::{Answers, Kind, Plan, Reconciler, Snapshot};
use crate::manifest::Invalid;
use crate::revision::{Content, Observed, Recipe};

pub const MANAGER: &str = "staticpod-revision";
pub const OTHER_CONDITIONS: &[&str] = &[REVISION_CONTROLLER_PROGRESSING, CONFIG_OBSERVATION_DEGRADED];

/// The snapshot of a kind that has revisions.
pub trait Revisioned: Kind {
    fn recipe(&self) -> Recipe<'_>;
    fn stored(&self) -> &StoredObjects;
    fn visibility(&self) -> &Visibility;
    fn observation(&self) -> &Observation;
}

/// A kind's revision reconciler, whose plan is [`plan`].
pub trait Publisher: Reconciler<Snapshot: Revisioned, Memory = Drafts> {
    /// How long the edits of a burst may be apart.
    const QUIET: Duration;

    fn publication(fields: &mut Self::Fields) -> &mut Publication;
    /// The pods that the API server must accept before `content` becomes a revision.
    fn specimens(seen: &Self::Snapshot, content: &Content) -> Result<Vec<Specimen>, Invalid>;

    /// Does what follows publishing, and returns its problems, or `None` if it takes another plan. `fresh` is the
    /// latest revision's content, if the caller has it.
    fn distribute(
        _: &Self::Snapshot,
        _observed: Option<&Observed>,
        _fresh: Option<&Content>,
        _: &mut Plan<Self>,
    ) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}

impl<R: Publisher> Plan<'_, R> {
    fn publication(&mut self) -> &mut Publication {
        R::publication(self)
    }
}

/// What is known of content that is not yet a revision.
#[derive(Default)]
pub struct Drafts {
    /// The dry runs, by a hash of the pod.
    admissions: Answers,
    /// The latest edit that calls for a revision, and when it was first seen.
    edit: Option<(String, Moment)>,
}

/// How far publishing the wanted content has got.
pub enum Published {
    Yes,
    /// It takes another plan. `publishedGeneration` stays as it is, which holds the other reconcilers back.
    Pending,
    Invalid(String),
}

pub fn plan<R: Publisher>(seen: &R::Snapshot, memory: &Drafts, plan: &mut Plan<R>) {
    let problems = make(seen, memory, plan);
    if let Some(problems) = &problems {
        plan.publication().publishing_since = None;
        plan.condition(REVISION_CONTROLLER_PROGRESSING, false, AS_EXPECTED, "");
        plan.problems(REVISION_CONTROLLER_DEGRADED, problems);
        if plan.obstacle.is_none() && *seen.visibility() == Visibility::Visible && !seen.stored().is_blind {
            plan.warn_if_new(REVISION_CONTROLLER_DEGRADED, urgent::INVALID_INPUT);
        }
    }
    // The others must not wait in silence for a revision that the API server will not take.
    let is_blocked = plan.obstacle.map(|_| true).or(problems.map(|problems| !problems.is_empty()));
    if let Some(is_blocked) = is_blocked {
        let publication = plan.publication();
        (publication.published_generation, publication.blocked) = (seen.subject().metadata().generation, is_blocked);
    }
}

/// Returns what is wrong with the spec, or `None` if it takes another plan to know.
fn make<R: Publisher>(seen: &R::Snapshot, memory: &Drafts, plan: &mut Plan<R>) -> Option<Vec<(&'static str, String)>> {
    if let Visibility::Forbidden { account } = seen.visibility() {
        let namespace = seen.recipe().namespace();
        let message = format!(
            "the operator may not use namespace {namespace}; allow it with: kubectl create rolebinding \
             static-pod-operator --namespace {namespace} --clusterrole static-pod-operator-operands \
             --serviceaccount {account}"
        );
        return Some(vec![(urgent::FORBIDDEN, message)]);
    }
    if seen.recipe().management_state != ManagementState::Managed {
        observe::report(seen, plan, &[]);
        return Some(Vec::new());
    }
    // Told as a problem, so that the installer goes on: it may be what mends the API server.
    if seen.stored().is_blind {
        let message = "cannot list Secrets, so no revision is made; an API server may have lost its encryption key";
        return Some(vec![(REQUEST_FAILED, message.into())]);
    }
    let values = observe::observe(seen, plan);
    let (published, fresh) = publish::publish(seen, values.as_ref(), memory, plan);
    let observed = values.as_ref().map(|values| &values.observed);
    let problems = published.precede(R::distribute(seen, observed, fresh.as_ref(), plan))?;
    Some(problems.into_iter().map(|line| (urgent::INVALID_INPUT, line)).collect())
}

impl Published {
    /// Puts its own problem, if any, before those of a later step. `None` if either takes another plan.
    pub fn precede(self, later: Option<Vec<String>>) -> Option<Vec<String>> {
        match self {
            Self::Yes => later,
            Self::Pending => None,
            Self::Invalid(message) => Some([message].into_iter().chain(later?).collect()),
        }
    }
}
