//! Second copies of a control-plane component, *doubles*, that run beside it on another port.
//!
//! A *trial* is a double of the new revision, which must become healthy before the running pod is touched. A *stand-in*
//! is a double of an API server that takes the node's new connections during the swap. One pod is both if it can be.

mod cast;
mod double;
mod judge;

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::cast::apart;
pub(super) use self::judge::{Showing, assess, terms};
use super::etcd::Identity;
use super::{BootTime, Host, Node};
use crate::manifest::Manifest;

/// For a connection that the old pod has just accepted to send its request.
const HANDOVER: Duration = Duration::from_secs(1);

/// A swap's doubles, and how far they have come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rehearsal {
    /// Only the first runs. Each is dropped once it has done its part.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    doubles: Vec<Double>,
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<BootTime>,
    /// What the swap has to do without, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    caveats: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Double {
    pub pod: Manifest,
    /// Whether it is of the new revision, so that its failure is the revision's.
    pub is_new: bool,
    /// Only a stand-in has one.
    pub cover: Option<Cover>,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Starting,
    /// The watchdog has found it healthy.
    Ready,
    /// The usher leads new connections to it.
    Serving,
}

/// What a stand-in takes over from the API server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cover {
    pub route: Route,
    pub endpoint: Option<Endpoint>,
}

/// From one of the node's TCP ports to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// `None` for every address.
    pub address: Option<IpAddr>,
    pub from: u16,
    pub to: u16,
}

/// The key in etcd that keeps an API server among the endpoints of the `kubernetes` Service. A server that stops
/// deletes it. The others go by the values alone, so a copy under another name does as well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub key: String,
    pub urls: Vec<String>,
    /// Where the node has the API server's certificate for etcd, and its key.
    files: Option<(String, String)>,
}

/// What a swap has to do without.
#[derive(Clone, Copy, thiserror::Error, Debug)]
pub(super) enum Lack {
    #[error("no trial")]
    Trial,
    #[error("no stand-in")]
    StandIn,
    #[error("no trial and no stand-in")]
    Both,
    #[error("no stand-in for local clients while the new server started")]
    LocalCover,
    #[error("no endpoint in the kubernetes Service")]
    Endpoint,
}

impl Endpoint {
    pub(super) fn identity(&self, host: &dyn Host) -> Option<Identity> {
        Identity::read(host, self.files.as_ref()?)
    }
}

impl Rehearsal {
    pub(super) fn lacking(lack: Lack, why: &str) -> Self {
        let mut rehearsal = Self::default();
        rehearsal.note(lack, why);
        rehearsal
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn running(&self) -> Option<&Double> {
        self.doubles.first()
    }

    /// When it last moved on.
    pub(super) fn since(&self) -> Option<&BootTime> {
        self.since.as_ref()
    }

    /// Whether the rename has to wait.
    pub(super) fn is_under_way(&self, now: &BootTime) -> bool {
        let is_fresh = self.since().is_some_and(|since| now.since(since) < HANDOVER);
        self.running().is_some_and(|double| double.phase != Phase::Serving || is_fresh)
    }

    /// Whether a stand-in is there for the node's connections.
    pub(super) fn is_covering(&self, node: &Node) -> bool {
        self.running().and_then(|it| it.cover.as_ref()).is_some_and(|cover| !node.host.is_port_free(cover.route.to))
    }

    pub(super) fn caveat(&self) -> Option<String> {
        (!self.caveats.is_empty()).then(|| self.caveats.join("; "))
    }

    pub(super) fn enter(&mut self, phase: Phase, now: BootTime) {
        if let Some(double) = self.doubles.first_mut() {
            (double.phase, self.since) = (phase, Some(now));
        }
    }

    /// The running double has done its part.
    pub(super) fn move_on(&mut self, now: BootTime) {
        self.doubles.drain(..self.doubles.len().min(1));
        self.since = Some(now);
    }

    /// The swap goes on without the running double.
    pub(super) fn give_up(&mut self, lack: Lack, why: &str, now: BootTime) {
        self.note(lack, why);
        self.move_on(now);
    }

    pub(super) fn note(&mut self, lack: Lack, why: &str) {
        let caveat = format!("{lack}, because {why}");
        if !self.caveats.contains(&caveat) {
            self.caveats.push(caveat);
        }
    }

    /// The swap has its verdict.
    pub(super) fn end(&mut self) {
        (self.doubles, self.since) = (Vec::new(), None);
    }
}
