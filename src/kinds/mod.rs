//! The kinds that the operator serves. None imports another.

pub mod control_plane;
pub mod deployment;
pub mod static_pod_set;

use crate::engine::AnyKind;

pub static KINDS: [AnyKind; 3] = [
    AnyKind::of::<static_pod_set::SetSnapshot>(),
    AnyKind::of::<deployment::DeploymentSnapshot>(),
    AnyKind::of::<control_plane::ControlPlaneSnapshot>(),
];
