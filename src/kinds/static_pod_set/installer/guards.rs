//! A rollout is not over until its guards are Ready, since a drain would find nothing to wait for.

use std::time::Duration;

use super::{Member, Plan};

/// A running guard that is still unready after this long speaks of its static pod, and no longer of its own start.
const START: Duration = Duration::from_secs(30);

/// Whether the member has yet to get the guard that follows its last swap, or its first one.
pub(super) fn is_awaited(member: &Member, plan: &mut Plan) -> bool {
    let fields = &member.entry.guarding;
    let gets_one = !member.is_cordoned() || fields.first_guard_due || fields.guard.is_some();
    let is_wanted = member.is_guarded
        && gets_one
        && member.is_node_ready()
        && !member.is_leaving
        && member.installation.on_disk().desired_hash.is_some();
    // A guard that turns unready once the rollout has ended does not begin it again.
    let has_started = member.guard.is_some() && fields.guard.as_ref().is_some_and(|record| !record.starting);
    if !is_wanted || (has_started && !member.entry.installation.is_swapping()) {
        return false;
    }
    let end = member.installation.settled_time.unwrap_or_default() + START;
    let is_slow = member.guard.is_some_and(|guard| guard.pending && guard.created < end);
    fields.first_guard_due || is_slow || !plan.is_due(end)
}

/// Its line of Progressing.
pub(super) fn line(member: &Member) -> String {
    let fields = &member.entry.guarding;
    let why = match (&fields.guard_failure, &fields.guard) {
        (Some(failure), _) => format!("which is not running: {failure}"),
        (None, Some(guard)) if guard.ready.is_some() => format!("pod {}, to be Ready", guard.name),
        (None, _) => "which is starting (if that lasts, see GuardControllerDegraded)".into(),
    };
    format!("{} waits for its guard, {why}", member.name())
}
