//! A long run: a cluster, a storm of faults and edits, and then fair weather.

use serde_json::json;
use static_pod_operator::api::{Adoption, DriftPolicy, MaxUnavailable, Phase};
use static_pod_operator::common::ObjectView;
use static_pod_operator::revision::InputKind;

use crate::edits::{CONTROLS, EDITS, check, improve_content, write_config};
use crate::faults::{Action, FAULTS, node_name};
use crate::journal::{EPOCH, Journal};
use crate::kubelet::Firewall;
use crate::meddling::{MEDDLING, meddle_somewhere, mount_host_files, mount_inputs, preinstall};
use crate::operand::{Behaviour, SECRET, argument, new_set, one_file, secret_name};
use crate::operator::Operator;
use crate::plots::PLOTS;
use crate::settling;
use crate::simulation::{Simulation, Weather};

pub fn run(seed: u64, journal: &Journal) {
    run_with(seed, journal, None);
}

/// The `extra` action comes first, and again among those of the storm.
pub fn run_with(seed: u64, journal: &Journal, extra: Option<Action>) {
    let mut sim = Simulation::new(seed, journal);
    sim.cluster.checks.is_calm = seed % 25 == 24;
    // In turn, so that each has its share of any run of seeds. Half of the storms have none.
    let plot = PLOTS.get(usize::try_from(seed).unwrap() % (2 * PLOTS.len())).filter(|_| !sim.cluster.checks.is_calm);
    populate(&mut sim);
    let mut actions: Vec<Action> = vec![improve_content];
    if let Some(action) = extra {
        action(&mut sim);
        actions.push(action);
    }
    if !sim.cluster.checks.is_calm {
        // Five has no factor in common with the turn of the plots, so each plot meets each of these.
        if [0, 1].contains(&(seed % 5)) {
            invite_meddling(&mut sim, &mut actions);
        }
        if [1, 2].contains(&(seed % 5)) {
            precede(&mut sim);
            actions.push(mount_inputs);
        }
    }
    if seed % 7 < 2 && !sim.cluster.checks.is_calm {
        check(&mut sim);
        actions.extend((0..3).map(|_| sim.cluster.rng.choice(CONTROLS).unwrap()).collect::<Vec<_>>());
    }
    // Most storms find the pods running; the rest meet the first install.
    if plot.is_some() || sim.cluster.rng.u8(..3) > 0 {
        sim.run_for(12_000);
    }
    storm(&mut sim, plot.copied().unwrap_or(improve_content), actions);
    settling::settle(&mut sim);
}

fn populate(sim: &mut Simulation) {
    let rng = &mut sim.cluster.rng;
    let nodes = rng.choice([1, 2, 3, 3, 3, 3, 3, 4]).unwrap();
    let sets: &[&str] = if rng.u8(..8) == 0 { &["web", "db"] } else { &["web"] };
    let firewall = rng.choice([Firewall::PodPorts, Firewall::Everything]).filter(|_| rng.u8(..6) == 0);
    let is_guarded = rng.u8(..8) > 0;
    let max_unavailable = if nodes > 3 { rng.usize(1..=2) } else { 1 };
    if rng.u8(..6) == 0 {
        sim.cluster.journal.count("two leaders");
        sim.cluster.checks.has_two_leaders = true;
        sim.operators.push(Operator::new("B", EPOCH));
    }
    furnish(sim, nodes, sets);
    sim.nodes.values_mut().for_each(|node| node.firewall = firewall);
    for name in sets {
        sim.cluster.api.edit_spec(name, |spec| {
            spec.rollout.max_unavailable = MaxUnavailable::Nodes(max_unavailable);
            spec.guard.enabled = is_guarded;
        });
    }
    sim.cluster.journal.note(format_args!("{nodes} nodes, {sets:?}, firewall {firewall:?}, guards {is_guarded}"));
}

