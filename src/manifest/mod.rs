//! Reading, comparing, expanding, patching and merging pods. The controller and the nodes run the same code.

mod compare;
pub mod container;
mod downgrade;
pub mod expand;
mod field;
mod file;
pub mod flags;
mod images;
mod invalid;
pub(crate) mod merge;
pub mod patch;
mod pod;
pub(crate) mod quantity;
mod service;
mod strictness;
pub(crate) mod surplus;
mod traps;
pub(crate) mod typed;
pub mod yaml;

pub use compare::{differences, is_same_but_for_flag_order};
pub(crate) use compare::{has_same_effect, template_of, unmarked};
pub use downgrade::Downgrade;
pub(crate) use downgrade::{Kinship, kinship};
pub use expand::{Facts, Reference};
pub(crate) use field::{Field, is_set};
pub use file::{ManifestFile, Ownership};
pub(crate) use images::repository;
pub use invalid::Invalid;
pub use pod::Manifest;
pub(crate) use pod::{fill_priority, priority_of};
pub(crate) use service::with_variables;
pub use service::{Probe, ProbeAction, ProbeKind, Restart, Service};
pub(crate) use strictness::{LAST_STRICT_KUBELET, too_new_for_a_file};
pub(crate) use traps::{outright_traps, traps};
