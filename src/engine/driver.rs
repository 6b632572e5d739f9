//! Everything that the engine needs from outside itself.

use std::pin::pin;
use std::time::Duration;

use futures::future::select;
use serde_json::Value;

use super::{Effect, Executed, Query, Request, Store};
use crate::api::{Moment, Subject};

/// A clock and an API server. Each task has its own.
pub trait Driver {
    fn now(&self) -> Moment;
    fn sleep(&self, duration: Duration) -> impl Future<Output = ()>;
    /// Reads past the cache.
    fn read(&self, query: &Query) -> impl Future<Output = Result<Store, RequestError>>;
    fn send(&self, request: &Request) -> impl Future<Output = Result<Reply, RequestError>>;
    /// For logs, metrics and the simulator's checks.
    fn observe(&self, milestone: Milestone);
}

/// All that is kept of the reply to a write.
#[derive(Default)]
pub struct Reply {
    pub resource_version: Option<u64>,
    /// Only for a dry run.
    pub object: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("no answer in {} s", .0.as_secs())]
    Late(Duration),
    #[error("{0}")]
    Failed(String),
}

impl RequestError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }
}

/// A point in a round of fetching, planning and executing. A sweep has no subject.
#[derive(Clone, Copy)]
pub enum Milestone<'a> {
    Began,
    Planned {
        subject: &'a dyn Subject,
        effects: usize,
    },
    Executed {
        subject: Option<&'a dyn Subject>,
        effect: &'a Effect,
        result: &'a Result<Executed, RequestError>,
    },
    /// `news` is trouble that has just begun, or has just become worth a condition.
    Ended {
        has_failed: bool,
        news: Option<&'a str>,
    },
}

/// Waits for `wait`, or for `limit` if there is one.
pub(super) async fn at_most(driver: &impl Driver, limit: Option<Duration>, wait: impl Future) {
    match limit {
        Some(limit) => drop(select(pin!(wait), pin!(driver.sleep(limit))).await),
        None => drop(wait.await),
    }
}
