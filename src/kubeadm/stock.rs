//! The flags and mounts that kubeadm gives a component of its own accord, from 1.30 to 1.34. An end-to-end test holds
//! this to what the real one writes.

use serde_json::Value;

use super::{Component, HostMount, UNSET};
use crate::manifest::container::items;
use crate::manifest::flags::Flags;

/// `{pki}` is the directory of certificates. A flag that starts with `?` is written by some releases only.
const ETCD: &str = "cert-file={pki}/etcd/server.crt client-cert-auth=true key-file={pki}/etcd/server.key \
    listen-metrics-urls=http://127.0.0.1:2381 peer-cert-file={pki}/etcd/peer.crt peer-client-cert-auth=true \
    peer-key-file={pki}/etcd/peer.key peer-trusted-ca-file={pki}/etcd/ca.crt ?snapshot-count=10000 \
    trusted-ca-file={pki}/etcd/ca.crt ?experimental-initial-corrupt-check=true \
    ?experimental-watch-progress-notify-interval=5s ?feature-gates=InitialCorruptCheck=true \
    ?watch-progress-notify-interval=5s";
const API_SERVER: &str = "allow-privileged=true authorization-mode=Node,RBAC client-ca-file={pki}/ca.crt \
    enable-admission-plugins=NodeRestriction enable-bootstrap-token-auth=true etcd-cafile={pki}/etcd/ca.crt \
    etcd-certfile={pki}/apiserver-etcd-client.crt etcd-keyfile={pki}/apiserver-etcd-client.key \
    etcd-servers=https://127.0.0.1:2379 kubelet-client-certificate={pki}/apiserver-kubelet-client.crt \
    kubelet-client-key={pki}/apiserver-kubelet-client.key \
    kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname \
    proxy-client-cert-file={pki}/front-proxy-client.crt proxy-client-key-file={pki}/front-proxy-client.key \
    requestheader-allowed-names=front-proxy-client requestheader-client-ca-file={pki}/front-proxy-ca.crt \
    requestheader-extra-headers-prefix=X-Remote-Extra- requestheader-group-headers=X-Remote-Group \
    requestheader-username-headers=X-Remote-User service-account-key-file={pki}/sa.pub \
    service-account-signing-key-file={pki}/sa.key tls-cert-file={pki}/apiserver.crt \
    tls-private-key-file={pki}/apiserver.key";
const CONTROLLER_MANAGER: &str = "authentication-kubeconfig=/etc/kubernetes/controller-manager.conf \
    authorization-kubeconfig=/etc/kubernetes/controller-manager.conf bind-address=127.0.0.1 \
    client-ca-file={pki}/ca.crt cluster-signing-cert-file={pki}/ca.crt cluster-signing-key-file={pki}/ca.key \
    controllers=*,bootstrapsigner,tokencleaner kubeconfig=/etc/kubernetes/controller-manager.conf leader-elect=true \
    requestheader-client-ca-file={pki}/front-proxy-ca.crt root-ca-file={pki}/ca.crt \
    service-account-private-key-file={pki}/sa.key use-service-account-credentials=true";
const SCHEDULER: &str = "authentication-kubeconfig=/etc/kubernetes/scheduler.conf \
    authorization-kubeconfig=/etc/kubernetes/scheduler.conf bind-address=127.0.0.1 \
    kubeconfig=/etc/kubernetes/scheduler.conf leader-elect=true";

/// Each is mounted if the node has it, and named after its path.
const TRUST_STORES: [&str; 6] = [
    "/etc/ca-certificates",
    "/etc/pki",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];
const FLEX_VOLUMES: &str = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec";

fn table(component: Component) -> impl Iterator<Item = (&'static str, &'static str)> {
    let text = match component {
        Component::Etcd => ETCD,
        Component::ApiServer => API_SERVER,
        Component::ControllerManager => CONTROLLER_MANAGER,
        Component::Scheduler => SCHEDULER,
    };
    text.split_whitespace().filter_map(|flag| flag.split_once('='))
}

/// Whether every release writes the flag, only some do, or (`None`) it is not in the table.
pub(super) fn is_lasting(component: Component, flag: &str) -> Option<bool> {
    table(component).find(|(name, _)| name.trim_start_matches('?') == flag).map(|(name, _)| name == flag)
}

fn text<'a>(cluster: &'a Value, pointer: &str) -> Option<&'a str> {
    cluster.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

fn pki(cluster: &Value) -> &str {
    text(cluster, "/certificatesDir").unwrap_or("/etc/kubernetes/pki").trim_end_matches('/')
}

fn data_dir(cluster: &Value) -> &str {
    text(cluster, "/etcd/local/dataDir").unwrap_or("/var/lib/etcd")
}

/// A component's `extraArgs`.
pub(super) fn extra_args(cluster: &Value, component: Component) -> Flags {
    let mut flags = Flags::new();
    for entry in cluster.pointer(component.section()).into_iter().flat_map(|section| items(&section["extraArgs"])) {
        let [name, value] = ["name", "value"].map(|key| entry[key].as_str().unwrap_or_default().to_owned());
        flags.entry(name).or_default().push(value);
    }
    flags
}

