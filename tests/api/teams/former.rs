//! Nodes that leave a set.

use serde_json::{Value, json};

use crate::cli::run;
use crate::lab::{Lab, NODES};
use crate::{assert_mentions, eventually};

#[test]
fn a_node_that_leaves_is_listed_until_its_pod_is_taken_off() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    let label = |node: &str, value: Value| {
        lab.patch(
            &format!("/api/v1/nodes/{node}"),
            &json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": value}}}),
        )
    };
    let listed = |members: usize, names: &[&str]| {
        set.until(&format!("{names:?} to be listed"), |set| {
            let formers = set.status.selection.former_members.iter().map(|former| former.node_name.as_str());
            set.status.node_statuses.len() == members && formers.eq(names.iter().copied())
        })
    };
    let has = |node: &str| {
        ["manifests/web.yaml", "static-pod-resources/web"]
            .map(|path| lab.kubelets.path(node, &format!("/etc/kubernetes/{path}")).exists())
    };

    label("node-1", Value::Null);
    listed(2, &["node-1"]);
    run(&lab, "status web", 0, &["has left the set, and keeps its pod", "spec.removeFrom"]);
    label("node-1", json!(""));
    listed(3, &[]);
    set.settle(1);
    assert_eq!(set.starts().len(), 3);

    // A name that is still a member's takes nothing off.
    set.edit(json!({"removeFrom": ["node-1", "node-3"]}));
    label("node-1", Value::Null);
    eventually("node-1 to be cleared", || has("node-1") == [false; 2]);
    listed(2, &[]);
    run(&lab, "status web --watch", 0, &["Complete: 2 of 2"]);
    assert_eq!(has("node-3"), [true; 2]);

    set.edit(json!({"removeFrom": null}));
    label("node-2", Value::Null);
    label("node-3", Value::Null);
    listed(0, &["node-2", "node-3"]);
    set.edit(json!({"managementState": "Removed"}));
    let removed = set.until("the removal", |set| set.is("Ready"));
    assert_mentions(&removed.condition("Ready").unwrap().message, &["removed from 2 of 2 nodes"]);
    assert_eq!([has("node-2"), has("node-3")], [[false; 2]; 2]);
    listed(2, &[]);
}
