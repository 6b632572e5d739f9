//! The reconcilers of one object take turns to write its status.
//!
//! One change wakes them all, and of several writes on top of one resource version all but the first would be
//! refused. Turns only save those requests: every write is conditional all the same.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::api::Uid;

/// Enough for a write to the largest set. It is also the longest that a stuck reconciler delays another.
pub(super) const LONGEST_TURN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Queues(std::sync::Mutex<BTreeMap<Uid, Weak<Mutex<()>>>>);

/// First come, first served.
pub(super) struct Queue(Arc<Mutex<()>>);

pub(super) struct Turn {
    _held: OwnedMutexGuard<()>,
}

impl Queues {
    pub(super) fn of(&self, object: &Uid) -> Queue {
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(object).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(object.clone(), Arc::downgrade(&queue));
        Queue(queue)
    }
}

impl Queue {
    pub async fn turn(&self) -> Turn {
        Turn { _held: self.0.clone().lock_owned().await }
    }
}
