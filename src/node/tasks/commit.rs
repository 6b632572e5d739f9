//! Commit: arm the watchdog, wait for any rehearsal, confirm the permit, rename the manifest into place, and wait for the verdict.

use std::path::Path;
use std::task::Poll;
use std::time::Duration;

use super::{ahead, owner, preflight};
use crate::api::NodeName;
use crate::manifest::{Manifest, Ownership};
use crate::node::etcd::{self, Consent, Stop};
use crate::node::precautions::Precautions;
use crate::node::rehearsal::{Lack, Rehearsal};
use crate::node::state::Swap;
use crate::node::{Error, Layout, Node, Saved, SetFiles, SwapPhase, health, keys};
use crate::protocol::{Commit, MOST_SILENT_PEERS, Outcome, Peer, Permit, Refusal, Report, Standing, Target};

/// A kubelet whose API server hangs takes some 40 s to start a static pod.
pub(super) const WATCHDOG_PATIENCE: Duration = Duration::from_mins(1);

/// Takes the commit one step further. Call it again while it is pending; the lock is free in between.
pub fn commit(node: &Node, order: &Commit) -> Result<Poll<Report>, Error> {
    let mut files = SetFiles::open(node)?;
    let mut report = match files.state.staged.clone().filter(|staged| staged.token == order.token) {
        Some(staged) => match &staged.target {
            Some(_) if staged.follows && files.state.in_flight().is_some() => None,
            Some(_) if staged.follows => Some(files.decline(Outcome::Concluded)?),
            Some(target) => swap(node, &mut files, order, target)?,
            None if order.permit == Permit::Vacated && files.current_hash().is_some() => {
                let message = "it has the set's manifest and no mirror pod; check the kubelet's log";
                Some(files.refuse(Refusal::NodeChanged, message)?)
            }
            None if matches!(order.permit, Permit::Release | Permit::Vacated) => {
                return release(node, files).map(Poll::Ready);
            }
            None => return remove(node, files, order),
        },
        None if files.state.in_flight().is_some_and(|swap| swap.token == order.token) => None,
        None if files.state.swap.as_ref().is_some_and(|swap| swap.token == order.token) => {
            Some(files.report(Outcome::Concluded)?)
        }
        None => {
            let message = "the staged revision was cancelled on the node";
            Some(files.report(Outcome::refused(Refusal::Superseded, message))?)
        }
    };
    files.save()?;
    if let Some(report) = report.as_mut().filter(|_| order.gate.etcd.protects()) {
        report.etcd = etcd::tell(node, &mut files);
    }
    Ok(report.map_or(Poll::Pending, Poll::Ready))
}

fn swap(node: &Node, files: &mut SetFiles, order: &Commit, target: &Target) -> Result<Option<Report>, Error> {
    let Some(staged) = files.state.staged.clone() else { return Ok(None) };
    let is_in_place = is_in_place(files, target);
    let renews = order.renews && staged.renewal.is_some();
    match files.standing() {
        // The earlier watchdog is restoring this very content.
        Standing::InFlight if is_in_place => return Ok(None),
        Standing::Settled(_) if is_in_place && !renews => return files.decline(Outcome::Concluded).map(Some),
        _ => {}
    }
    let Some(manifest) = files.directories().manifest(&target.hash)? else {
        return files.refuse(Refusal::NodeChanged, "the staged files have been deleted").map(Some);
    };
    let now = node.host.now();
    let Some(armed) = staged.armed else { return arm(node, files, order, target, &manifest) };
    if !staged.watched {
        if now.since(&armed.since) < WATCHDOG_PATIENCE {
            return Ok(None);
        }
        let directory = &node.site.paths.manifest_dir;
        let message = format!(
            "the watchdog did not start from {directory}; check that this is the kubelet's staticPodPath, and the \
             kubelet's log"
        );
        return files.refuse(Refusal::WatchdogNotStarted, message).map(Some);
    }
    if armed.rehearsal.is_under_way(&now) {
        let longest = Duration::from_secs(order.gate.deadline_seconds.into()) + 3 * WATCHDOG_PATIENCE;
        let message = "the watchdog did not end the trial; check the kubelet's log";
        let is_late = now.since(armed.last_step()) > longest;
        return is_late.then(|| files.refuse(Refusal::WatchdogNotStarted, message)).transpose();
    }

    let sealed = manifest.clone().sealed(&order.token);
    files.reserve(&sealed)?;
    if (staged.restarts || renews) && node.host.is_kubeadm_running() {
        return files.decline(owner::at_work()).map(Some);
    }
    if let Some(renewal) = &armed.renewal
        && !(renews && renewal.is_current(node)?)
    {
        return files.refuse(Refusal::NodeChanged, "the certificates have changed since they were staged").map(Some);
    }
    let way_back = armed.precautions.way_back.as_ref();
    if !is_in_place {
        let obstacle = match news(node, files, order, &manifest, way_back)? {
            None => confirm(node, files, &order.permit, &manifest)?,
            found => found,
        };
        if let Some(outcome) = obstacle {
            return files.decline(outcome).map(Some);
        }
        match ask_etcd(node, files, order, Stop::Now(Some(&manifest)))? {
            Consent::Given { .. } => {}
            Consent::Pending => return Ok(None),
            Consent::Refused(outcome) => return files.decline(outcome).map(Some),
        }
        if files.has_changed()? {
            return files.decline(preflight::changed()).map(Some);
        }
    }
    if let Some(renewal) = &armed.renewal {
        // Several files change, so the watchdog must answer for them before the first does.
        files.state.begin_swap();
        files.save()?;
        renewal.install(node)?;
    }
    if !is_in_place {
        files.install(&sealed, way_back)?;
    }
    files.state.begin_swap();
    Ok(None)
}

