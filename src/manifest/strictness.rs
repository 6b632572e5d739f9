//! What the API server takes and a kubelet does not, in a file.
//!
//! Up to 1.34 it checks a file by the rules from before each was relaxed, whatever its feature gates say. It then drops
//! the file with no event, and stops the pod that the file had before. The API server is no help in finding that out: it
//! silently removes the fields that it has switched off.

use serde_json::Value;

use super::{Field, Invalid};

/// The last minor version of Kubernetes 1 that is known to be like that.
pub(crate) const LAST_STRICT_KUBELET: u32 = 34;

pub(crate) fn too_new_for_a_file(pod: &Value) -> Vec<Invalid> {
    let (spec, mut found) = (Field::root(pod).get("spec"), Vec::new());
    let mut refuse = |field: &Field, fix: &str| {
        found.push(
            field.invalid(format!("a kubelet up to 1.{LAST_STRICT_KUBELET} refuses this in a static pod; {fix}")),
        );
    };
    for container in spec.containers() {
        let (policy, lifecycle) = (container.get("restartPolicy"), container.get("lifecycle"));
        if policy.is_set() && !(policy.text() == "Always" && container.name.starts_with("spec.init")) {
            refuse(&policy, "remove it, and run one-off work as an init container");
        }
        if lifecycle.get("stopSignal").is_set() && !spec.get("os").is_set() {
            refuse(&lifecycle.get("stopSignal"), "remove it, or set spec.os.name");
        }
        let sleeps = ["postStart", "preStop"].map(|hook| lifecycle.get(hook).get("sleep"));
        for sleep in sleeps.iter().filter(|sleep| sleep.value.is_object() && sleep.value["seconds"].as_u64() < Some(1))
        {
            refuse(sleep, "sleep for a second or more");
        }
        let names = container.get("env").items().map(|variable| variable.get("name"));
        for name in names.filter(|name| !is_plain_variable(name.text())) {
            refuse(&name, "use only letters, digits, _, - and ., and no digit first");
        }
    }
    let searches = spec.get("dnsConfig").get("searches").items();
    for domain in searches.filter(|domain| domain.text() == "." || domain.text().contains('_')) {
        refuse(&domain, "give a domain name with no _");
    }
    found
}

fn is_plain_variable(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}
