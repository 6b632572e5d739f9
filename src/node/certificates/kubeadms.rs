//! The certificates that `kubeadm certs renew` knows.

use std::path::Path;

use crate::api::Renewer;
use crate::kubeadm::Component;
use crate::node::Host;
use crate::protocol::pod::KUBERNETES;

const PROGRAMS: [&str; 6] = [
    "/usr/bin/kubeadm",
    "/usr/local/bin/kubeadm",
    "/opt/bin/kubeadm",
    "/usr/local/sbin/kubeadm",
    "/snap/kubeadm/current/kubeadm",
    "/run/current-system/sw/bin/kubeadm",
];

/// Paths are those in kubeadm's directory.
#[derive(Clone, Copy)]
pub(super) struct Issued {
    /// What kubeadm calls it.
    pub name: &'static str,
    pub file: &'static str,
    authority: &'static str,
    /// For one that no pod uses: the component that it is renewed with.
    companion: Option<Component>,
}

const fn issued(
    name: &'static str,
    file: &'static str,
    authority: &'static str,
    companion: Option<Component>,
) -> Issued {
    Issued { name, file, authority, companion }
}

const ALL: [Issued; 11] = [
    issued("apiserver", "pki/apiserver.crt", "pki/ca", None),
    issued("apiserver-kubelet-client", "pki/apiserver-kubelet-client.crt", "pki/ca", None),
    issued("apiserver-etcd-client", "pki/apiserver-etcd-client.crt", "pki/etcd/ca", None),
    issued("front-proxy-client", "pki/front-proxy-client.crt", "pki/front-proxy-ca", None),
    issued("etcd-server", "pki/etcd/server.crt", "pki/etcd/ca", None),
    issued("etcd-peer", "pki/etcd/peer.crt", "pki/etcd/ca", None),
    issued("etcd-healthcheck-client", "pki/etcd/healthcheck-client.crt", "pki/etcd/ca", Some(Component::Etcd)),
    issued("controller-manager.conf", "controller-manager.conf", "pki/ca", None),
    issued("scheduler.conf", "scheduler.conf", "pki/ca", None),
    issued("admin.conf", "admin.conf", "pki/ca", Some(Component::ApiServer)),
    issued("super-admin.conf", "super-admin.conf", "pki/ca", Some(Component::ApiServer)),
];

pub(super) fn program(host: &dyn Host) -> Option<&'static str> {
    PROGRAMS.into_iter().find(|path| host.file_facts(path).is_some())
}

pub(super) fn on_node(file: &str) -> String {
    format!("{KUBERNETES}/{file}")
}

impl Issued {
    /// By its path on the node.
    pub fn at(path: &str) -> Option<Self> {
        ALL.into_iter().find(|issued| Path::new(&on_node(issued.file)) == Path::new(path))
    }

    pub fn companions(component: Option<Component>) -> impl Iterator<Item = Self> {
        ALL.into_iter().filter(move |issued| component.is_some() && issued.companion == component)
    }

    /// The files that a renewal writes.
    pub fn files(self) -> impl Iterator<Item = String> {
        self.file.strip_suffix(".crt").map(|stem| format!("{stem}.key")).into_iter().chain([self.file.into()])
    }

    pub fn authority_files(self) -> [String; 2] {
        ["crt", "key"].map(|extension| format!("{}.{extension}", self.authority))
    }

    pub fn renewer(self, host: &dyn Host) -> Renewer {
        if self.authority_files().iter().any(|file| host.file_facts(&on_node(file)).is_none()) {
            Renewer::ExternalAuthority
        } else if program(host).is_none() {
            Renewer::MissingKubeadm
        } else {
            Renewer::Kubeadm
        }
    }
}