/// Whether the staged swap leaves the manifest alone.
fn is_in_place(files: &SetFiles, target: &Target) -> bool {
    files.current_hash() == Some(&target.hash) && !files.state.staged.iter().any(|staged| staged.restarts)
}

/// What has come in the way since staging, which may have been long ago.
fn news(
    node: &Node,
    files: &SetFiles,
    order: &Commit,
    new: &Manifest,
    way_back: Option<&Saved>,
) -> Result<Option<Outcome>, Error> {
    let good = files.state.record.way_back(way_back).filter(|_| order.gate.may_fall_back);
    // The kubelet collects images that no container uses.
    let gone = preflight::missing_images(node, new, good)?.pop_first();
    let gone =
        gone.map(|image| Outcome::refused(Refusal::NodeChanged, format!("image {image} has gone since staging")));
    let obstacle = owner::kubeadm_at_work(node, new).or(preflight::manifests(node, files)?);
    Ok(obstacle.or(gone).or(preflight::fitness(node, files, new, true)))
}

/// Records the swap to come, which gives it a watchdog.
fn arm(
    node: &Node,
    files: &mut SetFiles,
    order: &Commit,
    target: &Target,
    new: &Manifest,
) -> Result<Option<Report>, Error> {
    let rehearses = order.gate.rehearse && matches!(order.permit, Permit::Budget { .. });
    // Taking over would end that swap's stand-in, and a failed trial would leave its pod with no watchdog. Nobody else
    // would put its old certificates back.
    let is_needed = |earlier: &&Swap| rehearses || earlier.rehearsal.is_covering(node) || earlier.renewal.is_some();
    let earlier = files.state.in_flight().filter(is_needed);
    let is_stuck = earlier.map(|earlier| earlier.is_overdue(&node.host.now()));
    if is_stuck == Some(false) {
        return Ok(None);
    }
    let Some(slots) = preflight::spare_slots(node, order.most_pods, true)? else {
        // The set's own pods that are in the way are about to end.
        let is_full = !preflight::has_slots(node, order.most_pods, false)?;
        return is_full.then(|| files.decline(preflight::no_slots())).transpose();
    };
    let is_in_place = is_in_place(files, target);
    // Before there is a watchdog, which would not wait for a large snapshot.
    let consent = (!is_in_place).then(|| ask_etcd(node, files, order, Stop::Soon(new, target))).transpose()?;
    let was_current = match consent {
        None => false,
        Some(Consent::Given { was_current }) => was_current,
        Some(Consent::Pending) => return Ok(None),
        Some(Consent::Refused(outcome)) => return files.decline(outcome).map(Some),
    };
    let precautions = Precautions::take(node, files, new, order.gate.may_fall_back && !is_in_place)?;
    let good = files.state.record.way_back(precautions.way_back.as_ref()).and_then(Saved::manifest);
    let renewal = files.state.staged.as_ref().and_then(|staged| staged.renewal.clone()).filter(|_| order.renews);
    let rehearsal = match files.manifest().filter(|_| rehearses && !is_in_place) {
        Some(_) if is_stuck.is_some() => Rehearsal::lacking(Lack::Trial, "an earlier swap's watchdog gave no verdict"),
        Some(_) if renewal.as_ref().is_some_and(|renewal| renewal.is_late) => {
            Rehearsal::lacking(Lack::Both, "a copy of the pod would have a certificate that has expired")
        }
        // Or the trial would fail for it, and halt the revision.
        Some(running) => {
            if let Some(outcome) = news(node, files, order, new, precautions.way_back.as_ref())? {
                return files.decline(outcome).map(Some);
            }
            let good = keys::faithful(node, files, good.unwrap_or_else(|| running.clone()), new)?;
            Rehearsal::plan(node, [running, &good, new], &order.token, slots)?
        }
        None => Rehearsal::default(),
    };
    let swap = Swap {
        token: order.token.clone(),
        set_uid: node.site.set_uid.clone(),
        target: target.clone(),
        gate: order.gate.clone(),
        since: node.host.now(),
        old_grace_seconds: files.manifest().filter(|_| !is_in_place).map_or(0, |old| old.grace_period().as_secs()),
        phase: SwapPhase::Trying,
        as_of: files.state.staged.as_ref().and_then(|staged| staged.as_of),
        earlier_edit: ahead::last_good_edit(files),
        precautions,
        rehearsal,
        was_current,
        renewal,
    };
    if let Some(staged) = &mut files.state.staged {
        staged.armed = Some(swap);
    }
    Ok(None)
}

