//! What the kinds share: the views of common objects, publishing revisions, folding status, and disruption budgets.

pub mod disruption;
mod image;
pub mod machines;
mod nodes;
mod objects;
pub mod revisions;
pub mod status;

pub use image::OperatorImage;
pub use nodes::{NODES, NodeView};
pub use objects::{CONFIG_MAPS, ObjectView, Owner, RevisionMark, SECRETS, id, immutable_secret, owned_by};
pub(crate) use objects::{annotation, label, uid};

use std::sync::Arc;

use crate::api::{ControlPlaneSet, StaticPodSet, SubjectKind};
use crate::engine::{Collection, DEFINITIONS, Query, World};

pub const SETS: Collection<StaticPodSet> = Collection::cluster(SubjectKind::API_VERSION, "StaticPodSet");
pub const CONTROL_PLANES: Collection<ControlPlaneSet> =
    Collection::cluster(SubjectKind::API_VERSION, "ControlPlaneSet");

/// Whether the watches that always run have listed.
pub fn is_synced(world: &World) -> bool {
    [SETS.all(), NODES.all(), DEFINITIONS.all()].iter().all(|query| world.store(query).synced)
}

/// Whether the operator can see into a subject's namespace.
#[derive(Clone, Debug, PartialEq)]
pub enum Visibility {
    Visible,
    /// With the operator's own account, as `namespace:name`.
    Forbidden {
        account: Arc<str>,
    },
}

impl Visibility {
    /// `None` until these watches have all listed, or one has been refused.
    pub fn of(world: &World, watches: &[Query]) -> Option<Self> {
        let mut stores = watches.iter().map(|query| world.store(query));
        if stores.clone().any(crate::engine::Store::is_forbidden) {
            return Some(Self::Forbidden { account: world.account.clone() });
        }
        stores.all(|store| store.synced).then_some(Self::Visible)
    }
}
