//! Each of a team's controls, staged. `controls.rs` holds every run to their promises; these show that they bite.

use serde_json::{Value, json};
use static_pod_operator::api::{
    CheckOutcome, FailureOutcome, FallbackPolicy, Installation, ManagementState, Moment, NodeName, Phase, Revision,
    StaticPodSetStatus,
};

use crate::edits::write_config;
use crate::jobs::template;
use crate::operand::Behaviour;
use crate::operator::Operator;
use crate::races::{cut_power, perform, play};
use crate::scenario::furnish;
use crate::simulation::Simulation;

const MINUTE: i64 = 60_000;

fn control(sim: &mut Simulation, set: &str, fields: &Value) {
    sim.cluster.api.edit_spec(set, |spec| {
        let mut rollout = json!(spec.rollout);
        json_patch::merge(&mut rollout, fields);
        spec.rollout = serde_json::from_value(rollout).unwrap();
    });
}

fn publish(sim: &mut Simulation, set: &str, edition: u32) {
    write_config(&mut sim.cluster.api, set, &Behaviour::Good.text(edition));
}

fn status<'a>(sim: &'a Simulation, set: &str) -> &'a StaticPodSetStatus {
    sim.cluster.api.sets.get(set).unwrap().status()
}

fn node(sim: &Simulation, index: usize) -> NodeName {
    sim.nodes.keys().nth(index).unwrap().clone()
}

fn installation<'a>(sim: &'a Simulation, index: usize) -> &'a Installation {
    &status(sim, "web").node_statuses[index].installation
}

/// The revision on each node, once the manifests are seen to be what the status says.
fn running(sim: &Simulation, set: &str) -> Vec<i32> {
    let of = |entry: &static_pod_operator::api::NodeStatus| {
        assert_eq!(sim.nodes[&entry.node_name].machine.manifests[set].hash, entry.installation.current_hash);
        entry.installation.current_revision.unwrap().0
    };
    status(sim, set).members().map(of).collect()
}

fn reason<'a>(sim: &'a Simulation, set: &str, kind: &str) -> &'a str {
    &status(sim, set).condition(kind).unwrap().reason
}

fn count(sim: &Simulation, event: &str) -> u64 {
    sim.cluster.journal.tally.borrow().get(event).copied().unwrap_or(0)
}

fn crash(sim: &mut Simulation) {
    sim.operators = vec![Operator::new("B", sim.cluster.now() + 2000)];
}

/// Runs with a leader that crashes after one request in twelve.
fn stumble(sim: &mut Simulation, millis: i64) {
    sim.cluster.weather.crashes = 80;
    sim.run_for(millis);
    sim.cluster.weather.crashes = 0;
    sim.run_for(10_000);
}

#[test]
fn a_canary_holds_through_crashes_and_a_promotion_is_for_one_revision() {
    play(&["web"], "operator crash", |sim| {
        control(sim, "web", &json!({"canary": [node(sim, 2)]}));
        publish(sim, "web", 1);
        stumble(sim, 3 * MINUTE);
        assert_eq!((running(sim, "web"), reason(sim, "web", "Ready")), (vec![1, 1, 2], "AwaitingPromotion"));
        control(sim, "web", &json!({"promotedRevision": 2}));
        stumble(sim, 3 * MINUTE);
        assert_eq!(running(sim, "web"), [2, 2, 2]);
        publish(sim, "web", 2);
        sim.run_for(MINUTE);
        assert_eq!(running(sim, "web"), [2, 2, 3]);
        // Going back changes only the canary, so it needs no promotion.
        publish(sim, "web", 1);
        sim.run_for(MINUTE);
        assert_eq!((running(sim, "web"), count(sim, "healthy pod replaced")), (vec![4, 4, 4], 5));
    });
}

/// Starts a rollout at `from`, under a daily window at 02:30 in Berlin. It must begin at `opens`.
fn waits_for_berlin(from: &str, opens: &str) {
    let [from, opens] = [from, opens].map(|time| time.parse::<Moment>().unwrap());
    perform("healthy pod replaced", |sim| {
        sim.cluster.journal.now.set(from.0);
        furnish(sim, 3, &["web"]);
        control(sim, "web", &json!({"windows": [{"start": "02:30", "duration": "10m", "timeZone": "Europe/Berlin"}]}));
        sim.run_for(15_000);
        assert_eq!(running(sim, "web"), [1, 1, 1], "a first install waits for no window");
        publish(sim, "web", 1);
        sim.run_for(MINUTE);
        assert_eq!(
            (status(sim, "web").progress.next_window, reason(sim, "web", "Progressing")),
            (Some(opens), "AwaitingWindow")
        );
        let quiet = sim.cluster.last_effect;
        crash(sim);
        sim.run_for(opens.0 - 1000 - sim.cluster.now());
        assert_eq!((running(sim, "web"), sim.cluster.last_effect), (vec![1, 1, 1], quiet));
        sim.run_for(2 * MINUTE);
        assert_eq!((running(sim, "web"), status(sim, "web").progress.next_window), (vec![2, 2, 2], None));
    });
}

