//! etcd is restored from a snapshot that is older than what the nodes run.

use serde_json::json;
use static_pod_operator::api::Revision;
use testbed::Options;

use crate::lab::{Lab, Set, says};

const AHEAD: &str = "it runs revision 2, which is newer than the API server knows";

#[test]
fn the_operator_carries_on_and_takes_no_node_back_until_it_is_asked_to() {
    let Some(lab) = Lab::boot(Options::nodes(1)) else { return };
    let reporting = Set::web(&lab, "reporting", 8080, |_| {});
    let repairing = Set::web(&lab, "repairing", 8081, |spec| spec["drift"] = json!("Repair"));
    let rolling = Set::web(&lab, "rolling", 8082, |_| {});
    let sets = [&reporting, &repairing, &rolling];
    for set in sets {
        set.settled(1);
    }
    // The snapshot catches this one with an update still to make.
    rolling.edit("resources", &json!({"requests": {"cpu": 977}}));
    rolling.until("the refusal", |status| says(status, "Degraded", "OutOfcpu"));
    lab.save_etcd("early").unwrap();

    rolling.edit("resources", &json!({"requests": {"cpu": "1m"}}));
    rolling.settled(3);
    for set in [&reporting, &repairing] {
        set.serve("two");
    }
    for set in [&reporting, &repairing] {
        set.settled(2);
    }
    reporting.edit("command", &json!(["sh", "-c", "echo lost words; exit 1"]));
    reporting.halted(3);
    let operator = || lab.run("-n static-pod-operator get pods -o jsonpath={..containerID}");
    let (before, process) = (sets.map(Set::containers), operator());

    lab.restore_etcd("early").unwrap();
    for set in [&reporting, &repairing] {
        let status = set.until("the report", |status| says(status, "Degraded", AHEAD));
        assert_eq!(status.publication.latest_available_revision, Some(Revision(1)));
        assert_eq!(set.pages(), ["two"]);
    }
    rolling.until("the refusal", |status| says(status, "NodeInstallerDegraded", "it runs revision 3, which is newer"));
    sets.iter().zip(&before).for_each(|(set, before)| set.assert_not_restarted(before));

    // What the nodes run is applied again, and then a good edit gets the number of the one that failed.
    reporting.serve("two");
    reporting.settled(2);
    reporting.assert_not_restarted(&before[0]);
    reporting.serve("three");
    assert!(lab.cli("restart repairing").status.success());
    assert_eq!(reporting.settled(3).progress.halted_revision, None);
    repairing.settled(2);
    assert_eq!((reporting.pages(), repairing.pages()), (vec!["three".to_owned()], vec!["one".to_owned()]));
    assert_eq!(operator(), process);
}
