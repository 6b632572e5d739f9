//! guard: an evictable pod that stands for each static pod, and the PodDisruptionBudget over them.

mod drift;

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::budget::is_guarded;
use super::objects::{budget_name, fit, fresh_id, pod_name, site, task_pod};
use super::{PODS, PerNode, PodView, SetSnapshot, checks};
use crate::api::conditions::{DRIFT_DEGRADED, GUARD_CONTROLLER_DEGRADED};
use crate::api::labels::{self, Role};
use crate::api::{ContentHash, GuardRecord, Guarding, ManagementState, NodeName, NodeStatus};
use crate::common::disruption::keep_budget;
use crate::common::{NodeView, Visibility};
use crate::engine::{Plan, Reconciler};
use crate::protocol::{Order, Task};

/// A kubelet that rejects every guard must not be sent a new one at once, for ever.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);

/// A new guard is soon Ready. Until this long has passed, it is not worth a write to say that it is not.
const FIRST_PROBE: Duration = Duration::from_secs(5);

pub(crate) struct GuardReconciler;

impl Reconciler for GuardReconciler {
    const MANAGER: &'static str = "staticpod-guard";
    const DEGRADED: &'static str = GUARD_CONTROLLER_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[DRIFT_DEGRADED];
    type Snapshot = SetSnapshot;
    type Fields = PerNode<(), Guarding>;
    type Memory = ();

    fn plan(seen: &SetSnapshot, (): &(), plan: &mut Plan<Self>) {
        let mut problems = Vec::new();
        if seen.visibility == Visibility::Visible && seen.set.management_state() != ManagementState::Unmanaged {
            problems.extend(budget(seen, plan));
            guards(seen, plan, &mut problems);
        } else {
            plan.nodes.values_mut().for_each(|fields| fields.guard_failure = None);
        }
        plan.problems(Self::DEGRADED, &problems);
        drift::condition(seen, plan);
    }
}

