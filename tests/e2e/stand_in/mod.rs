//! Trials and stand-ins, on control planes that `kubeadm init` has made.

mod kills;
mod plane;

use std::process::Command;

use serde_json::{Value, json};
use static_pod_operator::api::{FailureOutcome, StaticPodSetStatus};
use testbed::{Cluster, Options};

use self::plane::{API, AUDIT, Plane};
use crate::lab::{BINARY, MANIFESTS, OPERATORS, Set, beside};

const FIRST: &str = "node-1";

fn assert_no_caveat(status: &StaticPodSetStatus) {
    assert!(status.members().all(|entry| entry.installation.last_swap_caveat.is_none()), "{status:#?}");
}

/// Has `edit` make a revision, which must halt with `words` while every pod of the set runs on.
fn fails_its_trial(set: &Set, revision: i32, words: &str, edit: impl FnOnce()) {
    let before = set.containers();
    edit();
    let failed = set.halted(revision).installation;
    let message = failed.last_failed_message.unwrap();
    assert_eq!(failed.last_failed_reason, Some(FailureOutcome::FailedTrial), "{message}");
    assert!(message.contains(words), "{message}");
    set.assert_not_restarted(&before);
}

/// Revisions 1 and 2, on defaults.
fn a_good_change_and_a_typo_go_unnoticed(plane: &Plane) {
    let set = plane.set(API);
    plane.add_rules();
    plane.unnoticed(|| {
        plane.overlay(&json!({}));
        assert_no_caveat(&set.settled(1));
    });
    for node in plane.lab.node_names() {
        for file in ["audit.log", "audit-stand-in.log"] {
            let log = plane.lab.read(&node, &format!("{AUDIT}/{file}"));
            let whole = log.rsplit_once('\n').unwrap_or_else(|| panic!("{file} on {node} has no event")).0;
            let events: Vec<Value> = whole.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert!(
                events
                    .iter()
                    .any(|event| event["objectRef"]["name"].as_str().is_some_and(|name| name.starts_with("knocked-"))),
                "{file} on {node}"
            );
        }
    }
    plane.unnoticed(|| fails_its_trial(&set, 2, "level: Unsupported value", || plane.audit("Metadta")));
}

/// Revision 3. The old server could read nothing that the new one writes, so it is the one that stands in.
fn a_first_key_goes_unnoticed(plane: &Plane) {
    let key = json!({"aescbc": {"keys": [{"name": "one", "secret": "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="}]}});
    let keys = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [key, {"identity": {}}]}],
    });
    plane.lab.run(&format!("-n kube-system create secret generic keys --from-literal=config.yaml={keys}"));
    let policy = std::fs::read_to_string(crate::lab::project("examples/kube-apiserver/policy.yaml")).unwrap();
    plane.apply(&policy.replace("name: audit", "name: mended"));
    plane.unnoticed(|| {
        let mounts = json!({"/etc/keys": {"secret": "keys"}, "/etc/audit": {"configMap": "mended"}});
        plane.overlay(
            &json!({"overlay": {"flags": {"encryption-provider-config": "/etc/keys/config.yaml"}, "mounts": mounts}}),
        );
        assert_no_caveat(&plane.set(API).settled(3));
    });
}

fn the_controllers_are_tried_too(plane: &Plane) {
    for name in ["kube-controller-manager", "kube-scheduler"] {
        let (set, holder) =
            (plane.set(name), format!("-n kube-system get lease {name} -o jsonpath={{.spec.holderIdentity}}"));
        let leader = plane.lab.run(&holder);
        // Its trial runs and is healthy, but for the probe.
        let probe = json!({"httpGet": {"path": "/misspelt"}, "failureThreshold": 1, "initialDelaySeconds": 3, "periodSeconds": 1, "timeoutSeconds": 1});
        let patch = json!({"spec": {"containers": [{"name": name, "startupProbe": probe}]}});
        fails_its_trial(&set, 1, "startupProbe", || {
            set.apply(&json!({"overlay": {"flags": {"leader-elect": false}, "patch": patch}}))
        });
        fails_its_trial(&set, 2, "unknown flag: --profilng", || {
            set.apply(&json!({"overlay": {"flags": {"profilng": false}}}))
        });
        assert_eq!(plane.lab.run(&holder), leader);
    }
}

