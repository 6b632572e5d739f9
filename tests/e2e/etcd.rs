//! `examples/etcd` keeps its quorum, and every write that it acknowledged.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use static_pod_operator::api::{Phase, Revision, StaticPodSetStatus};
use testbed::{Image, Options};

use crate::lab::{Lab, Monitor, Set, beside, entry, project, says};

const SNAPSHOT_FLAG: &str = "command/9";

/// Starts the rollout of a revision, and does something to it.
type Act = fn(&Set, i32);

#[test]
fn etcd_never_loses_quorum_or_a_write() {
    keeps_quorum_and_writes_through(&[
        ("the leader is first by name", roll_past_the_leader),
        ("a dead Node is deleted, and boots again", delete_a_dead_node),
        ("a drain that starts during a swap", |set, revision| race_a_drain(set, revision, Some(Phase::Committing))),
        ("the node being updated dies", kill_the_swapping_node),
    ]);
}

#[test]
#[ignore = "long: four rollouts and three reboots"]
fn etcd_outlasts_the_operator_early_drains_and_a_dead_canary() {
    keeps_quorum_and_writes_through(&[
        ("a flag change, with the operator killed", kill_the_operator),
        ("a drain that starts with the rollout", |set, revision| race_a_drain(set, revision, None)),
        ("a drain that starts as a node is claimed", |set, revision| race_a_drain(set, revision, Some(Phase::Staging))),
        ("an updated node dies", kill_an_updated_node),
    ]);
}

#[test]
#[ignore = "long: three rollouts and a reboot"]
fn etcd_outlasts_a_peers_reboot_and_changes_of_its_members() {
    keeps_quorum_and_writes_through(&[
        ("a peer reboots as the rollout starts", reboot_a_peer),
        ("a voter that never starts is added, and removed", add_a_voter),
        ("a learner is added", |set, revision| {
            etcdctl(set.lab, "node-1", "member add learner --learner --peer-urls=http://127.0.0.1:1");
            change_a_flag(set, revision);
            assert_eq!(set.settled(revision).progress.etcd.unwrap().voters, 3);
        }),
    ]);
}

fn keeps_quorum_and_writes_through(story: &[(&str, Act)]) {
    let Some(lab) = Lab::boot(Options::nodes(3)) else { return };
    lab.load(&Image::etcd().unwrap()).unwrap();
    lab.kubectl(["apply", "-k", &project("examples/etcd")]).unwrap();
    let set = Set::new(&lab, "etcd", 2379);
    set.settled(1);

    let (mut acknowledged, mut writes) = (BTreeSet::new(), 0);
    let (mut failures, mut most_failures) = (0, 0);
    let client = || {
        writes += 1;
        let key = format!("key-{writes}");
        if put(&lab, &format!("node-{}", writes % 3 + 1), &key).is_ok_and(|stored| stored) {
            acknowledged.insert(key);
            failures = 0;
        } else {
            failures += 1;
            most_failures = most_failures.max(failures);
        }
    };
    beside(client, || {
        for (revision, (title, act)) in (2..).zip(story) {
            let monitor = Monitor::during(&set, || {
                act(&set, revision);
                set.settled(revision);
            });
            assert_eq!((monitor.most_down, monitor.downtime.len()), (1, 3), "{title}");
        }
    });

    println!("{} of {writes} writes were acknowledged, and {most_failures} failed in a row", acknowledged.len());
    // Each member is tried in turn, and an election can outlast two rounds.
    assert!(!acknowledged.is_empty() && most_failures < 9);
    for node in lab.node_names() {
        let keys = etcdctl(&lab, &node, "get --prefix --keys-only key-");
        let stored: BTreeSet<String> = keys.split_whitespace().map(String::from).collect();
        assert_eq!(acknowledged.difference(&stored).next(), None, "on {node}");
    }
}

/// Tries again, since etcd refuses a change of members for some seconds after one of them has connected.
fn etcdctl(lab: &Lab, node: &str, words: &str) -> String {
    let (endpoint, mut output) = (format!("--endpoints=http://{}:2379", lab.node_ip(node).unwrap()), None);
    lab.eventually(words, || {
        output = testbed::run(lab.network_command("etcdctl").unwrap().arg(&endpoint).args(words.split(' '))).ok();
        output.is_some()
    });
    output.unwrap()
}

