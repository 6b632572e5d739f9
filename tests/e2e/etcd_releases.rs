//! A lone etcd goes from one minor release to the next, and never back. Nothing in its manifest says that it is etcd.

use serde_json::json;
use static_pod_operator::api::FailureOutcome;
use testbed::{Image, Release, find_tool};

use crate::lab::{Lab, MANIFESTS, Set, entry, says};

const NODE: &str = "node-1";
const START: &str = r#"/bin/etcd --data-dir=/data --listen-peer-urls=http://127.0.0.1:12380 \
    --listen-client-urls=http://127.0.0.1:12379 --advertise-client-urls=http://127.0.0.1:12379 "$@" &
    trap 'kill $!; wait' TERM; wait $!"#;

/// Loads the two etcds that the test bed has as `store:old` and `store:new`. False unless they are a minor apart.
fn load_releases(lab: &Lab) -> bool {
    let mut releases = Release::BOTH.map(|release| {
        let program = release.find("etcd").unwrap();
        let version = testbed::run(std::process::Command::new(&program).arg("--version")).unwrap();
        (version.split('.').nth(1).unwrap().parse::<u32>().unwrap(), program)
    });
    releases.sort();
    for ((_, program), tag) in releases.iter().zip(["localhost/store:old", "localhost/store:new"]) {
        let image = Image::busybox().unwrap().program(program).unwrap().tag(tag);
        lab.load_on(NODE, &image.entrypoint(&["/bin/sh", "-c", START, "start"])).unwrap();
    }
    releases[0].0 + 1 == releases[1].0
}

#[test]
fn an_older_etcd_never_meets_data_that_a_newer_has_taken_over() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    if !load_releases(lab) {
        return eprintln!("SKIPPED: this needs two etcds that are one minor release apart");
    }
    let set = Set::new(lab, "store", 12379);
    let run = |tag: &str, flag: &str, probed_port: u16| {
        set.apply(&json!({
            "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": NODE}},
            "rollout": {"minReadySeconds": 1, "deadlineSeconds": if probed_port == set.port { 300 } else { 20 }},
            "template": {"spec": {
                "hostNetwork": true,
                "terminationGracePeriodSeconds": 2,
                "containers": [{
                    "name": "main", "image": format!("localhost/store:{tag}"), "args": [flag],
                    "readinessProbe": {"httpGet": {"host": "127.0.0.1", "port": probed_port, "path": "/health"}, "timeoutSeconds": 5},
                    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
                }],
                "volumes": [{"name": "data", "hostPath": {"path": "/var/lib/store", "type": "DirectoryOrCreate"}}],
            }},
        }));
    };
    let has_new = || lab.read(NODE, &format!("{MANIFESTS}/store.yaml")).contains("store:new");
    run("old", "--name=a", set.port);
    assert_eq!(set.settled(1).progress.etcd.unwrap().voters, 1);

    // The newer one never gets as far as the data.
    run("new", "--no-such-flag", set.port);
    assert_eq!(set.halted(2).installation.last_failed_reason, Some(FailureOutcome::FellBack));

    // It takes the data over, and then fails its probe.
    run("new", "--name=a", 1);
    let failed = set.halted(3).installation;
    assert_eq!(failed.last_failed_reason, Some(FailureOutcome::LeftInPlace));
    assert!(failed.last_failed_message.unwrap().contains("has taken over") && has_new());
    let snapshot = lab.node_path(NODE, failed.etcd_snapshot.unwrap()).unwrap();
    let restored = tempfile::tempdir().unwrap();
    let mut restore = std::process::Command::new(Release::Older.find("etcdutl").or(find_tool("etcdctl")).unwrap());
    testbed::run(restore.args(["snapshot", "restore"]).arg(snapshot).current_dir(&restored)).unwrap();

    let refusal = lab.on_node(NODE, "node restore store --force").unwrap_err().to_string();
    assert!(refusal.contains("has taken over"), "{refusal}");
    set.patch(&json!({"rollout": {"pinnedRevision": 1}}));
    set.until("the rollback to be refused", |status| {
        let setback = entry(status, NODE).installation.attempt.as_ref().and_then(|attempt| attempt.setback.as_ref());
        setback.is_some() && says(status, "Degraded", "keep the newer image")
    });
    assert!(has_new());

    run("new", "--name=b", set.port);
    set.patch(&json!({"rollout": {"pinnedRevision": null}}));
    set.settled(5);
    set.remove();
}