fn an_upgrade_is_checked(plane: &Plane) {
    let (lab, version) = (&plane.lab, &Cluster::kubeadm_versions().unwrap()[1]);
    let check = |version: &str| {
        let output = lab.cli(&format!("upgrade-check --to {version}"));
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let files = || [API, "kube-controller-manager", "kube-scheduler"].map(|name| plane.manifest(FIRST, name));
    let before = files();
    let (code, said) = check(version);
    assert!(code == 1 && said.matches("cannot be pulled").count() == 3, "{said}");
    lab.load_newer_images().unwrap();
    let (code, said) = check(version);
    assert!(code == 0 && said.matches(" passes").count() == 3, "{said}");

    // A gate that the running version has and the next does not, in an entry that no manifest has yet.
    let config = lab.run("-n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}");
    let mut config = static_pod_operator::manifest::yaml::as_the_kubelet_reads(config.as_bytes()).unwrap();
    config["apiServer"]["extraArgs"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "feature-gates", "value": "DevicePluginCDIDevices=true"}));
    let patch = json!({"data": {"ClusterConfiguration": config.to_string()}}).to_string();
    lab.kubectl(["-n", "kube-system", "patch", "configmap", "kubeadm-config", "-p", &patch]).unwrap();
    let (code, said) = check(version);
    assert!(code == 1 && said.contains("kube-apiserver fails") && said.contains("unrecognized feature gate"), "{said}");

    // Killed in mid-trial, with its pod, it leaves nothing either.
    let mut command = Command::new(BINARY);
    let mut running =
        command.args(["upgrade-check", "--to", version, "--kubeconfig"]).arg(lab.kubeconfig()).spawn().unwrap();
    lab.eventually("a trial", || !plane.pids(FIRST, r#""task":{"tidy""#).is_empty());
    running.kill().and_then(|()| running.wait()).unwrap();
    plane.shell(FIRST, &format!("kill -KILL {} || true", plane.pids(FIRST, r#""task":{"upgradeCheck""#).join(" ")));
    plane.await_calm(FIRST);
    assert_eq!(files(), before);
    // The newer server makes these as soon as it has an etcd.
    assert!(lab.kubectl(["get", "clusterrole", "system:controller:resource-claim-controller"]).is_err());
}

/// With no trial, the bad pod takes the only API server away, and the node falls back by itself.
fn a_node_short_of_memory_says_so_and_comes_back_unaided(plane: &Plane) {
    let good = plane.manifest(FIRST, API);
    plane.shell(FIRST, "sed 's/^MemAvailable:.*/MemAvailable: 307200 kB/' /proc/meminfo >/run/meminfo; mount --bind /run/meminfo /proc/meminfo");
    plane.set(API).patch(&json!({"overlay": {"flags": {"audit-log-maxsiez": 1}}}));
    let failed = plane.set(API).halted(4).installation;
    let (message, caveat) = (failed.last_failed_message.unwrap(), failed.last_swap_caveat.unwrap());
    assert_eq!((failed.last_failed_reason, plane.manifest(FIRST, API)), (Some(FailureOutcome::FellBack), good));
    assert!(
        message.contains("exited with code 1") && message.contains("maxsiez") && !message.contains("kubelet"),
        "{message}"
    );
    assert!(caveat.starts_with("no trial and no stand-in, because the node has 300 MiB"), "{caveat}");
}

#[test]
fn the_only_api_server_is_changed_with_no_failed_request() {
    let Some(plane) = Plane::boot(Options::kubeadm_cluster(1)) else { return };
    a_good_change_and_a_typo_go_unnoticed(&plane);
}

#[test]
#[ignore = "long: a dozen trials"]
fn a_first_key_the_controllers_and_an_upgrade_are_tried_if_there_is_memory() {
    let Some(plane) = Plane::boot(Options::kubeadm_cluster(1)) else { return };
    a_good_change_and_a_typo_go_unnoticed(&plane);
    a_first_key_goes_unnoticed(&plane);
    the_controllers_are_tried_too(&plane);
    an_upgrade_is_checked(&plane);
    a_node_short_of_memory_says_so_and_comes_back_unaided(&plane);
}

/// Its containers in the watchdog, the stand-in and an upgrade check then run in the API server's image.
#[test]
#[ignore = "long: a second control plane"]
fn an_operator_behind_a_pull_secret_changes_it_with_no_failed_request() {
    let Some(plane) = Plane::boot(Options::kubeadm_cluster(1)) else { return };
    let (lab, patch) = (&plane.lab, r#"{"spec":{"template":{"spec":{"imagePullSecrets":[{"name":"registry"}]}}}}"#);
    lab.run(&format!("-n static-pod-operator patch deployment static-pod-operator -p {patch}"));
    lab.await_operator();
    lab.eventually("the old operator to go", || lab.images(OPERATORS).len() == 2);
    let mut has_copied = false;
    let look = || {
        has_copied |= lab.ls(FIRST, MANIFESTS).iter().any(|name| name.contains("stand-in") && name.ends_with("program"))
    };
    beside(look, || a_good_change_and_a_typo_go_unnoticed(&plane));
    assert!(has_copied);
    let checked = lab.cli(&format!("upgrade-check --to {}", Cluster::kubeadm_versions().unwrap()[0]));
    assert!(checked.status.success(), "{checked:?}");
    plane.await_calm(FIRST);
}

#[test]
#[ignore = "long: three API servers, and a fourth beside them"]
fn three_api_servers_are_changed_with_no_failed_request() {
    let Some(plane) = Plane::boot(Options::kubeadm_cluster(3)) else { return };
    a_good_change_and_a_typo_go_unnoticed(&plane);
}

/// kubeadm's own flags keep the old server for its whole grace period, with its port closed.
#[test]
#[ignore = "long: two API servers take 30 s each to stop"]
fn clients_on_loopback_reach_the_stand_in_with_ipv6_and_without() {
    let Some(plane) = Plane::boot(Options::kubeadm()) else { return };
    for (revision, has_ipv6) in [(1, true), (2, false)] {
        if !has_ipv6 {
            plane.shell(FIRST, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
            // The running server calls itself at the address that has just gone.
            plane.shell(FIRST, &format!("kill -KILL {}", plane.pids(FIRST, "--secure-port=6443").join(" ")));
            plane.lab.eventually("the server to return", || plane.lab.kubectl(["get", "--raw=/readyz"]).is_ok());
        }
        plane.overlay(&json!({"overlay": {"flags": {"event-ttl": format!("{revision}h")}}}));
        plane
            .lab
            .eventually("the old server to stop listening", || plane.shell(FIRST, "ss -Hltn sport = 6443").is_empty());
        let call = "bash -c ': </dev/tcp/127.0.0.1/6443' && ss -Hltn sport = 6443";
        plane.lab.eventually("the stand-in to answer", || {
            plane.lab.node_shell(FIRST, call).is_ok_and(|listeners| {
                assert_eq!(listeners, "", "only the new server has answered");
                true
            })
        });
        let caveat = plane.set(API).settled(revision).members().next().unwrap().installation.last_swap_caveat.clone();
        assert_eq!(caveat.is_none(), has_ipv6, "{caveat:?}");
        plane.await_calm(FIRST);
    }
}
