//! What people do on the nodes: run the pod before the set exists, change its files, and put them right.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};
use static_pod_operator::api::{Adoption, Condition, DriftPolicy, ManagementState, NodeName, Phase, StaticPodSetSpec};

use crate::faults::{Action, some_node};
use crate::hand::{COPY_SUFFIX, Change, EDIT_MARK, Place};
use crate::machine::{Author, Machine, hash_of, layout};
use crate::operand::{Behaviour, MANIFESTS, NAMESPACE, new_set};
use crate::simulation::Simulation;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    EditManifest(Behaviour),
    DeleteManifest,
    CopyManifest,
    EditFile,
    DeleteFile,
    AddFile,
}

pub const DEEDS: [Deed; 7] = [
    Deed::EditManifest(Behaviour::Good),
    Deed::EditManifest(Behaviour::CrashLoops),
    Deed::DeleteManifest,
    Deed::CopyManifest,
    Deed::EditFile,
    Deed::DeleteFile,
    Deed::AddFile,
];

pub const MEDDLING: [Action; 3] = [meddle_somewhere, undo_somewhere, toggle_repair];

fn bytes_of(pod: &Value) -> Rc<[u8]> {
    pod.to_string().as_bytes().into()
}

fn machine<'a>(sim: &'a mut Simulation, node: &NodeName) -> &'a mut Machine {
    &mut sim.nodes.get_mut(node).unwrap().machine
}

/// A pod from before the set has its files on the host, and so must a template that is to equal it.
pub fn mount_host_files(spec: &mut StaticPodSetSpec) {
    let volumes = ["config", "key"].map(|name| json!({"name": name, "hostPath": {"path": format!("/etc/{name}")}}));
    spec.template["spec"]["volumes"] = json!(volumes);
}

pub fn mount_inputs(sim: &mut Simulation) {
    for set in sim.set_names() {
        sim.cluster.journal.event("inputs mounted", &set);
        let volumes = new_set(&set).spec.template["spec"]["volumes"].take();
        sim.cluster.api.edit_spec(&set, |spec| spec.template["spec"]["volumes"] = volumes);
    }
}

/// Gives the node someone else's manifest: the template's pod, but for `argument` if there is one.
pub fn preinstall(sim: &mut Simulation, set: &str, node: &NodeName, extension: &str, argument: Option<String>) {
    let api = &sim.cluster.api;
    let mut spec = api.sets.get(set).unwrap().spec.template["spec"].clone();
    let arguments = &mut spec["containers"][0]["args"];
    arguments[1] = json!(api.nodes.get(node.as_str()).unwrap().ip);
    sim.cluster.journal.note(format_args!("{node} runs {set}.{extension}, differing by {argument:?}"));
    if let Some(argument) = argument {
        arguments[0] = json!(argument);
    }
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": set, "namespace": NAMESPACE}, "spec": spec});
    let machine = machine(sim, node);
    machine.put(&Path::new(MANIFESTS).join(format!("{set}.{extension}")), Some(&bytes_of(&pod)));
    machine.start_long_ago();
}

/// No check holds the operator to what a person has just spoilt.
fn excuse(sim: &mut Simulation, set: &str, node: &NodeName) {
    sim.cluster.checks.excuse(&sim.nodes[node].machine, set);
}

