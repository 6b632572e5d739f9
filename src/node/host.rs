//! Everything about a node that is not our files: its container runtime, kubelet, clock and neighbours.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::etcd::EtcdHost;
use crate::api::labels::Role;
use crate::api::{NodeName, Token};
use crate::manifest::Probe;
use crate::protocol::Peer;

pub trait Host {
    /// Every sandbox of the set's static pod, stopped ones too.
    fn sandboxes(&self) -> Result<Vec<Sandbox>, Error>;
    /// The same for the pod of another manifest, by its name there.
    fn sandboxes_of(&self, name: &str) -> Result<Vec<Sandbox>, Error>;
    /// Each other pod that takes up one of the kubelet's slots, with its role if it is one of the set's.
    fn neighbours(&self) -> Result<Vec<Option<Role>>, Error>;
    /// Whether the kubelet has admitted the pod of a manifest with this name. `None` if it does not say.
    fn has_admitted(&self, name: &str) -> Option<bool>;
    /// Takes no longer than `limit`. The error says why the probe failed. It never quotes the container's answer, which
    /// may hold a secret.
    fn probe(&self, sandbox: &Sandbox, container: &Container, probe: &Probe, limit: Duration) -> Result<(), String>;
    fn last_words(&self, container: &Container) -> Option<LastWords>;
    /// `None` if the node does not have it.
    fn image_id(&self, image: &str) -> Result<Option<String>, Error>;
    /// Those under which a registry has given the node that image.
    fn image_digests(&self, image: &str) -> Result<Vec<String>, Error>;
    /// Those that share an interface with another of their family, as a virtual address does with the node's own.
    fn added_addresses(&self) -> Vec<IpAddr>;
    /// The bytes of the running program.
    fn program(&self) -> io::Result<Vec<u8>>;
    fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<(), Error>;
    /// `None` if nothing is at that path of the node.
    fn path_kind(&self, path: &str) -> Option<PathKind>;
    /// A file of the node, with links followed as the node would follow them.
    fn read_file(&self, path: &str) -> Option<Vec<u8>>;
    /// `None` unless it is a regular file.
    fn file_facts(&self, path: &str) -> Option<FileFacts>;
    /// Up to `most` of the names in a directory of the node, sorted.
    fn list_directory(&self, path: &str, most: usize) -> Vec<String>;
    /// Runs the node's `program` once with each of `calls`, where kubeadm's directory has only `files`. Returns those as
    /// it leaves them, or its own words if it fails.
    fn run_kubeadm(&self, program: &str, calls: &[Vec<String>], files: Files) -> Result<Files, String>;
    /// The content of the private files at or below these paths. `None` if there may be more than it could read.
    fn private_files(&self, paths: &[String]) -> Option<Vec<Vec<u8>>>;
    /// The peers that accept a connection on none of `ports`, or, if there are none, on their kubelet's.
    fn silent_peers(&self, peers: &[Peer], ports: &[u16]) -> Vec<NodeName>;
    /// Whether nothing listens on that TCP port, at any address.
    fn is_port_free(&self, port: u16) -> bool;
    /// `None` if the node does not say.
    fn memory(&self, container: &Container) -> Option<Memory>;
    /// `None` if no process is called `kubelet`.
    fn kubelet_started(&self) -> Option<BootTime>;
    fn restart_kubelet(&self) -> Result<(), Error>;
    /// Whether a process is called `kubeadm`.
    fn is_kubeadm_running(&self) -> bool;
    fn etcd(&self) -> &dyn EtcdHost;
    fn now(&self) -> BootTime;
    fn mint_token(&self) -> Result<Token, Error>;
}

/// A time that a stepping wall clock cannot disturb.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BootTime {
    pub boot: String,
    pub millis: u64,
}

impl BootTime {
    /// The time since `earlier`, or since boot if the node has rebooted in between.
    pub fn since(&self, earlier: &Self) -> Duration {
        let start = if self.boot == earlier.boot { earlier.millis } else { 0 };
        Duration::from_millis(self.millis.saturating_sub(start))
    }

    /// Whether this time, which is of the current boot, comes after `other`.
    pub(super) fn is_after(&self, other: &Self) -> bool {
        self.boot != other.boot || self.millis > other.millis
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub id: String,
    /// From the manifest that it was made from, which tells one attempt's pod from another's.
    pub token: Option<Token>,
    /// False once it has been stopped. A crash-looping pod's sandbox stays ready.
    pub ready: bool,
    /// Oldest first.
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub state: ContainerState,
    /// Names the very image that it was made from, wherever its tag has moved since.
    pub image: String,
    pub age: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContainerState {
    #[default]
    Starting,
    Running,
    Exited,
}

/// By their paths in kubeadm's directory.
pub type Files = BTreeMap<String, Vec<u8>>;

/// An age is `Duration::MAX` if its time lies ahead, as after the clock was set back.
#[derive(Clone, Copy, Debug)]
pub struct FileFacts {
    pub bytes: u64,
    /// How long ago it was written, by its own word, which a copy may have kept.
    pub written: Duration,
    /// How long ago anything about it changed, even its mode.
    pub changed: Duration,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// What the node can give without swapping.
    pub available: u64,
    /// What a container's first process holds.
    pub used: u64,
}

pub struct LastWords {
    /// `None` while it runs.
    pub exit_code: Option<i32>,
    /// The runtime's own explanation, if any, and the end of the log. Not yet redacted.
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathKind {
    Directory,
    File,
    Socket,
    CharDevice,
    BlockDevice,
    Other,
}
