//! What befalls the operator, the nodes and the pods.

use static_pod_operator::api::NodeName;
use static_pod_operator::api::labels::Role;

use crate::api::Kind;
use crate::disk::Mishap;
use crate::simulation::Simulation;
use crate::watches::Watch;

const MOST_NODES: usize = 5;

pub type Action = fn(&mut Simulation);

pub const FAULTS: [Action; 15] = [
    freeze_watch,
    add_node,
    delete_node,
    replace_node,
    toggle_selector,
    cut_power,
    |sim| {
        let name = some_node(sim);
        boot_without_api(sim, &name);
    },
    kill_process,
    kill_process,
    delete_pod,
    sicken,
    restart_kubelet,
    fill_disk,
    toggle_drain,
    toggle_drain,
];

pub fn node_name(number: usize) -> NodeName {
    format!("n{number}").into()
}

/// Half the time, one that is at work.
pub fn some_node(sim: &mut Simulation) -> NodeName {
    let busy: Vec<&NodeName> = sim.nodes.iter().filter(|(_, node)| !node.is_idle()).map(|(name, _)| name).collect();
    let rng = &mut sim.cluster.rng;
    let busy = rng.choice(busy).filter(|_| rng.bool());
    busy.or(rng.choice(sim.nodes.keys())).unwrap().clone()
}

fn until(sim: &mut Simulation, most: i64) -> i64 {
    sim.cluster.now() + sim.cluster.rng.i64(1000..most)
}

pub fn freeze_watch(sim: &mut Simulation) {
    let (operator, watch) = (sim.cluster.rng.usize(..sim.operators.len()), sim.cluster.rng.usize(..Watch::ALL.len()));
    sim.operators[operator].frozen_until[watch] = until(sim, 40_000);
    sim.cluster.journal.event("watch frozen", format_args!("{:?} of operator {operator}", Watch::ALL[watch]));
}

fn add_node(sim: &mut Simulation) {
    if let Some(name) = (1..=MOST_NODES).map(node_name).find(|name| !sim.nodes.contains_key(name)) {
        sim.cluster.journal.event("node added", &name);
        sim.add_node(&name);
    }
}

fn delete_node(sim: &mut Simulation) {
    if sim.nodes.len() > 1 {
        let name = some_node(sim);
        sim.cluster.journal.event("node deleted", &name);
        sim.delete_node(&name);
    }
}

fn replace_node(sim: &mut Simulation) {
    let name = some_node(sim);
    let old = sim.delete_node(&name);
    if sim.cluster.rng.bool() {
        sim.cluster.journal.event("node registered anew", &name);
        sim.nodes.insert(name.clone(), old);
    } else {
        sim.cluster.journal.event("node replaced", &name);
    }
    sim.add_node(&name);
}

fn toggle_selector(sim: &mut Simulation) {
    let name = some_node(sim);
    sim.cluster.journal.event("node left or rejoined the selector", &name);
    sim.cluster.api.nodes.edit(name.as_str(), |node| {
        if std::mem::take(&mut node.labels).is_empty() {
            node.labels = crate::simulation::member_labels();
        }
    });
}

fn cut_power(sim: &mut Simulation) {
    let (name, millis) = (some_node(sim), sim.cluster.rng.i64(1000..90_000));
    sim.nodes.get_mut(&name).unwrap().cut_power(&mut sim.cluster, millis);
}

pub fn boot_without_api(sim: &mut Simulation, name: &NodeName) {
    let until = until(sim, 90_000);
    sim.cluster.journal.event("reboot without the API", name);
    let node = sim.nodes.get_mut(name).unwrap();
    node.cut_power(&mut sim.cluster, 1000);
    node.cut_off_until = until;
}

fn kill_process(sim: &mut Simulation) {
    let name = some_node(sim);
    let node = sim.nodes.get_mut(&name).unwrap();
    node.machine.disk.after(sim.cluster.rng.usize(1..60), Mishap::Kill);
    node.dies_with_the_process = sim.cluster.rng.bool();
}

pub fn delete_pod(sim: &mut Simulation) {
    let cluster = &mut sim.cluster;
    let is_guard = cluster.rng.u8(..4) == 0;
    let pods = cluster
        .api
        .pods
        .all()
        .filter(|pod| !matches!(pod.role, Role::Operand | Role::Audit) && (pod.role == Role::Guard) == is_guard);
    let Some(name) = cluster.rng.choice(pods.map(|pod| pod.name.clone()).collect::<Vec<_>>()) else { return };
    cluster.journal.event("pod deleted", &name);
    if cluster.rng.bool() {
        cluster.api.delete(Kind::Pod, &name);
    } else {
        cluster.api.pods.remove(&name);
    }
    cluster.checks.lost_pods.insert(name);
}

fn sicken(sim: &mut Simulation) {
    let (name, until) = (some_node(sim), until(sim, 130_000));
    sim.cluster.journal.event("operand sick", format_args!("{name} for {} ms", until - sim.cluster.now()));
    sim.nodes.get_mut(&name).unwrap().sick_until = until;
}

fn restart_kubelet(sim: &mut Simulation) {
    let (name, until) = (some_node(sim), until(sim, 10_000));
    sim.cluster.journal.event("kubelet restarted", &name);
    sim.nodes.get_mut(&name).unwrap().unprobed_until = until;
}

fn fill_disk(sim: &mut Simulation) {
    let (name, until) = (some_node(sim), until(sim, 30_000));
    sim.cluster.journal.event("disk full", format_args!("{name} for {} ms", until - sim.cluster.now()));
    sim.nodes.get_mut(&name).unwrap().full_until = until;
}

fn toggle_drain(sim: &mut Simulation) {
    let name = some_node(sim);
    if sim.draining.contains_key(&name) {
        sim.cluster.journal.event("uncordon", &name);
        return sim.end_drain(&name);
    }
    sim.begin_drain(&name);
}
