//! The steps of a node's update. Each may be killed at any point and run again, or run late.

mod ahead;
mod audit;
mod census;
mod commit;
mod eject;
mod inspect;
mod owner;
mod preflight;
mod provision;
mod prune;
mod refresh;
mod restore;
mod stage;
mod survey;
mod sync;
mod takeover;
mod trial;
mod undo;
mod upgrade_check;
mod usher;
mod watchdog;

pub use audit::{Auditor, drift};
pub use census::census;
pub use commit::commit;
pub use inspect::check;
pub use provision::{provision, provision_files};
pub use prune::prune;
pub use restore::{RestoreOptions, restore};
pub use stage::stage;
pub use survey::{Survey, survey};
pub use sync::sync;
pub use upgrade_check::{Checker, tidy};
pub use usher::{Reach, Switchboard, Usher};
pub use watchdog::Watchdog;
