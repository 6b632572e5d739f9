//! `lint` and `render`, and the habits that every command shares.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use static_pod_operator::manifest::yaml::YamlDocument;

const BINARY: &str = env!("CARGO_BIN_EXE_static-pod-operator");
const SECRET: &str = "correct-horse-battery";
const CLEAN: &str = r#"# Three documents.
apiVersion: v1
kind: ConfigMap
metadata: {name: www, namespace: kube-system}
data: {index.html: "on ${{ node.name }}\e[2J\x9b\u2028kind: Other\n"}
---
apiVersion: v1
kind: Secret
metadata: {name: key}
stringData: {tls.key: correct-horse-battery}
---
apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata:
  name: web
spec:
  expand: [www]
  rollout:
    paused: false
  overrides:
  - nodeSelector: {matchLabels: {size: large}}
    patch: {spec: {containers: [{name: web, resources: {requests: {cpu: 2}}}]}}
  template:
    spec:
      containers:
      - name: web
        image: web:1
        args: ["${{ node.ip }}", "\e]0;a\a", "b\x7f\x9b"]
        readinessProbe: {tcpSocket: {port: 80}}
        volumeMounts:
        - {name: www, mountPath: /www}
        - {name: key, mountPath: /key, subPath: tls.key}
      volumes:
      - {name: www, configMap: {name: www}}
      - {name: key, secret: {secretName: key, defaultMode: 0400}}
"#;

