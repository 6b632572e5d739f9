//! Overlays in files: `lint` and `render`, and what counts as the same content.

use serde_json::{Value, json};
use static_pod_operator::cli::view::changes::between;
use static_pod_operator::manifest::flags;
use static_pod_operator::revision::{Content, inputs_by_liveness};

use crate::commands::cli;
use crate::{content, node, render, set};

const SET: &str = "apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata: {name: web}
spec:
  overlay:
    flags:
      port: 8080
      host: ['${{ node.name }}', true]
    addToFlags: {plugins: [b]}
    removeFlags: [old]
    env: {MODE: 1}
    mounts:
      /etc/keys: {secret: keys}
      /var/log: {hostPath: /var/log/web}
    patch:
      spec: {containers: [{name: web, livenessProbe: {failureThreshold: 9}}]}
";
const OTHERS: &str = "---
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {key: correct-horse-battery}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: kube-system}
spec:
  containers:
  - {name: web, image: 'web:1', args: [--old, --port=80, --plugins=a], livenessProbe: {tcpSocket: {port: 80}}}
";

#[test]
fn lint_names_what_is_wrong_with_an_overlay() {
    let clean = cli("lint -f given.yaml", SET);
    assert!(clean.code == 0 && !clean.out.contains("probe"), "{}", clean.out);
    for (from, to, expected) in [
        ("port: 8080", "port: {a: 1}", "7: error: spec.overlay.flags.port: must be a string"),
        ("port: 8080", "port: []", "to drop a flag, use removeFlags"),
        ("port: 8080", "port=8080: x", "is not a flag's name"),
        ("port: 8080", "old: 1", "10: error: spec.overlay.removeFlags: old is also given a value"),
        ("port: 8080", "--host: 1", "with and without dashes"),
        ("node.name", "node.nmae", "8: error: spec.overlay.flags.host[0]: ${{ node.nmae }} is unknown"),
        ("node.name", "vars.X", "spec.vars: ${{ vars.X }} is not defined"),
        ("MODE: 1", "MODE: [1]", "11: error: spec.overlay.env.MODE"),
        ("    flags:", "    flag:", "error: spec.overlay.flag: unknown field"),
        ("/etc/keys: {", "etc/keys: {", "must be an absolute path"),
        ("{secret: keys}", "{secret: keys, configMap: keys}", "13: error: spec.overlay.mounts./etc/keys: give one of"),
        ("{secret: keys}", "{secret: ../keys}", "is not a valid name"),
        ("/var/log/web", "log", "its hostPath must be an absolute path"),
        (
            "failureThreshold",
            "failureTreshold",
            "16: error: spec.overlay.patch.spec.containers[0].livenessProbe.failureTreshold",
        ),
        ("spec: {containers", "spek: {containers", "spec.overlay.patch.spek: unknown field"),
        ("spec: {containers", "spec: {serviceAccountName: a, containers", "cannot use a service account"),
        ("{name: web, live", "{live", "has no name, by which the items of containers are matched"),
        ("  overlay:", "  template: {}\n  overlay:", "give either template or overlay"),
    ] {
        let ended = cli("lint -f given.yaml", SET.replace(from, to));
        assert!(ended.code == 1 && ended.out.contains(expected), "{to}: {}{}", ended.out, ended.err);
    }
}

#[test]
fn render_changes_the_pod_that_it_is_given() {
    let ended = cli("render -f given.yaml --node n1 --offline -o json", format!("{SET}{OTHERS}"));
    let shown: Value = serde_json::from_str(&ended.out).unwrap_or_else(|_| panic!("{}", ended.err));
    let main = &shown["items"][0]["manifest"]["spec"]["containers"][0];
    assert_eq!(main["args"], json!(["--port=8080", "--plugins=a,b", "--host=n1", "--host=true"]));
    assert_eq!(main["livenessProbe"], json!({"tcpSocket": {"port": 80}, "failureThreshold": 9}));
    assert_eq!((&main["env"], &main["image"]), (&json!([{"name": "MODE", "value": "1"}]), &json!("web:1")));
    let mounts = json!([
        {"name": "overlay-etc-keys", "mountPath": "/etc/keys", "readOnly": true},
        {"name": "overlay-var-log", "mountPath": "/var/log"},
    ]);
    assert_eq!(main["volumeMounts"], mounts);

    let ended = cli("render -f given.yaml --node n1 --offline", format!("{SET}{}", OTHERS.replace("Pod", "Other")));
    assert!(ended.code == 1 && ended.err.contains("add the manifest of pod web with -f"), "{}", ended.err);
}

fn of(spec: &Value) -> Content {
    content(&set(spec), &json!({"www": {"page": "on ${{ node.name }}"}})).unwrap()
}

#[test]
fn content_is_what_reaches_the_pod_and_a_difference_names_the_flag() {
    let [one, same, other] = [json!({"v": 2}), json!({"--v": ["2"]}), json!({"v": 3})]
        .map(|flags| of(&json!({"overlay": {"flags": flags}})));
    assert!(one.document.hash() == same.document.hash() && one.document.hash() != other.document.hash());
    assert_eq!(between(&one, &other)[0].text(false), [r#"overlay.flags.v: "2" -> "3""#]);
    let data = one.encode();
    assert!(Content::decode(|key| data.get(key).cloned()).unwrap() == one);
}

#[test]
fn overrides_variables_and_volumes_work_as_for_a_template() {
    let spec = json!({
        "overlay": {"flags": {"a": "${{ vars.A }}", "b": 1}, "mounts": {"/www": {"configMap": "www"}, "/tls/": {"secret": "www"}}},
        "vars": {"A": "usual"}, "expand": ["/www"], "liveVolumes": ["/tls"],
        "overrides": [{
            "nodes": ["node-2"], "vars": {"A": "own"}, "flags": {"c": "${{ node.ip }}"}, "removeFlags": ["b"],
            "patch": {"spec": {"priority": 7}},
        }],
    });
    let (set, base) =
        (set(&spec), json!({"spec": {"containers": [{"name": "main", "image": "i", "command": ["x", "--b=0"]}]}}));
    assert_eq!(inputs_by_liveness(&set, true).len(), 1);
    for (number, expected, priority) in
        [(1, json!({"a": ["usual"], "b": ["1"]}), json!(null)), (2, json!({"a": ["own"], "c": ["10.0.0.2"]}), json!(7))]
    {
        let rendered = render(&set, &json!({"www": {"page": "on ${{ node.name }}"}}), &node(number));
        let pod = rendered.content.document.pod(Some(&base), &set.spec.paths).unwrap();
        assert_eq!(
            (json!(flags::read(&pod["spec"]["containers"][0])), &pod["spec"]["priority"]),
            (expected, &priority)
        );
        assert_eq!(rendered.content.files().next().unwrap().1, format!("on node-{number}").as_bytes());
        assert!(pod.to_string().contains("/web/live/overlay-tls"), "{pod}");
    }
}