#[test]
fn a_window_opens_across_a_crash_and_each_change_of_the_clocks() {
    // The clocks go from 02:00 to 03:00 at 01:00 UTC, so that night's window is at 03:30.
    waits_for_berlin("2027-03-28T00:20:00Z", "2027-03-28T01:30:00Z");
    waits_for_berlin("2027-03-29T00:10:00Z", "2027-03-29T00:30:00Z");
    // They go back at 01:00 UTC, and the second 02:30 opens nothing.
    waits_for_berlin("2027-10-31T00:10:00Z", "2027-10-31T00:30:00Z");
    perform("NodeUpdated", |sim| {
        sim.cluster.journal.now.set("2027-10-31T00:50:00Z".parse::<Moment>().unwrap().0);
        furnish(sim, 3, &["web"]);
        control(sim, "web", &json!({"windows": [{"start": "02:30", "duration": "10m", "timeZone": "Europe/Berlin"}]}));
        sim.run_for(15_000);
        publish(sim, "web", 1);
        sim.run_for(55 * MINUTE);
        assert_eq!(status(sim, "web").progress.next_window, "2027-11-01T01:30:00Z".parse().ok());
        assert_eq!(running(sim, "web"), [1, 1, 1]);
    });
}

#[test]
fn a_closed_window_holds_neither_a_repair_nor_a_fallback_nor_the_group() {
    play(&["db", "web"], "fell back", |sim| {
        let closed = json!({"windows": [{"start": "20:00", "duration": "1h"}]});
        control(sim, "db", &closed);
        publish(sim, "db", 1);
        publish(sim, "web", 1);
        sim.run_for(2 * MINUTE);
        assert_eq!((running(sim, "db"), running(sim, "web")), (vec![1, 1, 1], vec![2, 2, 2]));

        write_config(&mut sim.cluster.api, "web", &Behaviour::NeverHealthy.text(0));
        let swapping = sim.await_phase(MINUTE, Phase::Committing).unwrap();
        sim.await_rename(MINUTE, &swapping);
        control(sim, "web", &closed);
        sim.run_for(2 * MINUTE);
        assert_eq!((running(sim, "web"), reason(sim, "web", "Stalled")), (vec![2, 2, 2], "RevisionFailed"));

        control(sim, "db", &json!({"paused": true}));
        publish(sim, "web", 2);
        let sick = node(sim, 2);
        sim.nodes.get_mut(&sick).unwrap().sick_until = sim.cluster.now() + 20_000;
        sim.run_until(MINUTE, |sim| {
            sim.nodes[&sick].machine.manifests["web"].hash != installation(sim, 2).current_hash
        });
        sim.nodes.get_mut(&sick).unwrap().sick_until = 0;
        sim.run_for(MINUTE);
        assert_eq!(running(sim, "web"), [2, 2, 4]);
        control(sim, "web", &json!({"immediateRevision": 4}));
        sim.run_for(MINUTE);
        assert_eq!(running(sim, "web"), [4, 4, 4]);
    });
}

#[test]
fn a_set_waits_for_another_that_changes_in_the_same_instant() {
    play(&["api", "plugin"], "operator crash", |sim| {
        // In a group, the name alone would put it first.
        control(sim, "api", &json!({"after": ["plugin"]}));
        control(sim, "plugin", &json!({"paused": true}));
        sim.run_for(5000);
        publish(sim, "api", 1);
        publish(sim, "plugin", 1);
        stumble(sim, MINUTE);
        assert_eq!((running(sim, "api"), reason(sim, "api", "Ready")), (vec![1, 1, 1], "AwaitingSets"));
        control(sim, "plugin", &json!({"paused": false}));
        sim.cluster.weather.crashes = 40;
        sim.run_until(10 * MINUTE, |sim| status(sim, "api").members().any(|entry| entry.installation.is_claimed()));
        assert_eq!(running(sim, "plugin"), [2, 2, 2]);
    });
}

