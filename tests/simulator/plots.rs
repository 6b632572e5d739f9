//! Coincidences that chance seldom brings about. A storm opens with one, and adds its own trouble.

use static_pod_operator::api::{FallbackPolicy, ManagementState, NodeName, Phase};

use crate::edits::{break_content, change_image, improve_content, recreate, toggle_state};
use crate::faults::{Action, boot_without_api, delete_pod};
use crate::guards::outdate_guards;
use crate::simulation::Simulation;
use crate::watches::Watch;

pub const PLOTS: [Action; 11] = [
    reboot_into_a_bad_revision,
    sicken_during_a_fallback,
    fail_one_way,
    |sim| drain_a_peer(sim, Phase::Claimed),
    |sim| drain_a_peer(sim, Phase::Committing),
    lose_a_peer_unseen,
    delete_a_late_pod,
    outdate_guards,
    drain_two_broken_nodes,
    |sim| {
        change_image(sim);
        sim.run_for(5000);
        recreate(sim);
    },
    |sim| {
        toggle_state(sim, ManagementState::Removed);
        sim.run_for(10_000);
    },
];

/// A node whose kubelet has yet to act on a bad manifest, if the next seconds bring one.
fn node_in_bad_swap(sim: &mut Simulation) -> Option<NodeName> {
    break_content(sim);
    let name = sim.await_phase(10_000, Phase::Committing)?;
    sim.await_rename(10_000, &name);
    Some(name)
}

/// Starts a rollout, and returns a peer of the first node to enter `phase`.
fn bystander(sim: &mut Simulation, phase: Phase) -> Option<NodeName> {
    improve_content(sim);
    let node = sim.await_phase(10_000, phase)?;
    sim.nodes.keys().find(|peer| **peer != node).cloned()
}

fn reboot_into_a_bad_revision(sim: &mut Simulation) {
    if let Some(name) = node_in_bad_swap(sim) {
        boot_without_api(sim, &name);
        sim.run_for(20_000);
    }
}

fn sicken_during_a_fallback(sim: &mut Simulation) {
    if let Some(name) = node_in_bad_swap(sim) {
        sim.cluster.journal.event("operand sick", &name);
        sim.nodes.get_mut(&name).unwrap().sick_until = sim.cluster.now() + 90_000;
        sim.run_for(60_000);
    }
}

fn fail_one_way(sim: &mut Simulation) {
    for set in sim.set_names() {
        sim.cluster.api.edit_spec(&set, |spec| spec.fallback.policy = FallbackPolicy::Never);
    }
    node_in_bad_swap(sim);
    sim.run_for(25_000);
}

fn drain_a_peer(sim: &mut Simulation, phase: Phase) {
    if let Some(peer) = bystander(sim, phase) {
        sim.begin_drain(&peer);
    }
}

fn drain_two_broken_nodes(sim: &mut Simulation) {
    let names: Vec<NodeName> = sim.nodes.keys().take(2).cloned().collect();
    for name in &names {
        sim.cluster.journal.event("operand sick", name);
        sim.nodes.get_mut(name).unwrap().sick_until = sim.cluster.now() + 70_000;
    }
    sim.run_for(3000);
    for name in &names {
        sim.begin_drain(name);
    }
    sim.run_for(40_000);
}

fn lose_a_peer_unseen(sim: &mut Simulation) {
    let Some(peer) = bystander(sim, Phase::Claimed) else { return };
    sim.cluster.journal.event("peer lost unseen", &peer);
    sim.operators[0].frozen_until[Watch::Nodes as usize] = sim.cluster.now() + 10_000;
    sim.cluster.api.nodes.edit(peer.as_str(), |node| node.ready = false);
    sim.nodes.get_mut(&peer).unwrap().cut_power(&mut sim.cluster, 60_000);
}

fn delete_a_late_pod(sim: &mut Simulation) {
    let usual = std::mem::replace(&mut sim.cluster.weather.late_pods, 1000);
    bystander(sim, Phase::Staging);
    sim.run_for(2000);
    delete_pod(sim);
    sim.cluster.weather.late_pods = usual;
}
