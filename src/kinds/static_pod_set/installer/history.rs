//! Recording how each rollout ended, in the status write that ends it.

use super::{Member, Plan};
use crate::api::{NodeName, Revision, RolloutOutcome, RolloutRecord};
use crate::kinds::static_pod_set::SetSnapshot;
use crate::protocol::Failure;
use crate::text;

const LONGEST_CAUSE: usize = 200;

/// `failures` are those that this plan has learnt of.
pub(super) fn note(seen: &SetSnapshot, members: &[Member], failures: &[(&NodeName, Failure)], plan: &mut Plan) {
    let record = |revision, outcome, message| RolloutRecord { revision, outcome, time: seen.now, message };
    let failures = failures.iter().filter_map(|&(node, ref failure)| {
        let revision = members.iter().find(|member| member.name() == node)?.installation.last_failed_revision?;
        let message = format!("{node}: {}", text::clip(&text::printable(failure.headline()), LONGEST_CAUSE));
        // A node that joins may fail on the stable revision. That rollout ended long ago, and a rollback relies on it.
        (Some(revision) != seen.set.status().progress.stable_revision)
            .then(|| record(revision, RolloutOutcome::Failed, message))
    });
    let stable = plan.set.stable_revision.filter(|&stable| Some(stable) != seen.set.status().progress.stable_revision);
    let completion = stable.map(|stable| record(stable, RolloutOutcome::Completed, String::new()));

    // The cache may not show the newest revisions yet.
    let is_kept = |revision: Revision| {
        seen.stored.revisions.contains_key(&revision) || seen.stored.revisions.keys().all(|&known| known < revision)
    };
    for record in failures.chain(completion) {
        record.enter(&mut plan.set.history, is_kept);
    }
}
