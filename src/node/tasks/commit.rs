//! Commit: arm the watchdog, confirm the permit, rename the manifest into place, and wait for the verdict.

use std::task::Poll;
use std::time::Duration;

use super::preflight;
use crate::api::NodeName;
use crate::manifest::Manifest;
use crate::node::state::{Good, Swap};
use crate::node::{Error, Node, Store, SwapPhase, health};
use crate::protocol::{Commit, MOST_SILENT_PEERS, Outcome, Peer, Permit, Refusal, Report, Standing, Target};

/// A kubelet whose API server hangs takes some 40 s to start a static pod.
pub(super) const WATCHDOG_PATIENCE: Duration = Duration::from_mins(1);

/// Takes the commit one step further. Call it again while it is pending; the lock is free in between.
pub fn commit(node: &Node, order: &Commit) -> Result<Poll<Report>, Error> {
    let mut store = Store::open(node)?;
    let report = match store.state.staged.clone().filter(|staged| staged.token == order.token) {
        Some(staged) => match &staged.target {
            Some(_) if staged.follows && store.state.in_flight().is_some() => None,
            Some(_) if staged.follows => Some(store.decline(Outcome::Concluded)?),
            Some(target) => swap(node, &mut store, order, target)?,
            None => return remove(node, store),
        },
        None if store.state.in_flight().is_some_and(|swap| swap.token == order.token) => None,
        None if store.state.swap.as_ref().is_some_and(|swap| swap.token == order.token) => {
            Some(store.report(Outcome::Concluded)?)
        }
        None => {
            let message = "the staged revision was cancelled on the node".into();
            Some(store.report(Outcome::Refused { reason: Refusal::Superseded, message })?)
        }
    };
    store.save()?;
    Ok(report.map_or(Poll::Pending, Poll::Ready))
}

fn swap(node: &Node, store: &mut Store, order: &Commit, target: &Target) -> Result<Option<Report>, Error> {
    let is_in_place = store.live_hash() == Some(&target.hash);
    match store.standing() {
        // The earlier watchdog is restoring this very content.
        Standing::InFlight if is_in_place => return Ok(None),
        Standing::Settled(_) if is_in_place => return store.decline(Outcome::Concluded).map(Some),
        _ => {}
    }
    let now = node.host.now();
    let swap = Swap {
        token: order.token.clone(),
        set_uid: node.site.set_uid.clone(),
        target: target.clone(),
        gate: order.gate.clone(),
        since: now.clone(),
        old_grace_seconds: store.manifest().filter(|_| !is_in_place).map_or(0, |old| old.grace_period().as_secs()),
        phase: SwapPhase::Trying,
    };
    let Some(staged) = &mut store.state.staged else { return Ok(None) };
    let armed = staged.armed.get_or_insert(swap);
    if !staged.watched {
        if now.since(&armed.since) < WATCHDOG_PATIENCE {
            return Ok(None);
        }
        let directory = &node.site.paths.manifest_dir;
        let message = format!(
            "the watchdog did not start from {directory}; check that this is the kubelet's staticPodPath, and the \
             kubelet's log"
        );
        return store.refuse(Refusal::WatchdogNotStarted, message).map(Some);
    }

    let Some(manifest) = store.directories().manifest(&target.hash)? else {
        return store.refuse(Refusal::NodeChanged, "the staged files have been deleted").map(Some);
    };
    if !is_in_place {
        let obstacle = match preflight::manifests(node, store)? {
            None => confirm(node, store, &order.permit, &manifest)?,
            found => found,
        };
        if let Some(outcome) = obstacle {
            return store.decline(outcome).map(Some);
        }
        if store.has_changed()? {
            return store.refuse(Refusal::NodeChanged, "the manifest has changed since it was staged").map(Some);
        }
        store.install(&manifest.sealed(&order.token))?;
    }
    store.state.begin_swap();
    Ok(None)
}

/// Returns the outcome if the permit no longer holds.
fn confirm(node: &Node, store: &Store, permit: &Permit, new: &Manifest) -> Result<Option<Outcome>, Error> {
    let changed = |message: &str| Ok(Some(Outcome::Refused { reason: Refusal::NodeChanged, message: message.into() }));
    let Some(live) = store.manifest() else {
        let is_expected = *permit == if store.live.is_none() { Permit::FirstInstall } else { Permit::Broken };
        return if is_expected { Ok(None) } else { changed("the manifest has been moved since it was staged") };
    };
    let change = match permit {
        Permit::Budget { peers, needed } => {
            // Peers may run either revision.
            let ports: Vec<u16> = live.public_ports().chain(new.public_ports()).collect();
            let mut silent = if *needed == 0 { Vec::new() } else { missing_peers(node, peers, &ports) };
            if peers.len().saturating_sub(silent.len()) >= *needed {
                return Ok(None);
            }
            silent.truncate(MOST_SILENT_PEERS);
            return Ok(Some(Outcome::PeersSilent(silent)));
        }
        Permit::Broken if !health::may_be_serving(node.host, live)? => return Ok(None),
        Permit::Broken => "the pod has recovered, so it must wait for the budget",
        Permit::FirstInstall | Permit::Unchanged | Permit::Removal => "the manifest has changed since it was staged",
    };
    changed(change)
}

/// The peers whose pods do not answer, except those that are known to run and are behind a firewall.
fn missing_peers(node: &Node, peers: &[Peer], ports: &[u16]) -> Vec<NodeName> {
    let mut silent = node.host.silent_peers(peers, ports);
    let vouched: Vec<Peer> = peers.iter().filter(|peer| peer.vouched && silent.contains(&peer.node)).cloned().collect();
    let out_of_reach = node.host.silent_peers(&vouched, &[]);
    silent.retain(|peer| !out_of_reach.contains(peer));
    silent
}

/// Takes the manifest off, and the files once nothing uses them.
fn remove(node: &Node, mut store: Store) -> Result<Poll<Report>, Error> {
    let is_foreign = store.is_foreign();
    // An adopted manifest is known to be ours only by what the state remembers of it.
    store.state.accepted =
        store.live.as_ref().and_then(|live| Some(Good { hash: live.hash.clone()?, manifest: live.text.clone() }));
    // The watchdog goes first, or it would put the manifest back.
    (store.state.swap, store.state.last_good, store.state.previous_good) = (None, None, None);
    store.save()?;
    if store.live_hash().is_some() {
        store.uninstall()?;
    }
    // A manifest that is not ours stays. If it is an edit of ours, so must the files that it mounts.
    if store.manifest().is_some_and(|manifest| manifest.hash(&node.site.set).is_some()) {
        let message = format!("{} has been changed on the node, and is left alone; move it away", store.file_name());
        return store.refuse(Refusal::Drifted, message).map(Poll::Ready);
    }
    let is_ours_running = node.host.sandboxes()?.iter().any(|pod| !is_foreign && pod.is_running());
    if is_ours_running {
        // A copy of our manifest would keep the pod running, and needs its files.
        return match preflight::manifests(node, &store)? {
            Some(outcome) => store.decline(outcome).map(Poll::Ready),
            None => Ok(Poll::Pending),
        };
    }
    for hash in store.directories().hashes()? {
        store.directories().remove(&hash)?;
    }
    node.disk.remove_synced(&node.layout.home())?;
    let standing = if is_foreign { Standing::Foreign } else { Standing::Empty };
    Ok(Poll::Ready(Report { standing: Some(standing), ..Report::bare(Outcome::Concluded) }))
}