/// Every flag that kubeadm would write but those that it gives each node its own value for.
pub(super) fn flags(cluster: &Value, component: Component) -> Flags {
    let fixed = |(name, value): (&str, &str)| (name.replace('?', ""), vec![value.replace("{pki}", pki(cluster))]);
    let (mut flags, extra): (Flags, _) = (table(component).map(fixed).collect(), extra_args(cluster, component));
    let mut set = |name: &str, value: Option<&str>| match value {
        Some(value) => flags.insert(name.into(), vec![value.into()]),
        None => flags.remove(name),
    };
    let services = text(cluster, "/networking/serviceSubnet").or(Some("10.96.0.0/12"));
    match component {
        Component::Etcd => drop(set("data-dir", Some(data_dir(cluster)))),
        Component::ApiServer => {
            let domain = text(cluster, "/networking/dnsDomain").unwrap_or("cluster.local");
            set("service-account-issuer", Some(&format!("https://kubernetes.default.svc.{domain}")));
            set("service-cluster-ip-range", services);
            if extra.contains_key("authorization-config") {
                set("authorization-mode", None);
            }
            if let Some(external) = cluster.pointer("/etcd/external").filter(|external| external.is_object()) {
                let endpoints: Vec<&str> = items(&external["endpoints"]).filter_map(Value::as_str).collect();
                set("etcd-servers", Some(&endpoints.join(",")));
                for (flag, field) in [("cafile", "/caFile"), ("certfile", "/certFile"), ("keyfile", "/keyFile")] {
                    set(&format!("etcd-{flag}"), text(external, field));
                }
            } else if let Some(urls) = extra_args(cluster, Component::Etcd).get("advertise-client-urls") {
                set("etcd-servers", urls.last().map(String::as_str));
            }
        }
        Component::ControllerManager => {
            set("cluster-name", text(cluster, "/clusterName").or(Some("kubernetes")));
            if let Some(pods) = text(cluster, "/networking/podSubnet") {
                set("allocate-node-cidrs", Some("true"));
                set("cluster-cidr", Some(pods));
                set("service-cluster-ip-range", services);
            }
        }
        Component::Scheduler => {}
    }
    flags.extend(extra);
    flags
}

/// Whether a flag that kubeadm gives each node its own value for is as it would write it for some address.
pub(super) fn has_usual_shape(flag: &str, values: &[String]) -> bool {
    let (loopbacks, port): (&[&str], _) = match flag {
        "listen-client-urls" => (&["https://127.0.0.1:2379,", "https://[::1]:2379,"], ":2379"),
        "advertise-client-urls" => (&[""], ":2379"),
        "listen-peer-urls" | "initial-advertise-peer-urls" => (&[""], ":2380"),
        _ => return true,
    };
    let is_usual = |value: &String| {
        let host =
            loopbacks.iter().find_map(|first| value.strip_prefix(first)?.strip_prefix("https://")?.strip_suffix(port));
        value.contains(UNSET) || host.is_some_and(|host| !host.contains(',') && host != "0.0.0.0" && host != "[::]")
    };
    values.iter().all(is_usual)
}

/// Whether kubeadm writes `found` on some nodes where it writes `usual` on others: for IPv6, or with no CA key.
pub(super) fn is_variant(flag: &str, usual: &[String], found: &[String]) -> bool {
    let ([usual], [found]) = (usual, found) else { return false };
    found.replace("[::1]", "127.0.0.1") == *usual || (flag.starts_with("cluster-signing-") && found.is_empty())
}

/// The mounts that kubeadm makes of its own accord, each at its path on the node.
pub(super) fn mounts(cluster: &Value, component: Component) -> Vec<HostMount> {
    let mount = |name: &str, path: &str, kind: &str, read_only| HostMount {
        name: name.into(),
        host_path: path.into(),
        mount_path: path.into(),
        read_only,
        path_type: format!("{kind}OrCreate"),
    };
    let directory = |name: &str, path: &str, read_only| mount(name, path, "Directory", read_only);
    let kubeconfig = |user: &str| mount("kubeconfig", &format!("/etc/kubernetes/{user}.conf"), "File", true);
    let mut mounts = vec![directory("k8s-certs", pki(cluster), true), directory("ca-certs", "/etc/ssl/certs", true)];
    mounts.extend(TRUST_STORES.map(|path| directory(&path[1..].replace('/', "-"), path, true)));
    match component {
        Component::Etcd => {
            let certificates = format!("{}/etcd", pki(cluster));
            return vec![
                directory("etcd-data", data_dir(cluster), false),
                directory("etcd-certs", &certificates, false),
            ];
        }
        Component::Scheduler => return vec![kubeconfig("scheduler")],
        Component::ControllerManager => {
            let given = extra_args(cluster, component).remove("flex-volume-plugin-dir").and_then(|mut all| all.pop());
            let plugins = directory("flexvolume-dir", given.as_deref().unwrap_or(FLEX_VOLUMES), false);
            mounts.extend([kubeconfig("controller-manager"), plugins]);
        }
        Component::ApiServer => {}
    }
    mounts
}

/// kubeadm mounts the directories of an external etcd's certificates under these names.
pub(super) fn is_external_etcds(volume: &str) -> bool {
    volume.strip_prefix("etcd-certs-").is_some_and(|number| number.parse::<u8>().is_ok())
}
