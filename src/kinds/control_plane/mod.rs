//! control-plane: one Machine for each index of a ControlPlaneSet.
//!
//! The set owns its Machines by a label, not by owner references: under foreground deletion the garbage collector
//! deletes dependents whatever finalizer their owner has.

mod domains;
mod halts;
mod records;
mod report;
mod slots;
mod snapshot;
mod strategy;
mod template;

use std::collections::BTreeMap;

use serde_json::json;

use self::slots::Slot;
pub use self::snapshot::ControlPlaneSnapshot;
use self::strategy::Step;
pub(crate) use self::template::template_in;
use self::template::{Trials, Variants};
use crate::api::conditions::{MACHINES_AVAILABLE, MACHINES_DEGRADED, MACHINES_PROGRESSING, MACHINES_UPGRADEABLE};
use crate::api::{ControlPlaneSet, Roster, Subject, Uid, labels};
use crate::common::NODES;
use crate::common::machines::{MACHINES, MachineView, blindness, edit, request, without_finalizers};
use crate::engine::{Check, Filter, Reconciler, Verb};

type Plan<'a> = crate::engine::Plan<'a, Replacer>;
type Problem = (&'static str, String);

pub(super) struct Replacer;

impl Reconciler for Replacer {
    const MANAGER: &'static str = "staticpod-control-plane";
    const DEGRADED: &'static str = MACHINES_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[MACHINES_AVAILABLE, MACHINES_PROGRESSING, MACHINES_UPGRADEABLE];
    type Snapshot = ControlPlaneSnapshot;
    type Fields = Roster;
    type Memory = Trials;

    fn plan(seen: &ControlPlaneSnapshot, memory: &Trials, plan: &mut Plan) {
        if let Some(problem) = blindness(seen.fleet.access) {
            return report::blind(seen, problem, plan);
        }
        records::settle(seen, plan);
        let Some(variants) = Variants::defaulted(seen, memory, plan) else { return };
        let slots = slots::arrange(seen, &variants, &plan.replacements);
        let halts = halts::find(seen, &variants, &slots);
        let steps = strategy::decide(seen, &slots);

        let may_adopt =
            seen.set.is_active() && seen.set.spec.selector.validate().is_ok() && !halts::is_contested(&halts);
        // The label is how another set learns that these are taken, so nothing is replaced before it is on them all.
        let is_adopting = mark(seen, may_adopt, plan);
        if seen.set.is_active() && halts.is_empty() && !is_adopting {
            for (slot, step) in slots.iter().zip(&steps) {
                act(seen, &variants, slot, step, plan);
            }
        }
        report::report(seen, memory, &slots, &steps, halts, plan);
    }
}

/// Labels the Machines that the set adopts, and frees those whose record has gone. Returns whether it adopts any.
fn mark(seen: &ControlPlaneSnapshot, may_adopt: bool, plan: &mut Plan) -> bool {
    let (name, mut is_adopting) = (seen.set.name(), false);
    for machine in seen.fleet.iter() {
        let mut metadata = serde_json::Map::new();
        if may_adopt && machine.is_selected_by(&seen.set) && !is_adopted(seen, machine) {
            metadata.insert("labels".into(), json!({labels::CONTROL_PLANE_SET: name}));
            is_adopting = true;
        }
        let is_recorded = plan.replacements.iter().any(|record| record.name == machine.name);
        if !is_recorded && machine.recorders().any(|set| set == name) {
            metadata.insert("finalizers".into(), without_finalizers(machine, &[name]));
        }
        if !metadata.is_empty() {
            plan.send(edit(machine, json!({"metadata": metadata})));
        }
    }
    is_adopting
}

fn is_adopted(seen: &ControlPlaneSnapshot, machine: &MachineView) -> bool {
    machine.labels.get(labels::CONTROL_PLANE_SET).is_some_and(|set| set == seen.set.name())
}

fn act(seen: &ControlPlaneSnapshot, variants: &Variants, slot: &Slot, step: &Step, plan: &mut Plan) {
    match step {
        Step::Create => records::request(seen, variants, slot, plan),
        Step::Delete { old, new } => {
            plan.confirm(census(seen));
            plan.confirm(serves(new));
            plan.send(request(&old.namespace, &old.name, Verb::Delete(old.uid.clone())));
        }
        Step::Wait(_) | Step::Manual(_) | Step::Settled => {}
    }
}

/// The resource version fences the set, not its Machines. Once a record has gone, only this keeps a leader whose
/// watch has yet to show that Machine from making another.
fn census(seen: &ControlPlaneSnapshot) -> Check {
    fn roll<'a>(set: &ControlPlaneSet, machines: impl Iterator<Item = &'a MachineView>) -> BTreeMap<Uid, bool> {
        let selected = machines.filter(|machine| machine.is_selected_by(set));
        selected.map(|machine| (machine.uid.clone(), machine.is_deleting())).collect()
    }
    let (set, cached) = (seen.set.clone(), roll(&seen.set, seen.fleet.iter()));
    let query = MACHINES.all().within(Some(set.operand_namespace())).only(Filter::Labels(set.spec.selector.query()));
    let claim = "no selected Machine has been created or deleted";
    Check::new("list the selected Machines", claim, [query], move |found| roll(&set, found.all()) == cached)
}

fn serves(machine: &MachineView) -> Check {
    let claim = format!("Machine {} is ready", machine.name);
    let queries = [
        MACHINES.all().within(Some(&machine.namespace)).only(Filter::Get(machine.name.clone())),
        NODES.all().only(Filter::Name(machine.node.clone().unwrap_or_default().to_string())),
    ];
    Check::new(format!("check that {claim}"), claim, queries, |found| {
        let is_ready = |machine: &MachineView| machine.is_ready(|node| found.get(node.as_str()));
        found.all::<MachineView>().any(|machine| !machine.is_deleting() && is_ready(machine))
    })
}
