//! The commands that read files, held to what the API server and the operator make of the same files.

use http::Method;
use serde_json::{Value, json};

use super::{SECRET, file, run, start};
use crate::lab::{Lab, NODES, SETS, manifest};

#[test]
fn a_provisioned_node_is_taken_over_with_no_restart_and_an_outdated_one_is_updated() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let mut spec = lab.spec();
    spec["liveVolumes"] = json!(["key"]);
    spec["template"]["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "key", "secret": {"secretName": "key"}}));
    lab.post(&lab.path("secrets"), &json!({"metadata": {"name": "key"}, "stringData": {"key": SECRET}}));
    let given = file(&[manifest("web", &spec)]);
    let page = |content: &str| {
        let metadata = json!({"name": "www", "namespace": lab.namespace});
        file(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"index.html": content}})])
    };
    let (old, new) = (page("old"), page("new"));
    let render = |node: &str| format!("render -f {} --node {node}", given.path().display());
    run(&lab, &render("node-1"), 0, &["--listen=127.1.0.1:8080", "#   one", "live/key/key (mode 0644, from a Secret"]);
    run(&lab, &render("node-9"), 1, &["node-9", "--node-ip"]);
    for node in NODES {
        let stale = if node == "node-3" { format!(" -f {}", old.path().display()) } else { String::new() };
        run(&lab, &format!("{}{stale} --output-dir {}", render(node), lab.kubelets.path(node, "/").display()), 0, &[]);
        // The simulated kubelet looks at its directory only when something happens.
        lab.kubelets.set_healthy(node, true);
    }
    crate::eventually("the pods to run with no operator", || lab.kubelets.record("web").starts.len() == 3);

    let _operator = lab.operator();
    let set = lab.create("web", &spec);
    set.settle(1);
    assert_eq!(set.starts()[3..], ["node-3"]);
    set.assert_never_degraded();

    run(&lab, &format!("diff -f {}", given.path().display()), 0, &["web on node-1, node-2, node-3: no change"]);
    let metadata = json!({"name": "key", "namespace": lab.namespace});
    let key =
        file(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "new"}})]);
    let said = ["node-2, node-3: would get new live volumes", "file key/key: changed (from a Secret"];
    run(&lab, &format!("diff -f {}", key.path().display()), 1, &said);
    let shared =
        run(&lab, &format!("diff -f {}", new.path().display()), 1, &["web on node-1, node-2, node-3: would restart"]);
    assert_eq!(shared.out.matches("+new").count(), 1);
    let forecast = run(&lab, &format!("diff -f {} -o json", new.path().display()), 1, &["+new"]).json();
    assert_eq!(forecast["items"].as_array().unwrap().iter().filter(|node| node["action"] == "Restart").count(), 3);
    set.publish("new");
    set.settle(2);
    assert_eq!(set.starts().len(), 7);
}

#[test]
fn a_forecast_knows_what_an_apply_leaves_alone_and_what_it_takes_away() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    let with = |change: Value| {
        let mut spec = lab.spec();
        for (key, value) in change.as_object().unwrap() {
            spec[key] = value.clone();
        }
        manifest("web", &spec)
    };
    let forecast = |change: Value, code: i32, mentions: &[&str]| {
        let given = file(&[with(change)]);
        run(&lab, &format!("diff -f {}", given.path().display()), code, mentions);
    };
    run(&lab, "restart web", 0, &[]);
    set.settle(2);
    forecast(json!({}), 0, &["node-1, node-2, node-3: no change"]);
    forecast(json!({"forceRedeploymentReason": ""}), 1, &["node-1, node-2, node-3: would restart"]);
    let removal = json!({"managementState": "Removed", "rollout": {"skipNodes": ["node-1"]}});
    forecast(removal, 1, &["node-1: no change", "node-2, node-3: would be removed"]);
    let edit = || json!({"forceRedeploymentReason": "again"});
    forecast(json!({"forceRedeploymentReason": "again", "managementState": "Unmanaged"}), 0, &[]);

    // A pin that was applied goes with the next apply. One from `rollback` stays.
    let pinned = with(json!({"rollout": {"pinnedRevision": 2}}));
    let given = file(std::slice::from_ref(&pinned));
    lab.cluster.kubectl(["apply", "--server-side", "-f", given.path().to_str().unwrap()]).unwrap();
    forecast(edit(), 1, &["would restart"]);
    run(&lab, "rollback web --unpin", 0, &[]);
    run(&lab, "rollback web --to 2", 0, &[]);
    forecast(edit(), 0, &["no change"]);
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": pinned.to_string()});
    lab.patch(&set.path(), &json!({"metadata": {"annotations": annotations}}));
    forecast(edit(), 1, &["would restart"]);
}