/// Does nothing where the node does not run the set's pod, or has drifted already.
pub fn meddle(sim: &mut Simulation, set: &str, node: &NodeName, deed: Deed) {
    let (now, may_remove) = (sim.cluster.now(), sim.cluster.checks.ownership.may_remove.contains(set));
    let machine = machine(sim, node);
    let is_open = machine.is_on && machine.knows(set) && machine.drift(set).next().is_none();
    let Some(live) = machine.manifests.get(set).cloned().filter(|_| is_open) else { return };
    let file = |name: &str, text: Option<&str>| {
        let volume = live.volumes.first()?;
        Some((Place::Volume(volume.clone()), volume.join(name), text.map(|text| text.as_bytes().into())))
    };
    let change = match deed {
        Deed::EditManifest(behaviour) => {
            let mut pod = live.pod.clone();
            pod["metadata"]["annotations"][EDIT_MARK] = json!(now.to_string());
            pod["spec"]["containers"][0]["args"][0] = json!(format!("{}-by-hand", behaviour.text(0)));
            Some((Place::Manifest, live.path.clone(), Some(bytes_of(&pod))))
        }
        Deed::DeleteManifest => Some((Place::Manifest, live.path.clone(), None)),
        // Once a removal had taken the manifest, a kubelet would run the copy, and the modelled one does not.
        Deed::CopyManifest if may_remove => None,
        Deed::CopyManifest => {
            Some((Place::Copy, format!("{}{COPY_SUFFIX}", live.path.display()).into(), Some(live.bytes.clone())))
        }
        Deed::EditFile => file("file", Some("by hand")),
        Deed::DeleteFile => file("file", None),
        Deed::AddFile => file("notes", Some("by hand")),
    };
    let Some((place, path, after)) = change else { return };
    let is_swapping = machine.has_watchdog();
    machine.change_by_hand(set, place, path, after);
    let event = if is_swapping { "drift in mid-swap" } else { "drift at rest" };
    sim.cluster.journal.event(event, format_args!("{deed:?} for {set} on {node}"));
    excuse(sim, set, node);
}

pub fn meddle_somewhere(sim: &mut Simulation) {
    let (node, sets) = (some_node(sim), sim.set_names());
    let (set, deed) = (sim.cluster.rng.choice(sets).unwrap(), sim.cluster.rng.choice(DEEDS).unwrap());
    meddle(sim, &set, &node, deed);
}

/// Returns false if a manifest cannot be put back, because its revision has left the node, or the node knows only the
/// edit: to it, putting back would be one more.
pub fn undo(sim: &mut Simulation, node: &NodeName, is_chosen: impl Fn(&Change) -> bool) -> bool {
    let mut is_undone = true;
    for change in machine(sim, node).changes.clone().into_iter().filter(is_chosen) {
        let machine = machine(sim, node);
        let pod = change.before.as_deref().filter(|_| change.place == Place::Manifest);
        let hash = pod.and_then(|pod| hash_of(&serde_json::from_slice(pod).unwrap()));
        let is_forgotten = pod.is_some() && machine.has_taken_over(&change) && !machine.remembers(&change);
        if is_forgotten || hash.is_some_and(|hash| !machine.disk.has(&layout(&change.set).directory(&hash))) {
            is_undone = false;
            continue;
        }
        machine.put(&change.path, change.before.as_deref());
        sim.cluster.journal.event("drift undone by hand", format_args!("{} on {node}", change.path.display()));
        excuse(sim, &change.set, node);
    }
    is_undone
}

fn undo_everywhere(sim: &mut Simulation, is_chosen: impl Fn(&Change) -> bool) -> bool {
    let nodes: Vec<NodeName> = sim.nodes.keys().cloned().collect();
    nodes.iter().filter(|node| !undo(sim, node, &is_chosen)).count() == 0
}

fn undo_somewhere(sim: &mut Simulation) {
    let drifted = sim.nodes.iter().filter(|(_, node)| !node.machine.changes.is_empty());
    if let Some(node) = sim.cluster.rng.choice(drifted.map(|(name, _)| name.clone()).collect::<Vec<_>>()) {
        undo(sim, &node, |_| true);
    }
}

pub fn remove_copies(sim: &mut Simulation) {
    undo_everywhere(sim, |change| change.place == Place::Copy);
}

fn toggle_repair(sim: &mut Simulation) {
    for set in sim.set_names() {
        sim.cluster.journal.event("drift policy changed", &set);
        sim.cluster.api.edit_spec(&set, |spec| {
            spec.drift = if spec.drift == DriftPolicy::Repair { DriftPolicy::Report } else { DriftPolicy::Repair };
        });
    }
}

