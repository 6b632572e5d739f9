//! Where making revisions differs between the kinds that have them.

use std::time::Duration;

use super::admit::{self, Specimen};
use super::{Plan, Published, live};
use crate::api::{Publication, RevisionedDeploymentStatus, StaticPodSetStatus};
use crate::cache::{DeploymentSnapshot, Snapshot, Stock, Visibility};
use crate::kinds::static_pod_set::revision::assign;
use crate::manifest::Invalid;
use crate::reconcilers::status::Folded;
use crate::revision::{Content, Observed, Recipe};

pub(crate) trait Revisioned: Folded {
    /// How long the edits of a burst may be apart.
    const QUIET: Duration;

    fn publication(status: &Self::Status) -> &Publication;
    fn recipe(&self) -> Recipe<'_>;
    fn stock(&self) -> &Stock;
    fn visibility(&self) -> &Visibility;
    /// The pods that the API server must accept before `content` becomes a revision.
    fn specimens(&self, content: &Content) -> Result<Vec<Specimen>, Invalid>;

    /// Does what follows publishing, and returns its problems, or `None` if it takes another plan. `fresh` is the
    /// latest revision's content, if the caller has it.
    fn distribute(
        &self,
        _observed: Option<&Observed>,
        _fresh: Option<&Content>,
        _: &mut Plan<Self>,
    ) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}

impl Revisioned for Snapshot {
    const QUIET: Duration = Duration::from_secs(1);

    fn publication(status: &StaticPodSetStatus) -> &Publication {
        &status.publication
    }

    fn recipe(&self) -> Recipe<'_> {
        Recipe::from(&*self.set)
    }

    fn stock(&self) -> &Stock {
        &self.stock
    }

    fn visibility(&self) -> &Visibility {
        &self.visibility
    }

    fn specimens(&self, content: &Content) -> Result<Vec<Specimen>, Invalid> {
        admit::mirrors(self, content)
    }

    fn distribute(
        &self,
        observed: Option<&Observed>,
        fresh: Option<&Content>,
        plan: &mut Plan<Self>,
    ) -> Option<Vec<String>> {
        // Without values, a rollback still goes ahead; the live volumes wait for the next plan.
        let live = observed.map_or(Published::Yes, |observed| live::publish(self, observed, plan));
        let mut problems = assign::assign(self, fresh, plan)?;
        match live {
            Published::Pending => return None,
            Published::Yes => {}
            Published::Invalid(message) => problems.insert(0, message),
        }
        Some(problems)
    }
}

impl Revisioned for DeploymentSnapshot {
    /// Enough for the objects of one `kubectl apply`. A revision too many costs one pod here, not a node's swap.
    const QUIET: Duration = Duration::from_millis(100);

    fn publication(status: &RevisionedDeploymentStatus) -> &Publication {
        &status.publication
    }

    fn recipe(&self) -> Recipe<'_> {
        Recipe::from(&*self.object)
    }

    fn stock(&self) -> &Stock {
        &self.stock
    }

    fn visibility(&self) -> &Visibility {
        &self.visibility
    }

    fn specimens(&self, content: &Content) -> Result<Vec<Specimen>, Invalid> {
        Ok(vec![admit::replica(content)?])
    }
}
