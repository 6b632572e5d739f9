//! What one watch has shown, or one direct read has found.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use kube::api::ApiResource;

use super::{AnyView, View};

#[derive(Clone, Default)]
pub struct Store {
    /// By [`Query::key`](super::Query::key).
    pub objects: BTreeMap<String, Arc<dyn AnyView>>,
    /// Whether a whole list has arrived. Before that, absence means nothing.
    pub synced: bool,
    /// The next whole list ends it.
    pub trouble: Option<Trouble>,
    /// The highest resource version seen, by which a writer knows that the watch has caught up with it.
    pub version: u64,
    /// The [`Cache::tick`](super::Cache::tick) at which the last whole list was asked for. That list takes in every
    /// earlier write, even one whose object has gone since and so left no version behind.
    pub listed_at: u64,
    /// What discovery has said, for a query that needs it.
    pub resource: Option<ApiResource>,
}

/// Why a watch does not work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// With the resource, as `plural.group`.
    Forbidden(String),
    /// The cluster does not serve the kind.
    Unserved,
    Unreadable(String),
}

impl Store {
    pub(super) const EMPTY: Self =
        Self { objects: BTreeMap::new(), synced: false, trouble: None, version: 0, listed_at: 0, resource: None };

    /// A store that has synced.
    pub fn of<V: View>(objects: impl IntoIterator<Item = (String, Arc<V>)>) -> Self {
        let objects = objects.into_iter().map(|(key, view)| (key, view as Arc<dyn AnyView>)).collect();
        Self { objects, synced: true, ..Self::EMPTY }
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self.trouble, Some(Trouble::Forbidden(_)))
    }

    /// Changes whenever anything in the store does.
    pub fn position(&self) -> (u64, u64) {
        (self.version, self.listed_at)
    }

    pub fn typed<V: View>(&self) -> Objects<'_, V> {
        Objects { store: self, view: PhantomData }
    }
}

/// A store whose views are known to be `V`s.
pub struct Objects<'a, V> {
    pub store: &'a Store,
    view: PhantomData<fn() -> V>,
}

pub(super) fn share<V: View>(view: &Arc<dyn AnyView>) -> Option<Arc<V>> {
    (view.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl<'a, V: View> Objects<'a, V> {
    pub fn get(&self, key: &str) -> Option<&'a V> {
        self.store.objects.get(key)?.downcast()
    }

    pub fn shared(&self, key: &str) -> Option<Arc<V>> {
        share(self.store.objects.get(key)?)
    }

    pub fn values(&self) -> impl Iterator<Item = &'a V> + use<'a, V> {
        self.store.objects.values().filter_map(|view| view.downcast())
    }

    /// Those whose keys start with `prefix`.
    pub fn named_like<'p>(&self, prefix: &'p str) -> impl Iterator<Item = (&'a String, &'a V)> + use<'a, 'p, V> {
        let named = self.store.objects.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix));
        named.filter_map(|(key, view)| Some((key, view.downcast()?)))
    }

    pub fn select<F: Fn(&V) -> bool>(&self, is_wanted: F) -> impl Iterator<Item = Arc<V>> + use<'a, V, F> {
        self.store.objects.values().filter(move |view| view.downcast().is_some_and(&is_wanted)).filter_map(share)
    }
}
