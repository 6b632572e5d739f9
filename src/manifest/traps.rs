//! What the API server accepts and the kubelet starts, but what fails a static pod later, or without a word.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Field, Invalid};

/// What a kubelet knows of its node with no API server. `--node-labels` may add more, but nothing shows that.
const OWN_LABELS: [&str; 5] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
];

/// The pods without which no kubelet reaches an API server. Any other can wait for one.
const BEFORE_THE_API: [&str; 3] = ["etcd", "kube-apiserver", "kube-vip"];

pub(super) struct Trap<'a> {
    /// What a pod must lose to be free of it.
    pub part: Field<'a>,
    pub fault: Invalid,
}

/// Each with a field such as `spec.nodeSelector`.
pub(crate) fn traps(pod: &Value) -> Vec<Invalid> {
    // It is never shed like the others, since the pod would lose its sandbox.
    let class = Field::root(pod).get("spec").get("runtimeClassName");
    let is_stuck = class.is_set() && BEFORE_THE_API.iter().any(|name| pod["metadata"]["name"] == *name);
    let problem = "the kubelet gets the class from the API server, which needs this pod; remove it";
    all(pod).map(|trap| trap.fault).chain(is_stuck.then(|| class.invalid(problem))).collect()
}

/// Those that nothing else in the pod could make right, so that a template or a patch can be judged by itself.
pub(crate) fn outright_traps(pod: &Value) -> Vec<Invalid> {
    outright(&Field::root(pod).get("spec")).into_iter().map(|trap| trap.fault).collect()
}

pub(super) fn all(pod: &Value) -> impl Iterator<Item = Trap<'_>> {
    let spec = Field::root(pod).get("spec");
    outright(&spec).into_iter().chain(spec.containers().flat_map(|container| unknown_ports(&container)))
}

fn outright<'a>(spec: &Field<'a>) -> Vec<Trap<'a>> {
    let needs_api = |label: &str| {
        format!(
            "a kubelet that boots with no API server does not know the label {label}, and rejects the pod; choose \
             nodes with the set's own spec.nodeSelector"
        )
    };
    let selector = spec.get("nodeSelector");
    let labels = selector.fields().filter(|(label, _)| !OWN_LABELS.contains(label));
    let mut found: Vec<Trap> =
        labels.map(|(label, part)| Trap { part, fault: selector.invalid(needs_api(label)) }).collect();

    let required = spec.get("affinity").get("nodeAffinity").get("requiredDuringSchedulingIgnoredDuringExecution");
    let tests = required.get("nodeSelectorTerms").items().flat_map(|term| term.get("matchExpressions").items());
    let tests = tests.filter(|test| !["DoesNotExist", "NotIn"].contains(&test.get("operator").text()));
    if let Some(key) = tests.map(|test| test.get("key")).find(|key| key.is_set() && !OWN_LABELS.contains(&key.text())) {
        found.push(Trap { fault: required.invalid(needs_api(key.text())), part: required });
    }
    let gates = spec.get("readinessGates");
    if gates.is_set() {
        let problem =
            "the kubelet never sees a static pod's gates open, so the pod is never ready; use a readinessProbe";
        found.push(Trap { fault: gates.invalid(problem), part: gates });
    }
    found
}

/// The kubelet looks a name up among the ports of the same container only.
fn unknown_ports<'a>(container: &Field<'a>) -> Vec<Trap<'a>> {
    let declared: BTreeSet<&str> = container.get("ports").items().map(|port| port.get("name").text()).collect();
    let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(|key| container.get(key));
    let hooks = ["postStart", "preStop"].map(|key| container.get("lifecycle").get(key));
    let trap = |part: Field<'a>| {
        let ports = ["httpGet", "tcpSocket"].map(|handler| part.get(handler).get("port"));
        let port = ports.iter().find(|port| !port.text().is_empty() && !declared.contains(port.text()))?;
        let fix = "add it to the container's ports, or give a number without quotes";
        Some(Trap { fault: port.invalid(format!("the container has no port named {}; {fix}", port.value)), part })
    };
    probes.into_iter().chain(hooks).filter(Field::is_set).filter_map(trap).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_fails_without_an_api_server_is_a_trap() {
        let affinity = |operator: &str| {
            let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "gpu", "operator": operator}]}]});
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
        };
        for (name, spec, count) in [
            ("web", affinity("Exists"), 1),
            ("web", affinity("DoesNotExist"), 0),
            ("web", json!({"runtimeClassName": "gvisor"}), 0),
            ("etcd", json!({"runtimeClassName": "gvisor"}), 1),
        ] {
            let pod = json!({"metadata": {"name": name}, "spec": spec});
            assert_eq!(traps(&pod).len(), count, "{pod}");
            assert!(all(&pod).all(|trap| !trap.fault.field.contains("runtimeClassName")), "{pod}");
        }
    }
}
