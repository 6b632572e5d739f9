//! An overlay on a node whose manifest others write too.

use serde_json::json;
use static_pod_operator::api::FailureOutcome;
use static_pod_operator::manifest::flags;
use static_pod_operator::node::SetFiles;
use static_pod_operator::node::tasks::{self, RestoreOptions};
use static_pod_operator::protocol::{Outcome, Prune, Refusal};
use testbed::Release::{Newer, Older};

use super::rig::BROKEN;
use super::{API, KEY, Rig, encrypting, runs};

fn set_flag(rig: &Rig, flag: &str, values: &[&str]) {
    rig.edit(|main| flags::set(main, flag, &values.iter().map(ToString::to_string).collect::<Vec<_>>()));
}

fn encrypted() -> Rig {
    let mut rig = Rig::new(API);
    rig.apply(encrypting());
    rig
}

#[test]
fn a_patch_comes_back_once_kubeadm_has_finished() {
    let (mut rig, mut spec) = (Rig::new(API), encrypting());
    spec["overlay"]["patch"] =
        json!({"spec": {"containers": [{"name": API, "livenessProbe": {"failureThreshold": 20}}]}});
    assert!(rig.apply(spec).is_true());
    rig.kubeadm(Newer);
    let drift = rig.drift().unwrap();
    assert!(drift.message.contains("written anew: spec.containers[0].image is"), "{}", drift.message);

    // kubeadm may be waiting for the files of a node that joins.
    let mut joined = rig.joined(Newer);
    for node in [&mut rig, &mut joined] {
        node.runs_kubeadm = true;
        assert_eq!(node.refusal(), "waits for kubeadm to finish");
        assert_eq!(node.mounted("/etc/keys", "config.yaml").as_deref(), Some("one"));
        node.runs_kubeadm = false;
        node.update(false);
        assert!(runs(node, Newer) && node.main()["livenessProbe"]["failureThreshold"] == 20, "{}", node.text());
        assert_eq!(node.main()["livenessProbe"]["httpGet"]["port"], "probe-port");
    }
}

#[test]
fn a_bad_revision_falls_back_to_what_kubeadm_wrote_last() {
    let mut rig = encrypted();
    rig.kubeadm(Newer);
    let kubeadms = rig.text();
    rig.spec["overlay"]["flags"][BROKEN] = json!(true);
    assert_eq!(rig.update(false).failure.unwrap().outcome, FailureOutcome::FellBack);
    assert_eq!(rig.text(), kubeadms);
}

#[test]
fn a_manifest_that_is_rolled_back_stays_at_its_release() {
    let mut rig = encrypted();
    let ours = rig.text();
    rig.kubeadm(Newer);
    rig.restore();
    rig.write(&ours);
    assert!(!rig.restore());
    rig.spec["overlay"]["flags"]["v"] = json!(2);
    rig.update(false);
    assert!(runs(&rig, Older) && rig.flag("v").is_some());
}

#[test]
fn no_older_image_goes_over_kubeadms() {
    let (mut rig, mut spec) = (Rig::new(API), encrypting());
    let image = format!("mirror.example/kube-apiserver:{}", Older.version().unwrap());
    spec["overlay"]["patch"] = json!({"spec": {"containers": [{"name": API, "image": image}]}});
    spec["drift"] = json!("Repair");
    rig.apply(spec);
    rig.kubeadm(Newer);
    let refusal = rig.on_node(|node| tasks::restore(node, RestoreOptions::default()).err().unwrap().to_string());
    assert!(refusal.contains(&image) && refusal.contains("--force"), "{refusal}");
    rig.restore();
    assert!(runs(&rig, Newer));
    rig.spec["overlay"]["flags"]["v"] = json!(2);
    assert!(rig.refusal().contains("take the image out of its patch"));
}

#[test]
fn an_edit_by_hand_is_the_owners_unless_it_touches_the_overlay_or_breaks_the_pod() {
    let mut rig = encrypted();
    set_flag(&rig, "event-ttl", &["2h"]);
    assert!(rig.drift().unwrap().mends && !rig.restore());
    rig.spec["overlay"]["flags"]["v"] = json!(2);
    rig.update(false);
    assert_eq!([rig.flag("event-ttl").unwrap(), rig.flag("v").unwrap()], ["2h", "2"]);

    let good = rig.text();
    for (flag, value) in [("v", "3"), (BROKEN, "true")] {
        set_flag(&rig, flag, &[value]);
        assert!(!rig.drift().unwrap().mends && rig.refusal().contains("making it in spec.overlay"), "{flag}");
        rig.write(&good);
    }
    rig.spec["drift"] = json!("Repair");
    set_flag(&rig, "profiling", &["false"]);
    assert!(rig.restore() && rig.flag("profiling").is_none() && rig.flag("event-ttl").is_some());
}

