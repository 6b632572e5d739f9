//! Waiting for a burst of edits to end, so that it makes one revision and restarts each node once.

use std::time::Duration;

use super::{Plan, Revisioned};
use crate::api::ContentHash;
use crate::cache::Lookup;
use crate::reconcilers::conditions::REVISION_CONTROLLER_PROGRESSING;
use crate::reconcilers::objects::id;
use crate::reconcilers::{Effect, Memory};
use crate::revision::inputs_by_liveness;

/// An input that never stops changing must still be rolled out.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Whether the set and its inputs have been left alone for long enough.
pub(crate) fn is_quiet<S: Revisioned>(seen: &S, memory: &Memory, plan: &mut Plan<S>) -> bool {
    let announced = seen.subject().condition(REVISION_CONTROLLER_PROGRESSING).filter(|said| said.is_true());
    if announced.is_some_and(|said| plan.is_due(said.last_transition_time + LONGEST_WAIT)) {
        return true;
    }
    let edit = edit_id(seen, plan.set.inputs_hash.as_ref());
    if let Some((_, since)) = memory.edit.as_ref().filter(|(noted, _)| *noted == edit) {
        return plan.is_due(*since + S::QUIET);
    }
    plan.effect(Effect::NoteEdit(edit));
    false
}

/// By versions, not by content, so that a return to earlier content is a new edit.
fn edit_id(seen: &impl Revisioned, observed: Option<&ContentHash>) -> String {
    let generation = seen.subject().metadata().generation.unwrap_or_default().to_string();
    let versions =
        inputs_by_liveness(seen.recipe(), false).into_iter().map(|input| match seen.stock().inputs.get(&input) {
            Some(Lookup::Found(found)) => found.resource_version.as_str(),
            _ => "",
        });
    id(&versions.chain([generation.as_str(), observed.map_or("", ContentHash::as_str)]).collect::<Vec<_>>())
}
