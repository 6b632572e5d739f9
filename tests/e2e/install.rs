//! Installing, upgrading and uninstalling the operator, by Helm and by kustomize.

use std::path::Path;

use serde_json::json;
use testbed::{Image, Options};

use crate::lab::desk::{admit, gate, starts};
use crate::lab::{BINARY, GUARDS, Lab, OPERATORS, Set, project};

const NEXT_IMAGE: &str = "localhost/static-pod-operator:next";

#[test]
#[ignore = "long: installs twice on a cluster of its own"]
fn an_upgrade_in_mid_rollout_restarts_nothing_twice_and_uninstalling_leaves_only_the_pods() {
    let Some(lab) = Lab::without_operator(Options::nodes(2)) else { return };
    lab.load(&Image::operator(Path::new(BINARY)).unwrap().tag(NEXT_IMAGE)).unwrap();
    let chart = project("charts/static-pod-operator");
    lab.helm(&["install", "operator", &chart, "--create-namespace", "--wait"]);
    admit(&lab, "one");
    let set = Set::web(&lab, "web", 8080, gate);
    set.settled(1);

    // One node is held in its swap until no pod of the old operator is left.
    set.serve("two");
    lab.eventually("a node to start the new pod", || starts(&lab).contains(&"one two ".into()));
    lab.helm(&["upgrade", "operator", &chart, "--set=image.tag=next"]);
    lab.eventually("the old operator to go", || lab.images(OPERATORS) == [NEXT_IMAGE; 2]);
    assert_eq!(starts(&lab), ["one ", "one two "]);
    admit(&lab, "two");
    lab.eventually("guards of the new version", || lab.images(GUARDS) == [NEXT_IMAGE; 2]);
    set.settled(2);
    let spec = lab.kubectl_json(["get", "sps", "web"]).unwrap()["spec"].take();
    assert_uninstalls(&set, || lab.helm(&["uninstall", "operator", "--wait"]));

    // The overlay is `manifests/` and a few patches, so this is the test of both.
    let overlay = project("overlays/openshift");
    lab.run("label nodes --all node-role.kubernetes.io/master=");
    lab.kubectl(["apply", "-k", &overlay]).unwrap();
    lab.await_operator();
    assert_eq!(["kube-system", "default"].map(|namespace| may_be_privileged(&lab, namespace)), [true, false]);
    lab.kubectl(["apply", "--dry-run=server", "-f", &format!("{overlay}/set.yaml")]).unwrap();
    set.apply(&spec);
    set.settled(1);
    assert_uninstalls(&set, || drop(lab.kubectl(["delete", "-k", &overlay, "--wait=false"]).unwrap()));
}

/// Asks RBAC what OpenShift's admission asks it.
fn may_be_privileged(lab: &Lab, namespace: &str) -> bool {
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": "system:serviceaccount:static-pod-operator:static-pod-operator",
        "resourceAttributes": {
            "namespace": namespace,
            "verb": "use",
            "group": "security.openshift.io",
            "resource": "securitycontextconstraints",
            "name": "privileged",
        },
    }});
    let words = ["create", "--filename=-", "--output=jsonpath={.status.allowed}"];
    lab.kubectl_with_input(words, &review.to_string()).unwrap() == "true"
}

#[track_caller]
fn assert_uninstalls(set: &Set, uninstall: impl FnOnce()) {
    let lab = set.lab;
    await_garbage_collector(lab);
    let leftovers = || set.objects("pods,secrets,pdb", ",staticpod.dev/role!=operand");
    assert!(leftovers().contains(&"poddisruptionbudget.policy/web-guard".into()));
    uninstall();
    lab.eventually("the operator, its guards and its budget to go", || {
        leftovers().is_empty() && lab.run("get crds -o name").is_empty() && lab.images(OPERATORS).is_empty()
    });
    assert_eq!(set.pages(), ["two"; 2]);
    assert_eq!(starts(lab), ["one two "; 2]);
}

/// It looks for new kinds only every 30 s, and until then would not notice that a set has gone.
fn await_garbage_collector(lab: &Lab) {
    let owner = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "name": "none", "uid": "0"});
    let metadata = json!({"name": "orphan", "namespace": "default", "ownerReferences": [owner]});
    lab.eventually("the garbage collector to know of sets", || {
        let orphan = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        lab.apply(&orphan.to_string()).unwrap();
        lab.kubectl(["wait", "configmap/orphan", "--for=delete", "--timeout=2s"]).is_ok()
    });
}
