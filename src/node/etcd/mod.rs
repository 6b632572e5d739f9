//! What a node does for a pod that is a member of an etcd. etcd itself is asked, since neither the Nodes nor the probes
//! say who its members are, or whether they serve.

mod data;
mod host;
mod inquiry;
mod quorum;
mod record;
mod release;
mod setup;
mod shell;
mod snapshots;
mod steps;

pub use host::{Answer, Entry, EtcdHost, Fault, Identity, Launch, Listed};
pub(super) use inquiry::{CatchUp, headcount, lag};
pub use record::EtcdRecord;
pub(super) use release::downgrade;
pub(super) use steps::{Consent, Stop, consent, obstacle, tell};

/// Ends each message about an etcd that cannot be asked.
const WAY_OUT: &str = "set spec.etcd: Ignore and spec.rollout.minAvailable to go on without etcd's word";
