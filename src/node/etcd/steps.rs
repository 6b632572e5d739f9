//! What staging and committing do for etcd. For any other pod, each does nothing.

use std::time::Duration;

use tracing::{info, warn};

use super::inquiry::{Contact, Local};
use super::quorum::Verdict;
use super::release::Minor;
use super::{Fault, WAY_OUT, downgrade, snapshots};
use crate::manifest::Manifest;
use crate::node::{Error, Node, SetFiles};
use crate::protocol::{EtcdReport, Outcome, Refusal, Standing, Target};

/// A follower waits up to twice the timeout before it stands, and the first vote may be split.
const ELECTION_TIMEOUTS: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// The watchdog of a commit that takes much longer stands down.
const MOST_PATIENCE: Duration = Duration::from_mins(1);

/// Why the member is to stop.
#[derive(Clone, Copy)]
pub(in crate::node) enum Stop<'a> {
    /// Not yet: the swap to this is being prepared, which takes the snapshot.
    Soon(&'a Manifest, &'a Target),
    /// At once, for this manifest or for none.
    Now(Option<&'a Manifest>),
}

pub(in crate::node) enum Consent {
    Given {
        was_current: bool,
    },
    /// Ask again.
    Pending,
    Refused(Outcome),
}

type Visit<'a> = (Local<'a>, Result<Contact, Fault>);

/// Asks the running member, and remembers what may be needed when it no longer runs.
fn visit<'a>(node: &Node<'a>, files: &mut SetFiles) -> Result<Option<Visit<'a>>, Error> {
    let Some(manifest) = files.manifest() else { return Ok(None) };
    let Some(local) = Local::find(node.host, manifest)? else { return Ok(None) };
    let (contact, record) = (local.reach(), &mut files.state.etcd);
    record.database = local.setup.database();
    if let Some(release) = contact.as_ref().ok().and_then(|contact| Minor::parse(&contact.answer.version))
        && let Some(id) = node.host.image_id(&local.container.image).ok().flatten()
    {
        record.has_run(id, release);
    }
    Ok(Some((local, contact)))
}

fn too_old(node: &Node, files: &SetFiles, new: &Manifest) -> Option<Outcome> {
    let problem = downgrade(node.host, &files.state.etcd, new)?;
    let fix = "keep the newer image, or first downgrade the cluster or restore a snapshot by etcd's own procedure";
    Some(Outcome::refused(Refusal::EtcdDowngrade, format!("{problem}; {fix}")))
}

fn unreachable(fault: &Fault) -> Outcome {
    let message = format!("cannot ask etcd whether it can spare this member: {fault}; correct that, or {WAY_OUT}");
    Outcome::refused(Refusal::EtcdUnreachable, message)
}

/// What would stop the swap to `new`, and only a person can put right.
pub(in crate::node) fn obstacle(
    node: &Node,
    files: &mut SetFiles,
    new: &Manifest,
    is_broken: bool,
) -> Result<Option<Outcome>, Error> {
    let visited = if is_broken || files.standing() == Standing::Stranded { None } else { visit(node, files)? };
    let found = match visited {
        Some((local, Ok(contact))) if contact.answer.is_current && snapshots::is_due(&local, new)? => {
            snapshots::lacks_room(node, &contact)?
        }
        Some((_, Err(fault))) if fault != Fault::Stalled => Some(unreachable(&fault)),
        _ => None,
    };
    Ok(too_old(node, files, new).or(found))
}

