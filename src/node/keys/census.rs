//! What each key holds, for `encryption status`.

use serde::{Deserialize, Serialize};

use super::config::Keyring;
use super::resource::covers;
use super::running::{Running, server};
use super::stored;
use crate::node::{Error, Node, SetFiles};

/// The objects of one resource that are stored with one key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub resource: String,
    pub key: String,
    pub role: Role,
    pub objects: u64,
}

/// What the running API server does with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Writes,
    Reads,
    Missing,
}

/// For Secrets, and all that the running API server encrypts. A key that holds nothing is listed too.
pub fn census(node: &Node) -> Result<Vec<Holding>, Error> {
    let files = SetFiles::open(node)?;
    let absent = || Error::Count("the node has no manifest of an API server".into());
    let call = files.manifest().and_then(|pod| server(node, pod)).ok_or_else(absent)?;
    let Running { ring, on_disk, .. } = Running::of(node, &files)?;
    let ring: Keyring = ring.unwrap_or(on_disk.ring);
    drop(files);
    let is_wanted = |resource: &str| resource == "secrets" || ring.patterns().any(|pattern| covers(pattern, resource));
    let mut tally = stored::count(node, &call, is_wanted).map_err(|fault| Error::Count(format!("etcd: {fault}")))?;
    let named = ring.patterns().filter(|pattern| !pattern.starts_with('*')).map(String::from);
    for resource in tally.keys().map(|(resource, _)| resource.clone()).chain(named).collect::<Vec<_>>() {
        for key in ring.keys(&resource) {
            tally.entry((resource.clone(), key.name)).or_default();
        }
    }
    let holding = |((resource, key), objects): ((String, String), u64)| {
        let role = match () {
            () if ring.writer(&resource).name == key => Role::Writes,
            () if ring.reads(&resource, &key) => Role::Reads,
            () => Role::Missing,
        };
        Holding { resource, key, role, objects }
    };
    let mut holdings: Vec<Holding> = tally.into_iter().map(holding).collect();
    holdings.sort_by_key(|it| (it.resource.clone(), it.role));
    Ok(holdings)
}
