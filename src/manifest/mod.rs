//! Reading, comparing, expanding, patching and merging pods. The controller and the nodes run the same code.

mod compare;
mod downgrade;
pub mod expand;
mod file;
mod invalid;
pub(crate) mod merge;
pub mod patch;
mod pod;
pub mod yaml;

pub use compare::differences;
pub(crate) use compare::template_of;
pub use downgrade::Downgrade;
pub use expand::{Facts, Reference};
pub use file::{ManifestFile, Ownership};
pub use invalid::Invalid;
pub use pod::{Manifest, Probe, ProbeAction};
pub(crate) use pod::{fill_priority, priority_of};
