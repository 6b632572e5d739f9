//! Certificates that someone has made to expire soon.

use std::time::Duration;

use serde_json::json;
use static_pod_operator::api::{Certificate, Moment};

use super::{COMPONENTS, refuse, set, succeed, unnoticed};
use crate::lab::{Lab, condition, says};

const MONTH: Duration = Duration::from_hours(30 * 24);
/// In kubeadm's directory.
const FILES: [&str; 8] = [
    "controller-manager.conf",
    "pki/apiserver-etcd-client.crt",
    "pki/apiserver-kubelet-client.crt",
    "pki/apiserver.crt",
    "pki/etcd/peer.crt",
    "pki/etcd/server.crt",
    "pki/front-proxy-client.crt",
    "scheduler.conf",
];

/// Waits until each node reports those files and no other but authorities, all in their pods, and all as soon to expire or
/// not.
fn await_reports(lab: &Lab, are_short: bool) {
    lab.eventually("the certificates to be reported", || {
        let Some(listing) = super::listing(lab, "certs") else { return false };
        lab.node_names().iter().all(|node| {
            let items = listing["items"].as_array().unwrap().iter().filter(|item| item["node"] == *node);
            let mut own: Vec<Certificate> = items.map(|item| serde_json::from_value(item.clone()).unwrap()).collect();
            own.retain(|it| !it.authority);
            own.sort_by_key(|it| it.file.clone());
            own.iter().map(|it| it.file.trim_start_matches("/etc/kubernetes/")).eq(FILES)
                && own.iter().all(|it| !it.newer_on_disk && (it.not_after < Moment::now() + MONTH) == are_short)
        })
    });
}

/// The API server's, and etcd's two.
fn await_served(lab: &Lab, are_short: bool) {
    for (node, port) in lab.node_names().iter().flat_map(|node| [6443, 2379, 2380].map(|port| (node, port))) {
        let (ip, month) = (lab.node_ip(node).unwrap(), MONTH.as_secs());
        let check =
            format!("openssl s_client -connect {ip}:{port} </dev/null | openssl x509 -checkend {month} || true");
        let wanted = if are_short { "Certificate will expire" } else { "Certificate will not expire" };
        lab.eventually(&check, || lab.node_shell(node, &check).unwrap().contains(wanted));
    }
}

/// Waits for the controllers to renew their Leases, and returns whether any API server had a call meanwhile with a
/// certificate that expires within a month.
fn is_short_one_used(lab: &Lab) -> bool {
    let calls = || -> Vec<String> {
        let bucket = r#"apiserver_client_certificate_expiration_seconds_bucket{le="2.592e+06"}"#;
        let of = |node: &String| {
            let (server, mut found) = (format!("--server=https://{}", lab.api_server_address(node).unwrap()), None);
            lab.eventually("the metrics", || {
                let mut kubectl = lab.network_command("kubectl").unwrap();
                let metrics = testbed::run(kubectl.arg("--kubeconfig").arg(lab.kubeconfig()).args([
                    &server,
                    "get",
                    "--raw=/metrics",
                ]));
                found = metrics.unwrap().lines().find(|line| line.starts_with(bucket)).map(String::from);
                found.is_some()
            });
            found.unwrap()
        };
        lab.node_names().iter().map(of).collect()
    };
    let before = calls();
    for name in &COMPONENTS[2..] {
        let renewed = || lab.run(&format!("-n kube-system get lease {name} -o jsonpath={{.spec.renewTime}}"));
        let last = renewed();
        lab.eventually("a Lease to be renewed", || renewed() != last);
    }
    calls() != before
}

pub fn are_seen_and_renewed(lab: &Lab) {
    let (etcd, nodes) = (set(lab, "etcd"), lab.node_names());
    await_reports(lab, false);
    let members = etcd.containers();

    // The three that do not reload are restarted.
    for node in &nodes {
        lab.node_shell(node, include_str!("shorten.sh")).unwrap();
    }
    await_reports(lab, true);
    await_served(lab, true);
    for name in COMPONENTS {
        let advice = format!("; run `static-pod-operator certs renew {name}`");
        set(lab, name).until("a warning", |status| {
            says(status, "Degraded", &advice)
                && says(status, "Degraded", ": /etc/kubernetes/")
                && condition(status, "Progressing") == Some(false)
        });
    }
    assert!(is_short_one_used(lab) && succeed(lab, "certs etcd").contains("9d"));

    let (last, renewers) = (nodes.last().unwrap(), || succeed(lab, "certs -o json"));
    lab.node_shell(last, "mv /opt/bin /opt/away").unwrap();
    lab.eventually("every set to miss it", || renewers().matches("MissingKubeadm").count() == FILES.len());
    refuse(lab, "certs renew --all", "the node has no kubeadm");
    lab.node_shell(last, "mv /opt/away /opt/bin").unwrap();
    lab.eventually("kubeadm to be found", || !renewers().contains("MissingKubeadm"));

    set(lab, "kube-scheduler").patch(&json!({"certificates": {"renewBefore": "720h"}}));
    set(lab, "kube-scheduler").settled(1);
    let admin = lab.read(last, "/etc/kubernetes/admin.conf");
    unnoticed(lab, || println!("{}", succeed(lab, "certs renew --all")));
    await_reports(lab, false);
    await_served(lab, false);
    assert!(!is_short_one_used(lab) && lab.read(last, "/etc/kubernetes/admin.conf") != admin);
    for name in COMPONENTS {
        set(lab, name).settled(1);
    }
    // The API server calls the kubelet for this.
    assert!(!lab.run(&format!("-n kube-system logs etcd-{last} --tail=1")).is_empty());
    etcd.assert_not_restarted(&members);
}
