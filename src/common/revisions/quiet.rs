//! Waiting for a burst of edits to end, so that it makes one revision and restarts each node once.

use std::time::Duration;

use super::{Drafts, Lookup, Publisher, Revisioned};
use crate::api::ContentHash;
use crate::common::id;
use crate::engine::Plan;
use crate::revision::inputs_by_liveness;

/// An input that never stops changing must still be rolled out.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Whether the set and its inputs have been left alone for long enough.
pub(super) fn is_quiet<R: Publisher>(seen: &R::Snapshot, memory: &Drafts, plan: &mut Plan<R>) -> bool {
    if plan.publication().publishing_since.is_some_and(|since| plan.is_due(since + LONGEST_WAIT)) {
        return true;
    }
    let edit = edit_id(seen, plan.publication().inputs_hash.as_ref());
    if let Some((_, since)) = memory.edit.as_ref().filter(|(noted, _)| *noted == edit) {
        return plan.is_due(*since + R::QUIET);
    }
    // A plan cannot write its memory, so it looks at nothing for the sake of the note.
    plan.look("note an edit", Vec::new(), move |memory, (_, now)| memory.edit = Some((edit.clone(), now)));
    false
}

/// By versions, not by content, so that a return to earlier content is a new edit.
fn edit_id(seen: &impl Revisioned, observed: Option<&ContentHash>) -> String {
    let generation = seen.subject().metadata().generation.unwrap_or_default().to_string();
    let versions =
        inputs_by_liveness(seen.recipe(), false).into_iter().map(|input| match seen.stored().inputs.get(&input) {
            Some(Lookup::Found(found)) => found.resource_version.as_str(),
            _ => "",
        });
    id(&versions.chain([generation.as_str(), observed.map_or("", ContentHash::as_str)]).collect::<Vec<_>>())
}
