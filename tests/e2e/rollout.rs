//! The main path.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use serde_json::json;
use static_pod_operator::api::Revision;
use testbed::Options;

use crate::lab::{Lab, MANIFESTS, Monitor, PATIENCE, RESOURCES, Set, condition, project};

#[test]
fn the_example_rolls_grows_and_outlives_its_set() {
    let Some(lab) = Lab::boot(Options::nodes(3)) else { return };
    lab.kubectl(["apply", "-k", &project("examples/web")]).unwrap();
    let set = Set::new(&lab, "web", 8080);
    set.settled(1);

    let monitor = Monitor::during(&set, || {
        lab.run(r#"-n kube-system patch configmap web-content -p {"data":{"index.html":"two"}}"#);
        set.settled(2);
    });
    assert_eq!(set.pages(), ["two"; 3]);
    assert_eq!((monitor.most_down, monitor.downtime.len()), (1, 3));
    assert_five_disjoint_owners(&set);
    lab.run("wait clusteroperator/web --for=condition=Available --for=condition=Progressing=False --timeout=5m");
    assert!(!lab.run("get events --field-selector involvedObject.name=web").contains("Warning"));

    lab.add_node("node-4").unwrap();
    set.until("a fourth member", |status| status.members().count() == 4);
    set.settled(2);
    assert_eq!(set.page("node-4").unwrap(), "two");

    let before = set.containers();
    lab.run("-n kube-system annotate configmap web-content note=1");
    lab.run("label sps web team=a");
    lab.run("-n static-pod-operator rollout restart deployment/static-pod-operator");
    lab.await_operator();
    // Once the new operator has answered this edit, it has seen everything before it.
    set.patch(&json!({"revisionHistoryLimit": 6}));
    assert_eq!(set.settled(2).publication.latest_available_revision, Some(Revision(2)));
    set.assert_not_restarted(&before);

    lab.run("delete sps web");
    lab.eventually("the set's objects to be collected", || {
        set.objects("pods,secrets,pdb,clusteroperators", ",staticpod.dev/role!=operand").is_empty()
    });
    assert_eq!(set.pages(), ["two"; 4]);
    set.assert_not_restarted(&before);
}

fn assert_five_disjoint_owners(set: &Set) {
    let object = set.lab.kubectl_json(["get", "sps", set.name, "--show-managed-fields"]).unwrap();
    let mut owners: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for managed in object["metadata"]["managedFields"].as_array().unwrap() {
        let entries = managed["fieldsV1"]["f:status"]["f:nodeStatuses"].as_object().into_iter().flatten();
        for field in entries.flat_map(|(_, fields)| fields.as_object().unwrap().keys()) {
            if field != "." && field != "f:nodeName" {
                owners.entry(field).or_default().insert(managed["manager"].as_str().unwrap());
            }
        }
    }
    assert!(owners.values().all(|managers| managers.len() == 1), "{owners:?}");
    let managers: BTreeSet<&str> = owners.into_values().flatten().collect();
    assert_eq!(
        Vec::from_iter(managers),
        ["guard", "installer", "node-status", "prune", "revision"].map(|name| format!("staticpod-{name}"))
    );
}

#[test]
#[ignore = "long: 24 swaps"]
fn eight_revisions_leave_five_and_removal_leaves_nothing() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let set =
        Set::web(lab, "history", 8001, |spec| spec["rollout"] = json!({"maxUnavailable": 3, "minReadySeconds": 0}));
    set.settled(1);
    for revision in 2..=8 {
        set.serve(&revision.to_string());
        set.settled(revision);
    }
    let kept: BTreeSet<Revision> = (4..=8).map(Revision).collect();
    set.until("the disks to be pruned", |status| {
        status.members().all(|entry| entry.retention.retained_revisions == kept)
    });
    assert_eq!(
        set.objects("secrets", ""),
        (4..=8).map(|number| format!("secret/history-revision-{number}")).collect::<Vec<_>>()
    );
    let home = format!("{RESOURCES}/history");
    for node in lab.node_names() {
        let pages = lab.ls(&node, &home).into_iter().filter(|name| name != "state.json");
        let pages: BTreeSet<String> =
            pages.map(|hash| lab.read(&node, &format!("{home}/{hash}/volumes/www/index.html"))).collect();
        assert_eq!(Vec::from_iter(pages), ["4", "5", "6", "7", "8"]);
    }
    lab.eventually("finished pods to go", || {
        set.objects("pods", ",staticpod.dev/role!=operand,staticpod.dev/role!=guard,staticpod.dev/role!=audit")
            .is_empty()
    });

    set.patch(&json!({"managementState": "Removed", "rollout": {"maxUnavailable": 1}}));
    let status = set.until("the removal", |status| condition(status, "Progressing") == Some(false));
    assert_eq!((condition(&status, "Available"), condition(&status, "Degraded")), (Some(false), Some(false)));
    assert!(set.objects("pdb", "").is_empty());
    for node in lab.node_names() {
        let closed = lab.connect((lab.node_ip(&node).unwrap(), set.port), PATIENCE).unwrap_err();
        assert_eq!(closed.kind(), ErrorKind::ConnectionRefused);
        let left = [lab.ls(&node, MANIFESTS), lab.ls(&node, RESOURCES)].concat();
        assert!(!left.iter().any(|name| name.contains("history")), "{left:?}");
    }
}

#[test]
fn a_container_sees_its_volumes_as_an_ordinary_pod_would() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    lab.run("-n kube-system create secret generic files --from-literal=key=private");
    let metadata = json!({"name": "files-bin", "namespace": "kube-system"});
    lab.apply(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": {"raw": "AP8K"}})
            .to_string(),
    )
    .unwrap();
    let set = Set::web(lab, "files", 8002, |spec| {
        let pod = &mut spec["template"]["spec"];
        pod["securityContext"] = json!({"runAsUser": 1000, "fsGroup": 2000});
        pod["volumes"].as_array_mut().unwrap().push(
            json!({"name": "all", "projected": {"defaultMode": 0o400, "sources": [
                {"secret": {"name": "files", "items": [{"key": "key", "path": "tls/key"}]}},
                {"configMap": {"name": "files-bin"}},
                {"configMap": {"name": "absent", "optional": true}},
            ]}}),
        );
        pod["containers"][0]["env"] = json!([{"name": "WHERE", "value": "${{ node.name }} $${{ x }}"}]);
        let mounts = pod["containers"][0]["volumeMounts"].as_array_mut().unwrap();
        mounts.extend([
            json!({"name": "all", "mountPath": "/all"}),
            json!({"name": "all", "mountPath": "/key", "subPath": "tls/key"}),
        ]);
    });
    set.settled(1);
    lab.run("-n kube-system wait pod/files-node-1 --for=create --for=condition=Ready --timeout=5m");
    let script = "cat /key; od -An -tx1 /all/raw; stat -c %a:%g /all/tls/key; echo $WHERE; touch /www/x 2>&1 || true";
    let seen = lab.kubectl(["-n", "kube-system", "exec", "files-node-1", "--", "sh", "-c", script]).unwrap();
    assert_eq!(seen, "private 00 ff 0a\n440:2000\nnode-1 ${{ x }}\ntouch: /www/x: Read-only file system\n");
    set.remove();
}
