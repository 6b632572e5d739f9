//! A ControlPlaneSet's life, and its definition.

use std::process::Command;

use http::Method;
use serde_json::{Value, json};
use testbed::provider::{UNAVAILABLE_SIZE, control_plane_set, resize};

use super::{Fleet, MANUAL, MASTERS, SETS, assert_falls_silent};
use crate::cli::run;
use crate::cluster_operator::install_api;
use crate::gitops::argo;
use crate::lab::{NODES, name};
use crate::{assert_mentions, eventually, eventually_some};

#[test]
fn the_shipped_file_is_what_the_crd_command_prints() {
    let printed = Command::new(env!("CARGO_BIN_EXE_static-pod-operator")).args(["crd", "controlplaneset"]).output();
    let shipped = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/crds/machines/controlplaneset.yaml"));
    assert!(printed.unwrap().stdout == shipped.unwrap(), "controlplaneset.yaml is stale; run `make crds`");
}

fn the_definition_takes_the_example_and_refuses_what_cannot_work(fleet: &Fleet) {
    let refusal = |method, path, body: &Value| fleet.send(method, path, body).unwrap_err().to_string();
    let example = MANUAL.split("```").filter_map(|block| block.strip_prefix("yaml")).last().unwrap();
    let accepted = fleet
        .cluster
        .kubectl_with_input(["apply", "--dry-run=server", "--filename=-"], &example.replace("masters", "example"));
    assert_mentions(&accepted.unwrap(), &["controlplaneset.staticpod.dev/example"]);
    let mut everything = control_plane_set(&fleet.namespace);
    (everything["metadata"]["name"], everything["spec"]["selector"]) = (json!("all"), json!({}));
    assert_mentions(&refusal(Method::POST, SETS, &everything), &["workers"]);
    let twice = json!([{"name": "a", "patch": {}}, {"name": "a", "patch": {}}]);
    for (spec, words) in [
        (json!({"selector": {"matchLabels": {"a": "b"}}}), "the selector cannot be changed"),
        (json!({"template": {"metadata": {"namespace": "other"}}}), "the namespace cannot be changed"),
        (json!({"strategy": "Recreate"}), "OnDelete"),
        (json!({"replicas": 0}), "replicas"),
        (json!({"failureDomains": twice}), "Duplicate"),
    ] {
        assert_mentions(&refusal(Method::PATCH, MASTERS, &json!({"spec": spec})), &[words]);
    }
}

