//! Installing on the newest Kubernetes that is not supported.

use std::process::Command;

use testbed::{Cluster, Options};

use crate::assert_mentions;

#[test]
#[ignore = "needs Kubernetes 1.29; `make test-matrix` runs it"]
fn kubectl_and_helm_say_which_version_is_needed() {
    if std::env::var("TESTBED_KUBERNETES").as_deref() != Ok("1.29") {
        return eprintln!("SKIPPED here: `make test-matrix` runs this on Kubernetes 1.29");
    }
    if !Cluster::can_boot(&Options::api_only()) {
        return;
    }
    let (cluster, project) = (Cluster::boot(Options::api_only()).unwrap(), env!("CARGO_MANIFEST_DIR"));
    let mut helm = Command::new(testbed::find_tool("helm").unwrap());
    helm.args(["install", "any", &format!("{project}/charts/static-pod-operator"), "--kubeconfig"]);
    assert_mentions(&testbed::run(helm.arg(cluster.kubeconfig())).unwrap_err().to_string(), &[">=1.30"]);
    let refusal = cluster.kubectl(["apply", "--kustomize", &format!("{project}/manifests")]).unwrap_err();
    assert_mentions(&refusal.to_string(), &["needs Kubernetes 1.30 or later"]);
}
