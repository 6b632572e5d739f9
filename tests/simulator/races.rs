//! Races that are staged, so that they run in every build however few the seeds.

use std::cell::RefCell;

use static_pod_operator::api::{FallbackPolicy, MaxUnavailable, NodeName, NodeSelector, Phase};

use crate::edits::{improve_content, write_config};
use crate::journal::Journal;
use crate::kubelet::{Firewall, LONGEST_WARM_UP};
use crate::operand::Behaviour;
use crate::operator::Operator;
use crate::scenario::furnish;
use crate::settling::settle;
use crate::simulation::Simulation;
use crate::watches::Watch;

/// Prints the trace if the test fails.
struct Witness(Journal);

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(lines) = self.0.lines.take().filter(|_| std::thread::panicking()) {
            println!("{}", lines.into_inner().join("\n"));
        }
    }
}

/// Plays `race` on three settled nodes. It must keep the invariants, bring `event` about, and converge.
pub fn play(sets: &[&str], event: &str, race: impl FnOnce(&mut Simulation)) {
    play_on(3, sets, event, race);
}

fn play_on(nodes: usize, sets: &[&str], event: &str, race: impl FnOnce(&mut Simulation)) {
    perform(event, |sim| {
        furnish(sim, nodes, sets);
        sim.run_for(15_000);
        // The first install brings events of its own.
        sim.cluster.journal.tally.take();
        race(sim);
    });
}

/// As [`play`], on an empty cluster.
pub fn perform(event: &str, story: impl FnOnce(&mut Simulation)) {
    let witness = Witness(Journal { lines: Some(RefCell::default()), ..Journal::default() });
    let mut sim = Simulation::new(0, &witness.0);
    story(&mut sim);
    settle(&mut sim);
    assert!(witness.0.tally.borrow().contains_key(event), "never happened: {event}");
}

/// Starts a rollout, and returns the first node to enter `phase` and one of its peers.
fn roll_until(sim: &mut Simulation, phase: Phase) -> (NodeName, NodeName) {
    improve_content(sim);
    let node = sim.await_phase(30_000, phase).unwrap();
    let peer = sim.nodes.keys().find(|peer| **peer != node).unwrap().clone();
    (node, peer)
}

pub fn cut_power(sim: &mut Simulation, node: &NodeName, millis: i64) {
    sim.nodes.get_mut(node).unwrap().cut_power(&mut sim.cluster, millis);
}

fn delete_guard(sim: &mut Simulation, node: &NodeName) {
    let pods = &mut sim.cluster.api.pods;
    let guard = pods.all().find(|pod| pod.node == *node && pod.name.contains("guard")).unwrap().name.clone();
    pods.remove(&guard);
}

#[test]
fn a_peer_that_has_just_died_blocks_the_swap_through_other_setbacks() {
    play(&["web"], "peers silent", |sim| {
        let (node, peer) = roll_until(sim, Phase::Committing);
        cut_power(sim, &peer, 60_000);
        sim.await_phase(10_000, Phase::Waiting).unwrap();
        sim.nodes.get_mut(&node).unwrap().full_until = sim.cluster.now() + 4000;
        sim.run_for(35_000);
    });
}

/// The peer dies as a swap begins, and is back before its Node is marked not Ready, so its pods still look Ready.
/// It boots as soon as a second swap is decided, or else after 20 s.
fn reboot_a_peer(sim: &mut Simulation, warm_up: i64) {
    let (node, _) = roll_until(sim, Phase::Committing);
    let peer = sim.nodes.keys().rfind(|peer| **peer != node).unwrap().clone();
    cut_power(sim, &peer, 60_000);
    sim.await_phase(10_000, Phase::Waiting).unwrap();
    sim.await_phase(20_000, Phase::Committing);
    let peer = sim.nodes.get_mut(&peer).unwrap();
    (peer.off_until, peer.warm_up) = (sim.cluster.now(), warm_up);
    sim.run_for(60_000);
}

fn drop_guards(sim: &mut Simulation) {
    sim.cluster.api.edit_spec("web", |spec| spec.guard.enabled = false);
    sim.run_for(5000);
}

#[test]
fn one_renewal_of_its_lease_does_not_vouch_for_a_rebooted_peer() {
    play(&["web"], "leases read", |sim| {
        drop_guards(sim);
        sim.nodes.values_mut().for_each(|node| node.firewall = Some(Firewall::Everything));
        reboot_a_peer(sim, LONGEST_WARM_UP);
    });
}

