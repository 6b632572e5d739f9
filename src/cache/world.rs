//! What the watches have shown so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::machines::concerns_gate;
use super::stock::plain_inputs;
use super::{
    BudgetView, ClusterOperatorView, Lookup, MachineView, NodeView, ObjectView, PodView, Snapshot, Source, Stock,
    Visibility, Workloads,
};
use crate::api::{ContentHash, ControlPlaneSet, Moment, ObjectRef, RevisionedDeployment, StaticPodSet, Subject};
use crate::reconcilers::objects::budget_name;
use crate::revision::{Content, DecodeError, Input, InputKind, InputRef, Recipe, live_secret};

/// One watch's objects, by name.
#[derive(Clone)]
pub struct Store<V> {
    pub objects: BTreeMap<String, Arc<V>>,
    /// Whether a whole list has arrived. Before that, absence means nothing.
    pub synced: bool,
    pub forbidden: bool,
    /// The highest resource version seen, by which a writer knows that the watch has caught up with it.
    pub version: u64,
    /// When the last whole list was asked for. It takes in every earlier write, even one whose object has gone since
    /// and so left no version behind.
    pub listed_at: Option<Instant>,
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), synced: false, forbidden: false, version: 0, listed_at: None }
    }
}

#[derive(Clone, Default)]
pub struct Namespace {
    pub pods: Store<PodView>,
    pub config_maps: Store<ObjectView>,
    pub secrets: Store<ObjectView>,
    pub budgets: Store<BudgetView>,
    /// The content of the ConfigMaps and Secrets in use, with the version that the watch showed when it was asked for.
    contents: BTreeMap<InputRef, (String, Fetched)>,
}

#[derive(Clone)]
pub enum Fetched {
    Input(Arc<Input>),
    Revision(Result<Arc<Content>, DecodeError>),
}

/// An object whose content a set needs, and the cache lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub object: InputRef,
    version: String,
    is_revision: bool,
}

#[derive(Clone, Default)]
pub struct World {
    /// The image that node-side pods run.
    pub image: Arc<str>,
    /// The operator's service account, as `namespace:name`.
    pub account: Arc<str>,
    pub sets: Store<StaticPodSet>,
    /// Empty while the cluster lacks their CRD.
    pub deployments: Store<RevisionedDeployment>,
    pub nodes: Store<NodeView>,
    /// The resource version of each of the cluster's CRDs.
    pub definitions: Store<String>,
    pub cluster_operators: Store<ClusterOperatorView>,
    pub namespaces: BTreeMap<String, Namespace>,
    pub control_planes: Store<ControlPlaneSet>,
    /// By `namespace/name`.
    pub machines: Store<MachineView>,
    /// For each namespace that has a `RevisionedDeployment`.
    pub workloads: BTreeMap<String, Workloads>,
    pub sources: BTreeMap<ObjectRef, Source>,
}

impl Namespace {
    pub fn store(&self, kind: InputKind) -> &Store<ObjectView> {
        match kind {
            InputKind::ConfigMap => &self.config_maps,
            InputKind::Secret => &self.secrets,
        }
    }

    pub(super) fn lookup(&self, object: &InputRef) -> Lookup<&Fetched> {
        let Some(view) = self.store(object.kind).objects.get(&object.name) else { return Lookup::Absent };
        let content = self.contents.get(object).filter(|(version, _)| *version == view.resource_version);
        content.map_or(Lookup::Unread, |(_, fetched)| Lookup::Found(fetched))
    }

    pub(super) fn flags(&self) -> [(bool, bool); 4] {
        let (pods, maps, secrets, budgets) = (&self.pods, &self.config_maps, &self.secrets, &self.budgets);
        [
            (pods.synced, pods.forbidden),
            (maps.synced, maps.forbidden),
            (secrets.synced, secrets.forbidden),
            (budgets.synced, budgets.forbidden),
        ]
    }
}

/// The objects whose content the subject's plans read, each with whether it is a revision.
fn in_use(subject: &dyn Subject) -> BTreeMap<InputRef, bool> {
    let Some(recipe) = Recipe::of(subject) else { return BTreeMap::new() };
    let mut revisions = vec![recipe.publication.latest_available_revision, recipe.pinned_revision];
    if let Some(status) = subject.downcast().map(StaticPodSet::status) {
        revisions.push(status.progress.stable_revision);
        revisions.extend(status.members().map(|entry| entry.installation.attempt.as_ref()?.revision));
    }
    let revisions: BTreeSet<_> = revisions.into_iter().flatten().collect();
    let revisions = revisions.into_iter().map(|revision| (recipe.revision_secret(revision), true));
    plain_inputs(recipe).map(|input| (input, false)).chain(revisions).collect()
}

