//! `adopt --from-file`, on files as people save them.

use std::process::Command;

use serde_json::json;
use static_pod_operator::manifest::yaml::YamlDocument;

const CLEAN: &str = r#"apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: kube-system
spec:
  hostNetwork: true
  containers:
  - name: web
    image: web:1
    args: ["yes", "0644", "1e3", "1:20", "~", "a: b", "two\nlines", "$(X) ${{ y }}"]
    livenessProbe:
      tcpSocket:
        port: 80
  volumes:
  - name: info
    downwardAPI:
      defaultMode: 420
"#;

/// What is printed, and what goes to standard error.
fn adopt(bytes: impl AsRef<[u8]>) -> (Option<String>, String) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("pod.yaml"), bytes).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_static-pod-operator"));
    let output = command.args(["adopt", "--from-file", "pod.yaml"]).current_dir(&directory).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    (
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap()),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn every_way_of_saving_gives_the_same_set() {
    let expected = adopt(CLEAN).0.unwrap();
    let set = YamlDocument::read("set", expected.as_bytes()).unwrap().value;
    let args = json!(["yes", "0644", "1e3", "1:20", "~", "a: b", "two\nlines", "$(X) $${{ y }}"]);
    assert_eq!(set["spec"]["template"]["spec"]["containers"][0]["args"], args);

    let json = YamlDocument::read("pod", CLEAN.as_bytes()).unwrap().value;
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# a comment\n---\n{CLEAN}# another\n---\n"),
        format!("{CLEAN}status: {{}}\n"),
        CLEAN.replace("metadata:", "metadata:\n  creationTimestamp: null"),
        CLEAN.replace("420", "0644"),
        CLEAN.replace("420", "0o644"),
        CLEAN.replace("true", "yes"),
        CLEAN.replacen("name: web", "name: &name web", 1).replace("- name: web", "- name: *name"),
        CLEAN.replace("    image: web:1", "    <<: {image: \"web:1\"}"),
        CLEAN.replace("kube-system", "\"kube-system\"# ours"),
        CLEAN.replace("kind:", "Kind:").replace("420", "420.0"),
        CLEAN.replace("metadata:", "metadata:\n  uid: a\n  annotations: {kubernetes.io/config.hash: a}"),
        CLEAN.replace("spec:", "spec:\n  nodeName: a\n  automountServiceAccountToken: true"),
        format!("{CLEAN}status: {{phase: Running}}\npriority: 1\n"),
        CLEAN.trim_end().to_owned(),
        json.to_string(),
        format!("{json:#}").replace("  ", "\t"),
    ];
    for saved in variants.iter().map(String::as_bytes).chain([&utf16[..]]) {
        let (printed, errors) = adopt(saved);
        assert_eq!(printed.as_ref(), Some(&expected), "{errors}\n{}", String::from_utf8_lossy(saved));
    }
}

#[test]
fn a_fault_is_named_with_its_file_and_line() {
    let laughs = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))
    });
    for (saved, expected) in [
        (
            CLEAN.replace("port: 80", "port: ${PORT}"),
            "pod.yaml:14: spec.containers[0].livenessProbe.tcpSocket.port: \"${PORT}\" is neither",
        ),
        (CLEAN.replace("web:1", "{{ image }}:{{ tag }}"), "pod.yaml:10: this is an unrendered template"),
        (CLEAN.replace("web:1", "{{ image }}"), "pod.yaml:10: this is an unrendered template"),
        (CLEAN.replace("web:1", "1"), "pod.yaml:10: spec.containers[0].image: invalid type"),
        (
            CLEAN.replace("  hostNetwork: true", "  resourceClaims: [{name: a}]"),
            "pod.yaml:7: spec.resourceClaims: a static",
        ),
        (format!("---\n---\n{CLEAN}"), "its first document is empty"),
        ("{kind: Pod}".into(), "pod.yaml:1: a file that starts with { is read as JSON"),
        (CLEAN.replace("  hostNetwork", "\thostNetwork"), "pod.yaml:7: "),
        (CLEAN.replace("Pod", "Deployment"), "pod.yaml:2: kind: must be Pod"),
        (String::new(), "it is empty"),
        ("# ".repeat(1 << 20), "limit of 1 MiB"),
        ("[".repeat(100_000), "48 levels"),
        (laughs, "aliases make it too large"),
    ] {
        let (printed, errors) = adopt(&saved);
        assert!(printed.is_none() && errors.contains(expected), "{expected}: {errors}");
    }
    assert!(adopt(b"kind: Pod\n# caf\xe9\n").1.contains("line 2 is not UTF-8"));
}

#[test]
fn what_runs_but_cannot_be_in_a_set_is_left_out_with_a_note() {
    let with = |line: &str| CLEAN.replace("spec:", &format!("spec:\n  {line}"));
    let terms = "{nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}";
    let expected = adopt(CLEAN).0;
    for (saved, note) in [
        (with("priorityClass: high"), "pod.yaml:7: spec.priorityClass: left out: it is not a field"),
        (with("priorityClassName: high"), "spec.priorityClassName: left out"),
        (with("priority: 7"), "spec.priority: left out"),
        (with("restartPolicy: OnFailure"), "spec.restartPolicy: left out"),
        (with("activeDeadlineSeconds: 9"), "spec.activeDeadlineSeconds: left out"),
        (with("serviceAccountName: a"), "spec.serviceAccountName: left out"),
        (with("imagePullSecrets: [{name: a}]"), "spec.imagePullSecrets: left out"),
        (with("nodeSelector: {node-role.kubernetes.io/control-plane: }"), "the set's own spec.nodeSelector"),
        (
            with(&format!("affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {terms}}}}}")),
            "does not know the label zone",
        ),
        (with("readinessGates: [{conditionType: a}]"), "spec.readinessGates: left out"),
        (CLEAN.replace("    args", "    lifecycle: {preStop: {httpGet: {port: api}}}\n    args"), "no port named"),
        (format!("{CLEAN}kind: Pod\n"), "pod.yaml:19: \"kind\" is a duplicate key; the last counts"),
        (format!("{CLEAN}---\n{CLEAN}"), "only its first document counts"),
        (format!("{CLEAN}---\n[ nonsense"), "only its first document counts"),
    ] {
        let (printed, errors) = adopt(&saved);
        assert!(printed == expected && errors.contains(note), "{note}: {errors}{printed:?}");
    }
    for (saved, kept) in [
        (with("nodeSelector: {kubernetes.io/os: linux, zone: a}"), "kubernetes.io/os: linux"),
        (with("priority: 2000001000"), "priorityClassName: system-node-critical"),
        (CLEAN.replace("    args", "    resources: {requests: {cpu: 0.5}}\n    args"), "cpu: 0.5"),
        (CLEAN.replace("\"~\"", "~"), "- \"\"\n"),
    ] {
        let (printed, errors) = adopt(&saved);
        assert!(printed.as_ref().is_some_and(|set| set.contains(kept)), "{kept}: {errors}{printed:?}");
    }
}
