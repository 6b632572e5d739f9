//! Observed values in revisions, and a revision as a Deployment runs it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};
use static_pod_operator::api::{InputSpec, Moment, RevisionedDeployment, labels};
use static_pod_operator::common::revisions::{StoredObjects, StoredRevision};
use static_pod_operator::common::status::ClusterOperatorState;
use static_pod_operator::common::{NodeView, RevisionMark, Visibility};
use static_pod_operator::engine::{Effect, Request, Verb};
use static_pod_operator::kinds::deployment::{DeploymentSnapshot, DeploymentView, ReplicaView};
use static_pod_operator::manifest::Invalid;
use static_pod_operator::revision::{Content, Gap, Held, Input, Observed, Recipe, assemble};

use crate::{node, set, template};

fn input(kind: &str, field: &str) -> InputSpec {
    let object = json!({"apiVersion": "v1", "kind": kind, "namespace": "far", "name": "it"});
    serde_json::from_value(json!({"name": "x", "object": object, "field": field})).unwrap()
}

fn deployment(spec: &Value) -> RevisionedDeployment {
    RevisionedDeployment::new("web", serde_json::from_value(spec.clone()).unwrap())
}

/// Every ConfigMap and Secret but `absent` has the keys A and B.
fn assembled(recipe: Recipe, a: &str) -> Result<Content, Invalid> {
    let found = Input { data: [("A".into(), a.into()), ("B".into(), "b".into())].into(), ..Input::default() };
    assemble(recipe, &|wanted| (wanted.name != "absent").then_some(&found))
}

