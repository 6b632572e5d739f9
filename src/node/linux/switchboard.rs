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
use crate::node::tasks::{Reach, Switchboard};

/// As long as an API server's own entry lasts.
const ENDPOINT_LIFE: Duration = Duration::from_secs(15);
const ENDPOINT_PACE: Duration = Duration::from_secs(3);

pub struct LinuxSwitchboard {
    table: String,
    redirect: Option<Redirect>,
    /// Whether connections from the server's own address go past the redirect.
    spares_own: bool,
    /// Dropping it ends the thread that renews the endpoint.
    renewal: Option<Sender<()>>,
}

impl LinuxSwitchboard {
    pub fn new(token: &Token) -> Self {
        Self { table: format!("staticpod-stand-in-{token}"), redirect: None, spares_own: true, renewal: None }
    }
}

impl Switchboard for LinuxSwitchboard {
    fn hold_endpoint(&mut self, endpoint: &Endpoint, identity: Option<Identity>) -> Result<(), Fault> {
        let (Endpoint { key, urls, .. }, (renewal, end)) = (endpoint.clone(), mpsc::channel());
        let renew = move || {
            let copy =
                |url: &String| etcd::copy(url, identity.as_slice(), [&key, &format!("{key}-stand-in")], ENDPOINT_LIFE);
            let mut result = Ok(());
            for url in &urls {
                result = copy(url);
                if result.is_ok() {
                    break;
                }
            }
            result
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

    fn admit(&mut self, route: &Route) -> io::Result<Reach> {
        let redirect = self.redirect.take().map_or_else(|| Redirect::new(&self.table, route), Ok);
        let redirect =
            redirect.and_then(|redirect| redirect.admit(true).map(|()| redirect)).inspect_err(|_| self.clear())?;
        let reach = if redirect.is_own_shared() { Reach::NotLocalDuringStart } else { Reach::Everyone };
        (self.redirect, self.spares_own) = (Some(redirect), true);
        Ok(reach)
    }

    /// Clients that cannot be told from the server itself are redirected at least while there is no server.
    fn tend(&mut self) -> io::Result<()> {
        let Some(redirect) = self.redirect.as_ref().filter(|redirect| redirect.is_own_shared()) else { return Ok(()) };
        if redirect.is_server_listening() != self.spares_own {
            redirect.admit(!self.spares_own)?;
            self.spares_own = !self.spares_own;
        }
        Ok(())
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
