//! A cache that has synced, and plans made from it.

use std::sync::Arc;

use static_pod_operator::api::Moment;
use static_pod_operator::engine::{Planner, Query, Snapshot, Steps, Store, View, World};
use static_pod_operator::kinds::KINDS;

pub struct Cached(pub World);

impl Cached {
    pub fn new() -> Self {
        Self(World::new(&KINDS))
    }

    pub fn with<V: View>(mut self, query: Query, views: impl IntoIterator<Item = V>, key: fn(&V) -> String) -> Self {
        self.0.stores.insert(query, Store::of(views.into_iter().map(|view| (key(&view), Arc::new(view)))));
        self
    }

    /// Every other watch that is called for has listed nothing.
    pub fn synced(mut self) -> World {
        self.0.jobs(true);
        self.0.stores.values_mut().for_each(|store| store.synced = true);
        self.0
    }
}

pub fn snapshot(world: &World, kind: &str, name: &str, now: Moment) -> Box<dyn Snapshot> {
    (KINDS.iter().find(|known| known.name == kind).unwrap().take)(world, name, now).unwrap()
}

pub fn planner(seen: &dyn Snapshot, reconciler: &str) -> &'static Planner {
    let kind = KINDS.iter().find(|kind| kind.name == seen.subject().subject_kind().as_str()).unwrap();
    kind.reconcilers.iter().find(|planner| planner.manager == format!("staticpod-{reconciler}")).unwrap()
}

/// What a reconciler that remembers nothing would do.
pub fn plan(seen: &dyn Snapshot, reconciler: &str) -> Steps {
    let planner = planner(seen, reconciler);
    (planner.plan)(seen, &(planner.blank_memory)())
}
