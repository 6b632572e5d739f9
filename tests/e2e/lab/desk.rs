//! A web server that records each of its starts, and serves a page only once the test allows it.

use serde_json::{Value, json};

use super::Lab;

/// A directory on each node, which holds the record and the permissions.
const DESK: &str = "/var/lib/desk";

/// Makes such a server of [`super::Set::web`] on port 8080.
pub fn gate(spec: &mut Value) {
    // A busy kubelet can start it while its predecessor has the port. Exiting then would count as another start.
    let script = "page=$(cat /www/index.html); printf \"$page \" >>/desk/starts
        until [ -e /desk/$page ] && httpd -f -h /www -p 8080; do sleep 0.2; done";
    let pod = &mut spec["template"]["spec"];
    pod["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(json!({"name": "desk", "mountPath": "/desk"}));
    pod["volumes"].as_array_mut().unwrap().push(json!({"name": "desk", "hostPath": {"path": DESK}}));
}

pub fn admit_on(lab: &Lab, node: &str, page: &str) {
    lab.write(node, &format!("{DESK}/{page}"), "");
}

pub fn admit(lab: &Lab, page: &str) {
    for node in lab.node_names() {
        admit_on(lab, &node, page);
    }
}

/// The pages that a node's server has started with, each followed by a space.
pub fn starts_on(lab: &Lab, node: &str) -> String {
    lab.read(node, &format!("{DESK}/starts"))
}

/// Those of every node, sorted.
pub fn starts(lab: &Lab) -> Vec<String> {
    let mut starts: Vec<String> = lab.node_names().iter().map(|node| starts_on(lab, node)).collect();
    starts.sort();
    starts
}
