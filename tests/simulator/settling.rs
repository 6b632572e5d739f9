//! Once faults stop, every set converges and then stays silent.

use serde_json::json;
use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{ConditionStatus, ManagementState, StaticPodSet};
use static_pod_operator::revision::{Content, InputKind, InputRef, Salt, assemble, inputs_of};

use crate::checks::summary;
use crate::edits::write_config;
use crate::jobs::template;
use crate::kubelet::Kubelet;
use crate::machine::{Author, layout};
use crate::meddling::{is_all_reported, put_right};
use crate::operand::{Behaviour, argument, config_name};
use crate::operator::Operator;
use crate::simulation::{Simulation, Weather};

const PATIENCE: i64 = 900_000;
const LOOK_EVERY: i64 = 3000;
/// Longer than any watch stays frozen.
const STILLNESS: i64 = 45_000;

pub fn settle(sim: &mut Simulation) {
    heal(sim);
    if is_all_reported(sim).is_err() {
        pursue(sim, |sim| is_all_reported(sim));
    }
    put_right(sim);
    pursue(sim, |sim| {
        sim.cluster.api.sets.all().try_for_each(|set| converged(sim, set))?;
        require(sim.operators_are_idle() && sim.nodes.values().all(Kubelet::is_idle), "it comes to rest")
    });
    let settled = sim.cluster.last_effect;
    sim.cluster.journal.note("converged; a new operator takes over");
    sim.operators = vec![Operator::new("C", sim.cluster.now())];
    sim.run_for(10_000);
    assert!(sim.cluster.last_effect == settled, "invariant 15: a settled operator sends a request");
    assert!(sim.operators_are_idle(), "invariant 15: a settled operator has a timer");
}

fn pursue(sim: &mut Simulation, goal: impl Fn(&mut Simulation) -> Result<(), String>) {
    let deadline = sim.cluster.now() + PATIENCE;
    let mut retries = 0;
    loop {
        sim.run_for(LOOK_EVERY);
        let Err(problem) = goal(sim) else { return };
        // A good revision fails if a fault strikes while it is judged, and a person must then ask for another try.
        let is_still = sim.cluster.now() - sim.cluster.last_effect > STILLNESS;
        let halted = sim.cluster.api.sets.all().find(|set| asks_for_a_retry(set)).map(|set| set.name().to_owned());
        if let Some(set) = halted.filter(|_| is_still && retries < 2 && !sim.cluster.checks.is_calm) {
            retries += 1;
            sim.cluster.journal.event("retried by hand", &set);
            sim.cluster.api.edit_spec(&set, |spec| spec.force_redeployment_reason.push('!'));
        }
        if sim.cluster.now() > deadline {
            dump(sim);
            panic!("no convergence: {problem}");
        }
    }
}

fn asks_for_a_retry(set: &StaticPodSet) -> bool {
    set.status().condition("Degraded").is_some_and(|said| said.message.contains("forceRedeploymentReason"))
}

/// Ends every fault but the firewalls, and leaves each set with a spec that can be met.
fn heal(sim: &mut Simulation) {
    sim.cluster.journal.note("faults stop");
    sim.cluster.weather = Weather::default();
    for name in sim.nodes.keys().cloned().collect::<Vec<_>>() {
        sim.end_drain(&name);
        sim.cluster.api.nodes.edit(name.as_str(), |node| node.labels = crate::simulation::member_labels());
        let node = sim.nodes.get_mut(&name).unwrap();
        (node.off_until, node.sick_until, node.full_until, node.cut_off_until) = (0, 0, 0, 0);
        node.machine.disk.defuse();
    }
    let api = &mut sim.cluster.api;
    for set in api.sets.objects.keys().cloned().collect::<Vec<_>>() {
        let config = api.read(&InputRef { kind: InputKind::ConfigMap, name: config_name(&set) }).unwrap();
        if Behaviour::read(&String::from_utf8_lossy(&config.data["file"])) != Behaviour::Good {
            write_config(api, &set, &Behaviour::Good.text(0));
        }
        let stays_removed = sim.cluster.rng.bool();
        api.edit_spec(&set, |spec| {
            if Behaviour::read(argument(spec).as_str().unwrap()) != Behaviour::Good {
                *argument(spec) = json!(Behaviour::Good.text(0));
            }
            if spec.management_state != ManagementState::Removed || !stays_removed {
                spec.management_state = ManagementState::Managed;
            }
            spec.remove_from.clear();
            let rollout = &mut spec.rollout;
            (rollout.canary, rollout.windows, rollout.after) = Default::default();
            for check in [&mut rollout.checks.before, &mut rollout.checks.after].into_iter().filter(|it| !it.is_null())
            {
                *check = if stays_removed { template("pass") } else { json!(null) };
            }
            (rollout.paused, rollout.max_updated, rollout.pinned_revision) = (false, None, None);
            rollout.skip_nodes.clear();
            rollout.min_available.take_if(|least| *least >= sim.nodes.len());
        });
    }
}

