//! Adoption and drift, staged so that each case runs in every build.

use std::rc::Rc;

use serde_json::json;
use static_pod_operator::api::{Adoption, Condition, DriftPolicy, NodeName, NodeStatus, StaticPodSetSpec};

use crate::edits::improve_content;
use crate::faults::node_name;
use crate::meddling::{DEEDS, Deed, is_all_reported, meddle, mount_host_files, preinstall, undo};
use crate::operand::{Behaviour, argument};
use crate::races::{perform, play};
use crate::scenario::furnish;
use crate::simulation::Simulation;

const SET: &str = "web";
/// Far longer than anything here takes.
const PATIENCE: i64 = 120_000;

fn edit(sim: &mut Simulation, change: impl FnOnce(&mut StaticPodSetSpec)) {
    sim.cluster.api.edit_spec(SET, change);
}

fn entries<'a>(sim: &'a Simulation) -> impl Iterator<Item = &'a NodeStatus> {
    sim.cluster.api.sets.get(SET).unwrap().status().members()
}

fn is_degraded(sim: &Simulation) -> bool {
    sim.cluster.api.sets.get(SET).unwrap().status().condition("Degraded").is_some_and(Condition::is_true)
}

fn manifests(sim: &Simulation) -> Vec<Option<Rc<[u8]>>> {
    sim.nodes.values().map(|node| Some(node.machine.manifests.get(SET)?.bytes.clone())).collect()
}

fn has_happened(sim: &Simulation, event: &str) -> bool {
    sim.cluster.journal.tally.borrow().contains_key(event)
}

fn wait_for(sim: &mut Simulation, what: &str, holds: impl Fn(&Simulation) -> bool) {
    sim.run_until(PATIENCE, &holds);
    assert!(holds(sim), "waited in vain for {what}");
}

/// Plays `story` from the moment that a set meets three nodes which run its pod, or one with `argument`.
fn adopt(adoption: Adoption, argument: Option<&str>, event: &str, story: impl FnOnce(&mut Simulation)) {
    perform(event, |sim| {
        furnish(sim, 3, &[SET]);
        edit(sim, mount_host_files);
        edit(sim, |spec| spec.adoption = adoption);
        for (number, extension) in [(1, "yaml"), (2, "yml"), (3, "yaml")] {
            preinstall(sim, SET, &node_name(number), extension, argument.map(Into::into));
        }
        story(sim);
    });
}

fn await_adoption(sim: &mut Simulation) {
    wait_for(sim, "adoption", |sim| entries(sim).filter(|entry| entry.installation.adopted).count() == 3);
}

#[test]
fn equal_manifests_are_taken_over_untouched() {
    for adoption in [Adoption::IfIdentical, Adoption::Replace] {
        adopt(adoption, None, "equal manifest adopted", |sim| {
            let before = manifests(sim);
            await_adoption(sim);
            sim.run_for(20_000);
            assert!(manifests(sim) == before && !is_degraded(sim));
        });
    }
}

#[test]
fn different_manifests_wait_for_replace_even_under_repair() {
    adopt(Adoption::IfIdentical, Some("theirs"), "different manifest replaced", |sim| {
        let before = manifests(sim);
        edit(sim, |spec| spec.drift = DriftPolicy::Repair);
        wait_for(sim, "the report", |sim| is_all_reported(sim).is_ok());
        sim.run_for(20_000);
        assert!(manifests(sim) == before);
    });
}

#[test]
fn replacing_a_different_manifest_spends_the_budget() {
    adopt(Adoption::Replace, Some("theirs"), "healthy pod replaced", |sim| {
        let before = manifests(sim);
        sim.nodes.get_mut(&node_name(3)).unwrap().cut_power(&mut sim.cluster, 60_000);
        sim.run_for(50_000);
        assert!(manifests(sim) == before);
    });
}

#[test]
fn a_bad_first_revision_falls_back_to_the_adopted_manifest() {
    for (adoption, theirs) in [(Adoption::IfIdentical, None), (Adoption::Replace, Some("theirs"))] {
        adopt(adoption, theirs, "fell back", |sim| {
            let before = manifests(sim);
            if theirs.is_none() {
                await_adoption(sim);
            }
            edit(sim, |spec| *argument(spec) = json!(Behaviour::CrashLoops.text(1)));
            wait_for(sim, "the fallback", |sim| has_happened(sim, "fell back to the adopted manifest"));
            assert!(manifests(sim) == before);
        });
    }
}

#[test]
fn a_rollout_does_not_replace_an_adopted_manifest_that_was_moved_away() {
    adopt(Adoption::Replace, None, "NodeSetBack", |sim| {
        await_adoption(sim);
        meddle(sim, SET, &node_name(1), Deed::DeleteManifest);
        edit(sim, |spec| *argument(spec) = json!(Behaviour::Good.text(1)));
        sim.run_for(30_000);
        assert!(manifests(sim)[0].is_none());
    });
}

