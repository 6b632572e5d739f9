//! What pruning leaves on a node.

use serde_json::{Value, json};
use static_pod_operator::api::{FailureOutcome, Revision};
use static_pod_operator::node::tasks;
use static_pod_operator::protocol::Prune;

use crate::bench::{Bench, PREVIOUS, SET, hash};
use crate::edits::improve_content;
use crate::journal::Journal;
use crate::machine::layout;
use crate::operand::Behaviour::{CrashLoops, Good};
use crate::scenario::furnish;
use crate::simulation::Simulation;

#[test]
fn content_is_kept_under_the_last_number_that_it_had() {
    let journal = Journal::default();
    let mut sim = Simulation::new(0, &journal);
    furnish(&mut sim, 3, &["web"]);
    sim.cluster.api.edit_spec("web", |spec| spec.revision_history_limit = 2);
    let complete = |sim: &mut Simulation, number: i32| {
        let stable = |sim: &Simulation| sim.cluster.api.sets.get("web").unwrap().status().progress.stable_revision;
        sim.run_for(90_000);
        assert_eq!(stable(sim).map(|revision| revision.0), Some(number));
    };
    let states = |sim: &Simulation| sim.nodes.values().map(|node| node.machine.state("web")).collect::<Vec<_>>();
    let good =
        |sim: &Simulation| states(sim).into_iter().map(|state| state.record.last_good().cloned()).collect::<Vec<_>>();
    complete(&mut sim, 1);
    let first = good(&sim);

    for number in 2..=3 {
        sim.cluster.api.edit_spec("web", |spec| drop(spec.vars.insert("unused".into(), number.to_string())));
        complete(&mut sim, number);
    }
    assert_eq!(good(&sim), first, "only the number has changed");

    improve_content(&mut sim);
    complete(&mut sim, 4);
    assert_eq!(states(&sim).into_iter().map(|state| state.record.previous_good().cloned()).collect::<Vec<_>>(), first);

    improve_content(&mut sim);
    complete(&mut sim, 5);
    assert!(states(&sim).iter().all(|state| state.directories.len() == 2), "it goes with that number");
}

/// A node whose first revision has been edited by hand and taken over, so that the saved copy has a hash of its own
/// but still mounts that revision's directory.
fn with_adopted_edit() -> (Bench, Value) {
    let mut bench = Bench::after(1);
    let mut pod = bench.machine.manifests[SET].pod.clone();
    pod["spec"]["containers"][0]["env"] = json!([{"name": "EDITED", "value": "by hand"}]);
    bench.machine.put(&layout(SET).manifest(), Some(pod.to_string().as_bytes()));
    bench.tick_until("the edited pod", Bench::is_healthy);
    bench.takeover.repair = true;
    bench.stage(Some((2, Good))).unwrap();
    let saved = bench.state().record.last_good().cloned().unwrap();
    assert!(saved.text.contains("EDITED") && saved.hash != hash(1, Good));
    (bench, pod)
}

#[test]
fn an_adopted_edit_is_restored_only_while_the_directory_that_it_mounts_is_kept() {
    for is_kept in [true, false] {
        let (mut bench, edited) = with_adopted_edit();
        bench.update(Some((2, Good))).unwrap();
        let keep = is_kept.then_some(Revision(1)).into_iter().collect();
        bench.report(|node| tasks::prune(node, &Prune { keep })).unwrap();
        assert_eq!(bench.machine.disk.has(&layout(SET).directory(&hash(1, Good))), is_kept);

        assert_eq!(bench.run(|node| tasks::restore(node, PREVIOUS)).unwrap().is_ok(), is_kept);
        assert_eq!(bench.machine.manifests[SET].pod == edited, is_kept);
    }
}

#[test]
fn an_adopted_edit_whose_directory_was_deleted_is_not_restored_and_the_refusal_says_why() {
    let (mut bench, _) = with_adopted_edit();
    bench.update(Some((2, Good))).unwrap();
    let directory = layout(SET).directory(&hash(1, Good));
    bench.run(|node| node.disk.remove(&directory)).unwrap().unwrap();

    let refusal = bench.run(|node| tasks::restore(node, PREVIOUS)).unwrap().err().expect("a refusal");
    assert!(refusal.to_string().contains("files are no longer on the node"), "{refusal}");
    assert_eq!(bench.live(), Some(hash(2, Good)));
}

#[test]
fn no_node_falls_back_to_an_adopted_edit_whose_directory_was_deleted() {
    let (mut bench, _) = with_adopted_edit();
    bench.swap_in(2, CrashLoops);
    let directory = layout(SET).directory(&hash(1, Good));
    bench.run(|node| node.disk.remove(&directory)).unwrap().unwrap();

    bench.tick_until("the verdict", |bench| bench.state().failure().is_some());
    assert_eq!(bench.state().failure().unwrap().outcome, FailureOutcome::LeftInPlace);
    assert_eq!(bench.live(), Some(hash(2, CrashLoops)));
}
