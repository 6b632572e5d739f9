//! Clients whose every request has a deadline.

use std::time::Duration;

use http::HeaderValue;
use http::header::USER_AGENT;
use kube::client::Body;
use kube::{Client, Config};
use tokio::sync::watch;

use super::watch::WATCH_SECONDS;
use super::{Error, metrics};
use crate::engine::RequestError;
use crate::text;

pub(super) const DEADLINE: Duration = Duration::from_secs(10);
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Clients {
    pub requests: Client,
    /// Apart, so that a watch never inherits a connection that a request has timed out on, nor the reverse.
    pub watches: Client,
    /// Makes every watch start afresh, for when their connections are likely to be dead.
    pub reconnect: watch::Sender<()>,
}

impl Clients {
    pub async fn infer() -> Result<Self, Error> {
        let mut config = Config::infer().await.map_err(|error| Error::Config(Box::new(error)))?;
        // kube would retry a 429 for minutes, and a refused eviction is one. Plans do their own retrying.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_DEADLINE);
        // Lists have no other deadline.
        config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 10));
        config.reset_reader_on_write = true;
        let agent = HeaderValue::from_static(concat!("static-pod-operator/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
        let client = || Client::try_from(config.clone()).map_err(|error| Error::Client(Box::new(error)));
        Ok(Self { requests: client()?, watches: reporting(client()?), reconnect: watch::Sender::new(()) })
    }
}

/// Tells the metrics of each request that is accepted. Above the client, a quiet watch gives no sign of life.
fn reporting(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: http::Request<Body>| {
        let (client, url) = (client.clone(), request.uri().clone());
        async move {
            let response = client.send(request).await?;
            if response.status().is_success() {
                metrics::heard_from(url.path());
            }
            Ok::<_, kube::Error>(response)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

pub(super) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    tokio::time::timeout(limit, request).await.map_err(|_| RequestError::Late(limit))?.map_err(|error| match error {
        kube::Error::Api(status) => RequestError::Refused { code: status.code, message: status.message },
        other => RequestError::Failed(text::causes(&other)),
    })
}