fn require(holds: bool, what: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("expected that {what}")) }
}

fn converged(sim: &Simulation, set: &StaticPodSet) -> Result<(), String> {
    let (api, status, name) = (&sim.cluster.api, set.status(), set.name());
    let is_removed = set.spec.management_state == ManagementState::Removed;
    let summary = [("Progressing", false), ("Degraded", false), ("Available", !is_removed)];
    for (kind, wanted) in summary.into_iter().chain([("Ready", true), ("Reconciling", false), ("Stalled", false)]) {
        let said = status.condition(kind).map(|said| said.status);
        require(said == Some(ConditionStatus::from(wanted)), &format!("{kind} is {wanted}"))?;
    }
    for said in &status.conditions {
        require(said.observed_generation == set.metadata.generation, "conditions are of this generation")?;
        require(!(said.kind.ends_with("Degraded") && said.is_true()), &format!("{} is false", said.kind))?;
    }
    let entries = status.node_statuses.iter().map(|entry| entry.membership.node_uid.as_ref());
    require(entries.eq(api.nodes.all().map(|node| Some(&node.uid))), "the entries are the Nodes")?;

    let inputs: Vec<_> = inputs_of(set).into_iter().map(|input| (api.read(&input), input)).collect();
    let find = |wanted: &InputRef| inputs.iter().find(|(_, input)| input == wanted)?.0.as_ref();
    let content = assemble(set, &find).unwrap();
    let salt = api.read(&Salt::secret()).map(|root| Salt::of(set.into(), &root).unwrap());
    let content = salt.iter().fold(content, Content::salted);
    let is_guarded = set.spec.guard.enabled && !is_removed && sim.nodes.len() > 1;
    for (entry, node) in status.node_statuses.iter().zip(api.nodes.all()) {
        let (kubelet, now) = (&sim.nodes[&node.name], &entry.installation);
        let machine = &kubelet.machine;
        let wanted = (!is_removed).then(|| content.hash_for(&node.facts(&content.document)).unwrap());
        let is_right = machine.manifests.get(name).map_or(is_removed, |found| match found.author {
            Author::Operator => found.hash == wanted,
            Author::Stranger => {
                let rendered = content.render(&node.facts(&content.document), &set.spec.paths).unwrap();
                !is_removed && now.adopted && found.pod["spec"] == rendered.pod["spec"]
            }
            Author::Editor => false,
        });
        require(is_right, "each manifest is right")?;
        require(is_removed || machine.drift(name).next().is_none(), "no drift is left")?;
        require(entry.guarding.drift.is_none(), "no drift is reported")?;
        require(machine.is_in_step(name) && machine.is_serving(name) != is_removed, "each manifest's pod runs")?;
        require(now.current_hash == wanted && now.attempt.is_none() && !now.is_claimed(), "each entry is at rest")?;
        let pods = api.pods.all().filter(|pod| pod.owner.set == name && pod.node == node.name);
        let pods: Vec<_> = pods.filter(|pod| pod.role != Role::Operand).map(|pod| (pod.role, pod.ready)).collect();
        let residents = [(!is_removed).then_some((Role::Audit, false)), is_guarded.then_some((Role::Guard, true))];
        let residents: Vec<_> = residents.into_iter().flatten().collect();
        require(pods == residents, "each node has its audit pod and guard, and no other")?;
        // A stage that runs after the removal cannot know of it.
        let is_clean = machine.disk.names(&layout(name).home()).is_empty() || kubelet.has_run_late;
        require(!is_removed || is_clean, "a removal leaves no files")?;
    }
    require(status.selection.former_members.is_empty(), "no node is listed as having left")?;
    let mut jobs = api.jobs.all().filter(|job| job.owner.set == name);
    require(
        jobs.all(|job| !set.spec.rollout.checks.is_empty() && matches!(job.ending, Some(Err(_)))),
        "only failed Jobs stay",
    )?;
    let floor = is_guarded.then(|| set.spec.rollout.floor(sim.nodes.len()));
    require(api.budget_floor(name) == floor, "the PodDisruptionBudget follows the spec")?;
    let latest = status.publication.latest_available_revision;
    require(is_removed || status.progress.stable_revision == latest, "the latest revision is stable")?;
    let marks = api.secrets.all().filter_map(|secret| secret.revision.as_ref());
    let kept = marks.filter(|mark| mark.owner.set == name && Some(mark.number) <= latest).count();
    require(is_removed || (1..=set.spec.revision_history_limit).contains(&kept), "old revisions are pruned")
}

fn dump(sim: &Simulation) {
    let journal = sim.cluster.journal;
    for set in sim.cluster.api.sets.all() {
        let status = set.status();
        journal.note(format_args!("{}: {} {}", set.name(), json!(status.publication), json!(status.progress)));
        status.node_statuses.iter().for_each(|entry| journal.note(summary(entry)));
        for said in status.conditions.iter().filter(|said| !said.message.is_empty()) {
            journal.note(format_args!("{}={:?}: {}", said.kind, said.status, said.message));
        }
    }
}
