//! What a new pod asks of the kubelet that the running one does not.
//!
//! A pod that asks just that, and runs nothing, is put to the kubelet before the swap. So the kubelet itself says
//! whether it would refuse, by its own version and configuration. The node describes that pod and the controller makes
//! it, so it has no field by which a node could get at a Secret.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, ContainerPort, PodSecurityContext, SecurityContext};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::manifest::Manifest;
use crate::manifest::container::items;
use crate::manifest::quantity::amount;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trial {
    /// Absent if they are the running pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) terms: Option<Terms>,
    /// The host ports that the running pod does not hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) ports: Vec<ContainerPort>,
    /// What it requests beyond the running pod. The kubelet would evict workloads to find that for a static pod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) requests: BTreeMap<String, Quantity>,
    /// Whether it must get its images with no pull secret, as the static pod will have to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) without_secrets: bool,
}

/// The fields of a pod's spec that a node may be unable or unwilling to honour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Terms {
    pub node_selector: Option<BTreeMap<String, String>>,
    pub affinity: Option<Affinity>,
    pub host_users: Option<bool>,
    pub security_context: Option<PodSecurityContext>,
    pub containers: Vec<ContainerTerms>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ContainerTerms {
    pub name: String,
    /// Given only where the kubelet looks at the image's user.
    pub image: Option<String>,
    pub security_context: Option<SecurityContext>,
}

type Requests = BTreeMap<String, f64>;

impl Trial {
    /// `None` if there is nothing to try.
    pub fn of(new: &Manifest, running: Option<&Manifest>) -> Option<Self> {
        let (held, has) = (running.map(host_ports).unwrap_or_default(), running.map(requests).unwrap_or_default());
        let is_held = |port: &ContainerPort| {
            held.iter().any(|other| (other.host_port, &other.protocol) == (port.host_port, &port.protocol))
        };
        let more = requests(new).into_iter().filter_map(|(name, wanted)| {
            let (scale, unit) = if name == "cpu" { (1000.0, "m") } else { (1.0, "") };
            let more = ((wanted - has.get(&name).unwrap_or(&0.0)) * scale).round();
            (more > 0.0).then(|| (name, Quantity(format!("{more}{unit}"))))
        });
        let trial = Self {
            terms: Some(Terms::of(new)).filter(|terms| *terms != running.map(Terms::of).unwrap_or_default()),
            ports: host_ports(new).into_iter().filter(|port| !is_held(port)).collect(),
            requests: more.collect(),
            without_secrets: false,
        };
        (trial != Self::default()).then_some(trial)
    }

    #[must_use]
    pub fn without_secrets(self) -> Self {
        Self { without_secrets: true, ..self }
    }

    pub fn needs_room(&self) -> bool {
        !self.requests.is_empty()
    }

    /// As a status holds it.
    pub fn encode(&self) -> String {
        json!(self).to_string()
    }

    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }
}

impl Terms {
    fn of(pod: &Manifest) -> Self {
        let mut terms = Self::deserialize(&pod.as_value()["spec"]).unwrap_or_default();
        terms.security_context.take_if(|context| *context == PodSecurityContext::default());
        let pods_choice = terms.security_context.as_ref().and_then(|context| context.run_as_non_root);
        let is_particular = |mut container: ContainerTerms| {
            let choice = container.security_context.as_ref().and_then(|context| context.run_as_non_root);
            container.image.take_if(|_| choice.or(pods_choice) != Some(true));
            (container.image.is_some() || container.security_context.is_some()).then_some(container)
        };
        terms.containers =
            pod.containers().filter_map(|it| is_particular(ContainerTerms::deserialize(it).ok()?)).collect();
        terms
    }
}

