//! A ControlPlaneSet's counts and conditions.

use super::{ControlPlaneSnapshot, Plan, Problem, Slot, Step, Trials};
use crate::api::conditions::{
    AS_EXPECTED, MACHINES_AVAILABLE, MACHINES_DEGRADED, MACHINES_PROGRESSING, MACHINES_UPGRADEABLE, REQUEST_FAILED,
    done,
};
use crate::api::{ConditionStatus, MachineStatus};
use crate::text;

pub(super) fn blind(seen: &ControlPlaneSnapshot, problem: Problem, plan: &mut Plan) {
    plan.reported_generation = seen.set.metadata.generation;
    for kind in [MACHINES_AVAILABLE, MACHINES_PROGRESSING, MACHINES_UPGRADEABLE] {
        plan.condition(kind, ConditionStatus::Unknown, problem.0, "the operator cannot see the Machines");
    }
    plan.problems(MACHINES_DEGRADED, &[problem]);
}

pub(super) fn report(
    seen: &ControlPlaneSnapshot,
    memory: &Trials,
    slots: &[Slot],
    steps: &[Step],
    mut problems: Vec<Problem>,
    plan: &mut Plan,
) {
    plan.reported_generation = seen.set.metadata.generation;
    count(slots, plan);
    let is_down = |slot: &&Slot| slot.is_wanted && !slot.machines.iter().any(|occupant| occupant.is_ready);
    let down: Vec<u32> = slots.iter().filter(is_down).map(|slot| slot.index).collect();
    plan.unavailable_replicas = down.len();
    if down.is_empty() {
        plan.condition(MACHINES_AVAILABLE, true, AS_EXPECTED, "every index has a ready Machine");
    } else {
        let message = format!("no Machine is ready at index {}", text::list(down, ", ", 15));
        plan.condition(MACHINES_AVAILABLE, false, "UnavailableReplicas", &message);
    }
    progressing(seen, slots, steps, !problems.is_empty(), plan);

    let is_awaited =
        |name: &str| slots.iter().filter_map(|slot| slot.record.as_ref()).any(|record| record.name == name);
    if let Some((name, error)) = memory.failed_create.as_ref().filter(|(name, _)| is_awaited(name)) {
        problems.push((REQUEST_FAILED, format!("cannot create Machine {name}: {error}")));
    }
    // A new Machine takes minutes to run, which is nobody's problem.
    let unready = slots.iter().flat_map(Slot::staying).filter(|occupant| !occupant.is_ready);
    problems.extend(unready.filter_map(|occupant| {
        let (machine, node) = (occupant.machine, occupant.machine.node.as_ref()?);
        let why = machine.failure.clone().unwrap_or_else(|| format!("Node {node} is not Ready"));
        Some(("MachineNotReady", format!("Machine {}: {why}; bring it back, or delete the Machine", machine.name)))
    }));
    plan.problems(MACHINES_DEGRADED, &problems);
}

fn count(slots: &[Slot], plan: &mut Plan) {
    let all = || slots.iter().flat_map(|slot| slot.machines.iter().map(|occupant| (slot.index, occupant)));
    let staying = slots.iter().flat_map(Slot::staying);
    for (index, occupant) in all().filter(|(_, occupant)| occupant.machine.is_deleting()) {
        let name = &occupant.machine.name;
        if plan.machines.iter().any(|before| before.name == *name && !before.deleting) {
            plan.event("MachineDeleting", &format!("index {index}: Machine {name} is being deleted"));
        }
    }
    plan.replicas = all().count();
    plan.ready_replicas = all().filter(|(_, occupant)| occupant.is_ready).count();
    plan.updated_replicas = staying.filter(|occupant| occupant.is_ready && !occupant.is_outdated).count();
    plan.machines = all()
        .map(|(index, occupant)| MachineStatus {
            name: occupant.machine.name.clone(),
            index,
            failure_domain: occupant.domain.map(String::from),
            node_name: occupant.machine.node.clone(),
            ready: occupant.is_ready,
            outdated: occupant.is_outdated,
            deleting: occupant.machine.is_deleting(),
        })
        .collect();
}

fn progressing(seen: &ControlPlaneSnapshot, slots: &[Slot], steps: &[Step], is_halted: bool, plan: &mut Plan) {
    let is_active = seen.set.is_active();
    let (create, delete) = if is_active { ("creates", "deletes") } else { ("would create", "would delete") };
    let line = |(slot, step): (&Slot, &Step)| {
        let doing = match step {
            Step::Create => format!("{create} a Machine"),
            Step::Delete { old, .. } => format!("{delete} Machine {}", old.name),
            Step::Wait(reason) => reason.clone(),
            Step::Manual(old) => format!("waits for you to delete Machine {}", old.name),
            Step::Settled => return None,
        };
        Some(format!("index {} {doing}", slot.index))
    };
    let lines: Vec<String> = slots.iter().zip(steps).filter_map(line).collect();
    let is_settled = lines.is_empty() && !is_halted;
    let (reason, lines) = match () {
        () if is_halted => ("Halted", vec!["nothing is created or deleted; see MachinesDegraded".into()]),
        () if !is_active => {
            (done::INACTIVE, ["set spec.state to Active to act".into()].into_iter().chain(lines).collect())
        }
        () if is_settled => (done::MACHINES, lines),
        () if steps.iter().all(|step| matches!(step, Step::Manual(_) | Step::Settled)) => ("AwaitingDeletion", lines),
        () => ("Replacing", lines),
    };
    let count = format!("{} of {} Machines are up to date", plan.updated_replicas, seen.set.spec.replicas);
    let message = text::list([count].into_iter().chain(lines), "; ", 8);
    plan.condition(MACHINES_PROGRESSING, reason == "Replacing", reason, &message);
    // A set that only reports is in no upgrade's way.
    if is_settled || !is_active {
        plan.condition(MACHINES_UPGRADEABLE, true, AS_EXPECTED, "");
    } else {
        plan.condition(MACHINES_UPGRADEABLE, false, reason, "not every Machine is ready and up to date");
    }
}
