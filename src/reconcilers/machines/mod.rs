//! The plans that concern Machines: a StaticPodSet's deletion gate, the ControlPlaneSet, and what either leaves
//! behind when it is deleted.

mod control_plane;
pub(crate) mod effect;
pub(crate) mod indexes;
mod leftovers;

pub use effect::{MachineEffect, MachineFact, MachineMemory};
pub use leftovers::{Sweep, leftovers};

use super::Planner;
use super::conditions::urgent;
use super::status::StatusReconciler;
use crate::cache::{ControlPlaneSnapshot, MachineAccess};

pub const CONTROL_PLANE_PLANNERS: [Planner<ControlPlaneSnapshot>; 2] =
    [Planner::of::<control_plane::Replacer>(false), Planner::of::<StatusReconciler<ControlPlaneSnapshot>>(false)];

/// Why no Machine can be seen, if waiting will not cure it.
pub(crate) fn blindness(access: MachineAccess) -> Option<(&'static str, String)> {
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
