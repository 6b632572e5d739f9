//! The StaticPodSet. Each folder is a reconciler, and the files beside them are what they share.

pub mod deletion_gate;
pub mod guard;
pub mod installer;
pub mod node_status;
pub mod prune;
pub mod revision;

pub(crate) mod blocker;
pub mod budget;
mod ending;
mod group;
mod member;
mod silence;
pub(crate) mod start;
pub mod state;
