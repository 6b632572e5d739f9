//! Clusters that the real `kubeadm init` and `join` have made, and that the real `kubeadm upgrade` takes to the next
//! minor version.

mod plane;
mod witness;

use serde_json::json;

use self::plane::{API, Form, KEY_FLAG, Plane, QUOTA};
use crate::lab::RESOURCES;

const FIRST: &str = "node-1";

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Running,
    ScaledToZero,
}

/// The scheduler restarts in a second, so it gets what kubeadm's configuration cannot carry, and what is hard to.
fn overlay_the_scheduler(plane: &Plane) {
    let patch = json!({"spec": {"terminationGracePeriodSeconds": 7}});
    let flags = json!({"bind-address": "0.0.0.0", "tls-cipher-suites": ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"]});
    let overlay = json!({"flags": flags, "env": {"ON": "${{ node.name }}"}, "patch": patch});
    plane.set("kube-scheduler").apply(&json!({"overlay": overlay, "rollout": {"minReadySeconds": 1}}));
    plane.complete("kube-scheduler");
}

fn assert_the_scheduler_has_its_overlay(plane: &Plane) {
    plane.complete("kube-scheduler");
    for node in plane.lab.node_names() {
        let pod = plane.pod(&node, "kube-scheduler");
        let (command, env) = (plane.command(&node, "kube-scheduler"), pod["spec"]["containers"][0]["env"].to_string());
        assert!(command.contains("SHA256 --tls-cipher-suites=TLS_ECDHE_ECDSA") && env.contains(&node), "{pod}");
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 7, "{node}");
    }
}

fn upgrade(plane: &Plane, operator: Operator) {
    let lab = &plane.lab;
    if operator == Operator::ScaledToZero {
        plane.scale_operator(0);
    }
    // kubeadm's manual drains each node, which takes its guard and its audit pod away.
    let drained = lab.node_names().into_iter().nth(1);
    for node in lab.node_names() {
        if drained.as_ref() == Some(&node) {
            plane.insist(&format!("cordon {node}"));
            plane.insist(&format!(
                "-n kube-system delete pods -l staticpod.dev/role,staticpod.dev/role!=operand --field-selector spec.nodeName={node}"
            ));
        }
        lab.kubeadm_upgrade(&node).unwrap();
    }
    if operator == Operator::ScaledToZero {
        let said = plane.status(API);
        assert!(!said.contains("Complete") && said.contains("yet to check"), "{said}");
        plane.scale_operator(2);
    }
    // A pod that has all of its changes from kubeadm is not restarted for them.
    let (sets, before) = ([API, "etcd"].map(|name| plane.set(name)), [API, "etcd"].map(|name| plane.files(name)));
    for (set, before) in sets.iter().zip(before) {
        plane.complete(set.name);
        assert_eq!(plane.files(set.name), before);
    }
    if let Some(node) = drained {
        plane.insist(&format!("uncordon {node}"));
    }
    plane.assert_version(1);
}

fn join(plane: &Plane, node: &str) {
    plane.lab.kubeadm_join(node).unwrap();
    for name in [API, "etcd"] {
        plane.set(name).until("the new node", |status| status.members().any(|entry| entry.node_name.as_str() == node));
        plane.complete(name);
    }
    plane.assert_serves(node);
}

/// With no SSH, and under the default `drift: Report`.
fn lose_the_key(plane: &Plane, node: &str) {
    let mut pod = plane.pod(node, API);
    pod["spec"]["containers"][0]["command"].as_array_mut().unwrap().retain(|word| word != KEY_FLAG);
    // The operator is away until the kubelet can no longer get a Secret, and then starts with none in its cache.
    plane.scale_operator(0);
    plane.lab.write(node, &Plane::path(API), &pod.to_string());
    plane
        .lab
        .eventually("a keyless API server", || plane.read_secret(node).is_err_and(|error| witness::is_keyless(&error)));
    plane.scale_operator(2);
    plane.lab.eventually("the key to come back", || plane.read_secret(node).is_ok());
    plane.complete(API);
}

fn overlays_outlast_kubeadm(nodes: usize, operator: Operator) {
    let Some(plane) = Plane::boot(nodes) else { return };
    for name in [API, "etcd", "kube-controller-manager", "kube-scheduler"] {
        let printed = plane.printed(&format!("adopt {name}"));
        assert!(printed.contains("overlay: {}") && !printed.contains("overrides"), "{printed}");
    }
    plane.customize(Form::Overlay);
    overlay_the_scheduler(&plane);
    lose_the_key(&plane, plane.lab.node_names().last().unwrap());
    plane.watched(|| {
        plane.lab.kubeadm_upgrade_failing(FIRST).unwrap();
        plane.complete(API);
        plane.assert_version(0);

        upgrade(&plane, operator);
        assert_the_scheduler_has_its_overlay(&plane);
    });

    // kubeadm's values come back, though its own manifest had ours.
    plane.set("kube-scheduler").apply(&json!({"overlay": {"flags": {"v": 1}}}));
    plane.complete("kube-scheduler");
    let (command, pod) = (plane.command(FIRST, "kube-scheduler"), plane.pod(FIRST, "kube-scheduler"));
    assert!(command.contains("--bind-address=127.0.0.1") && !command.contains("cipher"), "{command}");
    assert!(!pod.to_string().contains("receipt") && pod["spec"]["terminationGracePeriodSeconds"].is_null(), "{pod}");
}

fn templates_outlast_kubeadm(nodes: usize, operator: Operator) {
    let Some(plane) = Plane::boot(nodes) else { return };
    plane.customize(Form::Template);
    plane.watched(|| {
        upgrade(&plane, operator);
        if nodes == 1 {
            join(&plane, "node-2");
        }
    });

    // The template still has the old image, and a change to it brings only that change.
    plane.add_flag("etcd", "--max-txn-ops=256");
    plane.complete("etcd");
    for node in plane.lab.node_names() {
        assert!(plane.command(&node, "etcd").contains("--max-txn-ops=256"), "{node}");
        assert!(plane.pod(&node, "etcd").to_string().contains("probe-port"), "{node}");
    }
    plane.assert_version(1);
}

fn a_node_joins_and_the_pod_is_ejected(nodes: usize) {
    let Some(plane) = Plane::boot(nodes) else { return };
    let (lab, newcomer) = (&plane.lab, format!("node-{}", nodes + 1));
    let original = plane.config();
    plane.customize(Form::Overlay);

    // Another tool uploads its own copy, with an entry of its own.
    let mut theirs = original.clone();
    theirs["apiServer"]["extraArgs"].as_array_mut().unwrap().push(json!({"name": "event-ttl", "value": "2h"}));
    plane.upload_config(&theirs);
    lab.eventually("our entries to come back", || {
        let config = plane.config().to_string();
        ["event-ttl", "encryption-provider-config", "quota-backend-bytes"].iter().all(|entry| config.contains(entry))
    });

    plane.watched(|| {
        join(&plane, &newcomer);
        lab.kubeadm_reset(&newcomer).unwrap();
        join(&plane, &newcomer);
        lab.kubeadm_reset(&newcomer).unwrap();
        plane.insist(&format!("delete node {newcomer} --ignore-not-found"));
        lab.stop_node(&newcomer).unwrap();

        for name in [API, "etcd"] {
            plane.set(name).until("the node to go", |status| status.members().count() == nodes);
            plane.complete(name);
            assert!(plane.printed(&format!("eject {name}")).contains("is ejected"));
        }
        assert_eq!(lab.run("-n kube-system get secrets -l staticpod.dev/set -o name"), "");
        assert!(!plane.config().to_string().contains("static"), "{}", plane.config());
        assert_eq!(plane.config()["featureGates"], original["featureGates"]);
        plane.insist("-n static-pod-operator delete deployment static-pod-operator --ignore-not-found");
        let stayers = &lab.node_names()[..nodes];
        for node in stayers {
            assert_eq!(lab.ls(node, RESOURCES), [""; 0]);
            lab.node_shell(node, &format!("rmdir {RESOURCES}")).unwrap();
            assert_eq!(lab.node_shell(node, "stat -c %a /etc/kubernetes/kube-apiserver").unwrap(), "700\n");
        }
        for node in stayers {
            lab.kubeadm_upgrade(node).unwrap();
            plane.assert_serves(node);
            assert!(plane.command(node, API).contains("--event-ttl=2h") && plane.command(node, "etcd").contains(QUOTA));
        }
    });
}

#[test]
fn overlays_outlast_an_upgrade() {
    let Some(plane) = Plane::boot(1) else { return };
    plane.customize(Form::Overlay);
    plane.watched(|| upgrade(&plane, Operator::Running));
}

#[test]
#[ignore = "long: two upgrades, and the API server is changed three times"]
fn overlays_outlast_a_lost_key_a_failed_upgrade_and_an_upgrade() {
    overlays_outlast_kubeadm(1, Operator::Running);
}

#[test]
#[ignore = "long: a second upgrade"]
fn templates_outlast_an_upgrade_with_the_operator_down_and_reach_a_new_node() {
    templates_outlast_kubeadm(1, Operator::ScaledToZero);
}

#[test]
#[ignore = "long: two joins and an upgrade"]
fn a_node_joins_twice_and_an_ejected_pod_outlasts_an_upgrade() {
    a_node_joins_and_the_pod_is_ejected(1);
}

#[test]
#[ignore = "long: three nodes are upgraded"]
fn three_nodes_keep_their_overlays_with_the_operator_down() {
    overlays_outlast_kubeadm(3, Operator::ScaledToZero);
}

#[test]
#[ignore = "long: three nodes are upgraded"]
fn three_nodes_keep_their_templates() {
    templates_outlast_kubeadm(3, Operator::Running);
}

#[test]
#[ignore = "long: three nodes are upgraded"]
fn a_fourth_node_joins_and_three_are_ejected() {
    a_node_joins_and_the_pod_is_ejected(3);
}
