//! A whole template of one of kubeadm's pods, which nobody edits for an upgrade.

use serde_json::{Value, json};
use static_pod_operator::cli::adopt::{NodePod, adopt, import};
use static_pod_operator::manifest::flags;
use static_pod_operator::manifest::yaml::YamlDocument;
use testbed::Release::{Newer, Older};

use super::{API, KEY, Rig, runs};
use crate::node;

pub fn pods(rigs: &[&Rig]) -> Vec<NodePod> {
    let template = |rig: &Rig| import(&YamlDocument::read("pod", rig.text().as_bytes()).unwrap()).unwrap().template;
    rigs.iter().zip(1..).map(|(rig, number)| NodePod { node: Some(node(number)), template: template(rig) }).collect()
}

fn adopted(rig: &mut Rig, name: &str) -> Value {
    let (before, spec) = (rig.text(), adopt(name, pods(&[rig])).0["spec"].take());
    assert!(rig.apply(spec.clone()).is_true() && rig.text() == before);
    spec
}

fn main_of(spec: &mut Value) -> &mut Value {
    &mut spec["template"]["spec"]["containers"][0]
}

#[test]
fn an_untouched_template_follows_every_component_with_no_restart() {
    for name in [API, "etcd", "kube-controller-manager", "kube-scheduler"] {
        let mut rig = Rig::new(name);
        adopted(&mut rig, name);
        assert!(!rig.config.to_string().contains("extraArgs"), "{:#}", rig.config);
        rig.kubeadm(Newer);
        assert!(rig.drift().unwrap().mends && !rig.restore(), "{}", rig.text());

        let joined = rig.joined(Newer);
        joined.edit(|main| flags::extend(main, if name == "etcd" { "initial-cluster" } else { "v" }, &["1".into()]));
        let before = joined.text();
        assert!(joined.update(false).adopted && joined.text() == before, "{}", joined.text());
    }
}

#[test]
fn edits_from_before_and_after_the_adoption_outlast_an_upgrade() {
    let mut rig = Rig::new(API);
    rig.edit(|main| {
        flags::set(main, KEY, &["/etc/kubernetes/pki/keys.yaml".into()]);
        flags::extend(main, "enable-admission-plugins", &["A".into()]);
        main["resources"]["requests"]["cpu"] = json!("1");
    });
    let mut spec = adopted(&mut rig, API);
    flags::set(main_of(&mut spec), "v", &["2".into()]);
    flags::set(main_of(&mut spec), "allow-privileged", &[]);
    main_of(&mut spec)["livenessProbe"]["failureThreshold"] = json!(20);
    rig.apply(spec.clone());
    rig.kubeadm(Newer);
    let has_flags = |rig: &Rig| {
        [KEY, "v"].map(|flag| rig.flag(flag).is_some()) == [true; 2]
            && rig.flag("enable-admission-plugins").unwrap() == "NodeRestriction,A"
    };
    assert!(has_flags(&rig) && rig.restore());
    let joined = rig.joined(Newer);
    joined.update(false);
    for node in [&rig, &joined] {
        let main = node.main();
        assert!(runs(node, Newer) && has_flags(node) && node.flag("allow-privileged").is_none(), "{main:#}");
        assert!(main["resources"]["requests"]["cpu"] == "1" && main["livenessProbe"]["failureThreshold"] == 20);
        assert_eq!(main["livenessProbe"]["httpGet"]["port"], "probe-port");
    }
    assert_eq!(joined.flag("advertise-address").unwrap(), "10.0.0.2");

    // kubeadm's manifest had it only because the template did.
    flags::set(main_of(&mut spec), "v", &[]);
    rig.apply(spec);
    assert!(runs(&rig, Newer) && rig.flag("v").is_none());
}

#[test]
fn etcds_next_release_gets_its_own_flags() {
    let mut rig = Rig::new("etcd");
    let mut spec = adopted(&mut rig, "etcd");
    flags::set(main_of(&mut spec), "quota-backend-bytes", &["1".into()]);
    rig.apply(spec.clone());
    rig.kubeadm(Newer);
    rig.restore();
    flags::set(main_of(&mut spec), "max-txn-ops", &["256".into()]);
    assert!(spec.to_string().contains("--experimental-") && rig.apply(spec).is_true());
    let text = rig.text();
    assert!(
        text.contains("etcd:3.6") && text.contains("--feature-gates") && !text.contains("--experimental-"),
        "{text}"
    );
    assert!(rig.flag("quota-backend-bytes").is_some() && rig.flag("max-txn-ops").is_some());
}

#[test]
fn the_templates_image_counts_only_if_it_is_no_older() {
    for (image, is_kept) in
        [("api:v1.33.9", false), ("api@sha256:00", false), ("api:v1.34.99", true), ("plugins:v0.1.0", true)]
    {
        let mut rig = Rig::new(API);
        let mut spec = adopted(&mut rig, API);
        (main_of(&mut spec)["image"], spec["drift"]) = (json!(image), json!("Repair"));
        rig.apply(spec);
        rig.kubeadm(Newer);
        rig.restore();
        let joined = rig.joined(Newer);
        joined.update(false);
        for node in [&rig, &joined] {
            assert_eq!((node.main()["image"] == image, runs(node, Newer)), (is_kept, !is_kept), "{image}");
        }
    }
}

