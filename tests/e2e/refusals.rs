//! What is refused before a node is touched.

use serde_json::json;
use static_pod_operator::api::{FailureOutcome, Phase};
use testbed::{BUSYBOX_IMAGE, Image};

use crate::lab::{Lab, MANIFESTS, Monitor, Set, entry, mount, says};

#[test]
#[ignore = "long: seven revisions"]
fn a_missing_image_or_host_path_costs_nothing() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set = Set::web(lab, "image", 8010, |_| {});
    set.settled(1);
    let before = set.containers();
    let monitor = Monitor::during(&set, || {
        set.edit("image", &json!("localhost/busybox:later"));
        let status = set
            .until("the refusal", |status| says(status, "Degraded", "image localhost/busybox:later cannot be pulled"));
        assert_eq!(status.progress.halted_revision, None);

        set.edit("image", &json!(BUSYBOX_IMAGE));
        set.settled(3);
        let www = json!({"name": "www", "configMap": {"name": "image"}});
        set.patch(&json!({"template": {"spec": {"volumes": [www, {"name": "extra", "hostPath": {"path": "/etc/absent.conf", "type": "File"}}]}}}));
        set.until("the refusal", |status| {
            says(status, "Degraded", "hostPath /etc/absent.conf of type File does not exist")
        });
        set.patch(&json!({"template": {"spec": {"volumes": [www]}}}));
        set.settled(5);
    });
    assert_eq!(monitor.most_down, 0);
    set.assert_not_restarted(&before);

    // The same pod that waited for the image goes on once the kubelet has it.
    set.edit("image", &json!("localhost/busybox:later"));
    set.patch(&json!({"rollout": {"maxUnavailable": 3}}));
    set.until("the refusal", |status| says(status, "Degraded", "cannot be pulled"));
    let later = Image::busybox().unwrap().tag("localhost/busybox:later");
    lab.load(&later).unwrap();
    set.settled(6);

    // The new image is there, but the one to fall back to has gone.
    let before = set.containers();
    for node in lab.node_names() {
        lab.node_shell(&node, "ctr --namespace k8s.io images remove localhost/busybox:later").unwrap();
    }
    set.edit("image", &json!(BUSYBOX_IMAGE));
    set.until("the refusal", |status| says(status, "Degraded", "image localhost/busybox:later cannot be pulled"));
    set.assert_not_restarted(&before);
    lab.load(&later).unwrap();
    set.settled(7);
    set.remove();
}

#[test]
fn other_peoples_files_are_named_and_left_alone() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let theirs = |image: &str| {
        let container = json!({"name": "other", "image": image, "command": ["sleep", "1h"]});
        let spec = json!({"hostNetwork": true, "terminationGracePeriodSeconds": 0, "containers": [container]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "taken", "namespace": "kube-system"}, "spec": spec}).to_string()
    };
    let (foreign, copy) = (format!("{MANIFESTS}/taken.yaml"), format!("{MANIFESTS}/taken.yaml.bak"));
    lab.write("node-1", &foreign, &theirs(BUSYBOX_IMAGE));
    lab.write("node-2", &foreign, &theirs(BUSYBOX_IMAGE));
    lab.write("node-2", &copy, &theirs(BUSYBOX_IMAGE));
    let (third, torn) = (&lab.node_names()[2], format!("{MANIFESTS}/torn"));
    lab.write(third, &torn, &theirs(BUSYBOX_IMAGE).replace(']', ""));
    let set = Set::web(lab, "taken", 8011, |_| {});
    set.until("the refusals", |status| {
        says(status, "Degraded", &format!("node-1: {foreign} "))
            && says(status, "Degraded", &format!("{torn} cannot be read"))
            && says(status, "Degraded", &format!("node-2: {copy} "))
    });
    for (node, path) in [("node-1", &foreign), ("node-2", &foreign), ("node-2", &copy)] {
        assert_eq!(lab.read(node, path), theirs(BUSYBOX_IMAGE));
        std::fs::remove_file(lab.node_path(node, path).unwrap()).unwrap();
    }
    std::fs::remove_file(lab.node_path(third, torn).unwrap()).unwrap();
    set.settled(1);
    set.remove();
}

#[test]
fn what_goes_missing_before_the_swap_costs_nothing() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set = Set::web(lab, "gone", 8013, |spec| {
        spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "node-1"}});
    });
    set.settled(1);
    let before = set.containers();
    let images =
        |words: &str| lab.node_shell("node-1", &format!("ctr -n k8s.io images {words} localhost/collected:1")).unwrap();
    images(&format!("tag {BUSYBOX_IMAGE}"));
    let mut template = lab.poll("staticpodsets", "gone").unwrap()["spec"]["template"].take();
    mount(&mut template["spec"], "/etc/gone.conf");
    template["spec"]["containers"][0]["image"] = json!("localhost/collected:1");
    set.patch(&json!({"template": template, "rollout": {"minAvailable": 1}}));
    set.until("the refusal", |status| says(status, "Degraded", "hostPath /etc/gone.conf does not exist"));

    lab.write("node-1", "/etc/gone.conf", "");
    set.until("staging", |status| {
        entry(status, "node-1").installation.attempt.as_ref().is_some_and(|attempt| attempt.phase == Phase::Staged)
    });
    images("remove");
    set.patch(&json!({"rollout": {"minAvailable": null}}));
    set.until("the refusal", |status| says(status, "Degraded", "localhost/collected:1 cannot be pulled"));
    set.assert_not_restarted(&before);
    set.remove();
}

#[test]
fn a_full_disk_is_refused_and_one_that_fills_keeps_no_claim() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    lab.node_shell("node-1", "mkdir /small && mount -t tmpfs -o size=1m tmpfs /small").unwrap();
    let set = Set::web(lab, "full", 8012, |spec| {
        spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "node-1"}});
        spec["paths"] = json!({"resourceDir": "/small"});
    });
    set.until("the refusal", |status| says(status, "Degraded", "node-1: /small has 1024 KiB free"));
    assert_eq!(lab.find("node-1", &format!("{MANIFESTS}/full.yaml")), None);
    lab.node_shell("node-1", "mount -o remount,size=64m /small").unwrap();
    set.settled(1);
    assert!(set.objects("pdb", "").is_empty(), "a lone node has no budget");

    let mut template = lab.poll("staticpodsets", "full").unwrap()["spec"]["template"].take();
    mount(&mut template["spec"], "/small");
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", "cat /dev/zero >>/small/filler"]);
    set.patch(&json!({"template": template}));
    let failed = set.halted(2).installation;
    assert_eq!((failed.last_failed_reason, failed.is_claimed()), (Some(FailureOutcome::FellBack), false));
    lab.node_shell("node-1", "rm /small/filler").unwrap();
    set.remove();
}
