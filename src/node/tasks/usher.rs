//! The usher: lead the node's new connections to a stand-in, for as long as that is wanted and is there.
//!
//! It runs in the stand-in's own pod, and the kernel ends its redirect with it.

use std::io;
use std::task::Poll;

use tracing::{info, warn};

use crate::api::Token;
use crate::node::etcd::{Fault, Identity};
use crate::node::health::RunningPods;
use crate::node::rehearsal::{Cover, Double, Endpoint, Lack, Phase, Route};
use crate::node::{Error, Node, SetFiles};

/// What the usher works. All of it ends when this is dropped, or its process dies.
pub trait Switchboard {
    /// Keeps the node among the endpoints of the `kubernetes` Service, until new connections are no longer admitted.
    fn hold_endpoint(&mut self, endpoint: &Endpoint, identity: Option<Identity>) -> Result<(), Fault>;
    /// New connections take the route. Those that are open stay where they are.
    fn admit(&mut self, route: &Route) -> io::Result<Reach>;
    /// To be called often while they do.
    fn tend(&mut self) -> io::Result<()>;
    /// Only the connections that have taken the route still do.
    fn stop_admitting(&mut self);
    fn clear(&mut self);
}

/// Whose connections a redirect takes.
pub enum Reach {
    Everyone,
    /// Some of the node's own clients reach the new server as soon as that listens.
    NotLocalDuringStart,
}

pub struct Usher {
    token: Token,
    /// While there is a redirect.
    duty: Option<Duty>,
}

struct Duty {
    pod: String,
    container: String,
    port: u16,
    is_admitting: bool,
}

impl Usher {
    pub fn new(token: Token) -> Self {
        Self { token, duty: None }
    }

    /// Ready when the stand-in has been dismissed, and has ended. While connections are admitted, nothing here waits for
    /// a lock, a probe or the runtime.
    pub fn tick(&mut self, node: &Node, board: &mut dyn Switchboard) -> Result<Poll<()>, Error> {
        self.stop_admitting_if(board, |duty| node.host.is_port_free(duty.port));
        let state = node.read_state()?;
        let swap = state.watched().find(|swap| swap.token == self.token);
        let double = swap.and_then(|swap| swap.rehearsal.running());
        self.stop_admitting_if(board, |_| double.is_none_or(|double| double.phase != Phase::Serving));
        if let Some(duty) = &self.duty {
            if duty.is_admitting {
                return board.tend().map(|()| Poll::Pending).map_err(Error::Redirect);
            }
            // It closes its port first, and then finishes the requests that it has.
            let sandboxes = node.host.sandboxes_of(&duty.pod)?;
            if !sandboxes.iter().any(|sandbox| sandbox.running().any(|container| container.id == duty.container)) {
                info!("the stand-in has ended, and the redirect with it");
                board.clear();
                self.duty = None;
            }
        }
        match double {
            Some(double @ Double { cover: Some(cover), phase: Phase::Ready | Phase::Serving, .. }) => {
                self.admit(node, board, double, cover)?
            }
            None if self.duty.is_none() => return Ok(Poll::Ready(())),
            _ => {}
        }
        Ok(Poll::Pending)
    }

    fn stop_admitting_if(&mut self, board: &mut dyn Switchboard, is_over: impl Fn(&Duty) -> bool) {
        if let Some(duty) = self.duty.as_mut().filter(|duty| duty.is_admitting && is_over(duty)) {
            info!("new connections go to the API server again");
            board.stop_admitting();
            duty.is_admitting = false;
        }
    }

    fn admit(&mut self, node: &Node, board: &mut dyn Switchboard, double: &Double, cover: &Cover) -> Result<(), Error> {
        let (pod, port) = (double.pod.name().to_owned(), cover.route.to);
        let seen = RunningPods::among(node.host.sandboxes_of(&pod)?, &double.pod);
        let is_server = |name: &str| double.pod.services().any(|service| service.name == name);
        let server = seen.own.as_ref().and_then(|own| own.running().find(|container| is_server(&container.name)));
        let Some(server) = server.filter(|_| seen.check(node.host, &double.pod).is_ok()) else { return Ok(()) };
        let held = cover.endpoint.as_ref().map_or(Ok(()), |it| board.hold_endpoint(it, it.identity(node.host)));

        let mut files = (double.phase == Phase::Ready).then(|| SetFiles::open(node)).transpose()?;
        let admitted = board.admit(&cover.route);
        if admitted.is_ok() {
            info!(from = cover.route.from, to = port, "new connections go to the stand-in");
            self.duty = Some(Duty { pod, container: server.id.clone(), port, is_admitting: true });
        }
        let Some(files) = &mut files else { return admitted.map(drop).map_err(Error::Redirect) };
        let rehearsal = files.state.rehearsal(&self.token);
        let Some(rehearsal) = rehearsal.filter(|rehearsal| rehearsal.running() == Some(double)) else { return Ok(()) };
        match admitted {
            Ok(reach) => {
                if matches!(reach, Reach::NotLocalDuringStart) {
                    let why = "it has a --bind-address, or the node has no IPv6 loopback";
                    rehearsal.note(Lack::LocalCover, why);
                }
                if let Err(fault) = held {
                    rehearsal.note(Lack::Endpoint, &format!("etcd cannot be told: {fault}"));
                }
                rehearsal.enter(Phase::Serving, node.host.now());
            }
            Err(error) => {
                warn!(%error, "the kernel refuses the redirect");
                let why = format!("the kernel refuses its redirect, which needs nftables and Linux 5.12: {error}");
                rehearsal.give_up(Lack::StandIn, &why, node.host.now());
            }
        }
        files.save()
    }
}
