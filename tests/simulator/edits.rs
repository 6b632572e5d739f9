//! What an administrator does to a set and its inputs.

use serde_json::json;
use static_pod_operator::api::{Checks, FallbackPolicy, ManagementState, MaxUnavailable, Revision, StaticPodSetSpec};
use static_pod_operator::common::ObjectView;
use static_pod_operator::revision::InputKind;

use crate::api::Api;
use crate::faults::{Action, some_node};
use crate::jobs::{MANNERS, template};
use crate::meddling::remove_copies;
use crate::operand::{Behaviour, argument, config_name, one_file};
use crate::simulation::Simulation;

pub const EDITS: [Action; 14] = [
    break_content,
    break_content,
    revert,
    pause,
    cap,
    skip,
    limit_unavailable,
    require_available,
    pin,
    toggle_one_way,
    |sim| toggle_state(sim, ManagementState::Removed),
    |sim| toggle_state(sim, ManagementState::Unmanaged),
    recreate,
    change_image,
];

/// A storm that has any of these has several, since they mean most together.
pub const CONTROLS: [Action; 6] = [canary, promote, window, order, check, remove_from];

fn some_set(sim: &mut Simulation) -> String {
    sim.cluster.rng.choice(sim.cluster.api.sets.objects.keys()).unwrap().clone()
}

fn edit(sim: &mut Simulation, event: &'static str, change: impl FnOnce(&mut StaticPodSetSpec)) {
    let set = some_set(sim);
    sim.cluster.api.edit_spec(&set, change);
    let spec = &sim.cluster.api.sets.get(&set).unwrap().spec;
    let (state, policy) = (spec.management_state, spec.fallback.policy);
    sim.cluster.journal.event(event, format_args!("{set} is {state:?}, {policy:?}, {}", json!(spec.rollout)));
}

pub fn write_config(api: &mut Api, set: &str, text: &str) {
    api.write_input(InputKind::ConfigMap, &config_name(set), ObjectView::default(), one_file(text));
}

fn change_content(sim: &mut Simulation, behaviour: Behaviour) {
    let (set, text) = (some_set(sim), behaviour.text(sim.cluster.rng.u32(1..1000)));
    if sim.cluster.rng.bool() {
        sim.cluster.journal.event("input edited", format_args!("{set} is {text}"));
        write_config(&mut sim.cluster.api, &set, &text);
    } else {
        sim.cluster.journal.event("template edited", format_args!("{set} is {text}"));
        sim.cluster.api.edit_spec(&set, |spec| *argument(spec) = json!(text));
    }
}

pub fn improve_content(sim: &mut Simulation) {
    change_content(sim, Behaviour::Good);
}

pub fn break_content(sim: &mut Simulation) {
    let behaviour = if sim.cluster.rng.bool() { Behaviour::CrashLoops } else { Behaviour::NeverHealthy };
    change_content(sim, behaviour);
}

fn revert(sim: &mut Simulation) {
    let (set, text) = (some_set(sim), Behaviour::Good.text(0));
    sim.cluster.journal.event("reverted", &set);
    sim.cluster.api.edit_spec(&set, |spec| *argument(spec) = json!(text));
    write_config(&mut sim.cluster.api, &set, &text);
}

pub fn change_image(sim: &mut Simulation) {
    let image = format!("operand:{}", sim.cluster.rng.u8(1..4));
    edit(sim, "image changed", |spec| spec.template["spec"]["containers"][0]["image"] = json!(image));
}

fn pause(sim: &mut Simulation) {
    edit(sim, "paused or resumed", |spec| spec.rollout.paused ^= true);
}

fn cap(sim: &mut Simulation) {
    let most = sim.cluster.rng.choice([None, Some(0), Some(1), Some(1), Some(2)]).unwrap();
    edit(sim, "maxUpdated set", |spec| spec.rollout.max_updated = most);
}

