//! Which nodes an API server waits for before it changes the keys that it reads and writes with.

use std::collections::BTreeSet;

use super::member::{Member, drift_since};
use crate::api::{ContentHash, NodeName, NodeStatus, Revision};
use crate::kubeadm::Component;

/// A manifest that someone has changed may have any keys.
fn agrees(entry: &NodeStatus, revision: Revision) -> bool {
    let installation = &entry.installation;
    let agreed = installation.agreement.as_ref().map(|agreement| agreement.revision);
    [agreed, installation.current_revision].contains(&Some(revision))
        && drift_since(entry, installation).is_none_or(|drift| drift.manifest.is_none())
}

impl Member<'_> {
    /// None unless the set is the API server's.
    fn other_servers(&self) -> impl Iterator<Item = &NodeStatus> {
        let is_server = self.is_api_server();
        self.seen.set.status().members().filter(move |entry| is_server && entry.node_name != *self.name())
    }

    fn is_api_server(&self) -> bool {
        Component::named(self.seen.set.operand_namespace(), self.seen.set.name()) == Some(Component::ApiServer)
    }

    /// The other API servers that are not known to get on with the keys of `revision`. Those outside the set never are.
    pub(super) fn dissenters(&self, revision: Revision) -> Vec<NodeName> {
        let members = self.other_servers().filter(|entry| !agrees(entry, revision)).map(|entry| &entry.node_name);
        members.chain(self.seen.outsiders.iter().filter(|_| self.is_api_server())).cloned().collect()
    }

    /// What the others take the keys of `revision` to be. A file on the nodes need not be the same on each.
    pub(super) fn peer_keys(&self, revision: Revision) -> BTreeSet<ContentHash> {
        let agreeing = self.other_servers().filter(|entry| agrees(entry, revision));
        agreeing.filter_map(|entry| Some(entry.installation.agreement.as_ref()?.keys.clone())).collect()
    }
}
