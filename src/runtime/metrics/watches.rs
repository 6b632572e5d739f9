//! Whether each watch is alive.
//!
//! Events cannot tell: a healthy watch may have none for days, and kube hides bookmarks and reconnections. But the
//! server ends every watch within a minute, so a healthy one has had a request accepted in that time.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Labels;

/// By the path of the watched collection.
static WATCHES: Mutex<BTreeMap<String, Watch>> = Mutex::new(BTreeMap::new());

struct Watch {
    heard: Instant,
    errors: Weak<Counter>,
}

fn watches() -> MutexGuard<'static, BTreeMap<String, Watch>> {
    let mut watches = WATCHES.lock().unwrap_or_else(PoisonError::into_inner);
    watches.retain(|_, watch| watch.errors.strong_count() > 0);
    watches
}

/// A watch has series for as long as it holds this. Watches of one collection share them.
pub struct WatchMeter(Arc<Counter>);

impl WatchMeter {
    pub fn new(path: &str) -> Self {
        let mut watches = watches();
        let errors = watches.get(path).and_then(|watch| watch.errors.upgrade()).unwrap_or_default();
        watches.insert(path.into(), Watch { heard: Instant::now(), errors: Arc::downgrade(&errors) });
        Self(errors)
    }

    pub fn count_error(&self) {
        self.0.inc();
    }
}

/// Notes that the API server has accepted a list or a watch.
pub fn heard_from(path: &str) {
    if let Some(watch) = watches().get_mut(path) {
        watch.heard = Instant::now();
    }
}

pub(super) fn register(registry: &mut Registry) {
    let (ages, errors) = (Family::<_, Gauge<f64, AtomicU64>>::default(), Family::<_, Counter>::default());
    for (path, watch) in watches().iter() {
        let labels = labels(path);
        // Two groups may each have a resource of this name, and a working watch must not hide a stale one.
        let age = ages.get_or_create_owned(&labels);
        age.set(watch.heard.elapsed().as_secs_f64().max(age.get()));
        errors.get_or_create(&labels).inc_by(watch.errors.upgrade().map_or(0, |errors| errors.get()));
    }
    registry.register("watch_age_seconds", "Time since the API server last accepted the watch", ages);
    registry.register("watch_errors", "Lists and watches that failed", errors);
}

/// Not `namespace`, which Prometheus gives to the scraped pod's.
fn labels(path: &str) -> Labels<2> {
    let (resource, namespace) = match path.split('/').collect::<Vec<_>>()[..] {
        [.., "namespaces", namespace, resource] => (resource, namespace),
        [.., resource] => (resource, ""),
        [] => ("", ""),
    };
    [("resource", resource.into()), ("watched_namespace", namespace.into())]
}
