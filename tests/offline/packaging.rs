//! The Helm chart gives what the kustomizations give, and its values do what they say.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use static_pod_operator::manifest::yaml::YamlDocument;

const CHART: &str = "charts/static-pod-operator";
const NAME: &str = "static-pod-operator";
const DEPLOYMENT: &str = "Deployment static-pod-operator/static-pod-operator";

/// By `Kind namespace/name`.
type Objects = BTreeMap<String, Value>;

fn objects(tool: &str, words: &str) -> testbed::Result<Objects> {
    let mut command = Command::new(testbed::find_tool(tool)?);
    // Rendering needs no cluster, so it is given none.
    command.current_dir(env!("CARGO_MANIFEST_DIR")).env("KUBECONFIG", "/dev/null");
    let printed = testbed::run(command.args(words.split_whitespace()))?;
    let mut objects = Objects::new();
    for YamlDocument { value, .. } in YamlDocument::read_all(tool, printed.as_bytes()).unwrap() {
        let [kind, namespace, name] = [&value["kind"], &value["metadata"]["namespace"], &value["metadata"]["name"]]
            .map(|part| part.as_str().unwrap_or_default());
        let key = format!("{kind} {namespace}/{name}");
        assert!(objects.insert(key.clone(), value).is_none(), "{key} is there twice");
    }
    Ok(objects)
}

fn chart(flags: &str) -> testbed::Result<Objects> {
    objects("helm", &format!("template any {CHART} --namespace {NAME} {flags}"))
}

#[test]
fn the_chart_is_equivalent_to_the_kustomizations() {
    let cases: &[(&str, &[&str])] = &[
        ("", &["manifests"]),
        ("--set machines.enabled=true", &["manifests", "manifests/machines"]),
        ("--set openshift.enabled=true", &["overlays/openshift"]),
        (
            "--set serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true",
            &["manifests", "monitoring"],
        ),
    ];
    for (flags, folders) in cases {
        let kustomize = |folder| objects("kubectl", &format!("kustomize {folder}")).unwrap();
        let mut expected: Objects = folders.iter().flat_map(kustomize).collect();
        // Helm needs the namespace before it can install anything.
        expected.remove(&format!("Namespace /{NAME}")).unwrap();
        let rendered = chart(flags).unwrap();
        assert_eq!(rendered.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>(), "{folders:?}");
        for (key, object) in &rendered {
            assert_eq!(*object, expected[key], "{key} differs between {CHART} and {folders:?}");
        }
    }
}

#[test]
fn the_chart_works_from_an_archive_that_has_only_its_own_regular_files() {
    let (root, copy) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let listed = testbed::run(Command::new("find").current_dir(root.join(CHART)).args([".", "-type", "f"])).unwrap();
    for file in listed.lines() {
        let bytes = std::fs::read(root.join(CHART).join(file)).unwrap();
        if let Some(original) = file.strip_prefix("./files/") {
            assert!(
                bytes == std::fs::read(root.join(original)).unwrap(),
                "the chart's {original} is stale; run `make chart`"
            );
        }
        std::fs::create_dir_all(copy.path().join(file).parent().unwrap()).unwrap();
        std::fs::write(copy.path().join(file), bytes).unwrap();
    }
    let flags = "--set machines.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true";
    let archived =
        objects("helm", &format!("template any {} --namespace {NAME} {flags}", copy.path().display())).unwrap();
    assert!(
        archived == chart(flags).unwrap()
            && archived.contains_key("CustomResourceDefinition /staticpodsets.staticpod.dev")
    );
}

#[test]
fn the_chart_has_the_crates_version() {
    let bytes = std::fs::read(format!("{}/{CHART}/Chart.yaml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let chart = YamlDocument::read("Chart.yaml", &bytes).unwrap().value;
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[test]
fn values_reach_the_deployment_as_text() {
    let rendered = chart(
        "--set image.repository=example/operator,replicas=1,logFormat=text,resources.limits.memory=64Mi \
         --set-string image.tag=1.10,podAnnotations.note=true",
    )
    .unwrap();
    let spec = &rendered[DEPLOYMENT]["spec"];
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!(spec["replicas"], 1);
    assert_eq!(spec["template"]["metadata"]["annotations"], json!({"note": "true"}));
    assert_eq!(container["image"], "example/operator:1.10");
    assert_eq!(container["args"], json!(["run", "--log-format=text"]));
    assert_eq!(container["resources"]["limits"], json!({"memory": "64Mi"}));

    let digest = format!("sha256:{}", "0".repeat(64));
    let pinned = chart(&format!("--set image.digest={digest}")).unwrap();
    let image = &pinned[DEPLOYMENT]["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(*image, format!("localhost/{NAME}@{digest}"));
}

#[test]
fn any_namespace_can_hold_the_operator_and_its_operands() {
    // YAML would read the name as a number.
    let words = format!("template any {CHART} --namespace 123 --set-string operandNamespaces={{edge,123}}");
    let rendered = objects("helm", &words).unwrap();
    let bindings = rendered.values().filter(|object| object["roleRef"]["name"] == "static-pod-operator-operands");
    assert_eq!(bindings.map(|binding| &binding["metadata"]["namespace"]).collect::<Vec<_>>(), ["123", "edge"]);
    for (key, object) in &rendered {
        assert_ne!(object["metadata"]["namespace"], NAME, "{key}");
        assert!(object["subjects"].as_array().into_iter().flatten().all(|who| who["namespace"] == "123"), "{key}");
    }
}

#[test]
fn definitions_can_be_kept_or_left_out() {
    let policies = |flags: &str| -> Vec<Value> {
        let definitions = chart(flags).unwrap().into_values().filter(|one| one["kind"] == "CustomResourceDefinition");
        definitions.map(|definition| definition["metadata"]["annotations"]["helm.sh/resource-policy"].clone()).collect()
    };
    let kept = policies("--set crds.keep=true");
    assert!(!kept.is_empty() && kept.iter().all(|policy| policy == "keep"), "{kept:?}");
    assert!(policies("--set crds.install=false").is_empty());
}

#[test]
fn a_mistyped_value_is_refused_by_name() {
    for (value, named) in [
        ("replica=1", "replica"),
        ("logFormat=xml", "logFormat"),
        ("operandNamespaces=edge", "operandNamespaces"),
        ("image.digest=latest", "digest"),
    ] {
        let error = chart(&format!("--set {value}")).unwrap_err().to_string();
        assert!(error.split_once("schema").is_some_and(|(_, reason)| reason.contains(named)), "{error}");
    }
}
