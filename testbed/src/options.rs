//! Which cluster to boot.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// etcd and kube-apiserver alone. Nothing schedules, runs or collects objects, and pods need no `ServiceAccount`.
    ApiOnly,
    /// A whole control plane that runs beside the nodes.
    Nodes,
    /// A control plane that kubeadm made, as static pods on the nodes that it boots with. It keeps no audit log.
    Kubeadm,
    /// Like `Kubeadm`, but made by whole `kubeadm init` and `kubeadm join` commands, of the older release.
    KubeadmCluster,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) mode: Mode,
    pub(crate) nodes: Vec<String>,
    pub(crate) has_namespaces: bool,
    pub(crate) has_containerd_2: bool,
}

impl Options {
    /// Nodes named `node-1`, `node-2` and so on.
    pub fn nodes(count: usize) -> Self {
        Self::named_nodes((1..=count).map(|number| format!("node-{number}")))
    }

    pub fn named_nodes(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { mode: Mode::Nodes, nodes: names.into_iter().map(Into::into).collect(), ..Self::api_only() }
    }

    pub fn api_only() -> Self {
        let has_containerd_2 = std::env::var("TESTBED_CONTAINERD").as_deref() == Ok("2");
        Self { mode: Mode::ApiOnly, nodes: Vec::new(), has_namespaces: true, has_containerd_2 }
    }

    /// In place of the machine's own, as `TESTBED_CONTAINERD=2` has it for every cluster.
    #[must_use]
    pub fn with_containerd_2(self) -> Self {
        Self { has_containerd_2: true, ..self }
    }

    /// Like [`Self::api_only`], but as plain processes on free ports of 127.0.0.1, which needs no root.
    pub fn on_loopback() -> Self {
        Self { has_namespaces: false, ..Self::api_only() }
    }

    /// One node, `node-1`, without a taint.
    pub fn kubeadm() -> Self {
        Self::kubeadm_nodes(1)
    }

    /// Nodes named like [`Self::nodes`], without taints. Each runs an etcd member, an API server, a controller manager
    /// and a scheduler. Kubeconfigs, kubelets and the `kubernetes` Service reach the API through a load balancer.
    ///
    /// Nodes that are added later are workers. The etcd member of a wiped node does not rejoin the others by itself.
    pub fn kubeadm_nodes(count: usize) -> Self {
        Self { mode: Mode::Kubeadm, ..Self::nodes(count) }
    }

    /// Like [`Self::kubeadm_nodes`], but `kubeadm init` makes `node-1` and the others join it, all at the older of
    /// [`Cluster::kubeadm_versions`](crate::Cluster::kubeadm_versions). It boots slower, and kubeadm can join, reset
    /// and upgrade its nodes. Each kubelet talks to the API server of its own node.
    ///
    /// Nodes that [`Cluster::add_node`](crate::Cluster::add_node) adds join as workers.
    pub fn kubeadm_cluster(count: usize) -> Self {
        Self { mode: Mode::KubeadmCluster, ..Self::nodes(count) }
    }

    pub fn api_servers(&self) -> usize {
        match self.mode {
            Mode::ApiOnly | Mode::Nodes => 1,
            Mode::Kubeadm | Mode::KubeadmCluster => self.nodes.len(),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::nodes(3)
    }
}
