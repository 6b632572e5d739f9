//! The names that an `EncryptionConfiguration` has for what is stored, and the places that etcd has.

/// Stands for the group of a built-in resource that is newer than [`BUILT_IN`].
const UNKNOWN_GROUP: &str = "?";

/// etcd's keys do not have the group of a built-in resource.
const BUILT_IN: [(&str, &str); 15] = [
    (
        "",
        "configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods \
         podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services",
    ),
    ("apps", "controllerrevisions daemonsets deployments replicasets statefulsets"),
    ("autoscaling", "horizontalpodautoscalers"),
    ("batch", "cronjobs jobs"),
    ("policy", "poddisruptionbudgets"),
    (
        "admissionregistration.k8s.io",
        "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations \
         validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations",
    ),
    ("certificates.k8s.io", "certificatesigningrequests clustertrustbundles podcertificaterequests"),
    ("coordination.k8s.io", "leasecandidates leases"),
    ("discovery.k8s.io", "endpointslices"),
    ("flowcontrol.apiserver.k8s.io", "flowschemas prioritylevelconfigurations"),
    ("networking.k8s.io", "ingressclasses ingresses ipaddresses networkpolicies servicecidrs"),
    ("rbac.authorization.k8s.io", "clusterrolebindings clusterroles rolebindings roles"),
    ("resource.k8s.io", "deviceclasses devicetaintrules resourceclaims resourceclaimtemplates resourceslices"),
    ("scheduling.k8s.io", "priorityclasses"),
    (
        "storage.k8s.io",
        "csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses",
    ),
];

/// `secrets`, `deployments.apps`, `*.apps`, `*.` or `*.*`, as a plural and a group.
pub fn parts(resource: &str) -> (&str, &str) {
    resource.split_once('.').unwrap_or((resource, ""))
}

/// `resource` may be a pattern too, and then stands for all that no narrower one names.
pub fn covers(pattern: &str, resource: &str) -> bool {
    let ((plural, group), (own_plural, own_group)) = (parts(pattern), parts(resource));
    let is_named = plural == own_plural && (group == own_group || own_group == UNKNOWN_GROUP);
    is_named || (plural == "*" && (group == "*" || group == own_group))
}

/// The resource of a key that has lost its prefix, and the start that all its keys share. `None` in place of the resource
/// for the API server's own notes, which are never encrypted.
pub(super) fn of_key(key: &str) -> (Option<String>, &str) {
    let mut segments = key.split('/');
    let (first, second) = (segments.next().unwrap_or_default(), segments.next().unwrap_or_default());
    let start = |length: usize| key.get(..=length).unwrap_or(key);
    let both = start(first.len() + 1 + second.len());
    let (plural, start) = match (first, second) {
        ("masterleases" | "peerserverleases" | "ranges", _) => return (None, start(first.len())),
        (group, plural) if group.contains('.') => return (Some(format!("{plural}.{group}")), both),
        ("services", "specs") => ("services", both),
        ("services", plural) => (plural, both),
        ("minions", _) => ("nodes", start(first.len())),
        ("controllers", _) => ("replicationcontrollers", start(first.len())),
        ("ingress", _) => ("ingresses", start(first.len())),
        (plural, _) => (plural, start(first.len())),
    };
    let known = BUILT_IN.iter().find(|(_, plurals)| plurals.split(' ').any(|known| known == plural));
    match known.map_or(UNKNOWN_GROUP, |(group, _)| group) {
        "" => (Some(plural.into()), start),
        group => (Some(format!("{plural}.{group}")), start),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_give_the_names_that_a_configuration_uses() {
        for (key, resource, start, pattern) in [
            ("secrets/default/a", "secrets", "secrets/", "*."),
            ("minions/node-1", "nodes", "minions/", "nodes"),
            ("services/specs/default/a", "services", "services/specs/", "services"),
            ("services/endpoints/default/a", "endpoints", "services/endpoints/", "*.*"),
            ("deployments/default/a", "deployments.apps", "deployments/", "*.apps"),
            ("example.com/pandas/a", "pandas.example.com", "example.com/pandas/", "*.example.com"),
            ("novelties/a", "novelties.?", "novelties/", "novelties.new.k8s.io"),
        ] {
            assert_eq!(of_key(key), (Some(resource.into()), start));
            assert!(
                covers(pattern, resource) && !covers("*.batch", resource) && !covers("secrets.apps", resource),
                "{key}"
            );
        }
        assert_eq!(of_key("masterleases/10.0.0.1"), (None, "masterleases/"));
        assert!(!covers("*.", "deployments.apps") && !covers("*.apps", "*.*") && !covers("secrets", "*."));
    }
}