#[test]
fn a_rebooted_peer_that_is_in_reach_is_called_again() {
    play(&["web"], "leases read", |sim| {
        drop_guards(sim);
        reboot_a_peer(sim, 30_000);
    });
}

/// Nodes can then call only each other's kubelets.
fn probe_on_loopback(sim: &mut Simulation) {
    sim.cluster.api.edit_spec("web", |spec| {
        spec.template["spec"]["containers"][0]["readinessProbe"]["tcpSocket"]["host"] = "127.0.0.1".into();
    });
    sim.run_for(150_000);
}

#[test]
fn a_rebooted_peer_does_not_count_by_its_kubelets_answer_and_its_old_guard() {
    play(&["web"], "leases read", |sim| {
        probe_on_loopback(sim);
        reboot_a_peer(sim, 30_000);
    });
}

#[test]
fn nor_does_one_whose_kubelet_answers_before_it_has_reached_the_api() {
    play(&["web"], "leases read", |sim| {
        probe_on_loopback(sim);
        cut_power(sim, &"n3".into(), 16_000);
        let now = sim.cluster.now();
        let peer = sim.nodes.get_mut(&"n3".into()).unwrap();
        (peer.warm_up, peer.cut_off_until) = (30_000, now + 40_000);
        sim.run_for(17_000);
        improve_content(sim);
        assert_eq!(sim.await_phase(20_000, Phase::Committing), None);
    });
}

#[test]
fn a_peer_that_is_still_in_doubt_cannot_answer_for_one_that_dies() {
    play_on(5, &["web"], "leases read", |sim| {
        probe_on_loopback(sim);
        sim.cluster.api.edit_spec("web", |spec| {
            (spec.rollout.max_unavailable, spec.rollout.max_updated) = (MaxUnavailable::Nodes(2), Some(1));
        });
        let (node, _) = roll_until(sim, Phase::Committing);
        let peers: Vec<NodeName> = sim.nodes.keys().filter(|peer| **peer != node).cloned().collect();
        cut_power(sim, &peers[0], 60_000);
        cut_power(sim, &peers[1], 4000);
        sim.await_phase(10_000, Phase::Waiting).unwrap();
        sim.await_phase(35_000, Phase::Committing).unwrap();
        cut_power(sim, &peers[2], 60_000);
        let doubted = sim.nodes.get_mut(&peers[0]).unwrap();
        (doubted.off_until, doubted.warm_up) = (sim.cluster.now(), 30_000);
        sim.run_for(60_000);
    });
}

#[test]
fn a_drained_peer_that_the_cache_has_not_seen_cannot_answer_for_one_that_dies() {
    play_on(4, &["web"], "direct read contradicts the cache", |sim| {
        sim.cluster.api.edit_spec("web", |spec| {
            (spec.rollout.max_unavailable, spec.rollout.max_updated) = (MaxUnavailable::Nodes(2), Some(1));
        });
        let (node, _) = roll_until(sim, Phase::Claimed);
        let peers: Vec<NodeName> = sim.nodes.keys().filter(|peer| **peer != node).cloned().collect();
        for watch in [Watch::Nodes, Watch::Pods] {
            sim.operators[0].frozen_until[watch as usize] = sim.cluster.now() + 5000;
        }
        cut_power(sim, &peers[0], 60_000);
        sim.begin_drain(&peers[1]);
        sim.run_for(30_000);
    });
}

#[test]
fn a_cordoned_node_keeps_its_guard_through_a_reboot() {
    play(&["web"], "boot", |sim| {
        let node = sim.nodes.keys().next().unwrap().clone();
        sim.cluster.api.nodes.edit(node.as_str(), |node| node.cordoned = true);
        cut_power(sim, &node, 4000);
        sim.run_for(60_000);
        assert!(sim.cluster.api.pods.all().any(|pod| pod.node == node && pod.name.contains("guard") && pod.ready));
        sim.cluster.api.nodes.edit(node.as_str(), |node| node.cordoned = false);
    });
}

#[test]
fn firewalled_peers_count_by_their_leases() {
    for firewall in [Firewall::PodPorts, Firewall::Everything] {
        play(&["web"], "healthy pod replaced behind a firewall", |sim| {
            sim.nodes.values_mut().for_each(|node| node.firewall = Some(firewall));
            let (_, peer) = roll_until(sim, Phase::Committing);
            cut_power(sim, &peer, 60_000);
            sim.run_for(35_000);
        });
    }
}

