//! deployment: keep the Deployment of a `RevisionedDeployment` at the latest revision, and say how its pods are.

mod health;
mod prune;
mod wanted;

use serde_json::json;

use self::health::{NO_NODES, Stage};
use super::conditions::{
    DEPLOYMENT_AVAILABLE, DEPLOYMENT_DEGRADED, DEPLOYMENT_PROGRESSING, DEPLOYMENT_UPGRADEABLE,
    REVISION_CONTROLLER_DEGRADED, WORKLOAD_DEGRADED, urgent,
};
use super::disruption::keep_budget;
use super::objects::immutable_secret;
use super::revision::RevisionReconciler;
use super::status::{Folded, StatusReconciler};
use super::{Effect, Kind, Memory, Planner, Reconciler};
use crate::api::{
    Condition, ManagementState, NodeStatus, Observation, Revision, RevisionedDeploymentStatus, RolloutOutcome,
    RolloutRecord, Subject, Workload,
};
use crate::cache::{DeploymentSnapshot, Seen, Visibility};
use crate::revision::{Rendered, files_secret};
use crate::text;

pub const DEPLOYMENT_PLANNERS: [Planner<DeploymentSnapshot>; 4] = [
    Planner::of::<RevisionReconciler<DeploymentSnapshot>>(true),
    Planner::of::<DeploymentReconciler>(false),
    Planner::of::<prune::Pruner>(false),
    Planner::of::<StatusReconciler<DeploymentSnapshot>>(false),
];

type Plan<'a> = super::Plan<'a, DeploymentReconciler>;

struct DeploymentReconciler;

impl Reconciler for DeploymentReconciler {
    const MANAGER: &'static str = "staticpod-deployment";
    const DEGRADED: &'static str = WORKLOAD_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] =
        &[DEPLOYMENT_AVAILABLE, DEPLOYMENT_PROGRESSING, DEPLOYMENT_DEGRADED, DEPLOYMENT_UPGRADEABLE];
    type Seen = DeploymentSnapshot;
    type Set = Workload;
    type Node = ();

    fn set_fields(status: &RevisionedDeploymentStatus) -> &Workload {
        &status.workload
    }

    fn node_fields(_: &NodeStatus) -> &() {
        &()
    }

    fn plan(seen: &DeploymentSnapshot, _: &Memory, plan: &mut Plan) {
        let (object, latest) = (&*seen.object, seen.status().publication.latest_available_revision);
        // Until then the latest revision may be the last spec's, and one edit would roll the pods twice.
        let is_current = has_seen(seen, REVISION_CONTROLLER_DEGRADED);
        let is_unread =
            latest.and_then(|latest| seen.stock.revisions.get(&latest)).is_some_and(|s| s.content.is_none());
        if !is_current || is_unread {
            return health::availability(seen, plan);
        }
        let rendered = latest_pod(seen);
        let mut problems = Vec::new();
        let stage = match (object.spec.management_state, &rendered) {
            _ if seen.visibility != Visibility::Visible => Stage::Idle("NamespaceForbidden"),
            (ManagementState::Unmanaged, _) => Stage::Idle("Unmanaged"),
            (ManagementState::Removed, _) => remove(seen, plan),
            _ if seen.deployment.is_some() && seen.own_deployment().is_none() => {
                let message = format!(
                    "Deployment {}/{} was not created for this RevisionedDeployment, and is left alone; delete it, or \
                     choose another name",
                    object.operand_namespace(),
                    object.name()
                );
                problems.push((urgent::NAME_TAKEN, message));
                Stage::Idle(urgent::NAME_TAKEN)
            }
            _ if let Err(invalid) = object.spec.node_selector.validate() => {
                problems.push((urgent::INVALID_INPUT, invalid.under("spec.nodeSelector").to_string()));
                Stage::Idle(urgent::INVALID_INPUT)
            }
            (_, None) => Stage::Idle("NoRevision"),
            // Following a mistyped selector would stop every pod at once.
            _ if wanted::lacks_nodes(seen) && seen.deployment.is_some() => Stage::Idle(NO_NODES),
            (_, Some(rendered)) => {
                let stage = deploy(seen, rendered, plan);
                let spec = json!({
                    "maxUnavailable": 1,
                    "selector": wanted::selector(seen),
                    // A broken node can always be drained.
                    "unhealthyPodEvictionPolicy": "AlwaysAllow",
                });
                problems.extend(keep_budget(object, object.name(), seen.budget.as_deref(), Some(spec), plan));
                stage
            }
        };
        plan.set.observed_revision = latest;
        plan.problems(Self::DEGRADED, &problems);
        health::report(seen, stage, rendered.as_ref().map(|rendered| &rendered.hash), plan);
    }
}

