//! The Deployment as it should be: where its pods go, and how many may be replaced at once.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{DeploymentSnapshot, DeploymentView, ReplicaView};
use crate::api::{ContentHash, Subject, labels};
use crate::common::{NodeView, owned_by};
use crate::engine::Snapshot;
use crate::revision::Rendered;

/// Whoever selects a control-plane node means to run there.
const CONTROL_PLANE_TAINTS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

pub(super) fn replicas(seen: &DeploymentSnapshot) -> usize {
    seen.object.spec.replicas.unwrap_or(seen.nodes.len())
}

pub(super) fn lacks_nodes(seen: &DeploymentSnapshot) -> bool {
    seen.nodes.is_empty() && seen.object.spec.replicas != Some(0)
}

pub(super) fn selector(seen: &DeploymentSnapshot) -> Value {
    json!({"matchLabels": {labels::DEPLOYMENT: seen.object.name()}})
}

/// The Deployment's spec, but for its strategy.
pub(super) fn spec(seen: &DeploymentSnapshot, rendered: &Rendered) -> Value {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let (asked, metadata) = (&seen.object.spec, &rendered.pod["metadata"]);
    let mut pod = rendered.pod["spec"].clone();
    let alone = json!({"labelSelector": selector(seen), "topologyKey": "kubernetes.io/hostname"});
    edit_list(&mut pod, &["affinity", "podAntiAffinity", REQUIRED], |terms| terms.push(alone));
    let requirements = asked.node_selector.requirements();
    if !requirements.is_empty() {
        // A node need meet only one term, so each of the template's own gets the selector.
        edit_list(&mut pod, &["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"], |terms| {
            terms.resize(terms.len().max(1), Value::Null);
            for term in terms {
                edit_list(term, &["matchExpressions"], |list| list.extend(requirements.iter().cloned()));
            }
        });
    }
    let tolerations = CONTROL_PLANE_TAINTS.map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}));
    edit_list(&mut pod, &["tolerations"], |list| list.extend(tolerations));
    json!({
        "replicas": replicas(seen),
        "selector": selector(seen),
        "minReadySeconds": asked.min_ready_seconds,
        "progressDeadlineSeconds": asked.deadline_seconds + asked.min_ready_seconds,
        "revisionHistoryLimit": asked.revision_history_limit,
        "template": {"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}, "spec": pod},
    })
}

/// Makes the list at `path` if it is not there.
fn edit_list(root: &mut Value, path: &[&str], edit: impl FnOnce(&mut Vec<Value>)) {
    let slot = path.iter().fold(root, |value, key| {
        if !value.is_object() {
            *value = json!({});
        }
        &mut value[*key]
    });
    let mut list = if let Value::Array(list) = slot.take() { list } else { Vec::new() };
    edit(&mut list);
    *slot = Value::Array(list);
}

/// With one pod to a node, a new pod has room only once an old one has gone, so there is no surge. A pod that has no
/// node to go to would use up `maxUnavailable` for ever, so each such pod adds one.
pub(super) fn strategy(seen: &DeploymentSnapshot, spec: &Value) -> Value {
    let (replicas, pod) = (replicas(seen), &spec["template"]["spec"]);
    let serves = |node: &NodeView| seen.pods.iter().any(|pod| pod.ready && pod.node.as_ref() == Some(&node.name));
    let open = seen.nodes.iter().filter(|node| takes(node, pod)).count();
    let usable = seen.nodes.iter().filter(|node| takes(node, pod) || serves(node)).count();
    let placed = replicas.min(seen.nodes.len());
    // A lone pod is worth keeping until its successor is ready, if the template leaves that one a node.
    let own = &seen.object.spec.template["spec"];
    let has_claim = own["volumes"].as_array().into_iter().flatten().any(|v| !v["persistentVolumeClaim"].is_null());
    let can_move = own["affinity"].is_null() && own["nodeSelector"].is_null() && !has_claim;
    let (surge, unavailable) = if replicas == 1 && open > 1 && can_move {
        (1, 0)
    } else {
        // Nodes that are down may come back, so the last ready pod is not given up for their sake. A broken one is.
        let is_broken = !seen.pods.is_empty() && seen.pods.iter().all(|pod| !pod.ready);
        let most = placed.saturating_sub(usize::from(!is_broken)).max(1);
        (0, replicas - placed + (1 + placed.saturating_sub(usable)).min(most))
    };
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}})
}

/// A pod to move from a node that has left the selector to one that has none. Node affinity does not stop a running
/// pod, and a replica set that shrinks takes no account of it. There is none until the last one's successor is ready.
pub(super) fn stray<'a>(seen: &'a DeploymentSnapshot, spec: &Value) -> Option<&'a ReplicaView> {
    let is_at_rest = seen.pods.len() == seen.nodes.len() && seen.pods.iter().all(|pod| pod.ready);
    if seen.object.spec.replicas.is_some() || !is_at_rest {
        return None;
    }
    let mut vacant: BTreeMap<_, _> = seen.nodes.iter().map(|node| (&node.name, node)).collect();
    let mut stray = None;
    for pod in &seen.pods {
        if pod.node.as_ref().and_then(|node| vacant.remove(node)).is_none() {
            stray = Some(&**pod);
        }
    }
    stray.filter(|_| vacant.values().any(|node| takes(node, &spec["template"]["spec"])))
}

fn takes(node: &NodeView, pod: &Value) -> bool {
    node.ready && !node.cordoned && node.taints.iter().all(|taint| tolerates(pod, taint))
}

fn tolerates(pod: &Value, taint: &k8s_openapi::api::core::v1::Taint) -> bool {
    let matches = |toleration: &Value| {
        let field = |key: &str| toleration[key].as_str().unwrap_or_default();
        ["", &taint.effect].contains(&field("effect"))
            && ["", &taint.key].contains(&field("key"))
            && (field("operator") == "Exists" || field("value") == taint.value.as_deref().unwrap_or_default())
    };
    taint.effect == "PreferNoSchedule" || pod["tolerations"].as_array().into_iter().flatten().any(matches)
}

/// The server fills defaults into a spec, so it cannot be compared with ours. But it raises the generation at every
/// change, so a Deployment is untouched while it has the generation that our last write was bound to give it.
fn seal(spec: &Value, generation: i64) -> String {
    format!("{}/{generation}", ContentHash::of(spec.to_string().as_bytes()))
}

/// Whether `found` is what was written for `spec`, by this very object.
pub(super) fn is_intact(seen: &DeploymentSnapshot, found: &DeploymentView, spec: &Value) -> bool {
    let metadata = &found.metadata;
    let written = metadata.annotations.as_ref().and_then(|annotations| annotations.get(labels::SEAL));
    written == Some(&seal(spec, metadata.generation.unwrap_or_default()))
        && found.owner.as_ref().is_some_and(|owner| owner.uid == Some(seen.object.uid()))
}

/// The whole object, since an apply would leave the fields that a hand edit has added. Others' metadata is kept.
pub(super) fn object(seen: &DeploymentSnapshot, spec: &Value) -> Value {
    let found = seen.own_deployment().map(|found| &found.metadata);
    let fresh = json!({"name": seen.object.name(), "namespace": seen.object.operand_namespace()});
    let mut metadata = found.map_or(fresh, |found| json!(found));
    let generation = found.and_then(|found| found.generation).unwrap_or_default() + 1;
    metadata["annotations"][labels::SEAL] = json!(seal(spec, generation));
    let mut object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
    object["spec"]["strategy"] = strategy(seen, spec);
    owned_by(seen.subject(), object)
}
