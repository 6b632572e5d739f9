//! The watches that fill the cache.

use std::pin::pin;
use std::time::{Duration, Instant};

use backon::ExponentialBackoff;
use futures::StreamExt;
use kube::ResourceExt;
use kube::api::ApiResource;
use kube::runtime::watcher::{self, Event};
use tracing::{info, warn};

use super::client::Clients;
use super::discovery;
use super::lean::Lean;
use super::metrics::WatchMeter;
use super::requests::{Metadata, Sent, selectors};
use crate::engine::{Cache, Form, Query, Store, Trouble, backoff};
use crate::text;

/// The server ends a watch after this long, and kube reconnects one that has been silent for 5 s more. That is
/// how a connection that died without a word is noticed.
pub const WATCH_SECONDS: u32 = 50;
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// A watch that is refused this soon after its list has never worked.
const FIRST_WATCH: Duration = Duration::from_secs(3);
/// An API server that is starting refuses everyone until it has read the RBAC objects.
const BRIEF_REFUSAL: Duration = Duration::from_secs(20);
/// The verb is forbidden, or the resource does not have it.
pub(super) const REFUSALS: [u16; 2] = [403, 405];

/// Never returns.
pub(super) async fn keep_store(clients: &Clients, cache: &Cache, query: &Query) {
    let mut feed = Feed { clients, cache, query, retries: backoff(FIRST_RETRY), failing: None };
    match query.form {
        Form::Whole => drop(Box::pin(feed.follow::<Lean>(&query.resource())).await),
        Form::Metadata => drop(Box::pin(feed.follow::<Metadata>(&query.resource())).await),
        Form::Discovered => Box::pin(discovery::keep_store(feed)).await,
    }
}

/// Keeps one store up to date.
pub(super) struct Feed<'a> {
    pub clients: &'a Clients,
    pub cache: &'a Cache,
    pub query: &'a Query,
    retries: ExponentialBackoff,
    failing: Option<Failing>,
}

struct Failing {
    code: Option<u16>,
    since: Instant,
    last: Instant,
}

impl Feed<'_> {
    /// Returns only for a discovered kind: if it has yet to list, if it may list but not watch, if the resource has
    /// gone, or if the server keeps refusing.
    pub async fn follow<K: Sent>(&mut self, resource: &ApiResource) -> Trouble {
        let (cache, query) = (self.cache, self.query);
        let api = K::api(self.clients.watches.clone(), query, resource);
        let (meter, mut last_list) = (WatchMeter::new(api.resource_url()), None::<Instant>);
        let mut reconnections = self.clients.reconnect.subscribe();
        // A list in progress, which replaces the store whole.
        let mut listed = Store::default();
        loop {
            let mut events = pin!(watcher::watcher(api.clone(), config(query)));
            while let Some(event) =
                tokio::select! { event = events.next() => event, _ = reconnections.changed() => None }
            {
                let version =
                    |object: &K| object.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0);
                match event {
                    // `Init` precedes every list, also one that fails, so it is no sign of progress.
                    Ok(Event::Init) => {
                        listed = Store { listed_at: cache.tick(), resource: Some(resource.clone()), ..Store::default() }
                    }
                    Ok(Event::InitApply(object)) => {
                        listed.version = listed.version.max(version(&object));
                        if let (key, Some(view)) = object.view(query) {
                            // The store's own copy if that is equal, so that listing again does not double the memory.
                            let known = cache.world().store(query).objects.get(&key).cloned();
                            listed.objects.insert(key, known.filter(|known| known.equals(&*view)).unwrap_or(view));
                        }
                    }
                    Ok(Event::InitDone) => {
                        self.recover();
                        cache.replace(query, std::mem::take(&mut listed));
                        last_list = Some(Instant::now());
                    }
                    Ok(Event::Apply(object)) => {
                        self.recover();
                        let (version, (key, view)) = (version(&object), object.view(query));
                        cache.update(query, version, &key, view.as_ref());
                    }
                    Ok(Event::Delete(object)) => {
                        self.recover();
                        let key = query.key(object.meta().namespace.as_deref(), &object.name_any());
                        cache.update(query, version(&object), &key, None);
                    }
                    Err(error) => {
                        meter.count_error();
                        let (code, problem) = explain(&error);
                        let lasts = self.fail(code, &problem) > BRIEF_REFUSAL;
                        let trouble = trouble(resource, code, problem);
                        let is_refused = code.is_some_and(|code| REFUSALS.contains(&code));
                        let never_watched = last_list.is_none_or(|at| is_refused && at.elapsed() < FIRST_WATCH);
                        let is_hopeless = never_watched || code == Some(404) || (code.is_some() && lasts);
                        if query.form == Form::Discovered && is_hopeless {
                            return trouble;
                        }
                        // A server that lacks its encryption key answers every list of Secrets with 500.
                        let is_unlistable = code == Some(500) && last_list.is_none();
                        if is_unlistable || (code == Some(403) && (last_list.is_none() || lasts)) {
                            cache.report(query, trouble);
                        }
                        tokio::time::sleep(self.retries.next().unwrap_or(FIRST_RETRY)).await;
                        // Only a list ends a refusal. And a server that was away may be back on a restored etcd, where
                        // a watch from a version that has yet to come would stay silent.
                        if code.is_none_or(|code| code == 403) {
                            break;
                        }
                    }
                }
            }
        }
    }

    fn recover(&mut self) {
        if self.failing.take().is_some() {
            self.retries = backoff(FIRST_RETRY);
            info!(kind = &*self.query.kind, "the watch works again");
        }
    }

    /// Returns for how long it has failed in this way.
    fn fail(&mut self, code: Option<u16>, problem: &str) -> Duration {
        // A quiet watch that has resumed gives no event to say so, so old failures are forgotten by age.
        let earlier =
            self.failing.take().filter(|failing| failing.code == code && failing.last.elapsed() < BRIEF_REFUSAL);
        if earlier.is_none() {
            warn!(kind = &*self.query.kind, code, "cannot watch: {problem}");
        }
        let since = earlier.map_or_else(Instant::now, |failing| failing.since);
        self.failing = Some(Failing { code, since, last: Instant::now() });
        since.elapsed()
    }
}

fn config(query: &Query) -> watcher::Config {
    let (label_selector, field_selector) = selectors(query);
    // A page is held several times over while it is decoded. `kubectl apply` copies an object's content into an
    // annotation, so even its metadata may be 256 kB.
    let page = if query.form == Form::Metadata { 16 } else { 50 };
    watcher::Config { label_selector, field_selector, ..watcher::Config::default() }
        .timeout(WATCH_SECONDS)
        .page_size(page)
}

fn trouble(resource: &ApiResource, code: Option<u16>, problem: String) -> Trouble {
    match code {
        Some(404) => Trouble::Unserved,
        Some(403) => Trouble::Forbidden(format!("{}.{}", resource.plural, resource.group).trim_end_matches('.').into()),
        _ => Trouble::Unreadable(problem),
    }
}

/// The status code, if the server answered, and the message.
fn explain(error: &watcher::Error) -> (Option<u16>, String) {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => (Some(status.code), status.message.clone()),
        _ => (None, text::causes(error)),
    }
}
