//! Reading, comparing, expanding and patching pods. The controller and the nodes run the same code.

mod compare;
pub mod expand;
mod invalid;
pub mod patch;
mod pod;
pub mod yaml;

pub use compare::{Difference, differences, essence};
pub use expand::{Facts, Reference};
pub use invalid::Invalid;
pub use pod::{Manifest, Probe, ProbeAction};
pub(crate) use pod::{fill_priority, priority_of};
