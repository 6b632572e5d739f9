//! Snapshots of the live volumes, which reach the nodes without a revision.

use super::RevisionReconciler;
use crate::api::LiveContent;
use crate::common::revisions::{Published, confirm_inputs, gather, salted};
use crate::common::{SECRETS, immutable_secret};
use crate::engine::Plan;
use crate::kinds::static_pod_set::SetSnapshot;
use crate::revision::{Observed, Recipe, assemble_live, assemble_sound_live, live_secret};

/// A source that has gone is invalid input, and the nodes keep its last content.
pub(super) fn publish(seen: &SetSnapshot, observed: &Observed, plan: &mut Plan<RevisionReconciler>) -> Published {
    if seen.set.spec.live_volumes.is_empty() {
        plan.set.live = None;
        return Published::Yes;
    }
    let recipe = Recipe::from(&*seen.set).with(observed);
    let (content, outcome) = match gather(seen, plan, true, |find| assemble_live(recipe, find)) {
        Ok(content) => (content, Published::Yes),
        // The other volumes' certificates must not expire meanwhile. A node leaves alone what a snapshot omits.
        Err(outcome) => match gather(seen, plan, true, |find| assemble_sound_live(recipe, find)) {
            Ok(rest) if !rest.document.volumes.is_empty() => (rest, outcome),
            _ => return outcome,
        },
    };
    let content = match salted(seen, plan, content) {
        Ok(content) => content,
        Err(outcome) => return outcome,
    };
    let hash = content.document.hash();
    let name = live_secret(seen.set.name(), &hash);
    if plan.set.live.as_ref().is_none_or(|live| live.hash != hash) {
        confirm_inputs(seen, plan, true);
        // From the clock, so that it still rises after an etcd backup is restored.
        let serial = plan.set.live.as_ref().map_or(0, |live| live.serial.saturating_add(1)).max(seen.now.0);
        plan.set.live = Some(LiveContent { serial, hash: hash.clone() });
        plan.event("LiveVolumesChanged", "updating the live volumes on every node");
    }
    // Named by its content, so one that exists already is the right one.
    if !seen.live_snapshots.contains_key(&name) {
        plan.create(&SECRETS, immutable_secret(&*seen.set, &name, "staticpod.dev/live", &hash, content.encode()));
    }
    outcome
}
