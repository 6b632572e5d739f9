//! A short spec cannot ask for a great deal of memory or disk, and a long one is handled whole.

use serde_json::{Value, json};
use static_pod_operator::api::RevisionedDeployment;
use static_pod_operator::revision::{Held, Input, Observed, Recipe, Rendered, assemble, assemble_live};

use crate::{content, node, set, template};

const INSERTED: &str = "inserts more than 1048576 bytes (1 MiB)";
const WRITTEN: &str = "more than 16777216 bytes (16 MiB)";

fn on_a_node(spec: &Value, inputs: &Value) -> Result<Rendered, String> {
    let set = set(spec);
    let content = content(&set, inputs).map_err(|invalid| invalid.to_string())?;
    content.render(&node(1).facts(&content.document), &set.spec.paths).map_err(|invalid| invalid.to_string())
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, impl ToString>, field: &str, limit: &str) {
    let message = outcome.err().unwrap().to_string();
    assert!(message.starts_with(field) && message.contains(limit), "{message}");
}

fn uses(count: usize) -> String {
    "${{ vars.X }}".repeat(count)
}

fn mounting(container: &Value, volumes: impl IntoIterator<Item = Value>) -> Value {
    let mut pod = template(container);
    pod["spec"]["volumes"] = volumes.into_iter().collect();
    pod
}

/// A volume that has the key `a` of ConfigMap `c` at this many paths.
fn repeating(name: &str, count: usize) -> Value {
    let items: Value = (0..count).map(|index| json!({"key": "a", "path": index.to_string()})).collect();
    json!({"name": name, "configMap": {"name": "c", "items": items}})
}

#[test]
fn expansion_has_one_budget_for_a_pod_and_its_files() {
    let vars = json!({"X": "x".repeat(1024 * 128)});
    let spec = |in_pod| json!({"template": mounting(&json!({"args": [uses(in_pod)]}), [repeating("v", 2)]), "expand": ["v"], "vars": vars});
    let file = |count| json!({"c": {"a": uses(count)}});
    assert!(on_a_node(&spec(4), &file(2)).is_ok());
    assert_refused(on_a_node(&spec(5), &file(2)), "file v/1: ", INSERTED);
    assert_refused(on_a_node(&spec(10_000), &file(0)), "spec.template.spec.containers[0].args[0]: ", INSERTED);

    let mut overridden = spec(10_000);
    overridden["overrides"] = json!([{"nodes": ["node-1"], "vars": overridden["vars"].take()}]);
    overridden["vars"] = json!({});
    assert_refused(on_a_node(&overridden, &file(0)), "spec.template.spec.containers[0].args[0]: ", INSERTED);

    let overlay = json!({"overlay": {"flags": {"a": uses(10_000)}}, "vars": vars});
    assert_refused(on_a_node(&overlay, &json!({})), "spec.overlay.flags.a: ", INSERTED);

    let deployment = RevisionedDeployment::new("web", serde_json::from_value(spec(10_000)).unwrap());
    let empty = Input { data: [("a".to_owned(), Vec::new())].into(), ..Input::default() };
    assert_refused(assemble(&deployment, &|_| Some(&empty)).unwrap().render_replica(), "spec.template.", INSERTED);
}

#[test]
fn a_secrets_variable_counts_in_a_secrets_file() {
    let object = json!({"apiVersion": "v1", "kind": "Secret", "namespace": "a", "name": "b"});
    let pod = mounting(&json!({}), [json!({"name": "v", "secret": {"secretName": "s"}})]);
    let web = set(
        &json!({"template": pod, "expand": ["v"], "inputs": [{"name": "X", "object": object, "field": "/data/x"}]}),
    );
    let value = Held::variable(&web.spec.inputs[0], &json!("x".repeat(100_000)), false);
    let observed: Observed = [("X".to_owned(), value)].into_iter().collect();
    let file = Input { data: [("a".to_owned(), uses(10_000).into_bytes())].into(), ..Input::default() };
    let content = assemble(Recipe::from(&web).with(&observed), &|_| Some(&file)).unwrap();
    assert_refused(content.hash_for(&node(1).facts(&content.document)), "file v/a: ", INSERTED);
}

#[test]
fn a_key_counts_once_for_each_of_its_paths() {
    let inputs = json!({"c": {"a": "x".repeat(512 * 1024)}});
    let spec = |count| json!({"template": mounting(&json!({}), [repeating("v", count)])});
    assert!(on_a_node(&spec(32), &inputs).is_ok());
    assert_refused(on_a_node(&spec(5000), &inputs), "spec.template.spec.volumes[0]: ", WRITTEN);

    let mut overridden = spec(32);
    overridden["overrides"] = json!([{"nodes": ["node-1"], "patch": {"spec": {"volumes": [repeating("w", 1)]}}}]);
    assert_refused(on_a_node(&overridden, &inputs), "file w/0: ", WRITTEN);

    let (mut live, key) =
        (spec(33), Input { data: [("a".to_owned(), vec![0; 512 * 1024])].into(), ..Input::default() });
    live["liveVolumes"] = json!(["v"]);
    assert_refused(assemble_live(&set(&live), &|_| Some(&key)), "live volume v: ", WRITTEN);
}

#[test]
fn more_files_than_a_revision_can_list_are_refused_where_they_begin() {
    let keys: Value = (0..5000).map(|index| (index.to_string(), "")).collect();
    let volumes = (0..10_000).map(|index| json!({"name": format!("v{index}"), "configMap": {"name": "c"}}));
    let outcome = on_a_node(&json!({"template": mounting(&json!({}), volumes)}), &json!({"c": keys}));
    assert_refused(outcome, "spec.template.spec.volumes[1]: ", "holds 1048576 bytes");
}

#[test]
fn paths_collide_only_where_one_is_in_the_other() {
    for (paths, collide) in
        [(["a/b", "a-b", "a"], true), (["a", "a-b", "a/b/c"], true), (["a/b", "a-b", "a/bc"], false)]
    {
        let volume = json!({"name": "v", "configMap": {"name": "c", "items": paths.map(|path| json!({"key": "a", "path": path}))}});
        let outcome = on_a_node(&json!({"template": mounting(&json!({}), [volume])}), &json!({"c": {"a": ""}}));
        assert_eq!(outcome.err().is_some_and(|error| error.contains("collide")), collide, "{paths:?}");
    }
}

#[test]
fn a_patch_may_delete_any_container_but_the_last() {
    let pod = json!({"spec": {"containers": [{"name": "a"}, {"name": "b"}, {"name": "c"}]}});
    let deleting = |names: &[&str]| {
        let containers: Value = names.iter().map(|name| json!({"name": name, "$patch": "delete"})).collect();
        let overrides = json!([{"nodes": ["node-1"], "patch": {"spec": {"containers": containers}}}]);
        on_a_node(&json!({"template": pod, "overrides": overrides}), &json!({}))
    };
    assert!(deleting(&["a", "b"]).is_ok());
    assert_refused(deleting(&["c", "a", "b"]), "spec.overrides[0].patch.spec.containers: ", "at least one");
}
