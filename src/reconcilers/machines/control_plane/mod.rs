//! control-plane: one Machine for each index of a ControlPlaneSet.
//!
//! The set owns its Machines by a label, not by owner references: under foreground deletion the garbage collector
//! deletes dependents whatever finalizer their owner has.

mod domains;
mod halts;
mod records;
mod report;
mod slots;
mod strategy;
mod template;

use serde_json::json;

use self::slots::Slot;
use self::strategy::Step;
use self::template::Variants;
use super::effect::without_finalizers;
use super::{MachineEffect, MachineFact, blindness};
use crate::api::{ControlPlaneSetStatus, NodeStatus, Observation, Roster, Subject, labels};
use crate::cache::{ControlPlaneSnapshot, MachineView};
use crate::reconcilers::conditions::{
    MACHINES_AVAILABLE, MACHINES_DEGRADED, MACHINES_PROGRESSING, MACHINES_UPGRADEABLE,
};
use crate::reconcilers::status::Folded;
use crate::reconcilers::{Effect, Fact, Memory, Reconciler};

type Plan<'a> = crate::reconcilers::Plan<'a, Replacer>;
type Problem = (&'static str, String);

pub(crate) struct Replacer;

impl Reconciler for Replacer {
    const MANAGER: &'static str = "staticpod-control-plane";
    const DEGRADED: &'static str = MACHINES_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[MACHINES_AVAILABLE, MACHINES_PROGRESSING, MACHINES_UPGRADEABLE];
    type Seen = ControlPlaneSnapshot;
    type Set = Roster;
    type Node = ();

    fn set_fields(status: &ControlPlaneSetStatus) -> &Roster {
        &status.roster
    }

    fn node_fields(_: &NodeStatus) -> &() {
        &()
    }

    fn plan(seen: &ControlPlaneSnapshot, memory: &Memory, plan: &mut Plan) {
        if let Some(problem) = blindness(seen.fleet.access) {
            return report::blind(problem, plan);
        }
        records::settle(seen, plan);
        let Some(variants) = Variants::defaulted(seen, memory, plan) else { return };
        let slots = slots::arrange(seen, &variants, &plan.set.replacements);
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
        let is_recorded = plan.set.replacements.iter().any(|record| record.name == machine.name);
        if !is_recorded && machine.recorders().any(|set| set == name) {
            metadata.insert("finalizers".into(), without_finalizers(machine, &[name]));
        }
        if !metadata.is_empty() {
            plan.effect(Effect::Machine(MachineEffect::edit(machine, json!({"metadata": metadata}))));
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
            let (namespace, node) = (old.namespace.clone(), new.node.clone().unwrap_or_default());
            plan.confirm(census(seen));
            let serves = MachineFact::Serves { namespace: namespace.clone(), name: new.name.clone(), node };
            plan.confirm(Fact::Machines(serves));
            let (name, uid) = (old.name.clone(), old.uid.clone());
            plan.effect(Effect::Machine(MachineEffect::Delete { namespace, name, uid }));
        }
        Step::Wait(_) | Step::Manual(_) | Step::Settled => {}
    }
}

/// The resource version fences the set, not its Machines. Once a record has gone, only this keeps a leader whose
/// watch has yet to show that Machine from making another.
fn census(seen: &ControlPlaneSnapshot) -> Fact {
    let selected = seen.fleet.iter().filter(|machine| machine.is_selected_by(&seen.set));
    Fact::Machines(MachineFact::Census {
        namespace: seen.set.operand_namespace().into(),
        selector: seen.set.spec.selector.clone(),
        machines: selected.map(|machine| (machine.uid.clone(), machine.is_deleting())).collect(),
    })
}

impl Folded for ControlPlaneSnapshot {
    fn observation(status: &ControlPlaneSetStatus) -> &Observation {
        &status.observation
    }

    fn is_reported(&self) -> bool {
        let said = self.set.condition(MACHINES_PROGRESSING);
        said.is_some_and(|said| said.observed_generation == self.set.metadata.generation)
    }
}
