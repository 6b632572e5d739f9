//! Takes a deleted set's hooks and finalizers off the Machines.
//!
//! Sets have no finalizers, so nothing is done at the moment of deletion. Going by what the Machines carry also
//! covers a set that was deleted while the operator was down, and a write that landed after its set had gone.

use serde_json::json;

use super::{MACHINES, MachineAccess, MachineView, edit, without_finalizers, without_hooks};
use crate::common::{CONTROL_PLANES, SETS, is_synced};
use crate::engine::{Check, Collection, Effect, Filter, Undeleted, View, World};

pub fn leftovers(world: &World) -> Vec<Vec<Effect>> {
    if MachineAccess::of(world) != MachineAccess::Visible || !is_synced(world) {
        return Vec::new();
    }
    let (sets, control_planes) = (world.all(&SETS), world.all(&CONTROL_PLANES));
    let sweep = |machine: &MachineView| {
        let gates: Vec<&str> = machine.gates().filter(|set| sets.get(set).is_none()).collect();
        let recorders: Vec<&str> = machine.recorders().filter(|set| control_planes.get(set).is_none()).collect();
        if gates.is_empty() && recorders.is_empty() {
            return None;
        }
        let mut patch = if gates.is_empty() { json!({}) } else { without_hooks(machine, &gates) };
        if !recorders.is_empty() {
            patch["metadata"]["finalizers"] = without_finalizers(machine, &recorders);
        }
        let checks = gates.iter().map(|name| is_gone(&SETS, name));
        let checks = checks.chain(recorders.iter().map(|name| is_gone(&CONTROL_PLANES, name)));
        Some(checks.map(Effect::Confirm).chain([Effect::Send(edit(machine, patch))]).collect())
    };
    world.all(&MACHINES).values().filter_map(sweep).collect()
}

/// A watch that lags does not show a set that another leader already acts for. By its metadata, so that a set which
/// cannot be decoded keeps its hooks.
fn is_gone<V: View>(subjects: &Collection<V>, name: &str) -> Check {
    let claim = format!("{} {name} is gone", subjects.kind);
    let query = subjects.all().metadata::<Undeleted>().only(Filter::Name(name.into()));
    Check::new(format!("check that {claim}"), claim, [query], |found| found.all::<Undeleted>().next().is_none())
}
