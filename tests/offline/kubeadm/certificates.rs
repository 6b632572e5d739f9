//! Which certificates a node reports, and how it renews them.

use std::task::Poll;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use serde_json::json;
use static_pod_operator::api::{Certificate, Certificates, FailureOutcome, Renewer};
use static_pod_operator::node::tasks::{self, Auditor, Watchdog};
use static_pod_operator::node::{Files, Host};
use static_pod_operator::protocol::{Audit, Outcome};

use super::API;
use super::rig::{BROKEN, Rig};

const SERVING: &str = "/etc/kubernetes/pki/apiserver.crt";
const CLIENT: &str = "/etc/kubernetes/pki/apiserver-kubelet-client.crt";

fn pem(until: i32, is_authority: bool) -> String {
    let mut wanted = CertificateParams::default();
    (wanted.not_before, wanted.not_after) = (date_time_ymd(2020, 1, 1), date_time_ymd(until, 12, 31));
    if is_authority {
        wanted.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    wanted.self_signed(&KeyPair::generate().unwrap()).unwrap().pem()
}

fn kubeconfig(until: i32) -> String {
    let [user, cluster] = [pem(until, false), pem(2040, true)].map(|pem| BASE64_STANDARD.encode(pem));
    format!(
        "users:\n- user: {{client-certificate-data: {user}, client-key-data: hidden}}\nclusters:\n- cluster: {{certificate-authority-data: {cluster}}}\n"
    )
}

/// It gives every certificate ten years more, whatever it is asked.
fn renew(calls: &[Vec<String>], mut files: Files) -> Result<Files, String> {
    files
        .contains_key("pki/ca.key")
        .then_some(())
        .or(files.get("pki/etcd/ca.key").map(drop))
        .ok_or(format!("{calls:?}"))?;
    for (name, bytes) in files.iter_mut().filter(|(name, _)| !name.contains("ca.")) {
        *bytes = match name.rsplit('.').next() {
            Some("crt") => pem(2040, false),
            Some("conf") => kubeconfig(2040),
            _ => "new key".into(),
        }
        .into();
    }
    Ok(files)
}

/// With some of kubeadm's files, all of which expire in 2030.
fn adopted(name: &'static str) -> Rig {
    let mut rig = Rig::new(name);
    for stem in ["ca", "etcd/ca", "apiserver", "apiserver-kubelet-client", "etcd/server", "etcd/healthcheck-client"] {
        rig.put(&format!("/etc/kubernetes/pki/{stem}.crt"), &pem(2030, stem.ends_with("ca")));
        rig.put(&format!("/etc/kubernetes/pki/{stem}.key"), "old key");
    }
    for file in ["admin.conf", "scheduler.conf"] {
        rig.put(&format!("/etc/kubernetes/{file}"), &kubeconfig(2030));
    }
    rig.renewer = Some(renew);
    rig.apply(json!({"overlay": {}}));
    rig
}

/// What the controller knows after an audit, if it knew `known` before.
fn audit(rig: &Rig, known: Option<&Certificates>) -> Certificates {
    let (mut auditor, order) = (Auditor::default(), Audit { certificates: known.cloned(), ..Audit::default() });
    match [(); 2].map(|()| rig.on_node(|node| auditor.tick(node, &order)).unwrap()) {
        [_, Poll::Ready(report)] => report.certificates.unwrap(),
        _ => known.unwrap().clone(),
    }
}

fn years(reported: &Certificates) -> Vec<String> {
    let line = |it: &Certificate| format!("{} {}", it.file.rsplit('/').next().unwrap(), &it.not_after.to_string()[..4]);
    reported.items.iter().map(line).collect()
}

fn text(rig: &Rig, file: &str) -> String {
    String::from_utf8(rig.read_file(&format!("/etc/kubernetes/{file}")).unwrap()).unwrap()
}

fn ask_for_renewal(rig: &mut Rig) {
    rig.payload = json!({"renewal": {"time": "2029-01-01T00:00:00Z"}});
}

#[test]
fn a_component_reports_only_what_it_names() {
    let rig = adopted(API);
    assert_eq!(
        years(&audit(&rig, None)),
        ["apiserver-kubelet-client.crt 2030", "apiserver.crt 2030", "ca.crt 2030", "ca.crt 2030"]
    );
    let reported = audit(&adopted("kube-scheduler"), None);
    assert_eq!(years(&reported), ["scheduler.conf 2030", "scheduler.conf 2040"]);
    assert_eq!(reported.items.iter().map(|it| it.renewer).collect::<Vec<_>>(), [Renewer::Kubeadm, Renewer::Host]);
}

#[test]
fn a_revisions_certificates_are_found_however_they_were_saved_and_trust_bundles_are_not() {
    let mut rig = adopted("kube-scheduler");
    rig.inputs = json!({"keys": {
        "chain": format!("A note.\n{}{}{}", pem(2025, false), KeyPair::generate().unwrap().serialize_pem(), pem(2024, true)),
        "windows": format!("\u{feff}{}", pem(2026, false).replace('\n', "\r\n")),
        "authorities": pem(2021, true) + &pem(2027, true),
        "forever": pem(9999, false),
        "public": pem(2022, true).repeat(12),
        "damaged": pem(2022, false).replace('M', "A"),
    }});
    rig.apply(json!({"overlay": {"mounts": {"/etc/keys": {"secret": "keys"}}}}));
    let mut reported = audit(&rig, None);
    assert!(!json!(reported).to_string().contains("hidden"));
    reported.items.retain(|it| it.renewer == Renewer::Source);
    assert_eq!(years(&reported), ["chain 2024", "windows 2026", "authorities 2027", "forever 9999"]);
}

#[test]
fn only_a_renewed_file_that_the_pod_does_not_reload_restarts_it() {
    let mut rig = adopted(API);
    let newer =
        |reported: &Certificates| reported.items.iter().filter(|it| it.newer_on_disk).cloned().collect::<Vec<_>>();
    let known = audit(&rig, None);
    rig.overwrite(CLIENT, &text(&rig, "pki/apiserver-kubelet-client.crt"));
    rig.overwrite(SERVING, &pem(2035, false));
    let known = audit(&rig, Some(&known));
    assert_eq!(newer(&known), []);
    rig.overwrite(CLIENT, &pem(2035, false));
    let known = audit(&rig, Some(&known));
    assert_eq!(audit(&rig, Some(&known)), known);
    let [outdated] = &newer(&known)[..] else { panic!("{known:?}") };
    assert!(outdated.file == CLIENT && outdated.expiry().to_string().starts_with("2030"), "{outdated:?}");

    (rig.payload, rig.runs_kubeadm) = (json!({"outdated": [CLIENT]}), true);
    assert_eq!(rig.refusal(), "waits for kubeadm to finish");
    rig.runs_kubeadm = false;
    let manifests = [(); 3].map(|()| (rig.text(), rig.update(false).failure));
    assert!(manifests[0] != manifests[1] && manifests[1] == manifests[2] && manifests[0].1.is_none());
    assert_eq!(newer(&audit(&rig, Some(&known))), []);
}

#[test]
fn a_renewal_changes_nothing_before_the_nodes_turn_and_restarts_only_what_needs_it() {
    for (name, key, companion, restarts) in [
        (API, "pki/apiserver.key", "admin.conf", true),
        ("etcd", "pki/etcd/server.key", "pki/etcd/healthcheck-client.crt", false),
    ] {
        let mut rig = adopted(name);
        let (manifest, old) = (rig.text(), text(&rig, companion));
        ask_for_renewal(&mut rig);
        rig.stage(false, &json!("broken")).unwrap();
        assert_eq!(text(&rig, key), "old key");
        let report = rig.update(false);
        assert!(report.renewed.is_some() && report.failure.is_none(), "{report:?}");
        assert_eq!((text(&rig, key), text(&rig, "pki/ca.key")), ("new key".into(), "old key".into()));
        assert!(text(&rig, companion) != old && (rig.text() != manifest) == restarts);
        assert!(!rig.layout().home().join("renewal").exists());
    }
}

#[test]
fn the_old_files_come_back_if_the_pod_fails_or_only_some_were_replaced() {
    for is_cut_short in [false, true] {
        let mut rig = adopted(API);
        let before = (rig.text(), text(&rig, "pki/apiserver.crt"), text(&rig, "pki/apiserver.key"));
        ask_for_renewal(&mut rig);
        if !is_cut_short {
            rig.spec["overlay"]["flags"] = json!({BROKEN: "yes"});
        }
        let order = rig.stage(false, &json!({"budget": {"peers": [], "needed": 0}})).unwrap();
        let (mut watchdog, mut has_renewed) = (Watchdog::new(order.token.clone()), false);
        let mut step = || {
            let report = rig.on_node(|node| tasks::commit(node, &order)).unwrap();
            has_renewed |= text(&rig, "pki/apiserver.crt") != before.1;
            if is_cut_short {
                rig.put("/etc/kubernetes/pki/apiserver.key", "old key");
            }
            let _ = rig.on_node(|node| watchdog.tick(node)).unwrap();
            if let Poll::Ready(report) = report { report.failure } else { None }
        };
        let failure = (0..100).find_map(|_| step()).unwrap();
        assert!(
            has_renewed
                && failure.outcome == FailureOutcome::FellBack
                && failure.message.contains("certificates are back"),
            "{failure:?}"
        );
        assert_eq!((rig.text(), text(&rig, "pki/apiserver.crt"), text(&rig, "pki/apiserver.key")), before);
    }
}

#[test]
fn what_keeps_kubeadm_from_renewing_is_named() {
    let mut rig = adopted("kube-scheduler");
    ask_for_renewal(&mut rig);
    rig.renewer = Some(|_, _| Err("no space".into()));
    assert!(rig.refusal().contains("nothing was changed: no space"));
    rig.renewer = Some(|_, files| Ok(files));
    assert!(rig.refusal().contains("did not renew scheduler.conf"));
    rig.renewer = None;
    assert_eq!(audit(&rig, None).items[0].renewer, Renewer::MissingKubeadm);
    std::fs::remove_file(rig.layout().kubernetes.join("pki/ca.key")).unwrap();
    assert_eq!(audit(&rig, None).items[0].renewer, Renewer::ExternalAuthority);
    let report = rig.update(false);
    assert!(report.outcome == Outcome::Concluded && report.renewed.is_some(), "{report:?}");
}
