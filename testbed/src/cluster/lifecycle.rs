//! Growing, shrinking and upgrading the cluster of [`Options::kubeadm_cluster`](crate::Options::kubeadm_cluster).
//!
//! kubeadm's output is also in `kubeadm-node<number>.log` in [`Cluster::logs_dir`], as it comes.

use std::{path::Path, sync::Arc};

use serde_json::Value;

use super::{
    Cluster, in_parallel,
    nodes::{has_taint, is_ready},
};
use crate::{
    Error, Result,
    balancer::Balancer,
    enclosure::Enclosure,
    kubeadm::{Commands, Role, images},
    lock::Lock,
    node::Node,
    release::Release,
    wait::{PATIENCE, wait_for},
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub(super) struct Lifecycle {
    commands: Commands,
    balancer: Balancer,
    has_newer_images: Lock<bool>,
}

impl Lifecycle {
    pub fn new(balancer: Balancer, enclosure: &Enclosure) -> Result<Self> {
        let commands = Commands::new(enclosure.dir().join("logs"))?;
        Ok(Self { commands, balancer, has_newer_images: Lock::default() })
    }
}

impl Cluster {
    /// The version that the cluster boots with and the one that it upgrades to, such as `v1.33.4` and `v1.34.3`.
    pub fn kubeadm_versions() -> Result<[String; 2]> {
        Ok([Release::Older.version()?, Release::Newer.version()?])
    }

    /// Joins a new, reset or wiped node to the control plane, at the version that kubeadm-config names. Returns
    /// kubeadm's output once the node is Ready and free of the control plane's taint.
    ///
    /// kubeadm refuses the name of a Node that is Ready. After a reset, this therefore first waits for the cluster to
    /// miss the old kubelet, which takes most of a minute unless the Node is deleted.
    pub fn kubeadm_join(&self, node: &str) -> Result<String> {
        self.lifecycle()?;
        let node = self.node(node).or_else(|_| self.register(node))?;
        if node.path(Path::new("/etc/kubernetes/kubelet.conf")).exists() {
            return Err(node.refusal("join", "it has joined; reset or wipe it first"));
        }
        if !node.is_running() {
            self.power_on(&node)?;
            node.start_kubelet()?;
        }
        self.join(&node, Role::ControlPlane)
    }

    /// `kubeadm reset --force`, which stops the kubelet. The node keeps running, and its Node object stays.
    pub fn kubeadm_reset(&self, node: &str) -> Result<String> {
        self.lifecycle()?.commands.reset(&*self.node(node)?)
    }

    /// `kubeadm upgrade apply` on the first node that this succeeds on, and `kubeadm upgrade node` from then on.
    /// Returns kubeadm's output once the newer kubelet runs the control plane. A failure carries the output.
    pub fn kubeadm_upgrade(&self, node: &str) -> Result<String> {
        let (lifecycle, node) = (self.lifecycle()?, self.node(node)?);
        self.load_newer_images()?;
        let output = lifecycle.commands.upgrade(&node, self.configured_release()?)?;
        let version = Release::Newer.version()?;
        wait_for(&format!("kubelet {version} on {}", node.name), PATIENCE, || {
            let object = self.node_object(&node.name)?;
            let reported = object["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or_default();
            Ok((reported.starts_with(&version) && is_ready(&object)).then_some(()))
        })?;
        // The newer kubelet computes other UIDs for the same manifests, and so restarts every static pod.
        self.wait_control_plane(&node, |_| true)?;
        Ok(output)
    }

    /// A `kubeadm upgrade apply` that replaces etcd, the API server and the controller manager, fails at the scheduler,
    /// and rolls back, which kubeadm does for all but etcd. Returns its output once the older components run again.
    pub fn kubeadm_upgrade_failing(&self, node: &str) -> Result<String> {
        let (lifecycle, node) = (self.lifecycle()?, self.node(node)?);
        if self.configured_release()? == Release::Newer {
            return Err(node.refusal("roll back an upgrade of", "the cluster has the newer version already"));
        }
        self.load_newer_images()?;
        let output = lifecycle.commands.upgrade_failing(&node)?;
        // kubeadm does not wait for the manifests that it puts back.
        let newer = Release::Newer.version()?;
        let is_older =
            |pod: &Value| pod["spec"]["containers"][0]["image"].as_str().is_some_and(|image| !image.ends_with(&newer));
        self.wait_control_plane(&node, is_older)?;
        // The next upgrade waits for each mirror pod to change, which one that this attempt left never would.
        let on_node = format!("--field-selector=spec.nodeName={}", node.name);
        wait_for(&format!("the older mirror pods of {}", node.name), PATIENCE, || {
            let list = self.kubectl_json(["get", "pods", "--namespace=kube-system", &on_node])?;
            Ok(control_plane_in(&list).all(is_older).then_some(()))
        })?;
        Ok(output)
    }

    /// The boot, from nodes without a disk.
    pub(super) fn init_and_join(&self, nodes: &[Arc<Node>]) -> Result<()> {
        let Some((first, others)) = nodes.split_first() else {
            return Err(Error::WrongMode { action: "run a control plane", needs: "at least one node" });
        };
        // The others unpack their images while kubeadm waits on the first.
        in_parallel(nodes, |node| {
            self.power_on(node)?;
            node.start_kubelet()?;
            if Arc::ptr_eq(node, first) {
                self.admit(node)?;
                self.lifecycle()?.commands.init(node, &self.authority)?;
                self.open_to_pods(node)?;
            }
            Ok(())
        })?;
        // etcd takes one new member at a time.
        others.iter().try_for_each(|node| self.join(node, Role::ControlPlane).map(drop))
    }

    pub(super) fn join(&self, node: &Node, role: Role) -> Result<String> {
        let release = self.configured_release()?;
        if release == Release::Newer {
            self.load_newer_images()?;
        }
        wait_for(&format!("the Node {} to be gone or not Ready", node.name), PATIENCE, || {
            let selector = format!("--field-selector=metadata.name={}", node.name);
            let found = self.kubectl_json(["get", "nodes", &selector, "--request-timeout=5s"])?;
            Ok((!is_ready(&found["items"][0])).then_some(()))
        })?;
        if role == Role::ControlPlane {
            self.admit(node)?;
        }
        let output = self.lifecycle()?.commands.join(node, &self.authority, release, role)?;
        self.open_to_pods(node)?;
        Ok(output)
    }

    fn lifecycle(&self) -> Result<&Lifecycle> {
        self.lifecycle.as_ref().ok_or(Error::WrongMode { action: "run kubeadm", needs: "Options::kubeadm_cluster" })
    }

    /// The balancer passes over the node for as long as it has no API server.
    fn admit(&self, node: &Node) -> Result<()> {
        self.lifecycle()?.balancer.add(self.entrances.open_direct(node.port, &self.authority)?.address);
        Ok(())
    }

    fn open_to_pods(&self, node: &Node) -> Result<()> {
        wait_for(&format!("node {} to lose the control plane's taint", node.name), PATIENCE, || {
            if has_taint(&self.node_object(&node.name)?, CONTROL_PLANE) {
                self.kubectl(["taint", "node", &node.name, &format!("{CONTROL_PLANE}-")])?;
            }
            Ok(Some(()))
        })?;
        self.wait_node_ready(&node.name)
    }

    fn configured_release(&self) -> Result<Release> {
        let configuration = wait_for("the ConfigMap kubeadm-config", PATIENCE, || {
            let field = "--output=jsonpath={.data.ClusterConfiguration}";
            self.kubectl(["get", "configmap/kubeadm-config", "--namespace=kube-system", field]).map(Some)
        })?;
        // A test may have rewritten it, in any style of YAML or as JSON.
        let (_, rest) = configuration.split_once("kubernetesVersion").unwrap_or_default();
        let is_older = rest.trim_start_matches(['"', '\'', ':', ' ']).starts_with(&Release::Older.version()?);
        Ok(if is_older { Release::Older } else { Release::Newer })
    }

    /// Those of the version that [`Self::kubeadm_upgrade`] goes to, which loads them by itself. At boot they would delay
    /// the tests that never upgrade.
    pub fn load_newer_images(&self) -> Result<()> {
        let mut are_loaded = self.lifecycle()?.has_newer_images.lock();
        if !*are_loaded {
            self.load_all(&images::of_release(Release::Newer)?)?;
            *are_loaded = true;
        }
        Ok(())
    }

    /// Asks the kubelet, because mirror pods lag behind it, and go on saying Ready for pods that it has replaced.
    fn wait_control_plane(&self, node: &Node, is_expected: impl Fn(&Value) -> bool) -> Result<()> {
        let request = format!("--raw=/api/v1/nodes/{}/proxy/pods", node.name);
        wait_for(&format!("the control plane on {} to be ready", node.name), PATIENCE, || {
            let list: Value = serde_json::from_str(&self.kubectl(["get", &request, "--request-timeout=5s"])?)
                .map_err(|cause| Error::Json { what: "the kubelet's pods".to_owned(), cause })?;
            Ok(control_plane_in(&list).all(|pod| is_ready(pod) && is_expected(pod)).then_some(()))
        })
    }
}

fn control_plane_in(pods: &Value) -> impl Iterator<Item = &Value> {
    pods["items"].as_array().into_iter().flatten().filter(|pod| pod["metadata"]["labels"]["tier"] == "control-plane")
}
