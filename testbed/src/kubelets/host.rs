//! A container runtime that runs nothing, and a clock that moves only when its kubelet ticks.

use std::io;
use std::time::Duration;

use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{NodeName, Token};
use static_pod_operator::manifest::{Manifest, Probe};
use static_pod_operator::node::etcd::{Answer, Entry, EtcdHost, Fault, Identity, Launch, Listed};
use static_pod_operator::node::{
    BootTime, Container, ContainerState, Error, FileFacts, Files, Host, LastWords, Memory, PathKind, Sandbox,
};
use static_pod_operator::protocol::Peer;

use super::{BROKEN_FLAG, Machine, Shared};

/// Several ticks, so that two overlapping swaps are seen to overlap.
const STARTUP_MILLIS: u64 = 500;

/// A running static pod.
pub(super) struct Operand {
    pub file: String,
    pub manifest: Manifest,
    pub started: u64,
}

impl Operand {
    pub fn is_starting(&self, now: u64) -> bool {
        now < self.started + STARTUP_MILLIS
    }

    pub fn is_up(&self, machine: &Machine, now: u64) -> bool {
        !self.is_starting(now) && !self.file.contains(BROKEN_FLAG) && machine.is_healthy()
    }
}

/// One node, as one set's tasks see it.
pub(super) struct FakeHost<'a> {
    pub shared: &'a Shared,
    pub machine: &'a Machine,
    pub operand: Option<&'a Operand>,
    pub now: u64,
}

impl Host for FakeHost<'_> {
    fn file_facts(&self, _: &str) -> Option<FileFacts> {
        None
    }

    fn list_directory(&self, _: &str, _: usize) -> Vec<String> {
        Vec::new()
    }

    fn run_kubeadm(&self, _: &str, _: &[Vec<String>], _: Files) -> Result<Files, String> {
        unreachable!("the node has no kubeadm")
    }

    fn read_file(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    /// It runs no second copy of a pod, and does not say whether it has the memory for one.
    fn sandboxes_of(&self, _: &str) -> Result<Vec<Sandbox>, Error> {
        Ok(Vec::new())
    }

    fn is_port_free(&self, _: u16) -> bool {
        true
    }

    fn memory(&self, _: &Container) -> Option<Memory> {
        None
    }

    fn sandboxes(&self) -> Result<Vec<Sandbox>, Error> {
        let sandbox = |operand: &Operand| {
            let id = operand.started.to_string();
            let container = |name: &str| Container {
                id: format!("{id}-{name}"),
                name: name.into(),
                state: ContainerState::Running,
                ..Container::default()
            };
            let containers = operand.manifest.services().map(|service| container(service.name)).collect();
            Sandbox { id, token: operand.manifest.token(), ready: true, containers }
        };
        Ok(self.operand.map(sandbox).into_iter().collect())
    }

    fn probe(&self, _: &Sandbox, _: &Container, _: &Probe, _: Duration) -> Result<(), String> {
        let is_up = self.operand.is_some_and(|operand| operand.is_up(self.machine, self.now));
        if is_up { Ok(()) } else { Err("connection refused".into()) }
    }

    fn last_words(&self, _: &Container) -> Option<LastWords> {
        Some(LastWords { exit_code: None, log: self.shared.state().operand_log.clone() })
    }

    fn image_id(&self, image: &str) -> Result<Option<String>, Error> {
        Ok((!image.is_empty()).then(|| image.into()))
    }

    fn image_digests(&self, _: &str) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    fn added_addresses(&self) -> Vec<std::net::IpAddr> {
        Vec::new()
    }

    fn program(&self) -> std::io::Result<Vec<u8>> {
        Ok(b"the operator".into())
    }

    fn private_files(&self, _: &[String]) -> Option<Vec<Vec<u8>>> {
        Some(Vec::new())
    }

    fn neighbours(&self) -> Result<Vec<Option<Role>>, Error> {
        Ok(Vec::new())
    }

    fn has_admitted(&self, _: &str) -> Option<bool> {
        None
    }

    fn stop_sandbox(&self, _: &Sandbox) -> Result<(), Error> {
        Ok(())
    }

    fn path_kind(&self, path: &str) -> Option<PathKind> {
        let found = self.machine.path(path).metadata().ok()?;
        Some(if found.is_dir() { PathKind::Directory } else { PathKind::File })
    }

    fn silent_peers(&self, peers: &[Peer], ports: &[u16]) -> Vec<NodeName> {
        let state = self.shared.state();
        let answers = |peer: &Peer| {
            state
                .machines
                .get(peer.node.as_str())
                .is_some_and(|machine| machine.is_on() && (ports.is_empty() || machine.is_healthy()))
        };
        peers.iter().filter(|peer| !answers(peer)).map(|peer| peer.node.clone()).collect()
    }

    fn kubelet_started(&self) -> Option<BootTime> {
        None
    }

    fn restart_kubelet(&self) -> Result<(), Error> {
        Ok(())
    }

    fn etcd(&self) -> &dyn EtcdHost {
        &NoEtcd
    }

    fn is_kubeadm_running(&self) -> bool {
        false
    }

    fn now(&self) -> BootTime {
        BootTime { boot: "boot".into(), millis: self.now }
    }

    fn mint_token(&self) -> Result<Token, Error> {
        Ok(format!("{:016x}", fastrand::u64(..)).into())
    }
}

/// For a node on which no etcd runs.
pub struct NoEtcd;

impl EtcdHost for NoEtcd {
    fn launch(&self, _: &Sandbox, _: &Container) -> Option<Launch> {
        None
    }

    fn read_at(&self, _: &str, _: u64, _: usize) -> Option<Vec<u8>> {
        None
    }

    fn ask(&self, urls: &[&str], _: &[Identity]) -> Vec<Result<Answer, Fault>> {
        vec![Err(Fault::Other("connection refused".into())); urls.len()]
    }

    fn members(&self, _: &str, _: &[Identity]) -> Result<Vec<Listed>, Fault> {
        unreachable!("no member has answered")
    }

    fn entries(&self, _: &str, _: &[Identity], _: [&[u8]; 2], _: u64) -> Result<Vec<Entry>, Fault> {
        Err(Fault::Other("connection refused".into()))
    }

    fn hand_over(&self, _: &str, _: &[Identity], _: u64) -> Result<(), Fault> {
        unreachable!("no member has answered")
    }

    fn snapshot(&self, _: &str, _: &[Identity], _: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<(), Fault> {
        unreachable!("no member has answered")
    }
}