#[test]
fn each_check_runs_once_for_each_node_whatever_crashes() {
    play(&["web"], "operator crash", |sim| {
        control(sim, "web", &json!({"checks": {"before": template("pass"), "after": template("pass")}}));
        publish(sim, "web", 1);
        sim.cluster.weather.lost_replies = 80;
        stumble(sim, 8 * MINUTE);
        assert_eq!((running(sim, "web"), count(sim, "Job complete")), (vec![2, 2, 2], 6));
        // Each is made only when the one before it has ended.
        let mut made: Vec<&str> = Vec::new();
        for change in
            sim.cluster.api.jobs.log.iter().filter(|it| it.object.as_ref().is_some_and(|job| job.ending.is_none()))
        {
            made.push(change.name.split('-').nth(1).unwrap());
        }
        assert_eq!(made, ["before", "after"].repeat(3));
    });
}

#[test]
fn a_failing_before_check_holds_every_node_until_it_passes() {
    for manner in ["fail", "hang"] {
        play(&["web"], "CheckFailed", |sim| {
            control(sim, "web", &json!({"checks": {"before": template(manner)}}));
            publish(sim, "web", 1);
            sim.run_for(3 * MINUTE);
            assert_eq!(
                (running(sim, "web"), reason(sim, "web", "Degraded")),
                (vec![1, 1, 1], "NodeInstaller_CheckFailed")
            );
            assert!(installation(sim, 0).before_check.as_ref().unwrap().count > 1);
            control(sim, "web", &json!({"checks": {"before": template("pass")}}));
            sim.run_for(4 * MINUTE);
            assert_eq!(running(sim, "web"), [2, 2, 2]);
        });
    }
}

#[test]
fn a_failed_after_check_halts_and_puts_the_node_back_whatever_crashes() {
    play(&["web"], "fell back", |sim| {
        control(sim, "web", &json!({"checks": {"after": template("fail")}}));
        publish(sim, "web", 1);
        sim.run_until(MINUTE, |sim| count(sim, "CheckFailed") > 0);
        cut_power(sim, &node(sim, 0), 5000);
        stumble(sim, 4 * MINUTE);
        assert_eq!((running(sim, "web"), status(sim, "web").is_halted()), (vec![1, 1, 1], true));
        assert_eq!((count(sim, "Job failed"), count(sim, "healthy pod replaced")), (1, 1));
        let failed = installation(sim, 0);
        assert_eq!(
            (failed.last_failed_revision, failed.last_failed_reason),
            (Some(Revision(2)), Some(FailureOutcome::FellBack))
        );
        assert!(failed.last_failed_message.as_ref().unwrap().contains("its after check"));
    });
}

#[test]
fn a_healthy_pod_is_put_back_only_when_the_budget_can_spare_it() {
    play(&["web"], "fell back", |sim| {
        control(sim, "web", &json!({"checks": {"after": template("hang")}}));
        publish(sim, "web", 1);
        sim.run_until(MINUTE, |sim| installation(sim, 0).after_check.is_some());
        let peer = node(sim, 2);
        sim.nodes.get_mut(&peer).unwrap().sick_until = i64::MAX;
        sim.run_for(2 * MINUTE);
        assert_eq!(
            installation(sim, 0).after_check.as_ref().map(|run| (run.outcome, run.undoing)),
            Some((CheckOutcome::Failed, false))
        );
        assert_eq!((status(sim, "web").is_halted(), count(sim, "manifest restored")), (true, 0));
        sim.nodes.get_mut(&peer).unwrap().sick_until = 0;
        sim.run_for(MINUTE);
        assert_eq!(running(sim, "web"), [1, 1, 1]);
    });
}

#[test]
fn a_peer_that_has_just_died_keeps_a_healthy_pod_from_being_put_back() {
    play(&["web"], "peers silent", |sim| {
        control(sim, "web", &json!({"checks": {"after": template("fail")}}));
        publish(sim, "web", 1);
        sim.run_until(MINUTE, |sim| installation(sim, 0).after_check.is_some());
        cut_power(sim, &node(sim, 2), 2 * MINUTE);
        sim.run_for(2 * MINUTE - 1000);
        assert_eq!((status(sim, "web").is_halted(), count(sim, "manifest restored")), (true, 0));
        sim.run_for(4 * MINUTE);
        assert_eq!(running(sim, "web"), [1, 1, 1]);
    });
}

#[test]
fn a_broken_pod_does_not_wait_for_a_canary_that_waits_for_it() {
    play(&["web"], "NodeUpdated", |sim| {
        let sick = node(sim, 0);
        sim.nodes.get_mut(&sick).unwrap().sick_until = i64::MAX;
        sim.run_for(20_000);
        control(sim, "web", &json!({"canary": [node(sim, 2)]}));
        publish(sim, "web", 1);
        sim.run_until(MINUTE, |sim| {
            sim.nodes[&sick].machine.manifests["web"].hash != installation(sim, 0).current_hash
        });
        sim.nodes.get_mut(&sick).unwrap().sick_until = 0;
        sim.run_for(MINUTE);
        assert_eq!((running(sim, "web"), reason(sim, "web", "Ready")), (vec![2, 1, 2], "AwaitingPromotion"));
    });
}