/// On the host network every declared port is a host port.
fn host_ports(pod: &Manifest) -> Vec<ContainerPort> {
    let is_on_host = pod.as_value()["spec"]["hostNetwork"] == true;
    let declared = pod.containers().flat_map(|container| items(&container["ports"]));
    let mut ports = Vec::new();
    for port in declared.filter_map(|port| ContainerPort::deserialize(port).ok()) {
        let number = port.host_port.filter(|number| *number > 0).or(is_on_host.then_some(port.container_port));
        let protocol = port.protocol.filter(|protocol| protocol != "TCP");
        let port =
            number.map(|it| ContainerPort { container_port: it, host_port: number, protocol, name: None, ..port });
        ports.extend(port.filter(|port| !ports.contains(port)));
    }
    ports
}

/// A limit with no request is the request.
fn requested(resources: &Value) -> impl Iterator<Item = (String, f64)> {
    let given = ["limits", "requests"].into_iter().filter_map(|list| resources[list].as_object()).flatten();
    given.filter_map(|(name, value)| Some((name.clone(), amount(value)?))).collect::<Requests>().into_iter()
}

/// The most that the pod needs at any one time, as the kubelet counts it.
fn requests(pod: &Manifest) -> Requests {
    let spec = &pod.as_value()["spec"];
    let (mut lasting, mut peak) = (Requests::new(), Requests::new());
    let inits = items(&spec["initContainers"]).map(|container| (container, container["restartPolicy"] == "Always"));
    for (container, lasts) in inits.chain(items(&spec["containers"]).map(|container| (container, true))) {
        for (name, own) in requested(&container["resources"]) {
            let together = own + lasting.get(&name).unwrap_or(&0.0);
            if lasts {
                lasting.insert(name.clone(), together);
            }
            peak.entry(name).and_modify(|most| *most = most.max(together)).or_insert(together);
        }
    }
    for (name, whole) in requested(&spec["resources"]) {
        if !spec["resources"]["requests"][&name].is_null() || !peak.contains_key(&name) {
            peak.insert(name, whole);
        }
    }
    peak
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(new: &Value, running: &Value) -> Value {
        let pod = |spec: &Value| Manifest::from(json!({"spec": spec}));
        json!(Trial::of(&pod(new), Some(&pod(running))))
    }

    #[test]
    fn only_what_the_running_pod_lacks_is_tried() {
        let asking = |resources: Value| json!({"resources": resources});
        let running = json!({"hostNetwork": true, "containers": [
            {"image": "a:1", "ports": [{"containerPort": 80}], "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}}},
        ]});
        let with = |change: Value| {
            let mut spec = running.clone();
            crate::manifest::patch::apply(&mut spec, &change).unwrap();
            trial(&spec, &running)
        };
        let main = |change: Value| {
            let mut spec = running.clone();
            json_patch::merge(&mut spec["containers"][0], &change);
            trial(&spec, &running)
        };
        assert_eq!(main(json!({"image": "a:2", "args": ["x"]})), Value::Null);
        assert_eq!(main(asking(json!({"requests": {"cpu": 0.1, "memory": "1G"}}))), Value::Null);
        assert_eq!(main(asking(json!({"requests": {"cpu": 977}}))), json!({"requests": {"cpu": "976900m"}}));
        assert_eq!(main(asking(json!({"limits": {"cpu": 9, "a.io/b": 1}}))), json!({"requests": {"a.io/b": "1"}}));
        assert_eq!(
            main(json!({"ports": [{"containerPort": 80, "protocol": "TCP"}, {"containerPort": 81, "name": "x"}]})),
            json!({"ports": [{"containerPort": 81, "hostPort": 81}]})
        );
        let init = |policy: Value| json!({"initContainers": [{"name": "i", "restartPolicy": policy, "resources": {"requests": {"cpu": 1}}}]});
        assert_eq!(with(init(Value::Null)), json!({"requests": {"cpu": "900m"}}));
        assert_eq!(with(init(json!("Always"))), json!({"requests": {"cpu": "1000m"}}));
        assert_eq!(with(json!({"securityContext": {}})), Value::Null);
        assert_eq!(with(json!({"securityContext": {"runAsNonRoot": true}}))["terms"]["containers"][0]["image"], "a:1");
    }
}
