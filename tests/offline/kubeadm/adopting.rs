//! What `adopt` prints for kubeadm's pods.

use serde_json::{Value, json};
use static_pod_operator::cli::adopt::{adopt, adopt_edits};
use static_pod_operator::kubeadm::{Component, Config};
use static_pod_operator::manifest::flags;
use testbed::Release::{self, Newer, Older};

use super::templates::pods;
use super::{API, Rig};

fn edits(component: Component, rigs: &[&Rig]) -> Value {
    adopt_edits(component, &Config::parse(&rigs[0].config.to_string()).unwrap(), &pods(rigs)).0["spec"].take()
}

#[test]
fn nothing_that_kubeadm_writes_is_taken_for_an_edit() {
    let external = json!({"endpoints": ["https://a:1", "https://b:1"], "caFile": "/e/ca", "certFile": "/f/crt", "keyFile": "/f/key"});
    let unusual = json!({
        "certificatesDir": "/pki", "clusterName": "c", "networking": {"dnsDomain": "d.example", "serviceSubnet": "10.1.0.0/16"},
        "controllerManager": {"extraArgs": [{"name": "flex-volume-plugin-dir", "value": "/flex"}]},
        "etcd": {"local": {"dataDir": "/data", "extraArgs": [{"name": "advertise-client-urls", "value": "https://e:1"}]}},
    });
    for (component, release) in Component::ALL.into_iter().flat_map(|it| Release::BOTH.map(|release| (it, release))) {
        for changes in [json!({}), unusual.clone(), json!({"etcd": {"local": null, "external": external}})] {
            if component == Component::Etcd && changes["etcd"]["external"].is_object() {
                continue;
            }
            let mut rig = Rig::new(component.name());
            json_patch::merge(&mut rig.config, &changes);
            rig.kubeadm(release);
            assert_eq!(edits(component, &[&rig]), json!({"overlay": {}}), "{component:?} {release:?} {changes}");
        }
    }
}

#[test]
fn edits_by_hand_become_an_overlay_that_restarts_nothing_and_outlasts_the_upgrade() {
    let mut rig = Rig::new(API);
    let mut other = rig.joined(Older);
    for (node, name) in [(&rig, "node-1"), (&other, "node-2")] {
        let mut pod = node.pod();
        let main = &mut pod["spec"]["containers"][0];
        flags::set(main, "audit-log-path", &[format!("/var/log/audit/{name}.log")]);
        flags::set(main, "allow-privileged", &[]);
        flags::extend(main, "enable-admission-plugins", &["A,B".into()]);
        main["env"] = json!([{"name": "GOGC", "value": "50"}]);
        main["volumeMounts"].as_array_mut().unwrap().push(json!({"name": "log", "mountPath": "/var/log/audit"}));
        pod["spec"]["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "log", "hostPath": {"path": "/log", "type": "Directory"}}));
        node.write(&pod.to_string());
    }
    other.edit(|main| flags::set(main, "v", &["4".into()]));
    let spec = edits(Component::ApiServer, &[&rig, &other]);
    let overlay = json!({
        "flags": {"audit-log-path": "/var/log/audit/${{ node.name }}.log"}, "addToFlags": {"enable-admission-plugins": ["A", "B"]},
        "removeFlags": ["allow-privileged"], "env": {"GOGC": "50"}, "mounts": {"/var/log/audit": {"hostPath": "/log"}},
    });
    assert_eq!(spec, json!({"overlay": overlay, "overrides": [{"nodes": ["node-2"], "flags": {"v": "4"}}]}));
    for node in [&mut rig, &mut other] {
        let before = node.text();
        assert!(node.apply(spec.clone()).is_true() && node.text() == before, "{}", node.text());
    }
    rig.kubeadm(Newer);
    assert!(rig.flag("enable-admission-plugins").unwrap().ends_with(",A,B") && rig.restore());
    assert_eq!(
        (rig.flag("audit-log-path").unwrap().as_str(), rig.flag("allow-privileged")),
        ("/var/log/audit/node-1.log", None)
    );
}

#[test]
fn a_flag_added_to_an_adopted_etcd_reaches_the_first_node_too() {
    let mut first = Rig::new("etcd");
    let mut second = first.joined(Older);
    second.edit(|main| {
        let words = main["command"].as_array_mut().unwrap();
        words.insert(6, json!("--initial-cluster-state=existing"));
        flags::extend(main, "initial-cluster", &["node-1=https://10.0.0.1:2380".into()]);
    });
    let mut spec = adopt("etcd", pods(&[&first, &second])).0["spec"].take();
    assert!(!spec["overrides"].to_string().contains("patch"), "{spec:#}");
    for node in [&mut first, &mut second] {
        let before = node.text();
        node.apply(spec.clone());
        assert_eq!(node.text(), before);
    }
    flags::set(&mut spec["template"]["spec"]["containers"][0], "max-txn-ops", &["256".into()]);
    for (node, state) in [(&mut first, None), (&mut second, Some("existing".to_owned()))] {
        node.apply(spec.clone());
        assert_eq!((node.flag("max-txn-ops").unwrap().as_str(), node.flag("initial-cluster-state")), ("256", state));
    }
}
