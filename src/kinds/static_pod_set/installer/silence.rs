//! Peers that did not answer a node's call. Each may be dead, or behind a firewall. Its Lease tells which.

use std::time::Duration;

use super::{Member, Plan};
use crate::api::{Attempt, Moment, NodeName};
use crate::cache::{NodeView, Snapshot};
use crate::protocol::{MOST_SILENT_PEERS, Peer, Permit};
use crate::reconcilers::{Effect, Memory, Witness};
use crate::text;

const LEASE_POLL: Duration = Duration::from_secs(1);
/// A kubelet that answers while its pod does not has most likely just booted. After this many silences, a firewall
/// on the pod's port is the better explanation.
const MOST_SECOND_CALLS: u32 = 2;

/// When the attempt's node last failed to reach `peer`, or may have.
fn silent_at(attempt: &Attempt, peer: &NodeName) -> Option<Moment> {
    let is_silent = attempt.silent_peers.len() >= MOST_SILENT_PEERS || attempt.silent_peers.contains(peer);
    attempt.silence.filter(|_| is_silent).map(|silence| silence.time)
}

fn has_run_since(seen: &Snapshot, memory: &Memory, peer: &NodeName, start: Moment) -> bool {
    memory.pulse(peer).is_some_and(|pulse| pulse.is_steady(start, seen.now))
}

/// When any node last failed to reach a peer.
///
/// One node's report binds all. The next node's own call could come just as the peer boots, and be answered by a
/// kubelet that has yet to start the pod.
fn last_silence(members: &[Member]) -> impl Fn(&NodeName) -> Option<Moment> {
    let attempts = members.iter().filter_map(|member| member.now.attempt.as_ref());
    let reports: Vec<&Attempt> = attempts.filter(|attempt| attempt.silence.is_some()).collect();
    move |peer| reports.iter().filter_map(|attempt| silent_at(attempt, peer)).max()
}

/// Whether enough of `witnesses` are beyond doubt, or else what to wait for.
pub(super) fn heed(
    seen: &Snapshot,
    memory: &Memory,
    members: &[Member],
    witnesses: &[Witness],
    plan: &mut Plan,
) -> Result<(), String> {
    let last_silence = last_silence(members);
    let silent: Vec<(&NodeName, Moment)> =
        witnesses.iter().filter_map(|witness| Some((&witness.node, last_silence(&witness.node)?))).collect();
    let doubtful: Vec<&NodeName> =
        silent.iter().filter(|(peer, time)| !has_run_since(seen, memory, peer, *time)).map(|(peer, _)| *peer).collect();
    if witnesses.len() - doubtful.len() >= seen.set.spec.rollout.floor(members.len()) {
        return Ok(());
    }
    let oldest_read = silent.iter().map(|(peer, _)| memory.pulse(peer).map(|pulse| pulse.read)).min().flatten();
    if oldest_read.is_none_or(|read| plan.is_due(read + LEASE_POLL)) {
        plan.effect(Effect::ReadLeases(silent.into_iter().map(|(peer, _)| peer.clone()).collect()));
    }
    Err(format!(
        "waits because {} did not answer and has not renewed its Lease twice since; check that it is running",
        text::list(&doubtful, ", ", 3)
    ))
}

/// The peers that the attempt's node must call. Only its own failure to reach one lets the Lease speak instead.
pub(super) fn permit(seen: &Snapshot, memory: &Memory, members: &[Member], attempt: &Attempt) -> Permit {
    let peer = |node: &NodeView| Peer {
        node: node.name.clone(),
        kubelet: node.kubelet(),
        vouched: silent_at(attempt, &node.name).is_some_and(|time| has_run_since(seen, memory, &node.name, time)),
    };
    let is_walled = attempt.silence.is_some_and(|silence| silence.count > MOST_SECOND_CALLS);
    let available = members.iter().filter(|other| other.availability().is_ok()).filter_map(|other| other.node);
    let last_silence = last_silence(members);
    let is_beyond_doubt =
        |node: &&NodeView| last_silence(&node.name).is_none_or(|time| has_run_since(seen, memory, &node.name, time));
    let (trusted, peers): (Vec<Peer>, Vec<Peer>) =
        available.filter(is_beyond_doubt).map(peer).partition(|peer| peer.vouched && is_walled);
    Permit::Budget { peers, needed: seen.set.spec.rollout.floor(members.len()).saturating_sub(trusted.len()) }
}
