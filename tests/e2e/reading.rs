//! What a real kubelet reads in a file, against what we do.

use serde_json::Value;
use static_pod_operator::cli::adopt::import;
use static_pod_operator::manifest::Manifest;
use static_pod_operator::manifest::yaml::YamlDocument;

use crate::lab::{Lab, MANIFESTS};

const NODE: &str = "node-2";
/// The missing directory keeps the kubelet from starting anything, but not from making the mirror pod.
const YAML: &str = "apiVersion: v1
kind: Pod
metadata:
  name: NAME
  namespace: default
  labels: {a: b}
spec:
  volumes: [{name: v, hostPath: {path: /missing, type: Directory}}]
  terminationGracePeriodSeconds: 1
  containers:
  - name: c
    image: unused:1
    volumeMounts: [{name: v, mountPath: /v}]
    args: [x]
";
const JSON: &str = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "NAME", "labels": {"a": "b"}},
	"spec": {"volumes": [{"name": "v", "hostPath": {"path": "/missing", "type": "Directory"}}],
	"containers": [{"name": "c", "image": "unused:1", "volumeMounts": [{"name": "v", "mountPath": "/v"}], "args": ["x"]}]}}"#;

fn files() -> Vec<String> {
    let args = [
        "[\"x\"# ours\n]",
        "[a,\nb, \"c\nd\"]",
        r#"["\'", '\''', "\x41\_", a\'b]"#,
        r#"["\/"]"#,
        "[--at=:, a:b, b !c]",
        "[/ready?verbose]",
        "[1:20, 2001-02-03, 2001-02-03T04:05:06Z, 1e999, 0x, 1.2.3, yEs, =, <<]",
        "[!!str 1, !own 2, ! 3, !!binary aGk=, !<tag:yaml.org,2002:str> 4]",
        "[~, null, '']",
        "[on]",
        "[0o7]",
        "[.inf]",
        "[&a x, *a]",
        "[*nowhere]",
        "[x]\t# after a tab",
        "[x]\n\t\n",
        "[x]\n    args: [z]",
        "[x]\n---\n[ nonsense",
        "[x]\n...\nnonsense: [",
        "[x] # \u{1b}",
        "\n    - >\n      a\n      b\n\n    - |\n      no final break",
    ];
    let edits = [
        ("default", "\"default\"# ours"),
        ("kind:", "Kind:"),
        ("apiVersion:", "---\n---\napiVersion:"),
        ("apiVersion:", "%YAML 1.1\n---\napiversion:"),
        ("apiVersion:", "%YAML 1.2\n---\napiVersion:"),
        ("metadata:", "Metadata:"),
        ("{a: b}", "{on: a, 0x10: b, 1.50: c, empty: }"),
        ("{a: b}", "{a: own, <<: [{a: first, b: first}, {a: second, c: second}], b: own}"),
        ("{a: b}", "{~: a}"),
        ("Seconds: 1", "Seconds: 0_10"),
        ("Seconds: 1", "Seconds: 09"),
        ("Seconds: 1", "Seconds: 1.2e1"),
        ("Seconds: 1", "Seconds: '1'"),
        ("spec:", "  uid: NAME\nstatus: {phase: Running}\nother: 1\nspec:\n  priorityClass: high\n  nodeName: other"),
        ("    args", "    Command: [ignored]\n    args"),
    ];
    let json_edits = [
        (r#"["x"]"#, r#"["\ud83d\ude00 \ud800 \/"]"#),
        (r#"["x"]"#, "[x]"),
        (r#"["x"]"#, r#"["x",]"#),
        (r#""b"}"#, r#""b"}, "labels": {"c": "d"}"#),
        (r#""spec": {"#, r#""spec": {"terminationGracePeriodSeconds": 1.0, "#),
    ];
    let whole = [
        YAML.replace('\n', "\r"),
        format!("{JSON}\n# ours"),
        format!("\u{feff}{JSON} # ours"),
        format!("# ours\n{JSON}"),
    ];
    (args.iter().map(|args| YAML.replace("[x]\n", args)))
        .chain(edits.iter().map(|(from, to)| YAML.replacen(from, to, 1)))
        .chain(json_edits.iter().map(|(from, to)| JSON.replacen(from, to, 1)))
        .chain(whole)
        .collect()
}

/// What the table's files differ in.
fn summary(pod: &Value) -> [Value; 4] {
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    let grace = spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30).into();
    [pod["metadata"]["labels"].clone(), container["command"].clone(), container["args"].clone(), grace]
}

fn ours(name: &str, text: &str) -> Option<[Value; 4]> {
    let imported = import(&YamlDocument::read_manifest(name, text.as_bytes()).ok()?.0).ok()?;
    assert!(Manifest::parse(text.as_bytes()).unwrap().defines("default", name), "{text}");
    Some(summary(&imported.template))
}

#[test]
fn a_file_means_what_the_kubelet_reads_in_it() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let named = files().into_iter().zip(0..).map(|(text, number)| (format!("reading-{number}"), text));
    let files: Vec<(String, String)> = named.map(|(name, text)| (name.clone(), text.replace("NAME", &name))).collect();
    let path = |name: &str| format!("{MANIFESTS}/{name}.yaml");
    for (name, text) in &files {
        lab.write(NODE, &path(name), text);
    }
    let mut theirs = Vec::new();
    lab.eventually("the kubelet to run or refuse every file", || {
        let log = String::from_utf8_lossy(&std::fs::read(lab.node_log(NODE).unwrap()).unwrap()).into_owned();
        let refusals: Vec<&str> = log
            .lines()
            .filter(|line| line.contains("can't process config file") || line.contains("Could not process manifest"))
            .collect();
        let pods: Value = serde_json::from_str(&lab.run("-n default get pods -o json")).unwrap();
        let verdict = |(name, _): &(String, String)| {
            let mirror =
                pods["items"].as_array()?.iter().find(|pod| pod["metadata"]["name"] == format!("{name}-{NODE}"));
            (mirror.is_some() || refusals.iter().any(|line| line.contains(&path(name)))).then(|| mirror.map(summary))
        };
        theirs = files.iter().map_while(verdict).collect();
        theirs.len() == files.len()
    });
    for (name, _) in &files {
        std::fs::remove_file(lab.node_path(NODE, path(name)).unwrap()).unwrap();
    }
    let compared = files.iter().zip(theirs).map(|((name, text), theirs)| (text, ours(name, text), theirs));
    let differing = compared.filter(|(_, ours, theirs)| ours != theirs);
    let shown: Vec<String> =
        differing.map(|(text, ours, theirs)| format!("{text}\nwe: {ours:?}\nit: {theirs:?}")).collect();
    assert!(shown.is_empty(), "{}", shown.join("\n\n"));
}
