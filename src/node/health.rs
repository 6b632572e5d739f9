//! Whether the pod of one particular manifest is healthy, judged on the node alone.

use super::{Container, ContainerState, Error, Host, Sandbox};
use crate::manifest::Manifest;

/// The runtime's view of the static pod, divided by the manifest that each sandbox came from.
pub(super) struct RunningPods {
    pub own: Option<Sandbox>,
    /// Ready sandboxes of other manifests.
    pub others: Vec<Sandbox>,
}

impl RunningPods {
    pub fn of(host: &dyn Host, manifest: &Manifest) -> Result<Self, Error> {
        let token = manifest.token();
        let is_alive = |sandbox: &Sandbox| sandbox.ready || sandbox.is_running();
        let (mut own, others): (Vec<Sandbox>, Vec<Sandbox>) =
            host.sandboxes()?.into_iter().filter(is_alive).partition(|sandbox| sandbox.token == token);
        own.sort_by_key(|sandbox| sandbox.ready);
        Ok(Self { own: own.pop(), others })
    }

    /// The ids of the running containers if the pod is healthy, so that a caller can notice a restart.
    pub fn check(&self, host: &dyn Host, manifest: &Manifest) -> Result<Vec<String>, String> {
        // On the host network the other pod could be the one that answers the probe.
        if !self.others.is_empty() {
            return Err("the kubelet has not stopped the previous pod".into());
        }
        let sandbox = self.own.as_ref().ok_or("the kubelet has not started the pod")?;
        let mut running = Vec::new();
        for (name, probe) in manifest.services() {
            let container = sandbox.running().find(|container| container.name == name);
            let container = container.ok_or_else(|| format!("container {name} is not running"))?;
            if let Some(probe) = probe {
                host.probe(sandbox, container, &probe)
                    .map_err(|why| format!("container {name} fails its probe: {why}"))?;
            }
            running.push(container.id.clone());
        }
        Ok(running)
    }

    pub fn is_another_running(&self) -> bool {
        self.others.iter().any(Sandbox::is_running)
    }

    pub fn containers(&self) -> impl DoubleEndedIterator<Item = &Container> {
        self.own.iter().flat_map(|sandbox| &sandbox.containers)
    }
}

impl Sandbox {
    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.state == ContainerState::Running)
    }

    pub(super) fn is_running(&self) -> bool {
        self.running().next().is_some()
    }
}

/// Whether stopping the pod would take anything away. A pod from an earlier manifest that the kubelet has not
/// stopped may well be serving, so it counts.
pub(super) fn may_be_serving(host: &dyn Host, manifest: &Manifest) -> Result<bool, Error> {
    let seen = RunningPods::of(host, manifest)?;
    Ok(seen.is_another_running() || RunningPods { others: Vec::new(), ..seen }.check(host, manifest).is_ok())
}
