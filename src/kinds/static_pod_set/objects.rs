//! Names and metadata of the objects that a set owns.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::SetSnapshot;
use crate::api::labels::Role;
use crate::api::{Attempt, FormerMember, ManagementState, NodeName, NodeStatus, Phase, StaticPodSet, Subject};
use crate::common::{NodeView, id};
use crate::kubeadm::Component;
use crate::manifest::container::items;
use crate::protocol::{HealthGate, Order, Site, Task, pod};
use crate::text;

/// Enough of a node's name to recognise it; the id makes the pod's name unique.
const NODE_PART: usize = 24;

/// What the messages of one kind may take up in all of a set's entries. The set is one object, of 1.5 MB at most.
pub const MESSAGE_BYTES: usize = 48_000;

/// A node's message, cut so that the status can be stored even if every node has one.
pub(crate) fn fit(set: &StaticPodSet, message: &str) -> String {
    text::clip(message, MESSAGE_BYTES / set.status().node_statuses.len().max(1))
}

pub fn budget_name(set: &StaticPodSet) -> String {
    format!("{}-guard", set.name())
}

/// An id that has never been recorded before: a write succeeds only once on top of each resource version.
pub(crate) fn fresh_id(set: &StaticPodSet, node: &NodeName) -> String {
    id(&[set.uid().as_str(), set.metadata.resource_version.as_deref().unwrap_or_default(), node.as_str()])
}

pub(crate) fn pod_name(set: &StaticPodSet, role: Role, node: &NodeName, id: &str) -> String {
    let host = node.as_str().split('.').next().unwrap_or_default();
    format!("{}-{}-{}-{id}", set.name(), role.as_str(), &host[..host.floor_char_boundary(NODE_PART)])
}

/// The pod that does an attempt's current step, if that step has one.
pub fn attempt_pod(set: &StaticPodSet, node: &NodeName, attempt: &Attempt) -> Option<String> {
    let role = match attempt.phase {
        Phase::Staging => Role::Stage,
        Phase::Pulling => Role::Pull,
        Phase::Committing => Role::Commit,
        Phase::Staged | Phase::Claimed | Phase::Waiting => return None,
    };
    Some(pod_name(set, role, node, &attempt.id))
}

/// The pod that takes the static pod off a node which has left, while one is at work.
pub(crate) fn removal_pod(set: &StaticPodSet, former: &FormerMember) -> Option<String> {
    let removal = former.removal.as_ref()?;
    let role = if removal.token.is_some() { Role::Commit } else { Role::Stage };
    Some(pod_name(set, role, &former.node_name, removal.id.as_ref()?))
}

/// The pod that brings a node's live volumes up to date, if they are not.
pub(crate) fn sync_pod(set: &StaticPodSet, entry: &NodeStatus) -> Option<String> {
    let serial = set.status().publication.live.as_ref()?.serial;
    let id = id(&[set.uid().as_str(), entry.membership.node_uid.as_ref()?.as_str(), &serial.to_string()]);
    (entry.installation.live_serial != Some(serial)).then(|| pod_name(set, Role::Sync, &entry.node_name, &id))
}

/// Whether a container plainly runs a member. Only its node can tell of the others.
fn is_etcd(container: &Value) -> bool {
    let mut words = items(&container["command"]).chain(items(&container["args"])).filter_map(Value::as_str);
    words.any(|word| word.contains("--listen-peer-urls"))
}

/// Whether the nodes may have something to say of etcd's members that the status lacks.
fn needs_census(set: &StaticPodSet) -> bool {
    let members = || set.status().members();
    let Some(etcd) = set.etcd() else {
        // Stage and commit pods tell it, but the last may have run under `Ignore` or an earlier release.
        return set.spec.etcd.protects()
            && set.management_state() == ManagementState::Managed
            && members().all(|entry| entry.installation.attempt.is_none())
            && members().any(|entry| entry.installation.current_hash.is_some())
            && (Component::of(set) == Some(Component::Etcd)
                || items(&set.spec.template["spec"]["containers"]).any(is_etcd));
    };
    // The gate holds a Machine of two until its member has been removed.
    etcd.voters != members().count() || etcd.outside > 0 || (etcd.voters == 2 && set.has_gate())
}

/// The pod that counts etcd's members, and its node, unless they are known to be simply one on each node.
pub(crate) fn census_pod(seen: &SetSnapshot) -> Option<(&NodeView, String)> {
    let (set, nodes) = (Some(&seen.set).filter(|set| needs_census(set))?, seen.set.status().members().count());
    let is_up = |node: &NodeView| seen.mirror_on(&node.name).is_some_and(|mirror| mirror.ready);
    let hosts = set.status().members().filter_map(|entry| seen.node_of(entry)).filter(|node| node.ready);
    let node = hosts.min_by_key(|node| (!is_up(node), node.cordoned))?;
    let known = set.etcd().map(|etcd| format!("{} {} {}", etcd.voters, etcd.outside, etcd.since));
    let order = format!("{nodes} {}", known.unwrap_or_else(|| set.metadata.generation.unwrap_or(0).to_string()));
    Some((node, pod_name(set, Role::Census, &node.name, &id(&[set.uid().as_str(), node.uid.as_str(), &order]))))
}

pub fn site(set: &StaticPodSet, node: &NodeView, pull_secrets: &[String]) -> Site {
    Site {
        set_uid: set.uid(),
        has_private_root: set.status().selection.private_root_nodes.contains(&node.name),
        ..node.site(set.name(), set.operand_namespace(), &set.spec.paths, pull_secrets)
    }
}

/// What the spec asks of a swap, apart from a way back and a rehearsal.
pub(crate) fn health_gate(seen: &SetSnapshot) -> HealthGate {
    let spec = &seen.set.spec;
    HealthGate {
        min_ready_seconds: spec.rollout.min_ready_seconds,
        deadline_seconds: spec.rollout.deadline_seconds,
        may_fall_back: false,
        may_restart_kubelet: spec.fallback.restart_kubelet,
        image: seen.image.to_string(),
        etcd: spec.etcd,
        rehearse: false,
    }
}

pub(crate) fn task_pod(seen: &SetSnapshot, name: &str, node: &NodeView, task: Task) -> Pod {
    let order = Order { site: site(&seen.set, node, &seen.pull_secrets), task };
    owned_pod(&seen.set, pod::for_order(name, &order, &seen.image), node.is_under_pressure())
}

/// On a guard, this is also what lets `kubectl drain` evict it without `--force`.
pub(crate) fn owned_pod(set: &StaticPodSet, mut pod: Pod, is_critical: bool) -> Pod {
    if is_critical {
        pod::make_critical(&mut pod);
    }
    pod.metadata.owner_references = set.as_owner().map(|owner| vec![owner]);
    pod
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_and_dotted_node_names_give_short_distinct_pod_names() {
        let set = StaticPodSet::new("web", serde_json::from_value(json!({"template": {}})).unwrap());
        let name = |node: String| {
            let node = NodeName::from(node);
            pod_name(&set, Role::Guard, &node, &fresh_id(&set, &node))
        };
        let (a, b) = (name(format!("{}.a.example", "x".repeat(63))), name(format!("{}.b.example", "x".repeat(63))));
        assert!(a != b && a.len() <= 63 && !a.contains('.'), "{a} {b}");
    }
}
