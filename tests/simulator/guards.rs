//! What may and may not let a drain through.

use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{NodeName, StaticPodSet};
use static_pod_operator::kinds::static_pod_set::PodView;

use crate::edits::improve_content;
use crate::races::{cut_power, perform, play};
use crate::scenario::furnish;
use crate::simulation::Simulation;
use crate::watches::Watch;

const REFUSED: &str = "drain refused by the budget";

fn guards<'a>(sim: &'a Simulation, node: &str) -> Vec<&'a PodView> {
    sim.cluster.api.guards("web").filter(|pod| pod.node.as_str() == node).collect()
}

fn web<'a>(sim: &'a Simulation) -> &'a StaticPodSet {
    sim.cluster.api.sets.get("web").unwrap()
}

fn is_drained(sim: &Simulation, node: &str) -> bool {
    sim.draining[&NodeName::from(node)].is_empty()
}

/// Drains n3, and leaves the drain of n2 waiting.
fn spend_the_budget(sim: &mut Simulation) {
    for node in ["n3", "n2"] {
        sim.begin_drain(&node.into());
        sim.run_for(3000);
    }
    assert!(is_drained(sim, "n3") && !is_drained(sim, "n2"));
}

fn sicken(sim: &mut Simulation, node: &str, millis: i64) {
    sim.nodes.get_mut(&node.into()).unwrap().sick_until = sim.cluster.now() + millis;
}

/// As an upgrade of the operator does.
pub fn outdate_guards(sim: &mut Simulation) {
    let pods = &mut sim.cluster.api.pods;
    for name in pods.all().filter(|pod| pod.role == Role::Guard).map(|pod| pod.name.clone()).collect::<Vec<_>>() {
        pods.edit(&name, |pod| pod.hash = Some("old".into()));
    }
}

#[test]
fn a_second_drain_waits_through_whatever_passes() {
    let events: [fn(&mut Simulation); 5] = [
        |sim| sim.nodes.get_mut(&"n2".into()).unwrap().unprobed_until = sim.cluster.now() + 8000,
        |sim| sicken(sim, "n2", 20_000),
        |sim| cut_power(sim, &"n2".into(), 10_000),
        // Long enough for the Node to turn NotReady.
        |sim| cut_power(sim, &"n2".into(), 70_000),
        outdate_guards,
    ];
    for is_rolling in [false, true] {
        play(&["web"], REFUSED, |sim| {
            spend_the_budget(sim);
            if is_rolling {
                improve_content(sim);
                sim.run_for(30_000);
            }
            for (index, event) in events.into_iter().enumerate() {
                event(sim);
                sim.run_for(120_000);
                assert!(!is_drained(sim, "n2"), "event {index} admits the drain; rolling: {is_rolling}");
            }
        });
    }
}

#[test]
fn broken_and_dead_nodes_are_released_with_the_budget_spent() {
    play(&["web"], "NodeReleased", |sim| {
        sicken(sim, "n2", 300_000);
        cut_power(sim, &"n3".into(), 300_000);
        sim.run_for(50_000);
        for node in ["n1", "n2", "n3"] {
            sim.begin_drain(&node.into());
        }
        sim.run_for(70_000);
        assert_eq!(["n1", "n2", "n3"].map(|node| is_drained(sim, node)), [false, true, true]);
    });
}

#[test]
fn a_recovery_that_the_cache_has_not_seen_is_not_released() {
    play(&["web"], "direct read contradicts the cache", |sim| {
        spend_the_budget(sim);
        sicken(sim, "n2", 20_000);
        sim.run_for(5000);
        sim.operators[0].frozen_until[Watch::Pods as usize] = sim.cluster.now() + 60_000;
        sim.run_for(70_000);
        assert!(!is_drained(sim, "n2"));
    });
}

#[test]
fn two_broken_pods_are_updated_although_their_guards_cannot_be_evicted() {
    play(&["web"], "broken pod replaced", |sim| {
        sicken(sim, "n1", 30_000);
        sicken(sim, "n2", 30_000);
        sim.run_for(3000);
        improve_content(sim);
        sim.run_for(20_000);
    });
}

#[test]
fn a_drained_nodes_guard_does_not_return_however_the_watches_lag() {
    play(&["web"], REFUSED, |sim| {
        sim.operators[0].frozen_until[Watch::Nodes as usize] = sim.cluster.now() + 15_000;
        spend_the_budget(sim);
        sim.run_for(60_000);
        assert!(guards(sim, "n3").is_empty() && !is_drained(sim, "n2"));
    });
}

