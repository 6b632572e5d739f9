//! What a revision adds to the pod that kubeadm would write.

use std::collections::BTreeSet;
use std::path::Path;

use crate::api::{ContentHash, NodeName, Paths};
use crate::kinds::static_pod_set::member::Member;
use crate::kubeadm::{Component, Config, HostMount, NODE_IP, NODE_NAME, Settings, Stay};
use crate::manifest::Reference;
use crate::revision::{Content, Document};

pub(super) struct Wishes<'a> {
    component: Component,
    document: &'a Document,
    /// A node's name and address stand as variables in these, so that nodes which differ in nothing else agree.
    pub by_node: Vec<(&'a NodeName, Settings)>,
    /// Whether anything is mounted that only the operator can bring to a node.
    has_files: bool,
}

impl<'a> Wishes<'a> {
    /// `bare` has no entries of the set's. `None` if the content gives no member a pod.
    pub fn of(members: &[Member<'a>], content: &'a Content, bare: &Config, component: Component) -> Option<Self> {
        let (document, stock_pod) = (&content.document, bare.pod(component));
        let stock = Settings::of(&stock_pod, component);
        let shared = document.shared_name();
        let of_member = |member: &Member<'a>| {
            let (mut facts, paths) = (member.node?.facts(document), &member.seen.set.spec.paths);
            facts.replace(&Reference::Name, NODE_NAME);
            facts.replace(&Reference::Ip, NODE_IP);
            let own = content.render(&facts, paths).ok()?.content.document;
            let mut settings = Settings::of(&own.pod_on_model(&stock_pod, paths).ok()?, component);
            share(settings.mounts.values_mut().flatten(), &own, shared.as_ref(), paths);
            let wished = settings.beyond(&stock);
            Some((member.name(), if document.is_overlay() { wished } else { wished.cluster_wide(component) }))
        };
        let by_node: Vec<_> = members.iter().filter_map(of_member).collect();
        let has_files = document.eject_to.is_none() && (shared.is_some() || !document.live.is_empty());
        (!by_node.is_empty()).then_some(Self { component, document, by_node, has_files })
    }

    /// `bare`, with as much as it can carry of what every node has.
    pub fn carried_by(&self, bare: &Config) -> Config {
        let each = self.by_node.iter().map(|(_, settings)| settings.clone());
        let mut common = each.reduce(|common, other| common.shared_with(&other)).unwrap_or_default();
        // Marked as lost, so that no flag goes in that needs it.
        for path in self.by_node.iter().flat_map(|(_, settings)| settings.mounts.keys()) {
            common.mounts.entry(path.clone()).or_default();
        }
        let stay = if self.document.eject_to.is_some() { Stay::ForGood } else { Stay::Borrowed };
        // Under a template even an empty receipt has a job: it tells what kubeadm writes from an edit by hand.
        if common.is_empty() && (self.document.is_overlay() || stay == Stay::ForGood) {
            return bare.clone();
        }
        bare.with(self.component, &common, self.has_files, stay)
    }
}

/// Turns the mounts of a node's `own` files into ones of the copy that every node has, which must exist.
fn share<'a>(
    mounts: impl Iterator<Item = &'a mut HostMount>,
    own: &Document,
    name: Option<&ContentHash>,
    paths: &Paths,
) {
    let files: BTreeSet<(&str, &Path)> = own.files.iter().map(|file| (&*file.volume, Path::new(&file.path))).collect();
    let hash = own.hash();
    for mount in mounts {
        let Some(directory) = own.directory(&mount.name, &hash, paths) else { continue };
        let Ok(inner) = Path::new(&mount.host_path).strip_prefix(directory) else { continue };
        mount.path_type = if files.contains(&(&mount.name, inner)) { "File" } else { "Directory" }.into();
        if let Some(name) = name {
            mount.host_path = mount.host_path.replace(hash.as_str(), name.as_str());
        }
    }
}
