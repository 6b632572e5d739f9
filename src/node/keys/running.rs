//! Which keys an API server's manifest gives it, and which the running one has.

use serde::{Deserialize, Serialize};

use super::{Config, FLAG, Keyring};
use crate::kubeadm::Component;
use crate::manifest::Manifest;
use crate::node::health::RunningPods;
use crate::node::invocation::Invocation;
use crate::node::{Error, Node, Sandbox, SetFiles};

/// The keys of the pod in the node's manifest.
#[derive(Default)]
pub(super) struct Running {
    /// `None` if they are not known.
    pub ring: Option<Keyring>,
    /// What a restart would give it.
    pub on_disk: Config,
    /// Whether the file has changed since the server read it.
    pub is_overtaken: bool,
    container: Option<String>,
}

/// The keys that one container has started with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    container: String,
    ring: Keyring,
}

pub(super) fn server(node: &Node, pod: &Manifest) -> Option<Invocation> {
    Invocation::of(node.site, pod).filter(|call| call.component == Component::ApiServer)
}

/// `None` for a file that the node does not have, or cannot read. If the server cannot either, its trial will say so.
pub(super) fn config(node: &Node, server: &Invocation) -> Option<Config> {
    server.flag(FLAG).map_or(Some(Config::default()), |_| Config::parse(&node.host.read_file(&server.on_node(FLAG)?)?))
}

pub(super) fn ring_of(node: &Node, pod: &Manifest) -> Option<Keyring> {
    Some(config(node, &server(node, pod)?)?.ring)
}

impl Running {
    pub fn of(node: &Node, files: &SetFiles) -> Result<Self, Error> {
        let Some((pod, server)) = files.manifest().and_then(|pod| Some((pod, server(node, pod)?))) else {
            return Ok(Self::default());
        };
        let reloads = server.flag(&format!("{FLAG}-automatic-reload")).is_some_and(|value| value != "false");
        let file = server.on_node(FLAG).and_then(|path| node.host.file_facts(&path)).filter(|_| !reloads);
        let own = file.map(|_| RunningPods::of(node.host, pod)).transpose()?.and_then(|seen| seen.own);
        let container = own.iter().flat_map(Sandbox::running).find(|it| server.main()["name"] == *it.name);
        let is_overtaken = file.zip(container).is_some_and(|(file, container)| file.changed < container.age);
        let (on_disk, container) = (config(node, &server), container.map(|container| container.id.clone()));
        let remembered = files.state.keyring.as_ref().filter(|it| Some(&it.container) == container.as_ref());
        let ring =
            if is_overtaken { remembered.map(|it| &it.ring) } else { on_disk.as_ref().map(|it| &it.ring) }.cloned();
        Ok(Self { ring, on_disk: on_disk.unwrap_or_default(), is_overtaken, container })
    }
}

/// Notes the running server's keys, for when someone edits its file.
pub(in crate::node) fn remember(node: &Node, files: &mut SetFiles) {
    if let Ok(Running { ring, container, .. }) = Running::of(node, files) {
        files.state.keyring = container.zip(ring).map(|(container, ring)| Remembered { container, ring });
    }
}
