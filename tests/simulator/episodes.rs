//! Short runs, which begin on a settled cluster and end without waiting for it to settle again. Most of a storm's
//! time goes on those two, and the races are in between.

use static_pod_operator::api::{MaxUnavailable, NodeName, Phase};

use crate::edits::{break_content, improve_content};
use crate::faults::{Action, FAULTS, freeze_watch, node_name, some_node};
use crate::guards::outdate_guards;
use crate::journal::Journal;
use crate::operator::Operator;
use crate::scenario::furnish;
use crate::simulation::{Saved, Simulation, Weather};

/// Longer than a release takes, with a watch that is frozen for part of it.
const RELEASE: i64 = 75_000;

thread_local! {
    /// Of three nodes; of three with a group of two sets; and of four, of which two may be down.
    static CLUSTERS: [Saved; 3] = [settled(3, &["web"]), settled(3, &["web", "db"]), settled(4, &["web"])];
}

fn settled(nodes: usize, sets: &[&str]) -> Saved {
    let journal = Journal::default();
    let mut sim = Simulation::new(0, &journal);
    furnish(&mut sim, nodes, sets);
    sim.cluster.api.edit_spec("web", |spec| spec.rollout.max_unavailable = MaxUnavailable::Nodes(nodes - 2));
    sim.run_for(30_000);
    sim.save()
}

pub fn run(seed: u64, journal: &Journal) {
    let (cluster, story): (usize, Action) = match seed % 16 {
        0 => (1, race),
        1 | 2 => (2, race),
        3..10 => (0, race),
        _ => (0, siege),
    };
    let mut sim = CLUSTERS.with(|clusters| Simulation::resume(&clusters[cluster], seed, journal));
    sim.cluster.weather = Weather::random(&mut sim.cluster.rng);
    story(&mut sim);
}

fn pause(sim: &mut Simulation, longest: i64) {
    let millis = sim.cluster.rng.i64(0..longest);
    sim.run_for(millis);
}

/// Faults and drains meet the first swap of a rollout.
fn race(sim: &mut Simulation) {
    let edit = sim.cluster.rng.choice([improve_content, improve_content, break_content]).unwrap();
    edit(sim);
    let phase = sim.cluster.rng.choice([Phase::Staging, Phase::Staged, Phase::Claimed, Phase::Committing]).unwrap();
    sim.await_phase(10_000, phase);
    for _ in 0..sim.cluster.rng.usize(1..4) {
        if sim.cluster.rng.u8(..3) == 0 {
            let name = some_node(sim);
            sim.begin_drain(&name);
        } else {
            sim.cluster.rng.choice(FAULTS).unwrap()(sim);
        }
        pause(sim, 400);
    }
    let name = sim.await_phase(4000, Phase::Committing).unwrap_or_else(|| some_node(sim));
    sim.await_rename(4000, &name);
}

/// A second drain waits through events that pass, and then its node may break for good.
fn siege(sim: &mut Simulation) {
    let mut names: Vec<NodeName> = (1..=3).map(node_name).collect();
    sim.cluster.rng.shuffle(&mut names);
    let (first, second) = (&names[0], &names[1]);
    let is_drained = |sim: &Simulation, name: &NodeName| sim.draining[name].is_empty();
    sim.begin_drain(first);
    sim.run_until(10_000, |sim| is_drained(sim, first));
    assert!(is_drained(sim, first), "the first drain is refused");
    sim.begin_drain(second);
    for _ in 0..sim.cluster.rng.usize(1..4) {
        pause(sim, 3000);
        if sim.cluster.rng.u8(..3) == 0 {
            sim.cluster.rng.choice(DISTRACTIONS).unwrap()(sim);
            pause(sim, 3000);
        }
        let name = &names[sim.cluster.rng.choice([1, 1, 1, 2]).unwrap()];
        let millis = upset(sim, name);
        sim.run_for(millis + 3000);
        sim.run_until(60_000, |sim| sim.cluster.api.guards("web").any(|pod| pod.node == *second && pod.ready));
        assert!(!is_drained(sim, second), "invariant 6: {second} is drained past the budget");
    }
    if sim.cluster.rng.u8(..4) == 0 {
        sim.nodes.get_mut(second).unwrap().sick_until = i64::MAX;
        sim.run_until(3 * RELEASE, |sim| is_drained(sim, second));
        assert!(is_drained(sim, second), "{second} is broken, and cannot be drained");
    }
}

const DISTRACTIONS: [Action; 4] = [outdate_guards, freeze_watch, improve_content, |sim| {
    sim.operators = vec![Operator::new("B", sim.cluster.now())];
}];

/// Makes the node's guard unready for a while, and returns for how long.
fn upset(sim: &mut Simulation, name: &NodeName) -> i64 {
    let (now, millis) = (sim.cluster.now(), sim.cluster.rng.i64(500..20_000));
    let node = sim.nodes.get_mut(name).unwrap();
    match sim.cluster.rng.u8(..3) {
        0 => node.unprobed_until = now + millis,
        1 => node.sick_until = now + millis,
        _ => node.cut_power(&mut sim.cluster, millis),
    }
    sim.cluster.journal.event("upset under a waiting drain", format_args!("{name} for {millis} ms"));
    millis
}