impl World {
    pub fn is_synced(&self) -> bool {
        self.sets.synced && self.nodes.synced && self.definitions.synced
    }

    /// `None` if the set is gone, or until every watch that its plans rely on has synced.
    pub fn snapshot(&self, name: &str, now: Moment) -> Option<Snapshot> {
        let set = self.sets.objects.get(name).filter(|_| self.is_synced())?;
        let namespace = self.namespaces.get(set.operand_namespace())?;
        let is_forbidden = namespace.flags().iter().any(|&(_, forbidden)| forbidden);
        if !is_forbidden && !namespace.flags().iter().all(|&(synced, _)| synced) {
            return None;
        }
        let group = set.spec.rollout.group.as_ref();
        let entries: BTreeSet<&str> = set.status().node_statuses.iter().map(|entry| entry.node_name.as_str()).collect();
        let is_relevant = |node: &&Arc<NodeView>| {
            entries.contains(node.name.as_str()) || set.spec.node_selector.matches(&node.labels)
        };
        let mut snapshot = Snapshot {
            now,
            set: set.clone(),
            group: self
                .sets
                .objects
                .values()
                .filter(|other| group.is_some() && other.spec.rollout.group.as_ref() == group && other.name() != name)
                .cloned()
                .collect(),
            image: self.image.clone(),
            nodes: self
                .nodes
                .objects
                .values()
                .filter(is_relevant)
                .map(|node| (node.name.clone(), node.clone()))
                .collect(),
            visibility: Visibility::Forbidden { account: self.account.clone() },
            pods: BTreeMap::new(),
            stock: Stock::default(),
            live_snapshots: BTreeMap::new(),
            budget: None,
            cluster_operator: self.cluster_operator(name),
            fleet: self.fleet(|machine| concerns_gate(set, machine)),
        };
        if !is_forbidden {
            fill(&mut snapshot, set, namespace);
            snapshot.stock = Stock::take(self, namespace, (&**set).into());
        }
        Some(snapshot)
    }

    /// The content that should be fetched before planning for `subject`.
    pub fn wanted(&self, subject: &dyn Subject) -> Vec<Wanted> {
        let Some(namespace) = self.namespaces.get(subject.operand_namespace()) else { return Vec::new() };
        let unread =
            in_use(subject).into_iter().filter(|(object, _)| matches!(namespace.lookup(object), Lookup::Unread));
        unread
            .filter_map(|(object, is_revision)| {
                let version = namespace.store(object.kind).objects.get(&object.name)?.resource_version.clone();
                Some(Wanted { object, version, is_revision })
            })
            .collect()
    }

    /// Keeps what was fetched for `wanted`, and forgets what no subject in the namespace uses any more.
    pub fn remember(&mut self, namespace: &str, wanted: Wanted, input: Input) {
        let fetched = if wanted.is_revision {
            Fetched::Revision(Content::decode(|key| input.data.get(key).cloned()).map(Arc::new))
        } else {
            Fetched::Input(Arc::new(input))
        };
        let here = self.subjects().filter(|subject| subject.operand_namespace() == namespace);
        let used: BTreeSet<InputRef> = here.flat_map(|subject| in_use(subject).into_keys()).collect();
        if let Some(namespace) = self.namespaces.get_mut(namespace) {
            namespace.contents.insert(wanted.object, (wanted.version, fetched));
            namespace.contents.retain(|object, _| used.contains(object));
        }
    }
}

fn fill(snapshot: &mut Snapshot, set: &StaticPodSet, namespace: &Namespace) {
    snapshot.visibility = Visibility::Visible;
    snapshot.budget = namespace.budgets.objects.get(&budget_name(set)).cloned();
    let pods = namespace.pods.objects.iter().filter(|(_, pod)| pod.owner.is(set));
    snapshot.pods = pods.map(|(name, pod)| (name.clone(), pod.clone())).collect();
    snapshot.live_snapshots = namespace.secrets_of(set, &live_secret(set.name(), &ContentHash::default()));
}
