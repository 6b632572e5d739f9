//! Which indexes a ControlPlaneSet fills.

use std::collections::BTreeSet;

use super::{Fleet, MachineView};
use crate::api::{ControlPlaneSet, Replacement};

/// In ascending order. There are more than `replicas` only if that many are occupied.
///
/// An index keeps its number, however high. A shortfall takes the indexes of Machines that are being deleted, and
/// then the lowest unused numbers.
pub(crate) fn wanted(set: &ControlPlaneSet, fleet: &Fleet, records: &[Replacement]) -> BTreeSet<u32> {
    let held = |is_deleting: bool| -> BTreeSet<u32> {
        let machines = fleet.iter().filter(|machine| machine.is_selected_by(set));
        machines.filter(|machine| machine.is_deleting() == is_deleting).filter_map(MachineView::index).collect()
    };
    let mut indexes = held(false);
    indexes.extend(records.iter().filter(|record| !record.created).map(|record| record.index));
    for index in held(true).into_iter().chain(0..) {
        if indexes.len() >= set.spec.replicas {
            break;
        }
        indexes.insert(index);
    }
    indexes
}
