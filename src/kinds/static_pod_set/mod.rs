//! The StaticPodSet. Each folder is a reconciler, and the files beside them are what they share.

mod deletion_gate;
mod guard;
mod installer;
mod kubeadm;
mod node_status;
mod prune;
mod revision;

pub(crate) mod blocker;
pub mod budget;
mod certificates;
mod checks;
mod config_view;
mod controls;
mod ending;
mod fields;
mod group;
pub mod job;
mod keys;
mod lease;
mod member;
pub mod objects;
pub mod owner;
mod pod_view;
mod silence;
mod snapshot;
pub(crate) mod start;
pub mod state;

pub use self::config_view::ConfigView;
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
    Planner::of::<kubeadm::KubeadmReconciler>(),
    Planner::of::<StatusReconciler<SetSnapshot>>(),
];