#[test]
fn a_lost_key_comes_back_from_the_nodes_own_disk() {
    for is_upgraded in [false, true] {
        let mut rig = encrypted();
        if is_upgraded {
            rig.kubeadm(Newer);
            rig.restore();
        }
        set_flag(&rig, KEY, &[]);
        assert!(rig.drift().unwrap().mends && rig.restore());
        assert!(rig.flag(KEY).is_some() && rig.mounted("/etc/keys", "config.yaml").is_some());
    }
    let outcome = encrypted().joined(Older).update(true).outcome;
    assert!(matches!(outcome, Outcome::Refused { reason: Refusal::ContentMissing, .. }), "{outcome:?}");
}

#[test]
fn pruning_keeps_the_files_that_kubeadm_will_mount_and_no_others() {
    let mut rig = encrypted();
    let old_config = rig.config.clone();
    rig.inputs["keys"]["config.yaml"] = json!("two");
    rig.apply(encrypting());
    rig.on_node(|node| tasks::prune(node, &Prune { keep: [].into() })).unwrap();
    rig.kubeadm(Newer);
    assert_eq!(rig.mounted("/etc/keys", "config.yaml").as_deref(), Some("two"));
    rig.config = old_config;
    rig.kubeadm(Newer);
    assert_eq!(rig.mounted("/etc/keys", "config.yaml"), None);
}

#[test]
fn an_overlay_that_does_not_fit_stops_nothing() {
    for (overlay, words) in [
        (
            json!({"patch": {"spec": {"containers": [{"name": "apiserver", "tty": true}]}}}),
            "no container \"apiserver\", only kube-apiserver",
        ),
        (
            json!({"patch": {"spec": {"containers": [{"name": API, "volumeMounts": [{"name": "x", "mountPath": "/x"}]}]}}}),
            "no volume \"x\"",
        ),
        (
            json!({"flags": {"v": 2}, "patch": {"spec": {"containers": [{"name": API, "command": ["sh", "-ec", "x"]}]}}}),
            "shell script",
        ),
        (
            json!({"patch": {"spec": {"containers": [{"name": API, "livenessProbe": {"httpGet": {"port": "absent"}}}]}}}),
            "no port named",
        ),
    ] {
        let mut rig = Rig::new(API);
        rig.spec = json!({"overlay": overlay});
        assert!(rig.refusal().contains(words), "{}", rig.refusal());
    }
}

#[test]
fn a_release_leaves_the_manifest_and_never_takes_files_that_it_mounts() {
    let mut rig = encrypted();
    let outcome = rig.update_with(false, &json!("release")).outcome;
    assert!(matches!(outcome, Outcome::Refused { .. }) && rig.mounted("/etc/keys", "config.yaml").is_some());
    rig.spec["managementState"] = json!("Removed");
    rig.update(false);
    assert_eq!(rig.update_with(false, &json!("release")).outcome, Outcome::Concluded);
    assert!(
        flags::read(&rig.main()) == flags::read(&Rig::new(API).main())
            && !rig.on_node(|node| node.layout.home().exists())
    );
}

#[test]
fn an_edit_of_what_kubeadm_wrote_is_still_an_edit() {
    let mut rig = encrypted();
    rig.kubeadm(Newer);
    rig.restore();
    let good = rig.text();
    set_flag(&rig, KEY, &["/etc/other.yaml"]);
    assert!(rig.refusal().contains("making it in spec.overlay"));
    rig.write(&good);
    set_flag(&rig, "event-ttl", &["2h"]);
    assert!(!rig.restore());
    rig.apply(json!({"overlay": {}}));
    assert!(rig.flag(KEY).is_none() && rig.flag("event-ttl").is_some() && !rig.text().contains("/etc/keys"));
}

#[test]
fn a_pod_that_moves_on_or_off_loopback_does_not_wait_for_its_peers_ports() {
    let mut rig = Rig::new("kube-scheduler");
    let permit = json!({"budget": {"peers": [{"node": "node-2", "kubelet": "10.0.0.2:10250"}], "needed": 1}});
    for (flags, proceeds) in [
        (json!({"bind-address": "0.0.0.0"}), true),
        (json!({"bind-address": "0.0.0.0", "v": 1}), false),
        (json!({"v": 1}), true),
    ] {
        rig.spec = json!({"overlay": {"flags": flags}});
        let outcome = rig.update_with(false, &permit).outcome;
        let expected = if proceeds { Outcome::Concluded } else { Outcome::PeersSilent(vec!["node-2".into()]) };
        assert_eq!(outcome, expected, "{flags}");
    }
}

#[test]
fn an_edit_that_was_taken_over_is_reported_until_the_controller_has_heard_of_that() {
    let mut rig = Rig::new(API);
    rig.apply(json!({"overlay": {"flags": {"event-ttl": "2h"}}, "drift": "Repair"}));
    let hash = || rig.on_node(|node| SetFiles::open(node).unwrap().current_hash().cloned());
    let audit = |expected| rig.on_node(|node| tasks::drift(node, &SetFiles::open(node).unwrap(), expected).unwrap());
    let before = hash();
    set_flag(&rig, "event-ttl", &["3h"]);
    rig.stage(true, &json!({"budget": {"peers": [], "needed": 0}})).unwrap();
    let after = hash();
    assert!(audit(before.as_ref()).unwrap().mends);
    assert_eq!(audit(after.as_ref()), None);
}
