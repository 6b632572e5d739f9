//! What goes into kubeadm's configuration, and what is said of the rest.

use serde_json::json;
use static_pod_operator::manifest::{flags, yaml};
use testbed::Release::{Newer, Older};

use super::{API, KEY, Rig, encrypting};

#[test]
fn what_is_carried_survives_an_upgrade_with_no_restart_and_comes_out_again() {
    let issuers = ["https://z.example", "https://a.example"];
    for (name, overlay) in [
        (API, encrypting()["overlay"].take()),
        (
            API,
            json!({"addToFlags": {"enable-admission-plugins": ["AlwaysPullImages"]}, "env": {"GOGC": 50, "EMPTY": ""}}),
        ),
        (
            API,
            json!({"flags": {"service-account-issuer": issuers, "profiling": false, "audit-log-path": "/l/${{ node.name }}"}}),
        ),
        (
            API,
            json!({"flags": {"authorization-config": "/etc/kubernetes/pki/a.yaml"}, "removeFlags": ["authorization-mode"]}),
        ),
        (
            API,
            json!({"mounts": {"/etc/ssl/certs": {"hostPath": "/opt/trust", "readOnly": true}, "/l": {"hostPath": "/var/l"}}}),
        ),
        (
            "etcd",
            json!({"flags": {"quota-backend-bytes": 8_589_934_592_u64, "listen-metrics-urls": "http://0.0.0.0:2381"}}),
        ),
        (
            "etcd",
            json!({"addToFlags": {"listen-metrics-urls": "http://${{ node.ip }}:2381"}, "env": {"A": "${{ node.ip }}"}}),
        ),
        ("kube-controller-manager", json!({"flags": {"bind-address": "0.0.0.0", "v": 2}})),
        ("kube-scheduler", json!({"flags": {"bind-address": "0.0.0.0"}, "mounts": {"/etc/s": {"configMap": "keys"}}})),
    ] {
        let (mut rig, mut plain) = (Rig::new(name), Rig::new(name));
        plain.kubeadm(Newer);
        assert!(rig.apply(json!({"overlay": overlay})).is_true(), "{overlay}");
        rig.kubeadm(Newer);
        let joined = rig.joined(Newer);
        assert!(rig.drift().unwrap().mends && !rig.restore(), "{overlay}\n{}", rig.text());
        assert!(rig.carry().is_true(), "{overlay}");
        let as_joined = joined.text();
        assert!(joined.update(false).adopted && joined.text() == as_joined, "{overlay}\n{}", joined.text());

        rig.apply(json!({"overlay": {}}));
        assert_eq!(rig.config, plain.config, "{overlay}");
        for field in ["env", "livenessProbe", "image"] {
            assert_eq!(rig.main()[field], plain.main()[field], "{overlay}");
        }
        assert_eq!(flags::read(&rig.main()), flags::read(&plain.main()), "{overlay}");
        assert!(!rig.text().contains("/opt/trust") && !rig.text().contains("overlay-"), "{}", rig.text());
    }
}

#[test]
fn kubeadms_own_manifest_has_the_files_the_whole_list_and_the_order() {
    let (mut rig, mut spec) = (Rig::new(API), encrypting());
    spec["overlay"]["addToFlags"] = json!({"enable-admission-plugins": "AlwaysPullImages"});
    spec["overlay"]["flags"]["service-account-issuer"] = json!(["https://z.example", "https://a.example"]);
    rig.apply(spec);
    rig.kubeadm(Newer);
    assert_eq!(rig.mounted("/etc/keys", "config.yaml").as_deref(), Some("one"));
    assert_eq!(rig.flag("enable-admission-plugins").unwrap(), "NodeRestriction,AlwaysPullImages");
    let first = rig.flag("service-account-issuer").unwrap().split(' ').next().unwrap().to_owned();
    let env = rig.main()["env"].take();
    let variable = env.as_array().unwrap().iter().find(|it| first == format!("$({})", it["name"].as_str().unwrap()));
    assert_eq!(variable.unwrap()["value"], "https://z.example");
    assert!(!rig.config.to_string().contains("\"one\""));
}

#[test]
fn the_administrators_entries_make_way_and_come_back() {
    let mut rig = Rig::new(API);
    rig.config["apiServer"] = json!({
        "certSANs": ["a.example"],
        "extraArgs": [{"name": "event-ttl", "value": "2h"}, {"name": "enable-admission-plugins", "value": "NodeRestriction,A"}],
        "extraEnvs": [{"name": "GOGC", "value": "10"}],
        "extraVolumes": [{"name": "mine", "hostPath": "/mine", "mountPath": "/etc/keys"}],
    });
    rig.kubeadm(Older);
    let (theirs, mut spec) = (rig.config.clone(), encrypting());
    spec["overlay"]["addToFlags"] = json!({"enable-admission-plugins": "B"});
    spec["overlay"]["env"] = json!({"GOGC": 20});
    rig.apply(spec);
    let ours = rig.config.clone();
    assert_eq!(ours["featureGates"], json!({"ControlPlaneKubeletLocalMode": false}));

    rig.config = theirs.clone();
    assert!(rig.carry().is_true() && rig.config == ours);
    rig.kubeadm(Older);
    assert_eq!(rig.flag("enable-admission-plugins").unwrap(), "NodeRestriction,A,B");
    assert!(!rig.restore());

    rig.apply(json!({"overlay": {}}));
    assert_eq!(rig.config, theirs);
    assert_eq!(
        [rig.flag("enable-admission-plugins").unwrap(), rig.flag("event-ttl").unwrap()],
        ["NodeRestriction,A", "2h"]
    );
    assert!(rig.main()["env"] == theirs["apiServer"]["extraEnvs"] && rig.text().contains("/mine"), "{}", rig.text());
}