/// The id of the member whose line in the list has these words.
fn member_id(lab: &Lab, words: &str) -> String {
    let listed = etcdctl(lab, "node-1", "member list");
    listed.lines().find(|line| line.contains(words)).unwrap().split(',').next().unwrap().into()
}

fn put(lab: &Lab, node: &str, key: &str) -> std::io::Result<bool> {
    let mut stream = lab.connect((lab.node_ip(node).unwrap(), 2379), Duration::from_millis(300))?;
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    let body = json!({"key": STANDARD.encode(key), "value": ""}).to_string();
    write!(stream, "POST /v3/kv/put HTTP/1.1\r\nHost: etcd\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    Ok(status.ends_with(b" 200"))
}

fn change_a_flag(set: &Set, revision: i32) {
    let patch = json!([{"op": "replace", "path": format!("/spec/template/spec/containers/0/{SNAPSHOT_FLAG}"), "value": format!("--snapshot-count=1000{revision}")}]);
    set.lab.kubectl(["patch", "sps", "etcd", "--type=json", "-p", &patch.to_string()]).unwrap();
}

/// The first node to reach `phase`, or to pass it.
fn first_in(set: &Set, phase: Phase) -> String {
    let find = |status: &StaticPodSetStatus| {
        let has_reached = |found: Phase| phase == Phase::Staging || found == phase;
        status
            .members()
            .find(|entry| entry.installation.phase().is_some_and(has_reached))
            .map(|entry| entry.node_name.to_string())
    };
    find(&set.until("a node to start", |status| find(status).is_some())).unwrap()
}

fn roll_past_the_leader(set: &Set, revision: i32) {
    let lab = set.lab;
    let leads = |node: &String| etcdctl(lab, node, "endpoint status").split(", ").nth(4) == Some("true");
    let leader = lab.node_names().into_iter().find(leads).unwrap();
    etcdctl(lab, &leader, &format!("move-leader {}", member_id(lab, "node-1")));
    change_a_flag(set, revision);
    let status = set.settled(revision);
    let last = status.members().max_by_key(|entry| entry.installation.settled_time).unwrap();
    assert_eq!((last.node_name.as_str(), &last.installation.etcd_snapshot), ("node-1", &None));
}

/// How many guards a drain must leave.
fn drain_floor(lab: &Lab) -> String {
    lab.run("-n kube-system get pdb etcd-guard -o jsonpath={.spec.minAvailable}")
}

fn delete_a_dead_node(set: &Set, revision: i32) {
    let lab = set.lab;
    // Not the operator's, whose successor would take a while.
    let holder = lab.run("-n static-pod-operator get lease static-pod-operator -o jsonpath={.spec.holderIdentity}");
    let pods = lab.run("-n static-pod-operator get pods -o wide --no-headers");
    let leading = pods.lines().find(|line| line.split(' ').next().is_some_and(|pod| holder.contains(pod)));
    let dead = ["node-3", "node-2"].into_iter().find(|node| leading.is_none_or(|line| !line.contains(node))).unwrap();
    lab.stop_node(dead).unwrap();
    change_a_flag(set, revision);
    set.until("etcd to object, or the Node to be missed", |status| {
        [format!("of its 3 members, and {dead} did not answer"), format!("{dead} is not Ready")]
            .iter()
            .any(|words| says(status, "Progressing", words))
    });
    lab.run(&format!("delete node {dead}"));
    set.until("the floor to hold", |status| {
        says(status, "Progressing", "etcd has 3 members and needs 2 on the set's 2")
    });
    assert_eq!(drain_floor(lab), "2");
    lab.boot_node(dead).unwrap();
    // A kubelet may not give itself that label.
    let label = ["label", "node", dead, "node-role.kubernetes.io/control-plane=", "--overwrite"];
    lab.eventually("the Node to register", || lab.kubectl(label).is_ok());
    set.until("the Node to return", |status| status.members().count() == 3);
}

fn reboot_a_peer(set: &Set, revision: i32) {
    set.lab.stop_node("node-3").unwrap();
    change_a_flag(set, revision);
    set.lab.boot_node("node-3").unwrap();
}

fn add_a_voter(set: &Set, revision: i32) {
    etcdctl(set.lab, "node-1", "member add absent --peer-urls=http://127.0.0.1:1");
    change_a_flag(set, revision);
    set.until("the floor to rise", |status| says(status, "Progressing", "etcd has 4 members and needs 3"));
    set.lab.eventually("drains to follow", || drain_floor(set.lab) == "3");
    etcdctl(set.lab, "node-1", &format!("member remove {}", member_id(set.lab, "unstarted")));
}

fn kill_the_operator(set: &Set, revision: i32) {
    change_a_flag(set, revision);
    let node = first_in(set, Phase::Committing);
    let pods = "-l app.kubernetes.io/name=static-pod-operator";
    for node in set.lab.node_names() {
        set.lab.node_shell(&node, r#"for p in /proc/[0-9]*; do if grep -qa log-format=json $p/cmdline && [ "$(cat $p/comm)" = static-pod-oper ]; then kill -9 ${p#/proc/}; fi; done"#).unwrap();
    }
    set.lab.eventually("the operator to restart", || {
        let counts = set.lab.run(&format!("-n static-pod-operator get pods {pods} -o jsonpath={{..restartCount}}"));
        counts.split_whitespace().filter(|count| *count != "0").count() == 2
    });
    set.settled(revision);
    let swaps = set.lab.run("get events --field-selector reason=NodeUpdating");
    assert_eq!(swaps.matches(&format!("{node}: swapping in revision {revision}")).count(), 1, "{swaps}");
}

/// Whoever wins, the drained node is really powered off, as it would be on patch night.
fn race_a_drain(set: &Set, revision: i32, cue: Option<Phase>) {
    let lab = set.lab;
    let node = std::thread::scope(|scope| {
        scope.spawn(|| change_a_flag(set, revision));
        let busy = cue.map(|phase| first_in(set, phase));
        let node = lab.node_names().into_iter().rev().find(|node| Some(node) != busy.as_ref()).unwrap();
        lab.run(&format!("drain {node} --timeout=5m"));
        node
    });
    lab.stop_node(&node).unwrap();
    set.until("the rollout to wait for the drain", |status| says(status, "Progressing", &format!("{node} is")));
    lab.boot_node(&node).unwrap();
    lab.wait_node_ready(&node).unwrap();
    lab.run(&format!("uncordon {node}"));
}

fn kill_an_updated_node(set: &Set, revision: i32) {
    set.patch(&json!({"rollout": {"maxUpdated": 1}}));
    change_a_flag(set, revision);
    let status = set.until("the canary", |status| {
        status.condition("Progressing").is_some_and(|progressing| progressing.reason == "Capped")
            && status
                .members()
                .all(|entry| entry.guarding.guard.as_ref().is_some_and(|guard| guard.ready == Some(true)))
    });
    let dead = status
        .members()
        .find(|entry| entry.installation.current_revision == Some(Revision(revision)))
        .unwrap()
        .node_name
        .to_string();
    set.lab.stop_node(&dead).unwrap();
    set.patch(&json!({"rollout": {"maxUpdated": null}}));
    let status = set.until("the rollout to name the dead node", |status| {
        let is_named = |reason: &&str| says(status, "Progressing", &format!("{dead} {reason}"));
        ["did not answer", "is not Ready"].iter().any(is_named)
            && !status.members().any(|entry| entry.installation.is_claimed())
    });
    println!("blocked while the dead Node had nodeReady={:?}", entry(&status, &dead).membership.node_ready);
    set.lab.boot_node(&dead).unwrap();
}

fn kill_the_swapping_node(set: &Set, revision: i32) {
    change_a_flag(set, revision);
    let node = first_in(set, Phase::Committing);
    let flag = format!("--snapshot-count=1000{revision}");
    set.lab.eventually("the rename", || set.lab.read(&node, "/etc/kubernetes/manifests/etcd.yaml").contains(&flag));
    set.lab.stop_node(&node).unwrap();
    set.lab.boot_node(&node).unwrap();
}