fn has_seen(seen: &DeploymentSnapshot, condition: &str) -> bool {
    seen.object.condition(condition).is_some_and(|said| said.observed_generation == seen.object.metadata.generation)
}

fn latest_pod(seen: &DeploymentSnapshot) -> Option<Rendered> {
    seen.stock.content(seen.status().publication.latest_available_revision?)?.render_replica().ok()
}

fn deploy(seen: &DeploymentSnapshot, rendered: &Rendered, plan: &mut Plan) -> Stage {
    let (name, latest) = (seen.object.name(), seen.status().publication.latest_available_revision);
    let spec = wanted::spec(seen, rendered);
    let found = seen.own_deployment();
    let is_intact = found.is_some_and(|found| wanted::is_intact(seen, found, &spec));
    let was_rolling = seen.object.condition(DEPLOYMENT_PROGRESSING).is_some_and(Condition::is_true);
    // The Deployment's status may be ahead of the pods' watch, or behind it.
    let running = seen.pods.iter().filter(|pod| pod.ready && health::is_updated(pod, Some(&rendered.hash))).count();
    let is_complete = found.is_some_and(|found| found.is_complete) && running >= wanted::replicas(seen);
    let is_rolling = !is_intact || (!is_complete && (was_rolling || plan.set.stable_revision != latest));

    let copy = files_secret(name, &rendered.hash);
    if !rendered.content.document.files.is_empty() && !seen.copies.contains_key(&copy) {
        // No pod is stopped for a successor whose files are not there.
        let secret = immutable_secret(
            seen.subject(),
            &copy,
            "staticpod.dev/files",
            &rendered.hash,
            rendered.content.replica_files(),
        );
        plan.create(Kind::Secret, secret);
    } else if let Some(found) = found {
        // At rest the strategy decides nothing, and a node's coming and going is no reason to write.
        let is_outdated = !is_intact || (is_rolling && found.strategy != wanted::strategy(seen, &spec));
        if is_outdated && found.metadata.deletion_timestamp.is_none() {
            let object = wanted::object(seen, &spec);
            plan.effect(Effect::Replace { kind: Kind::Deployment, name: name.into(), object });
        }
    } else {
        plan.create(Kind::Deployment, wanted::object(seen, &spec));
    }
    if is_rolling {
        return Stage::Rolling;
    }
    if let Some(pod) = wanted::stray(seen, &spec) {
        plan.delete(Kind::Pod, &pod.name, &pod.uid);
    }
    if let Some(latest) = latest.filter(|_| plan.set.stable_revision != latest && wanted::replicas(seen) > 0) {
        plan.set.stable_revision = Some(latest);
        record(seen, RolloutOutcome::Completed, "", plan);
        plan.event("RolloutCompleted", &format!("every pod runs revision {latest}"));
    }
    Stage::Settled
}

/// Notes how the latest revision's rollout has ended, unless that is known.
fn record(seen: &DeploymentSnapshot, outcome: RolloutOutcome, cause: &str, plan: &mut Plan) {
    const LONGEST_CAUSE: usize = 200;
    let Some(revision) = seen.status().publication.latest_available_revision else { return };
    if !plan.set.history.iter().any(|known| (known.revision, known.outcome) == (revision, outcome)) {
        let record = RolloutRecord { revision, outcome, time: seen.now, message: text::clip(cause, LONGEST_CAUSE) };
        record.enter(&mut plan.set.history, |kept| seen.stock.revisions.contains_key(&kept));
    }
}

fn remove(seen: &DeploymentSnapshot, plan: &mut Plan) -> Stage {
    let name = seen.object.name();
    keep_budget(seen.subject(), name, seen.budget.as_deref(), None, plan);
    let found = seen.own_deployment().map(|found| &found.metadata);
    if let Some(uid) = found.filter(|found| found.deletion_timestamp.is_none()).and_then(|found| found.uid.as_deref()) {
        plan.delete(Kind::Deployment, name, &uid.into());
    }
    if found.is_some() || !seen.pods.is_empty() { Stage::Removing } else { Stage::Idle("Removed") }
}

impl Folded for DeploymentSnapshot {
    fn observation(status: &RevisionedDeploymentStatus) -> &Observation {
        &status.observation
    }

    fn is_reported(&self) -> bool {
        let status = self.status();
        status.workload.observed_revision == status.publication.latest_available_revision
            && has_seen(self, DEPLOYMENT_PROGRESSING)
    }

    fn is_unmanaged(&self) -> bool {
        self.object.spec.management_state == ManagementState::Unmanaged
    }

    fn stable_revision(&self) -> Option<Revision> {
        self.status().workload.stable_revision
    }
}