fn invite_meddling(sim: &mut Simulation, actions: &mut Vec<Action>) {
    let (drift, is_guarded) =
        (sim.cluster.rng.choice([DriftPolicy::Report, DriftPolicy::Repair]).unwrap(), sim.cluster.rng.u8(..4) > 0);
    for set in sim.set_names() {
        sim.cluster.api.edit_spec(&set, |spec| (spec.drift, spec.guard.enabled) = (drift, is_guarded));
    }
    sim.cluster.journal.note(format_args!("drift: {drift:?}, guards {is_guarded}"));
    actions.extend([meddle_somewhere as Action; 3]);
    actions.push(sim.cluster.rng.choice(MEDDLING).unwrap());
}

/// Has the nodes, or most of them, run each set's pod from someone else's manifest.
fn precede(sim: &mut Simulation) {
    for set in sim.set_names() {
        let rng = &mut sim.cluster.rng;
        let adoption = rng.choice([Adoption::IfIdentical, Adoption::Replace]).unwrap();
        let (are_all_equal, starts_badly) = (rng.bool(), rng.u8(..4) == 0);
        sim.cluster.journal.note(format_args!("{set}: adoption: {adoption:?}"));
        sim.cluster.api.edit_spec(&set, |spec| {
            mount_host_files(spec);
            spec.adoption = adoption;
        });
        for node in sim.nodes.keys().cloned().collect::<Vec<_>>() {
            let rng = &mut sim.cluster.rng;
            let extension = rng.choice(["yaml", "yaml", "yml"]).unwrap();
            let theirs = match if are_all_equal { 0 } else { rng.u8(..8) } {
                0..3 => None,
                3..6 => Some("theirs".into()),
                6 => Some(format!("{}-theirs", Behaviour::NeverHealthy.text(0))),
                _ => continue,
            };
            preinstall(sim, &set, &node, extension, theirs);
        }
        if starts_badly {
            sim.cluster.api.edit_spec(&set, |spec| *argument(spec) = json!(Behaviour::CrashLoops.text(0)));
        }
    }
}

/// Several sets make one group.
pub fn furnish(sim: &mut Simulation, nodes: usize, sets: &[&str]) {
    for name in (1..=nodes).map(node_name) {
        sim.add_node(&name);
    }
    for name in sets {
        let (api, mut spec) = (&mut sim.cluster.api, new_set(name).spec);
        spec.rollout.group = (sets.len() > 1).then(|| "both".into());
        write_config(api, name, &Behaviour::Good.text(0));
        api.write_input(InputKind::Secret, &secret_name(name), ObjectView::default(), one_file(SECRET));
        api.create_set(name, spec);
    }
}

/// Each storm draws on a few kinds of trouble. With all of them at once, no rollout would get far.
fn storm(sim: &mut Simulation, opening: Action, mut actions: Vec<Action>) {
    let rng = &mut sim.cluster.rng;
    if !sim.cluster.checks.is_calm {
        actions.extend((0..rng.usize(1..5)).map(|_| rng.choice(FAULTS).unwrap()));
        actions.extend((0..rng.usize(0..4)).map(|_| rng.choice(EDITS).unwrap()));
        sim.cluster.weather = Weather::random(rng);
    }
    opening(sim);
    for _ in 0..sim.cluster.rng.usize(2..14) {
        let rng = &mut sim.cluster.rng;
        let longest = rng.choice([200, 3000, 8000, 15_000]).unwrap();
        let (pause, action) = (rng.i64(0..longest), *rng.choice(&actions).unwrap());
        // The windows that matter are milliseconds wide, and chance alone would seldom hit them.
        match rng.choice([None, None, Some(Phase::Claimed), Some(Phase::Committing)]).unwrap() {
            Some(phase) => drop(sim.await_phase(10_000, phase)),
            None => sim.run_for(pause),
        }
        action(sim);
    }
    let aftermath = sim.cluster.rng.i64(0..30_000);
    sim.run_for(aftermath);
    // A fallback fails only after two deadlines, and fair weather would cure the pod sooner.
    let busy = sim.nodes.values().filter(|node| !node.is_idle());
    let sickness = busy.map(|node| node.sick_until - sim.cluster.now()).max();
    sim.run_for(sickness.unwrap_or(0).max(0));
}
