//! prune: delete old revisions, and the copies of files that no pod can need again.

use super::{DEPLOYMENTS, DeploymentSnapshot, DeploymentView, wanted};
use crate::api::conditions::PRUNE_CONTROLLER_DEGRADED;
use crate::api::{ManagementState, Subject};
use crate::common::SECRETS;
use crate::engine::{Check, Filter, Kind, Plan, Reconciler};
use crate::revision::{Recipe, files_secret};

pub(super) struct Pruner;

impl Reconciler for Pruner {
    const MANAGER: &'static str = "staticpod-prune";
    const DEGRADED: &'static str = PRUNE_CONTROLLER_DEGRADED;
    type Snapshot = DeploymentSnapshot;
    type Fields = ();
    type Memory = ();

    fn plan(seen: &DeploymentSnapshot, (): &(), plan: &mut Plan<Self>) {
        plan.problems(Self::DEGRADED, &[]);
        let (spec, status) = (&seen.object.spec, seen.status());
        if spec.management_state == ManagementState::Unmanaged {
            return;
        }
        // One above the latest is about to be published.
        let published = seen.stored.revisions.iter().rev();
        let published = published.filter(|(number, _)| Some(**number) <= status.publication.latest_available_revision);
        for (number, stored) in published.skip(spec.revision_history_limit.max(1)) {
            if ![status.pods.stable_revision, spec.pinned_revision].contains(&Some(*number)) {
                plan.delete(&SECRETS, &Recipe::from(&*seen.object).revision_secret(*number).name, &stored.uid);
            }
        }
        prune_copies(seen, plan);
    }
}

/// Until a rollout is complete, an old replica set may create a pod at any time, so the pods that exist are not all
/// that counts. A rollback makes its copy anew, from the revision.
fn prune_copies(seen: &DeploymentSnapshot, plan: &mut Plan<Pruner>) {
    let (current, generation) = match (seen.own_deployment(), seen.latest_pod()) {
        (None, _) if seen.object.spec.management_state == ManagementState::Removed => (None, None),
        (Some(found), Some(rendered))
            if found.is_complete && wanted::is_intact(seen, found, &wanted::spec(seen, &rendered)) =>
        {
            (Some(rendered.hash), found.metadata.generation)
        }
        _ => return,
    };
    let hashes = seen.pods.iter().filter_map(|pod| pod.hash.as_ref()).chain(&current);
    let in_use: Vec<String> = hashes.map(|hash| files_secret(seen.object.name(), hash)).collect();
    for (name, uid) in seen.copies.iter().filter(|(name, _)| !in_use.contains(name)) {
        plan.confirm(is_at(seen, generation));
        plan.delete(&SECRETS, name, uid);
    }
}

/// That the Deployment has this generation, or with `None` does not exist.
fn is_at(seen: &DeploymentSnapshot, generation: Option<i64>) -> Check {
    let object = seen.object.clone();
    let query = DEPLOYMENTS.query(object.operand_namespace()).only(Filter::Get(object.name().into()));
    Check::new("read the Deployment", "the Deployment is unchanged", [query], move |found| {
        let own = found.all::<DeploymentView>().find(|found| found.is_owned_by(&*object));
        own.and_then(|own| own.metadata.generation) == generation
    })
}
