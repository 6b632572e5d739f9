//! Control planes that kubeadm made, with the operator inside them.

use serde_json::json;
use static_pod_operator::api::FailureOutcome;
use testbed::{Component, Options};

use crate::lab::{Lab, MANIFESTS, Monitor, Set, beside, project, says};

const NODE: &str = "node-1";

fn await_mirrors(lab: &Lab, component: Component) {
    for node in lab.node_names() {
        let wait = format!("-n kube-system wait pod/{component}-{node} --for=condition=Ready --timeout=10s");
        lab.eventually(&wait, || lab.kubectl(wait.split(' ')).is_ok());
    }
}

/// Retries, since the API server that is being changed may not be back yet.
fn insist(lab: &Lab, words: &str) {
    lab.eventually(words, || lab.kubectl(words.split(' ')).is_ok());
}

fn set_audit_level(lab: &Lab, level: &str) {
    let policy = std::fs::read_to_string(project("examples/kube-apiserver/policy.yaml"))
        .unwrap()
        .replace("level: Metadata", &format!("level: {level}"));
    lab.eventually("the policy to be applied", || lab.apply(&policy).is_ok());
}

fn api_server_manifest(lab: &Lab) -> String {
    lab.read(NODE, &format!("{MANIFESTS}/kube-apiserver.yaml"))
}

/// Turns the only API server's audit log on, with no trial to catch a bad change. Returns the set, and the revision that it then runs.
fn audit_the_api_server(lab: &Lab) -> (Set<'_>, i32) {
    await_mirrors(lab, Component::ApiServer);
    let (set, good) = (Set::new(lab, "kube-apiserver", 6443), 1);
    set_audit_level(lab, "Metadata");
    let overlay = json!({
        "flags": {"audit-policy-file": "/etc/audit/policy.yaml", "audit-log-path": "/var/log/audit/audit.log", "audit-log-maxsize": 100},
        "mounts": {"/etc/audit": {"configMap": "audit"}, "/var/log/audit": {"hostPath": "/var/log/kubernetes/audit"}},
        // Open watches keep an API server from stopping, so each swap takes its whole grace period.
        "patch": {"spec": {"terminationGracePeriodSeconds": 3}},
    });
    set.apply(&json!({"overlay": overlay, "rollout": {"minReadySeconds": 1, "standIn": false}}));
    set.settled(good);
    insist(lab, "create configmap audited");
    lab.eventually("an audit entry", || {
        lab.find(NODE, "/var/log/kubernetes/audit/audit.log").is_some_and(|log| log.contains("audited"))
    });
    (set, good)
}

/// Waits until a mistyped audit level has been undone, and returns the report.
fn fell_back(set: &Set, revision: i32, good_manifest: &str) -> String {
    let failed = set.halted(revision).installation;
    assert_eq!(failed.last_failed_reason, Some(FailureOutcome::FellBack));
    assert_eq!(api_server_manifest(set.lab), good_manifest);
    let message = failed.last_failed_message.unwrap();
    assert!(message.contains("exited with code 1") && message.contains("Unsupported value"), "{message}");
    message
}

#[test]
#[ignore = "long: three outages of the API"]
fn the_only_api_server_outlasts_a_power_cut_and_is_restored_by_hand() {
    let Some(lab) = Lab::boot(Options::kubeadm()) else { return };
    let (set, good) = audit_the_api_server(&lab);
    let manifest = || api_server_manifest(&lab);
    let good_manifest = manifest();
    Monitor::during(&set, || {
        set_audit_level(&lab, "Metadat");
        lab.eventually("the rename", || manifest() != good_manifest);
        lab.stop_node(NODE).unwrap();
        lab.boot_node(NODE).unwrap();
        let shown = lab.on_node(NODE, "node status").unwrap();
        assert!(shown.contains(&format!("Last good:   revision {good} ")), "{shown}");
        println!("{}", fell_back(&set, good + 1, &good_manifest));
    });

    // An edit by hand takes the API down, and nothing is watching. The administrator needs only the node.
    lab.write(
        NODE,
        &format!("{MANIFESTS}/kube-apiserver.yaml"),
        &good_manifest.replace("--audit-log-maxsize", "--audit-log-maxsiez"),
    );
    lab.eventually("the API to go", || lab.kubectl(["get", "--raw=/readyz", "--request-timeout=2s"]).is_err());
    let shown = lab.on_node(NODE, "node status kube-apiserver").unwrap();
    assert!(shown.contains("not healthy") && shown.contains("maxsiez"), "{shown}");
    assert!(lab.on_node(NODE, "node restore").unwrap().contains("Restored"));
    assert_eq!(manifest(), good_manifest);
    lab.wait_api_ready().unwrap();
}

fn manifests(lab: &Lab, component: Component) -> Vec<String> {
    lab.node_names().iter().map(|node| lab.read(node, component.manifest().to_str().unwrap())).collect()
}

