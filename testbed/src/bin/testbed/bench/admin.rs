//! An administrator's client, light enough not to disturb what it measures.

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt};
use http::Method;
use kube::{
    Api,
    api::{ApiResource, GroupVersionKind},
};
use serde_json::Value;
use testbed::{
    Cluster, During,
    kubelets::rest::{Rest, follow, name},
};
use tokio::runtime::{Builder, Runtime};

use crate::error::{Error, Result};

pub const PATIENCE: Duration = Duration::from_mins(10);
const REQUESTS_AT_ONCE: usize = 8;

pub struct Admin {
    rest: Rest,
    runtime: Runtime,
}

type Versions = Vec<(Instant, Arc<Value>)>;

/// Every version of the objects of one kind, with the time when the watch delivered it.
#[derive(Clone, Default)]
pub struct History(Arc<(Mutex<Versions>, Condvar)>);

impl Admin {
    pub fn connect(cluster: &Cluster) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().during("start a runtime")?;
        Ok(Self { rest: runtime.block_on(Rest::connect(cluster.kubeconfig())), runtime })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.runtime.block_on(self.request(Method::GET, path, &Value::Null))
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path)?["items"].take()).during(format_args!("read the list {path}"))?)
    }

    pub fn post(&self, path: &str, object: &Value) -> Result<Value> {
        self.runtime.block_on(self.request(Method::POST, path, object))
    }

    /// Returns when the request was sent.
    pub fn patch(&self, path: &str, change: &Value) -> Result<Instant> {
        let sent = Instant::now();
        self.runtime.block_on(self.request(Method::PATCH, path, change)).map(|_| sent)
    }

    pub fn send_all(&self, method: &Method, requests: impl Iterator<Item = (String, Value)>) -> Result<()> {
        let send = async |(path, body): (String, Value)| self.request(method.clone(), &path, &body).await.map(drop);
        let replies = futures::stream::iter(requests).map(send).buffer_unordered(REQUESTS_AT_ONCE);
        self.runtime.block_on(replies.try_collect())
    }

    pub fn watch(&self, group: &str, version: &str, kind: &str) -> History {
        let api =
            Api::all_with(self.rest.0.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)));
        let history = History::default();
        let shared = history.0.clone();
        self.runtime.spawn(self.runtime.block_on(follow(api, move |object, _| {
            shared.0.lock().unwrap_or_else(PoisonError::into_inner).push((Instant::now(), Arc::new(object)));
            shared.1.notify_all();
        })));
        history
    }

    async fn request(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let request = format!("{method} {path}");
        self.rest.send(method, path, body).await.map_err(|cause| Error::Api { request, cause: Box::new(cause) })
    }
}

impl History {
    /// Waits for the first version of `object` after `start` that satisfies `holds`, and returns when it came.
    pub fn first(&self, object: &str, start: Instant, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Instant> {
        let find = |versions: &Versions| {
            let later = &versions[versions.partition_point(|(seen, _)| *seen < start)..];
            later.iter().find(|(_, version)| name(version) == object && holds(version)).map(|(seen, _)| *seen)
        };
        let versions = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.0.1.wait_timeout_while(versions, PATIENCE, |versions| find(versions).is_none());
        let (versions, _) = waited.unwrap_or_else(PoisonError::into_inner);
        find(&versions).ok_or_else(|| Error::Unmeasured(format!("{what} of {object}: it did not come in {PATIENCE:?}")))
    }
}
