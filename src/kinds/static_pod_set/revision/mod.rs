//! revision: snapshot the inputs, and say what each node should run.

mod assign;
mod live;
mod order;
mod specimens;

use std::time::Duration;

use super::{PerNode, SetSnapshot};
use crate::api::conditions::REVISION_CONTROLLER_DEGRADED;
use crate::api::{Desire, Edit, ManagementState, Publication};
use crate::common::revisions::{self, Drafts, Published, Publisher, Specimen};
use crate::engine::{Plan, Reconciler};
use crate::manifest::Invalid;
use crate::revision::{Content, Observed};

pub(super) struct RevisionReconciler;

impl Reconciler for RevisionReconciler {
    const MANAGER: &'static str = revisions::MANAGER;
    const DEGRADED: &'static str = REVISION_CONTROLLER_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = revisions::OTHER_CONDITIONS;
    const FETCHES: bool = true;
    type Snapshot = SetSnapshot;
    type Fields = PerNode<Publication, Desire>;
    type Memory = Drafts;

    fn plan(seen: &SetSnapshot, memory: &Drafts, plan: &mut Plan<Self>) {
        revisions::plan(seen, memory, plan);
        let is_managed = seen.set.management_state() == ManagementState::Managed;
        plan.set.awaited = order::awaited(seen, plan.set.latest_available_revision).filter(|_| is_managed);
        let (before, generation) = (&seen.set.status().publication, seen.set.metadata.generation);
        // An edit may have had to wait for a missing input.
        let was_held = before.blocked && before.last_edit.map(|edit| edit.generation) != generation;
        if plan.set.latest_hash != before.latest_hash && (before.published_generation != generation || was_held) {
            plan.set.last_edit = generation.map(|generation| Edit { generation, time: seen.now });
        }
    }
}

impl Publisher for RevisionReconciler {
    const QUIET: Duration = Duration::from_secs(1);

    fn publication(fields: &mut Self::Fields) -> &mut Publication {
        &mut fields.set
    }

    fn specimens(seen: &SetSnapshot, content: &Content) -> Result<Vec<Specimen>, Invalid> {
        specimens::mirrors(seen, content)
    }

    fn distribute(
        seen: &SetSnapshot,
        observed: Option<&Observed>,
        fresh: Option<&Content>,
        plan: &mut Plan<Self>,
    ) -> Option<Vec<String>> {
        // Without values, a rollback still goes ahead; the live volumes wait for the next plan.
        let live = observed.map_or(Published::Yes, |observed| live::publish(seen, observed, plan));
        live.precede(assign::assign(seen, fresh, plan))
    }
}