#[test]
fn a_field_is_read_as_text_or_json_and_a_secrets_is_decoded() {
    let object =
        json!({"data": {"a/b": "x", "pw": "cGlu", "raw": "/w=="}, "n": 1, "list": [{"z": 1, "a": null}], "no": null});
    let missing = |field: &str| Err(Gap::Missing(format!("ConfigMap far/it has no field {field}")));
    let binary = Gap::Unusable("Secret far/it has no text in key \"raw\"; mount it through a copy".into());
    for (kind, field, expected) in [
        ("ConfigMap", "/data/a~1b", Ok("x")),
        ("ConfigMap", "/data/pw", Ok("cGlu")),
        ("ConfigMap", "/n", Ok("1")),
        ("ConfigMap", "/list", Ok(r#"[{"a":null,"z":1}]"#)),
        ("ConfigMap", "/no", missing("/no")),
        ("ConfigMap", "/list/1", missing("/list/1")),
        ("Secret", "/data/pw", Ok("pin")),
        ("Secret", "/data/raw", Err(binary)),
    ] {
        let read = Held::read(&input(kind, field), Some(&object)).map(|held| held.text());
        assert_eq!(read, expected.map(String::from), "{kind} {field}");
    }
}

#[test]
fn stored_values_come_back_only_whole_and_only_for_the_place_they_were_read() {
    let spec = input("ConfigMap", "/a");
    let observed: Observed = [("x".to_owned(), Held::variable(&spec, &json!("one"), false))].into_iter().collect();
    let mut stored = Input { data: observed.encode(), ..Input::default() };
    assert_eq!(Observed::decode(&stored).last_good(&spec).map(Held::text).as_deref(), Some("one"));
    assert!(Observed::decode(&stored).last_good(&input("ConfigMap", "/b")).is_none());
    stored.data.values_mut().filter(|bytes| *bytes == b"one").for_each(|bytes| bytes.push(b'!'));
    assert!(Observed::decode(&stored).last_good(&spec).is_none());
}

#[test]
fn a_secrets_value_is_only_in_files_that_a_node_knows_to_hide() {
    let mut spec = json!({"template": template(&json!({})), "inputs": [input("Secret", "/data/pw")], "expand": ["v"]});
    spec["template"]["spec"]["volumes"] = json!([{"name": "v", "configMap": {"name": "v"}}]);
    let observed: Observed =
        [("x".to_owned(), Held::variable(&input("Secret", "/data/pw"), &json!("pin"), false))].into_iter().collect();
    let plain = set(&spec);
    let content = assembled(Recipe::from(&plain).with(&observed), "<${{ vars.x }}>").unwrap();
    let rendered = content.render(&node(1).facts(&content.document), &plain.spec.paths).unwrap();
    let hidden: Vec<&[u8]> = rendered.content.files().filter(|(file, _)| file.secret).map(|(_, bytes)| bytes).collect();
    assert_eq!(hidden, [b"pin".as_slice(), b"<pin>"]);
    assert!(!format!("{:?} {}", content.document, rendered.pod).contains("pin"));

    spec["overrides"] = json!([{"nodes": ["node-1"], "patch": {"metadata": {"labels": {"a": "${{ vars.x }}"}}}}]);
    let refusal = assembled(Recipe::from(&set(&spec)).with(&observed), "").err().unwrap();
    assert!(refusal.to_string().starts_with("spec.inputs[0]: x is a Secret's value"), "{refusal}");
}

#[test]
fn a_replica_reads_nothing_but_its_own_copy() {
    let mut pod = template(&json!({
        "envFrom": [{"prefix": "P_", "configMapRef": {"name": "one"}}, {"secretRef": {"name": "absent", "optional": true}}],
        "env": [
            {"name": "P_B", "value": "mine"},
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "two", "key": "B"}}},
            {"name": "UNSET", "valueFrom": {"configMapKeyRef": {"name": "one", "key": "C", "optional": true}}},
        ],
    }));
    let token = json!({"serviceAccountToken": {"path": "token"}});
    pod["spec"]["serviceAccountName"] = json!("web");
    pod["spec"]["volumes"] = json!([
        {"name": "mixed", "projected": {"sources": [token, {"secret": {"name": "two", "items": [{"key": "A", "path": "d/a"}]}}]}},
        {"name": "empty", "configMap": {"name": "absent", "optional": true}},
    ]);
    let object = deployment(&json!({"template": pod}));
    let rendered = assembled((&object).into(), "a").unwrap().render_replica().unwrap();
    let (copy, key) = (format!("web.deployment-files-{}", rendered.hash), |text: &str| {
        rendered.content.replica_files().into_iter().find(|(_, bytes)| bytes == text.as_bytes()).unwrap().0
    });
    let read =
        |name: &str, text: &str| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": copy, "key": key(text)}}});
    let spec = &rendered.pod["spec"];
    assert_eq!(
        spec["containers"][0]["env"],
        json!([read("P_A", "a"), {"name": "P_B", "value": "mine"}, read("KEY", "b")])
    );
    assert_eq!(spec["containers"][0]["envFrom"], json!([]));
    let files = json!({"secret": {"name": copy, "items": [{"key": key("a"), "path": "d/a", "mode": 0o644}]}});
    assert_eq!(spec["volumes"][0]["projected"]["sources"], json!([token, files]));
    assert_eq!(spec["volumes"].as_array().unwrap()[1..], [json!({"name": "empty", "emptyDir": {}})]);
    assert!(rendered.content.files().all(|(file, _)| !rendered.pod.to_string().contains(&file.digest)));
    assert_ne!(assembled((&object).into(), "other").unwrap().render_replica().unwrap().hash, rendered.hash);
}

#[test]
fn a_replicas_mistakes_name_their_field_and_no_shape_panics() {
    let problem = |pod: &Value| {
        let object = deployment(&json!({"template": pod}));
        assembled((&object).into(), "a").and_then(|content| content.render_replica()).err().map(|e| e.to_string())
    };
    for (container, expected) in [
        (json!({"args": ["${{ node.ip }}"]}), "use the downward API"),
        (
            json!({"envFrom": [{"secretRef": {"name": "absent"}}]}),
            "spec.template.spec.containers[0].envFrom[0]: Secret",
        ),
    ] {
        assert!(problem(&template(&container)).is_some_and(|said| said.contains(expected)), "{container}");
    }
    // Whatever gets through goes on to the API server's dry run.
    let shapes =
        [json!(1), json!([1]), json!([[]]), json!({"a": 1}), json!([{"valueFrom": 1, "projected": 1, "secretRef": 1}])];
    for shape in shapes {
        for path in
            ["/spec", "/spec/volumes", "/spec/initContainers", "/spec/containers/0/env", "/spec/containers/0/envFrom"]
        {
            let mut pod = template(&json!({"env": null, "envFrom": null}));
            (pod["spec"]["volumes"], pod["spec"]["initContainers"]) = (Value::Null, Value::Null);
            *pod.pointer_mut(path).unwrap() = shape.clone();
            assert!(problem(&pod).is_none_or(|said| said.starts_with("spec.template.spec")), "{pod}");
        }
    }
}

