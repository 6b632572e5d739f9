//! Taking the content of secret files out of a container's log before it is reported.
//!
//! The log is small and the files may be large, so the log is indexed once and the files are streamed past it.

mod log;
mod structure;
#[cfg(test)]
mod tests;
mod values;
mod words;

use crate::text;

const LOG_LINES: usize = 10;
const LOG_BYTES: usize = 1200;

/// The end of a log, fit for a status. It is redacted before it is cut, so that no half of a value is left.
pub fn tail(log: &str, secrets: &[Vec<u8>], public: &str) -> String {
    let log = text::printable(&redact(log, secrets, public));
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    text::end(&lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"), LOG_BYTES).into()
}

/// `secrets` are whole files. `public` is the pod's manifest, in which nothing is secret.
fn redact(log: &str, secrets: &[Vec<u8>], public: &str) -> String {
    let mut search = values::Search::new(log::Log::new(log, public));
    // Most files are the same in each revision that a node keeps.
    let mut seen = std::collections::HashSet::new();
    for secret in secrets.iter().filter(|secret| seen.insert(*secret)) {
        search.file(secret);
    }
    search.finish()
}