#[test]
fn a_set_with_a_mistyped_zone_gives_up_its_turn() {
    play(&["db", "web"], "healthy pod replaced", |sim| {
        control(sim, "db", &json!({"windows": [{"start": "20:00", "duration": "1h", "timeZone": "Europe/Berln"}]}));
        publish(sim, "db", 1);
        publish(sim, "web", 1);
        sim.run_for(2 * MINUTE);
        assert_eq!((running(sim, "db"), running(sim, "web")), (vec![1, 1, 1], vec![2, 2, 2]));
        assert_eq!(reason(sim, "db", "Stalled"), "InvalidInput");
    });
}

#[test]
fn the_edit_that_cures_a_stranded_pod_is_never_stalled() {
    play(&["web"], "NodeUpdated", |sim| {
        sim.cluster.api.edit_spec("web", |spec| spec.fallback.policy = FallbackPolicy::Never);
        write_config(&mut sim.cluster.api, "web", &Behaviour::NeverHealthy.text(0));
        sim.run_for(3 * MINUTE);
        assert_eq!(reason(sim, "web", "Stalled"), "RevisionFailed");
        publish(sim, "web", 1);
        sim.cluster.api.edit_spec("web", |spec| spec.force_redeployment_reason = "cure".into());
        let generation = sim.cluster.api.sets.get("web").unwrap().metadata.generation;
        sim.run_until(3 * MINUTE, |sim| {
            let stalled = status(sim, "web").condition("Stalled").unwrap();
            assert!(!stalled.is_true() || stalled.observed_generation != generation, "{stalled:?}");
            status(sim, "web").condition("Ready").unwrap().is_true()
        });
        assert_eq!(running(sim, "web"), [3, 3, 3]);
    });
}

#[test]
fn nodes_that_have_left_are_cleared_one_by_one_or_with_the_set() {
    play(&["web"], "manifest removed", |sim| {
        let [first, second] = [0, 1].map(|index| node(sim, index));
        for name in [&first, &second] {
            sim.cluster.api.nodes.edit(name.as_str(), |node| node.labels.clear());
        }
        let has_pod = |sim: &Simulation| sim.nodes.values().map(|it| it.machine.is_serving("web")).collect::<Vec<_>>();
        let listed =
            |sim: &Simulation| status(sim, "web").absentees().map(|it| it.node_name.clone()).collect::<Vec<_>>();
        sim.run_for(MINUTE);
        assert_eq!((has_pod(sim), listed(sim)), (vec![true; 3], vec![first.clone(), second.clone()]));
        let names = vec![first, node(sim, 2)];
        sim.cluster.api.edit_spec("web", |spec| spec.remove_from = names);
        stumble(sim, MINUTE);
        assert_eq!((has_pod(sim), listed(sim)), (vec![false, true, true], vec![second]));
        sim.cluster.api.edit_spec("web", |spec| spec.management_state = ManagementState::Removed);
        stumble(sim, 2 * MINUTE);
        assert_eq!((has_pod(sim), listed(sim)), (vec![false; 3], vec![]));
        assert_eq!(status(sim, "web").condition("Ready").unwrap().message, "removed from 2 of 2 nodes");
    });
}

#[test]
fn the_job_of_a_node_that_leaves_an_unmanaged_set_goes_when_it_is_managed_again() {
    play(&["web"], "NodeRemoved", |sim| {
        let manage =
            |sim: &mut Simulation, state| sim.cluster.api.edit_spec("web", |spec| spec.management_state = state);
        let jobs = |sim: &Simulation| sim.cluster.api.jobs.all().count();
        control(sim, "web", &json!({"checks": {"before": template("hang")}}));
        publish(sim, "web", 1);
        sim.run_until(MINUTE, |sim| jobs(sim) > 0);
        manage(sim, ManagementState::Unmanaged);
        sim.run_for(2000);
        for name in [0, 1, 2].map(|index| node(sim, index)) {
            sim.cluster.api.nodes.edit(name.as_str(), |node| node.labels.clear());
        }
        control(sim, "web", &json!({"checks": null}));
        sim.run_for(5000);
        assert_eq!((jobs(sim), status(sim, "web").members().count()), (1, 0));
        manage(sim, ManagementState::Managed);
        sim.run_for(5000);
        assert_eq!((jobs(sim), status(sim, "web").progress.jobs_left), (0, false));
    });
}