#[test]
fn a_drain_that_wins_the_race_holds_the_rollout() {
    play(&["web"], "rollout refused by the budget", |sim| {
        let (_, peer) = roll_until(sim, Phase::Claimed);
        sim.begin_drain(&peer);
        sim.run_for(20_000);
    });
}

#[test]
fn a_rollout_that_wins_the_race_holds_the_drain() {
    play(&["web"], "drain refused by the budget", |sim| {
        let (_, peer) = roll_until(sim, Phase::Committing);
        sim.begin_drain(&peer);
        sim.run_for(20_000);
    });
}

#[test]
fn a_drain_that_the_cache_has_not_seen_holds_the_rollout() {
    play(&["web"], "direct read contradicts the cache", |sim| {
        let (node, peer) = roll_until(sim, Phase::Claimed);
        for watch in [Watch::Nodes, Watch::Pods] {
            sim.operators[0].frozen_until[watch as usize] = sim.cluster.now() + 20_000;
        }
        sim.begin_drain(&peer);
        // A guard that is gone cannot be refused its eviction.
        delete_guard(sim, &node);
        sim.run_for(30_000);
    });
}

/// The installer never gets to see the spec here, and Degraded must not wait for it.
#[test]
fn a_plan_that_a_direct_read_keeps_contradicting_degrades_the_set() {
    play(&["web"], "direct read contradicts the cache", |sim| {
        sim.operators[0].frozen_until[Watch::Nodes as usize] = sim.cluster.now() + 200_000;
        sim.cluster.api.nodes.edit("n1", |node| drop(node.labels.insert("zone".into(), "a".into())));
        sim.cluster.api.edit_spec("web", |spec| spec.node_selector = "zone=a".parse().unwrap());
        let reason = |sim: &Simulation, kind: &str| {
            sim.cluster.api.sets.get("web").unwrap().status().condition(kind).unwrap().reason.clone()
        };
        sim.run_for(15_000);
        assert_eq!(reason(sim, "NodeControllerDegraded"), "AsExpected");
        sim.run_for(15_000);
        assert_eq!(reason(sim, "NodeControllerDegraded"), "Unconfirmed");
        sim.run_for(125_000);
        assert_eq!(reason(sim, "Degraded"), "NodeController_Unconfirmed");
        sim.run_for(60_000);
        assert_eq!(reason(sim, "Degraded"), "AsExpected");
        sim.cluster.api.edit_spec("web", |spec| spec.node_selector = NodeSelector::default());
    });
}

#[test]
fn two_sets_of_a_group_that_change_together_take_turns() {
    play(&["web", "db"], "swap in a group", |sim| {
        for set in ["web", "db"] {
            write_config(&mut sim.cluster.api, set, &Behaviour::Good.text(1));
        }
    });
}

#[test]
fn so_do_the_control_planes_sets_with_no_group() {
    let sets = ["etcd", "kube-apiserver", "kube-scheduler"];
    play(&sets, "swap in a group", |sim| {
        for set in sets {
            sim.cluster.api.edit_spec(set, |spec| spec.rollout.group = None);
            write_config(&mut sim.cluster.api, set, &Behaviour::Good.text(1));
        }
    });
}

#[test]
fn a_claim_outlasts_a_spec_edit_and_the_selector() {
    play(&["web"], "NodeRemoved", |sim| {
        let (node, _) = roll_until(sim, Phase::Committing);
        sim.await_rename(10_000, &node);
        sim.cluster.api.nodes.edit(node.as_str(), |node| node.labels.clear());
        improve_content(sim);
        sim.run_for(20_000);
        sim.cluster.api.nodes.edit(node.as_str(), |node| node.labels = crate::simulation::member_labels());
    });
}

#[test]
fn a_kubelet_that_boots_into_a_bad_revision_without_the_api_is_rescued() {
    play(&["web"], "kubelet rescued", |sim| {
        write_config(&mut sim.cluster.api, "web", &Behaviour::CrashLoops.text(1));
        let node = sim.await_phase(10_000, Phase::Committing).unwrap();
        sim.await_rename(10_000, &node);
        cut_power(sim, &node, 1000);
        sim.nodes.get_mut(&node).unwrap().cut_off_until = sim.cluster.now() + 60_000;
        sim.run_for(55_000);
        assert!(sim.nodes[&node].machine.is_serving("web"));
        sim.run_for(20_000);
    });
}

