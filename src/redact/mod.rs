//! Taking the content of secret files out of a container's log before it is reported.
//!
//! The log is small and the files may be large, so the log is indexed once and the files are streamed past it.

mod log;
mod structure;
#[cfg(test)]
mod tests;
mod values;
mod words;

/// `secrets` are whole files. `public` is the pod's manifest, in which nothing is secret.
pub(super) fn redact(log: &str, secrets: &[Vec<u8>], public: &str) -> String {
    let mut search = values::Search::new(log::Log::new(log, public));
    // Most files are the same in each revision that a node keeps.
    let mut seen = std::collections::HashSet::new();
    for secret in secrets.iter().filter(|secret| seen.insert(*secret)) {
        search.file(secret);
    }
    search.finish()
}
