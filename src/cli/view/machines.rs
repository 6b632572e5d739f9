//! Reading a ControlPlaneSet's status as an [`Overview`].

use super::status::{Health, MachineRow, Overview, RolloutState, problems};
use crate::api::conditions::{MACHINES_PROGRESSING, READY, STALLED};
use crate::api::{Condition, ControlPlaneSet, MachineStatus, Subject};

pub fn report(set: &ControlPlaneSet) -> Overview {
    let status = set.status.clone().unwrap_or_default();
    let is_seen = status.observation.observed_generation == set.metadata.generation;
    let progress = set.condition(MACHINES_PROGRESSING).filter(|_| is_seen);
    let (steps, summary): (Vec<&str>, Vec<&str>) =
        progress.iter().flat_map(|said| said.message.split("; ")).partition(|part| part.starts_with("index "));
    let holds = |kind: &str| set.condition(kind).is_some_and(Condition::is_true);
    let (state, summary) = match progress.map(|said| said.reason.as_str()) {
        None => (RolloutState::Pending, "the operator has yet to act on the last edit".into()),
        // The rest points to a condition, whose words are printed below.
        _ if holds(STALLED) => (RolloutState::Blocked, summary[..summary.len().min(2)].join("; ")),
        _ if holds(READY) => (RolloutState::Complete, summary.join("; ")),
        Some("AwaitingDeletion" | "Inactive") => (RolloutState::Paused, summary.join("; ")),
        Some(_) => (RolloutState::RollingOut, summary.join("; ")),
    };
    let step =
        |index: u32| steps.iter().find_map(|step| step.strip_prefix(&format!("index {index} "))).unwrap_or_default();
    let row = |machine: &MachineStatus| {
        let is_first = status.roster.machines.iter().find(|other| other.index == machine.index) == Some(machine);
        MachineRow {
            index: machine.index,
            machine: machine.name.clone(),
            node: machine.node_name.clone(),
            health: match machine {
                MachineStatus { deleting: true, .. } => Health::Deleting,
                MachineStatus { ready: true, .. } => Health::Ready,
                MachineStatus { node_name: None, .. } => Health::Starting,
                MachineStatus { .. } => Health::NotReady,
            },
            outdated: machine.outdated,
            activity: if is_first { step(machine.index).into() } else { String::new() },
        }
    };
    Overview {
        kind: "ControlPlaneSet",
        name: set.name().into(),
        state,
        summary,
        latest_revision: None,
        stable_revision: None,
        pinned_revision: None,
        problems: problems(&status.conditions),
        nodes: Vec::new(),
        machines: status.roster.machines.iter().map(row).collect(),
    }
}
