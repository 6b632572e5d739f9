//! A bad revision undoes itself.

use serde_json::{Value, json};
use static_pod_operator::api::{FailureOutcome, Revision};

use crate::lab::{Lab, MANIFESTS, Monitor, Set, entry, says};

fn on_one_node(spec: &mut Value) {
    spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "node-2"}});
}

fn server(port: u16) -> Value {
    json!(["httpd", "-f", "-h", "/www", "-p", port.to_string()])
}

#[test]
fn a_crash_loop_costs_one_node_and_is_undone_with_its_files() {
    let Some(lab) = Lab::shared() else { return };
    lab.run("-n kube-system create secret generic crash --from-literal=password=correct-horse-battery");
    let set = Set::web(lab, "crash", 8020, |spec| {
        let pod = &mut spec["template"]["spec"];
        pod["volumes"].as_array_mut().unwrap().push(json!({"name": "secret", "secret": {"secretName": "crash"}}));
        pod["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "secret", "mountPath": "/secret"}));
        let script = r#"grep -q typo /www/index.html && printf 'bad config, \033[2J tried %s\n' "$(cat /secret/password)" && exit 3
            exec httpd -f -h /www -p 8020"#;
        pod["containers"][0]["command"] = json!(["sh", "-c", script]);
        // Longer than this test waits: only recognising the loop can end it.
        spec["rollout"]["deadlineSeconds"] = json!(3600);
    });
    set.settled(1);

    let monitor = Monitor::during(&set, || {
        set.serve("typo");
        let failed = set.halted(2).installation;
        assert_eq!(
            (failed.last_failed_reason, failed.current_revision),
            (Some(FailureOutcome::FellBack), Some(Revision(1)))
        );
        let message = failed.last_failed_message.unwrap();
        assert!(
            message.contains("exited with code 3") && message.contains("bad config,  [2J tried [redacted]"),
            "{message}"
        );
        set.until("every attempt to end", |status| status.members().all(|entry| entry.installation.attempt.is_none()));
    });
    assert_eq!(monitor.downtime.len(), 1);
    assert_eq!(set.pages(), ["one"; 3]);
    assert!(!lab.run("get sps,clusteroperators,events -o yaml").contains("horse"));

    let before = set.containers();
    set.serve("one");
    set.settled(3);
    set.assert_not_restarted(&before);
    for node in lab.node_names() {
        assert_eq!(
            lab.ls(&node, MANIFESTS).into_iter().filter(|name| name.contains("crash")).collect::<Vec<_>>(),
            ["crash.yaml"]
        );
    }

    set.serve("two");
    set.patch(&json!({"rollout": {"maxUnavailable": 3}}));
    set.settled(4);
    set.patch(&json!({"rollout": {"pinnedRevision": 1}}));
    set.settled(5);
    assert_eq!(set.pages(), ["one"; 3]);
    set.remove();
}

#[test]
fn the_old_pod_answering_is_not_the_new_pods_health() {
    let Some(lab) = Lab::shared() else { return };
    let set = Set::web(lab, "silent", 8021, |spec| {
        on_one_node(spec);
        // httpd ignores SIGTERM, so it answers for all of this, which is longer than the soak.
        spec["template"]["spec"]["terminationGracePeriodSeconds"] = json!(8);
    });
    set.settled(1);
    set.patch(&json!({"rollout": {"deadlineSeconds": 20}}));
    set.edit("command", &json!(["sleep", "1h"]));
    let failed = set.halted(2).installation;
    assert_eq!(failed.last_failed_reason, Some(FailureOutcome::FellBack));
    assert!(failed.last_failed_message.unwrap().contains("not healthy after 28 s"));
    assert_eq!(set.page("node-2").unwrap(), "one");
    set.remove();
}

#[test]
fn with_nothing_to_fall_back_to_the_manifest_stays_and_later_health_counts() {
    let Some(lab) = Lab::shared() else { return };
    let set = Set::web(lab, "late", 8022, |spec| {
        on_one_node(spec);
        let pod = &mut spec["template"]["spec"];
        pod["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "host", "hostPath": {"path": "/late", "type": "DirectoryOrCreate"}}));
        pod["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "host", "mountPath": "/late"}));
        pod["containers"][0]["command"] =
            json!(["sh", "-c", "until [ -e /late/go ]; do sleep 0.2; done; exec httpd -f -h /www -p 8022"]);
        spec["rollout"]["deadlineSeconds"] = json!(10);
    });
    let failed = set.halted(1).installation;
    assert_eq!(failed.last_failed_reason, Some(FailureOutcome::LeftInPlace));
    assert!(failed.last_failed_message.unwrap().contains("no earlier pod"));
    lab.write("node-2", "/late/go", "");
    assert_eq!(set.settled(1).progress.halted_revision, None);

    // A one-way change is left in place although there is something to go back to.
    set.patch(&json!({"fallback": {"policy": "Never"}}));
    set.edit("command", &json!(["sleep", "1h"]));
    assert!(set.halted(2).installation.last_failed_message.unwrap().contains("one-way"));
    assert!(lab.read("node-2", &format!("{MANIFESTS}/late.yaml")).contains("1h"));
    assert!(lab.on_node("node-2", "node restore late").unwrap_err().to_string().contains("nothing to restore"));

    set.patch(&json!({"rollout": {"deadlineSeconds": 300}}));
    set.edit("command", &server(8022));
    set.settled(3);
    set.remove();
}

#[test]
fn a_fallback_that_fails_too_stops_and_says_so() {
    let Some(lab) = Lab::shared() else { return };
    lab.write("node-2", "/needed/file", "");
    let set = Set::web(lab, "both", 8023, |spec| {
        on_one_node(spec);
        let pod = &mut spec["template"]["spec"];
        pod["volumes"].as_array_mut().unwrap().push(json!({"name": "host", "hostPath": {"path": "/needed"}}));
        pod["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "host", "mountPath": "/needed"}));
        pod["containers"][0]["command"] = json!(["sh", "-c", "cat /needed/file && exec httpd -f -h /www -p 8023"]);
    });
    set.settled(1);
    let good = lab.read("node-2", &format!("{MANIFESTS}/both.yaml"));
    std::fs::remove_file(lab.node_path("node-2", "/needed/file").unwrap()).unwrap();
    set.patch(&json!({"rollout": {"deadlineSeconds": 10}, "forceRedeploymentReason": "restart"}));
    assert_eq!(set.halted(2).installation.last_failed_reason, Some(FailureOutcome::FallbackFailed));
    let status = set.until("the reason", |status| says(status, "Degraded", "its pod is not healthy either"));
    assert_eq!(entry(&status, "node-2").installation.attempt, None);
    assert_eq!(lab.read("node-2", &format!("{MANIFESTS}/both.yaml")), good);
    set.remove();
}
