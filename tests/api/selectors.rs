//! Selectors that Kubernetes would not accept: refused when they are new, and reported when they are stored already.

use std::process::Command;

use http::Method;
use serde_json::{Value, json};
use static_pod_operator::api::{NodeSelector, crd};

use crate::lab::{DEPLOYMENTS, Lab, SETS, manifest};
use crate::{assert_mentions, eventually, eventually_some};

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn one_of(key: &str, value: &str) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]})
}

fn two_hosts() -> Value {
    one_of("kubernetes.io/hostname", "node-1,node-2")
}

fn set(lab: &Lab, field: &str, value: Value) -> Value {
    let mut spec = lab.spec();
    spec[field] = value;
    manifest("web", &spec)
}

fn deployment(lab: &Lab, selector: &Value) -> Value {
    let pod = json!({"containers": [{"name": "web", "image": "localhost/web:1"}]});
    let template = json!({"metadata": {"namespace": lab.namespace}, "spec": pod});
    let mut object = manifest("web", &json!({"nodeSelector": selector, "template": template}));
    object["kind"] = json!("RevisionedDeployment");
    object
}

fn try_out(lab: &Lab, path: &str, object: &Value) -> Result<Value, String> {
    lab.send(Method::POST, &format!("{path}?dryRun=All"), object).map_err(|error| error.to_string())
}

#[test]
fn the_definitions_and_the_operator_accept_the_keys_and_values_that_kubernetes_does() {
    let Some(lab) = Lab::without_access() else { return };
    let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
    let short = ["", "a", "A_b-c.9", "a,b", "a b", " a", "a\n", "-a", "a_", "é", "a=b", "(a)"];
    let prefixed = ["x.y--z/a", "X.y/a", "x..y/a", "x-.y/a", "x_y/a", "/a", "x/", "x/y/a"];
    for word in short.into_iter().chain(prefixed).chain([&*longest, &*too_long]) {
        for (key, value) in [(word, "a"), ("a", word)] {
            let labelled = json!({"metadata": {"name": "labelled", "labels": {key: value}}});
            let is_valid = try_out(&lab, &lab.path("configmaps"), &labelled).is_ok();
            for selector in [json!({"matchLabels": {key: value}}), one_of(key, value)] {
                let read: NodeSelector = serde_json::from_value(selector.clone()).unwrap();
                assert_eq!(read.validate().is_ok(), is_valid, "{selector}");
                let mut objects = vec![
                    (SETS, set(&lab, "nodeSelector", selector.clone())),
                    (DEPLOYMENTS, deployment(&lab, &selector)),
                ];
                // No definition can afford to check the keys of every override's matchLabels.
                if selector["matchLabels"].get(word).is_none() {
                    objects.push((SETS, set(&lab, "overrides", json!([{"nodeSelector": selector}]))));
                }
                for (path, object) in objects {
                    let reply = try_out(&lab, path, &object);
                    assert_eq!(reply.is_ok(), is_valid, "{object}: {reply:?}");
                }
            }
        }
    }
    let refusal = try_out(&lab, SETS, &set(&lab, "nodeSelector", two_hosts())).unwrap_err();
    assert_mentions(&refusal, &["node-1,node-2", "values: [a, b]"]);
}

/// Runs `write` while the kind's definition checks nothing in its `nodeSelector`.
fn past_the_rules<T>(lab: &Lab, definition: &Value, path: &str, bad: &Value, write: impl Fn() -> Option<T>) -> T {
    let place = format!("{DEFINITIONS}/{}", definition["metadata"]["name"].as_str().unwrap());
    let mut lax = json!({"spec": definition["spec"]});
    lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["nodeSelector"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    lab.patch(&place, &lax);
    let written = eventually_some("the rules to go", write);
    lab.patch(&place, &json!({"spec": definition["spec"]}));
    eventually("the rules to return", || try_out(lab, path, bad).is_err_and(|error| error.contains("node-1,node-2")));
    written
}

#[test]
fn a_stored_set_with_a_bad_selector_says_so_and_keeps_its_members() {
    let Some(lab) = Lab::with_nodes(&["node-1", "node-2"]) else { return };
    let operator = lab.operator();
    let web = lab.web();
    drop(operator);
    let (bad, edit) = (set(&lab, "nodeSelector", two_hosts()), json!({"spec": {"nodeSelector": two_hosts()}}));
    past_the_rules(&lab, &crd::definition().unwrap(), SETS, &bad, || lab.send(Method::PATCH, &web.path(), &edit).ok());

    let _operator = lab.operator();
    let said = web.until_says("Degraded", "\"node-1,node-2\"");
    assert_mentions(&said, &["spec.nodeSelector.matchExpressions[0].values[0]", "values: [a, b]"]);
    assert!(web.now().says("Degraded", "InvalidInput"));
    assert_eq!(web.now().running(1), ["node-1", "node-2"]);
    let kubeconfig = lab.cluster.kubeconfig();
    let shown =
        Command::new(env!("CARGO_BIN_EXE_static-pod-operator")).arg("status").env("KUBECONFIG", kubeconfig).output();
    assert_mentions(&String::from_utf8(shown.unwrap().stdout).unwrap(), &["node-1,node-2"]);

    // Its members still get revisions, and a deleted one leaves, but none joins.
    lab.kubelets.add("node-3");
    web.publish("two");
    web.until("the members to be updated", |set| set.running(2) == ["node-1", "node-2"]);
    lab.kubelets.remove("node-2");
    let version = web.until("the deleted node to leave", |set| set.entry("node-2").is_none());
    assert_eq!(version.status.members().count(), 1);

    // The API server cannot refuse this one. An override has no say in who is a member.
    let overrides = json!([{"nodeSelector": {"matchLabels": {"my rack": "a"}}, "vars": {"A": "b"}}]);
    web.edit(json!({"nodeSelector": {"matchExpressions": null}, "overrides": overrides}));
    web.until("the new node to join", |set| set.says("Degraded", "\"my rack\"") && set.entry("node-3").is_some());
}

#[test]
fn a_stored_deployment_with_a_bad_selector_says_so_and_deploys_nothing() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let (definition, bad) = (crd::deployment_definition().unwrap(), deployment(&lab, &two_hosts()));
    past_the_rules(&lab, &definition, DEPLOYMENTS, &bad, || lab.send(Method::POST, DEPLOYMENTS, &bad).ok());
    let _operator = lab.operator();
    let degraded = eventually_some("Degraded", || {
        let conditions = lab.get(&format!("{DEPLOYMENTS}/web"))["status"]["conditions"].take();
        conditions.as_array()?.iter().find(|said| said["type"] == "Degraded" && said["status"] == "True").cloned()
    });
    assert_mentions(&degraded.to_string(), &["InvalidInput", "node-1,node-2"]);
    assert_eq!(lab.requests_to_create(&["deployments"]), []);
}
