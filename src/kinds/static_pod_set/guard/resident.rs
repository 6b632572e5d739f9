//! The pods that stay on a node: guards and audit pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::Plan;
use crate::api::ContentHash;
use crate::api::labels::{self, Role};
use crate::common::NodeView;
use crate::kinds::static_pod_set::objects::{fresh_id, pod_name, site, task_pod};
use crate::kinds::static_pod_set::{PodView, SetSnapshot};
use crate::protocol::{Order, Task};

/// A kubelet that rejects every such pod must not be sent a new one at once, for ever.
pub(super) const SHORTEST_LIFE: Duration = Duration::from_secs(10);

/// Without it, cluster-autoscaler keeps any node that has such a pod. Its eviction is still subject to the budget.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Never an old one: the budget remembers an evicted pod for two minutes.
pub(super) fn fresh_name(seen: &SetSnapshot, role: Role, node: &NodeView) -> String {
    pod_name(&seen.set, role, &node.name, &fresh_id(&seen.set, &node.name))
}

pub(super) fn pod(seen: &SetSnapshot, name: &str, node: &NodeView, task: Task) -> Pod {
    let boot = matches!(task, Task::Guard {}).then(|| (labels::BOOT.into(), node.boot_id.clone()));
    let hash = (labels::HASH.into(), hash(seen, node, task.clone()).to_string());
    let mut pod = task_pod(seen, name, node, task);
    pod.metadata.annotations = Some(boot.into_iter().chain([hash, (SAFE_TO_EVICT.into(), "true".into())]).collect());
    pod
}

/// Whether it has an old order, or is of another release.
pub(super) fn is_outdated(seen: &SetSnapshot, pod: &PodView, node: &NodeView, task: Task) -> bool {
    pod.hash != Some(hash(seen, node, task))
}

/// Whether it has ended, and the next may be tried.
pub(super) fn is_spent(pod: &PodView, plan: &mut Plan) -> bool {
    pod.ending.is_some() && plan.is_due(pod.created + SHORTEST_LIFE)
}

/// Of all that such a pod is made from.
fn hash(seen: &SetSnapshot, node: &NodeView, task: Task) -> ContentHash {
    let order = Order { site: site(&seen.set, node, &seen.pull_secrets), task }.encode();
    ContentHash::of(format!("{} {} {order}", env!("CARGO_PKG_VERSION"), seen.image).as_bytes())
}
