//! The ClusterOperator that mirrors each set.

use serde_json::{Value, json};

use crate::lab::{Lab, OPERATOR_CRD};
use crate::{assert_mentions, eventually, eventually_some};

const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";

/// `CLUSTER_OPERATOR_CRD` names a file to use in place of ours, such as OpenShift's own.
pub fn install_api(lab: &Lab) {
    let ours = concat!(env!("CARGO_MANIFEST_DIR"), "/crds/clusteroperator.yaml");
    let file = std::env::var("CLUSTER_OPERATOR_CRD").unwrap_or(ours.into());
    lab.cluster.kubectl(["create", "--filename", &file]).unwrap();
    eventually("the ClusterOperator API", || lab.find(OPERATORS).is_some());
}

/// Waits for the ClusterOperator `web` to have these statuses, and returns its whole status.
pub fn until(lab: &Lab, wanted: [&str; 4]) -> Value {
    eventually_some(&format!("the ClusterOperator to say {wanted:?}"), || {
        let status = lab.find(&format!("{OPERATORS}/web"))?["status"].take();
        let conditions = status["conditions"].as_array()?;
        let has =
            |(kind, wanted): (&&str, &str)| conditions.iter().any(|c| c["type"] == *kind && c["status"] == wanted);
        ["Available", "Progressing", "Degraded", "Upgradeable"].iter().zip(wanted).all(has).then_some(status)
    })
}

pub const AT_REST: [&str; 4] = ["True", "False", "False", "True"];

#[test]
fn it_carries_the_conditions_versions_and_related_objects() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    install_api(&lab);
    let _operator = lab.operator();
    let set = lab.web();
    let status = until(&lab, AT_REST);
    let operator = json!({"name": "operator", "version": env!("CARGO_PKG_VERSION")});
    assert_eq!(status["versions"], json!([operator, {"name": "revision", "version": "1"}]));
    let related = json!([
        {"group": "staticpod.dev", "resource": "staticpodsets", "name": "web"},
        {"group": "", "resource": "namespaces", "name": lab.namespace},
    ]);
    assert_eq!(status["relatedObjects"], related);

    let hold = lab.kubelets.hold(None, static_pod_operator::api::labels::Role::Stage, crate::kubelets::Step::Start);
    set.publish("two");
    assert_eq!(until(&lab, ["True", "True", "False", "False"])["versions"][1]["version"], "1");
    drop(hold);
    set.settle(2);
    assert_eq!(until(&lab, AT_REST)["versions"][1]["version"], "2");
    lab.delete(&lab.path("configmaps/www"));
    assert_mentions(&until(&lab, ["True", "False", "True", "True"]).to_string(), &["www does not exist"]);
}

#[test]
fn it_appears_whenever_its_api_is_installed_and_returns_when_deleted() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    install_api(&lab);
    until(&lab, AT_REST);
    lab.delete(&format!("{OPERATORS}/web"));
    until(&lab, AT_REST);
    lab.delete(OPERATOR_CRD);
    eventually("the API to go", || lab.find(OPERATOR_CRD).is_none());
    install_api(&lab);
    until(&lab, AT_REST);
    assert!(set.history().iter().all(|version| !version.is("Degraded")));
}

#[test]
fn a_foreign_one_is_reported_and_never_touched() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    install_api(&lab);
    let foreign = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": "web"}, "spec": {}});
    let foreign = lab.post(OPERATORS, &foreign);
    let _operator = lab.operator();
    let set = lab.create("web", &lab.spec());
    assert_mentions(&set.until_says("Degraded", "ClusterOperator web"), &["left alone", "another name"]);
    set.until("the rollout all the same", |set| set.is("Available"));
    assert_eq!(lab.get(&format!("{OPERATORS}/web")), foreign);
}
