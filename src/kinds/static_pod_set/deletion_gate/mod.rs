//! deletion-gate: a pre-drain hook on each member's Machine, released when the set can do without the node.
//!
//! A release is recorded as `leaving` before the hook comes off. That write and the installer's claims are conditional
//! on the same resource version, and each counts the other's nodes as unavailable, so no two of them can spend the
//! same budget. The mark is never taken back: the edit that removes the hook may still land.
//!
//! The budget is the PodDisruptionBudget's own sum, so the drain that follows is admitted unless a peer fails first.

mod departures;

use serde_json::json;

use self::departures::{Departures, member_of};
use super::budget::Peers;
use super::lease::{LEASE_POLL, Leases};
use super::{PerNode, SetSnapshot};
use crate::api::conditions::{DELETION_GATE_DEGRADED, DELETION_GATE_PROGRESSING};
use crate::api::{Departure, NodeName, labels};
use crate::common::machines::{MachineAccess, MachineView, blindness, edit, without_hooks};
use crate::engine::{Check, Reconciler};
use crate::text;

type Plan<'a> = crate::engine::Plan<'a, DeletionGate>;

pub(crate) struct DeletionGate;

impl Reconciler for DeletionGate {
    const MANAGER: &'static str = "staticpod-deletion-gate";
    const DEGRADED: &'static str = DELETION_GATE_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[DELETION_GATE_PROGRESSING];
    type Snapshot = SetSnapshot;
    type Fields = PerNode<(), Departure>;
    type Memory = Leases;

    fn plan(seen: &SetSnapshot, leases: &Leases, plan: &mut Plan) {
        if !seen.set.has_gate() {
            plan.nodes.clear();
            plan.withdraw(DELETION_GATE_DEGRADED);
            plan.withdraw(DELETION_GATE_PROGRESSING);
            for machine in seen.fleet.iter().filter(|machine| machine.is_gated_by(seen.set.name())) {
                unhook(seen, machine, plan);
            }
            return;
        }
        if seen.fleet.access == MachineAccess::Loading {
            return;
        }
        let problem = blindness(seen.fleet.access)
            .map(|(reason, why)| (reason, format!("spec.deletionGate protects nothing, because {why}")));
        plan.problems(DELETION_GATE_DEGRADED, problem.as_slice());

        hook_members(seen, plan);
        if !seen.set.is_assigned() {
            return;
        }
        match release(seen, leases, plan).as_slice() {
            [] => plan.withdraw(DELETION_GATE_PROGRESSING),
            held => plan.condition(DELETION_GATE_PROGRESSING, true, "HoldingMachines", &text::list(held, "\n", 5)),
        }
    }
}

/// Puts the hook on the members' Machines and on no others.
fn hook_members(seen: &SetSnapshot, plan: &mut Plan) {
    let name = seen.set.name();
    for machine in seen.fleet.iter() {
        match (member_of(seen, machine), machine.is_gated_by(name)) {
            (Some(_), _) if machine.is_deleting() => {}
            (Some(_), false) => {
                let mut hooks = machine.hooks().to_vec();
                let owner = format!("staticpodset/{name}");
                hooks.push(json!({"name": format!("{}{name}", labels::HOOK_PREFIX), "owner": owner}));
                let patch = json!({"spec": {"lifecycleHooks": {"preDrain": hooks}}});
                plan.send(edit(machine, patch));
            }
            (None, true) => unhook(seen, machine, plan),
            _ => {}
        }
    }
}

fn unhook(seen: &SetSnapshot, machine: &MachineView, plan: &mut Plan) {
    plan.send(edit(machine, without_hooks(machine, &[seen.set.name()])));
}

/// Returns a line for each Machine that stays held.
fn release(seen: &SetSnapshot, leases: &Leases, plan: &mut Plan) -> Vec<String> {
    let (mut own, mut held) = (Departures::new(seen), Vec::new());
    let fellows: Vec<Departures> = seen.fellow_gates.iter().map(Departures::new).collect();
    for (machine, node) in own.deleted.clone().into_iter().filter(|(machine, _)| machine.is_gated_by(seen.set.name())) {
        let verdict = own.clearance(machine, node).and_then(|peers| {
            suits_all(&fellows, machine, node)?;
            alive(seen, machine, peers, leases, plan)
        });
        // If two sets each released a different Machine first, both would wait for the other's to go.
        match (verdict, machine.gates().filter(|other| *other < seen.set.name()).min()) {
            (Ok(peers), None) => {
                plan.confirm(peers);
                if own.mark(node) {
                    plan.event("MachineReleased", &format!("{node}: Machine {} may be drained", machine.name));
                }
                unhook(seen, machine, plan);
            }
            (verdict, earlier) => {
                let order = || format!("waits for set {} to release it first", earlier.unwrap_or_default());
                held.push(format!(
                    "{node}: the deletion of Machine {} {}",
                    machine.name,
                    verdict.err().unwrap_or_else(order)
                ));
            }
        }
    }
    plan.nodes.extend(own.leaving().map(|node| (node.clone(), Departure { leaving: true })));
    held
}

/// A release is for good. One that another set cannot follow would use up the turn that the other needs for a Machine
/// that it can spare, such as the one on which its pod is broken.
fn suits_all(fellows: &[Departures], machine: &MachineView, node: &NodeName) -> Result<(), String> {
    for fellow in fellows.iter().filter(|fellow| machine.is_gated_by(fellow.seen.set.name())) {
        let name = fellow.seen.set.name();
        fellow.clearance(machine, node).map_err(|why| format!("waits for set {name}, where it {why}"))?;
    }
    Ok(())
}

/// A dead Node stays Ready for most of a minute, and its guard with it. So a peer counts only by a Lease that it has
/// renewed since the deletion. Returns what is left for a direct read to confirm.
fn alive(
    seen: &SetSnapshot,
    machine: &MachineView,
    peers: Peers,
    leases: &Leases,
    plan: &mut Plan,
) -> Result<Check, String> {
    let Peers { available, needed } = peers.sample();
    let names: Vec<NodeName> = available.iter().map(|peer| peer.name().clone()).filter(|_| needed > 0).collect();
    if leases.are_due(plan, &names, LEASE_POLL) {
        Leases::read(plan, names, |leases| leases);
    }
    let deleted = machine.deleted.unwrap_or_default();
    let is_steady = |peer: &NodeName| leases.of(peer).is_some_and(|lease| lease.is_steady(deleted, seen.now));
    let (available, quiet): (Vec<_>, Vec<_>) = available.into_iter().partition(|peer| is_steady(peer.name()));
    if available.len() < needed {
        let quiet = text::list(quiet.iter().map(|peer| peer.name()), ", ", 3);
        return Err(format!("waits for signs of life from {quiet}, which take 20 s from a node that runs"));
    }
    Ok(Peers { available, needed }.check(seen))
}
