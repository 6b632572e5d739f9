//! What Helm, kubectl and Argo CD make of the status. Helm 4 waits with the kstatus library, as Flux does.

use std::fmt::Write;
use std::process::Command;

use serde_json::{Value, json};
use static_pod_operator::manifest::yaml::YamlDocument;

use crate::assert_mentions;
use crate::cluster_operator::{AT_REST, install_api, until};
use crate::kubelets::BROKEN_FLAG;
use crate::lab::{Lab, manifest, text};

fn lua(value: &Value) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text.bytes().fold(String::new(), |mut all, byte| {
                write!(all, "\\{byte}").unwrap();
                all
            })
        )
    };
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => quoted(text),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, field)| format!("[{}]={}", quoted(key), lua(field))).collect())
        }
        other => other.to_string(),
    }
}

/// The health that the shipped check gives each object, with no more of Lua than Argo CD opens.
pub fn argo(objects: &[&Value]) -> Vec<String> {
    let file = YamlDocument::read("argocd-cm.yaml", include_bytes!("../../gitops/argocd-cm.yaml")).unwrap().value;
    let mut program = String::new();
    for object in objects {
        let check = &file["data"][format!("resource.customizations.health.staticpod.dev_{}", text(&object["kind"]))];
        let run = format!("setfenv(assert(loadstring({})), {{obj = {}, ipairs = ipairs}})()", lua(check), lua(object));
        writeln!(program, "print((function() return {run} end)().status)").unwrap();
    }
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, program).unwrap();
    let interpreter = testbed::find_tool("lua5.1").or_else(|_| testbed::find_tool("lua-5.1")).unwrap();
    testbed::run(Command::new(interpreter).arg(script.path())).unwrap().lines().map(String::from).collect()
}

#[test]
fn helm_kubectl_and_argo_cd_follow_a_set_with_nothing_configured() {
    let Some(lab) = Lab::with_nodes(&["node-1", "node-2"]) else { return };
    install_api(&lab);
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    let helm = |argument: &str, fields: Value, timeout: &str| {
        let mut spec = lab.spec();
        spec["template"]["spec"]["containers"][0]["args"] = json!([argument]);
        json_patch::merge(&mut spec, &fields);
        std::fs::write(chart.path().join("templates/set.yaml"), manifest("web", &spec).to_string()).unwrap();
        let mut command = Command::new(testbed::find_tool("helm").unwrap());
        command.env_clear().env("HOME", chart.path()).env("KUBECONFIG", lab.cluster.kubeconfig());
        command.args([
            "upgrade",
            "--install",
            "--wait=watcher",
            "--namespace",
            &lab.namespace,
            "--timeout",
            timeout,
            "web",
        ]);
        testbed::run(command.arg(chart.path())).map(drop).map_err(|error| error.to_string())
    };
    let health = |object: &Value| argo(&[object]).remove(0);

    // With no operator, nothing has been written, and kstatus would take that for success.
    assert_mentions(&helm("--one", json!({}), "2s").unwrap_err(), &["StaticPodSet", "InProgress"]);
    let set = lab.existing("web");
    assert_eq!(health(&lab.get(&set.path())), "Progressing");
    let _operator = lab.operator();
    helm("--two", json!({}), "2m").unwrap();
    let done = lab.get(&set.path());
    assert_eq!(
        (&done["status"]["stableRevision"], health(&done).as_str()),
        (&done["status"]["latestAvailableRevision"], "Healthy")
    );

    let canary = json!({"rollout": {"canary": ["node-1"]}});
    assert_mentions(&helm("--three", canary.clone(), "2s").unwrap_err(), &["InProgress"]);
    assert_eq!(health(&set.until("the canary", |set| set.says("Ready", "AwaitingPromotion")).object), "Suspended");
    helm(BROKEN_FLAG, canary.clone(), "1s").unwrap_err();
    assert_eq!(health(&set.until("a halt", |set| set.is("Stalled")).object), "Degraded");
    assert_mentions(&helm(BROKEN_FLAG, canary, "2s").unwrap_err(), &["Failed"]);
    lab.cluster.kubectl(["wait", "sps/web", "--for=condition=Ready", "--timeout=0"]).unwrap_err();

    set.edit(json!({"rollout": {"canary": null}, "template": lab.spec()["template"]}));
    lab.cluster.kubectl(["wait", "sps/web", "--for=condition=Ready", "--timeout=2m"]).unwrap();
    let mended = lab.get(&set.path());
    assert_eq!(mended["status"]["stableRevision"], mended["status"]["latestAvailableRevision"]);
    for (state, expected) in [("Unmanaged", "Suspended"), ("Removed", "Healthy")] {
        set.edit(json!({"managementState": state}));
        let rested = set.until(state, |set| set.condition("Ready").is_some_and(|ready| ready.reason == state));
        assert!(!rested.is("Available") && health(&rested.object) == expected);
        // OpenShift would page for anything else.
        crate::eventually("the ClusterOperator to follow", || until(&lab, AT_REST)["conditions"][0]["reason"] == state);
    }

    let history = set.history();
    let verdicts = argo(&history.iter().map(|version| &version.object).collect::<Vec<_>>());
    assert_eq!(verdicts.len(), history.len());
    for (version, verdict) in history.iter().zip(verdicts) {
        let status = &version.status;
        assert!(
            ["Ready", "Reconciling", "Stalled"].iter().filter(|kind| version.is(kind)).count() <= 1,
            "{}",
            version.object
        );
        assert_eq!(
            (verdict == "Healthy", verdict == "Degraded"),
            (version.is("Ready"), version.is("Stalled")),
            "{}",
            version.object
        );
        let runs_it = status
            .members()
            .all(|entry| entry.installation.current_revision == status.publication.latest_available_revision);
        let is_removed = status.members().all(|entry| entry.installation.removed);
        assert!(
            !version.is("Ready") || (status.members().count() == 2 && (runs_it || is_removed)),
            "{}",
            version.object
        );
    }
}
