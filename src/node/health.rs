//! Whether the pod of one particular manifest is healthy, judged on the node alone.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Container, ContainerState, Error, Host, Sandbox};
use crate::manifest::{Manifest, Probe, ProbeKind, Restart, Service};

/// A guard's own probe ends after this long, so a pod that is slower counts as down in any case.
const CHECK_LIMIT: Duration = Duration::from_secs(20);
/// What a busy kubelet may take to act on a probe's result.
const KUBELET_LAG: Duration = Duration::from_secs(30);

/// Why a pod is not healthy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Ailment {
    #[error("{0}")]
    Unknown(String),
    #[error("the kubelet has not stopped the previous pod")]
    Crowded,
    #[error("the kubelet has not started the pod")]
    NoPod,
    #[error("the kubelet has not created container {0}")]
    NotCreated(String),
    #[error("container {0} is not running")]
    NotRunning(String),
    #[error("container {0} has failed, and is not to be restarted")]
    Ended(String),
    #[error("container {} fails its {}: {why}", container.name, probe.kind)]
    Probe { container: Box<Container>, probe: Box<Probe>, why: String },
    #[error("{0}")]
    Lagging(String),
    #[error("it has not stayed healthy for {} s", .0.as_secs())]
    Soaking(Duration),
}

/// Which probes a pod must pass.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standard {
    /// It serves now.
    Serving,
    /// The kubelet will also leave it running.
    Lasting,
}

/// Runs one pod's probes, time after time.
pub(super) struct Examiner {
    pub standard: Standard,
    /// The containers that have passed their startup probes, which the kubelet then never runs again.
    started: BTreeSet<String>,
}

/// The runtime's view of the static pod, divided by the manifest that each sandbox came from.
pub(super) struct RunningPods {
    pub own: Option<Sandbox>,
    /// Ready sandboxes of other manifests.
    pub others: Vec<Sandbox>,
}

impl RunningPods {
    pub fn of(host: &dyn Host, manifest: &Manifest) -> Result<Self, Error> {
        Ok(Self::among(host.sandboxes()?, manifest))
    }

    pub fn among(sandboxes: Vec<Sandbox>, manifest: &Manifest) -> Self {
        let token = manifest.token();
        let is_alive = |sandbox: &Sandbox| sandbox.ready || sandbox.is_running();
        let (mut own, others): (Vec<Sandbox>, Vec<Sandbox>) =
            sandboxes.into_iter().filter(is_alive).partition(|sandbox| sandbox.token == token);
        own.sort_by_key(|sandbox| sandbox.ready);
        Self { own: own.pop(), others }
    }

    /// Whether the pod serves now.
    pub fn check(&self, host: &dyn Host, manifest: &Manifest) -> Result<(), Ailment> {
        Examiner::new(Standard::Serving).examine(host, manifest, self, CHECK_LIMIT).map(drop)
    }

    /// How long the oldest of the pod's own running containers has run.
    pub fn age(&self) -> Option<Duration> {
        self.own.iter().flat_map(Sandbox::running).map(|container| container.age).max()
    }

    pub fn is_another_running(&self) -> bool {
        self.others.iter().any(Sandbox::is_running)
    }

    pub fn containers(&self) -> impl DoubleEndedIterator<Item = &Container> {
        self.own.iter().flat_map(|sandbox| &sandbox.containers)
    }
}

impl Examiner {
    pub fn new(standard: Standard) -> Self {
        Self { standard, started: BTreeSet::new() }
    }

    /// The ids of the lasting containers if the pod is healthy, so that a caller can notice a restart. All probes
    /// together take no longer than `limit`.
    pub fn examine(
        &mut self,
        host: &dyn Host,
        manifest: &Manifest,
        seen: &RunningPods,
        limit: Duration,
    ) -> Result<Vec<String>, Ailment> {
        // On the host network the other pod could be the one that answers the probe.
        if !seen.others.is_empty() {
            return Err(Ailment::Crowded);
        }
        let (sandbox, began) = (seen.own.as_ref().ok_or(Ailment::NoPod)?, host.now());
        let mut lasting = Vec::new();
        for service in manifest.services() {
            let Some(container) = running(sandbox, &service, |it| host.last_words(it)?.exit_code)? else { continue };
            let is_asked =
                |probe: &&Probe| self.standard == Standard::Lasting || service.telling_probe() == Some(probe);
            for probe in service.probes.iter().filter(is_asked) {
                let is_startup = probe.kind == ProbeKind::Startup;
                // Had it never passed, the kubelet would have killed it by now.
                let is_old =
                    container.age.saturating_sub(probe.tolerance).saturating_sub(KUBELET_LAG) > manifest.grace_period();
                if is_startup && (is_old || self.started.contains(&container.id)) {
                    continue;
                }
                host.probe(sandbox, container, probe, limit.saturating_sub(host.now().since(&began))).map_err(
                    |why| Ailment::Probe { container: container.clone().into(), probe: probe.clone().into(), why },
                )?;
                self.started.extend(is_startup.then(|| container.id.clone()));
            }
            lasting.extend((service.restart == Restart::Always).then(|| container.id.clone()));
        }
        match manifest.services().next() {
            Some(first) if !sandbox.is_running() => Err(Ailment::NotRunning(first.name.into())),
            _ => Ok(lasting),
        }
    }
}

/// `None` for a container that was meant to end, and has done so well.
fn running<'a>(
    sandbox: &'a Sandbox,
    service: &Service,
    exit_code: impl Fn(&Container) -> Option<i32>,
) -> Result<Option<&'a Container>, Ailment> {
    let is_it = |container: &&Container| container.name == service.name;
    if let Some(container) = sandbox.running().find(is_it) {
        return Ok(Some(container));
    }
    let last = sandbox.containers.iter().rfind(is_it).ok_or_else(|| Ailment::NotCreated(service.name.into()))?;
    match (service.restart, (service.restart != Restart::Always).then(|| exit_code(last)).flatten()) {
        (_, Some(0)) => Ok(None),
        (Restart::Never, Some(_)) => Err(Ailment::Ended(service.name.into())),
        _ => Err(Ailment::NotRunning(service.name.into())),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_container_with_a_policy_of_its_own_may_end() {
        let (ended, waiting) = (Err(Ailment::Ended("once".into())), Err(Ailment::NotRunning("once".into())));
        let container = Container {
            id: "1".into(),
            name: "once".into(),
            state: ContainerState::Exited,
            image: String::new(),
            age: Duration::ZERO,
        };
        let sandbox = Sandbox { id: "1".into(), ready: true, token: None, containers: vec![container] };
        for (policy, code, expected) in [
            (Some("Never"), 0, &Ok(None)),
            (Some("Never"), 3, &ended),
            (Some("OnFailure"), 0, &Ok(None)),
            (Some("OnFailure"), 3, &waiting),
            (None, 0, &waiting),
        ] {
            let pod = Manifest::from(json!({"spec": {"containers": [{"name": "once", "restartPolicy": policy}]}}));
            assert_eq!(&running(&sandbox, &pod.services().next().unwrap(), |_| Some(code)), expected, "{policy:?}");
        }
    }
}
