//! What the controller and a node say to each other, and the pods that carry it.

mod format;
mod order;
pub mod pod;
mod report;
mod trial;

pub use format::FormatError;
pub(crate) use format::{read_stamped, stamp};
pub use order::{
    Audit, Census, Commit, HealthGate, Latest, Order, Payload, Peer, Permit, Prune, Rejection, Renewal, Site, Stage,
    SyncOrder, Takeover, Target, Task, UpgradeCheck,
};
pub use report::{Checked, EtcdReport, Failure, Headcount, MOST_SILENT_PEERS, Outcome, Report, Standing};
pub use trial::Trial;

pub use crate::api::Refusal;
