//! What pruning leaves on a node.

use crate::edits::improve_content;
use crate::journal::Journal;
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
