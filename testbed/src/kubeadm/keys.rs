//! The keys that all nodes of a control plane share.

use std::path::Path;

use rcgen::KeyPair;

use crate::{Result, files, node::Node, pki::Authority};

/// With the cluster's own authority, these are what kubeadm's manual says to copy to a node before it joins.
pub struct Keys {
    etcd_authority: Authority,
    front_proxy_authority: Authority,
    service_accounts: KeyPair,
}

impl Keys {
    pub fn generate() -> Result<Self> {
        Ok(Self {
            etcd_authority: Authority::named("etcd-ca")?,
            front_proxy_authority: Authority::named("front-proxy-ca")?,
            service_accounts: KeyPair::generate()?,
        })
    }

    /// kubeadm uses the authorities and the key that it finds in place, so credentials hold on every node.
    pub fn copy_to(&self, node: &Node, authority: &Authority) -> Result<()> {
        let pki = node.path(Path::new("/etc/kubernetes/pki"));
        authority.identity().write(&pki.join("ca"))?;
        self.etcd_authority.identity().write(&pki.join("etcd/ca"))?;
        self.front_proxy_authority.identity().write(&pki.join("front-proxy-ca"))?;
        files::write(&pki.join("sa.key"), self.service_accounts.serialize_pem())?;
        files::write(&pki.join("sa.pub"), self.service_accounts.public_key_pem())
    }
}
