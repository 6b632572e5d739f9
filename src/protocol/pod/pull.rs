//! The pod by which the kubelet pulls a revision's images, and judges its trial.

use k8s_openapi::api::core::v1::{Container, LocalObjectReference, Pod, PodSpec};

use super::{add_idlers, idler, pod, spec};
use crate::api::labels::Role;
use crate::protocol::{Site, Trial};

/// A pod that makes the kubelet pull `images` (those marked even if present), and judge the `trial`.
pub fn for_pull(name: &str, site: &Site, images: &[(&str, bool)], trial: Option<Trial>, image: &str) -> Pod {
    let pulls = images.iter().enumerate().map(|(index, (wanted, always))| Container {
        image_pull_policy: Some(if *always { "Always" } else { "IfNotPresent" }.into()),
        ..idler(index, wanted)
    });
    let mut spec = spec(site, Vec::new(), Vec::new());
    let without_secrets = trial.as_ref().is_some_and(|trial| trial.without_secrets);
    let tried = trial.map(|trial| put_on_trial(&mut spec, trial, images.len(), image)).unwrap_or_default();
    add_idlers(&mut spec, pulls.chain(tried), image);
    if without_secrets {
        drop_secrets(&mut spec, site, images.len(), image);
    }
    pod(name, site, Role::Pull, spec)
}

/// Gives `spec` the trial's terms, and returns the containers that go with them.
fn put_on_trial(spec: &mut PodSpec, trial: Trial, index: usize, image: &str) -> Vec<Container> {
    let (terms, mut asker) = (trial.terms.unwrap_or_default(), idler(index, image));
    let resources = asker.resources.get_or_insert_default();
    // Only these can be requested without an equal limit.
    let is_exact = |name: &String| !["cpu", "memory", "ephemeral-storage"].contains(&name.as_str());
    resources.limits = Some(trial.requests.clone().into_iter().filter(|(name, _)| is_exact(name)).collect());
    resources.requests.get_or_insert_default().extend(trial.requests);
    asker.ports = Some(trial.ports);
    // Neither is allowed on the host network.
    let mut sysctls = terms.security_context.iter().flat_map(|context| context.sysctls.iter().flatten());
    spec.host_network = Some(terms.host_users != Some(false) && !sysctls.any(|it| it.name.starts_with("net")));
    (spec.node_selector, spec.affinity) = (terms.node_selector, terms.affinity);
    (spec.host_users, spec.security_context) = (terms.host_users, terms.security_context);
    let own = terms.containers.into_iter().map(|container| Container {
        name: container.name,
        security_context: container.security_context,
        ..idler(0, container.image.as_deref().unwrap_or(image))
    });
    own.chain([asker]).collect()
}

/// Leaves the pod only the node's own credentials, which are all that a static pod gets. Its first `pulls` containers
/// are there for their images.
fn drop_secrets(spec: &mut PodSpec, site: &Site, pulls: usize, own_image: &str) {
    // Admission gives an empty list the service account's. The kubelet passes over an entry with no name.
    spec.image_pull_secrets = Some(vec![LocalObjectReference::default()]);
    if site.pull_secrets.is_empty() {
        return;
    }
    // So there is no getting the operator's image. With no program the containers fail, but only once they are made.
    spec.init_containers = None;
    let wanted = spec.containers.first().and_then(|container| container.image.clone());
    for container in
        spec.containers.iter_mut().skip(pulls).filter(|container| container.image.as_deref() == Some(own_image))
    {
        container.image.clone_from(&wanted);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::site;
    use super::*;

    #[test]
    fn a_static_pods_images_are_tried_with_no_secret_and_no_image_that_needs_one() {
        let private = Site { pull_secrets: vec!["key".into()], ..site() };
        let spec = |site: &Site, without_secrets: bool| {
            let trial = Trial { without_secrets, ..Trial::default() };
            json!(for_pull("name", site, &[("a:1", false)], Some(trial), "operator:1").spec)
        };
        let seen = [(&site(), false), (&site(), true), (&private, false), (&private, true)].map(|(site, is_bare)| {
            let spec = spec(site, is_bare);
            json!([spec["imagePullSecrets"][0]["name"], spec.to_string().contains("operator:1")])
        });
        assert_eq!(json!(seen), json!([[null, true], ["", true], ["key", true], ["", false]]));
    }

    #[test]
    fn a_pull_gives_the_users_images_nothing_of_the_node() {
        let pod = json!(for_pull("name", &site(), &[("a:1", false), ("b", true)], None, "operator:1"));
        assert_eq!(pod["spec"]["volumes"], json!([{"name": "program", "emptyDir": {"medium": "Memory"}}]));
        for (index, (image, policy)) in [("a:1", "IfNotPresent"), ("b", "Always")].into_iter().enumerate() {
            let container = &pod["spec"]["containers"][index];
            assert_eq!([&container["image"], &container["imagePullPolicy"]], [image, policy]);
            assert_eq!(container["securityContext"]["runAsUser"], 65532);
            assert_eq!(container["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
        }
    }
}
