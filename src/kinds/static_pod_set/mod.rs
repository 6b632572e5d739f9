//! The StaticPodSet and its reconcilers.

pub mod deletion_gate;
pub mod guard;
pub mod installer;
pub mod node_status;
pub mod prune;
pub mod revision;
