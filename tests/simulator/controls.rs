//! What canaries, windows, order and checks promise, judged at each write to a node's entry.

use std::collections::BTreeMap;

use static_pod_operator::api::{
    CheckOutcome, ContentHash, Finding, ManagementState, NodeStatus, Phase, StaticPodSet, When, Window,
};

use crate::api::Api;

#[derive(Clone, Default)]
pub struct Controls {
    /// By a swap's token: the Job of its `after` check.
    after_jobs: BTreeMap<String, String>,
}

impl Controls {
    pub fn judge(&mut self, api: &Api, set: &StaticPodSet, before: &NodeStatus, after: &NodeStatus) {
        let (name, was, is) = (&after.node_name, &before.installation, &after.installation);
        let (rollout, status) = (&set.spec.rollout, set.status());
        if rollout.checks.is_empty() {
            self.after_jobs.clear();
        }
        if let Some((run, token)) = is.after_check.as_ref().and_then(|run| Some((run, run.attempt.clone()?))) {
            let first = self.after_jobs.entry(token).or_insert_with(|| run.job.clone());
            assert!(*first == run.job || was.after_check.is_none(), "checks: {name} runs `after` twice for one swap");
        }
        for when in When::BOTH {
            if let Some(run) = is.check(when).filter(|run| run.outcome == CheckOutcome::Passed) {
                let was_complete = api.jobs.log.iter().any(|change| {
                    change.name == run.job && change.object.as_ref().is_some_and(|job| job.ending == Some(Ok(())))
                });
                assert!(was_complete, "checks: {} has passed, and its Job has not", run.job);
            }
        }
        let is_managed = set.spec.management_state != ManagementState::Removed;
        let has_updated = was.is_swapping()
            && is.current_revision.is_some()
            && is.current_revision > was.current_revision
            && is.current_hash != was.current_hash;
        // A set checks its own swaps. One that a deleted set began is like a pod that was there already.
        let is_inherited = || {
            let is_forerunner =
                |other: &StaticPodSet| other.name() == set.name() && other.metadata.uid != set.metadata.uid;
            was.current_revision.is_none()
                && was.attempt.as_ref().is_some_and(|attempt| attempt.finding == Some(Finding::Unproven))
                && api.sets.log.iter().any(|change| change.object.as_deref().is_some_and(is_forerunner))
        };
        if has_updated && is_managed && !is_inherited() && rollout.checks.get(When::After).is_some() {
            let outcome = is.after_check.as_ref().map(|run| run.outcome);
            let is_superseded = is.current_revision != status.publication.latest_available_revision;
            assert!(
                outcome == Some(CheckOutcome::Passed) || (outcome == Some(CheckOutcome::Failed) && is_superseded),
                "checks: {name} counts as updated, unchecked"
            );
        }

        let is_claim = is.phase() == Some(Phase::Claimed) && !was.is_claimed();
        let claimed = is
            .attempt
            .as_ref()
            .filter(|it| is_claim && it.finding == Some(Finding::Serving) && it.hash != is.current_hash);
        if let Some(attempt) = claimed.filter(|_| rollout.checks.get(When::Before).is_some()) {
            let run = is
                .open_check(When::Before)
                .filter(|run| run.attempt.as_deref() == attempt.hash.as_ref().map(ContentHash::as_str));
            assert!(run.is_some_and(|run| run.outcome == CheckOutcome::Passed), "checks: {name} is claimed, unchecked");
        }
        let has_won = was.phase() == Some(Phase::Claimed) && is.phase() == Some(Phase::Committing);
        let Some(attempt) = is.attempt.as_ref().filter(|it| has_won && it.finding == Some(Finding::Serving)) else {
            return;
        };
        let is_open = Window::next(&rollout.windows, attempt.since) == Ok(None);
        assert!(
            is_open
                || (attempt.revision == rollout.immediate_revision
                    && attempt.revision > status.progress.stable_revision),
            "windows: {name} stops its pod outside them"
        );
        if attempt.revision > status.progress.stable_revision && attempt.revision != is.current_revision {
            let may_have_it = rollout.canary.is_empty()
                || rollout.canary.contains(name)
                || attempt.revision == rollout.promoted_revision
                // That is still its first install.
                || was.has_never_worked();
            assert!(may_have_it, "canary: {name} gets a revision that was not promoted");
            assert!(status.publication.awaited.is_none(), "after: {name} does not wait");
        }
    }
}
