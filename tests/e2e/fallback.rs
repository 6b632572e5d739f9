//! A bad revision undoes itself.

use serde_json::{Value, json};
use static_pod_operator::api::{FailureOutcome, Revision};
use testbed::{BUSYBOX_IMAGE, PAUSE_IMAGE};

use crate::lab::{Lab, MANIFESTS, Monitor, Set, entry, mount, says};

fn on_one_node(spec: &mut Value) {
    spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "node-2"}});
}

fn server(port: u16) -> Value {
    json!(["httpd", "-f", "-h", "/www", "-p", port.to_string()])
}

#[test]
fn a_crash_loop_costs_one_node_and_is_undone_with_its_files() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    lab.run("-n kube-system create secret generic crash --from-literal=password=correct-horse-battery");
    for node in lab.node_names() {
        lab.node_shell(&node, "mkdir /keys; umask 077; echo 'token: staple-of-the-host' >/keys/token").unwrap();
    }
    let set = Set::web(lab, "crash", 8020, |spec| {
        let pod = &mut spec["template"]["spec"];
        mount(pod, "/keys");
        pod["volumes"].as_array_mut().unwrap().push(json!({"name": "secret", "secret": {"secretName": "crash"}}));
        pod["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "secret", "mountPath": "/secret"}));
        let script = r#"grep -q typo /www/index.html && printf 'bad config, \033[2J tried %s\n' "$(cat /secret/password /keys/token)" && exit 3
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
    let shown = lab.run("get sps,clusteroperators,events -o yaml");
    assert!(!shown.contains("horse") && !shown.contains("staple"));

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
    let Some((lab, _seat)) = Lab::shared() else { return };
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
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set = Set::web(lab, "late", 8022, |spec| {
        on_one_node(spec);
        let pod = &mut spec["template"]["spec"];
        mount(pod, "/late");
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
    let Some((lab, _seat)) = Lab::shared() else { return };
    lab.write("node-2", "/needed/file", "");
    let set = Set::web(lab, "both", 8023, |spec| {
        on_one_node(spec);
        let pod = &mut spec["template"]["spec"];
        mount(pod, "/needed");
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

#[test]
fn a_hanging_probe_delays_neither_another_set_nor_its_own_deadline() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let [hanging, other] =
        [("hang", 8024), ("prompt", 8025)].map(|(name, port)| Set::web(lab, name, port, on_one_node));
    hanging.settled(1);
    other.settled(1);
    hanging.patch(&json!({"rollout": {"deadlineSeconds": 3600}}));
    hanging.edit("readinessProbe", &json!({"exec": {"command": ["sleep", "3000"]}, "timeoutSeconds": 3000}));
    let probes = || lab.node_shell("node-2", "grep -lax 'sleep.3000.' /proc/*/cmdline | wc -l").unwrap();
    lab.eventually("the kubelet's probe and ours to hang", || probes().trim() == "2");
    other.edit("command", &json!(["false"]));
    assert_eq!(other.halted(2).installation.last_failed_reason, Some(FailureOutcome::FellBack));

    hanging.patch(&json!({"rollout": {"deadlineSeconds": 15}, "forceRedeploymentReason": "again"}));
    let message = hanging.halted(3).installation.last_failed_message.unwrap();
    assert!(message.contains("fell back") && message.contains("fails its readinessProbe"), "{message}");
    hanging.remove();
    other.remove();
}

#[test]
fn a_fallback_needs_no_registry_and_gets_the_image_that_it_had() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let tag = |image: &str| {
        lab.node_shell("node-2", &format!("ctr -n k8s.io images tag --force {image} localhost/floating:1")).unwrap()
    };
    let by_hand = |policy: &str| {
        let command = ["sh", "-c", "echo -n theirs >/index.html; exec httpd -f -h / -p 8026"];
        let container =
            json!({"name": "web", "image": "localhost/floating:1", "imagePullPolicy": policy, "command": command});
        let spec = json!({"hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [container]});
        let metadata = json!({"name": "floating", "namespace": "kube-system", "uid": "floating"});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        lab.write("node-2", &format!("{MANIFESTS}/floating.yaml"), &pod.to_string());
    };
    // There is no registry here. Under a fixed UID the policy can be changed with no restart, as if there had been one.
    tag(BUSYBOX_IMAGE);
    by_hand("IfNotPresent");
    lab.eventually("the pod", || Set::new(lab, "floating", 8026).page("node-2").is_some());
    by_hand("Always");
    tag(PAUSE_IMAGE);

    let set = Set::web(lab, "floating", 8026, |spec| {
        on_one_node(spec);
        spec["adoption"] = json!("Replace");
        let pod = &mut spec["template"]["spec"];
        // Nothing in this name says that it is a file.
        mount(pod, "/etc/absent/token");
        pod["containers"][0]["command"] = json!(["cat", "/etc/absent/token"]);
    });
    let failed = set.halted(1).installation;
    assert_eq!(failed.last_failed_reason, Some(FailureOutcome::FellBack), "{failed:?}");
    assert!(failed.last_failed_message.unwrap().contains("Is a directory"));
    assert_eq!(set.page("node-2").unwrap(), "theirs");
    assert!(!lab.node_path("node-2", "/etc/absent").unwrap().exists());
    set.remove();
}
