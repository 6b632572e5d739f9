//! Peers that did not answer a node's call. Each may be dead, or behind a firewall. Its Lease tells which.

use super::SetSnapshot;
use super::budget::Peers;
use super::lease::{LEASE_POLL, Leases};
use super::member::Member;
use super::state::Work;
use crate::api::{Moment, NodeName};
use crate::protocol::{MOST_SILENT_PEERS, Peer, Permit};

/// A kubelet that answers while its pod does not has most likely just booted. After this many silences, a firewall
/// on the pod's port is the better explanation.
const MOST_SECOND_CALLS: u32 = 2;

/// What the attempts under way have reported, and what the Leases have shown since.
pub(crate) struct Silences<'a> {
    seen: &'a SetSnapshot,
    leases: &'a Leases,
    reports: Vec<&'a Work>,
}

/// When the attempt's node last failed to reach `peer`, or may have.
fn silent_at(work: &Work, peer: &NodeName) -> Option<Moment> {
    let is_silent = work.silent_peers.len() >= MOST_SILENT_PEERS || work.silent_peers.contains(peer);
    work.silence.filter(|_| is_silent).map(|silence| silence.time)
}

impl<'a> Silences<'a> {
    pub fn new(seen: &'a SetSnapshot, leases: &'a Leases, members: &'a [Member]) -> Self {
        let attempts = members.iter().filter_map(|member| member.state().work());
        Self { seen, leases, reports: attempts.filter(|work| work.silence.is_some()).collect() }
    }

    /// When any node last failed to reach `peer`.
    ///
    /// One node's report binds all. The next node's own call could come just as the peer boots, and be answered by a
    /// kubelet that has yet to start the pod.
    fn last(&self, peer: &NodeName) -> Option<Moment> {
        self.reports.iter().filter_map(|work| silent_at(work, peer)).max()
    }

    fn has_run_since(&self, peer: &NodeName, start: Moment) -> bool {
        self.leases.of(peer).is_some_and(|lease| lease.is_steady(start, self.seen.now))
    }

    pub fn is_in_doubt(&self, peer: &NodeName) -> bool {
        self.last(peer).is_some_and(|time| !self.has_run_since(peer, time))
    }

    /// The peers whose Leases show no unbroken run up to now, if too few others' do.
    ///
    /// A kubelet answers as soon as its node has booted, and long before the API knows of that if it needs its node's
    /// own API server. Where only kubelets can be called, the gap in the Lease is all that gives the reboot away.
    pub(super) fn without_signs_of_life(&self, Peers { available, needed }: Peers) -> Vec<NodeName> {
        let quiet =
            available.iter().map(|peer| peer.name()).filter(|peer| !self.has_run_since(peer, Moment::default()));
        let quiet: Vec<NodeName> = quiet.cloned().collect();
        if available.len() - quiet.len() < needed { quiet } else { Vec::new() }
    }

    /// Those of `peers` whose Leases tell something, and when to read them next.
    pub fn leases<'n>(&self, peers: impl Iterator<Item = &'n NodeName>) -> (Vec<NodeName>, Moment) {
        let silent: Vec<NodeName> = peers.filter(|peer| self.last(peer).is_some()).cloned().collect();
        let oldest_read = self.leases.oldest_read(&silent);
        (silent, oldest_read.map_or(self.seen.now, |read| read + LEASE_POLL))
    }

    /// The peers that the attempt's node must call. Only its own failure to reach one lets the Lease speak instead.
    pub fn permit(&self, members: &[Member], work: &Work) -> Permit {
        let is_vouched = |peer: &NodeName| silent_at(work, peer).is_some_and(|time| self.has_run_since(peer, time));
        let is_walled = work.silence.is_some_and(|silence| silence.count > MOST_SECOND_CALLS);
        let (trusted, available): (Vec<&Member>, Vec<&Member>) = members
            .iter()
            .filter(|peer| peer.is_available() && !self.is_in_doubt(peer.name()))
            .partition(|peer| is_walled && is_vouched(peer.name()));
        let needed = self.seen.set.floor(members.len()).saturating_sub(trusted.len());
        let Peers { available, needed } = Peers { available, needed }.sample();
        let nodes = available.into_iter().filter_map(|peer| peer.node);
        let peers = nodes.map(|node| Peer {
            node: node.name.clone(),
            kubelet: node.kubelet(),
            vouched: is_vouched(&node.name),
        });
        Permit::Budget { peers: peers.collect(), needed }
    }
}
