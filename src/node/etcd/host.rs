//! What the node must offer for etcd to be found and asked.

use std::collections::BTreeMap;
use std::io;

use crate::node::{Container, Host, Sandbox};

/// Each `url` is a member's client URL. Where it has TLS, the `identities` are tried in turn.
pub trait EtcdHost {
    /// `None` if the runtime does not say.
    fn launch(&self, sandbox: &Sandbox, container: &Container) -> Option<Launch>;
    /// Up to that many bytes of a file of the node. `None` if it cannot be read.
    fn read_at(&self, path: &str, offset: u64, length: usize) -> Option<Vec<u8>>;
    /// Asks all at once, so that the dead do not make the others' answers old.
    fn ask(&self, urls: &[&str], identities: &[Identity]) -> Vec<Result<Answer, Fault>>;
    /// As that member has them, which needs no quorum.
    fn members(&self, url: &str, identities: &[Identity]) -> Result<Vec<Listed>, Fault>;
    /// `url` must be the leader's. Returns once `successor` leads.
    fn hand_over(&self, url: &str, identities: &[Identity], successor: u64) -> Result<(), Fault>;
    /// Up to `most` entries with keys from the first of `range` to before the second, in order.
    fn entries(&self, url: &str, identities: &[Identity], range: [&[u8]; 2], most: u64) -> Result<Vec<Entry>, Fault>;
    /// Gives `sink` the member's database piece by piece, and then its SHA-256.
    fn snapshot(
        &self,
        url: &str,
        identities: &[Identity],
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), Fault>;
}

/// How a running container was started, with what its image and the kubelet have added.
#[derive(Clone, Default)]
pub struct Launch {
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// The command line of a process called `etcd` in it, whatever has started that.
    pub etcd: Option<Vec<String>>,
    /// The pod's own.
    pub address: Option<String>,
}

/// A certificate and its key, in PEM. It has no `Debug`, so that it cannot end up in a log.
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Identity {
    /// From these two files of the node.
    pub(in crate::node) fn read(host: &dyn Host, (certificate, key): &(String, String)) -> Option<Self> {
        Some(Self { certificate: host.read_file(certificate)?, key: host.read_file(key)? })
    }
}

/// Something stored. It has no `Debug` either.
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub id: u64,
    pub leader: Option<u64>,
    pub version: String,
    pub database_bytes: u64,
    /// The last entry that it has applied.
    pub applied: u64,
    pub is_learner: bool,
    /// Whether it has just served a linearizable read. For that a quorum must confirm the leader, and this member must
    /// have applied all that was committed.
    pub is_current: bool,
}

/// An entry of the member list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    pub id: u64,
    /// Empty, like `urls`, until it has started once.
    pub name: String,
    pub urls: Vec<String>,
    pub is_learner: bool,
}

/// No text quotes an address or a path, which may have come from a Secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// As a member does that has had no quorum since it started.
    #[error("it accepts connections and answers none")]
    Stalled,
    #[error("its authentication admits none of the node's certificates")]
    Denied,
    #[error("{0}")]
    Other(String),
}