#[test]
fn lint_and_the_api_server_accept_the_same_sets() {
    let Some(lab) = Lab::without_access() else { return };
    let term = |operator: &str, values: Value| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
    let cases = [
        ("rollout", json!({"maxUnavailable": 0})),
        ("rollout", json!({"maxUnavailable": -1})),
        ("rollout", json!({"maxUnavailable": "100%"})),
        ("rollout", json!({"maxUnavailable": "101%"})),
        ("rollout", json!({"maxUnavailable": "05%"})),
        ("rollout", json!({"maxUnavailable": "2"})),
        ("rollout", json!({"maxUnavailble": 2})),
        ("rollout", json!({"minReadySeconds": 299})),
        ("rollout", json!({"minReadySeconds": 300})),
        ("rollout", json!({"minReadySeconds": "5"})),
        ("rollout", json!({"minReadySeconds": null, "paused": null})),
        ("rollout", json!({"pinnedRevision": 0})),
        ("rollout", json!({"skipNodes": ["a", "a"]})),
        ("rollout", json!({"group": ""})),
        ("rollout", Value::Null),
        ("paths", json!({"manifestDir": "/a/", "resourceDir": "/ab"})),
        ("paths", json!({"manifestDir": "/a/", "resourceDir": "/a/b"})),
        ("paths", json!({"manifestDir": "/"})),
        ("paths", json!({"manifestDir": "/a/../b"})),
        ("paths", json!({"manifestDir": "/a//b"})),
        ("paths", json!({"runtimeSocket": "unix:///run/a.sock"})),
        ("drift", json!("repair")),
        ("vars", json!({"A": 1})),
        ("revisionHistoryLimit", json!(100)),
        ("revisionHistoryLimit", json!(101)),
        ("overrides", json!([{"vars": {"A": "b"}}])),
        ("overrides", json!([{"nodes": ["a"], "nodeSelector": {}}])),
        ("overrides", json!([{"nodes": ["a"]}, {"nodeSelector": term("In", json!(["b"]))}])),
        ("overrides", json!([{"nodeSelector": term("In", json!([]))}])),
        ("nodeSelector", term("Exists", json!(["b"]))),
        ("nodeSelector", json!({"zone": "a"})),
        ("template", Value::Null),
    ];
    let with = |(key, value): (&str, Value)| {
        let mut spec = lab.spec();
        spec[key] = value;
        manifest("web", &spec)
    };
    let names = ["a.b", "Web", &"a".repeat(48), &"a".repeat(49)].map(|name| manifest(name, &lab.spec()));
    let mut accepted = 0;
    for object in cases.into_iter().map(with).chain(names) {
        let server = lab.send(Method::POST, &format!("{SETS}?dryRun=All&fieldValidation=Strict"), &object);
        let given = file(std::slice::from_ref(&object));
        let linted = start(&lab, &format!("lint -f {}", given.path().display())).end();
        assert_eq!(linted.code == 0, server.is_ok(), "{object}\n{}\n{:?}", linted.all, server.as_ref().err());
        accepted += usize::from(server.is_ok());
    }
    assert_eq!(accepted, 8);
}

#[test]
fn in_the_gitops_example_an_edit_of_a_file_is_an_edit_of_the_set() {
    let Some(lab) = Lab::without_access() else { return };
    let copy = tempfile::tempdir().unwrap();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/.");
    testbed::run(std::process::Command::new("cp").args(["-r", examples]).arg(copy.path())).unwrap();
    let example = copy.path().join("gitops");
    for (page, generation) in [("one", 1), ("one", 1), ("two", 2)] {
        std::fs::write(example.join("index.html"), page).unwrap();
        lab.cluster.kubectl(["apply", "-k", example.to_str().unwrap()]).unwrap();
        assert_eq!(lab.get(&format!("{SETS}/web"))["metadata"]["generation"], generation);
    }
}
