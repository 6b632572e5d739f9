//! Recording how each rollout ended, in the status write that ends it.

use super::{Member, Plan};
use crate::api::{Revision, RolloutOutcome, RolloutRecord};
use crate::cache::Snapshot;
use crate::text;

const LONGEST_CAUSE: usize = 200;

pub(super) fn note(seen: &Snapshot, members: &[Member], plan: &mut Plan) {
    let record = |revision, outcome, message| RolloutRecord { revision, outcome, time: seen.now, message };
    let failures = members
        .iter()
        .filter(|member| member.now.last_failed_token != member.entry.installation.last_failed_token)
        // A node that joins may fail on the stable revision. That rollout ended long ago, and a rollback relies on it.
        .filter(|member| member.now.last_failed_revision != seen.set.status().progress.stable_revision)
        .filter_map(|member| {
            let cause = member.now.last_failed_message.as_deref()?.lines().next().unwrap_or_default();
            let cause = cause.split_once("; last log lines").map_or(cause, |(cause, _)| cause);
            let message = format!("{}: {}", member.name(), text::clip(cause, LONGEST_CAUSE));
            Some(record(member.now.last_failed_revision?, RolloutOutcome::Failed, message))
        });
    let stable = plan.set.stable_revision.filter(|&stable| Some(stable) != seen.set.status().progress.stable_revision);
    let completion = stable.map(|stable| record(stable, RolloutOutcome::Completed, String::new()));

    // The cache may not show the newest revisions yet.
    let is_kept = |revision: Revision| {
        seen.stock.revisions.contains_key(&revision) || seen.stock.revisions.keys().all(|&known| known < revision)
    };
    for record in failures.chain(completion) {
        record.enter(&mut plan.set.history, is_kept);
    }
}
