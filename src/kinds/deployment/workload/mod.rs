//! deployment: keep the Deployment at the latest revision, and say how its pods are.

mod health;

use serde_json::json;

use self::health::{Course, NO_NODES};
use super::{DEPLOYMENTS, DeploymentSnapshot, REPLICAS, wanted};
use crate::api::conditions::{
    DEPLOYMENT_AVAILABLE, DEPLOYMENT_DEGRADED, DEPLOYMENT_PROGRESSING, DEPLOYMENT_UPGRADEABLE, WORKLOAD_DEGRADED,
    urgent,
};
use crate::api::{ManagementState, Replicas, RolloutOutcome, RolloutRecord, Subject};
use crate::common::disruption::keep_budget;
use crate::common::{SECRETS, Visibility, immutable_secret};
use crate::engine::{Kind, Reconciler, Snapshot, Verb};
use crate::revision::{Rendered, files_secret};
use crate::text;

type Plan<'a> = crate::engine::Plan<'a, DeploymentReconciler>;

pub(super) struct DeploymentReconciler;

impl Reconciler for DeploymentReconciler {
    const MANAGER: &'static str = "staticpod-deployment";
    const DEGRADED: &'static str = WORKLOAD_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] =
        &[DEPLOYMENT_AVAILABLE, DEPLOYMENT_PROGRESSING, DEPLOYMENT_DEGRADED, DEPLOYMENT_UPGRADEABLE];
    type Snapshot = DeploymentSnapshot;
    type Fields = Replicas;
    type Memory = ();

    fn plan(seen: &DeploymentSnapshot, (): &(), plan: &mut Plan) {
        let (object, latest) = (&*seen.object, seen.status().publication.latest_available_revision);
        // Until then the latest revision may be the last spec's, and one edit would roll the pods twice.
        let is_current = seen.status().publication.published_generation == object.metadata.generation;
        let is_unread =
            latest.and_then(|latest| seen.stored.revisions.get(&latest)).is_some_and(|s| s.content.is_none());
        if !is_current || is_unread {
            return health::availability(seen, plan);
        }
        let rendered = seen.latest_pod();
        let mut problems = Vec::new();
        let course = match (object.spec.management_state, &rendered) {
            _ if seen.visibility != Visibility::Visible => Course::Idle("NamespaceForbidden"),
            (ManagementState::Unmanaged, _) => Course::Idle("Unmanaged"),
            (ManagementState::Removed, _) => remove(seen, plan),
            _ if seen.deployment.is_some() && seen.own_deployment().is_none() => {
                let message = format!(
                    "Deployment {}/{} was not created for this RevisionedDeployment, and is left alone; choose another \
                     name, or delete it and so stop its pods",
                    object.operand_namespace(),
                    object.name()
                );
                problems.push((urgent::NAME_TAKEN, message));
                Course::Idle(urgent::NAME_TAKEN)
            }
            _ if let Err(invalid) = object.spec.node_selector.validate() => {
                problems.push((urgent::INVALID_INPUT, invalid.under("spec.nodeSelector").to_string()));
                Course::Idle(urgent::INVALID_INPUT)
            }
            (_, None) => Course::Idle("NoRevision"),
            // Following a mistyped selector would stop every pod at once.
            _ if wanted::lacks_nodes(seen) && seen.deployment.is_some() => Course::Idle(NO_NODES),
            (_, Some(rendered)) => {
                let course = deploy(seen, rendered, plan);
                let spec = json!({
                    "maxUnavailable": 1,
                    "selector": wanted::selector(seen),
                    // A broken node can always be drained.
                    "unhealthyPodEvictionPolicy": "AlwaysAllow",
                });
                problems.extend(keep_budget(object, object.name(), seen.budget.as_deref(), Some(spec), plan));
                course
            }
        };
        (plan.observed_revision, plan.reported_generation) = (latest, object.metadata.generation);
        plan.problems(Self::DEGRADED, &problems);
        health::report(seen, course, rendered.as_ref().map(|rendered| &rendered.hash), plan);
    }
}

fn deploy(seen: &DeploymentSnapshot, rendered: &Rendered, plan: &mut Plan) -> Course {
    let (name, latest) = (seen.object.name(), seen.status().publication.latest_available_revision);
    let spec = wanted::spec(seen, rendered);
    let found = seen.own_deployment();
    let is_intact = found.is_some_and(|found| wanted::is_intact(seen, found, &spec));
    let was_rolling = plan.rolling_since.is_some();
    // The Deployment's status may be ahead of the pods' watch, or behind it.
    let running = seen.pods.iter().filter(|pod| pod.ready && health::is_updated(pod, Some(&rendered.hash))).count();
    let is_complete = found.is_some_and(|found| found.is_complete) && running >= wanted::replicas(seen);
    let is_rolling = !is_intact || (!is_complete && (was_rolling || plan.stable_revision != latest));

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
        plan.create(&SECRETS, secret);
    } else if let Some(found) = found {
        // At rest the strategy decides nothing, and a node's coming and going is no reason to write.
        let is_outdated = !is_intact || (is_rolling && found.strategy != wanted::strategy(seen, &spec));
        if is_outdated && found.metadata.deletion_timestamp.is_none() {
            let object = wanted::object(seen, &spec);
            plan.send(plan.request(&DEPLOYMENTS, name, Verb::Replace(object)));
        }
    } else {
        plan.create(&DEPLOYMENTS, wanted::object(seen, &spec));
    }
    if is_rolling {
        return Course::Rolling;
    }
    if let Some(pod) = wanted::stray(seen, &spec) {
        plan.delete(&REPLICAS, &pod.name, &pod.uid);
    }
    if let Some(latest) = latest.filter(|_| plan.stable_revision != latest && wanted::replicas(seen) > 0) {
        plan.stable_revision = Some(latest);
        record(seen, RolloutOutcome::Completed, "", plan);
        plan.event("RolloutCompleted", &format!("every pod runs revision {latest}"));
    }
    Course::Settled
}

/// Notes how the latest revision's rollout has ended, unless that is known.
fn record(seen: &DeploymentSnapshot, outcome: RolloutOutcome, cause: &str, plan: &mut Plan) {
    const LONGEST_CAUSE: usize = 200;
    let Some(revision) = seen.status().publication.latest_available_revision else { return };
    if !plan.history.iter().any(|known| (known.revision, known.outcome) == (revision, outcome)) {
        let record = RolloutRecord { revision, outcome, time: seen.now, message: text::clip(cause, LONGEST_CAUSE) };
        record.enter(&mut plan.history, |kept| seen.stored.revisions.contains_key(&kept));
    }
}

fn remove(seen: &DeploymentSnapshot, plan: &mut Plan) -> Course {
    let name = seen.object.name();
    keep_budget(seen.subject(), name, seen.budget.as_deref(), None, plan);
    let found = seen.own_deployment().map(|found| &found.metadata);
    if let Some(uid) = found.filter(|found| found.deletion_timestamp.is_none()).and_then(|found| found.uid.as_deref()) {
        plan.delete(&DEPLOYMENTS, name, &uid.into());
    }
    if found.is_some() || !seen.pods.is_empty() { Course::Removing } else { Course::Idle("Removed") }
}
