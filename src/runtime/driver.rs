//! The engine's clock and API server, in the controller: tokio and kube.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use kube::Client;
use tracing::{debug, info, trace, warn};

use super::client::{DEADLINE, within};
use super::metrics::Meter;
use super::requests;
use crate::api::{LogLevel, Moment, Subject};
use crate::engine::{
    Cache, Driver, Effect, Executed, Filter, Form, Milestone, Query, Reply, Request, RequestError, Store,
};

pub(super) struct KubeDriver {
    client: Client,
    cache: Arc<Cache>,
    /// `None` for the sweep.
    task: Option<Reconciling>,
}

/// What logs and metrics say of a reconciler's task.
struct Reconciling {
    kind: &'static str,
    name: String,
    manager: &'static str,
    meter: Meter,
    began: Mutex<Instant>,
}

impl KubeDriver {
    pub fn new(client: Client, cache: Arc<Cache>) -> Self {
        Self { client, cache, task: None }
    }

    pub fn reconciling(self, kind: &'static str, name: String, manager: &'static str) -> Self {
        let task = Reconciling { kind, name, manager, meter: Meter::new(manager), began: Mutex::new(Instant::now()) };
        Self { task: Some(task), ..self }
    }
}

impl Driver for KubeDriver {
    fn now(&self) -> Moment {
        Moment::now()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    async fn read(&self, query: &Query) -> Result<Store, RequestError> {
        let resource = match (&query.filter, query.form) {
            (Filter::Get(name), Form::Discovered) => {
                self.cache.world().store(&query.clone().only(Filter::Name(name.clone()))).resource.clone()
            }
            _ => Some(query.resource()),
        };
        // The cluster does not serve the kind, so no such object exists.
        let Some(resource) = resource else { return Ok(Store::default()) };
        within(DEADLINE, requests::read(self.client.clone(), query, &resource)).await
    }

    async fn send(&self, request: &Request) -> Result<Reply, RequestError> {
        within(DEADLINE, requests::send(&self.client, request)).await
    }

    fn observe(&self, milestone: Milestone) {
        match (&self.task, milestone) {
            (Some(task), _) => task.observe(milestone),
            (None, Milestone::Executed { effect: effect @ Effect::Send(_), result: Ok(Executed::Done), .. }) => {
                info!("cleared up after a deleted set: {effect}")
            }
            (None, Milestone::Executed { effect, result: Err(error), .. }) => {
                warn!("cannot clear up after a deleted set: {effect}: {error}")
            }
            _ => {}
        }
    }
}

impl Reconciling {
    fn observe(&self, milestone: Milestone) {
        let (kind, set, reconciler) = (self.kind, self.name.as_str(), self.manager);
        let began = || self.began.lock().unwrap_or_else(PoisonError::into_inner);
        match milestone {
            Milestone::Began => *began() = Instant::now(),
            Milestone::Planned { subject, effects } => {
                self.meter.count_plan();
                if subject.log_level() >= LogLevel::Trace {
                    trace!(kind, set, reconciler, effects, "planned");
                }
            }
            Milestone::Executed { effect: effect @ Effect::Event(event, _), result, .. } => {
                if event.warning {
                    warn!(kind, set, reconciler, reason = event.reason, "{}", event.message);
                } else {
                    info!(kind, set, reconciler, reason = event.reason, "{}", event.message);
                }
                if let Err(error) = result {
                    warn!(kind, set, reconciler, "cannot {effect}: {error}");
                }
            }
            Milestone::Executed { subject, effect, result } => {
                let level = subject.map_or(LogLevel::Normal, Subject::log_level);
                match effect.status() {
                    Some(status) if level >= LogLevel::TraceAll => {
                        trace!(kind, set, reconciler, ?result, %status, "{effect}")
                    }
                    _ if level >= LogLevel::Debug => debug!(kind, set, reconciler, ?result, "{effect}"),
                    _ => {}
                }
            }
            Milestone::Ended { has_failed, news } => {
                self.meter.record(*began(), has_failed);
                if let Some(news) = news {
                    warn!(kind, set, reconciler, "{news}");
                }
            }
        }
    }
}
