//! Making every request of a command outlast a restart of the API server, which may be the very pod that is rolling.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::request::Parts;
use http::{Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;

use super::output;
use crate::text;

pub(super) const DEADLINE: Duration = Duration::from_secs(20);
const PACE: Duration = Duration::from_millis(500);
const READYZ_DEADLINE: Duration = Duration::from_secs(3);
/// A server that has just started refuses some requests until it has read its roles. One that is unready for longer
/// may stay so, and its answer is then the news.
const START: Duration = Duration::from_secs(20);
/// For a server that says it is ready: it may have become so just now, or be one of several behind an address.
const SPARE_TRIES: u32 = 2;

type Answer = kube::Result<Response<Body>>;

struct Patience {
    client: Client,
    limit: Duration,
    /// Whether the user has been told of the present outage.
    has_told: AtomicBool,
    /// Whether a request has waited for it in vain. The next ones then fail at once.
    has_given_up: AtomicBool,
}

/// A client that sends a request again, for up to `limit`, while the API server is away. So every write of a command
/// must do no harm if it arrives twice.
pub(super) fn outlasting(client: Client, limit: Duration) -> Client {
    let namespace = client.default_namespace().to_owned();
    let patience = Arc::new(Patience { client, limit, has_told: false.into(), has_given_up: false.into() });
    let send = move |request: Request<Body>| {
        let patience = patience.clone();
        async move { patience.send(request).await }
    };
    Client::new(tower::service_fn(send), namespace)
}

impl Patience {
    async fn send(&self, request: Request<Body>) -> Answer {
        // A watcher starts again by itself.
        if request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true")) {
            return self.client.send(request).await;
        }
        let (parts, body) = request.into_parts();
        let (body, began, mut spare) = (body.collect_bytes().await?, Instant::now(), SPARE_TRIES);
        loop {
            let answer = self.once(parts.clone(), body.clone().into()).await;
            let Some(limit) = self.limit_for(&answer) else {
                self.has_told.store(false, Ordering::Relaxed);
                self.has_given_up.store(false, Ordering::Relaxed);
                return answer;
            };
            if self.has_given_up.load(Ordering::Relaxed) || limit.is_zero() {
                return answer;
            }
            let is_throttled = answer.as_ref().is_ok_and(|it| it.status() == StatusCode::TOO_MANY_REQUESTS);
            if !is_throttled && self.is_ready().await {
                let Some(left) = spare.checked_sub(1).filter(|_| began.elapsed() < self.limit) else { return answer };
                spare = left;
                continue;
            }
            if began.elapsed() >= limit {
                self.has_given_up.store(true, Ordering::Relaxed);
                return answer;
            }
            if !self.has_told.swap(true, Ordering::Relaxed) {
                let why = answer.as_ref().map_or_else(|error| text::causes(error), |it| it.status().to_string());
                output::tell(
                    "note",
                    &format!("the API server is away ({why}); trying again for {} s", limit.as_secs()),
                );
            }
            tokio::time::sleep(PACE).await;
        }
    }

    /// The body is read too, since a server may stop in the middle of it.
    async fn once(&self, parts: Parts, body: Body) -> Answer {
        let exchange = async {
            let (parts, body) = self.client.send(Request::from_parts(parts, body)).await?.into_parts();
            Ok(Response::from_parts(parts, body.collect_bytes().await?.into()))
        };
        let late = || io::Error::new(ErrorKind::TimedOut, format!("no answer in {} s", DEADLINE.as_secs()));
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err(kube::Error::Service(late().into())))
    }

    /// How long such an answer may be down to a restart. `None` if it cannot be.
    fn limit_for(&self, answer: &Answer) -> Option<Duration> {
        match answer.as_ref().map(|response| response.status().as_u16()) {
            Ok(429 | 502..=504) => Some(self.limit),
            Ok(403 | 500) => Some(self.limit.min(START)),
            Ok(_) => None,
            Err(error) => is_disconnection(error).then_some(self.limit),
        }
    }

    async fn is_ready(&self) -> bool {
        let Ok(request) = Request::get("/readyz").body(Body::empty()) else { return false };
        let answer = tokio::time::timeout(READYZ_DEADLINE, self.client.send(request)).await;
        answer.is_ok_and(|answer| answer.is_ok_and(|response| response.status().is_success()))
    }
}

/// As against a wrong certificate, name or credential, which no wait would cure.
fn is_disconnection(error: &(dyn Error + 'static)) -> bool {
    use ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, HostUnreachable, TimedOut, UnexpectedEof,
    };
    let io = error.downcast_ref::<io::Error>();
    let kinds =
        [BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, HostUnreachable, TimedOut, UnexpectedEof];
    // An I/O error's `source` passes over the error that it wraps.
    let inner = io.and_then(|io| Some(io.get_ref()? as &(dyn Error + 'static))).or(error.source());
    io.is_some_and(|io| kinds.contains(&io.kind()))
        || error
            .downcast_ref::<hyper::Error>()
            .is_some_and(|it| it.is_incomplete_message() || it.is_closed() || it.is_canceled())
        || inner.is_some_and(is_disconnection)
}
