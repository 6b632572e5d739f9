//! The `StaticPodSet` resource and the vocabulary that the controller and the nodes share.

mod attempt;
mod certificates;
mod check;
pub mod conditions;
mod control_plane;
pub mod crd;
mod deployment;
mod etcd;
mod former;
mod history;
mod inputs;
pub mod labels;
mod names;
mod node_status;
mod overlay;
mod overrides;
mod prerequisite;
mod rollout;
mod selector;
mod spec;
mod status;
mod subject;
mod time;
mod window;

pub use attempt::{Attempt, Finding, Phase, Refusal, Setback, SetbackReason, Silence};
pub use certificates::{Certificate, CertificatePolicy, Certificates, Renewer};
pub use check::{CheckOutcome, CheckRun, Checks, When};
pub use conditions::{Condition, ConditionStatus};
pub use control_plane::{
    ControlPlaneSet, ControlPlaneSetSpec, ControlPlaneSetStatus, ControlPlaneState, FailureDomain, MachineStatus,
    MachineTemplate, Replacement, Roster, Strategy,
};
pub use deployment::{Replicas, RevisionedDeployment, RevisionedDeploymentSpec, RevisionedDeploymentStatus};
pub use etcd::{EtcdPolicy, EtcdStatus};
pub use former::{FormerMember, Removal};
pub use history::{RolloutOutcome, RolloutRecord};
pub use inputs::{CopySource, InputKind, InputSpec, InputState, InputStatus, ObjectRef};
pub use names::{ContentHash, NodeName, Revision, Token, Uid, digest};
pub(crate) use names::{is_dns_label, is_dns_subdomain, is_label_value};
pub use node_status::{
    Agreement, Departure, Desire, Drift, FailureOutcome, GuardRecord, Guarding, Installation, Lapse, Membership,
    NodeStatus, Retention, Witness,
};
pub use overlay::{Mount, Overlay};
pub use overrides::Override;
pub use prerequisite::{Awaited, Prerequisite};
pub use rollout::{MaxUnavailable, Rollout};
pub use selector::{InvalidSelector, NodeSelector};
pub use spec::{
    Adoption, DriftPolicy, Fallback, FallbackPolicy, Guard, LogLevel, ManagementState, Paths, StaticPodSet,
    StaticPodSetSpec,
};
pub use status::{
    Carriage, Edit, LiveContent, MOST_NODES, Observation, Progress, Publication, Selection, StaticPodSetStatus,
};
pub use subject::{Subject, SubjectKind};
pub use time::Moment;
pub use window::{Day, InvalidWindow, Opening, Window};

/// The name of the operator: of its Lease, of its service account by default, and as the source of events.
pub const OPERATOR: &str = "static-pod-operator";
