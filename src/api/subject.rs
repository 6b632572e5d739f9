//! What the kinds that the controller serves have in common.

use std::any::Any;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;

use super::{Condition, LogLevel, StaticPodSet, Uid, labels};

/// The kinds that the controller serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SubjectKind {
    /// A static pod on each selected node.
    #[default]
    StaticPodSet,
    /// A Deployment with revisioned configuration.
    RevisionedDeployment,
    /// The control plane's Machines.
    ControlPlaneSet,
}

impl SubjectKind {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::StaticPodSet, Self::RevisionedDeployment, Self::ControlPlaneSet];

    /// That of all three.
    pub const API_VERSION: &str = "staticpod.dev/v1alpha1";

    /// The `kind` of such an object.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::StaticPodSet => "StaticPodSet",
            Self::ControlPlaneSet => "ControlPlaneSet",
            Self::RevisionedDeployment => "RevisionedDeployment",
        }
    }

    /// The label that names an object's owner. Each kind has its own, so that no selector takes in a namesake's.
    pub fn label(self) -> &'static str {
        match self {
            Self::StaticPodSet => labels::SET,
            Self::ControlPlaneSet => labels::CONTROL_PLANE_SET,
            Self::RevisionedDeployment => labels::DEPLOYMENT,
        }
    }
}

/// A cluster-scoped object that reconcilers plan for. Only its kind and name together identify it.
pub trait Subject: Any + Send + Sync {
    /// Which of the kinds it is.
    fn subject_kind(&self) -> SubjectKind;
    /// Its standard object metadata.
    fn metadata(&self) -> &ObjectMeta;
    /// The conditions in its status.
    fn conditions(&self) -> &[Condition];
    /// For the objects that it makes. `None` for one that has not been through the API server.
    fn as_owner(&self) -> Option<OwnerReference>;
    /// Where the objects that its plans name are.
    fn operand_namespace(&self) -> &str;

    /// How much to log about it.
    fn log_level(&self) -> LogLevel {
        LogLevel::Normal
    }

    /// Its name, unique within its kind.
    fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    /// Tells it from an earlier object of the same name.
    fn uid(&self) -> Uid {
        self.metadata().uid.as_deref().unwrap_or_default().into()
    }

    /// The condition of this type, if it has been written.
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.kind == kind)
    }
}

impl dyn Subject {
    /// The object itself, if it is a `K`.
    pub fn downcast<K: Subject>(&self) -> Option<&K> {
        (self as &dyn Any).downcast_ref()
    }
}

impl Subject for StaticPodSet {
    fn subject_kind(&self) -> SubjectKind {
        SubjectKind::StaticPodSet
    }

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn as_owner(&self) -> Option<OwnerReference> {
        kube::Resource::controller_owner_ref(self, &())
    }

    fn conditions(&self) -> &[Condition] {
        &self.status().conditions
    }

    fn operand_namespace(&self) -> &str {
        StaticPodSet::operand_namespace(self)
    }

    fn log_level(&self) -> LogLevel {
        self.spec.operator_log_level
    }
}