#[test]
fn it_reports_then_adopts_and_stops_at_what_a_person_must_look_at() {
    let Some(fleet) = Fleet::new() else { return };
    install_api(&fleet);
    let operator = fleet.operator();
    let before = fleet.machines();
    fleet.create_masters(&json!({}));
    // The Machines may have defaults that the template lacks.
    assert_eq!(fleet.until_says("Progressing", "Inactive").roster.updated_replicas, 3);
    the_definition_takes_the_example_and_refuses_what_cannot_work(&fleet);
    fleet.edit_masters(&resize(UNAVAILABLE_SIZE));
    assert_eq!(fleet.until_says("Progressing", "index 1 would create a Machine").roster.updated_replicas, 0);
    assert_eq!(fleet.machines(), before);
    run(&fleet, "status masters", 0, &["masters: Complete", "0 of 3 Machines", "Outdated", "would create a Machine"]);

    let owner = json!({"apiVersion": "v1", "kind": "MachineSet", "name": "theirs", "uid": "1", "controller": true});
    let own =
        |owners: Value| fleet.patch(&fleet.machine_path("node-3"), &json!({"metadata": {"ownerReferences": owners}}));
    own(json!([owner]));
    fleet.until_says("Degraded", "node-3 belongs to MachineSet theirs");
    fleet.edit_masters(&json!({"state": "Active", "template": {"spec": {"providerSpecc": {}}}}));
    fleet.until_says("Degraded", "unknown field \"spec.providerSpecc\"");
    assert_eq!(fleet.machines()[..2], before[..2]);
    own(Value::Null);
    assert_eq!(fleet.machine_creates(), []);

    fleet.edit_masters(&json!({"template": {"spec": {"providerSpecc": null}}}));
    fleet.run_until("the replacement to fail", || fleet.says("Degraded", "FailedReplacement").is_some());
    eventually("the ClusterOperator to say so", || {
        let operator = fleet.find("/apis/config.openshift.io/v1/clusteroperators/masters");
        operator.is_some_and(|operator| operator["status"]["conditions"].to_string().contains("no host has that size"))
    });
    run(&fleet, "status cps/masters --watch", 1, &["masters: Blocked", "no host has that size"]);
    assert_eq!(argo(&[&fleet.get(MASTERS)]), ["Degraded"]);
    // Neither a better template nor a deleted Machine starts anything.
    fleet.edit_masters(&resize("small"));
    fleet.delete(&fleet.machine_path("node-2"));
    fleet.until_says("Progressing", "Halted");
    assert_falls_silent(&operator);
    let sent = fleet.machine_creates();
    assert_eq!((sent.len(), fleet.names().len()), (1, 4));

    fleet.delete(&fleet.machine_path(&sent[0].0));
    fleet.finish(&["node-2"]);
    assert_mentions(&fleet.cluster.kubectl(["get", "cps"]).unwrap(), &["UPDATED", "masters", "Active"]);
    assert_eq!(fleet.until_creates(2).len(), 2);
    fleet.cluster.kubectl(["wait", "cps/masters", "--for=condition=Ready", "--timeout=2m"]).unwrap();
    assert_eq!(argo(&[&fleet.get(MASTERS)]), ["Healthy"]);
    run(&fleet, "status --watch", 0, &["masters: Complete: 3 of 3 Machines are up to date"]);
    run(&fleet, "history cps/masters", 1, &["has no revisions"]);
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("report.tar.gz");
    run(&fleet, &format!("gather -o {}", archive.display()), 0, &[]);
    let gathered =
        testbed::run(Command::new("tar").arg("-xzOf").arg(&archive).args(["--wildcards", "*/cps/masters/*"])).unwrap();
    assert_mentions(
        &gathered,
        &["kind: ControlPlaneSet", "masters: Complete", "providerSpec", "kind: Machine", "MachineDeleting"],
    );
}

#[test]
fn new_failure_domains_move_one_machine_at_a_time_through_the_gate() {
    let Some(fleet) = Fleet::new() else { return };
    let operator = fleet.operator();
    let set = super::gate::gated(&fleet);
    let zone = |zone: &str| json!({"name": zone, "patch": {"spec": {"providerSpec": {"value": {"zone": zone}}}}});
    for node in NODES {
        fleet.patch(&fleet.machine_path(node), &zone("b")["patch"]);
    }
    fleet.create_masters(&json!({"state": "Active", "failureDomains": [zone("a"), zone("b"), zone("c")]}));
    set.publish("two");
    fleet.run_until("two Machines to move", || {
        assert!((3..=4).contains(&fleet.names().len()));
        fleet.says("Progressing", "AllMachinesUpdated").is_some()
    });
    set.settle(2);

    let place = |machine: &Value| {
        let (index, zone) =
            (name(machine).rsplit('-').next().unwrap(), &machine["spec"]["providerSpec"]["value"]["zone"]);
        format!("{index}{}", zone.as_str().unwrap())
    };
    let mut places: Vec<String> = fleet.machines().iter().map(place).collect();
    places.sort();
    assert_eq!(places, ["1b", "2a", "3c"]);
    assert_eq!((fleet.machine_creates().len(), set.count_events("MachineReleased")), (2, 2));
    eventually_some("the records to go", || fleet.status().filter(|status| status.roster.replacements.is_empty()));
    assert_falls_silent(&operator);
}
