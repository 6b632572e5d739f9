//! The `RevisionedDeployment` and its reconcilers.

mod prune;
mod revision;
mod snapshot;
mod views;
mod wanted;
mod workload;

pub use snapshot::DeploymentSnapshot;
pub use views::{DeploymentView, ReplicaView};

use crate::api::labels;
use crate::engine::Collection;

const DEPLOYMENTS: Collection<DeploymentView> = Collection::namespaced("apps/v1", "Deployment");
const REPLICAS: Collection<ReplicaView> = Collection::namespaced("v1", "Pod").with_label(labels::DEPLOYMENT);
