//! How a double is doing. Swaps and `upgrade-check` ask alike.

use std::time::Duration;

use super::double::SCRATCH;
use crate::manifest::{Manifest, ProbeAction};
use crate::node::etcd::CatchUp;
use crate::node::health::Standard;
use crate::node::probation::{Look, Probation, Terms};
use crate::node::{ContainerState, Node, SetFiles, last_words};

const SOAK: Duration = Duration::from_secs(2);
/// These programs open their port before they have read their files, and long before they serve.
const SOAK_WITHOUT_HTTP: Duration = Duration::from_secs(15);

pub(in crate::node) enum Showing {
    Pending,
    Healthy,
    /// With the cause, and the program's last words.
    Failed(String),
    /// It has failed for a reason that says nothing about its revision.
    Void(&'static str),
}

pub(in crate::node) fn terms(pod: &Manifest, deadline: Duration, watchdog: Option<String>) -> Terms {
    let mut probes = pod.services().flat_map(|service| service.probes);
    let is_asked = probes.any(|probe| matches!(probe.action, ProbeAction::Http { .. }));
    let soak = if is_asked { SOAK } else { SOAK_WITHOUT_HTTP };
    let (manifest, standard) = (pod.clone(), Standard::Lasting);
    Terms { pod: pod.name().into(), manifest, standard, soak, deadline, watchdog, catch_up: CatchUp::Never }
}

pub(in crate::node) fn assess(node: &Node, files: &SetFiles, probation: &Probation, look: &Look) -> Showing {
    let Some(ailment) = &look.ailment else { return Showing::Healthy };
    let Some(cause) = probation.failure(node, ailment, true) else { return Showing::Pending };
    let scratch = look.seen.as_ref().and_then(|seen| seen.containers().rfind(|container| container.name == SCRATCH));
    if probation.suspect() == Some(SCRATCH) || scratch.is_some_and(|it| it.state == ContainerState::Exited) {
        return Showing::Void("the empty etcd for it did not run");
    }
    Showing::Failed(cause + &last_words::of(node, files, probation).unwrap_or_default())
}