#[test]
fn an_administrators_word_on_the_feature_gate_stands() {
    let mut rig = Rig::new(API);
    for is_on in [true, false] {
        rig.config["featureGates"] = json!({"ControlPlaneKubeletLocalMode": is_on});
        for spec in [encrypting(), json!({"overlay": {}})] {
            rig.apply(spec);
            assert_eq!(rig.config["featureGates"]["ControlPlaneKubeletLocalMode"], is_on);
        }
    }
}

#[test]
fn what_cannot_be_carried_is_named_and_comes_back() {
    let mut rig = Rig::new("etcd");
    let flags = json!({"trusted-ca-file": "/etc/trust/config.yaml", "max-txn-ops": 256});
    let said = rig.apply(json!({"overlay": {"flags": flags, "mounts": {"/etc/trust": {"configMap": "keys"}}}}));
    assert!(!said.is_true() && said.message.contains("without --trusted-ca-file, mount /etc/trust;"), "{said:?}");
    rig.kubeadm(Newer);
    assert_eq!(rig.flag("max-txn-ops").unwrap(), "256");
    assert!(!rig.text().contains("/etc/trust") && rig.restore());
    assert_eq!(rig.mounted("/etc/trust", "config.yaml").as_deref(), Some("one"));
    assert_eq!(rig.flag("trusted-ca-file").unwrap(), "/etc/trust/config.yaml");
}

#[test]
fn an_edit_by_hand_that_the_set_lacks_is_named() {
    let mut rig = Rig::new(API);
    rig.edit(|main| flags::set(main, "event-ttl", &["2h".into()]));
    let said = rig.apply(encrypting());
    assert!(
        !said.is_true() && said.message.contains("would drop --event-ttl from kube-apiserver on node-1"),
        "{said:?}"
    );
    assert!(!said.message.contains(KEY) && !said.message.contains("2h"));
}

#[test]
fn a_configuration_that_cannot_be_written_is_left_alone_and_named() {
    for (pointer, value, words) in [
        ("/apiVersion", json!("kubeadm.k8s.io/v1beta3"), "is in kubeadm.k8s.io/v1beta3"),
        ("/apiServer", json!(3), "correct it"),
    ] {
        let mut rig = Rig::new(API);
        *rig.config.pointer_mut(pointer).unwrap() = value;
        let (before, said) = (rig.config.clone(), rig.apply(encrypting()));
        assert!(rig.config == before && !said.is_true() && said.message.contains(words), "{said:?}");
    }
}

#[test]
fn a_patch_of_what_only_the_node_has_keeps_nothing_from_being_carried() {
    let (mut rig, mut spec) = (Rig::new(API), encrypting());
    let mut pod = rig.pod();
    pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "kms", "image": "kms:1"}));
    rig.write(&pod.to_string());
    spec["overlay"]["patch"] = json!({"spec": {"containers": [{"name": "kms", "tty": true}]}});
    rig.apply(spec);
    rig.kubeadm(Newer);
    assert!(rig.flag(KEY).is_some());
}

#[test]
fn a_set_of_some_nodes_adds_no_entries_but_leaves_none_to_go_stale() {
    let mut rig = Rig::new(API);
    let theirs = rig.config.clone();
    rig.outsiders.push("node-2".into());
    let said = rig.apply(encrypting());
    assert!(rig.config == theirs && !said.is_true() && said.message.contains("also for node-2"), "{said:?}");
    let outsiders = std::mem::take(&mut rig.outsiders);
    rig.carry();

    rig.outsiders = outsiders;
    rig.spec["ejectTo"] = json!("/etc/api");
    rig.carry();
    let text = rig.config.to_string();
    assert!(text.contains(KEY) && text.contains("/etc/api/overlay-etc-keys") && !text.contains("static"), "{text}");
}

/// Every later release must still tell which entries of this sample are the set's.
#[test]
fn a_stored_receipt_gives_kubeadms_values_back() {
    let mut rig = Rig::new("kube-scheduler");
    rig.config = yaml::as_the_kubelet_reads(include_bytes!("../../samples/v2/kubeadm-config.yaml")).unwrap();
    rig.kubeadm(Older);
    assert_eq!(rig.flag("bind-address").unwrap(), "0.0.0.0");
    rig.apply(json!({"overlay": {"flags": {"v": 1}}}));
    assert_eq!((rig.flag("bind-address").unwrap().as_str(), rig.flag("tls-cipher-suites")), ("127.0.0.1", None));
    assert_eq!(rig.config["scheduler"]["extraArgs"], json!([{"name": "v", "value": "1"}]));
}
