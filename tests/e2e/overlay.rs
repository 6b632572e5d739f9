//! An overlay on a pod whose owner is not kubeadm. A web server stands in for kube-vip.

use serde_json::{Value, json};
use static_pod_operator::api::FailureOutcome;
use testbed::BUSYBOX_IMAGE;

use crate::lab::{Lab, MANIFESTS, Monitor, RESOURCES, Set};

/// As the owner's tool writes it, with a value of each node's own.
pub fn write_as_owner(set: &Set, release: &str) {
    for node in set.lab.node_names() {
        write_on(set, &node, release);
    }
}

fn write_on(set: &Set, node: &str, release: &str) {
    let script = format!(
        "mkdir /www; echo -n $release $place $mode $(cat /etc/extra/* 2>/dev/null) >/www/index.html
        [ $mode != typo ] && exec httpd -f -h /www -p {}",
        set.port
    );
    let env = [("release", release), ("place", &node[..6]), ("mode", "plain")]
        .map(|(name, value)| json!({"name": name, "value": value}));
    let container = json!({
        "name": "main", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script], "env": env,
        "readinessProbe": {"tcpSocket": {"port": set.port}, "periodSeconds": 1, "timeoutSeconds": 5},
    });
    let spec = json!({"hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [container]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "owned", "namespace": "kube-system"}, "spec": spec});
    set.lab.write(node, &format!("{MANIFESTS}/by-owner.json"), &pod.to_string());
}

pub fn spec(mode: &str, rollout: &Value) -> Value {
    json!({"overlay": {"env": {"mode": mode}, "mounts": {"/etc/extra": {"configMap": "owned"}}}, "rollout": rollout})
}

#[test]
fn an_overlay_rolls_out_falls_back_outlasts_its_owner_and_comes_off() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let (set, nodes, quick) = (Set::new(lab, "owned", 8065), lab.node_names(), json!({"minReadySeconds": 1}));
    let pages = |release: &str, rest: &str| [1, 2, 3].map(|number| format!("{release} node-{number} {rest}"));
    let said = |words: &str| String::from_utf8(lab.cli(words).stdout).unwrap();
    write_as_owner(&set, "old");
    lab.eventually("the pods to serve", || set.pages() == pages("old", "plain"));
    set.serve("file");

    let monitor = Monitor::during(&set, || {
        set.apply(&spec("ours", &json!({"minReadySeconds": 1, "maxUpdated": 1, "skipNodes": ["node-1"]})));
        set.until("the canary", |status| status.condition("Progressing").is_some_and(|said| said.reason == "Capped"));
        assert_eq!(set.pages().iter().filter(|page| page.ends_with("ours file")).count(), 1);
        assert_eq!(set.page("node-1").unwrap(), "old node-1 plain");
        set.apply(&spec("ours", &quick));
        set.settled(1);
        assert_eq!(set.pages(), pages("old", "ours file"));

        let file = tempfile::NamedTempFile::new().unwrap();
        let object = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": {"name": "owned"}, "spec": spec("typo", &quick)});
        std::fs::write(&file, object.to_string()).unwrap();
        let (diff, rendered) = (
            said(&format!("diff -f {}", file.path().display())),
            said(&format!("render -f {} --node node-2", file.path().display())),
        );
        assert_eq!(diff.matches(r#"overlay.env.mode: "ours" -> "typo""#).count(), 1, "{diff}");
        assert!(nodes.iter().all(|node| diff.contains(node)), "{diff}");
        assert!(
            ["value: node-2", "value: typo", "/etc/extra"].iter().all(|words| rendered.contains(words)),
            "{rendered}"
        );

        set.apply(&spec("typo", &quick));
        assert_eq!(set.halted(2).installation.last_failed_reason, Some(FailureOutcome::FellBack));
        assert!(said("history owned").contains("overlay.env.mode"), "{}", said("history owned"));
    });
    assert_eq!(monitor.most_down, 1);

    // Also while the rollout is halted.
    write_as_owner(&set, "new");
    lab.eventually("the overlay to come back", || set.pages() == pages("new", "ours file"));
    assert!(lab.cli("rollback owned").status.success());
    set.settled(3);
    assert_eq!(set.pages(), pages("new", "ours file"));

    let monitor = Monitor::during(&set, || {
        set.patch(&json!({"managementState": "Removed"}));
        assert!(said("status owned --watch --timeout 10m").contains("Complete: removed from 3 of 3"));
    });
    assert_eq!((monitor.most_down, set.pages()), (1, pages("new", "plain").to_vec()));
    lab.run("delete sps owned");
    for node in &nodes {
        assert!(!lab.ls(node, RESOURCES).contains(&"owned".to_owned()));
        std::fs::remove_file(lab.node_path(node, format!("{MANIFESTS}/by-owner.json")).unwrap()).unwrap();
    }
}
