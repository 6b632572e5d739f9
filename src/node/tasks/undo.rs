//! Falling back from a swap that the node found healthy, because its `after` check has failed.

use super::commit::lacks_peers;
use crate::node::etcd::{self, Consent, Stop};
use crate::node::{Error, Node, Saved, SetFiles, health};
use crate::protocol::{Outcome, Permit, Refusal, Rejection};

/// Hands the swap back to a watchdog. Returns the outcome if the pod cannot be spared: a peer that has just died is a
/// likely reason for the check to have failed.
pub(super) fn undo(node: &Node, files: &mut SetFiles, rejection: &Rejection) -> Result<Option<Outcome>, Error> {
    let mut undone = files.state.clone();
    undone.reject(rejection, node.host.now());
    let falls_back = undone != files.state && undone.in_flight().is_some_and(|swap| swap.gate.may_fall_back);
    if let Some(good) = undone.record.last_good().and_then(Saved::manifest).filter(|_| falls_back)
        && let Some(current) = files.manifest()
    {
        let is_serving = health::may_be_serving(node.host, current)?;
        if let Permit::Budget { peers, needed } = &rejection.permit
            && is_serving
            && let Some(outcome) = lacks_peers(node, peers, *needed, &current.peer_ports(&good))
        {
            return Ok(Some(outcome));
        }
        if rejection.etcd.protects() {
            match etcd::consent(node, files, Stop::Now(None), !is_serving)? {
                Consent::Given { .. } => {}
                // A lone member has no election to wait for.
                Consent::Pending if matches!(rejection.permit, Permit::Budget { needed: 0, .. }) => {}
                Consent::Pending => return Ok(Some(Outcome::refused(Refusal::QuorumAtRisk, "etcd has no leader"))),
                Consent::Refused(outcome) => return Ok(Some(outcome)),
            }
        }
    }
    files.state.reject(rejection, node.host.now());
    Ok(None)
}
