//! Bad input is named, with its fix, and touches no node.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{Lab, NODES, Set};
use crate::{assert_mentions, eventually};

/// [`Lab::spec`] with `value` at `pointer` in its template.
fn spec_with(lab: &Lab, pointer: &str, value: Value) -> Value {
    let mut spec = lab.spec();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    spec["template"].pointer_mut(parent).unwrap()[key] = value;
    spec
}

fn degraded(set: &Set) -> String {
    let version = set.until("Degraded", |set| set.is("Degraded"));
    version.condition("Degraded").unwrap().message.clone()
}

fn assert_all_refused(lab: &Lab, cases: Vec<(&str, Value, [&str; 2])>) {
    let _operator = lab.operator();
    for (index, (pointer, value, words)) in cases.into_iter().enumerate() {
        let set = lab.create(&format!("bad-{index}"), &spec_with(lab, pointer, value));
        assert_mentions(&degraded(&set), &words);
        assert_eq!(set.now().status.publication.latest_available_revision, None);
    }
    assert_eq!(lab.creates(), []);
}

#[test]
fn a_missing_oversized_or_escaping_input_is_named() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    for name in ["a", "b"] {
        lab.post(&lab.path("configmaps"), &json!({"metadata": {"name": name}, "data": {name: name.repeat(600_000)}}));
    }
    let volume = |kind: &str, source: Value| json!([{"name": "www", kind: source}]);
    let item =
        |key: &str, path: &str| volume("configMap", json!({"name": "www", "items": [{"key": key, "path": path}]}));
    let both = json!({"sources": [{"configMap": {"name": "a"}}, {"configMap": {"name": "b"}}]});
    let cases = vec![
        ("/spec/volumes", volume("configMap", json!({"name": "lost"})), ["/lost does not exist", "create it"]),
        ("/spec/volumes", volume("secret", json!({"secretName": "lost"})), ["Secret test-", "create it"]),
        ("/spec/volumes", item("lost", "a"), ["/www has no key \"lost\"", "add it"]),
        ("/spec/volumes", item("index.html", "../a"), ["volumes[0]: path \"../a\"", "use a relative path"]),
        ("/spec/volumes", item("index.html", "/a"), ["volumes[0]: path \"/a\"", "use a relative path"]),
        ("/spec/volumes", volume("projected", both), ["holds 1048576", "select fewer keys"]),
    ];
    assert_all_refused(&lab, cases);
}

#[test]
fn a_misspelt_or_misplaced_field_is_named() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let cases = vec![
        ("/spec/hostNetwrok", json!(true), ["spec.hostNetwrok", "spelling"]),
        ("/spec/containers/0/readynessProbe", json!({}), ["containers[0].readynessProbe", "spelling"]),
        ("/spec/containers/0/hostNetwork", json!(true), ["containers[0].hostNetwork", "indentation"]),
        ("/volumes", json!([]), ["spec.template.volumes", "indentation"]),
        ("/metadata/lables", json!({}), ["metadata.lables", "indentation"]),
        ("/spec/volumes/0/configMap/itmes", json!([]), ["volumes[0]", "`items`"]),
        ("/spec/containers/0/args", json!("--flag"), ["args", "correct the template"]),
        ("/spec/containers/0/args", json!(["${{ node.nmae }}"]), ["args[0]", "use node.name"]),
    ];
    assert_all_refused(&lab, cases);
}

#[test]
fn what_a_static_pod_cannot_use_is_named() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let variable = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}]);
    let claim = json!([{"name": "www", "persistentVolumeClaim": {"claimName": "a"}}]);
    let token = json!([{"name": "www", "projected": {"sources": [{"serviceAccountToken": {"path": "a"}}]}}]);
    let cases = vec![
        ("/spec/serviceAccountName", json!("a"), ["spec.serviceAccountName", "mount a kubeconfig"]),
        ("/spec/volumes", token, ["serviceAccountToken", "mount a kubeconfig"]),
        ("/spec/imagePullSecrets", json!([{"name": "a"}]), ["spec.imagePullSecrets", "give the node's kubelet"]),
        ("/spec/containers/0/envFrom", json!([{"secretRef": {"name": "a"}}]), ["[0].envFrom", "mount a volume"]),
        ("/spec/containers/0/env", variable, ["env[0].valueFrom.secretKeyRef", "mount a volume"]),
        ("/spec/volumes", claim, ["volumes[0].persistentVolumeClaim", "use a hostPath"]),
        ("/spec/resourceClaims", json!([{"name": "a"}]), ["spec.resourceClaims", "remove them"]),
    ];
    assert_all_refused(&lab, cases);
}

#[test]
fn a_priority_that_disagrees_with_its_class_is_named() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let mut pod = lab.spec()["template"]["spec"].take();
    (pod["priorityClassName"], pod["priority"]) = (json!("system-node-critical"), json!(5));
    assert_all_refused(&lab, vec![("/spec", pod, ["priority (5)", "make priority and priorityClassName agree"])]);
}

/// Runs the kubectl command that ends `message`.
fn follow_advice(lab: &Lab, message: &str) {
    let (_, command) = message.split_once("allow it with: kubectl ").unwrap();
    lab.cluster.kubectl(command.lines().next().unwrap().split(' ')).unwrap();
}

#[test]
fn a_refusal_by_pod_security_prints_the_command_that_ends_it() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    lab.patch(&format!("/api/v1/namespaces/{}", lab.namespace), &labels);
    let _operator = lab.operator();
    let set = lab.create("web", &lab.spec());
    let message = degraded(&set);
    assert_mentions(&message, &["PodSecurity"]);
    assert_eq!(lab.creates(), []);
    follow_advice(&lab, &message);
    set.settle(1);
}

#[test]
fn a_namespace_without_rbac_prints_the_command_that_grants_it() {
    let Some(lab) = Lab::without_access() else { return };
    lab.kubelets.add("node-1");
    let _operator = lab.operator();
    let set = lab.create("web", &lab.spec());
    let message = degraded(&set);
    assert_mentions(&message, &[&lab.namespace]);
    follow_advice(&lab, &message);
    set.settle(1);
}

#[test]
fn a_manifest_that_is_not_ours_is_named_and_left_alone() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let path = lab.kubelets.path("node-1", "/etc/kubernetes/manifests/web.yaml");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "kind: Pod\n").unwrap();
    let _operator = lab.operator();
    let set = lab.create("web", &lab.spec());
    assert_mentions(&degraded(&set), &["node-1", "/etc/kubernetes/manifests/web.yaml", "give the set another name"]);
    assert_eq!((fs::read_to_string(&path).unwrap().as_str(), lab.created("web-commit-")), ("kind: Pod\n", 0));
    fs::remove_file(path).unwrap();
    set.settle(1);
}

#[test]
fn a_fact_that_one_node_lacks_blocks_that_node_only() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let label =
        |node: &str| lab.patch(&format!("/api/v1/nodes/{node}"), &json!({"metadata": {"labels": {"rack": "a"}}}));
    label("node-2");
    label("node-3");
    let _operator = lab.operator();
    let set = lab.create("web", &spec_with(&lab, "/spec/containers/0/args", json!(["${{ node.labels['rack'] }}"])));
    assert_mentions(&degraded(&set), &["node-1", "node.labels['rack']", "add it to the Node"]);
    eventually("the other nodes to run it", || set.now().running(1) == ["node-2", "node-3"]);
    assert_eq!(lab.created("web-stage-node-1"), 0);
    label("node-1");
    set.settle(1);
    assert_eq!(set.starts().len(), 3);
}
