//! What stops all creation and deletion until a person has looked.

use super::{ControlPlaneSnapshot, Problem, Slot, Variants, is_adopted};
use crate::api::conditions::urgent;
use crate::api::{Strategy, Subject, labels};
use crate::common::machines::MachineView;
use crate::text;

pub(crate) fn find(seen: &ControlPlaneSnapshot, variants: &Variants, slots: &[Slot]) -> Vec<Problem> {
    if let Err(invalid) = seen.set.spec.selector.validate() {
        let fix = "the selector cannot be changed, so delete the set, which spares its Machines, and create it again";
        return vec![(urgent::INVALID_INPUT, format!("{}; {fix}", invalid.under("spec.selector")))];
    }
    let selected = || seen.fleet.iter().filter(|machine| machine.is_selected_by(&seen.set));
    let mut halts: Vec<Problem> = selected().filter_map(|machine| owned_elsewhere(seen, machine)).collect();
    halts.extend(variants.invalid.iter().map(|why| (urgent::INVALID_INPUT, why.clone())));
    halts.extend(selected().filter(|machine| machine.index().is_none() && !machine.is_deleting()).map(|machine| {
        let fix = "replace it with one whose name does, or take its labels out of spec.selector";
        (urgent::INVALID_INPUT, format!("the name of Machine {} does not end in -<index>; {fix}", machine.name))
    }));
    halts.extend(seen.fleet.iter().filter_map(|machine| strayed(seen, machine)));
    if !selected().any(|machine| seen.is_ready(machine)) {
        let why = match selected().count() {
            0 => format!("spec.selector matches no Machine in {}; check both", seen.set.operand_namespace()),
            count => format!("none of the {count} Machines runs with a Ready Node; bring one back"),
        };
        halts.push((urgent::NO_READY_MACHINES, why));
    }
    halts.extend(excess(seen, slots).map(|why| (urgent::EXCESS_MACHINES, why)));
    halts.extend(slots.iter().flat_map(failed_replacements));
    halts
}

pub(crate) fn is_contested(halts: &[Problem]) -> bool {
    halts.iter().any(|(reason, _)| *reason == urgent::ALREADY_OWNED)
}

fn owned_elsewhere(seen: &ControlPlaneSnapshot, machine: &MachineView) -> Option<Problem> {
    // One watch shows every set, in order. So of two that select a Machine, the later to become Active sees the other.
    let rival = || {
        let mut others = seen.fleet.control_planes.iter().filter(|other| other.name() != seen.set.name());
        let rival = others.find(|other| other.is_active() && machine.is_selected_by(other))?;
        (!is_adopted(seen, machine)).then(|| format!("ControlPlaneSet {}", rival.name()))
    };
    let owner = machine.controller.clone().or_else(rival)?;
    Some((urgent::ALREADY_OWNED, format!("Machine {} belongs to {owner}; have that give it up first", machine.name)))
}

/// Its index looks empty, and whatever changed its labels may do the same to every Machine that is made for it.
fn strayed(seen: &ControlPlaneSnapshot, machine: &MachineView) -> Option<Problem> {
    let holds_index = is_adopted(seen, machine) && machine.index().is_some() && !machine.is_deleting();
    (holds_index && !machine.is_selected_by(&seen.set)).then(|| {
        let fix = format!("restore its labels, or give it up by removing the label {}", labels::CONTROL_PLANE_SET);
        (urgent::INVALID_INPUT, format!("Machine {} no longer matches spec.selector; {fix}", machine.name))
    })
}

fn excess(seen: &ControlPlaneSnapshot, slots: &[Slot]) -> Option<String> {
    let spec = &seen.set.spec;
    let names = |slots: &[&Slot]| {
        text::list(slots.iter().flat_map(|slot| slot.staying()).map(|occupant| &occupant.machine.name), ", ", 16)
    };
    // A record is left out: nobody could delete it, and once its Machine exists that is counted.
    let occupied: Vec<&Slot> = slots.iter().filter(|slot| slot.staying().next().is_some()).collect();
    if occupied.len() > spec.replicas {
        let (count, replicas) = (occupied.len(), spec.replicas);
        let fix = "raise it, or delete the excess of";
        return Some(format!("there are {count} indexes and spec.replicas is {replicas}; {fix} {}", names(&occupied)));
    }
    let crowded: Vec<&Slot> = slots.iter().filter(|slot| slot.staying().count() > 1).collect();
    let is_replacement = |slot: &&Slot| match spec.strategy {
        Strategy::RollingUpdate => slot.staying().count() == 2 && crowded.len() == 1,
        Strategy::OnDelete => slot.staying().count() == 2 && slot.staying().any(|occupant| occupant.is_outdated),
    };
    (!crowded.iter().all(is_replacement))
        .then(|| format!("these Machines share indexes; delete the excess of {}", names(&crowded)))
}

/// The oldest Machine of an index is no replacement if it has ever had a Node.
fn failed_replacements(slot: &Slot) -> Vec<Problem> {
    let machines = slot.machines.iter().map(|occupant| occupant.machine).enumerate();
    let replacements = machines.filter(|(age, machine)| !machine.is_deleting() && (*age > 0 || machine.node.is_none()));
    let problem = |(_, machine): (usize, &MachineView)| {
        let (name, failure) = (&machine.name, text::clip(machine.failure.as_ref()?, 1000));
        let line = format!("Machine {name} has failed: {failure}; put the cause right, then delete that Machine");
        Some((urgent::FAILED_REPLACEMENT, line))
    };
    replacements.filter_map(problem).collect()
}
