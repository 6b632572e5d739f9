//! Nodes unlike kubeadm's: a kubelet set up as k3s does it, a private root mount, and names at the limit.

use serde_json::json;
use static_pod_operator::api::{FailureOutcome, Revision};
use testbed::{BUSYBOX_IMAGE, Options};

use crate::lab::{Lab, MANIFESTS, Set, entry, says};

const K3S_MANIFESTS: &str = "/var/lib/rancher/k3s/agent/pod-manifests";

fn dotted(length: usize) -> String {
    "rack-7.".repeat(40)[..length - 1].to_owned() + "x"
}

fn make_like_k3s(lab: &Lab, node: &str) {
    let version = || lab.run(&format!("get node {node} -o jsonpath={{.status.nodeInfo.kubeletVersion}}"));
    let marked = format!("{}+k3s1", version().split(['+', '-']).next().unwrap());
    lab.node_shell(node, &format!("mkdir -p {K3S_MANIFESTS}")).unwrap();
    lab.reconfigure_kubelet(node, &json!({"staticPodPath": K3S_MANIFESTS}), &format!("--version={marked}")).unwrap();
    lab.run(&format!("label node {node} --overwrite node-role.kubernetes.io/control-plane=true"));
    lab.eventually("the kubelet to report its version", || version() == marked);
}

#[test]
#[ignore = "long: four nodes of its own"]
fn they_work_with_nothing_set_or_say_why_no_static_pod_can() {
    let (longest, too_long) = (dotted(186), dotted(253));
    let Some(lab) = Lab::boot(Options::named_nodes(["k3s", "private", &longest, &too_long])) else { return };
    make_like_k3s(&lab, "k3s");
    lab.node_shell("private", "mount --make-private /").unwrap();

    // The kubelet's own verdict on the name, for a pod whose name could not be shorter.
    let spec = json!({"hostNetwork": true, "containers": [{"name": "a", "image": BUSYBOX_IMAGE}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
    lab.write(&too_long, &format!("{MANIFESTS}/a.yaml"), &pod.to_string());
    lab.eventually("the kubelet to refuse it", || {
        let log = std::fs::read(lab.node_log(&too_long).unwrap()).unwrap();
        String::from_utf8_lossy(&log).contains("must be no more than 253 characters")
    });
    std::fs::remove_file(lab.node_path(&too_long, format!("{MANIFESTS}/a.yaml")).unwrap()).unwrap();

    let set = Set::web(&lab, "web", 8080, |_| {});
    let status = set.until("three nodes to run it", |status| {
        let has_it = |node: &str| entry(status, node).installation.current_revision == Some(Revision(1));
        says(status, "Degraded", "has 253 characters, and the kubelet can run this set's static pods only up to 186")
            && ["k3s", "private", &longest].into_iter().all(has_it)
    });
    assert_eq!(status.selection.private_root_nodes, ["private".into()]);
    lab.run(&format!("label node {too_long} node-role.kubernetes.io/control-plane-"));
    set.until("it to leave", |status| status.members().count() == 3);
    set.settled(1);

    set.serve("two");
    set.settled(2);
    assert_eq!(set.pages(), ["two", "two", "two", ""]);
    assert_eq!((lab.ls("k3s", K3S_MANIFESTS), lab.ls("k3s", MANIFESTS)), (vec!["web.yaml".into()], vec![]));

    // Each of them falls back by itself, and is read by the command line.
    for (revision, node) in (3..).zip(["k3s", "private", &longest]) {
        set.patch(&json!({"rollout": {"canary": [node]}}));
        set.edit("args", &json!([format!("--typo-{revision}")]));
        let failed = set.halted(revision);
        assert_eq!(failed.node_name.as_str(), node);
        assert_eq!(failed.installation.last_failed_reason, Some(FailureOutcome::FellBack));
        lab.eventually("the old pod to be back", || set.pages() == ["two", "two", "two", ""]);
    }
    let merged = lab.cli("adopt web --merge");
    assert!(merged.status.success(), "{}", String::from_utf8_lossy(&merged.stderr));
    set.remove();
}