fn skip(sim: &mut Simulation) {
    let node = some_node(sim);
    edit(sim, "skipNodes set", |spec| {
        if spec.rollout.skip_nodes.pop().is_none() {
            spec.rollout.skip_nodes.push(node);
        }
    });
}

fn canary(sim: &mut Simulation) {
    let node = some_node(sim);
    edit(sim, "canary set", |spec| spec.rollout.canary = vec![node]);
}

fn promote(sim: &mut Simulation) {
    let latest = sim.cluster.api.sets.all().filter_map(|set| set.status().publication.latest_available_revision).max();
    let now = latest.filter(|_| sim.cluster.rng.bool());
    edit(sim, "promoted", |spec| (spec.rollout.promoted_revision, spec.rollout.immediate_revision) = (latest, now));
}

/// It opens this minute or the next, and for less than a rollout takes.
fn window(sim: &mut Simulation) {
    let minute = sim.cluster.now() / 60_000 + sim.cluster.rng.i64(0..2);
    let start = format!("{:02}:{:02}", minute / 60 % 24, minute % 60);
    let window = json!({"start": start, "duration": format!("{}s", sim.cluster.rng.u8(1..20))});
    edit(sim, "window set", |spec| spec.rollout.windows.push(serde_json::from_value(window).unwrap()));
}

fn order(sim: &mut Simulation) {
    edit(sim, "after set", |spec| {
        if spec.rollout.after.pop().is_none() {
            spec.rollout.after.push("db".into());
        }
    });
}

pub fn check(sim: &mut Simulation) {
    let mut template =
        || sim.cluster.rng.choice(MANNERS).filter(|_| sim.cluster.rng.u8(..3) > 0).map(template).unwrap_or_default();
    let checks = Checks { before: template(), after: template() };
    edit(sim, "checks set", |spec| spec.rollout.checks = checks);
}

fn remove_from(sim: &mut Simulation) {
    remove_copies(sim);
    let node = some_node(sim);
    sim.cluster.api.nodes.edit(node.as_str(), |node| node.labels.clear());
    edit(sim, "removeFrom set", |spec| spec.remove_from = vec![node]);
}

fn limit_unavailable(sim: &mut Simulation) {
    let limits = [MaxUnavailable::Nodes(1), MaxUnavailable::Nodes(2), MaxUnavailable::Percent("50%".into())];
    let limit = sim.cluster.rng.choice(limits).unwrap();
    edit(sim, "maxUnavailable set", |spec| spec.rollout.max_unavailable = limit);
}

fn require_available(sim: &mut Simulation) {
    let least = sim.cluster.rng.choice([None, Some(2), Some(3)]).unwrap();
    edit(sim, "minAvailable set", |spec| spec.rollout.min_available = least);
}

fn pin(sim: &mut Simulation) {
    let revision = Revision(sim.cluster.rng.i32(1..4));
    edit(sim, "pinned or unpinned", |spec| {
        spec.rollout.pinned_revision = spec.rollout.pinned_revision.xor(Some(revision))
    });
}

fn toggle_one_way(sim: &mut Simulation) {
    edit(sim, "fallback policy changed", |spec| {
        let is_never = spec.fallback.policy == FallbackPolicy::Never;
        spec.fallback.policy = if is_never { FallbackPolicy::Automatic } else { FallbackPolicy::Never };
    });
}

pub fn toggle_state(sim: &mut Simulation, state: ManagementState) {
    if state == ManagementState::Removed {
        remove_copies(sim);
    }
    edit(sim, "managementState changed", |spec| {
        spec.management_state = if spec.management_state == state { ManagementState::Managed } else { state };
    });
}

pub fn recreate(sim: &mut Simulation) {
    let set = some_set(sim);
    sim.cluster.journal.event("set recreated", &set);
    let api = &mut sim.cluster.api;
    let spec = api.sets.get(&set).unwrap().spec.clone();
    api.sets.remove(&set);
    api.create_set(&set, spec);
}
