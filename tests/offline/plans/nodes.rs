//! What is particular to one node: a virtual address, a private root mount, its distribution.

use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use static_pod_operator::api::Paths;
use static_pod_operator::common::NodeView;

use super::{Row, Scene, each};

fn hold(scene: &mut Scene, numbers: &[usize]) {
    let mut staged = scene.entry(1)["attempt"].clone();
    staged["holdsAddress"] = json!(true);
    for number in numbers {
        scene.entry(*number)["attempt"] = staged.clone();
    }
}

#[test]
fn the_holder_of_an_address_waits_only_for_nodes_that_can_go_before_it() {
    let rows: [Row<bool>; 7] = [
        ("the others have yet to go", |scene| hold(scene, &[1]), false),
        ("each has an address that the pod names", |scene| hold(scene, &[1, 2, 3]), true),
        (
            "the others are done",
            |scene| {
                hold(scene, &[1]);
                for number in [2, 3] {
                    (scene.entry(number)["currentRevision"], scene.entry(number)["currentHash"]) =
                        (json!(2), json!("new"));
                }
            },
            true,
        ),
        (
            "the others wait until it can read their encryption keys",
            |scene| {
                hold(scene, &[1]);
                (scene.name, scene.set["metadata"]["name"]) = ("kube-apiserver", json!("kube-apiserver"));
                for number in [2, 3] {
                    scene.entry(number)["agreement"] = json!({"revision": 2, "keys": "k", "waiting": true});
                }
            },
            true,
        ),
        (
            "it is the canary",
            |scene| {
                hold(scene, &[1]);
                scene.set["spec"]["rollout"]["canary"] = json!(["node-1"]);
            },
            true,
        ),
        (
            "the others are skipped",
            |scene| {
                hold(scene, &[1]);
                scene.set["spec"]["rollout"]["skipNodes"] = json!(["node-2", "node-3"]);
            },
            true,
        ),
        (
            "the last one leads etcd, and waits for it",
            |scene| {
                hold(scene, &[1, 2]);
                scene.set["status"]["etcd"] =
                    json!({"voters": 3, "outside": 0, "since": super::NOW, "leader": "node-3"});
            },
            true,
        ),
    ];
    each(rows, "installer", |status, _, goes| (status["nodeStatuses"][0]["targetRevision"] == 2) == goes);
}

#[test]
fn holders_that_wait_leave_room_for_the_others_to_stage() {
    let mut scene = Scene::new();
    hold(&mut scene, &[1, 2]);
    let (status, _) = scene.plan("installer");
    assert_eq!(status["nodeStatuses"][2]["attempt"]["phase"], "Staging", "{status:#}");
}

#[test]
fn a_pod_that_a_private_root_stops_is_deleted_once_its_node_is_listed() {
    let mut scene = Scene::new();
    scene.run("stage", "Pending", 1);
    let message = r#"failed to generate spec: path "/" is mounted on "/" but it is not a shared or slave mount"#;
    let waiting = json!({"waiting": {"reason": "CreateContainerError", "message": message}});
    scene.pods[0]["status"]["containerStatuses"] = json!([{"name": "stage", "state": waiting}]);
    let (status, effects) = scene.plan("node-status");
    assert_eq!((&status["privateRootNodes"], effects.contains("delete")), (&json!(["node-1"]), false), "{effects}");
    scene.set["status"]["privateRootNodes"] = json!(["node-1", "deleted"]);
    let (status, effects) = scene.plan("node-status");
    assert_eq!(status["privateRootNodes"], json!(["node-1"]));
    assert!(effects.contains("delete Pod web-stage-node-1-a"), "{effects}");
}

#[test]
fn the_default_manifest_directory_is_that_of_the_nodes_distribution() {
    for (version, given, expected) in [
        ("v1.34.3", "/etc/kubernetes/manifests", "/etc/kubernetes/manifests"),
        ("v1.34.1+k3s1", "/etc/kubernetes/manifests", "/var/lib/rancher/k3s/agent/pod-manifests"),
        ("v1.34.1+rke2r1", "/etc/kubernetes/manifests", "/var/lib/rancher/rke2/agent/pod-manifests"),
        ("v1.34.1+k3s1", "/etc/kubernetes/manifests/", "/etc/kubernetes/manifests/"),
    ] {
        let node: Node = serde_json::from_value(json!({"status": {"nodeInfo": {"kubeletVersion": version}}})).unwrap();
        let paths = Paths { manifest_dir: given.into(), ..Paths::default() };
        assert_eq!(NodeView::from(node).paths(&paths).manifest_dir, expected);
    }
}
