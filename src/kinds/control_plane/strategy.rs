//! The next step for each index.
//!
//! Under either strategy an index never gets a third Machine, only the older of two is ever deleted, and a
//! replacement is left to come up even if the template has changed since.

use super::slots::Occupant;
use super::{ControlPlaneSnapshot, Slot};
use crate::api::Strategy;
use crate::common::machines::MachineView;
use crate::text;

pub(crate) enum Step<'a> {
    /// Under the recorded name, if there is one.
    Create,
    Delete {
        old: &'a MachineView,
        new: &'a MachineView,
    },
    Wait(String),
    /// Waits for a person to delete this Machine.
    Manual(&'a MachineView),
    Settled,
}

/// A step for each slot.
pub(crate) fn decide<'a>(seen: &ControlPlaneSnapshot, slots: &[Slot<'a>]) -> Vec<Step<'a>> {
    let is_rolling = seen.set.spec.strategy == Strategy::RollingUpdate;
    let mut steps: Vec<Step> = slots.iter().map(|slot| need(slot, is_rolling)).collect();
    if !is_rolling {
        return steps;
    }
    // While an index is being filled, the older of two at another still makes up the number. Filling needs no surge.
    let is_booting = |occupant: &Occupant| occupant.machine.node.is_none() && !occupant.machine.is_deleting();
    if let Some(filling) = slots.iter().find(|slot| slot.is_wanted && slot.machines.iter().all(is_booting)) {
        for step in steps.iter_mut().filter(|step| matches!(step, Step::Delete { .. })) {
            *step = Step::Wait(format!("waits for index {} to have a Node", filling.index));
        }
    }
    let mut surging = slots.iter().find(|slot| slot.load() > usize::from(slot.is_wanted)).map(|slot| slot.index);
    let mut replacements: Vec<(&Slot, &mut Step)> = slots.iter().zip(&mut steps).collect();
    replacements.retain(|(slot, step)| matches!(step, Step::Create) && slot.record.is_none() && slot.load() > 0);
    // Repairs come before updates.
    replacements.sort_by_key(|(slot, _)| (slot.staying().next().is_some(), slot.is_served()));
    let unserved = slots.iter().find(|slot| slot.is_wanted && !slot.is_served()).map(|slot| slot.index);
    for (slot, step) in replacements {
        match (surging, unserved.filter(|_| slot.is_served())) {
            (Some(other), _) => *step = Step::Wait(format!("waits for index {other} to finish")),
            (None, Some(other)) => *step = Step::Wait(format!("waits for index {other} to have a ready Machine")),
            (None, None) => surging = Some(slot.index),
        }
    }
    steps
}

/// What an index would do if it were the only one.
fn need<'a>(slot: &Slot<'a>, is_rolling: bool) -> Step<'a> {
    let staying: Vec<&Occupant> = slot.staying().collect();
    let has_room = slot.is_wanted && slot.machines.len() < 2;
    match staying.as_slice() {
        _ if slot.record.is_some() && has_room => Step::Create,
        [] if has_room => Step::Create,
        [only] if only.is_outdated && has_room && only.machine.node.is_some() => {
            if is_rolling {
                Step::Create
            } else {
                Step::Manual(only.machine)
            }
        }
        [.., new] if !new.is_ready => {
            Step::Wait(format!("waits for Machine {} to be ready; delete it if it will not be", new.machine.name))
        }
        [old, .., new] if is_rolling => Step::Delete { old: old.machine, new: new.machine },
        [old, _, ..] => Step::Manual(old.machine),
        [_] if has_room => Step::Settled,
        _ => {
            let going = slot.machines.iter().map(|occupant| occupant.machine).filter(|machine| machine.is_deleting());
            Step::Wait(format!("waits for {}", text::list(going.map(departure), ", and for ", 3)))
        }
    }
}

fn departure(machine: &MachineView) -> String {
    let owners: Vec<&str> = machine.hooks().iter().filter_map(|hook| hook["owner"].as_str()).collect();
    match owners.as_slice() {
        [] => format!("Machine {} to go", machine.name),
        _ => format!("Machine {} to go (held by {})", machine.name, text::list(owners, ", ", 3)),
    }
}
