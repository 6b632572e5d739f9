//! From an edit of a custom resource to a Deployment's pods.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};
use testbed::{BUSYBOX_IMAGE, wait_for};

use crate::lab::{Lab, PATIENCE, beside};

const PODS: &str = "-n kube-system get pods -l staticpod.dev/deployment=login";

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|said| said["type"] == kind).unwrap_or(&Value::Null)
}

fn install(lab: &Lab) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "logins.example.com"},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"kind": "Login", "plural": "logins"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    lab.apply(&definition.to_string()).unwrap();
    lab.run("create clusterrole logins --verb get,list,watch --resource logins.example.com --resource-name cluster");
    lab.run("create clusterrolebinding logins --clusterrole logins --serviceaccount static-pod-operator:static-pod-operator");
    lab.run("-n kube-system create configmap login --from-literal=banner=${{vars.banner}}");
    configure(lab, "one", BUSYBOX_IMAGE);
    let source = json!({"apiVersion": "example.com/v1", "kind": "Login", "name": "cluster"});
    let object = json!({
        "apiVersion": "staticpod.dev/v1alpha1", "kind": "RevisionedDeployment", "metadata": {"name": "login"},
        "spec": {
            "inputs": (["banner", "image"].map(|name| json!({"name": name, "object": source, "field": format!("/spec/{name}")}))),
            "expand": ["www"],
            "template": {"spec": {
                "hostNetwork": true,
                "terminationGracePeriodSeconds": 1,
                "containers": [{
                    "name": "web",
                    "image": "${{ vars.image }}",
                    "imagePullPolicy": "Never",
                    "command": ["httpd", "-f", "-h", "/www", "-p", "8095"],
                    "readinessProbe": {"tcpSocket": {"port": 8095}, "periodSeconds": 1, "timeoutSeconds": 5},
                    "volumeMounts": [{"name": "www", "mountPath": "/www"}],
                }],
                "volumes": [{"name": "www", "configMap": {"name": "login"}}],
            }},
        },
    });
    lab.apply(&object.to_string()).unwrap();
}

fn configure(lab: &Lab, banner: &str, image: &str) {
    let spec = json!({"banner": banner, "image": image});
    let login = json!({"apiVersion": "example.com/v1", "kind": "Login", "metadata": {"name": "cluster"}, "spec": spec});
    lab.eventually("the kind to be served", || lab.apply(&login.to_string()).is_ok());
}

/// What each ready pod has in its file, after checking that no two share a node.
fn banners(lab: &Lab) -> Vec<String> {
    let list = lab.kubectl_json(PODS.split(' ')).unwrap();
    let is_ready =
        |pod: &&Value| condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null();
    let ready: Vec<&Value> = list["items"].as_array().unwrap().iter().filter(is_ready).collect();
    assert_eq!(ready.iter().map(|pod| pod["spec"]["nodeName"].as_str()).collect::<BTreeSet<_>>().len(), ready.len());
    let read = |pod: &&Value| {
        lab.run(&format!("-n kube-system exec {} -- cat /www/banner", pod["metadata"]["name"].as_str().unwrap()))
    };
    ready.iter().map(read).collect()
}

#[test]
fn an_observed_edit_rolls_a_deployment_and_only_a_stuck_one_degrades() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let get = |plural: &str| {
        wait_for(plural, PATIENCE, || lab.poll(plural, "login").map(Some))
            .unwrap_or_else(|error| panic!("{error}\n{}", lab.diagnosis()))
    };
    let settle = |revision: i32| {
        lab.eventually(&format!("revision {revision} to settle"), || {
            get("revisioneddeployments")["status"]["stableRevision"] == revision
                && condition(&get("clusteroperators"), "Progressing")["status"] == "False"
        });
    };
    install(lab);
    settle(1);
    assert_eq!(banners(lab), ["one"; 3]);

    let versions = Mutex::new(Vec::new());
    beside(
        || versions.lock().unwrap().push(get("revisioneddeployments")),
        || {
            configure(lab, "two", BUSYBOX_IMAGE);
            settle(2);
        },
    );
    let versions = versions.into_inner().unwrap();
    assert!(versions.iter().any(|version| condition(version, "Progressing")["status"] == "True"));
    for version in &versions {
        let is_degraded =
            |said: &&Value| said["type"].as_str().unwrap().ends_with("Degraded") && said["status"] == "True";
        assert_eq!(version["status"]["conditions"].as_array().unwrap().iter().find(is_degraded), None);
        assert!(version["status"]["readyReplicas"].as_u64() >= Some(2), "{version}");
    }
    assert_eq!(banners(lab), ["two"; 3]);

    configure(lab, "three", "localhost/absent:1");
    let said = || condition(&get("clusteroperators"), "Degraded").clone();
    lab.eventually("the report", || said()["status"] == "True");
    let message = said()["message"].to_string();
    assert!(message.contains("pod login-") && message.contains("localhost/absent:1 cannot be pulled"), "{message}");
    // The old ReplicaSet replaces a pod of its own with the old configuration.
    let old = lab.run(&format!("{PODS} --field-selector status.phase=Running -o name"));
    lab.run(&format!("-n kube-system delete {}", old.lines().next().unwrap()));
    lab.eventually("its successor", || banners(lab).len() == 2);
    assert_eq!(banners(lab), ["two"; 2]);

    configure(lab, "four", BUSYBOX_IMAGE);
    settle(4);
    assert_eq!((banners(lab), said()["status"].take()), (vec!["four".to_owned(); 3], json!("False")));
    lab.run("delete rdeploy login");
    lab.eventually("the pods to go", || lab.run(&format!("{PODS} -o name")).is_empty());
}