/// The manifest that someone else wrote, if the node has yet to take it over.
fn stranger(machine: &Machine, set: &str) -> Option<PathBuf> {
    let live = machine.manifests.get(set).filter(|live| live.hash.is_none() && !machine.knows(set))?;
    Some(live.path.clone())
}

/// Each node on which something is amiss must be Degraded for one of the files at fault.
pub fn is_all_reported(sim: &Simulation) -> Result<(), String> {
    for set in sim.cluster.api.sets.all().filter(|set| set.spec.management_state == ManagementState::Managed) {
        let [is_degraded, is_progressing] =
            ["Degraded", "Progressing"].map(|kind| set.status().condition(kind).is_some_and(Condition::is_true));
        for (name, node) in &sim.nodes {
            let drifted = node.machine.drift(set.name()).map(|change| change.path.clone());
            let paths: Vec<PathBuf> = drifted.chain(stranger(&node.machine, set.name())).collect();
            let entry = set.status().members().find(|entry| entry.node_name == *name);
            let drift = entry.and_then(|entry| Some(&entry.guarding.drift.as_ref()?.message));
            let setback = entry.and_then(|entry| Some(&entry.installation.attempt.as_ref()?.setback.as_ref()?.message));
            let is_named =
                |path: &PathBuf| drift.into_iter().chain(setback).any(|said| said.contains(path.to_str().unwrap()));
            // Staging under `Repair` takes an edit over. From then on the node is an outdated one that waits its turn.
            let is_being_repaired = is_progressing
                && entry.is_some_and(|entry| {
                    entry.installation.current_revision.is_none() && entry.installation.phase() == Some(Phase::Staged)
                });
            // Its turn may not come until the halt is lifted, which `Degraded` asks for.
            let is_held_up = is_degraded
                && set.status().progress.halted_revision.is_some()
                && entry.is_some_and(|entry| entry.installation.current_revision.is_none())
                && node.machine.drift(set.name()).next().is_some()
                && node.machine.drift(set.name()).all(|change| node.machine.has_taken_over(change));
            if !(paths.is_empty() || is_being_repaired || is_held_up || (is_degraded && paths.iter().any(is_named))) {
                return Err(format!("expected that {paths:?} on {name} is reported"));
            }
        }
    }
    Ok(())
}

/// Follows the conditions' advice. What `Repair` can put right is left to it.
pub fn put_right(sim: &mut Simulation) {
    remove_copies(sim);
    for set in sim.set_names() {
        let spec = &sim.cluster.api.sets.get(&set).unwrap().spec;
        let (is_removed, is_repairing) =
            (spec.management_state == ManagementState::Removed, spec.drift == DriftPolicy::Repair);
        if is_removed {
            move_away(sim, &set);
        } else if !is_repairing && sim.nodes.values().any(|node| node.machine.changes.iter().any(|c| c.set == set)) {
            let prefers_repair = sim.cluster.rng.u8(..3) == 0;
            if prefers_repair || !undo_everywhere(sim, |change| change.set == set) {
                sim.cluster.api.edit_spec(&set, |spec| spec.drift = DriftPolicy::Repair);
            }
        }
        if sim.nodes.values().any(|node| stranger(&node.machine, &set).is_some()) {
            sim.cluster.api.edit_spec(&set, |spec| spec.adoption = Adoption::Replace);
        }
    }
}

/// A removal leaves the manifests that the nodes have not taken over.
fn move_away(sim: &mut Simulation, set: &str) {
    for node in sim.nodes.keys().cloned().collect::<Vec<_>>() {
        let machine = machine(sim, &node);
        let Some(live) = machine.manifests.get(set).cloned().filter(|live| live.author != Author::Operator) else {
            continue;
        };
        if !machine.recorded(set).iter().any(|text| *text.as_bytes() == *live.bytes) {
            machine.put(&live.path, None);
            excuse(sim, set, &node);
        }
    }
}
