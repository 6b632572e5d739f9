//! The pods that the API server is asked to judge. A static pod is judged as the kubelet's mirror of it would be.

use std::collections::BTreeMap;

use serde_json::json;

use crate::common::revisions::Specimen;
use crate::kinds::static_pod_set::SetSnapshot;
use crate::manifest::{Facts, Invalid, Reference, traps};
use crate::revision::{Content, Rendered};

pub(super) fn mirrors(seen: &SetSnapshot, content: &Content) -> Result<Vec<Specimen>, Invalid> {
    let mirror = |(node, rendered): (String, Rendered)| {
        let has_overrides = !content.document.overrides.is_empty();
        let place = if has_overrides { format!(" (with the overrides for {node})") } else { String::new() };
        // An overlay's probe may name a port of the owner's, so only a node can judge that.
        if let Some(trap) = traps(&rendered.pod).into_iter().next().filter(|_| !content.document.is_overlay()) {
            return Err(Invalid { field: format!("spec.template.{}", trap.field), problem: trap.problem + &place });
        }
        let (hash, mut pod) = (json!(rendered.hash), Specimen::from(rendered).pod);
        pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = hash;
        pod["spec"]["nodeName"] = json!(node);
        Ok(Specimen { pod, place })
    };
    variants(seen, content)?.into_iter().map(mirror).collect()
}

/// One node's pod for each combination of patches in use, or a made-up node's if no real one can have the pod.
fn variants(seen: &SetSnapshot, content: &Content) -> Result<Vec<(String, Rendered)>, Invalid> {
    let (document, paths) = (&content.document, &seen.set.spec.paths);
    let mut found = BTreeMap::new();
    for node in seen.nodes.values().filter(|node| seen.set.spec.node_selector.matches(&node.labels)) {
        let patches = document
            .overrides
            .iter()
            .map(|variant| !variant.rule.patch.is_null() && variant.rule.applies_to(&node.name, &node.labels));
        let patches: Vec<bool> = patches.collect();
        if !found.contains_key(&patches)
            && let Ok(rendered) = content.render(&node.facts(document), paths)
        {
            found.insert(patches, (node.name.to_string(), rendered));
        }
    }
    if !found.is_empty() {
        return Ok(found.into_values().collect());
    }
    let stand_in = |reference: Reference| {
        let value = if reference == Reference::Ip { "192.0.2.1" } else { "node" };
        (reference, value.to_owned())
    };
    let facts: Facts = document.references().into_iter().map(stand_in).collect();
    Ok(vec![("node".into(), content.render(&facts, paths)?)])
}
