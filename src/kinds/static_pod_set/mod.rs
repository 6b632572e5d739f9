//! The StaticPodSet. Each folder is a reconciler, and the files beside them are what they share.

mod deletion_gate;
mod guard;
mod installer;
mod node_status;
mod prune;
mod revision;

pub(crate) mod blocker;
pub mod budget;
mod checks;
mod ending;
mod fields;
mod group;
mod lease;
mod member;
pub mod objects;
mod pod_view;
mod silence;
mod snapshot;
pub(crate) mod start;
pub mod state;

use self::fields::PerNode;
pub use self::lease::Renewal;
pub use self::pod_view::{Ending, PODS, PodView};
pub use self::snapshot::SetSnapshot;
use crate::common::status::StatusReconciler;
use crate::engine::Planner;

const RECONCILERS: &[Planner] = &[
    Planner::of::<node_status::NodeStatusReconciler>(),
    Planner::of::<revision::RevisionReconciler>(),
    Planner::of::<installer::Installer>(),
    Planner::of::<prune::Pruner>(),
    Planner::of::<guard::GuardReconciler>(),
    Planner::of::<deletion_gate::DeletionGate>(),
    Planner::of::<StatusReconciler<SetSnapshot>>(),
];
