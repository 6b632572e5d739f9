//! Reading what matters out of a static pod's manifest.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::container::{self, items};
use super::{Ownership, Service};
use crate::api::{ContentHash, Token, labels};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest(Value);

impl Manifest {
    /// Reads JSON or YAML. `None` if it is not a mapping.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        super::yaml::as_the_kubelet_reads(bytes).filter(Value::is_object).map(Self)
    }

    pub fn as_value(&self) -> &Value {
        &self.0
    }

    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.0["kind"] == "Pod" && self.0["metadata"]["name"] == name
    }

    /// The same for any two files that say the same.
    pub fn fingerprint(&self) -> ContentHash {
        let mut pod = self.0.clone();
        if let Some(annotations) = pod.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.remove(labels::SEAL);
        }
        pod.sort_all_objects();
        ContentHash::of(pod.to_string().as_bytes())
    }

    pub fn defines(&self, namespace: &str, name: &str) -> bool {
        let metadata = &self.0["metadata"];
        self.is_called(name)
            && metadata["namespace"].as_str().filter(|found| !found.is_empty()).unwrap_or("default") == namespace
    }

    /// `None` unless this operator wrote the manifest for `set`.
    pub fn hash(&self, set: &str) -> Option<ContentHash> {
        let metadata = &self.0["metadata"];
        ContentHash::parse(metadata["annotations"][labels::HASH].as_str()?)
            .filter(|_| metadata["labels"][labels::SET] == set)
    }

    /// By its marks alone, and so never [`Ownership::Adopted`].
    pub(crate) fn ownership(&self, set: &str) -> Ownership {
        let is_intact = || self.0["metadata"]["annotations"][labels::SEAL] == self.fingerprint().as_str();
        match self.hash(set) {
            Some(hash) if is_intact() => Ownership::Sealed(hash),
            Some(hash) => Ownership::Edited(hash),
            None => Ownership::Unmarked,
        }
    }

    /// The fingerprint of the owner's manifest that it was made from.
    pub(crate) fn base(&self) -> Option<ContentHash> {
        ContentHash::parse(self.0["metadata"]["annotations"][labels::BASE].as_str()?)
    }

    pub fn token(&self) -> Option<Token> {
        self.0["metadata"]["annotations"][labels::TOKEN].as_str().map(Token::from)
    }

    /// The file to give the kubelet. JSON, which it reads whatever the extension, has none of YAML's ambiguities.
    pub(crate) fn sealed(mut self, token: &Token) -> String {
        self.annotate(labels::TOKEN, token.as_str());
        self.annotate(labels::SEAL, self.fingerprint().as_str());
        format!("{:#}\n", self.0)
    }

    fn annotate(&mut self, key: &str, value: &str) {
        if let Some(annotations) = self.0.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.insert(key.into(), value.into());
        }
    }

    pub fn grace_period(&self) -> Duration {
        Duration::from_secs(self.0["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30))
    }

    /// All but the init containers that end before these start.
    pub fn services(&self) -> impl Iterator<Item = Service<'_>> {
        let sidecars = self.list("initContainers").filter(|container| container["restartPolicy"] == "Always");
        sidecars.chain(self.list("containers")).map(Service::of)
    }

    /// Init containers first.
    pub(crate) fn containers(&self) -> impl Iterator<Item = &Value> {
        self.list("initContainers").chain(self.list("containers"))
    }

    /// Whether the kubelet makes all of its containers in one go, with nothing to wait for in between.
    pub(crate) fn starts_at_once(&self) -> bool {
        self.list("initContainers").next().is_none()
            && !self.has_start_hook()
            && self.images().all(|(_, is_pulled_again)| !is_pulled_again)
    }

    pub(crate) fn has_start_hook(&self) -> bool {
        self.containers().any(|container| !container["lifecycle"]["postStart"].is_null())
    }

    /// Each path of the node that is mounted with no check of its type, and whether the mount is read-only. Where
    /// there is nothing, the container gets a new directory.
    pub(crate) fn unchecked_mounts(&self) -> impl Iterator<Item = (String, bool)> {
        let is_unchecked = |mount: &&Value| {
            text(&container::volume(&self.0, mount)["hostPath"]["type"]).is_empty()
                || !text(&mount["subPath"]).is_empty()
        };
        let mounts = self.containers().flat_map(|container| items(&container["volumeMounts"])).filter(is_unchecked);
        mounts.filter_map(|mount| Some((container::host_path(&self.0, mount)?, mount["readOnly"] == true)))
    }

    /// Each `hostPath`, with its type.
    pub fn host_paths(&self) -> impl Iterator<Item = (&str, &str)> {
        let sources = self.list("volumes").map(|volume| &volume["hostPath"]);
        sources.filter_map(|source| Some((source["path"].as_str()?, text(&source["type"]))))
    }

    /// The revision directories in a set's `home` that it mounts from, and so cannot start without.
    pub(crate) fn mounted_revisions(&self, home: &Path) -> impl Iterator<Item = ContentHash> {
        self.host_paths().filter_map(move |(path, _)| {
            ContentHash::parse(Path::new(path).strip_prefix(home).ok()?.iter().next()?.to_str()?)
        })
    }

    /// Where to call peers that may run this pod or `other`. Empty if one of the two cannot be reached from another
    /// node, so that only their kubelets can answer.
    pub(crate) fn peer_ports(&self, other: &Self) -> Vec<u16> {
        let each: [Vec<u16>; 2] = [self.public_ports().collect(), other.public_ports().collect()];
        if each.iter().any(Vec::is_empty) { Vec::new() } else { each.concat() }
    }

    /// The probed ports on which a peer's pod should answer at its node's address.
    pub(crate) fn public_ports(&self) -> impl Iterator<Item = u16> {
        let is_loopback = |host: &str| host == "localhost" || host == "::1" || host.starts_with("127.");
        self.services()
            .filter_map(|service| service.telling_probe().filter(|_| self.0["spec"]["hostNetwork"] == true).cloned())
            .filter(move |probe| !probe.host.as_deref().is_some_and(is_loopback))
            .filter_map(|probe| probe.port())
    }

    pub(super) fn list(&self, key: &str) -> impl Iterator<Item = &Value> + use<'_> {
        items(&self.0["spec"][key])
    }
}

