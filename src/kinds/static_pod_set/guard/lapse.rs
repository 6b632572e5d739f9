//! Telling a broken static pod from a guard that is unready for a moment.

use std::time::Duration;

use super::Plan;
use super::post::Post;
use crate::api::{Lapse, Witness};
use crate::kinds::static_pod_set::PodView;

/// Outlasts a restart of the kubelet or the runtime, an election, and a container's first restarts.
const PATIENCE: Duration = Duration::from_secs(45);
/// For a node that is away, or has booted and has all of its pods to start.
const BOOT_PATIENCE: Duration = Duration::from_mins(1);

/// What speaks against the static pod now. The clock starts anew when a node falls silent, and when it returns.
pub(super) fn observe(post: &Post, guard: &PodView, before: Option<Lapse>) -> Option<Lapse> {
    let witness = match () {
        () if !post.node.ready => Witness::Node,
        () if !guard.ready => Witness::Guard,
        () => return None,
    };
    before.filter(|before| before.witness == witness).or(Some(Lapse { witness, since: post.seen.now }))
}

/// Whether it has lasted too long to be a passing one.
pub(super) fn has_lasted(post: &Post, guard: &PodView, lapse: Lapse, plan: &mut Plan) -> bool {
    let end = match lapse.witness {
        // A kubelet whose own API server is restarting only seems dead.
        Witness::Node => {
            let excused = post.seen.api_restarts.get(&post.node.name).copied();
            (lapse.since + BOOT_PATIENCE).max(excused.unwrap_or_default())
        }
        // The guard may have been Ready in between, while no operator was looking.
        Witness::Guard => {
            let since = lapse.since.max(guard.readiness_changed.unwrap_or_default());
            since + if guard.predates_boot(post.node) { BOOT_PATIENCE } else { PATIENCE }
        }
    };
    plan.is_due(end)
}

/// Whether the fault may be the guard's own. One that does not run says nothing, which leaves the mirror pod.
pub(super) fn is_in_doubt(post: &Post, guard: &PodView, lapse: Lapse) -> bool {
    lapse.witness == Witness::Guard
        && (guard.pending || guard.trouble.is_some())
        && post.seen.mirror_on(&guard.node).is_some_and(|mirror| mirror.ready)
}
