//! Keeping a drain waiting through everything that passes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::lab::{MANIFESTS, Set, entry};

/// A `kubectl drain` that the budget refuses.
struct WaitingDrain<'a> {
    set: &'a Set<'a>,
    node: &'a str,
    guard: String,
    kubectl: Child,
}

impl Drop for WaitingDrain<'_> {
    fn drop(&mut self) {
        let _ = self.kubectl.kill();
        let _ = self.kubectl.wait();
    }
}

impl<'a> WaitingDrain<'a> {
    fn begin(set: &'a Set<'a>, node: &'a str) -> Self {
        let status = set.until("a status", |_| true);
        let guard = entry(&status, node).guarding.guard.clone().unwrap().name;
        let words = ["drain", node, "--ignore-daemonsets", "--pod-selector=staticpod.dev/set"];
        let kubectl = set.lab.kubectl_command().args(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self { set, node, guard, kubectl: kubectl.unwrap() }
    }

    /// Waits until the guard pod satisfies `holds`. kubectl asks only every five seconds, so each look asks too.
    fn until(&mut self, what: &str, holds: impl Fn(&Value) -> bool) {
        let (lab, path) = (self.set.lab, format!("/api/v1/namespaces/kube-system/pods/{}", self.guard));
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.guard}});
        lab.eventually(what, || {
            let guard = lab.kubectl(["get", "--raw", &path]).unwrap_or_else(|error| panic!("{what}: {error}"));
            let words = ["create", "--raw", &format!("{path}/eviction"), "--filename=-"];
            let refusal = lab.kubectl_with_input(words, &eviction.to_string()).expect_err(what).to_string();
            assert!(refusal.contains("disruption budget"), "{what}: {refusal}");
            assert_eq!(self.kubectl.try_wait().unwrap(), None, "{what}: the drain has ended");
            holds(&serde_json::from_str(&guard).unwrap())
        });
    }

    fn until_drift(&mut self, is_there: bool) {
        let (set, node) = (self.set, self.node);
        self.until("the report of drift", |guard| {
            let status = set.until("a status", |_| true);
            entry(&status, node).guarding.drift.is_some() == is_there && is_ready(guard)
        });
    }
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The budget must be spent, and the pod on `node` must fail its check while the node lacks the file `page`. The node
/// is left cordoned.
pub fn keep_one_waiting(set: &Set, node: &str, page: &str) {
    let lab = set.lab;
    let rounds = if std::env::var("LONG_TESTS").is_ok_and(|value| !value.is_empty()) { 20 } else { 1 };
    let manifest = lab.node_path(node, format!("{MANIFESTS}/{}.yaml", set.name)).unwrap();
    let mode = fs::metadata(&manifest).unwrap().permissions();
    let mut drain = WaitingDrain::begin(set, node);
    let container =
        format!("-n kube-system get pod {} -o jsonpath={{..containerStatuses[0].containerID}}", drain.guard);
    for _ in 0..rounds {
        fs::set_permissions(&manifest, Permissions::from_mode(0o666)).unwrap();
        drain.until_drift(true);

        // The next report can come only from the new kubelet, so the wait covers its start.
        lab.restart_kubelet(node).unwrap();
        fs::set_permissions(&manifest, mode.clone()).unwrap();
        drain.until_drift(false);

        fs::remove_file(lab.node_path(node, page).unwrap()).unwrap();
        drain.until("the check to fail", |guard| !is_ready(guard));
        lab.write(node, page, "up");
        drain.until("the check to pass", is_ready);

        let before = lab.run(&container);
        lab.stop_node(node).unwrap();
        lab.boot_node(node).unwrap();
        drain.until("the node to be back", |guard| {
            guard["status"]["containerStatuses"][0]["containerID"] != before.trim() && is_ready(guard)
        });
    }
}