fn ask_etcd(node: &Node, files: &mut SetFiles, order: &Commit, stop: Stop) -> Result<Consent, Error> {
    if !order.gate.etcd.protects() {
        return Ok(Consent::Given { was_current: false });
    }
    // A removal's permit says nothing of the pod.
    let is_broken = match (&order.permit, files.manifest()) {
        (Permit::Removal, Some(current)) => !health::may_be_serving(node.host, current)?,
        (permit, _) => *permit == Permit::Broken,
    };
    etcd::consent(node, files, stop, is_broken)
}

/// Returns the outcome if the permit no longer holds.
fn confirm(node: &Node, files: &SetFiles, permit: &Permit, new: &Manifest) -> Result<Option<Outcome>, Error> {
    let changed = |message: &str| Ok(Some(Outcome::refused(Refusal::NodeChanged, message)));
    let Some(current) = files.manifest() else {
        let is_expected = *permit == if files.current.is_none() { Permit::FirstInstall } else { Permit::Broken };
        return if is_expected { Ok(None) } else { changed("the manifest has been moved since it was staged") };
    };
    match permit {
        Permit::Budget { peers, needed } => Ok(lacks_peers(node, peers, *needed, &current.peer_ports(new))),
        Permit::Broken if !health::may_be_serving(node.host, current)? => Ok(None),
        Permit::Broken => changed("the pod has recovered, so it must wait for the budget"),
        Permit::FirstInstall | Permit::Unchanged | Permit::Removal | Permit::Release | Permit::Vacated => {
            Ok(Some(preflight::changed()))
        }
    }
}

/// Calls the peers, and returns the outcome if too few answer.
pub(super) fn lacks_peers(node: &Node, peers: &[Peer], needed: usize, ports: &[u16]) -> Option<Outcome> {
    let mut silent = if needed == 0 { Vec::new() } else { missing_peers(node, peers, ports) };
    let is_short = peers.len().saturating_sub(silent.len()) < needed;
    silent.truncate(MOST_SILENT_PEERS);
    is_short.then_some(Outcome::PeersSilent(silent))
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
fn remove(node: &Node, mut files: SetFiles, order: &Commit) -> Result<Poll<Report>, Error> {
    if files.current_hash().is_some() {
        match ask_etcd(node, &mut files, order, Stop::Now(None))? {
            Consent::Given { .. } => {}
            Consent::Pending => return files.save().map(|()| Poll::Pending),
            Consent::Refused(outcome) => return files.decline(outcome).map(Poll::Ready),
        }
    }
    let is_foreign = files.is_foreign();
    files.state.record.removing(files.current.as_ref());
    // The watchdog goes first, or it would put the manifest back.
    files.state.swap = None;
    files.save()?;
    if files.current_hash().is_some() {
        files.uninstall()?;
    }
    // A manifest that is not ours stays. If it is an edit of ours, so must the files that it mounts.
    if matches!(files.ownership(), Some(Ownership::Edited(_) | Ownership::Sealed(_))) {
        let message = format!(
            "{} has been changed on the node, and is left alone; move it away, which stops its pod",
            files.file_name()
        );
        return files.refuse(Refusal::Drifted, message).map(Poll::Ready);
    }
    let is_ours_running = node.host.sandboxes()?.iter().any(|pod| !is_foreign && pod.is_running());
    if is_ours_running {
        // A copy of our manifest would keep the pod running, and needs its files.
        return match preflight::manifests(node, &files)? {
            Some(outcome) => files.decline(outcome).map(Poll::Ready),
            None => Ok(Poll::Pending),
        };
    }
    forget(node, &files, if is_foreign { Standing::Foreign } else { Standing::Empty }).map(Poll::Ready)
}

/// Takes the files off, and leaves the manifest, which a rollout has made independent of them.
fn release(node: &Node, mut files: SetFiles) -> Result<Report, Error> {
    let home = Layout::on_node(node.site).home();
    if files.manifest().is_some_and(|pod| pod.host_paths().any(|(path, _)| Path::new(path).starts_with(&home))) {
        let message = format!("{} still mounts from {}; take that mount out", files.file_name(), home.display());
        return files.refuse(Refusal::Drifted, message);
    }
    files.state.swap = None;
    files.save()?;
    forget(node, &files, Standing::Foreign)
}

fn forget(node: &Node, files: &SetFiles, standing: Standing) -> Result<Report, Error> {
    for hash in files.directories().hashes()? {
        files.directories().remove(&hash)?;
    }
    node.disk.remove_synced(&node.layout.home())?;
    Ok(Report { standing: Some(standing), ..Report::bare(Outcome::Concluded) })
}
