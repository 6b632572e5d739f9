//! A virtual address, whose holder waits for the other nodes.

use std::net::Ipv4Addr;

use serde_json::json;
use static_pod_operator::api::{NodeName, Revision};

use crate::edits::improve_content;
use crate::faults::node_name;
use crate::journal::Journal;
use crate::scenario::{self, furnish};
use crate::seeds::variable;
use crate::simulation::Simulation;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 250);

fn give_address(sim: &mut Simulation, is_holder: impl Fn(&NodeName) -> bool) {
    for set in sim.set_names() {
        sim.cluster
            .api
            .edit_spec(&set, |spec| spec.template["spec"]["containers"][0]["command"] = json!(["serve", ADDRESS]));
    }
    for (name, node) in &mut sim.nodes {
        node.machine.added_address = is_holder(name).then_some(ADDRESS.into());
    }
}

/// Nodes that cannot hear each other hold it at once, and for a moment none may.
fn move_address(sim: &mut Simulation) {
    let holders: Vec<NodeName> = sim.nodes.keys().filter(|_| sim.cluster.rng.u8(..5) < 2).cloned().collect();
    sim.cluster.journal.note(format_args!("the address is on {holders:?}"));
    give_address(sim, |name| holders.contains(name));
}

fn nodes_at(sim: &Simulation, revision: i32) -> Vec<NodeName> {
    let entries = sim.cluster.api.sets.get("web").unwrap().status().members();
    let there = entries.filter(|entry| entry.installation.current_revision == Some(Revision(revision)));
    there.map(|entry| entry.node_name.clone()).collect()
}

#[test]
fn the_holder_goes_last_whichever_node_it_is() {
    for holder in (1..=3).map(node_name) {
        let journal = Journal::default();
        let mut sim = Simulation::new(0, &journal);
        furnish(&mut sim, 3, &["web"]);
        give_address(&mut sim, |name| *name == holder);
        sim.run_until(60_000, |sim| nodes_at(sim, 1).len() == 3);
        improve_content(&mut sim);
        sim.run_until(120_000, |sim| nodes_at(sim, 2).len() == 2);
        assert_eq!(nodes_at(&sim, 1), [holder]);
        sim.run_until(120_000, |sim| nodes_at(sim, 2).len() == 3);
        assert_eq!(nodes_at(&sim, 2).len(), 3);
    }
}

#[test]
fn a_storm_settles_wherever_the_address_moves() {
    for seed in 0..variable("ADDRESS_SEEDS").unwrap_or(35) {
        println!("seed {seed}");
        scenario::run_with(seed, &Journal::default(), Some(move_address));
    }
}
