//! revision: snapshot the template and its inputs.

use std::time::Duration;

use super::DeploymentSnapshot;
use crate::api::Publication;
use crate::api::conditions::REVISION_CONTROLLER_DEGRADED;
use crate::common::revisions::{self, Drafts, Publisher, Specimen};
use crate::engine::{Plan, Reconciler};
use crate::manifest::Invalid;
use crate::revision::Content;

pub(super) struct RevisionReconciler;

impl Reconciler for RevisionReconciler {
    const MANAGER: &'static str = revisions::MANAGER;
    const DEGRADED: &'static str = REVISION_CONTROLLER_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = revisions::OTHER_CONDITIONS;
    const FETCHES: bool = true;
    type Snapshot = DeploymentSnapshot;
    type Fields = Publication;
    type Memory = Drafts;

    fn plan(seen: &DeploymentSnapshot, memory: &Drafts, plan: &mut Plan<Self>) {
        revisions::plan(seen, memory, plan);
    }
}

impl Publisher for RevisionReconciler {
    /// Enough for the objects of one `kubectl apply`. A revision too many costs one pod here, not a node's swap.
    const QUIET: Duration = Duration::from_millis(100);

    fn publication(fields: &mut Publication) -> &mut Publication {
        fields
    }

    fn specimens(_: &DeploymentSnapshot, content: &Content) -> Result<Vec<Specimen>, Invalid> {
        Ok(vec![content.render_replica()?.into()])
    }
}