impl From<Value> for Manifest {
    fn from(pod: Value) -> Self {
        Self(pod)
    }
}

/// The priority of one of the classes that every cluster has.
pub(crate) fn priority_of(class: &str) -> Option<i32> {
    match class {
        "system-node-critical" => Some(2_000_001_000),
        "system-cluster-critical" => Some(2_000_000_000),
        _ => None,
    }
}

/// Admission fills this in for other pods. Without it the kubelet would stop the pod first at shutdown.
pub(crate) fn fill_priority(spec: &mut Value) {
    if let Some(priority) = priority_of(text(&spec["priorityClassName"])).filter(|_| spec["priority"].is_null()) {
        spec["priority"] = priority.into();
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_recognised_however_its_file_was_saved() {
        let clean = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\n  namespace: ns\n";
        for saved in [
            clean.to_owned(),
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{clean}"),
            format!("# a copy\n---\n{clean}---\nkind: Other\n"),
            format!("{clean}spec: {{}}\nspec: {{}}\n"),
            clean.replace("name: web", "labels: {app: &n web}\n  name: *n"),
            "\u{feff}{\"kind\":\"Pod\",\n\t\"metadata\":{\"name\":\"web\",\"namespace\":\"ns\"}}".to_owned(),
        ] {
            assert!(Manifest::parse(saved.as_bytes()).is_some_and(|pod| pod.defines("ns", "web")), "{saved:?}");
        }
        assert!(!Manifest::parse(clean.as_bytes()).unwrap().defines("default", "web"));
        for other in [&b""[..], b"\xff\x00", b"[1]", b"a: [", "[".repeat(100_000).as_bytes()] {
            assert_eq!(Manifest::parse(other), None);
        }
    }

    #[test]
    fn readiness_outranks_liveness_which_outranks_startup() {
        let tcp = |port: Value| json!({"tcpSocket": {"port": port}});
        let pod = Manifest::from(json!({"spec": {"hostNetwork": true, "containers": [
            {"readinessProbe": tcp(json!(1)), "startupProbe": tcp(json!(2)), "livenessProbe": tcp(json!(3))},
            {"startupProbe": tcp(json!(3)), "livenessProbe": tcp(json!(2))},
            {"livenessProbe": tcp(json!("web")), "ports": [{"containerPort": 9}, {"name": "web", "containerPort": 3}]},
            {"livenessProbe": {"tcpSocket": {"host": "127.0.0.1", "port": 4}}},
        ]}}));
        assert_eq!(pod.public_ports().collect::<Vec<_>>(), [1, 2, 3]);
    }

    #[test]
    fn only_a_host_path_mounts_a_revisions_files() {
        let hash = ContentHash::of(b"content");
        let path = format!("/resources/web/{hash}/volumes/config");
        let mounted = |pod| Manifest::from(pod).mounted_revisions(Path::new("/resources/web")).collect::<Vec<_>>();
        let mounting = |path: &str| mounted(json!({"spec": {"volumes": [{"hostPath": {"path": path}}]}}));
        for ours in [&path, &format!("/resources//web/{hash}/")] {
            assert_eq!(mounting(ours), std::slice::from_ref(&hash));
        }
        assert_eq!(mounting(&format!("/resources/other/{hash}/volumes/config")), []);
        assert_eq!(mounting("/resources/web/live/certs"), []);
        assert_eq!(mounted(json!({"metadata": {"annotations": {"note": path}}})), []);
    }
}
