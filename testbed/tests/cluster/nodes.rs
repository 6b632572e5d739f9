//! These share one cluster. A test that harms a node adds its own.

use std::{net::IpAddr, sync::OnceLock};

use serde_json::json;
use testbed::{Cluster, Image, Options};

use crate::{
    BRIEFLY, boot, eventually,
    pods::{self, WEB_PORT, pod, wait_for_field},
};

fn shared() -> Option<&'static Cluster> {
    static CLUSTER: OnceLock<Cluster> = OnceLock::new();
    let options = Options::nodes(2);
    Cluster::can_boot(&options).then(|| CLUSTER.get_or_init(|| boot(options).unwrap()))
}

fn has_image(cluster: &Cluster, node: &str, tag: &str) -> bool {
    cluster.node_shell(node, "ctr --namespace k8s.io images list --quiet").unwrap().contains(tag)
}

#[test]
fn pods_reach_the_api_through_its_service() {
    let Some(cluster) = shared() else { return };
    pods::assert_pods_reach_the_api(cluster);
}

#[test]
fn a_pod_can_inspect_its_node() {
    let Some(cluster) = shared() else { return };
    cluster.kubectl(["create", "secret", "generic", "word", "--from-literal=word=sesame"]).unwrap();
    let script = "test -S /host/run/containerd/containerd.sock; ls /host/var/log/pods | grep inspector; pidof kubelet
                  if touch /host/probe; then exit 1; fi
                  touch /tmp/ready; until [ -e /tmp/done ]; do sleep 0.1; done
                  cat /secret/word >/dev/termination-log";
    let mut inspector = pod("inspector", script);
    let spec = &mut inspector["spec"];
    spec["nodeName"] = json!("node-1");
    spec["hostNetwork"] = json!(true);
    spec["hostPID"] = json!(true);
    spec["volumes"] = json!([{ "name": "host", "hostPath": { "path": "/" } }, { "name": "word", "secret": { "secretName": "word" } }]);
    spec["containers"][0]["volumeMounts"] = json!([
        { "name": "host", "mountPath": "/host", "readOnly": true, "mountPropagation": "HostToContainer" },
        { "name": "word", "mountPath": "/secret" },
    ]);
    spec["containers"][0]["readinessProbe"] =
        json!({ "exec": { "command": ["cat", "/tmp/ready"] }, "periodSeconds": 1 });
    cluster.apply(&inspector.to_string()).unwrap();

    cluster.kubectl(["wait", "pod/inspector", "--for=condition=Ready", "--timeout=2m"]).unwrap();
    // The pod may end, and take this command with it, before kubectl hears back.
    let _ = cluster.kubectl(["exec", "inspector", "--", "touch", "/tmp/done"]);
    assert_eq!(wait_for_field(cluster, "inspector", "/status/containerStatuses/0/state/terminated/message"), "sesame");
}

#[test]
fn an_image_on_one_node_cannot_be_pulled_by_another() {
    let Some(cluster) = shared() else { return };
    let tag = "localhost/rare:dev";
    cluster.load_on("node-1", &Image::busybox().unwrap().tag(tag)).unwrap();
    assert!(has_image(cluster, "node-1", tag));

    let mut puller = pod("puller", "true");
    puller["spec"]["nodeName"] = json!("node-2");
    puller["spec"]["containers"][0]["image"] = json!(tag);
    cluster.apply(&puller.to_string()).unwrap();
    eventually("the pull to fail", || {
        let reason = wait_for_field(cluster, "puller", "/status/containerStatuses/0/state/waiting/reason");
        reason == "ErrImagePull" || reason == "ImagePullBackOff"
    });
    assert_eq!(cluster.node_shell("node-2", "ip route show default").unwrap(), "");
}

#[test]
fn a_broken_archive_does_not_spoil_later_loads() {
    let Some(cluster) = shared() else { return };
    cluster.load_image(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap_err();
    cluster.load(&Image::busybox().unwrap().tag("localhost/later:dev")).unwrap();
    assert!(has_image(cluster, "node-2", "localhost/later:dev"));
}

#[test]
fn a_node_keeps_its_disk_until_it_is_wiped() {
    let Some(cluster) = shared() else { return };
    let name = &format!("{}.{}.example.com", "a".repeat(62), "b".repeat(40));
    // Cordoned from the start, so that no other test's pod lands here.
    let object = json!({
        "apiVersion": "v1", "kind": "Node", "metadata": { "name": name }, "spec": { "unschedulable": true },
    });
    cluster.apply(&object.to_string()).unwrap();
    cluster.add_node(name).unwrap();
    cluster.add_node(name).unwrap_err();
    let labelled = cluster.kubectl(["get", "nodes", "--selector=node-role.kubernetes.io/control-plane="]).unwrap();
    assert!(labelled.contains(name));
    pods::install_web(cluster, name);
    pods::wait_for_web(cluster, name);

    let kubelet = || cluster.node_shell(name, "cat /run/kubelet.pid").unwrap();
    let before = kubelet();
    cluster.restart_kubelet(name).unwrap();
    assert_ne!(kubelet(), before);

    cluster.stop_node(name).unwrap();
    let silence = cluster.connect((cluster.node_ip(name).unwrap(), WEB_PORT), BRIEFLY).unwrap_err();
    assert_ne!(silence.kind(), std::io::ErrorKind::ConnectionRefused);
    cluster.load(&Image::busybox().unwrap().tag("localhost/meanwhile:dev")).unwrap();
    cluster.boot_node(name).unwrap();
    pods::wait_for_web(cluster, name);
    assert!(has_image(cluster, name, "localhost/meanwhile:dev"));

    cluster.wipe_node(name).unwrap();
    cluster.add_node(name).unwrap();
    assert!(!cluster.node_path(name, "/etc/kubernetes/manifests/web.yaml").unwrap().exists());
    assert!(has_image(cluster, name, "localhost/meanwhile:dev"));
}

#[test]
fn cut_nodes_reach_the_api_but_not_each_other() {
    let Some(cluster) = shared() else { return };
    pods::install_web(cluster, "node-2");
    let mut server = pod("server", &format!("exec httpd -f -p {WEB_PORT}"));
    server["spec"]["nodeName"] = json!("node-2");
    cluster.apply(&server.to_string()).unwrap();
    let pod_ip: IpAddr = wait_for_field(cluster, "server", "/status/podIP").as_str().unwrap().parse().unwrap();
    let peers = [cluster.node_ip("node-2").unwrap(), pod_ip];
    let reaches = |ip: IpAddr, port: u16| {
        cluster.node_shell("node-1", &format!("timeout 1 bash -c ': </dev/tcp/{ip}/{port}'")).is_ok()
    };
    eventually("traffic between nodes", || peers.iter().all(|ip| reaches(*ip, WEB_PORT)));

    cluster.cut_traffic_between(&["node-1", "node-2"]).unwrap();
    assert!(!peers.iter().any(|ip| reaches(*ip, WEB_PORT)));
    eventually("the API", || reaches([10, 96, 0, 1].into(), 443));
    pods::wait_for_web(cluster, "node-2");

    cluster.restore_traffic().unwrap();
    eventually("traffic to return", || peers.iter().all(|ip| reaches(*ip, WEB_PORT)));
}
