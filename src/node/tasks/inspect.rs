//! The check behind a guard's readiness.

use crate::node::Node;
use crate::node::health::RunningPods;

/// Whether the pod in the node's manifest is running and passes its probes. Takes no lock and writes nothing.
pub fn check(node: &Node) -> Result<(), String> {
    let file = node.read_state().and_then(|state| node.read_current(&state)).map_err(|error| error.to_string())?;
    let manifest = file.ok_or("there is no manifest")?.manifest.ok_or("the manifest cannot be read")?;
    let seen = RunningPods::of(node.host, &manifest).map_err(|error| error.to_string())?;
    seen.check(node.host, &manifest).map_err(|ailment| ailment.to_string())
}
