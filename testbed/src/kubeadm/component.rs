//! The four static pods of a control plane, and their images.

use std::{fmt, path::PathBuf};

use crate::{Image, Result, find_tool, release::Release};

pub(super) const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub(super) const REPOSITORY: &str = "localhost";

/// The one tag in kubeadm's manifests that does not follow from the version of Kubernetes.
const ETCD_TAG: &str = "dev";

/// A static pod that kubeadm writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The name of its pod, container and program, such as `kube-apiserver`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// Where a node has its manifest.
    pub fn manifest(self) -> PathBuf {
        format!("{MANIFESTS}/{self}.yaml").into()
    }

    /// The tag that a cluster boots with: kubeadm's version, such as `v1.34.1`, or `dev` for etcd.
    pub fn tag(self) -> Result<String> {
        if self == Self::Etcd { Ok(ETCD_TAG.to_owned()) } else { Release::Newer.version() }
    }

    /// What a manifest calls its image under this tag.
    pub fn image_name(self, tag: &str) -> String {
        format!("{REPOSITORY}/{self}:{tag}")
    }

    /// Its image under this tag. Every tag holds the same program.
    pub fn image(self, tag: &str) -> Result<Image> {
        let name = self.image_name(tag);
        if self == Self::Etcd {
            Ok(Image::etcd()?.tag(&name))
        } else {
            Image::new(&name).program(&find_tool(self.name())?)
        }
    }

    /// The phase of `kubeadm init` that writes its manifest.
    pub(super) fn phase(self) -> [&'static str; 2] {
        match self {
            Self::Etcd => ["etcd", "local"],
            Self::ApiServer => ["control-plane", "apiserver"],
            Self::ControllerManager => ["control-plane", "controller-manager"],
            Self::Scheduler => ["control-plane", "scheduler"],
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
