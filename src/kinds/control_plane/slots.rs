//! The set's Machines, sorted into their indexes.

use std::collections::BTreeSet;

use super::{ControlPlaneSnapshot, Variants, domains};
use crate::api::{Moment, Replacement, labels};
use crate::common::machines::{MachineView, indexes};

pub(crate) struct Slot<'a> {
    pub index: u32,
    /// Otherwise it is one too many, and holds only Machines that are being deleted.
    pub is_wanted: bool,
    /// Where its Machine should be.
    pub domain: Option<&'a str>,
    /// Oldest first.
    pub machines: Vec<Occupant<'a>>,
    /// Of a Machine that has not been seen yet.
    pub record: Option<Replacement>,
}

pub(crate) struct Occupant<'a> {
    pub machine: &'a MachineView,
    pub domain: Option<&'a str>,
    pub is_ready: bool,
    pub is_outdated: bool,
}

impl<'a> Slot<'a> {
    /// Those that are not being deleted.
    pub fn staying(&self) -> impl DoubleEndedIterator<Item = &Occupant<'a>> {
        self.machines.iter().filter(|occupant| !occupant.machine.is_deleting())
    }

    /// How many Machines it has, or may have.
    pub fn load(&self) -> usize {
        self.machines.len() + usize::from(self.record.is_some())
    }

    pub fn is_served(&self) -> bool {
        self.staying().any(|occupant| occupant.is_ready)
    }

    fn present_domain(&self) -> Option<&str> {
        match &self.record {
            Some(record) => record.failure_domain.as_deref(),
            None => self.staying().next_back().or(self.machines.last())?.domain,
        }
    }
}

/// In order of index.
pub(crate) fn arrange<'a>(
    seen: &'a ControlPlaneSnapshot,
    variants: &Variants<'a>,
    records: &[Replacement],
) -> Vec<Slot<'a>> {
    let mut machines: Vec<&MachineView> =
        seen.fleet.iter().filter(|machine| machine.is_selected_by(&seen.set)).collect();
    machines.sort_by_key(|machine| age(machine));
    let wanted = indexes::wanted(&seen.set, &seen.fleet, records);
    let all: BTreeSet<u32> = machines.iter().filter_map(|machine| machine.index()).chain(wanted.clone()).collect();
    let occupant = |machine: &&'a MachineView| Occupant {
        machine,
        domain: variants.domain_of(machine),
        is_ready: seen.is_ready(machine),
        is_outdated: false,
    };
    let slot = |index: u32| Slot {
        index,
        is_wanted: wanted.contains(&index),
        domain: None,
        machines: machines.iter().filter(|machine| machine.index() == Some(index)).map(occupant).collect(),
        record: records.iter().find(|record| record.index == index && !record.created).cloned(),
    };
    let mut slots: Vec<Slot> = all.into_iter().map(slot).collect();

    // If an index must move, let it be one that needs a new Machine anyway.
    let mut placed: Vec<&mut Slot> = slots.iter_mut().filter(|slot| slot.is_wanted).collect();
    placed.sort_by_key(|slot| slot.record.is_none() && slot.staying().next().is_none());
    let names: Vec<&str> = seen.set.spec.failure_domains.iter().map(|domain| domain.name.as_str()).collect();
    let spread = domains::spread(&names, &placed.iter().map(|slot| slot.present_domain()).collect::<Vec<_>>());
    for (slot, domain) in placed.into_iter().zip(spread) {
        slot.domain = domain;
        for occupant in &mut slot.machines {
            occupant.is_outdated = variants.is_outdated(occupant.machine, domain);
        }
    }
    slots
}

/// A creation time has only whole seconds.
fn age(machine: &MachineView) -> (Moment, Option<Moment>, bool) {
    let requested = machine.annotations.get(labels::REQUESTED).and_then(|time| time.parse().ok());
    (machine.created, requested, machine.node.is_none())
}