/// A pod on `node-<number>` with the content of `hash`.
fn replica(number: u8, hash: &Value, ready: bool) -> Arc<ReplicaView> {
    let pod = json!({
        "metadata": {
            "name": format!("web-{number}"),
            "labels": {"staticpod.dev/deployment": "web"},
            "annotations": {labels::HASH: hash},
        },
        "spec": {"nodeName": format!("node-{number}"), "containers": []},
        "status": {"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]},
    });
    Arc::new(ReplicaView::of(&serde_json::from_value(pod).unwrap()).unwrap())
}

/// Revision 1 is about to be deployed. Each node is a letter: `.` is in order, `d` down, `t` tainted, `p` has the
/// control plane's taint, `c` is cordoned, `C` is cordoned but still has a ready pod, and `f` has a pod that fails.
fn snapshot(nodes: &str, mut spec: Value) -> DeploymentSnapshot {
    if spec["template"].is_null() {
        spec["template"] = template(&json!({}));
    }
    let mut object = deployment(&spec);
    object.metadata.uid = Some("uid".into());
    object.status = serde_json::from_value(json!({"latestAvailableRevision": 1, "rollingSince": Moment(0)})).unwrap();
    let (content, number) = (assembled((&object).into(), "").unwrap(), static_pod_operator::api::Revision(1));
    let mark = RevisionMark {
        made: Moment(0),
        owner: static_pod_operator::common::Owner::default(),
        number,
        hash: content.document.hash(),
        one_way: false,
    };
    let stored = StoredRevision { uid: "uid".into(), mark, content: Some(Ok(Arc::new(content))) };
    let view = |(number, state): (u8, char)| {
        let key = if state == 'p' { "node-role.kubernetes.io/control-plane" } else { "other" };
        let taint = serde_json::from_value(json!({"key": key, "effect": "NoSchedule"})).unwrap();
        let taints = "tp".contains(state).then_some(taint).into_iter().collect();
        Arc::new(NodeView { ready: state != 'd', cordoned: "cC".contains(state), taints, ..node(number) })
    };
    let pod = |(number, state): (u8, char)| replica(number, &json!("old"), state == 'C');
    DeploymentSnapshot {
        now: Moment(0),
        object: Arc::new(object),
        nodes: (1..).zip(nodes.chars()).map(view).collect(),
        visibility: Visibility::Visible,
        stored: StoredObjects { revisions: [(number, stored)].into(), ..StoredObjects::default() },
        deployment: None,
        pods: (1..).zip(nodes.chars()).filter(|(_, state)| "Cf".contains(*state)).map(pod).collect(),
        copies: [].into(),
        budget: None,
        cluster_operator: ClusterOperatorState::Unserved,
    }
}

fn effects(seen: &DeploymentSnapshot) -> Vec<Effect> {
    crate::cached::plan(seen, "deployment").effects
}

/// The Deployment that the plan creates or updates.
fn written(seen: &DeploymentSnapshot) -> Option<Value> {
    effects(seen).into_iter().find_map(|effect| match effect {
        Effect::Send(Request { verb: Verb::Create(object) | Verb::Replace(object), .. })
            if object["kind"] == "Deployment" =>
        {
            Some(object)
        }
        _ => None,
    })
}

/// The reason of `DeploymentDegraded`, and whether the revision is recorded as failed.
fn verdict(seen: &DeploymentSnapshot) -> (String, bool) {
    let status = effects(seen).iter().find_map(Effect::status).cloned().unwrap();
    let said = status["conditions"].as_array().unwrap().iter().find(|said| said["type"] == "DeploymentDegraded");
    (said.unwrap()["reason"].as_str().unwrap().into(), status["history"][0]["outcome"] == "Failed")
}

/// With the Deployment in place, and a ready pod of it on each of the nodes `running`. Also returns their hash.
fn deployed(nodes: &str, running: &[u8], is_complete: bool) -> (DeploymentSnapshot, Value) {
    let mut seen = snapshot(nodes, json!({}));
    let mut object = written(&seen).unwrap();
    object["metadata"]["generation"] = json!(1);
    let hash = object["spec"]["template"]["metadata"]["annotations"][labels::HASH].clone();
    let view = DeploymentView::from(serde_json::from_value::<Deployment>(object).unwrap());
    seen.deployment = Some(Arc::new(DeploymentView { is_complete, ..view }));
    seen.pods = running.iter().map(|number| replica(*number, &hash, true)).collect();
    (seen, hash)
}

#[test]
fn a_revision_is_not_blamed_for_the_pod_that_it_is_to_cure() {
    let (mut seen, hash) = deployed("...", &[], false);
    seen.now = Moment(0) + Duration::from_hours(1);
    seen.pods = vec![replica(1, &hash, false)];
    assert_eq!(verdict(&seen), ("RolloutStuck".into(), true));
    seen.pods = vec![replica(1, &json!("old"), false)];
    assert_eq!(verdict(&seen), ("NoProgress".into(), false));
}

#[test]
fn a_rollout_may_wait_for_an_old_pods_quota_until_its_deadline() {
    for (why, seconds, expected) in [
        ("exceeded quota: pods", 1, "AsExpected"),
        ("exceeded quota: pods", 301, "RolloutStuck"),
        ("denied", 1, "RolloutStuck"),
    ] {
        let (mut seen, _) = deployed("...", &[1, 2], false);
        Arc::make_mut(seen.deployment.as_mut().unwrap()).failure = Some(why.into());
        seen.now = Moment(0) + Duration::from_secs(seconds);
        assert_eq!(verdict(&seen).0, expected, "{why} after {seconds} s");
    }
}

#[test]
fn a_selector_that_matches_nothing_stops_no_pod() {
    let (mut seen, _) = deployed("...", &[1, 2, 3], true);
    seen.nodes.clear();
    assert_eq!((written(&seen), verdict(&seen)), (None, ("NoNodes".into(), false)));
    Arc::make_mut(&mut seen.object).spec.replicas = Some(0);
    assert_eq!(written(&seen).unwrap()["spec"]["replicas"], 0);
}

#[test]
fn pods_on_nodes_that_have_left_the_selector_move_one_at_a_time() {
    let deleted = |seen: &DeploymentSnapshot| -> Vec<String> {
        let names = effects(seen).into_iter().filter_map(|effect| match effect {
            Effect::Send(Request { verb: Verb::Delete(_), name, .. }) => Some(name),
            _ => None,
        });
        names.collect()
    };
    for (nodes, running, expected) in
        [("..", [1, 2], None), ("..", [1, 3], Some("web-3")), ("..", [3, 4], Some("web-4")), (".c", [1, 3], None)]
    {
        assert_eq!(deleted(&deployed(nodes, &running, true).0), expected.as_slice(), "{nodes} {running:?}");
    }
    let (mut seen, hash) = deployed("..", &[3], true);
    seen.pods.push(replica(1, &hash, false));
    assert_eq!(deleted(&seen), [""; 0]);
}

#[test]
fn a_lone_pod_gives_up_its_claim_before_its_successor_starts() {
    let mut pod = template(&json!({}));
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let object = written(&snapshot("..", json!({"replicas": 1, "template": pod}))).unwrap();
    assert_eq!(object["spec"]["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
}

#[test]
fn pods_that_have_no_node_do_not_stall_a_rollout() {
    for (nodes, replicas, expected) in [
        ("...", None, [3, 0, 1]),
        ("ppp", None, [3, 0, 1]),
        ("..d", None, [3, 0, 2]),
        ("..t", None, [3, 0, 2]),
        ("..c", None, [3, 0, 2]),
        ("..C", None, [3, 0, 1]),
        (".dd", None, [3, 0, 2]),
        ("fdd", None, [3, 0, 3]),
        ("..d", Some(2), [2, 0, 1]),
        ("...", Some(5), [5, 0, 3]),
        (".", None, [1, 0, 1]),
        ("..", Some(1), [1, 1, 0]),
        (".d", Some(1), [1, 0, 1]),
        ("", None, [0, 0, 1]),
    ] {
        let spec = written(&snapshot(nodes, json!({"replicas": replicas}))).unwrap()["spec"].take();
        let limits = &spec["strategy"]["rollingUpdate"];
        assert_eq!(
            json!([spec["replicas"], limits["maxSurge"], limits["maxUnavailable"]]),
            json!(expected),
            "{nodes} {replicas:?}"
        );
    }
}
