//! The least forgiving client of an API server: a new connection for every request, and no second try.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use rustls::{ClientConnection, StreamOwned};
use serde_json::json;

use super::Cluster;
use crate::{HttpResponse, family::api_service, http};

const PACE: Duration = Duration::from_millis(100);
/// A busy server is slow, which is no failure.
const PATIENCE: Duration = Duration::from_secs(30);
/// Writes to one object would conflict, and on a busy machine starve each other until they time out.
const OBJECTS: usize = 31;

#[derive(Debug, Default)]
pub struct Knocks {
    pub sent: usize,
    /// Each with its time and its address.
    pub failures: Vec<String>,
    /// How many reads found the `kubernetes` Service without the server that had answered them.
    pub unlisted: usize,
}

impl Cluster {
    /// Sends each address ten requests a second while `work` runs, as an administrator: reads and writes in turn.
    pub fn knocking<T>(&self, addresses: &[SocketAddr], work: impl FnOnce() -> T) -> (T, Knocks) {
        self.knocking_on("ConfigMap", Some("endpoints/kubernetes"), addresses, work)
    }

    /// The same with objects of this kind, which it makes in the namespace `default`. It reads those too, unless it is
    /// given the path of another there.
    ///
    /// # Panics
    ///
    /// If the objects cannot be made.
    pub fn knocking_on<T>(
        &self,
        kind: &str,
        read: Option<&str>,
        addresses: &[SocketAddr],
        work: impl FnOnce() -> T,
    ) -> (T, Knocks) {
        let object = |number| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": format!("knocked-{number}"), "namespace": "default"}});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": (0..OBJECTS).map(object).collect::<Vec<_>>()});
        self.kubectl_with_input(["apply", "--server-side", "--validate=false", "--filename=-"], &list.to_string())
            .expect("the objects to write");
        let (began, (working, end)) = (Instant::now(), mpsc::channel::<()>());
        thread::scope(|scope| {
            let knocker = scope.spawn(move || {
                let mut all = Vec::new();
                for round in 1.. {
                    for &address in addresses {
                        let write = format!("{}s/knocked-{}", kind.to_lowercase(), all.len() % OBJECTS);
                        let knock = move || self.knock(address, [read.unwrap_or(&write), &write], round);
                        all.push(scope.spawn(move || (began.elapsed(), address, knock())));
                    }
                    if end.recv_timeout((PACE * round).saturating_sub(began.elapsed()))
                        != Err(RecvTimeoutError::Timeout)
                    {
                        break;
                    }
                }
                all
            });
            let result = work();
            drop(working);
            let mut knocks = Knocks::default();
            for knock in knocker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                knocks.add(knock.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            (result, knocks)
        })
    }

    fn knock(&self, address: SocketAddr, [read, write]: [&str; 2], round: u32) -> io::Result<HttpResponse> {
        let stream = self.connect(address, PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let session =
            ClientConnection::new(Arc::clone(&self.entrances.tls), address.ip().into()).map_err(io::Error::other)?;
        let stream = StreamOwned::new(session, stream);
        let line = |verb: &str, object: &str| format!("{verb} /api/v1/namespaces/default/{object}");
        if round.is_multiple_of(2) {
            return http::exchange(stream, address, &line("GET", read), "");
        }
        let patch = json!({"metadata": {"annotations": {"knocked": round.to_string()}}});
        http::exchange(stream, address, &line("PATCH", write), &patch.to_string())
    }
}

impl Knocks {
    fn add(&mut self, (time, address, answer): (Duration, SocketAddr, io::Result<HttpResponse>)) {
        self.sent += 1;
        let problem = match answer {
            Ok(HttpResponse { status: 200, body }) => {
                // The Service has only the first of a node's addresses.
                let is_first = address.is_ipv6() == api_service().is_ipv6();
                let is_listed = (!is_first || body.contains(&format!(r#""ip":"{}""#, address.ip())))
                    && body.contains(r#""port":6443"#);
                self.unlisted += usize::from(body.contains(r#""kind":"Endpoints""#) && !is_listed);
                return;
            }
            Ok(HttpResponse { status, body }) => format!("{status} {}", body.trim()),
            Err(error) => error.to_string(),
        };
        self.failures.push(format!("{:.1} s, {address}: {problem}", time.as_secs_f64()));
    }
}
