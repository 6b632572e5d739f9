//! What came of a node-side pod that only has to get its task done.

use super::Ending;
use crate::protocol::{Outcome, Report};
use crate::text;

/// How much is quoted of what a pod left in place of a report.
pub(super) const LONGEST_QUOTE: usize = 300;

/// Why the task failed, if it did.
pub(super) fn failure(ending: &Ending) -> Option<String> {
    match Report::decode(&ending.message).map(|report| report.outcome) {
        Ok(Outcome::Concluded) => None,
        Ok(Outcome::Error(error)) => Some(error),
        _ => Some(text::clip(&ending.message, LONGEST_QUOTE)),
    }
}