/// Plays `story` after each deed has been done on a settled node and reported, with guards and without.
fn after_each_deed(event: &str, story: impl Fn(&mut Simulation, &NodeName, Deed)) {
    for (deed, is_guarded) in DEEDS.into_iter().flat_map(|deed| [(deed, true), (deed, false)]) {
        play(&[SET], event, |sim| {
            let node = node_name(2);
            edit(sim, |spec| spec.guard.enabled = is_guarded);
            sim.run_for(3000);
            meddle(sim, SET, &node, deed);
            wait_for(sim, "the report", |sim| is_degraded(sim) && is_all_reported(sim).is_ok());
            story(sim, &node, deed);
        });
    }
}

fn has_drifted(sim: &Simulation, node: &NodeName) -> bool {
    sim.nodes[node].machine.drift(SET).next().is_some()
}

fn await_end_of_report(sim: &mut Simulation) {
    wait_for(sim, "the report's end", |sim| !is_degraded(sim) && entries(sim).all(|e| e.guarding.drift.is_none()));
}

#[test]
fn drift_is_left_alone_and_reported_until_it_is_undone() {
    after_each_deed("DriftEnded", |sim, node, deed| {
        sim.run_for(20_000);
        assert!(has_drifted(sim, node) && is_degraded(sim), "{deed:?}");
        undo(sim, node, |_| true);
        await_end_of_report(sim);
    });
}

#[test]
fn repair_restarts_the_pod_from_the_right_files_but_leaves_a_stray_manifest() {
    after_each_deed("DriftFound", |sim, node, deed| {
        let before = manifests(sim);
        edit(sim, |spec| spec.drift = DriftPolicy::Repair);
        if deed == Deed::CopyManifest {
            sim.run_for(20_000);
            return assert!(has_drifted(sim, node) && is_degraded(sim));
        }
        wait_for(sim, "the restart", |sim| manifests(sim)[1] != before[1]);
        await_end_of_report(sim);
        let after = manifests(sim);
        assert!(!has_drifted(sim, node) && (&after[0], &after[2]) == (&before[0], &before[2]), "{deed:?}");
    });
}

#[test]
fn a_repair_that_has_begun_is_finished_under_report_although_its_stage_was_lost() {
    play(&[SET], "healthy pod replaced", |sim| {
        let node = node_name(2);
        let args =
            |sim: &Simulation| sim.nodes[&node].machine.manifests[SET].pod["spec"]["containers"][0]["args"].clone();
        let before = args(sim);
        meddle(sim, SET, &node, Deed::EditManifest(Behaviour::Good));
        wait_for(sim, "the report", is_degraded);
        assert_ne!(args(sim), before);
        edit(sim, |spec| spec.drift = DriftPolicy::Repair);
        wait_for(sim, "the takeover", |sim| sim.nodes[&node].machine.state(SET).record.adopted_edit().is_some());
        edit(sim, |spec| spec.drift = DriftPolicy::Report);
        let stage = sim.cluster.api.pods.all().find(|pod| pod.name.starts_with("web-stage-")).unwrap().name.clone();
        sim.cluster.api.pods.remove(&stage);
        sim.cluster.checks.lost_pods.insert(stage);
        wait_for(sim, "the repair", |sim| sim.nodes[&node].machine.manifests.contains_key(SET) && args(sim) == before);
        await_end_of_report(sim);
    });
}

#[test]
fn a_repair_waits_for_the_budget() {
    for deed in [Deed::EditManifest(Behaviour::Good), Deed::EditFile] {
        play(&[SET], "healthy pod replaced", |sim| {
            meddle(sim, SET, &node_name(1), deed);
            sim.run_for(10_000);
            let before = manifests(sim);
            sim.nodes.get_mut(&node_name(3)).unwrap().cut_power(&mut sim.cluster, 60_000);
            edit(sim, |spec| spec.drift = DriftPolicy::Repair);
            sim.run_for(50_000);
            assert!(manifests(sim) == before, "{deed:?}");
        });
    }
}

#[test]
fn a_rollout_stops_at_an_edit_and_at_a_stray_manifest() {
    for deed in [Deed::EditManifest(Behaviour::Good), Deed::CopyManifest] {
        play(&[SET], "NodeSetBack", |sim| {
            meddle(sim, SET, &node_name(1), deed);
            let before = manifests(sim);
            improve_content(sim);
            sim.run_for(40_000);
            assert!(manifests(sim)[0] == before[0], "{deed:?}");
        });
    }
}
