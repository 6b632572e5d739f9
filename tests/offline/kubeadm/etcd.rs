//! What a node does about kubeadm's etcd, under an overlay, given what the members say.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use static_pod_operator::api::FailureOutcome;
use static_pod_operator::node::etcd::{Answer, Fault};
use static_pod_operator::protocol::{Headcount, Outcome, Report};

use super::cluster::{Cluster, DATABASE};
use super::rig::{BROKEN, Rig};

const FLAG: &str = "max-txn-ops";

/// Adopted, with a change to come.
fn member_of(count: u64) -> Rig {
    let mut rig = Rig::new("etcd");
    rig.etcd = Cluster::of(count);
    rig.apply(json!({"overlay": {}}));
    rig.spec = json!({"overlay": {"flags": {FLAG: 256}}});
    rig
}

fn dead() -> Result<Answer, Fault> {
    Err(Fault::Other("connection refused".into()))
}

#[track_caller]
fn assert_done(report: &Report) {
    assert!(report.outcome == Outcome::Concluded && report.failure.is_none(), "{report:?}");
}

#[test]
fn a_member_stays_while_a_peer_is_down_whatever_its_probe_says() {
    let mut rig = member_of(3);
    rig.etcd.members[1] = dead();
    assert!(rig.refusal().contains("etcd needs 2 of its 3 members, and m1 did not answer"));
    let report = rig.update_with(false, &json!("removal"));
    assert!(matches!(report.outcome, Outcome::Refused { .. }) && rig.flag("name").is_some(), "{report:?}");
    assert_eq!(rig.update(false).etcd.unwrap().headcount, Some(Headcount { voters: 3, serving: 2 }));

    rig.etcd = Cluster::of(3);
    rig.spec["overlay"]["flags"][BROKEN] = json!(true);
    rig.spec["fallback"] = json!({"policy": "Never"});
    assert_eq!(rig.update(false).failure.unwrap().outcome, FailureOutcome::LeftInPlace);
    rig.spec = json!({"overlay": {}});
    rig.etcd.members[1] = dead();
    assert!(matches!(rig.update_with(false, &json!("broken")).outcome, Outcome::Refused { .. }));
    // Once it does not serve, it is no part of any quorum.
    rig.etcd.members[0] = dead();
    assert_eq!(rig.update_with(false, &json!("broken")).outcome, Outcome::Concluded);
    assert_eq!(rig.flag(BROKEN), None);
}

#[test]
fn a_cluster_with_no_quorum_can_be_changed_once_an_election_would_be_over() {
    for own in [Ok(Answer::default()), Err(Fault::Stalled)] {
        let mut rig = member_of(3);
        rig.etcd.members = vec![own, dead(), dead()];
        let began = rig.clock.get();
        assert_done(&rig.update(false));
        assert!(rig.flag(FLAG).is_some() && rig.swapped_at().saturating_sub(began) >= 10_000);
    }
}

#[test]
fn an_etcd_that_cannot_be_asked_is_changed_only_if_the_set_says_so() {
    let mut rig = member_of(3);
    rig.etcd.members[0] = Err(Fault::Denied);
    assert!(rig.refusal().contains("set spec.etcd: Ignore"));
    rig.spec["etcd"] = json!("Ignore");
    let report = rig.update(false);
    assert_done(&report);
    assert!(rig.flag(FLAG).is_some() && report.etcd.is_none());
}

#[test]
fn a_member_that_passes_its_probes_and_does_not_catch_up_falls_back() {
    let mut rig = member_of(3);
    rig.etcd.with_flag = Some((FLAG, Answer { leader: Some(2), ..Answer::default() }));
    let failure = rig.update(false).failure.unwrap();
    assert!(failure.outcome == FailureOutcome::FellBack && failure.message.contains("not caught up"), "{failure:?}");
    assert_eq!(rig.flag(FLAG), None);
}

#[test]
fn a_leader_hands_over_before_it_stops() {
    let mut rig = member_of(2);
    rig.etcd.own().leader = Some(0);
    rig.etcd.hand_over = Err(Fault::Stalled);
    assert!(rig.refusal().contains("could not hand over"));
    rig.etcd.hand_over = Ok(());
    assert_done(&rig.update(false));
    assert_eq!(*rig.etcd.successors.borrow(), [1, 1]);
}

fn with_image(tag: &str) -> Value {
    json!({"overlay": {"patch": {"spec": {"containers": [{"name": "etcd", "image": format!("etcd:{tag}")}]}}}})
}

#[test]
fn a_whole_snapshot_is_saved_before_the_image_changes_and_the_oldest_goes() {
    let mut rig = member_of(1);
    let directory = rig.layout().snapshots();
    assert_done(&rig.update(false));
    assert!(!directory.exists());

    rig.spec = with_image("3.9.1");
    rig.etcd.own().database_bytes = 1 << 60;
    assert!(rig.refusal().contains("a snapshot of etcd needs"));
    (rig.etcd.own().database_bytes, rig.etcd.snapshot_bytes) = (100, 125);
    assert!(rig.refusal().contains("checksum"));
    rig.etcd.snapshot_bytes = usize::MAX;

    for patch in 1..=3 {
        rig.spec = with_image(&format!("3.9.{patch}"));
        rig.etcd.own().version = format!("3.9.{}", patch - 1);
        let report = rig.update(false);
        assert_done(&report);
        let name = format!("etcd-3.9.{}-before-revision-1.db", patch - 1);
        assert_eq!(
            report.etcd.unwrap().snapshot.unwrap(),
            format!("/etc/kubernetes/static-pod-resources/etcd/snapshots/{name}")
        );
        assert!(fs::read(directory.join(&name)).unwrap().starts_with(DATABASE));
        assert_eq!(fs::metadata(directory.join(&name)).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), patch.min(2));
    }
    assert!(!directory.join("etcd-3.9.0-before-revision-1.db").exists());
}

#[test]
fn the_database_of_a_member_that_is_down_is_copied_and_displaces_no_snapshot() {
    let mut rig = member_of(1);
    rig.spec = with_image("3.9.1");
    let snapshot = rig.update(false).etcd.unwrap().snapshot.unwrap();
    rig.spec["overlay"]["flags"] = json!({BROKEN: true});
    rig.spec["fallback"] = json!({"policy": "Never"});
    assert!(rig.update(false).failure.is_some());
    rig.etcd.members[0] = dead();
    let read =
        |rig: &Rig, path: &str| fs::read(rig.layout().snapshots().join(path.rsplit('/').next().unwrap())).unwrap();
    for patch in 2..=4 {
        rig.spec["overlay"]["patch"] = with_image(&format!("3.9.{patch}"))["overlay"]["patch"].take();
        let copy = rig.update_with(false, &json!("broken")).etcd.unwrap().snapshot.unwrap();
        assert!(copy.ends_with("etcd-stopped-before-revision-1.db"), "{copy}");
        assert_eq!(read(&rig, &copy), read(&rig, &snapshot));
    }
}
