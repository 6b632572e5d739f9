//! The operator's own image, which its pods on the nodes run too.

use k8s_openapi::api::core::v1::PodSpec;

#[derive(Clone, Debug, PartialEq)]
pub struct OperatorImage {
    pub name: String,
    /// Each operand namespace has Secrets of the same names.
    pub pull_secrets: Vec<String>,
}

impl OperatorImage {
    /// One that takes no pull secret.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), pull_secrets: Vec::new() }
    }

    /// That of the controller's pod.
    pub fn of(pod: &PodSpec) -> Self {
        // A webhook may have put a sidecar first.
        let own = pod.containers.iter().min_by_key(|container| container.name != "operator");
        // OpenShift gives every pod one for its internal registry, under another name in each namespace.
        let secrets = pod.image_pull_secrets.iter().flatten().filter(|secret| !secret.name.contains("-dockercfg-"));
        Self {
            name: own.and_then(|container| container.image.clone()).unwrap_or_default(),
            pull_secrets: secrets.map(|secret| secret.name.clone()).filter(|name| !name.is_empty()).collect(),
        }
    }
}
