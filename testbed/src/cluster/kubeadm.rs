//! The single nodes of a control plane that kubeadm made.

use std::{ffi::OsStr, net::SocketAddr, path::Path, sync::Arc};

use super::{Cluster, entrances::Direct, in_parallel};
use crate::{
    Component, Error, Result,
    kubeadm::{Change, GRANT_ADMINS, Kubeadm},
    node::Node,
    process,
    wait::{PATIENCE, wait_for},
};

impl Cluster {
    /// Where a node's API server listens on the cluster's network, for pods and [`Self::connect`].
    pub fn api_server_address(&self, node: &str) -> Result<SocketAddr> {
        Ok(self.direct("find the API server of", node)?.address)
    }

    /// Like [`Self::kubeconfig`], but it reaches this node's API server and no other. It goes through a relay on
    /// 127.0.0.1, so a server that is down shows as a closed connection: at once, or in two seconds after a power cut.
    pub fn kubeconfig_via(&self, node: &str) -> Result<&Path> {
        Ok(&self.direct("reach the API server of", node)?.kubeconfig)
    }

    /// [`Self::kubectl`] through [`Self::kubeconfig_via`].
    pub fn kubectl_via(&self, node: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        process::run(self.kubectl_command().env("KUBECONFIG", self.kubeconfig_via(node)?).args(args))
    }

    /// Has kubeadm write a component's manifest anew on a running node, over whatever file is there, as
    /// `kubeadm upgrade` does. It does not wait for the kubelet.
    ///
    /// Each call starts from the configuration that the cluster booted with. `extra_args` add or replace flags, as in
    /// `("v", "2")`. Load [`Component::image`] under `image_tag` first; for all but etcd it must be a version that
    /// kubeadm supports, such as a later patch than [`Component::tag`].
    pub fn kubeadm_regenerate(
        &self,
        node: &str,
        component: Component,
        extra_args: &[(&str, &str)],
        image_tag: Option<&str>,
    ) -> Result<()> {
        self.direct("regenerate a manifest on", node)?;
        self.own_kubeadm()?.write_manifest(&*self.node(node)?, Change { component, extra_args, image_tag })
    }

    /// The rest of the control plane's boot, once the kubelets run.
    pub(super) fn finish_kubeadm(&self, kubeadm: &Kubeadm, nodes: &[Arc<Node>]) -> Result<()> {
        in_parallel(nodes, |node| {
            wait_for(&format!("the API server on {} to be ready", node.name), PATIENCE, || {
                self.kubectl_via(&node.name, ["get", "--raw=/readyz", "--request-timeout=5s"]).map(Some)
            })?;
            kubeadm.add_controllers(node)
        })?;
        // A write can fail during one of etcd's elections, and take effect all the same.
        wait_for("the role binding of kubeadm's administrators", PATIENCE, || {
            self.kubectl(GRANT_ADMINS).or_else(|_| self.kubectl(["get", GRANT_ADMINS[1], GRANT_ADMINS[2]])).map(Some)
        })
        .map(drop)
    }

    pub(super) fn kubeadm_on(&self, node: &Node) -> Option<&Kubeadm> {
        self.kubeadm.as_ref().filter(|kubeadm| kubeadm.runs_on(node))
    }

    fn own_kubeadm(&self) -> Result<&Kubeadm> {
        let action = "use a node's control plane";
        self.kubeadm.as_ref().ok_or(Error::WrongMode { action, needs: "Options::kubeadm_nodes" })
    }

    fn direct(&self, action: &'static str, node: &str) -> Result<&Direct> {
        if self.lifecycle.is_none() {
            self.own_kubeadm()?;
        }
        self.node(node).ok().and_then(|node| self.entrances.direct(node.port)).ok_or_else(|| Error::Node {
            action,
            name: node.to_owned(),
            reason: "it runs no control plane; name a node that the cluster booted with or that joined one",
        })
    }
}
