//! Which keys the objects in an API server's etcd are stored with. No value is decrypted, or kept.

use std::collections::BTreeMap;

use super::config::Key;
use super::resource;
use crate::node::Node;
use crate::node::etcd::{Entry, Fault, Identity};
use crate::node::invocation::Invocation;

/// Entries, of 1.5 MiB at most.
const PAGE: u64 = 100;

/// How many objects there are of each resource under each key's name.
pub(super) type Tally = BTreeMap<(String, String), u64>;

pub(super) fn count(node: &Node, server: &Invocation, is_wanted: impl Fn(&str) -> bool) -> Result<Tally, Fault> {
    let identity = server.etcd_files().and_then(|files| Identity::read(node.host, &files));
    // Each is `group/resource#url;url`.
    let overrides = server.list("etcd-servers-overrides");
    let others =
        overrides.iter().filter_map(|entry| Some(entry.split_once('#')?.1.split(';').map(String::from).collect()));
    let mut tally = Tally::new();
    for urls in [server.list("etcd-servers")].into_iter().chain(others) {
        let ask = |range: [&[u8]; 2], most: u64| {
            let mut answer = Err(Fault::Other("the API server's --etcd-servers cannot be read".into()));
            for url in &urls {
                answer = answer.or_else(|_| node.host.etcd().entries(url, identity.as_slice(), range, most));
            }
            answer
        };
        walk(&server.etcd_prefix(), ask, &is_wanted, &mut tally)?;
    }
    Ok(tally)
}

/// Of a resource that is not wanted, it reads one entry.
fn walk(
    prefix: &str,
    ask: impl Fn([&[u8]; 2], u64) -> Result<Vec<Entry>, Fault>,
    is_wanted: impl Fn(&str) -> bool,
    tally: &mut Tally,
) -> Result<(), Fault> {
    let beyond = |start: &str| [start.as_bytes(), &[u8::MAX]].concat();
    let (mut from, mut most) = (prefix.as_bytes().to_owned(), 1);
    loop {
        let entries = ask([&from, &beyond(prefix)], most)?;
        if entries.is_empty() {
            return Ok(());
        }
        for Entry { key, value } in entries {
            let text = String::from_utf8_lossy(key.get(prefix.len()..).unwrap_or_default());
            let (resource, start) = resource::of_key(&text);
            (from, most) = ([&key[..], &[0]].concat(), PAGE);
            match resource.filter(|resource| is_wanted(resource)) {
                Some(resource) => *tally.entry((resource, Key::name_in(&value))).or_default() += 1,
                None if start.ends_with('/') => (from, most) = (beyond(&format!("{prefix}{start}")).max(from), 1),
                None => {}
            }
        }
    }
}
