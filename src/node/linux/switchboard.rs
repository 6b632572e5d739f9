//! The usher's means on a real node: the kernel's packet filter, and etcd.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use tracing::warn;

use super::etcd;
use super::redirect::Redirect;
use crate::api::Token;
use crate::node::etcd::{Fault, Identity};
use crate::node::rehearsal::{Endpoint, Route};
use crate::node::tasks::Switchboard;

/// As long as an API server's own entry lasts.
const ENDPOINT_LIFE: Duration = Duration::from_secs(15);
const ENDPOINT_PACE: Duration = Duration::from_secs(3);

pub struct LinuxSwitchboard {
    table: String,
    redirect: Option<Redirect>,
    /// Dropping it ends the thread that renews the endpoint.
    renewal: Option<Sender<()>>,
}

impl LinuxSwitchboard {
    pub fn new(token: &Token) -> Self {
        Self { table: format!("staticpod-stand-in-{token}"), redirect: None, renewal: None }
    }
}

impl Switchboard for LinuxSwitchboard {
    fn hold_endpoint(&mut self, endpoint: &Endpoint, identity: Option<Identity>) -> Result<(), Fault> {
        let (Endpoint { key, urls, .. }, (renewal, end)) = (endpoint.clone(), mpsc::channel());
        let renew = move || {
            let copy =
                |url: &String| etcd::copy(url, identity.as_slice(), [&key, &format!("{key}-stand-in")], ENDPOINT_LIFE);
            urls.iter().fold(Err(Fault::Other("no server is named".into())), |done, url| done.or_else(|_| copy(url)))
        };
        let first = renew();
        thread::spawn(move || {
            while end.recv_timeout(ENDPOINT_PACE) == Err(RecvTimeoutError::Timeout) {
                let _ = renew().inspect_err(|fault| warn!(%fault, "cannot renew the endpoint"));
            }
        });
        self.renewal = Some(renewal);
        first
    }

    fn admit(&mut self, route: &Route) -> io::Result<()> {
        let redirect = self.redirect.take().map_or_else(|| Redirect::new(&self.table, route), Ok);
        let admitted = redirect.and_then(|redirect| redirect.admit().map(|()| self.redirect = Some(redirect)));
        admitted.inspect_err(|_| self.clear())
    }

    fn stop_admitting(&mut self) {
        self.renewal = None;
        if let Some(Err(error)) = self.redirect.as_ref().map(Redirect::stop_admitting) {
            warn!(%error, "ending the redirect, and its open connections");
            self.clear();
        }
    }

    fn clear(&mut self) {
        (self.redirect, self.renewal) = (None, None);
    }
}
