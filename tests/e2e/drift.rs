//! Changes that people make on the nodes.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::lab::{Lab, MANIFESTS, Monitor, RESOURCES, Set, entry, says};

#[test]
fn drift_is_reported_and_then_repaired() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set = Set::web(lab, "drift", 8060, |_| {});
    let status = set.settled(1);
    let third = &lab.node_names()[2];
    let manifest = format!("{MANIFESTS}/drift.yaml");
    let original = lab.read("node-1", &manifest);
    let page = format!(
        "{RESOURCES}/drift/{}/volumes/www/index.html",
        entry(&status, "node-2").installation.current_hash.as_ref().unwrap()
    );

    let edited = original.replace("\"periodSeconds\": 1", "\"periodSeconds\": 2");
    lab.write("node-1", &manifest, &edited);
    lab.write("node-2", &page, "defaced");
    std::fs::remove_file(lab.node_path(third, &manifest).unwrap()).unwrap();
    set.until("all three to be reported", |status| {
        says(status, "Degraded", &format!("node-1: {manifest} has been changed: spec.containers[0].readinessProbe.periodSeconds is 2 on the node, not 1"))
            && says(status, "Degraded", &format!("node-2: {page} has been changed"))
            && says(status, "Degraded", &format!("{third}: {manifest} has been deleted"))
    });
    assert_eq!((lab.read("node-1", &manifest), lab.find(third, &manifest)), (edited, None));
    assert_eq!(set.page("node-2").unwrap(), "defaced");

    // Each edit must have taken effect: a kubelet that is given a third manifest while it still backs off from
    // starting the second has been seen to leave the port taken. The guard cannot tell, as an edit keeps the token.
    let period =
        "-n kube-system get pod drift-node-1 -o jsonpath={..periodSeconds}{.status.containerStatuses[0].ready}";
    lab.eventually("the edited pod to serve, and the deleted one to stop", || {
        lab.kubectl(period.split(' ')).is_ok_and(|shown| shown == "2true")
            && set.page("node-1").is_some()
            && set.page(third).is_none()
    });
    let before = set.containers_on("node-2");
    assert!(!before.is_empty());
    let monitor = Monitor::during(&set, || {
        set.patch(&json!({"drift": "Repair"}));
        lab.eventually("the pod that read the changed file to restart", || {
            let now = set.containers_on("node-2");
            !now.is_empty() && now.is_disjoint(&before)
        });
        lab.eventually("the edit to be undone", || lab.read("node-1", &manifest).contains("\"periodSeconds\": 1"));
        set.until("no drift", |status| {
            status.members().all(|entry| entry.guarding.drift.is_none() && entry.installation.attempt.is_none())
        });
        set.settled(1);
    });
    assert_eq!((monitor.most_down, set.pages()), (1, vec!["one".to_owned(); 3]));
    set.remove();
}

#[test]
fn a_lone_node_reports_a_stray_copy_and_never_loses_it() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set = Set::web(lab, "stray", 8061, |spec| {
        spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "node-1"}});
        spec["drift"] = json!("Repair");
    });
    set.settled(1);
    let copy = format!("{MANIFESTS}/stray.yaml.bak");
    lab.write("node-1", &copy, &lab.read("node-1", &format!("{MANIFESTS}/stray.yaml")));
    set.until("the report", |status| {
        says(status, "Degraded", &format!("node-1: {copy} also defines pod kube-system/stray"))
    });
    set.serve("two");
    set.until("the refusal", |status| says(status, "NodeInstallerDegraded", &copy));
    std::fs::remove_file(lab.node_path("node-1", &copy).unwrap()).unwrap();
    set.settled(2);
    assert_eq!(set.page("node-1").unwrap(), "two");
    set.remove();
}

#[test]
fn a_manifest_that_anyone_can_write_has_drifted_and_is_repaired_with_no_restart() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set = Set::web(lab, "exposed", 8062, |spec| {
        spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "node-2"}});
    });
    set.settled(1);
    let (before, file) =
        (set.containers_on("node-2"), lab.node_path("node-2", format!("{MANIFESTS}/exposed.yaml")).unwrap());
    std::fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();
    set.until("the report", |status| says(status, "Degraded", "exposed.yaml can be written by others than root"));
    set.patch(&json!({"drift": "Repair"}));
    set.until("the repair", |status| entry(status, "node-2").guarding.drift.is_none());
    set.settled(1);
    assert_eq!((file.metadata().unwrap().permissions().mode() & 0o777, set.containers_on("node-2")), (0o600, before));
    set.remove();
}
