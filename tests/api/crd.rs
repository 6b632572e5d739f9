//! The CustomResourceDefinition, as the API server enforces and explains it.

use std::process::Command;

use http::Method;
use serde_json::{Value, json};

use crate::lab::{Lab, SETS, code, manifest};
use crate::{assert_mentions, eventually_some};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/crds/staticpodset.yaml");

#[track_caller]
fn assert_refused(reply: kube::Result<Value>, words: &str) {
    assert_mentions(&reply.expect_err(words).to_string(), &[words]);
}

#[test]
fn the_shipped_file_is_what_the_crd_command_prints() {
    let printed = Command::new(env!("CARGO_BIN_EXE_static-pod-operator")).arg("crd").output().unwrap();
    assert!(printed.stdout == std::fs::read(FILE).unwrap(), "crds/staticpodset.yaml is stale; run `make crds`");
    let printed =
        Command::new(env!("CARGO_BIN_EXE_static-pod-operator")).args(["crd", "revisioneddeployment"]).output();
    let shipped = std::fs::read(FILE.replace("staticpodset.yaml", "revisioneddeployment.yaml")).unwrap();
    assert!(printed.unwrap().stdout == shipped, "crds/revisioneddeployment.yaml is stale; run `make crds`");
}

#[test]
fn plain_kubectl_applies_explains_and_lists_it() {
    let Some(lab) = Lab::without_access() else { return };
    lab.cluster.kubectl(["apply", "--filename", FILE]).unwrap();
    let explained = eventually_some("the schema", || lab.cluster.kubectl(["explain", "sps.spec.rollout"]).ok());
    assert_mentions(&explained, &["maxUnavailable", "pinnedRevision", "until it is promoted"]);
    lab.create("web", &json!({"template": {}}));
    assert_mentions(&lab.cluster.kubectl(["get", "sps"]).unwrap(), &["LATEST", "AVAILABLE", "DEGRADED", "web"]);
}

