//! Machines, which the deletion gate holds and a ControlPlaneSet replaces. They are watched only if
//! `manifests/machines` is installed.

mod edits;
pub mod indexes;
mod leftovers;
mod view;

use std::sync::Arc;

pub use self::edits::{edit, request, without_finalizers, without_hooks};
pub use self::leftovers::leftovers;
pub use self::view::MachineView;
use super::CONTROL_PLANES;
use crate::api::ControlPlaneSet;
use crate::api::conditions::urgent;
use crate::engine::{Collection, Query, World};

pub const MACHINE_DEFINITION: &str = "machines.machine.openshift.io";
/// In every namespace: a member's Machine may be in any.
pub const MACHINES: Collection<MachineView> = Collection::cluster("machine.openshift.io/v1beta1", "Machine");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MachineAccess {
    /// `manifests/machines` is not installed.
    #[default]
    Off,
    /// The cluster has no Machine API.
    Unserved,
    Forbidden,
    Loading,
    Visible,
}

/// What a plan may know about Machines. Unless they are visible, the lists are empty and mean nothing.
#[derive(Clone, Default)]
pub struct Fleet {
    pub access: MachineAccess,
    pub machines: Vec<Arc<MachineView>>,
    pub control_planes: Vec<Arc<ControlPlaneSet>>,
}

impl MachineAccess {
    fn of(world: &World) -> Self {
        let stores = || [MACHINES.all(), CONTROL_PLANES.all()].map(|query| world.store(&query));
        match () {
            () if !world.defines(ControlPlaneSet::DEFINITION) => Self::Off,
            () if !world.defines(MACHINE_DEFINITION) => Self::Unserved,
            () if stores().iter().any(|store| store.is_forbidden()) => Self::Forbidden,
            () if stores().iter().any(|store| !store.synced) => Self::Loading,
            () => Self::Visible,
        }
    }
}

impl Fleet {
    pub fn take(world: &World, is_relevant: impl Fn(&MachineView) -> bool) -> Self {
        match MachineAccess::of(world) {
            MachineAccess::Visible => Self {
                access: MachineAccess::Visible,
                machines: world.all(&MACHINES).select(is_relevant).collect(),
                control_planes: world.all(&CONTROL_PLANES).select(|_| true).collect(),
            },
            access => Self { access, ..Self::default() },
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &MachineView> + Clone {
        self.machines.iter().map(AsRef::as_ref)
    }
}

pub fn watches(world: &World) -> Vec<Query> {
    match MachineAccess::of(world) {
        MachineAccess::Off => Vec::new(),
        MachineAccess::Unserved => vec![CONTROL_PLANES.all()],
        _ => vec![CONTROL_PLANES.all(), MACHINES.all()],
    }
}

/// Why no Machine can be seen, if waiting will not cure it.
pub fn blindness(access: MachineAccess) -> Option<(&'static str, String)> {
    let switch = "run `kubectl apply -k manifests/machines`, or set the chart's machines.enabled";
    match access {
        MachineAccess::Off => Some((urgent::MACHINES_OFF, format!("support for Machines is off; {switch}"))),
        MachineAccess::Unserved => Some((
            urgent::NO_MACHINE_API,
            "the cluster does not serve machine.openshift.io Machines; install a machine controller".into(),
        )),
        // Not urgent: the definition is applied a moment before the role.
        MachineAccess::Forbidden => {
            Some(("MachinesForbidden", format!("the operator may not read Machines; {switch}")))
        }
        MachineAccess::Loading | MachineAccess::Visible => None,
    }
}