#[test]
fn a_leader_that_has_not_seen_the_guard_does_not_skip_its_eviction() {
    play(&["web"], "direct read contradicts the cache", |sim| {
        let node = NodeName::from("n1");
        sim.cluster.checks.has_two_leaders = true;
        sim.operators.push(Operator::new("B", sim.cluster.now()));
        sim.cluster.api.edit_spec("web", |spec| spec.rollout.skip_nodes = vec!["n2".into(), "n3".into()]);
        sim.cluster.api.nodes.edit("n1", |node| node.cordoned = true);
        delete_guard(sim, &node);
        sim.run_for(2000);
        sim.operators[1].frozen_until[Watch::Pods as usize] = sim.cluster.now() + 40_000;
        let lagging = sim.operators.pop().unwrap();
        sim.end_drain(&node);
        sim.run_for(3000);
        roll_until(sim, Phase::Claimed);
        sim.operators = vec![lagging];
        sim.run_for(20_000);
    });
}

#[test]
fn a_one_way_revision_that_fails_halts_and_stays() {
    play(&["web"], "left in place", |sim| {
        sim.cluster
            .api
            .edit_spec("web", |spec| (spec.fallback.policy, spec.rollout.paused) = (FallbackPolicy::Never, true));
        sim.run_for(1000);
        write_config(&mut sim.cluster.api, "web", &Behaviour::CrashLoops.text(1));
        sim.run_for(2000);
        sim.cluster
            .api
            .edit_spec("web", |spec| (spec.fallback.policy, spec.rollout.paused) = (FallbackPolicy::Automatic, false));
        sim.run_for(40_000);
    });
}

#[test]
fn a_node_that_is_replaced_in_mid_swap_comes_back_blank() {
    play(&["web"], "NodeRemoved", |sim| {
        let (node, _) = roll_until(sim, Phase::Committing);
        sim.delete_node(&node);
        sim.add_node(&node);
    });
}

#[test]
fn a_lagging_view_of_the_set_writes_and_deletes_nothing() {
    play(&["web"], "status conflict", |sim| {
        sim.cluster.checks.has_two_leaders = true;
        sim.operators.push(Operator::new("B", sim.cluster.now()));
        sim.run_for(1000);
        sim.operators[1].frozen_until[Watch::Sets as usize] = sim.cluster.now() + 40_000;
        improve_content(sim);
        sim.run_for(38_000);
        assert!(latest(sim) == 2 && is_rolled_out(sim), "the lagging leader has held the rollout up");
    });
}

fn is_rolled_out(sim: &Simulation) -> bool {
    sim.cluster
        .api
        .sets
        .all()
        .all(|set| set.status().progress.stable_revision == set.status().publication.latest_available_revision)
}

fn latest(sim: &Simulation) -> i32 {
    sim.cluster.api.sets.get("web").unwrap().status().publication.latest_available_revision.unwrap().0
}

#[test]
fn edits_that_follow_each_other_within_a_second_make_one_revision() {
    play(&["web"], "RevisionCreated", |sim| {
        let edits: [fn(&mut Simulation); 4] = [
            |sim| write_config(&mut sim.cluster.api, "web", &Behaviour::Good.text(7)),
            |sim| sim.cluster.api.edit_spec("web", |spec| spec.force_redeployment_reason.push('!')),
            |sim| write_config(&mut sim.cluster.api, "web", &Behaviour::Good.text(8)),
            |sim| write_config(&mut sim.cluster.api, "web", &Behaviour::Good.text(7)),
        ];
        for edit in edits {
            edit(sim);
            sim.run_for(990);
            let set = sim.cluster.api.sets.get("web").unwrap();
            let said = set.status().condition("Progressing").unwrap();
            assert!(said.is_true() && said.observed_generation == set.metadata.generation && latest(sim) == 1);
        }
        sim.run_for(60_000);
        assert_eq!(latest(sim), 2);
    });
}

#[test]
fn an_input_that_never_rests_is_rolled_out_all_the_same() {
    play(&["web"], "RevisionCreated", |sim| {
        for edit in 100..124 {
            write_config(&mut sim.cluster.api, "web", &Behaviour::Good.text(edit));
            sim.run_for(500);
        }
        assert_eq!(latest(sim), 2);
    });
}
