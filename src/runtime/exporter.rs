//! Gives the metrics what they need of the cache and the election.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::sync::watch;

use super::metrics::{self, Conditions, Sets};
use crate::common::SETS;
use crate::engine::Cache;

pub(super) struct Exporter {
    cache: Arc<Cache>,
    leading: watch::Receiver<bool>,
    sets: Mutex<Sets>,
}

impl Exporter {
    pub fn new(cache: Arc<Cache>, leading: watch::Receiver<bool>) -> Self {
        Self { cache, leading, sets: Mutex::default() }
    }

    /// Never returns. A rollout may begin and end between two scrapes, so the sets are followed all the time.
    pub async fn follow(&self) {
        let mut changes = self.cache.subscribe_to_all();
        let mut followed = None;
        loop {
            let version = Some(self.cache.world().all(&SETS).store.version);
            if std::mem::replace(&mut followed, version) != version {
                drop(self.catch_up());
            }
            // The cache outlives this, and its sender with it.
            let _ = changes.changed().await;
        }
    }

    pub fn scrape(&self) -> Response {
        let sets = self.catch_up();
        let is_leading = *self.leading.borrow();
        let led = is_leading.then(|| (&*sets, Conditions::of(&self.cache.world())));
        match metrics::render(led) {
            Ok(text) => ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
            Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n").into_response(),
        }
    }

    fn catch_up(&self) -> MutexGuard<'_, Sets> {
        let mut sets = self.sets.lock().unwrap_or_else(PoisonError::into_inner);
        let is_leading = *self.leading.borrow();
        sets.follow(
            &self.cache.world().all(&SETS).select(|_| true).map(|set| (set.name().to_owned(), set)).collect(),
            is_leading,
        );
        sets
    }
}