#[test]
fn a_template_follows_a_kubeadm_that_had_none_of_its_entries() {
    let mut rig = Rig::new(API);
    let (theirs, mut spec) = (rig.config.clone(), adopted(&mut rig, API));
    flags::set(main_of(&mut spec), KEY, &["/etc/kubernetes/pki/keys.yaml".into()]);
    rig.apply(spec);
    rig.config = theirs;
    rig.kubeadm(Newer);
    assert!(rig.flag(KEY).is_none() && rig.restore() && rig.flag(KEY).is_some() && runs(&rig, Newer));

    let mut joined = rig.joined(Newer);
    assert!(joined.refusal().contains("would be a downgrade"));
    joined.spec["adoption"] = json!("Replace");
    joined.update(false);
    assert!(joined.flag(KEY).is_some() && runs(&joined, Newer));
}

#[test]
fn an_edit_by_hand_is_drift_unless_it_takes_the_key() {
    let mut rig = Rig::new(API);
    rig.edit(|main| flags::set(main, KEY, &["/etc/kubernetes/pki/keys.yaml".into()]));
    adopted(&mut rig, API);
    for release in [None, Some(Newer)] {
        if let Some(release) = release {
            rig.kubeadm(release);
            rig.restore();
        }
        let good = rig.text();
        rig.edit(|main| flags::set(main, "v", &["2".into()]));
        assert!(!rig.drift().unwrap().mends && rig.refusal().contains("adopt --merge"));
        rig.write(&good);
        rig.edit(|main| flags::set(main, KEY, &[]));
        assert!(
            rig.drift().unwrap().message.contains("lost its encryption key")
                && rig.restore()
                && rig.flag(KEY).is_some()
        );
    }
    rig.edit(|main| main["image"] = json!("api:v1.34.99"));
    assert!(rig.drift().unwrap().downgrades && !rig.refusal().contains("Repair"));
}

#[test]
fn a_node_joins_a_template_that_has_no_values_for_it() {
    let mut rig = Rig::new("etcd");
    let mut spec = adopted(&mut rig, "etcd");
    flags::set(main_of(&mut spec), "initial-cluster", &["${{ vars.MEMBERS }}".into()]);
    spec["overrides"] = json!([{"nodes": ["node-1"], "vars": {"MEMBERS": rig.flag("initial-cluster")}}]);
    rig.apply(spec);
    let joined = rig.joined(Older);
    let before = joined.text();
    assert!(joined.update(false).adopted && joined.text() == before);
}

#[test]
fn a_template_can_become_an_overlay() {
    let mut rig = Rig::new(API);
    let mut spec = adopted(&mut rig, API);
    flags::set(main_of(&mut spec), "v", &["2".into()]);
    rig.apply(spec.clone());
    rig.apply(json!({"overlay": {"flags": {"event-ttl": "2h"}}}));
    assert!(rig.flag("v").is_none() && rig.flag("event-ttl").is_some());

    main_of(&mut spec)["image"] = json!("api:v1.33.99");
    rig.apply(spec);
    rig.spec = json!({"overlay": {}});
    assert!(rig.refusal().contains("a downgrade from api:v1.33.99"));
}

#[test]
fn a_template_that_comes_again_after_an_ejection_downgrades_nothing() {
    let mut rig = Rig::new(API);
    let mut spec = adopted(&mut rig, API);
    rig.kubeadm(Newer);
    flags::set(main_of(&mut spec), "v", &["2".into()]);
    rig.apply(spec.clone());
    rig.update_with(false, &json!("release"));
    flags::set(main_of(&mut spec), "v", &["3".into()]);
    rig.apply(spec);
    assert!(runs(&rig, Newer) && rig.flag("v").unwrap() == "3");
}

#[test]
fn a_template_that_follows_an_overlay_has_its_say() {
    let mut rig = Rig::new(API);
    let mut spec = adopt(API, pods(&[&rig])).0["spec"].take();
    rig.apply(json!({"overlay": {"flags": {"v": 2}}}));
    for port in ["6443", "7443"] {
        flags::set(main_of(&mut spec), "secure-port", &[port.into()]);
        rig.apply(spec.clone());
        assert_eq!((rig.flag("secure-port").unwrap().as_str(), rig.flag("v")), (port, None));
    }
}

#[test]
fn a_proxy_and_an_address_that_were_edited_in_are_carried() {
    let mut rig = Rig::new("etcd");
    rig.edit(|main| {
        flags::set(main, "listen-client-urls", &["https://0.0.0.0:2379".into()]);
        main["env"] = json!([{"name": "HTTPS_PROXY", "value": "p"}]);
    });
    adopted(&mut rig, "etcd");
    rig.kubeadm(Newer);
    assert!(rig.flag("listen-client-urls").unwrap() == "https://0.0.0.0:2379" && rig.text().contains("HTTPS_PROXY"));
    assert!(!rig.restore());
}
