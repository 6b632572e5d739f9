//! A set under test.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use static_pod_operator::api::{NodeStatus, Revision, StaticPodSetStatus};
use testbed::{BUSYBOX_IMAGE, wait_for};

use super::{Lab, PATIENCE};

pub struct Set<'a> {
    pub lab: &'a Lab,
    pub name: &'static str,
    pub port: u16,
}

pub fn condition(status: &StaticPodSetStatus, kind: &str) -> Option<bool> {
    status.condition(kind).map(static_pod_operator::api::Condition::is_true)
}

pub fn says(status: &StaticPodSetStatus, kind: &str, words: &str) -> bool {
    status.condition(kind).is_some_and(|condition| condition.is_true() && condition.message.contains(words))
}

pub fn entry<'a>(status: &'a StaticPodSetStatus, node: &str) -> &'a NodeStatus {
    status.members().find(|entry| entry.node_name.as_str() == node).unwrap()
}

/// Mounts a path of the node, with no type, at the same path in the first container of a pod's spec.
pub fn mount(pod: &mut Value, path: &str) {
    pod["volumes"].as_array_mut().unwrap().push(json!({"name": "host", "hostPath": {"path": path}}));
    pod["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(json!({"name": "host", "mountPath": path}));
}

impl<'a> Set<'a> {
    pub fn new(lab: &'a Lab, name: &'static str, port: u16) -> Self {
        Self { lab, name, port }
    }

    /// A web server on the host network that serves a ConfigMap of the set's name. `adjust` may change its spec.
    pub fn web(lab: &'a Lab, name: &'static str, port: u16, adjust: impl FnOnce(&mut Value)) -> Self {
        let set = Self::new(lab, name, port);
        set.serve("one");
        let mut spec = json!({
            "template": {"spec": {
                "hostNetwork": true,
                "terminationGracePeriodSeconds": 1,
                "containers": [{
                    "name": "web",
                    "image": BUSYBOX_IMAGE,
                    "command": ["httpd", "-f", "-h", "/www", "-p", port.to_string()],
                    "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "timeoutSeconds": 5},
                    "volumeMounts": [{"name": "www", "mountPath": "/www"}],
                }],
                "volumes": [{"name": "www", "configMap": {"name": name}}],
            }},
            "rollout": {"minReadySeconds": 1},
        });
        adjust(&mut spec);
        set.apply(&spec);
        set
    }

    pub fn apply(&self, spec: &Value) {
        let object = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": {"name": self.name}, "spec": spec});
        self.lab.apply(&object.to_string()).unwrap();
    }

    /// Edits the ConfigMap.
    pub fn serve(&self, page: &str) {
        let metadata = json!({"name": self.name, "namespace": "kube-system"});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"index.html": page}});
        self.lab.apply(&map.to_string()).unwrap();
    }

    /// Merges `spec` into the set's.
    pub fn patch(&self, spec: &Value) {
        self.lab
            .kubectl(["patch", "sps", self.name, "--type=merge", "-p", &json!({"spec": spec}).to_string()])
            .unwrap();
    }

    /// Sets a field of the first container.
    pub fn edit(&self, field: &str, value: &Value) {
        let patch = json!([{"op": "add", "path": format!("/spec/template/spec/containers/0/{field}"), "value": value}]);
        self.lab.kubectl(["patch", "sps", self.name, "--type=json", "-p", &patch.to_string()]).unwrap();
    }

    /// Waits for a status that is of the current spec.
    pub fn until(&self, what: &str, holds: impl Fn(&StaticPodSetStatus) -> bool) -> StaticPodSetStatus {
        let mut last = Value::Null;
        let found = wait_for(what, PATIENCE, || {
            last = self.lab.poll("staticpodsets", self.name)?;
            let status: Option<StaticPodSetStatus> = serde_json::from_value(last["status"].clone()).unwrap();
            let generation = last["metadata"]["generation"].as_i64();
            Ok(status.filter(|status| status.observation.observed_generation == generation && holds(status)))
        });
        found.unwrap_or_else(|error| panic!("{}: {error}\n{:#}\n{}", self.name, last["status"], self.lab.diagnosis()))
    }

    /// Waits until every node runs `revision`, and every guard is Ready.
    pub fn settled(&self, revision: i32) -> StaticPodSetStatus {
        self.until(&format!("revision {revision} everywhere"), |status| {
            let is_alone = status.members().count() == 1;
            let is_done = |entry: &NodeStatus| {
                entry.installation.current_revision == Some(Revision(revision))
                    && (is_alone || entry.guarding.guard.as_ref().is_some_and(|guard| guard.ready == Some(true)))
            };
            status.members().all(is_done)
                && ["Available", "Progressing", "Degraded"].map(|kind| condition(status, kind))
                    == [Some(true), Some(false), Some(false)]
        })
    }

    /// Waits for a failed verdict on `revision`, and returns that node's entry.
    pub fn halted(&self, revision: i32) -> NodeStatus {
        let revision = Some(Revision(revision));
        let status = self.until("a halt", |status| {
            status.progress.halted_revision == revision && says(status, "Degraded", "is halted")
        });
        status.members().find(|entry| entry.installation.last_failed_revision == revision).unwrap().clone()
    }

    pub fn page(&self, node: &str) -> Option<String> {
        let address = (self.lab.node_ip(node).unwrap(), self.port);
        self.lab.http_get(address, "/index.html", Duration::from_secs(5)).ok().map(|response| response.body)
    }

    pub fn pages(&self) -> Vec<String> {
        self.lab.node_names().iter().map(|node| self.page(node).unwrap_or_default()).collect()
    }

    /// The ids of the static pod's containers and sandboxes, from the node's runtime. A restart adds one.
    pub fn containers_on(&self, node: &str) -> BTreeSet<String> {
        let filter = format!("labels.\"io.kubernetes.pod.name\"=={}-{node}", self.name);
        let listed = testbed::run(self.lab.node_command(node, "ctr").unwrap().args([
            "-n",
            "k8s.io",
            "containers",
            "list",
            "-q",
            &filter,
        ]));
        listed.unwrap().lines().map(String::from).collect()
    }

    pub fn containers(&self) -> BTreeSet<String> {
        self.lab.node_names().iter().flat_map(|node| self.containers_on(node)).collect()
    }

    #[track_caller]
    pub fn assert_not_restarted(&self, before: &BTreeSet<String>) {
        let now = self.containers();
        assert!(!now.is_empty() && now.is_subset(before), "{} restarted: {before:?} became {now:?}", self.name);
    }

    /// The names of the set's objects of one kind, with a further label if given.
    pub fn objects(&self, kind: &str, label: &str) -> Vec<String> {
        let listed =
            self.lab.run(&format!("-n kube-system get {kind} -o name -l staticpod.dev/set={}{label}", self.name));
        listed.lines().map(String::from).collect()
    }

    /// Takes the pods off the nodes, which other tests still need.
    pub fn remove(&self) {
        self.patch(&json!({"managementState": "Removed", "rollout": {"maxUnavailable": "100%"}}));
        self.until("its removal", |status| status.members().all(|entry| entry.installation.removed));
        self.lab.run(&format!("delete sps {}", self.name));
    }
}