fn guards(seen: &SetSnapshot, plan: &mut Plan<GuardReconciler>, problems: &mut Vec<(&str, String)>) {
    let status = seen.set.status();
    let is_guarded = is_guarded(&seen.set);
    let recorded = |entry: &NodeStatus| seen.pods.get(&entry.guarding.guard.as_ref()?.name).map(AsRef::as_ref);
    // Replacing a guard lowers the budget's count for a moment, so it is done one at a time, at rest.
    let mut may_upgrade = status
        .members()
        .all(|entry| recorded(entry).is_some_and(|pod: &PodView| pod.ready) && entry.installation.attempt.is_none());
    let mut kept = BTreeSet::new();
    let occupied: BTreeSet<&NodeName> = seen.pods_with(Role::Guard).map(|pod| &pod.node).collect();

    for entry in status.members() {
        // Whether the Node is gone or only missing from this cache is for node-status to find out.
        if seen.node_of(entry).is_none() {
            kept.extend(recorded(entry).map(|pod| pod.name.clone()).into_iter().chain(entry.guarding.audit.clone()));
            continue;
        }
        let node = seen.node_of(entry).filter(|_| is_guarded && !entry.installation.is_swapping());
        let has_pod = entry.installation.on_disk().desired_hash.is_some();
        let home = node
            .filter(|node| has_pod && !node.cordoned && !entry.installation.is_claimed() && !entry.departure.leaving);
        let mut record = entry.guarding.guard.clone();
        let mut drift = drift::recorded(entry).cloned();
        let audit = if is_guarded { None } else { drift::audit(seen, entry, &mut drift, plan) };
        kept.extend(audit.clone());
        // A guard that fails is replaced. Were that forgotten meanwhile, Degraded's inertia would start anew each time.
        let mut failure = entry.guarding.guard_failure.clone().filter(|_| home.is_some());
        match (&mut record, recorded(entry)) {
            // It will never count again, however long it takes to go.
            (Some(_), Some(pod)) if pod.terminating => record = None,
            (Some(record), Some(pod)) => {
                let has_reported = node.is_some() && drift::absorb(seen, pod, &mut drift, plan);
                let is_outdated = home.is_some_and(|node| {
                    pod.hash != Some(resident_hash(seen, node, Task::Guard(drift::order(seen, entry, drift.as_ref()))))
                });
                // One that still knows of a drift which the installer has dealt with would never report it again.
                let is_misinformed = drift.is_none() && entry.guarding.drift.is_some();
                // A cordoned node would get no other, and its drain must still ask the budget.
                let is_spent = pod.ending.is_some() || home.is_some_and(|node| pod.predates_boot(node));
                let is_replaced = has_reported
                    || is_misinformed
                    || (is_spent && plan.is_due(pod.created + SHORTEST_LIFE))
                    || (is_outdated && (!pod.ready || std::mem::take(&mut may_upgrade)));
                if node.is_some() && !is_replaced {
                    kept.insert(pod.name.clone());
                }
                let is_starting = record.ready.is_none() && home.is_some() && !pod.ready && !is_replaced;
                if !is_starting || plan.is_due(pod.created + FIRST_PROBE) {
                    record.ready = Some(pod.ready && node.is_some() && !is_replaced);
                }
                let trouble = pod.trouble.as_ref().or(pod
                    .ending
                    .as_ref()
                    .filter(|_| !has_reported)
                    .map(|ending| &ending.message));
                failure = trouble
                    .map(|trouble| fit(&seen.set, trouble))
                    .or(failure.filter(|_| !pod.ready && !has_reported && !plan.is_due(pod.created + SHORTEST_LIFE)));
            }
            // Recorded and never seen: it is created below, under the same name.
            (Some(GuardRecord { ready: None, .. }), None) if home.is_some() => {}
            (Some(gone), None) => {
                plan.confirm(checks::pod_gone(seen, &gone.name));
                record = None;
            }
            (None, _) => {}
        }
        let line = |failure| format!("{}: its guard is not running: {failure}", entry.node_name);
        problems.extend(failure.as_ref().map(|failure| ("GuardNotRunning", line(failure))));
        if let Some(node) = home.filter(|node| !occupied.contains(&node.name)) {
            // Never the old name: the budget remembers an evicted pod for two minutes.
            let name = || pod_name(&seen.set, Role::Guard, &node.name, &fresh_id(&seen.set, &node.name));
            let record = record.get_or_insert_with(|| GuardRecord { name: name(), ready: None });
            plan.create(
                &PODS,
                resident_pod(seen, &record.name, node, Task::Guard(drift::order(seen, entry, drift.as_ref()))),
            );
        }
        plan.nodes.insert(entry.node_name.clone(), Guarding { guard: record, guard_failure: failure, audit, drift });
    }
    for pod in seen
        .pods_with(Role::Guard)
        .chain(seen.pods_with(Role::Audit))
        .filter(|pod| !pod.terminating && !kept.contains(&pod.name))
    {
        plan.delete(&PODS, &pod.name, &pod.uid);
    }
}

/// A guard or audit pod.
fn resident_pod(seen: &SetSnapshot, name: &str, node: &NodeView, task: Task) -> Pod {
    let boot = matches!(task, Task::Guard(_)).then(|| (labels::BOOT.into(), node.boot_id.clone()));
    let hash = (labels::HASH.into(), resident_hash(seen, node, task.clone()).to_string());
    let mut pod = task_pod(seen, name, node, task);
    pod.metadata.annotations = Some(boot.into_iter().chain([hash]).collect());
    pod
}

/// Of all that such a pod is made from, so that one with an old order, or of another release, is told apart.
fn resident_hash(seen: &SetSnapshot, node: &NodeView, task: Task) -> ContentHash {
    let order = Order { site: site(&seen.set, node), task }.encode();
    ContentHash::of(format!("{} {} {order}", env!("CARGO_PKG_VERSION"), seen.image).as_bytes())
}

fn budget(seen: &SetSnapshot, plan: &mut Plan<GuardReconciler>) -> Option<(&'static str, String)> {
    let (set, name) = (&seen.set, budget_name(&seen.set));
    let spec = json!({
        // A percentage or maxUnavailable would need the owner to have a scale subresource.
        "minAvailable": set.floor(set.status().members().count()),
        "selector": {"matchLabels": {labels::SET: set.name(), labels::ROLE: Role::Guard.as_str()}},
        // A broken node can always be drained.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    keep_budget(&**set, &name, seen.budget.as_deref(), is_guarded(set).then_some(spec), plan)
}
