//! The pod of a first pass, which takes its configuration from a directory that no revision has.

use serde_json::{Value, json};

use super::FLAG;
use super::running::{Running, ring_of};
use crate::api::{ContentHash, labels};
use crate::manifest::container::{self, items};
use crate::manifest::{Manifest, flags};
use crate::node::{Error, Layout, Node, SetFiles};
use crate::revision::Rendered;

/// The name of the volume, and of its place in the container.
const VOLUME: &str = "staticpod-keys";
const FILE: &str = "config.yaml";

fn volume(pod: &Manifest) -> Option<&Value> {
    items(&pod.as_value()["spec"]["volumes"]).find(|volume| volume["name"] == VOLUME)
}

/// Whether it is a first pass, or a fallback that has kept the configuration of one.
pub(super) fn has_primer(pod: &Manifest) -> bool {
    volume(pod).is_some()
}

/// Whether it is a first pass.
pub(in crate::node) fn is_primed(pod: &Manifest) -> bool {
    let path = volume(pod).and_then(|volume| volume["hostPath"]["path"].as_str());
    path.zip(pod.hash(pod.name())).is_some_and(|(path, own)| path.contains(own.as_str()))
}

fn with(mut pod: Value, name: &str, volume: Value) -> Value {
    container::put(&mut pod["spec"], "volumes", "name", volume);
    if let Some(main) = container::main_mut(&mut pod, name) {
        let mount = json!({"name": VOLUME, "mountPath": format!("/{VOLUME}"), "readOnly": true});
        container::put(main, "volumeMounts", "name", mount);
        flags::set(main, FLAG, &[format!("/{VOLUME}/{FILE}")]);
    }
    pod
}

/// The revision's pod, with `config` in place of its own.
pub(super) fn primed(node: &Node, running: &Manifest, rendered: &Rendered, config: &Value) -> Rendered {
    // Nothing of the keys goes into a name that is public.
    let hash = ContentHash::of(format!("primed {} {}", rendered.hash, running.fingerprint()).as_bytes());
    let source =
        json!({"path": Layout::on_node(node.site).directory(&hash).join("volumes").join(VOLUME), "type": "Directory"});
    let mut pod = with(rendered.pod.clone(), &node.site.set, json!({"name": VOLUME, "hostPath": source}));
    pod["metadata"]["annotations"][labels::HASH] = json!(hash);
    rendered.with_only(hash, pod, [VOLUME, FILE], config.to_string().into_bytes())
}

/// The `old` pod, such that it writes as the running one does if it is started while `new` is swapped in. Its own file may
/// have been edited since, and have a key that no peer reads yet.
pub(in crate::node) fn faithful(
    node: &Node,
    files: &SetFiles,
    old: Manifest,
    new: &Manifest,
) -> Result<Manifest, Error> {
    let Some((volume, primed)) = volume(new).zip(ring_of(node, new)) else { return Ok(old) };
    let Running { is_overtaken, on_disk, .. } = Running::of(node, files)?;
    let differs = primed.classes(&on_disk.ring).iter().any(|class| primed.writer(class) != on_disk.ring.writer(class));
    Ok(if is_overtaken && differs { with(old.as_value().clone(), &node.site.set, volume.clone()).into() } else { old })
}
