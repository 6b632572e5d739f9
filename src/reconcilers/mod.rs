//! The reconcilers. Each is a pure function from a [`Snapshot`] to a [`Plan`], and can write only its own fields.

pub mod conditions;
pub(crate) mod deployment;
pub(crate) mod disruption;
pub(crate) mod effect;
pub(crate) mod lease;
pub(crate) mod machines;
pub(crate) mod memory;
pub mod objects;
pub(crate) mod plan;
pub(crate) mod revision;
pub(crate) mod status;

pub use deployment::DEPLOYMENT_PLANNERS;
pub use effect::{AvailablePeer, Effect, Event, Fact, Kind, StatusApply};
pub use lease::Renewal;
pub use machines::{CONTROL_PLANE_PLANNERS, MachineEffect, MachineFact, MachineMemory, Sweep, leftovers};
pub use memory::{Answer, Memory};
pub use plan::Steps;

use serde::Serialize;

pub(crate) use self::plan::Plan;
use crate::api::NodeStatus;
use crate::cache::{Seen, Snapshot};
use crate::kinds::static_pod_set::{deletion_gate, guard, installer, node_status, prune};

/// The types `Set` and `Node` are the only status that a reconciler's plan can hold.
pub(crate) trait Reconciler: Sized {
    const MANAGER: &'static str;
    /// The condition that reports this reconciler's own trouble.
    const DEGRADED: &'static str;
    const OTHER_CONDITIONS: &'static [&'static str] = &[];
    /// The snapshot of the kind that it plans for.
    type Seen: Seen;
    type Set: Clone + PartialEq + Serialize;
    /// Its fields in each entry of `nodeStatuses`: `()` for a kind that has none.
    type Node: Clone + Default + PartialEq + Serialize;

    fn set_fields(status: &<Self::Seen as Seen>::Status) -> &Self::Set;
    fn node_fields(entry: &NodeStatus) -> &Self::Node;
    fn plan(seen: &Self::Seen, memory: &Memory, plan: &mut Plan<Self>);
}

/// A reconciler, as the controller and the simulator run it.
pub struct Planner<S = Snapshot> {
    /// Its field manager.
    pub manager: &'static str,
    pub plan: fn(&S, &Memory) -> Steps,
    /// Whether it waits for the content of inputs and revisions to be fetched. The others learn of it by a wake.
    pub fetches: bool,
}

// Derived, these would ask the same of the snapshot.
impl<S> Clone for Planner<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Planner<S> {}

impl<S: Seen> Planner<S> {
    const fn of<R: Reconciler<Seen = S>>(fetches: bool) -> Self {
        let plan = |seen: &S, memory: &Memory| {
            let mut plan = Plan::<R>::new(seen);
            R::plan(seen, memory, &mut plan);
            plan.finish(memory)
        };
        Self { manager: R::MANAGER, plan, fetches }
    }
}

pub const PLANNERS: [Planner; 7] = [
    Planner::of::<node_status::NodeStatusReconciler>(false),
    Planner::of::<revision::RevisionReconciler>(true),
    Planner::of::<installer::Installer>(false),
    Planner::of::<prune::Pruner>(false),
    Planner::of::<guard::GuardReconciler>(false),
    Planner::of::<deletion_gate::DeletionGate>(false),
    Planner::of::<status::StatusReconciler<Snapshot>>(false),
];
