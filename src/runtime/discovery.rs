//! Watching an object of a kind that a user has named, which the cluster may come to serve, or cease to.

use std::time::Duration;

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind, WatchParams};
use kube::discovery::{self, Scope};

use super::client::{DEADLINE, within};
use super::lean::Lean;
use super::requests::{Sent, selectors};
use super::watch::{Feed, REFUSALS};
use crate::engine::{Cache, DEFINITIONS, Query, RequestError, Trouble, Undeleted, World};

const RETRY: Duration = Duration::from_secs(3);
/// Discovery lags a CRD, by up to 5 s where there are several API servers. It is asked again at intervals that
/// double from the first of these to the last, and after that only when a CRD of the group changes.
const FIRST_LOOK: Duration = Duration::from_millis(50);
const LAST_LOOK: Duration = Duration::from_secs(5);

/// The resource of the query's kind, or why it cannot be read as the query asks.
pub async fn discover(client: &Client, query: &Query) -> kube::Result<Result<ApiResource, Trouble>> {
    let ApiResource { group, version, kind, .. } = query.resource();
    let misplaced = |problem: &str| Err(Trouble::Unreadable(problem.into()));
    match discovery::pinned_kind(client, &GroupVersionKind { group, version, kind }).await {
        Ok((resource, capabilities)) => Ok(match (capabilities.scope, &query.namespace) {
            (Scope::Namespaced, None) => misplaced("that kind is namespaced; give object.namespace"),
            (Scope::Cluster, Some(_)) => misplaced("that kind is cluster-scoped; remove object.namespace"),
            _ => Ok(resource),
        }),
        Err(kube::Error::Discovery(_)) => Ok(Err(Trouble::Unserved)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Err(Trouble::Unserved)),
        Err(error) => Err(error),
    }
}

/// Never returns.
pub(super) async fn keep_store(mut feed: Feed<'_>) {
    let (client, cache, query) = (&feed.clients.watches, feed.cache, feed.query);
    let (group, mut look) = (query.resource().group, FIRST_LOOK);
    loop {
        let definitions = definitions_in(&cache.world(), &group);
        match within(DEADLINE, discover(client, query)).await {
            Ok(Ok(resource)) => {
                let trouble = feed.follow::<Lean>(&resource).await;
                let has_listed = cache.world().store(query).synced;
                cache.abandon(query, trouble);
                look = FIRST_LOOK;
                changed(cache, &group, &definitions, RETRY).await;
                // Another list would succeed, and clear the condition until the next refusal.
                while has_listed && is_watch_refused(client, query, &resource).await {
                    tokio::time::sleep(RETRY).await;
                }
            }
            Ok(Err(trouble)) => {
                cache.abandon(query, trouble);
                let limit = if definitions.is_empty() || look > LAST_LOOK { Duration::MAX } else { look };
                let is_changed = changed(cache, &group, &definitions, limit).await;
                look = if is_changed { FIRST_LOOK } else { look.saturating_mul(2) };
            }
            Err(error) => {
                cache.abandon(query, Trouble::Unreadable(error.to_string()));
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

async fn is_watch_refused(client: &Client, query: &Query, resource: &ApiResource) -> bool {
    let api = Lean::api(client.clone(), query, resource);
    let params = WatchParams { field_selector: selectors(query).1, ..WatchParams::default() };
    let answer = within(DEADLINE, api.watch(&params, "0")).await;
    matches!(answer, Err(RequestError::Refused { code, .. }) if REFUSALS.contains(&code))
}

fn definitions_in(world: &World, group: &str) -> Vec<Undeleted> {
    let is_in = |name: &str| name.split_once('.').is_some_and(|(_, rest)| rest == group);
    world.all(&DEFINITIONS).named_like("").filter(|(name, _)| is_in(name)).map(|(_, found)| found.clone()).collect()
}

/// Waits until the group's CRDs differ from `known`, or for `limit`, and returns whether they do.
async fn changed(cache: &Cache, group: &str, known: &[Undeleted], limit: Duration) -> bool {
    let mut compared = None;
    let differ = cache.until(|world| {
        // Most events are of other kinds.
        let position = Some(world.all(&DEFINITIONS).store.position());
        std::mem::replace(&mut compared, position) != position && definitions_in(world, group) != known
    });
    tokio::time::timeout(limit, differ).await.is_ok()
}
