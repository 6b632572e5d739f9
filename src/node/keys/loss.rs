//! What is stored that some keys could not read.

use super::running::{ring_of, server};
use super::stored::{self, Tally};
use super::{IDENTITY, Keyring};
use crate::manifest::Manifest;
use crate::node::etcd::Fault;
use crate::node::invocation::Invocation;
use crate::node::{Node, SetFiles};

/// Counts each resource for which `new` lacks one of the `old` keys, or all if those are not known.
pub(super) fn at_stake(node: &Node, call: &Invocation, old: Option<&Keyring>, new: &Keyring) -> Result<Tally, Fault> {
    stored::count(node, call, |resource| old.is_none_or(|old| old.exceeds(new, resource)))
}

/// Describes objects that `old` can read and `new` cannot. Only a server that `is_serving` shows that it has the right
/// secret for a name.
pub(super) fn among(tally: &Tally, old: Option<&Keyring>, new: &Keyring, is_serving: bool) -> Option<String> {
    tally.iter().find_map(|((resource, name), objects)| {
        let own: Option<Vec<_>> = old.map(|old| old.keys(resource).into_iter().filter(|key| key.name == *name).collect());
        match own {
            Some(own) if own.is_empty() => None,
            _ if !new.reads(resource, name) => Some(describe_loss(resource, name, *objects)),
            Some(own) if is_serving && !own.iter().all(|key| new.keys(resource).contains(key)) => Some(format!(
                "has another secret for {name}, which {objects} {resource} are stored with; give a new key a new name, and {}",
                advice(name)
            )),
            _ => None,
        }
    })
}

/// Reads on from the name of what lacks the key.
pub fn describe_loss(resource: &str, key: &str, objects: u64) -> String {
    format!("lacks {key}, which {objects} {resource} are stored with; {}", advice(key))
}

pub(super) fn advice(key: &str) -> String {
    let what = if key == IDENTITY { "`identity: {}`" } else { "that key" };
    format!("keep {what} after the new one until `static-pod-operator encryption rewrite` has moved them")
}

/// Why the node must not go back from its manifest to `good`, if etcd says so. A pod that has just failed has added
/// nothing but what it wrote itself, so unless `is_thorough`, etcd is asked only if `good` could not read that.
pub(in crate::node) fn bars_return(
    node: &Node,
    files: &SetFiles,
    good: &Manifest,
    is_thorough: bool,
) -> Option<String> {
    let (call, back) = (server(node, good)?, ring_of(node, good)?);
    let now = files.manifest().and_then(|now| ring_of(node, now));
    let may_lose = |now: &Keyring| now.outwrites(&back).is_some() || (is_thorough && now.exceeds_anywhere(&back));
    let tally =
        now.as_ref().map_or(is_thorough, may_lose).then(|| at_stake(node, &call, now.as_ref(), &back).ok())??;
    among(&tally, now.as_ref(), &back, false)
}
