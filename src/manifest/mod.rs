//! Reading, comparing, expanding and patching pods. The controller and the nodes run the same code.

mod compare;
pub mod expand;
pub mod patch;
mod pod;
pub mod yaml;

pub use compare::{Difference, differences, essence};
pub use expand::{Facts, Reference};
pub use pod::{Manifest, Probe, ProbeAction};
