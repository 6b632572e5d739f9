//! The part of a set's status that one reconciler owns.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::api::{
    Carriage, Departure, Desire, Guarding, Installation, Membership, NodeName, NodeStatus, Observation, Progress,
    Publication, Retention, Selection, StaticPodSetStatus,
};
use crate::engine::{Fields, Part, parts};

parts!(StaticPodSetStatus {
    observation: Observation,
    selection: Selection,
    publication: Publication,
    progress: Progress,
    carriage: Carriage,
});
parts!(NodeStatus {
    membership: Membership,
    desire: Desire,
    installation: Installation,
    retention: Retention,
    guarding: Guarding,
    departure: Departure,
});

/// `S` at the top of the status, and `N` in each entry of `nodeStatuses`.
pub struct PerNode<S, N> {
    pub set: S,
    /// A plan starts without the retired entries, and so drops its fields from them.
    pub nodes: BTreeMap<NodeName, N>,
}

/// A reconciler that has no field in an entry does not hold that entry.
fn held<'a, N: Default + PartialEq + 'a>(
    entries: impl Iterator<Item = (&'a NodeName, &'a N)>,
) -> impl Iterator<Item = (&'a NodeName, &'a N)> {
    let blank = N::default();
    entries.filter(move |(_, fields)| **fields != blank)
}

impl<S: Part<StaticPodSetStatus>, N: Part<NodeStatus> + Default> Fields<StaticPodSetStatus> for PerNode<S, N> {
    fn start(status: &StaticPodSetStatus) -> Self {
        let nodes = status.members().map(|entry| (entry.node_name.clone(), N::of(entry).clone())).collect();
        Self { set: S::of(status).clone(), nodes }
    }

    fn are_in(&self, status: &StaticPodSetStatus) -> bool {
        let stored: BTreeMap<&NodeName, &N> =
            held(status.node_statuses.iter().map(|entry| (&entry.node_name, N::of(entry)))).collect();
        self.set == *S::of(status) && held(self.nodes.iter()).eq(stored)
    }
}

impl<S: Serialize, N: Serialize + Default + PartialEq> Serialize for PerNode<S, N> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Status<'a, S, N> {
            #[serde(flatten)]
            set: &'a S,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            node_statuses: Vec<Entry<'a, N>>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry<'a, N> {
            node_name: &'a NodeName,
            #[serde(flatten)]
            fields: &'a N,
        }
        let node_statuses = held(self.nodes.iter()).map(|(node_name, fields)| Entry { node_name, fields }).collect();
        Status { set: &self.set, node_statuses }.serialize(serializer)
    }
}
