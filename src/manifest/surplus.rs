//! What a manifest that runs may hold, and a set cannot.
//!
//! `adopt` leaves these things out of the template, and a node overlooks the same ones when it takes the file over.

use serde_json::{Value, json};

use super::field::remove;
use super::typed::{fill_blanks, known_part, unknown_fields};
use super::{Field, Invalid, priority_of, traps};

const NO_ACCOUNT: &str = "a static pod cannot use a service account";
const FOR_EVER: &str = "a set's pod runs for ever";
const REFUSED: [(&str, &str); 5] = [
    ("serviceAccountName", NO_ACCOUNT),
    ("serviceAccount", NO_ACCOUNT),
    ("imagePullSecrets", "a static pod cannot use pull secrets"),
    ("activeDeadlineSeconds", FOR_EVER),
    ("restartPolicy", FOR_EVER),
];

/// Drops what the kubelet ignores or overwrites in any version, and what a set refuses. Returns the latter, with reasons.
pub(crate) fn shed(pod: &mut Value) -> Vec<Invalid> {
    fill_blanks(pod);
    drop_ignored(pod);
    let spec = Field::root(pod).get("spec");
    let refused = REFUSED.iter().map(|(key, reason)| (spec.get(key), reason));
    let refused =
        refused.filter(|(field, _)| field.is_set() && (field.name != "spec.restartPolicy" || field.text() != "Always"));
    let mut found: Vec<_> = refused.map(|(field, reason)| (field.invalid(*reason), field.pointer)).collect();
    found.extend(traps::all(pod).map(|trap| (trap.fault, trap.part.pointer)));
    for (_, pointer) in &found {
        // A template should not be left with an `affinity` that says nothing.
        let mut emptied = remove(pod, pointer);
        while let Some(parent) = emptied.filter(|parent| *parent != "/spec") {
            emptied = remove(pod, parent);
        }
    }
    found.into_iter().map(|(reason, _)| reason).collect()
}

fn drop_ignored(pod: &mut Value) {
    let mut keep = |pointer: &str, is_kept: &dyn Fn(&str) -> bool| {
        if let Some(fields) = pod.pointer_mut(pointer).and_then(Value::as_object_mut) {
            fields.retain(|key, _| is_kept(key));
        }
    };
    keep("", &|key| ["apiVersion", "kind", "metadata", "spec"].contains(&key));
    keep("/metadata", &|key| ["name", "namespace", "labels", "annotations"].contains(&key));
    for map in ["/metadata/labels", "/metadata/annotations"] {
        keep(map, &|key| !key.starts_with("kubernetes.io/config."));
    }
    keep("/spec", &|key| !["nodeName", "automountServiceAccountToken"].contains(&key));
}

/// Drops what a kubelet runs with but an API server may refuse, unless `witness`, a pod that one has accepted, has it
/// too. Returns what has changed, with reasons.
pub(crate) fn shed_unproven(pod: &mut Value, witness: &Value) -> Vec<Invalid> {
    let spec = Field::root(pod).get("spec");
    let known = known_part(&json!({"spec": spec.value}));
    let unknown = known.map(|known| unknown_fields(&spec, &known["spec"])).unwrap_or_default();
    let reason = "it is not a field of Kubernetes 1.34; put it back if your cluster is newer and knows it";
    let mut doubted: Vec<(Field, &str)> = unknown.into_iter().map(|field| (field, reason)).collect();

    let (class, priority) = (spec.get("priorityClassName"), spec.get("priority"));
    let is_its = |class: &&str| priority_of(class).is_some_and(|its| *priority.value == its);
    let system_class = ["system-node-critical", "system-cluster-critical"].into_iter().find(is_its);
    let missing_class = system_class.filter(|wanted| *wanted != class.text());
    if missing_class.is_none() && class.is_set() && priority_of(class.text()).is_none() {
        doubted.push((class.clone(), "the kubelet ignores it; put it back if your cluster has that class"));
    }
    doubted.retain(|(field, _)| witness.pointer(&field.pointer).is_none_or(Value::is_null));
    if priority.is_set() && system_class.is_none() && witness["spec"]["priority"] != *priority.value {
        doubted.push((priority, "the API server refuses a priority that is not that of the pod's class"));
    }
    let (pointers, mut changes): (Vec<String>, Vec<Invalid>) = doubted
        .into_iter()
        .map(|(field, reason)| (field.pointer.clone(), field.invalid(format!("left out: {reason}"))))
        .unzip();
    if let Some(wanted) = missing_class {
        changes.push(class.invalid(format!("set to {wanted}, as the API server requires for this priority")));
        pod["spec"]["priorityClassName"] = json!(wanted);
    }
    for pointer in &pointers {
        remove(pod, pointer);
    }
    changes
}

/// Someone else's manifest as `adopt` would have put it, had it printed `ours`.
pub(crate) fn as_adopted(theirs: &Value, ours: &Value) -> Value {
    let mut pod = theirs.clone();
    shed(&mut pod);
    shed_unproven(&mut pod, ours);
    pod
}