pub struct Ended {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// With no cluster to find.
fn command(program: impl AsRef<Path>, directory: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("HOME", directory).env("KUBECONFIG", directory.join("none")).current_dir(directory);
    command
}

fn cli_in(directory: &Path, words: &str, given: impl AsRef<[u8]>) -> Ended {
    std::fs::write(directory.join("given.yaml"), given).unwrap();
    let output = command(BINARY, directory).args(words.split(' ')).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    for text in [&out, &err] {
        assert!(!text.contains(SECRET) && !text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    Ended { code: output.status.code().unwrap(), out, err }
}

/// Runs the binary beside a `given.yaml`.
pub fn cli(words: &str, given: impl AsRef<[u8]>) -> Ended {
    cli_in(tempfile::tempdir().unwrap().path(), words, given)
}

#[test]
fn lint_names_the_line_the_field_and_the_fix() {
    for (from, to, expected) in [
        ("paused: false", "pause: false", "19: error: spec.rollout.pause: unknown field"),
        ("paused: false", "paused: 'no'", "19: error: spec.rollout.paused: must be true or false"),
        ("  name: web\nspec", "  name: ../web\nspec", "15: error: metadata.name: must be 1 to 48"),
        ("  name: web\nspec", "  name: web\n  lables: {}\nspec", "16: error: metadata.lables: unknown field"),
        ("kind: StaticPodSet", "kind: StaticPodSets", "13: error: kind: staticpod.dev has no kind"),
        ("dev/v1alpha1", "dev/v1", "12: error: apiVersion: must be staticpod.dev/v1alpha1"),
        ("readinessProbe", "\"readyness\\e\"", "containers[0].readyness : not a field"),
        ("image: web:1", "image: 1", "27: error: spec.template.spec.containers[0].image: invalid type"),
        (
            "{name: www, mountPath",
            "{name: ww, mountPath",
            "31: error: spec.template.spec.containers[0].volumeMounts[0].name",
        ),
        (
            "node.ip",
            "node.address",
            "28: error: spec.template.spec.containers[0].args[0]: ${{ node.address }} is unknown",
        ),
        ("subPath: tls.key", "subPath: tls.crt", "volume key has no file \"tls.crt\""),
        (
            "      containers:",
            "      serviceAccountName: a\n      containers:",
            "25: error: spec.template.spec.serviceAccountName",
        ),
        ("{requests:", "{request:", "21: error: spec.overrides[0]: in its pod, spec.containers[0].resources.request"),
        (
            "{size: large}",
            "{size: 'a,b'}",
            "21: error: spec.overrides[0].nodeSelector.matchLabels.size: \"a,b\" is not a",
        ),
        (
            "  expand:",
            "  nodeSelector: {matchLabels: {a b: c}}\n  expand:",
            "17: error: spec.nodeSelector.matchLabels: \"a b\"",
        ),
        ("mountPath: /key", "mountPath: /www", "32: error: spec.template.spec.containers[0].volumeMounts[1].mountPath"),
        ("port: 80", "port: http", "29: error: spec.template.spec.containers[0].readinessProbe.tcpSocket.port: the"),
        (
            "      containers:",
            "      nodeSelector: {node-role.kubernetes.io/control-plane: ''}\n      containers:",
            "25: error: spec.template.spec.nodeSelector: a kubelet that boots with no API server",
        ),
        (
            "{spec: {",
            "{spec: {nodeSelector: {a: b}, ",
            "22: error: spec.overrides[0].patch.spec.nodeSelector: a kubelet",
        ),
        ("kind: ConfigMap", "kind: Configmap", "3: error: kind: v1 has no kind \"Configmap\""),
        ("kind: Secret", "kind: Secret.", "8: error: kind: v1 has no kind \"Secret.\""),
        ("{name: key}", "{}", "9: error: metadata.name: is required"),
        ("{name: key}", "{name: Key}", "9: error: metadata.name: must be lower-case"),
        ("data: {index", "date: {index", "5: error: date: unknown field"),
        ("{tls.key:", "{tls/key:", "10: error: stringData: a key may have only"),
        ("stringData", "data", "10: error: data: Secret key: data must be base64"),
        (
            "data: {index",
            "data: {port: 80, index",
            "5: error: data.port: invalid type: integer `80`, expected a string; put it",
        ),
    ] {
        let ended = cli("lint -f given.yaml", CLEAN.replacen(from, to, 1));
        assert!(ended.code == 1 && ended.out.contains(expected), "{to}: {}{}", ended.out, ended.err);
        assert!(!ended.out.contains("is valid"));
    }
    let varying =
        CLEAN.replace("cpu: 2", "cpu: \"${{ node.labels['cpu'] }}\"").replace("port: 80", "port: '${{ node.name }}'");
    assert_eq!(cli("lint -f given.yaml", varying).out, "StaticPodSet/web is valid\n");
    let newer = CLEAN.replace("image: web:1", "image: web:1\n        novelty: true");
    assert_eq!(cli("lint -f given.yaml --allow-unknown-fields", newer).code, 0);
    let alone = cli("lint -f given.yaml", CLEAN.rsplit("---\n").next().unwrap());
    assert!(
        alone.code == 0 && alone.out.contains("note: spec.template.spec.volumes: Secret key is not in these files")
    );
    assert!(cli("lint -f given.yaml -f .", CLEAN).out.contains("defined twice"));
    assert!(cli("lint -f given.yaml", format!("```yaml\n{CLEAN}```")).err.contains("line 1 is a Markdown fence"));
    assert!(
        cli("lint -f given.yaml", CLEAN.replacen("kind: ", "kind:\u{a0}", 1)).err.contains("line 3 has a non-breaking")
    );
    assert!(cli("lint -f given.yaml", "kind: Pod").err.contains("nothing was checked"));
    let broken: Value = serde_json::from_str(&cli("lint -f given.yaml -o json", "a: 1\na: 2").out).unwrap();
    assert_eq!((&broken["findings"][0]["level"], &broken["findings"][0]["line"]), (&json!("error"), &json!(2)));
}

#[test]
fn a_template_may_lack_only_what_an_override_supplies() {
    let volume = "{name: key, secret: {secretName: key, defaultMode: 0400}}";
    let (no_volume, no_image) = (CLEAN.replace(&format!("      - {volume}\n"), ""), CLEAN.replace("image: web:1", ""));
    for (given, code) in [
        (no_volume.replace("patch: {spec: {", &format!("patch: {{spec: {{volumes: [{volume}], ")), 0),
        (no_image.replace("{name: web, resources", "{name: web, image: a, resources"), 0),
        (no_volume, 1),
        (no_image, 1),
    ] {
        let ended = cli("lint -f given.yaml", &given);
        assert_eq!(ended.code, code, "{given}{}{}", ended.out, ended.err);
        assert!(ended.out.contains("there is no volume") || ended.out.contains("needs an image"), "{}", ended.out);
    }
}

#[test]
fn a_file_that_cannot_be_parsed_is_not_quoted() {
    let ended = cli("lint -f given.yaml", CLEAN.replace(SECRET, "*4711e98765"));
    assert!(ended.err.contains("given.yaml:10") && ended.err.contains("in quotes"), "{}", ended.err);
    assert!(!ended.err.contains("4711"), "{}", ended.err);

    let directory = tempfile::tempdir().unwrap();
    let kubeconfig = format!("users:\n- name: a\n  user:\n    token: {SECRET}\n    as-groups: 1\n");
    std::fs::write(directory.path().join("none"), kubeconfig).unwrap();
    for words in ["status", "status --context a", "status --kubeconfig none"] {
        let ended = cli_in(directory.path(), words, "");
        assert!(ended.code == 1 && ended.err.contains("malformed at line 5"), "{words}: {}", ended.err);
    }
}

#[test]
fn render_follows_no_link_out_of_its_directory() {
    for link in ["etc", "etc/kubernetes/manifests", "etc/kubernetes/static-pod-resources/web"] {
        let (directory, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let link = directory.path().join("root").join(link);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(outside.path(), link).unwrap();
        let ended = cli_in(directory.path(), "render -f given.yaml --node a --node-ip ::1 --output-dir root", CLEAN);
        assert!(ended.code == 1 && ended.err.contains("leads out of root"), "{}", ended.err);
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn lint_checks_the_selectors_of_the_other_kinds() {
    let template = json!({"spec": {"containers": [{"name": "web", "image": "web:1"}]}});
    let mut deployment = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "RevisionedDeployment"});
    (deployment["metadata"], deployment["spec"]) = (json!({"name": "web"}), json!({"template": template}));
    for (mut object, field) in [(deployment, "nodeSelector"), (testbed::provider::control_plane_set("ns"), "selector")]
    {
        assert_eq!(cli("lint -f given.yaml", object.to_string()).code, 0);
        object["spec"][field] = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a,b"]}]});
        let ended = cli("lint -f given.yaml", object.to_string());
        let expected = format!("spec.{field}.matchExpressions[0].values[0]: \"a,b\" is not a label value; give each");
        assert!(ended.code == 1 && ended.out.contains(&expected), "{}", ended.out);
    }
}

#[test]
fn every_way_of_saving_renders_the_same() {
    let render = |given: &[u8]| cli("render -f given.yaml --node a --node-ip 10.0.0.1", given).out;
    let items: Vec<Value> =
        YamlDocument::read_all("", CLEAN.as_bytes()).unwrap().into_iter().map(|source| source.value).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let expected = render(CLEAN.as_bytes());
    assert!(expected.contains("10.0.0.1"));
    for saved in [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}---\n{CLEAN}---\n# the end\n").into_bytes(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        CLEAN.replace("    paused: false\n", "").into_bytes(),
        static_pod_operator::text::escape_controls(&list).into_bytes(),
    ] {
        assert_eq!(render(&saved), expected, "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn render_shows_one_nodes_pod_exactly_and_no_secret() {
    let words = "render -f given.yaml --node a --node-ip 10.0.0.1 --node-label size=large";
    let read = |words: &str| YamlDocument::read("printed", cli(words, CLEAN).out.as_bytes()).unwrap().value;
    let document = read(&format!("{words} -o json"));
    let (manifest, files) = (&document["items"][0]["manifest"], &document["items"][0]["files"]);
    let container = &manifest["spec"]["containers"][0];
    assert_eq!(container["args"], json!(["10.0.0.1", "\u{1b}]0;a\u{7}", "b\u{7f}\u{9b}"]));
    assert_eq!(container["resources"]["requests"]["cpu"], 2);
    assert_eq!((&files[0]["mode"], &files[0]["content"]), (&json!("0400"), &Value::Null));
    assert_eq!(files[1]["content"], "on a\u{1b}[2J\u{9b}\u{2028}kind: Other\n");
    assert_eq!(read(&format!("{words} -o yaml")), document);
    assert_eq!(read(words), *manifest);

    for (words, given, expected) in [
        ("--offline", CLEAN, "has no node.ip"),
        ("--context=a", CLEAN, "--node-ip"),
        ("--node-ip=::1", CLEAN.split_once("---\n").unwrap().1, "the files lack ConfigMap www"),
        ("--offline", &CLEAN.replace("  expand", "  paths: {manifestDir: /../a}\n  expand"), "spec.paths.manifestDir"),
    ] {
        let ended = cli(&format!("render -f given.yaml --node a {words}"), given);
        assert!(ended.code == 1 && ended.err.contains(expected), "{words}: {}", ended.err);
    }
}

#[test]
fn render_writes_every_file_that_the_manifest_mounts_and_overwrites_no_other_manifest() {
    let directory = tempfile::tempdir().unwrap();
    let render =
        |given: &str| cli_in(directory.path(), "render -f given.yaml --node a --node-ip ::1 --output-dir root", given);
    assert_eq!((render(CLEAN).code, render(CLEAN).code), (0, 0));
    let on_node = |path: &str| directory.path().join(format!("root{path}"));
    let manifest = || std::fs::read(on_node("/etc/kubernetes/manifests/web.yaml")).unwrap();
    let pod: Value = serde_json::from_slice(&manifest()).unwrap();
    let key = on_node(pod["spec"]["volumes"][1]["hostPath"]["path"].as_str().unwrap()).join("tls.key");
    assert_eq!(std::fs::read_to_string(&key).unwrap(), SECRET);
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&key), mode(&on_node("/etc/kubernetes/static-pod-resources/web"))), (0o400, 0o700));

    let (before, refused) = (manifest(), render(&CLEAN.replace("web:1", "web:2")));
    assert!(refused.code == 1 && refused.err.contains("is there already") && manifest() == before);
}

#[test]
fn it_is_a_kubectl_plugin_with_completions_and_ends_quietly_at_a_closed_pipe() {
    let directory = tempfile::tempdir().unwrap();
    symlink(BINARY, directory.path().join("kubectl-static_pod")).unwrap();
    let mut kubectl = command(testbed::find_tool("kubectl").unwrap(), directory.path());
    let help = testbed::run(kubectl.env("PATH", directory.path()).args(["static-pod", "status", "--help"])).unwrap();
    assert!(help.contains("Usage: kubectl static-pod status") && help.contains("--context"), "{help}");

    for shell in ["bash", "zsh", "fish"] {
        assert!(cli(&format!("completions {shell}"), "").out.contains("allow-unknown-fields"));
    }
    for words in
        ["status --timeout 1s", "status -w --timeout soon", "diff web", "rollback web --to 0", "run --context a"]
    {
        assert_eq!(cli(words, "").code, 2, "{words}");
    }
    assert!(cli("status", "").err.contains("pass --kubeconfig"));

    std::fs::write(directory.path().join("given.yaml"), CLEAN).unwrap();
    for words in ["completions bash", "crd", "lint -f given.yaml"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended =
            command(BINARY, directory.path()).args(words.split(' ')).stdout(Stdio::from(writer)).output().unwrap();
        assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(141), &b""[..]), "{words}");
    }
}
