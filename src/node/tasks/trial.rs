//! The watchdog's part before the rename: what follows from how a swap's doubles fare.

use std::time::Duration;

use tracing::{info, warn};

use crate::node::rehearsal::{Lack, Phase, Showing};
use crate::node::state::Swap;
use crate::node::{Node, SetFiles, health};
use crate::protocol::Failure;

/// The usher starts before the stand-in does, and may have to wait for etcd.
const USHER_PATIENCE: Duration = Duration::from_secs(45);

/// `showing` is that of the armed swap's running double.
pub(super) fn advance(node: &Node, files: &mut SetFiles, armed: &Swap, showing: Showing) {
    // As when etcd is down. The node is then staged again, and found broken.
    let is_general = || files.manifest().is_some_and(|pod| health::may_be_serving(node.host, pod).is_ok_and(|it| !it));
    if matches!(showing, Showing::Failed(_)) && is_general() {
        warn!("the running pod fails too; standing down");
        return files.state.staged = None;
    }
    let Some((double, rehearsal)) = armed.rehearsal.running().zip(files.state.rehearsal(&armed.token)) else { return };
    let now = node.host.now();
    match (showing, double.phase) {
        (Showing::Failed(cause), _) if double.is_new => {
            warn!(revision = %armed.target.revision, %cause, "failed its trial");
            armed.precautions.clear_up(node);
            files.state.fail_trial(format!("It failed its trial, and the running pod was not stopped. Cause: {cause}"));
        }
        (Showing::Failed(cause), _) => {
            let cause = cause.lines().next().unwrap_or_default();
            let cause = cause.split(Failure::LOG_HEADING).next().unwrap_or_default();
            rehearsal.give_up(Lack::StandIn, &format!("a copy of the old pod failed ({cause})"), now);
        }
        (Showing::Void(why), _) => rehearsal.give_up(Lack::Trial, why, now),
        (Showing::Healthy, Phase::Starting) if double.cover.is_none() => {
            info!(revision = %armed.target.revision, "passed its trial");
            rehearsal.move_on(now);
        }
        (Showing::Healthy, Phase::Starting) => rehearsal.enter(Phase::Ready, now),
        (Showing::Healthy, Phase::Ready) if now.since(armed.last_step()) > USHER_PATIENCE => {
            rehearsal.give_up(Lack::StandIn, "the container that redirects connections did not start", now);
        }
        // The old pod still runs, and serves again until the stand-in has recovered.
        (Showing::Pending, Phase::Ready | Phase::Serving) => rehearsal.enter(Phase::Starting, now),
        (Showing::Healthy | Showing::Pending, _) => {}
    }
}