#[test]
fn every_field_has_a_description() {
    fn check(schema: &Value, path: &str) {
        for (key, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{path}.{key} has no description");
            check(field, &format!("{path}.{key}"));
            check(&field["items"], &format!("{path}.{key}[]"));
        }
    }
    for crd in [static_pod_operator::api::crd::definition(), static_pod_operator::api::crd::deployment_definition()] {
        let schema = &crd.unwrap()["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        assert!(schema["properties"]["spec"].is_object(), "{schema}");
        check(schema, "");
    }
}

#[test]
fn defaults_are_filled_in_and_unknown_template_fields_survive() {
    let Some(lab) = Lab::without_access() else { return };
    let spec = lab.post(SETS, &manifest("web", &json!({"template": {"spec": {"future": 1}}})))["spec"].take();
    let defaults = json!({
        "nodeSelector": {"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]},
        "template": {"metadata": {"namespace": "kube-system"}, "spec": {"future": 1}},
        "rollout": {"maxUnavailable": 1, "minReadySeconds": 5, "deadlineSeconds": 300, "paused": false, "standIn": true},
        "fallback": {"policy": "Automatic", "restartKubelet": true},
        "guard": {"enabled": true},
        "managementState": "Managed",
        "forceRedeploymentReason": "",
        "revisionHistoryLimit": 5,
        "operatorLogLevel": "Normal",
        "paths": {"manifestDir": "/etc/kubernetes/manifests", "resourceDir": "/etc/kubernetes/static-pod-resources"},
    });
    for (key, default) in defaults.as_object().unwrap() {
        assert_eq!(spec[key], *default, "{key}");
    }
}

#[test]
fn rules_refuse_a_bad_new_set() {
    let Some(lab) = Lab::without_access() else { return };
    let create = |name: &str, mut spec: Value| {
        spec["template"] = json!({});
        lab.send(Method::POST, &format!("{SETS}?dryRun=All"), &manifest(name, &spec))
    };
    let selector = |operator: &str, values: &[&str]| json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": operator, "values": values}]}});
    assert_refused(create("a.b", json!({})), "no dots");
    assert_refused(create(&"a".repeat(49), json!({})), "at most 48");
    assert_refused(lab.send(Method::POST, SETS, &manifest("web", &json!({}))), "either template or overlay");
    assert_refused(create("web", json!({"overlay": {}})), "either template or overlay");
    for (spec, words) in [
        (selector("In", &[]), "need values"),
        (selector("Exists", &["x"]), "take none"),
        (json!({"rollout": {"maxUnavailable": 0}}), "from 1 up"),
        (json!({"rollout": {"maxUnavailable": "0%"}}), "from 1 up"),
        (json!({"rollout": {"maxUnavailable": "101%"}}), "from 1 up"),
        (json!({"rollout": {"maxUnavailable": "2"}}), "from 1 up"),
        (json!({"rollout": {"minReadySeconds": 300}}), "greater than minReadySeconds"),
        (json!({"paths": {"manifestDir": "manifests"}}), "absolute path"),
        (json!({"paths": {"manifestDir": "/"}}), "absolute path"),
        (json!({"paths": {"resourceDir": "/a/../b"}}), "absolute path"),
        (json!({"paths": {"runtimeSocket": "unix:///run/cri.sock"}}), "absolute path"),
        (json!({"paths": {"manifestDir": "/a/", "resourceDir": "/a"}}), "outside manifestDir"),
        (json!({"paths": {"manifestDir": "/a", "resourceDir": "/a/b"}}), "outside manifestDir"),
    ] {
        assert_refused(create("web", spec), words);
    }
    for spec in [
        selector("NotIn", &["x"]),
        json!({"rollout": {"maxUnavailable": "100%"}}),
        json!({"paths": {"manifestDir": "/a", "resourceDir": "/ab", "runtimeSocket": "/run/cri.sock"}}),
    ] {
        create(&"a".repeat(48), spec).unwrap();
    }
}

/// A set that the operator cannot decode would get no status at all.
#[test]
fn a_number_that_the_server_accepts_is_one_that_the_operator_can_read() {
    let Some(lab) = Lab::without_access() else { return };
    for field in ["maxUnavailable", "minAvailable", "maxUpdated", "pinnedRevision", "deadlineSeconds"] {
        for number in [-1, 100, i64::from(i32::MAX) + 1, i64::MAX] {
            let set = manifest("web", &json!({"template": {}, "rollout": {field: number}}));
            match lab.send(Method::POST, &format!("{SETS}?dryRun=All"), &set) {
                Ok(stored) => {
                    let read = serde_json::from_value::<static_pod_operator::api::StaticPodSet>(stored);
                    assert!(read.is_ok(), "{field}: {number}: {read:?}");
                }
                Err(error) => assert!(number != 100 && code(&error) == 422, "{field}: {number}: {error}"),
            }
        }
    }
}

#[test]
fn rules_refuse_a_bad_change() {
    let Some(lab) = Lab::without_access() else { return };
    let set = lab.create("web", &lab.spec());
    let edit = |spec: Value| lab.send(Method::PATCH, &set.path(), &json!({"spec": spec}));
    for metadata in [json!({"namespace": "other"}), json!({"namespace": null}), Value::Null] {
        assert_refused(edit(json!({"template": {"metadata": metadata}})), "namespace cannot be changed");
    }
    for paths in [json!({"resourceDir": "/other"}), json!({"manifestDir": "/other"})] {
        assert_refused(
            edit(json!({"paths": paths})),
            "cannot be changed; delete the set, which leaves its pods running",
        );
    }
    for socket in [json!("/run/cri.sock"), json!("/run/other.sock"), Value::Null] {
        edit(json!({"paths": {"runtimeSocket": socket}})).unwrap();
    }

    edit(json!({"ejectTo": "/etc/web", "managementState": "Removed"})).unwrap();
    assert_refused(edit(json!({"ejectTo": null})), "to call an ejection off");
    edit(json!({"ejectTo": null, "managementState": "Managed"})).unwrap();
    let overlay = |namespace: Value| edit(json!({"template": null, "overlay": {"namespace": namespace}}));
    assert_refused(overlay(json!("other")), "namespace cannot be changed");
    overlay(json!(lab.spec()["template"]["metadata"]["namespace"])).unwrap();
    assert_refused(overlay(json!("other")), "namespace cannot be changed");

    let report = |status: Value| lab.send(Method::PATCH, &format!("{}/status", set.path()), &json!({"status": status}));
    let entry = |entry: Value| report(json!({"nodeStatuses": [entry]}));
    report(json!({"latestAvailableRevision": 2})).unwrap();
    assert_refused(report(json!({"latestAvailableRevision": 1})), "revisions only rise");
    assert_refused(entry(json!({"nodeName": "a"})), "a new entry");
    assert_refused(entry(json!({"nodeName": "a", "nodeUID": "1", "currentRevision": 1})), "a new entry");
    entry(json!({"nodeName": "a", "nodeUID": "1"})).unwrap();
    entry(json!({"nodeName": "a", "currentRevision": 1})).unwrap();
}