#[test]
fn nodes_that_are_cordoned_from_the_start_get_one_guard_before_the_rollout_ends() {
    perform(REFUSED, |sim| {
        furnish(sim, 3, &["web"]);
        for node in ["n2", "n3"] {
            sim.cluster.api.nodes.edit(node, |node| node.cordoned = true);
        }
        sim.run_until(60_000, |sim| {
            web(sim).status().condition("Progressing").is_some_and(|said| said.reason == "AllNodesAtLatestRevision")
        });
        assert_eq!(sim.cluster.api.guards("web").filter(|pod| pod.ready).count(), 3);
        spend_the_budget(sim);
        sim.run_for(60_000);
        assert!(guards(sim, "n3").is_empty() && !is_drained(sim, "n2"));
    });
}

#[test]
fn a_check_that_fails_just_after_a_rollout_does_not_begin_it_again() {
    play(&["web"], "plan", |sim| {
        sicken(sim, "n1", 5000);
        sim.run_until(10_000, |sim| {
            assert!(!web(sim).status().condition("Progressing").unwrap().is_true());
            false
        });
    });
}

#[test]
fn guards_that_are_no_longer_needed_go_without_a_word_against_their_pods() {
    let endings: [fn(&mut Simulation); 2] = [
        |sim| sim.cluster.api.edit_spec("web", |spec| spec.guard.enabled = false),
        |sim| ["n2", "n3"].into_iter().for_each(|node| drop(sim.delete_node(&node.into()))),
    ];
    for ending in endings {
        play(&["web"], "plan", |sim| {
            // A young guard is given the benefit of the doubt.
            sim.run_for(40_000);
            ending(sim);
            sim.run_until(10_000, |sim| {
                let holds = |kind| web(sim).status().condition(kind).unwrap().is_true();
                assert!(holds("StaticPodsAvailable") && !holds("StaticPodsDegraded"));
                false
            });
            assert_eq!(sim.cluster.api.guards("web").count(), 0);
        });
    }
}

#[test]
fn a_guard_goes_only_when_its_successor_is_ready_and_the_two_count_as_one() {
    play(&["web"], "guard succeeded", |sim| {
        sim.begin_drain(&"n3".into());
        outdate_guards(sim);
        cut_power(sim, &"n3".into(), 1000);
        sim.run_until(30_000, |sim| {
            let api = &sim.cluster.api;
            assert!(["n1", "n2"].iter().all(|node| guards(sim, node).iter().any(|pod| pod.ready)));
            assert!(api.guards("web").filter(|pod| pod.ready).count() <= api.budget_floor("web").unwrap());
            false
        });
        assert!(sim.cluster.api.guards("web").all(|pod| pod.hash != Some("old".into())));
    });
}

#[test]
fn a_drain_that_the_cache_has_not_seen_stops_a_succession() {
    play(&["web"], "direct read contradicts the cache", |sim| {
        sim.operators[0].frozen_until[Watch::Nodes as usize] = sim.cluster.now() + 30_000;
        sim.cluster.api.edit_spec("web", |spec| spec.rollout.min_available = Some(3));
        sim.run_for(2000);
        sim.begin_drain(&"n1".into());
        outdate_guards(sim);
        sim.run_for(60_000);
        assert!(!is_drained(sim, "n1") && guards(sim, "n1").len() == 1);
    });
}

#[test]
fn a_successor_that_never_starts_holds_up_no_drain() {
    play(&["web"], "drain admitted", |sim| {
        sim.nodes.get_mut(&"n1".into()).unwrap().cut_off_until = sim.cluster.now() + 30_000;
        outdate_guards(sim);
        sim.run_for(5000);
        assert_eq!(guards(sim, "n1").len(), 2);
        sim.begin_drain(&"n3".into());
        sim.run_for(5000);
        assert!(is_drained(sim, "n3"));
    });
}

#[test]
fn a_drained_node_is_left_empty_for_a_while_and_then_audited_again() {
    play(&["web"], "drain admitted", |sim| {
        let is_audited = |sim: &Simulation| {
            sim.cluster.api.pods.all().any(|pod| pod.role == Role::Audit && pod.node.as_str() == "n3")
        };
        sim.begin_drain(&"n3".into());
        sim.run_for(25_000);
        assert!(!is_audited(sim));
        sim.run_for(10_000);
        assert!(is_audited(sim));
    });
}
