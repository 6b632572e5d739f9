//! What the controller and a node say to each other, and the pods that carry it.

mod messages;
pub mod pod;

pub use messages::{
    Audit, Commit, Failure, Gate, MOST_SILENT_PEERS, Order, Outcome, Payload, Peer, Permit, Prune, Refusal, Report,
    Site, Stage, Standing, SyncOrder, Takeover, Target, Task,
};
pub(crate) use messages::{read_stamped, stamp};
