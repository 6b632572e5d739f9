//! What the watches have shown so far, and the tasks that it calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::store::share;
use super::{AnyKind, AnyView, Collection, Objects, Query, Store, Undeleted, View};
use crate::api::{Subject, Uid};

/// Watched always, so that a kind can tell which optional APIs exist.
pub const DEFINITIONS: Collection<Undeleted> =
    Collection::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition").metadata_only();

/// Plain data, from which each plan gets a snapshot. Only watches say what exists: the reply to a write never enters.
#[derive(Clone, Default)]
pub struct World {
    pub kinds: &'static [AnyKind],
    /// The operator's own image.
    pub image: Arc<str>,
    /// The names of the Secrets that give it.
    pub pull_secrets: Arc<[String]>,
    /// The operator's service account, as `namespace:name`.
    pub account: Arc<str>,
    /// Random bytes, drawn once for each process, since a plan can draw none. They are as secret as any Secret.
    pub seed: [u8; 32],
    /// One for each watch that runs.
    pub stores: BTreeMap<Query, Store>,
    /// Each with the version that the watch showed when it was asked for.
    contents: BTreeMap<Query, (String, Arc<dyn AnyView>)>,
}

/// An object whose content plans need, though its watch carries only metadata.
#[derive(Clone, Debug, PartialEq)]
pub struct Fetch {
    pub query: Query,
    /// As the watch shows it.
    pub version: String,
}

/// A task that should be running.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Watch(Query),
    /// Clears up after deleted subjects.
    Sweep,
    Reconcile(Assignment),
}

/// One reconciler's work on one subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    /// Its place in [`World::kinds`].
    pub kind: usize,
    pub name: String,
    /// A subject that is created anew starts with no memory of the old one.
    pub uid: Uid,
    /// Its place among the kind's reconcilers.
    pub reconciler: usize,
}

impl World {
    pub fn new(kinds: &'static [AnyKind]) -> Self {
        Self { kinds, ..Self::default() }
    }

    /// A watch that does not run has not synced.
    pub fn store(&self, query: &Query) -> &Store {
        static NONE: Store = Store::EMPTY;
        self.stores.get(query).unwrap_or(&NONE)
    }

    pub fn all<V: View>(&self, collection: &Collection<V>) -> Objects<'_, V> {
        self.store(&collection.all()).typed()
    }

    pub fn within<V: View>(&self, collection: &Collection<V>, namespace: &str) -> Objects<'_, V> {
        self.store(&collection.query(namespace)).typed()
    }

    /// Whether the cluster has the CustomResourceDefinition of this name.
    pub fn defines(&self, name: &str) -> bool {
        self.all(&DEFINITIONS).get(name).is_some()
    }

    /// Each with its kind's place in [`World::kinds`].
    pub fn subjects(&self) -> impl Iterator<Item = (usize, &dyn Subject)> {
        self.kinds.iter().enumerate().flat_map(|(index, kind)| {
            let views = self.store(&(kind.query)()).objects.values();
            views.filter_map(move |view| Some((index, (kind.as_subject)(&**view)?)))
        })
    }

    /// `None` until this version has been fetched.
    pub fn content<V: View>(&self, fetch: &Fetch) -> Option<Arc<V>> {
        share(&self.contents.get(&fetch.query).filter(|(version, _)| *version == fetch.version)?.1)
    }

    /// What the subject's plans need, and the cache lacks.
    pub(super) fn unfetched(&self, kind: &AnyKind, name: &str) -> Vec<Fetch> {
        let subject = self.store(&(kind.query)()).objects.get(name).and_then(|view| (kind.as_subject)(&**view));
        let mut fetches = subject.map(|subject| (kind.fetches)(self, subject)).unwrap_or_default();
        fetches.retain(|fetch| self.contents.get(&fetch.query).is_none_or(|(version, _)| *version != fetch.version));
        fetches
    }

    /// Returns the subjects that use it.
    pub(super) fn remember(&mut self, fetch: Fetch, content: Arc<dyn AnyView>) -> Vec<(usize, String)> {
        let is_user = |&(kind, subject): &(usize, &dyn Subject)| {
            (self.kinds[kind].fetches)(self, subject).iter().any(|other| other.query == fetch.query)
        };
        let users = self.subjects().filter(is_user).map(|(kind, subject)| (kind, subject.name().into())).collect();
        self.contents.insert(fetch.query, (fetch.version, content));
        self.forget_unused();
        users
    }

    fn forget_unused(&mut self) {
        let fetches = self.subjects().flat_map(|(kind, subject)| (self.kinds[kind].fetches)(self, subject));
        let used: BTreeSet<Query> = fetches.map(|fetch| fetch.query).collect();
        self.contents.retain(|query, _| used.contains(query));
    }

    /// Changes whenever [`World::jobs`] may. Most events change no job.
    pub fn outline(&self) -> Vec<(u64, u64)> {
        let queries = self.kinds.iter().map(|kind| (kind.query)()).chain([DEFINITIONS.all()]);
        queries.map(|query| self.store(&query).position()).collect()
    }

    /// The tasks that should run now. Each watch among them gets a store, and any other store is dropped.
    ///
    /// A standby watches too, so that it can take over at once.
    pub fn jobs(&mut self, is_leading: bool) -> BTreeSet<Job> {
        let watches = loop {
            let wanted = self.kinds.iter().flat_map(|kind| (kind.watches)(self));
            let watches: BTreeSet<Query> = wanted.chain([DEFINITIONS.all()]).collect();
            // A kind whose definition has gone takes its subjects with it, and they take their watches.
            if self.stores.extract_if(.., |query, _| !watches.contains(query)).count() == 0 {
                break watches;
            }
            self.forget_unused();
        };
        for query in &watches {
            self.stores.entry(query.clone()).or_default();
        }
        let assignments = self.subjects().flat_map(|(kind, subject)| {
            (0..self.kinds[kind].reconcilers.len()).map(move |reconciler| {
                Job::Reconcile(Assignment { kind, name: subject.name().into(), uid: subject.uid(), reconciler })
            })
        });
        let work = assignments.chain([Job::Sweep]).filter(|_| is_leading);
        watches.into_iter().map(Job::Watch).chain(work).collect()
    }
}
