//! prune: delete old revisions, and the copies of files that no pod can need again.

use super::{latest_pod, wanted};
use crate::api::{ManagementState, NodeStatus, RevisionedDeploymentStatus, Subject};
use crate::cache::{DeploymentSnapshot, Seen};
use crate::reconcilers::conditions::PRUNE_CONTROLLER_DEGRADED;
use crate::reconcilers::{Fact, Kind, Memory, Plan, Reconciler};
use crate::revision::{Recipe, files_secret};

pub(crate) struct Pruner;

impl Reconciler for Pruner {
    const MANAGER: &'static str = "staticpod-prune";
    const DEGRADED: &'static str = PRUNE_CONTROLLER_DEGRADED;
    type Seen = DeploymentSnapshot;
    type Set = ();
    type Node = ();

    fn set_fields(_: &RevisionedDeploymentStatus) -> &() {
        &()
    }

    fn node_fields(_: &NodeStatus) -> &() {
        &()
    }

    fn plan(seen: &DeploymentSnapshot, _: &Memory, plan: &mut Plan<Self>) {
        plan.problems(Self::DEGRADED, &[]);
        let (spec, status) = (&seen.object.spec, seen.status());
        if spec.management_state == ManagementState::Unmanaged {
            return;
        }
        // One above the latest is about to be published.
        let published = seen.stock.revisions.iter().rev();
        let published = published.filter(|(number, _)| Some(**number) <= status.publication.latest_available_revision);
        for (number, stored) in published.skip(spec.revision_history_limit.max(1)) {
            if ![status.workload.stable_revision, spec.pinned_revision].contains(&Some(*number)) {
                plan.delete(Kind::Secret, &Recipe::from(&*seen.object).revision_secret(*number).name, &stored.uid);
            }
        }
        prune_copies(seen, plan);
    }
}

/// Until a rollout is complete, an old replica set may create a pod at any time, so the pods that exist are not all
/// that counts. A rollback makes its copy anew, from the revision.
fn prune_copies(seen: &DeploymentSnapshot, plan: &mut Plan<Pruner>) {
    let (current, generation) = match (seen.own_deployment(), latest_pod(seen)) {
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
        plan.confirm(Fact::DeploymentAt(generation));
        plan.delete(Kind::Secret, name, uid);
    }
}
