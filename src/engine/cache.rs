//! The [`World`], shared between the watches that write it and the tasks that wait on it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::{AnyView, Change, DEFINITIONS, Fetch, Query, Store, Trouble, World};
use crate::api::Subject;

/// Signals coalesce and never block, so a stuck reader holds up neither a watch nor another reader.
pub struct Cache {
    world: Mutex<World>,
    /// By the kind's place and the subject's name.
    by_subject: Mutex<BTreeMap<(usize, String), watch::Sender<()>>>,
    any: watch::Sender<()>,
    ticks: AtomicU64,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cache {
    pub fn new(world: World) -> Self {
        Self { world: Mutex::new(world), by_subject: Mutex::default(), any: watch::Sender::new(()), ticks: 0.into() }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        locked(&self.world)
    }

    /// Rises with every call, and so puts lists and replies in order without a clock.
    pub fn tick(&self) -> u64 {
        self.ticks.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// Takes in a whole list.
    pub fn replace(&self, query: &Query, listed: Store) {
        if let Some(store) = self.world().stores.get_mut(query) {
            *store = Store { synced: true, ..listed };
        }
        // A list has no event for what vanished.
        self.wake(|_, _| true);
    }

    /// Takes in one event. `new` is `None` if the object is gone.
    pub fn update(&self, query: &Query, version: u64, key: &str, new: Option<&Arc<dyn AnyView>>) {
        let (old, kinds) = {
            let mut world = self.world();
            let Some(store) = world.stores.get_mut(query) else { return };
            store.version = version;
            let old = match new {
                Some(new) => store.objects.insert(key.into(), new.clone()),
                None => store.objects.remove(key),
            };
            (old, world.kinds)
        };
        let is_changed = !old.as_ref().zip(new).is_some_and(|(old, new)| old.equals(&**new));
        self.wake(|kind, subject| {
            let concerns = |view: &Arc<dyn AnyView>| {
                query.kind == DEFINITIONS.kind
                    || (key == subject.name() && (kinds[kind].as_subject)(&**view).is_some())
                    || (kinds[kind].concerns)(subject, &Change { query, key, view: &**view })
            };
            is_changed && old.iter().chain(new).any(concerns)
        });
    }

    /// Notes why a watch does not work. Its objects stay.
    pub fn report(&self, query: &Query, trouble: Trouble) {
        let is_new = self.world().stores.get_mut(query).is_some_and(|store| {
            let before = store.trouble.replace(trouble);
            before != store.trouble
        });
        self.wake(|_, _| is_new);
    }

    /// As [`Cache::report`], for a watch that has ended and whose objects therefore mean nothing.
    pub fn abandon(&self, query: &Query, trouble: Trouble) {
        let is_new = self.world().stores.get_mut(query).is_some_and(|store| {
            let before = std::mem::replace(store, Store { trouble: Some(trouble), ..Store::default() });
            before.synced || before.trouble != store.trouble
        });
        self.wake(|_, _| is_new);
    }

    pub(super) fn remember(&self, fetch: Fetch, content: Arc<dyn AnyView>) {
        let users = self.world().remember(fetch, content);
        self.wake(|kind, subject| users.iter().any(|user| (user.0, user.1.as_str()) == (kind, subject.name())));
    }

    /// Signals when something changes that concerns the subject.
    pub(super) fn subscribe(&self, kind: usize, name: &str) -> watch::Receiver<()> {
        let mut senders = locked(&self.by_subject);
        senders.retain(|_, sender| !sender.is_closed());
        senders.entry((kind, name.into())).or_insert_with(|| watch::Sender::new(())).subscribe()
    }

    /// Signals at every event of every watch.
    pub fn subscribe_to_all(&self) -> watch::Receiver<()> {
        self.any.subscribe()
    }

    pub async fn until(&self, mut holds: impl FnMut(&World) -> bool) {
        let mut changes = self.any.subscribe();
        while !holds(&self.world()) && changes.changed().await.is_ok() {}
    }

    fn wake(&self, concerns: impl Fn(usize, &dyn Subject) -> bool) {
        let world = self.world();
        let concerned = world.subjects().filter(|(kind, subject)| concerns(*kind, *subject));
        let names: Vec<(usize, String)> = concerned.map(|(kind, subject)| (kind, subject.name().into())).collect();
        drop(world);
        let senders = locked(&self.by_subject);
        for sender in names.iter().filter_map(|name| senders.get(name)) {
            sender.send_replace(());
        }
        self.any.send_replace(());
    }
}
