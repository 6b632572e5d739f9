//! The life of nodes, and access to their insides.

use std::{
    ffi::OsStr,
    net::IpAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use serde_json::Value;

use super::Cluster;
use crate::{
    Error, Mode, Result,
    family::api_service,
    kubeadm::Role,
    network::Port,
    node::Node,
    process,
    wait::{PATIENCE, wait_for},
};

impl Cluster {
    /// In the order in which they were added, running or not.
    pub fn node_names(&self) -> Vec<String> {
        self.nodes.lock().iter().map(|node| node.name.clone()).collect()
    }

    /// Boots a new node, or a wiped one, and waits like [`Self::wait_node_ready`].
    pub fn add_node(&self, name: &str) -> Result<()> {
        if !self.node(name).is_ok_and(|node| !node.is_installed()) {
            self.register(name)?;
        }
        self.boot_node(name)
    }

    /// Cuts the power: the node goes silent, its processes die, and `/run` is lost. The disk stays, with writes that
    /// were never synced, and so does the Node object.
    pub fn stop_node(&self, name: &str) -> Result<()> {
        self.node(name)?.power_off(&self.enclosure)
    }

    /// Boots a stopped node and starts its kubelet. This needs no API, unless the node was wiped and has to join.
    pub fn boot_node(&self, name: &str) -> Result<()> {
        let node = self.node(name)?;
        let joins = !node.is_installed();
        self.power_on(&node)?;
        if joins && let Some(kubeadm) = self.kubeadm_on(&node) {
            kubeadm.add_controllers(&node)?;
        }
        node.start_kubelet()?;
        if joins && self.lifecycle.is_some() {
            return self.join(&node, Role::Worker).map(drop);
        }
        if joins { self.wait_node_ready(name) } else { Ok(()) }
    }

    /// Stops a node and empties its disk. It keeps its address; delete the Node object too if it needs a new UID.
    pub fn wipe_node(&self, name: &str) -> Result<()> {
        self.node(name)?.wipe(&self.enclosure)
    }

    /// Waits until the node has reported Ready in its present boot and is free of the taints that said otherwise, then
    /// labels it as a control-plane node.
    pub fn wait_node_ready(&self, name: &str) -> Result<()> {
        let node = self.node(name)?;
        node.boot_id()?;
        wait_for(&format!("node {name} to be Ready"), PATIENCE, || {
            let boot_id = node.boot_id()?;
            let object = self.node_object(name)?;
            Ok((object["status"]["nodeInfo"]["bootID"] == boot_id && takes_pods(&object)).then_some(()))
        })?;
        // NodeRestriction forbids a kubelet to set this label itself.
        let label = ["label", "node", name, "--overwrite", "node-role.kubernetes.io/control-plane="];
        wait_for(&format!("the label on node {name}"), PATIENCE, || self.kubectl(label).map(|_| Some(())))
    }

    /// Terminates the kubelet, and returns once the node's supervisor has started another.
    pub fn restart_kubelet(&self, name: &str) -> Result<()> {
        self.node(name)?.restart_kubelet()
    }

    /// Merges `change` into the configuration of a kubelet that kubeadm did not set up, adds `flags`, and restarts it.
    pub fn reconfigure_kubelet(&self, name: &str, change: &Value, flags: &str) -> Result<()> {
        let node = self.node(name)?;
        node.reconfigure_kubelet(change, flags)?;
        node.restart_kubelet()
    }

    pub fn node_ip(&self, name: &str) -> Result<IpAddr> {
        Ok(self.node(name)?.port.ip())
    }

    /// Two in a dual-stack cluster.
    pub fn node_ips(&self, name: &str) -> Result<Vec<IpAddr>> {
        Ok(self.node(name)?.port.ips())
    }

    /// Where this process finds a file of the node's disk, running or not. Mounts on the node, such as `/run` and the
    /// Secret volumes of pods, show only to [`Self::node_command`].
    pub fn node_path(&self, name: &str, path: impl AsRef<Path>) -> Result<PathBuf> {
        Ok(self.node(name)?.path(path.as_ref()))
    }

    /// A command that runs on the node. The node has the machine's `/usr`, read-only, and `ctr` on its PATH.
    pub fn node_command(&self, name: &str, program: impl AsRef<OsStr>) -> Result<Command> {
        self.node(name)?.command(program)
    }

    /// Runs a shell script on the node and returns its standard output.
    pub fn node_shell(&self, name: &str, script: &str) -> Result<String> {
        process::run(self.node_command(name, "sh")?.args(["-ec", script]))
    }

    /// The output of the node's kubelet and containerd, over all its boots.
    pub fn node_log(&self, name: &str) -> Result<PathBuf> {
        Ok(self.enclosure.log(&self.node(name)?.port.label()))
    }

    pub(super) fn node(&self, name: &str) -> Result<Arc<Node>> {
        let found = self.nodes.lock().iter().find(|node| node.name == name).cloned();
        found.ok_or_else(|| Error::UnknownNode { name: name.to_owned() })
    }

    pub(super) fn node_object(&self, name: &str) -> Result<Value> {
        self.kubectl_json(["get", "node", name, "--request-timeout=5s"])
    }

    pub(super) fn register(&self, name: &str) -> Result<Arc<Node>> {
        if self.mode == Mode::ApiOnly {
            return Err(Error::WrongMode { action: "add a node", needs: "Options::nodes" });
        }
        let refusal = |reason| Error::Node { action: "add", name: name.to_owned(), reason };
        if !is_dns_subdomain(name) {
            return Err(refusal("use at most 253 lower-case letters, digits, dashes and dots"));
        }
        let mut nodes = self.nodes.lock();
        if nodes.iter().any(|node| node.name == name) {
            return Err(refusal("it exists; boot it with boot_node, or wipe it first"));
        }
        let port = Port::new(nodes.len() + 1).ok_or_else(|| refusal("the subnet is full; reuse a wiped node"))?;
        let node = Arc::new(Node::new(name, port, self.mode, self.has_containerd_2, &self.enclosure));
        nodes.push(Arc::clone(&node));
        Ok(node)
    }

    /// Everything that comes before the kubelet.
    pub(super) fn power_on(&self, node: &Node) -> Result<()> {
        let is_blank = !node.is_installed();
        if is_blank {
            node.install(&self.authority, api_service())?;
        }
        node.power_on(&self.enclosure, &self.shelf)?;
        if is_blank && let Some(kubeadm) = self.kubeadm_on(node) {
            kubeadm.init(node, &self.authority)?;
        }
        Ok(())
    }
}

/// Of a Node or a Pod.
pub(super) fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub(super) fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}

fn takes_pods(node: &Value) -> bool {
    is_ready(node)
        && !has_taint(node, "node.kubernetes.io/not-ready")
        && !has_taint(node, "node.kubernetes.io/unreachable")
}

fn is_dns_subdomain(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
