//! Writes to Machines.

use serde_json::{Value, json};

use super::{MACHINES, MachineView};
use crate::api::labels;
use crate::engine::{Request, Verb};

pub fn request(namespace: &str, name: &str, verb: Verb) -> Request {
    Request { watch: MACHINES.all(), namespace: Some(namespace.into()), name: name.into(), verb }
}

/// A merge patch's lists replace the Machine's whole, so it holds only for the version that the plan saw.
pub fn edit(machine: &MachineView, mut patch: Value) -> Request {
    patch["metadata"]["resourceVersion"] = json!(machine.resource_version);
    request(&machine.namespace, &machine.name, Verb::Edit(patch))
}

/// The patch that takes the hooks of these StaticPodSets off, and leaves every other.
pub fn without_hooks(machine: &MachineView, sets: &[&str]) -> Value {
    let is_theirs = |hook: &Value| {
        let set = hook["name"].as_str().and_then(|name| name.strip_prefix(labels::HOOK_PREFIX));
        set.is_some_and(|set| sets.contains(&set))
    };
    let kept: Vec<&Value> = machine.hooks().iter().filter(|hook| !is_theirs(hook)).collect();
    json!({"spec": {"lifecycleHooks": {"preDrain": (!kept.is_empty()).then_some(kept)}}})
}

/// The Machine's finalizers, less those of these ControlPlaneSets.
pub fn without_finalizers(machine: &MachineView, sets: &[&str]) -> Value {
    let is_theirs =
        |finalizer: &str| finalizer.strip_prefix(labels::FINALIZER_PREFIX).is_some_and(|set| sets.contains(&set));
    machine.finalizers.iter().map(String::as_str).filter(|finalizer| !is_theirs(finalizer)).collect()
}