/// With no restart, and no change to a file.
fn adopt_the_control_plane(lab: &Lab) {
    let sets = Component::ALL.map(|component| Set::new(lab, component.name(), 6443));
    for component in Component::ALL {
        await_mirrors(lab, component);
    }
    let files = || Component::ALL.map(|component| manifests(lab, component));
    let (before, files_before) = (sets.each_ref().map(Set::containers), files());
    for set in &sets {
        let printed = lab.adopt(set.name);
        assert!(!printed.contains("overrides"), "{printed}");
    }
    for (set, before) in sets.iter().zip(&before) {
        let voters = set.settled(1).progress.etcd.map(|etcd| etcd.voters);
        assert_eq!(voters, (set.name == "etcd").then_some(lab.node_names().len()), "{}", set.name);
        set.assert_not_restarted(before);
    }
    assert_eq!(files(), files_before);
}

#[test]
#[ignore = "long: a control plane of its own"]
fn a_control_plane_is_adopted_and_upgraded() {
    let Some(lab) = Lab::boot(Options::kubeadm()) else { return };
    adopt_the_control_plane(&lab);
    an_upgrade_keeps_our_flags_and_kubeadms_image(&lab);
}

#[test]
#[ignore = "long: three API servers"]
fn a_three_node_control_plane_is_adopted_changed_and_upgraded() {
    let Some(lab) = Lab::boot(Options::kubeadm_nodes(3)) else { return };
    adopt_the_control_plane(&lab);

    let api = Set::new(&lab, "kube-apiserver", 6443);
    let (mut rounds, mut outages) = (0, 0);
    let fail_over = || {
        let answers = |node: &String| {
            lab.kubectl_via(node, ["get", "--raw=/api/v1/namespaces/default", "--request-timeout=20s"]).is_ok()
        };
        rounds += 1;
        outages += usize::from(!lab.node_names().iter().any(answers));
        // Each round starts a process, and the control plane needs the processor more.
        std::thread::sleep(std::time::Duration::from_millis(400));
    };
    beside(fail_over, || {
        let add = json!([
            {"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "--event-ttl=2h"},
            // Otherwise it waits out its grace period for watches that never end.
            {"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "--shutdown-watch-termination-grace-period=1s"},
            {"op": "add", "path": "/spec/rollout/minReadySeconds", "value": 1},
            // The budget alone keeps the cluster up then.
            {"op": "add", "path": "/spec/rollout/standIn", "value": false},
        ]);
        let monitor = Monitor::during(&api, || {
            lab.kubectl(["patch", "sps", "kube-apiserver", "--type=json", "-p", &add.to_string()]).unwrap();
            api.settled(2);
        });
        assert_eq!((monitor.most_down, monitor.downtime.len()), (1, 3));
    });
    assert!(rounds > 0 && outages == 0, "{outages} of {rounds}");
    assert!(manifests(&lab, Component::ApiServer).iter().all(|text| text.contains("--event-ttl=2h")));

    an_upgrade_keeps_our_flags_and_kubeadms_image(&lab);
}

/// On the scheduler, which restarts in a second. This cluster has no configuration of kubeadm's to keep a flag in.
fn an_upgrade_keeps_our_flags_and_kubeadms_image(lab: &Lab) {
    let (component, set) = (Component::Scheduler, Set::new(lab, "kube-scheduler", 10259));
    let have = |words: &str| manifests(lab, component).iter().filter(|text| text.contains(words)).count();
    let all = lab.node_names().len();
    set.patch(&json!({"rollout": {"maxUnavailable": 2, "minReadySeconds": 0}, "drift": "Repair"}));
    lab.run(r#"patch sps kube-scheduler --type=json -p [{"op":"add","path":"/spec/template/spec/containers/0/command/-","value":"--profiling=false"}]"#);
    set.settled(2);

    let tag = format!("{}.99", component.tag().unwrap().rsplit_once('.').unwrap().0);
    lab.load(&component.image(&tag).unwrap()).unwrap();
    for node in lab.node_names() {
        lab.kubeadm_regenerate(&node, component, &[("v", "1")], Some(&tag)).unwrap();
    }
    lab.eventually("our flag to come back", || have("--profiling=false") == all);
    set.settled(2);
    assert_eq!([&tag, "--v=1"].map(have), [all; 2]);

    // An edit by hand is still drift, which a restart cannot get past, and which can be merged.
    set.patch(&json!({"drift": "Report"}));
    let path = component.manifest().display().to_string();
    lab.write(NODE, &path, &lab.read(NODE, &path).replace("--profiling=false", "--profiling=true"));
    set.until("the drift", |status| says(status, "Degraded", "adopt --merge kube-scheduler"));
    let (status, restart) = (lab.cli("status kube-scheduler"), lab.cli("restart kube-scheduler"));
    assert!(
        String::from_utf8_lossy(&status.stdout).contains("Blocked: ") && !restart.status.success(),
        "{status:?} {restart:?}"
    );
    lab.adopt("--merge kube-scheduler");
    set.settled(3);
    assert_eq!([&tag, "--v=1", "--profiling=true"].map(have), [all; 3]);
}
