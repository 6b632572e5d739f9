//! Everything that a plan may know about one ControlPlaneSet, and where it comes from.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Replacer;
use crate::api::conditions::MACHINES_PROGRESSING;
use crate::api::{ControlPlaneSet, ControlPlaneSetStatus, Moment, NodeName, Observation, Roster, Subject};
use crate::common::machines::{self, Fleet, MACHINES, MachineAccess, MachineView};
use crate::common::status::{self, ClusterOperatorState, Folded, StatusReconciler};
use crate::common::{CONTROL_PLANES, NODES, NodeView, is_synced};
use crate::engine::{Change, Collection, Effect, Kind, Planner, Query, Snapshot, World, parts};

parts!(ControlPlaneSetStatus { observation: Observation, roster: Roster });

#[derive(Clone)]
pub struct ControlPlaneSnapshot {
    pub now: Moment,
    pub set: Arc<ControlPlaneSet>,
    status: ControlPlaneSetStatus,
    /// With the Machines of the set's namespace.
    pub fleet: Fleet,
    /// Those of the Machines.
    nodes: BTreeMap<NodeName, Arc<NodeView>>,
    cluster_operator: ClusterOperatorState,
}

impl ControlPlaneSnapshot {
    pub fn is_ready(&self, machine: &MachineView) -> bool {
        machine.is_ready(|node| self.nodes.get(node).map(AsRef::as_ref))
    }
}

impl Snapshot for ControlPlaneSnapshot {
    fn now(&self) -> Moment {
        self.now
    }

    fn subject(&self) -> &dyn Subject {
        &*self.set
    }
}

impl Kind for ControlPlaneSnapshot {
    type Subject = ControlPlaneSet;
    type Status = ControlPlaneSetStatus;
    const SUBJECTS: Collection<ControlPlaneSet> = CONTROL_PLANES;
    const RECONCILERS: &'static [Planner] = &[Planner::of::<Replacer>(), Planner::of::<StatusReconciler<Self>>()];

    fn watches(world: &World) -> Vec<Query> {
        machines::watches(world).into_iter().chain([NODES.all()]).chain(status::watch(world)).collect()
    }

    fn concerns(set: &ControlPlaneSet, change: &Change) -> bool {
        // Sets refuse each other's Machines, and only the Machines know which Nodes are a set's.
        change.of(&CONTROL_PLANES, set).is_some()
            || change.of(&NODES, set).is_some()
            || change.of(&MACHINES, set).is_some_and(|machine| machine.namespace == set.operand_namespace())
            || status::concerns(set, change)
    }

    fn take(world: &World, set: Arc<ControlPlaneSet>, now: Moment) -> Option<Self> {
        let fleet = Fleet::take(world, |machine| machine.namespace == set.operand_namespace());
        let all = world.all(&NODES);
        let nodes = fleet.iter().filter_map(|machine| all.shared(machine.node.as_ref()?.as_str()));
        let nodes = nodes.map(|node| (node.name.clone(), node)).collect();
        (is_synced(world) && !matches!(fleet.access, MachineAccess::Off | MachineAccess::Loading)).then(|| Self {
            now,
            status: set.status.clone().unwrap_or_default(),
            fleet,
            nodes,
            cluster_operator: ClusterOperatorState::of(world, set.name()),
            set,
        })
    }

    fn status(&self) -> &ControlPlaneSetStatus {
        &self.status
    }

    fn leftovers(world: &World) -> Vec<Vec<Effect>> {
        machines::leftovers(world)
    }
}

impl Folded for ControlPlaneSnapshot {
    const PROGRESS: &'static str = MACHINES_PROGRESSING;

    fn shortfall(&self) -> Option<String> {
        let down = self.status.roster.unavailable_replicas;
        (down > 0).then(|| format!("{down} of {} indexes have no ready Machine", self.set.spec.replicas))
    }

    fn cluster_operator(&self) -> &ClusterOperatorState {
        &self.cluster_operator
    }

    fn is_reported(&self) -> bool {
        self.status.roster.reported_generation == self.set.metadata.generation
    }
}
