//! Names and metadata of the objects that a set owns.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

use crate::api::labels::{self, Role};
use crate::api::{Attempt, ContentHash, NodeName, NodeStatus, Phase, StaticPodSet, Subject, digest};
use crate::cache::{NodeView, Snapshot};
use crate::protocol::{Order, Site, Task, pod};
use crate::text;

/// Enough of a node's name to recognise it; the id makes the pod's name unique.
const NODE_PART: usize = 24;

/// What the messages of one kind may take up in all of a set's entries. The set is one object, of 1.5 MB at most.
pub const MESSAGE_BYTES: usize = 64_000;

/// A node's message, cut so that the status can be stored even if every node has one.
pub(crate) fn fit(set: &StaticPodSet, message: &str) -> String {
    text::clip(message, MESSAGE_BYTES / set.status().node_statuses.len().max(1))
}

pub fn budget_name(set: &StaticPodSet) -> String {
    format!("{}-guard", set.name())
}

/// An id that depends on nothing but `parts`.
pub(crate) fn id(parts: &[&str]) -> String {
    digest(parts.join("/").as_bytes())[..10].into()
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

/// The pod that brings a node's live volumes up to date, if they are not.
pub(crate) fn sync_pod(set: &StaticPodSet, entry: &NodeStatus) -> Option<String> {
    let serial = set.status().publication.live.as_ref()?.serial;
    let id = id(&[set.uid().as_str(), entry.membership.node_uid.as_ref()?.as_str(), &serial.to_string()]);
    (entry.installation.live_serial != Some(serial)).then(|| pod_name(set, Role::Sync, &entry.node_name, &id))
}

/// Makes `object` the subject's, so that it is collected with it. On a guard, this is also what lets
/// `kubectl drain` evict it without `--force`.
pub(crate) fn owned_by(subject: &dyn Subject, mut object: Value) -> Value {
    let kind = subject.subject_kind();
    object["metadata"]["labels"][kind.label()] = json!(subject.name());
    object["metadata"]["ownerReferences"] = json!([{
        "apiVersion": kind.resource().api_version,
        "kind": kind.as_str(),
        "name": subject.name(),
        "uid": subject.uid(),
        "controller": true,
    }]);
    object
}

pub(crate) fn owned(set: &StaticPodSet, object: Value) -> Value {
    owned_by(set, object)
}

/// An immutable Secret of the subject's. `kind` is its `type`, and `hash` that of its content.
pub(crate) fn immutable_secret(
    subject: &dyn Subject,
    name: &str,
    kind: &str,
    hash: &ContentHash,
    data: BTreeMap<String, Vec<u8>>,
) -> Value {
    let data: Map<String, Value> = data.into_iter().map(|(key, bytes)| (key, json!(ByteString(bytes)))).collect();
    let metadata = json!({"name": name, "namespace": subject.operand_namespace(), "annotations": {labels::HASH: hash}});
    owned_by(
        subject,
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "immutable": true, "data": data}),
    )
}

pub fn site(set: &StaticPodSet, node: &NodeView) -> Site {
    Site {
        set: set.name().into(),
        set_uid: set.uid(),
        namespace: set.operand_namespace().into(),
        node: node.name.clone(),
        node_ip: node.ip,
        paths: set.spec.paths.clone(),
    }
}

pub(crate) fn task_pod(seen: &Snapshot, name: &str, node: &NodeView, task: Task) -> Value {
    owned(&seen.set, json!(pod::for_order(name, &Order { site: site(&seen.set, node), task }, &seen.image)))
}

#[cfg(test)]
mod tests {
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
