//! Keeping what the status says of etcd current: from each node's reports, and between rollouts from a census.

use std::time::Duration;

use super::{Member, Plan};
use crate::api::{EtcdStatus, ManagementState};
use crate::kinds::static_pod_set::objects::{census_pod, task_pod};
use crate::kinds::static_pod_set::{PODS, SetSnapshot};
use crate::protocol::{Census, EtcdReport, Headcount, Report, Task};

const RETRY: Duration = Duration::from_secs(15);
const CENSUS_PATIENCE: Duration = Duration::from_mins(2);

pub(super) fn hear(member: &mut Member, report: &EtcdReport, plan: &mut Plan) {
    member.leads_etcd = report.leads;
    member.installation.etcd_snapshot.clone_from(&report.snapshot);
    if let Some(headcount) = report.headcount {
        count(member.seen, headcount, plan);
    }
    if let Some(etcd) = &mut plan.set.etcd {
        etcd.leader.take_if(|leader| leader == member.name());
        etcd.leader = report.leads.then(|| member.name().clone()).or(etcd.leader.take());
    }
}

fn count(seen: &SetSnapshot, headcount: Headcount, plan: &mut Plan) {
    let (voters, outside) = (headcount.voters, headcount.outside(seen.set.status().members().count()));
    if plan.set.etcd.as_ref().is_none_or(|known| (known.voters, known.outside) != (voters, outside)) {
        let leader = plan.set.etcd.take().and_then(|known| known.leader);
        plan.set.etcd = Some(EtcdStatus { voters, outside, since: seen.now, leader });
    }
}

/// Members come and go with no event in Kubernetes. While they are not as many as the nodes, one node keeps counting.
pub(super) fn census(seen: &SetSnapshot, plan: &mut Plan) {
    if !seen.set.spec.etcd.protects() || seen.set.management_state() == ManagementState::Removed {
        plan.set.etcd = None;
    }
    let Some((node, name)) = census_pod(seen) else { return };
    let Some(pod) = seen.pods.get(&name) else {
        let (voters, outside) = seen.set.etcd().map_or((0, 0), |known| (known.voters, known.outside));
        let order = Census { nodes: seen.set.status().members().count(), voters, outside };
        return plan.create(&PODS, task_pod(seen, &name, node, Task::Census(order)));
    };
    let is_spent = match pod.ending.as_ref().map(|ending| Report::decode(&ending.message).ok()?.etcd?.headcount) {
        Some(Some(headcount)) => return count(seen, headcount, plan),
        Some(None) => plan.is_due(pod.created + RETRY),
        None => pod.never_starts(plan),
    };
    if is_spent && !pod.terminating {
        plan.delete(&PODS, &pod.name, &pod.uid);
    }
}

/// Says so, if the first count of the members does not come.
pub(super) fn silence(seen: &SetSnapshot, plan: &mut Plan) -> Option<(&'static str, String)> {
    let (node, name) = census_pod(seen).filter(|_| seen.set.etcd().is_none())?;
    let message = format!(
        "{}: etcd does not say who its members are, so drains do not keep its quorum; if it runs, set spec.etcd: Ignore \
         and spec.rollout.minAvailable",
        node.name
    );
    plan.is_due(seen.pods.get(&name)?.created + CENSUS_PATIENCE).then_some(("EtcdUnreachable", message))
}
