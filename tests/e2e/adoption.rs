//! Taking over a static pod that someone else wrote. A web server stands in for kube-vip.

use serde_json::json;
use static_pod_operator::api::FailureOutcome;
use testbed::{BUSYBOX_IMAGE, Image};

use crate::lab::{Lab, MANIFESTS, Monitor, Set, says};

/// As people save them: a byte-order mark, CRLF, comments, and fields that say nothing.
fn manifest(set: &Set, node: &str, interface: &str) -> String {
    let (name, port, ip) = (set.name, set.port, set.lab.node_ip(node).unwrap());
    format!(
        r#"---
# Written by hand.
apiVersion: v1
kind: Pod
metadata: {{name: {name}, namespace: kube-system, creationTimestamp: null}}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
  - name: vip
    image: {BUSYBOX_IMAGE}
    command: [sh, -c, 'mkdir /www; echo -n $interface $mode > /www/index.html; exec httpd -f -h /www -p $0', "{ip}:{port}"]
    env:
    - {{name: interface, value: {interface}}}
    - {{name: mode, value: "0644"}}
    - {{name: arp, value: "on"}}
    readinessProbe: {{tcpSocket: {{port: {port}}}, periodSeconds: 1, timeoutSeconds: 5}}
    resources: {{}}
status: {{}}
"#
    )
    .replace('\n', "\r\n")
}

/// Starts the pod on every node, the way that it ran before the operator came.
fn run_by_hand(set: &Set, file: &str) {
    for (node, interface) in set.lab.node_names().iter().zip(["eth0", "ens192", "eth0"]) {
        set.lab.write(node, &format!("{MANIFESTS}/{file}"), &manifest(set, node, interface));
    }
    set.lab.eventually("the pods to serve", || set.pages() == ["eth0 0644", "ens192 0644", "eth0 0644"]);
}

#[test]
fn adopting_restarts_nothing_and_an_upgrade_keeps_each_nodes_values() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set = Set::new(lab, "vip", 8050);
    run_by_hand(&set, "address.yml");
    let before = set.containers();
    let printed = lab.adopt("vip");
    assert!(
        printed.contains("${{ node.ip }}:8050") && printed.contains("INTERFACE: ens192") && !printed.contains("patch"),
        "{printed}"
    );
    set.settled(1);
    set.assert_not_restarted(&before);

    lab.run("delete sps vip --cascade=foreground");
    lab.apply(&printed).unwrap();
    set.settled(1);
    set.assert_not_restarted(&before);

    lab.load(&Image::busybox().unwrap().tag("localhost/busybox:next")).unwrap();
    let upgraded = printed.replace(BUSYBOX_IMAGE, "localhost/busybox:next");
    let file = tempfile::NamedTempFile::new().unwrap();
    let diff = |content: &str| {
        std::fs::write(&file, content).unwrap();
        let output = lab.cli(&format!("diff -f {}", file.path().display()));
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(diff(&printed).0, Some(0));
    let (code, shown) = diff(&printed.replace("ens192", "ens224"));
    assert_eq!((code, shown.matches("would restart").count()), (Some(1), 1), "{shown}");
    assert_eq!(diff(&upgraded).1.matches(r#"image: "localhost/busybox:dev" -> "localhost/busybox:next""#).count(), 1);

    let monitor = Monitor::during(&set, || {
        lab.apply(&upgraded).unwrap();
        set.settled(2);
    });
    assert_eq!((monitor.most_down, monitor.downtime.len()), (1, 3));
    assert_eq!(set.pages(), ["eth0 0644", "ens192 0644", "eth0 0644"]);
    assert!(lab.read("node-1", &format!("{MANIFESTS}/address.yml")).contains("busybox:next"));
    set.remove();
    assert_eq!(lab.find("node-1", &format!("{MANIFESTS}/address.yml")), None);
}

#[test]
fn a_file_with_what_no_set_can_hold_is_adopted_with_no_restart_and_then_changed() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let (set, path) = (Set::new(lab, "dumped", 8052), format!("{MANIFESTS}/from-kubectl.yaml"));
    let surplus = "\nspec:\n  priorityClass: high\n  nodeSelector: {node-role.kubernetes.io/control-plane: }";
    let file = manifest(&set, "node-1", "eth0")
        .replace(
            "{name: dumped, namespace: kube-system, creationTimestamp: null}",
            "\n  name: dumped\n  uid: dumped-1\n  namespace: \"kube-system\"# ours",
        )
        .replace("\nspec:", surplus)
        .replace("resources: {}", "resources: {requests: {cpu: 0.001}}")
        .replace("status: {}", "status: {phase: Running, hostIP: 192.0.2.1}");
    lab.write("node-1", &path, &file);
    lab.eventually("the pod to serve", || set.page("node-1").is_some());
    let before = set.containers();
    let printed = lab.adopt("dumped --selector kubernetes.io/hostname=node-1");
    set.settled(1);
    set.assert_not_restarted(&before);
    assert_eq!(lab.read("node-1", &path), file);

    lab.apply(&printed.replace("eth0", "eth1")).unwrap();
    set.settled(2);
    assert_eq!(set.page("node-1").unwrap(), "eth1 0644");
    assert!(!lab.read("node-1", &path).contains("nodeSelector"));
    set.remove();
}

#[test]
fn a_differing_file_is_refused_until_replace_and_is_the_fallback() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let original = Set::new(lab, "theirs", 8051);
    run_by_hand(&original, "theirs.yaml");
    let before = original.containers();
    let set =
        Set::web(lab, "theirs", 8051, |spec| spec["template"]["spec"]["containers"][0]["command"] = json!(["false"]));
    set.until("the difference", |status| {
        says(status, "Degraded", "differs from the set")
            && says(status, "Degraded", "spec.containers[0].command has \"sh\" on the node only")
    });
    set.assert_not_restarted(&before);

    let monitor = Monitor::during(&set, || {
        set.patch(&json!({"adoption": "Replace"}));
        let failed = set.halted(1);
        assert_eq!(failed.installation.last_failed_reason, Some(FailureOutcome::FellBack));
        let node = failed.node_name.as_str();
        assert!(lab.read(node, &format!("{MANIFESTS}/theirs.yaml")).contains("# Written by hand.\r\n"));
        assert!(set.page(node).unwrap().ends_with("0644"));

        set.edit("command", &json!(["httpd", "-f", "-h", "/www", "-p", "8051"]));
        set.settled(2);
    });
    assert_eq!((monitor.most_down, set.pages()), (1, vec!["one".to_owned(); 3]));
    set.remove();
}
