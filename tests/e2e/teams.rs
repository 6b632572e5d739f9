//! A team's controls together, with a real Job controller and real logs.

use serde_json::{Value, json};
use static_pod_operator::api::{CheckOutcome, FailureOutcome, Revision, StaticPodSetStatus};
use testbed::BUSYBOX_IMAGE;

use crate::lab::{Lab, MANIFESTS, RESOURCES, Set, condition, entry, says};

const TOKEN: &str = "s3cr3t-backup-token-0193";

fn job(script: &str) -> Value {
    let env = json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "backup", "key": "token"}}}]);
    let container = json!({"name": "check", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script], "env": env});
    json!({"spec": {"template": {"spec": {"hostNetwork": true, "containers": [container]}}}})
}

fn rests(status: &StaticPodSetStatus, reason: &str) -> bool {
    status.condition("Ready").is_some_and(|ready| ready.reason == reason)
}

#[test]
fn a_plugin_and_then_its_dependant_go_through_a_canary_a_check_and_a_promotion() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    lab.run(&format!("-n kube-system create secret generic backup --from-literal=token={TOKEN}"));
    // The longest name is the hardest for a Job's.
    let [first, _, canary] = &lab.node_names()[..] else { panic!("three nodes") };
    let two_nodes =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node-2"]}]});
    let plugin = Set::web(lab, "plugin", 8041, |spec| {
        (spec["nodeSelector"], spec["rollout"]["canary"]) = (two_nodes.clone(), json!([first]));
    });
    let user = Set::web(lab, "dependant", 8042, |spec| {
        spec["nodeSelector"] = two_nodes.clone();
        json_patch::merge(&mut spec["rollout"], &json!({"after": ["plugin"], "canary": [canary]}));
    });
    let pages = || [&plugin, &user].map(|set| [first, canary].map(|node| set.page(node).unwrap()));
    let promote = |set: &str| assert!(lab.cli(&format!("promote {set}")).status.success());
    plugin.settled(1);
    user.settled(1);

    let before = job("echo saved $NODE_NAME with $TOKEN");
    let after = job("page=$(wget -qO- http://${{ node.ip }}:8042/index.html); echo it serves $page; test $page != bad");
    user.patch(&json!({"rollout": {"checks": {"before": before, "after": after}}}));
    plugin.serve("two");
    user.serve("two");
    plugin.until("its canary", |status| rests(status, "AwaitingPromotion"));
    user.until("the plugin", |status| rests(status, "AwaitingSets"));
    assert_eq!(pages(), [["two", "one"], ["one", "one"]]);

    promote("plugin");
    let status = user.until("its canary", |status| {
        rests(status, "AwaitingPromotion") && entry(status, canary).installation.current_revision == Some(Revision(2))
    });
    assert_eq!(pages(), [["two", "two"], ["one", "two"]]);
    let tried = &entry(&status, canary).installation;
    let runs =
        [&tried.before_check, &tried.after_check].map(|run| run.clone().map(|run| (run.outcome, run.log)).unwrap());
    let logs = [format!("saved {canary} with [redacted]"), "it serves two".into()];
    assert_eq!(runs, logs.map(|log| (CheckOutcome::Passed, log)));

    promote("dependant");
    lab.run("wait sps/plugin sps/dependant --for=condition=Ready --timeout=10m");
    assert_eq!(pages(), [["two"; 2]; 2]);
    lab.eventually("the Jobs and their pods to go", || {
        user.objects("jobs", "").is_empty() && user.objects("pods", ",staticpod.dev/role=job").is_empty()
    });

    user.patch(&json!({"rollout": {"checks": {"before": null}}}));
    user.serve("bad");
    let status = user.until("the canary to be back", |status| {
        condition(status, "Stalled") == Some(true) && !entry(status, canary).installation.is_claimed()
    });
    let failed = &entry(&status, canary).installation;
    assert_eq!(
        (failed.current_revision, failed.last_failed_reason),
        (Some(Revision(2)), Some(FailureOutcome::FellBack))
    );
    assert!(failed.last_failed_message.as_ref().unwrap().contains("it serves bad"), "{failed:?}");
    assert_eq!(pages(), [["two"; 2]; 2]);
    plugin.remove();
    user.remove();
}

#[test]
fn ejecting_takes_in_the_nodes_that_have_left_and_puts_no_pod_back() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let (nodes, manifest) = (lab.node_names(), format!("{MANIFESTS}/parting.yaml"));
    let set = Set::web(lab, "parting", 8178, |spec| spec["rollout"] = json!({"minReadySeconds": 0}));
    set.settled(1);
    set.patch(&json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": nodes[0]}}}));
    set.until("two to have left", |status| status.absentees().count() == 2);
    lab.node_shell(&nodes[1], &format!("rm {manifest}")).unwrap();

    set.patch(&json!({"managementState": "Removed", "ejectTo": "/etc/kubernetes/parted"}));
    set.until("the ejection", |status| {
        says(status, "Ready", "removed from") && condition(status, "Ready") == Some(true)
    });
    for node in &nodes {
        assert!(!lab.ls(node, RESOURCES).contains(&"parting".into()), "{node}");
        let is_ejected = lab.find(node, &manifest).map(|pod| pod.contains("/etc/kubernetes/parted"));
        assert_eq!(is_ejected, (*node != nodes[1]).then_some(true), "{node}");
        lab.node_shell(node, &format!("rm -f {manifest}")).unwrap();
    }
}
