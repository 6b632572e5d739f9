//! A node that has no room to spare, and a runtime's socket left over from another life.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};
use testbed::{BUSYBOX_IMAGE, Options};

use crate::lab::{Lab, Set, says};

const CONFIG: &str = "/var/lib/kubelet/config.yaml";

fn allow_pods(lab: &Lab, most: usize) {
    let mut config: Value = serde_json::from_str(&lab.read("node-1", CONFIG)).unwrap();
    config["maxPods"] = json!(most);
    lab.write("node-1", CONFIG, &config.to_string());
    lab.restart_kubelet("node-1").unwrap();
    let allowed = || lab.run("get node node-1 -o jsonpath={.status.allocatable.pods}");
    lab.eventually("the new limit", || allowed() == most.to_string());
}

#[test]
fn a_full_node_is_updated_or_waits_and_nothing_is_evicted() {
    let Some(lab) = Lab::boot(Options::nodes(1)) else { return };
    drop(UnixListener::bind(lab.node_path("node-1", "/dead.sock").unwrap()).unwrap());
    lab.node_shell("node-1", "mkdir /run/crio && ln -s /dead.sock /run/crio/crio.sock").unwrap();
    let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
    let set = Set::web(&lab, "web", 8080, |spec| spec["template"]["spec"]["containers"][0]["resources"] = cpu("100m"));
    set.settled(1);

    let numbers = |words: &str| -> Vec<f64> {
        let millis = |word: &str| {
            word.strip_suffix('m').map_or_else(|| word.parse::<f64>().unwrap() * 1e3, |it| it.parse().unwrap())
        };
        lab.run(words).split_whitespace().map(millis).collect()
    };
    let used: f64 =
        numbers("get pods -A -o jsonpath={.items[*].spec.containers[*].resources.requests.cpu}").iter().sum();
    let rest = numbers("get node node-1 -o jsonpath={.status.allocatable.cpu}")[0] - used;
    let container = json!({"name": "work", "image": BUSYBOX_IMAGE, "command": ["sleep", "1h"], "resources": cpu(&format!("{rest}m"))});
    let spec = json!({"nodeName": "node-1", "hostNetwork": true, "containers": [container]});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "work"}, "spec": spec}).to_string())
        .unwrap();
    lab.run("wait pod/work --for=condition=Ready --timeout=5m");

    set.serve("two");
    set.settled(2);
    set.edit("resources", &cpu("200m"));
    set.until("the refusal", |status| says(status, "Degraded", "OutOfcpu"));
    set.edit("resources", &cpu("100m"));
    set.settled(4);

    // Two operators, the workload, the static pod and its audit pod, which makes way for a swap.
    allow_pods(&lab, 5);
    set.serve("three");
    set.until("the wait", |status| says(status, "Degraded", "free pod slots"));
    assert_eq!(set.pages(), ["two"]);
    allow_pods(&lab, 6);
    set.settled(5);
    assert!(!lab.run("get events -A").contains("Preempt"));
    assert_eq!(lab.run("get pod work -o jsonpath={.status.phase}"), "Running");
}