/// Whether the member may stop. `is_broken` says that its pod fails its probes, which it also does in an election.
pub(in crate::node) fn consent(
    node: &Node,
    files: &mut SetFiles,
    stop: Stop,
    is_broken: bool,
) -> Result<Consent, Error> {
    if let Stop::Soon(new, _) | Stop::Now(Some(new)) = stop
        && let Some(refusal) = too_old(node, files, new)
    {
        return Ok(Consent::Refused(refusal));
    }
    let Some((local, contact)) = visit(node, files)? else { return without_its_word(node, files, stop) };
    let verdict = contact.as_ref().map_err(Fault::clone).and_then(|contact| {
        if contact.answer.is_learner {
            return Ok(Verdict::Spare { successor: None });
        }
        local.roll(contact).map(|roll| roll.verdict())
    });
    let is_adrift = matches!(verdict, Ok(Verdict::NoQuorum) | Err(Fault::Stalled));
    let successor = match verdict {
        _ if !is_lasting(node, files, &local, is_adrift) && is_adrift => return Ok(Consent::Pending),
        Ok(Verdict::Spare { successor }) => successor,
        Ok(Verdict::Needed(why)) => return Ok(Consent::Refused(Outcome::refused(Refusal::QuorumAtRisk, why))),
        // There is no quorum to lose, and this change may be the repair.
        Ok(Verdict::NoQuorum) | Err(Fault::Stalled) => None,
        Err(_) if is_broken || files.standing() == Standing::Stranded => None,
        Err(fault) => return Ok(Consent::Refused(unreachable(&fault))),
    };
    let Ok(contact) = contact else { return without_its_word(node, files, stop) };
    let refusal = match (stop, successor) {
        (Stop::Soon(new, target), _) if !contact.answer.is_learner && snapshots::is_due(&local, new)? => {
            // The lack of one must not keep a member from being repaired.
            snapshots::save(node, files, (&local, &contact), target)?.filter(|_| contact.answer.is_current)
        }
        (Stop::Now(_), Some(successor)) => hand_over(&local, &contact, successor),
        _ => None,
    };
    Ok(refusal.map_or(Consent::Given { was_current: contact.answer.is_current }, Consent::Refused))
}

/// For a member that does not run, or does not answer.
fn without_its_word(node: &Node, files: &mut SetFiles, stop: Stop) -> Result<Consent, Error> {
    if let Stop::Soon(new, target) = stop {
        snapshots::copy(node, files, new, target)?;
    }
    Ok(Consent::Given { was_current: false })
}

/// Whether the member has been without a quorum, at every look, for longer than an election takes.
fn is_lasting(node: &Node, files: &mut SetFiles, local: &Local, is_adrift: bool) -> bool {
    let Some(staged) = &mut files.state.staged else { return false };
    if !is_adrift {
        staged.adrift_since = None;
        return false;
    }
    let (now, election) = (node.host.now(), local.setup.election_timeout().saturating_mul(ELECTION_TIMEOUTS));
    now.since(staged.adrift_since.get_or_insert_with(|| now.clone())) >= election.clamp(LEAST_PATIENCE, MOST_PATIENCE)
}

fn hand_over(local: &Local, contact: &Contact, successor: u64) -> Option<Outcome> {
    match local.host.etcd().hand_over(&contact.url, &local.identities, successor) {
        Ok(()) => info!("etcd's leadership has been handed over"),
        // Only etcd's root may ask for it. A leader that is told to stop tries the same by itself.
        Err(fault @ Fault::Denied) => warn!(%fault, "etcd's leadership stays until it stops"),
        Err(fault) => {
            let message = format!("etcd's leader could not hand over: {fault}");
            return Some(Outcome::refused(Refusal::QuorumAtRisk, message));
        }
    }
    None
}

/// What the controller is told. It is no reason to withhold the rest of a report that this cannot be found out.
pub(in crate::node) fn tell(node: &Node, files: &mut SetFiles) -> Option<EtcdReport> {
    // Someone else's pod is not the set's member.
    files.current_hash()?;
    let mut report = EtcdReport { snapshot: snapshots::newest(node, files), ..EtcdReport::default() };
    if let Ok(Some((local, Ok(contact)))) = visit(node, files) {
        (report.headcount, report.leads) = (local.headcount(&contact), contact.answer.leads());
        if let Err(error) = files.save() {
            warn!(%error, "etcd's release is not remembered");
        }
    }
    Some(report).filter(|report| *report != EtcdReport::default())
}
