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
    end(&redact(log, secrets, public))
}

/// As [`tail`], for a container that can also read secret files which cannot be read from here. Whatever else looks
/// like a key goes too.
pub fn wary_tail(log: &str, secrets: &[Vec<u8>]) -> String {
    end(&keys(&redact(log, secrets, "")))
}

fn end(log: &str) -> String {
    let log = text::printable(log);
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    text::end(&lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"), LOG_BYTES).into()
}

fn keys(log: &str) -> String {
    let is_base64 = |letter: char| letter.is_ascii_alphanumeric() || "+/=".contains(letter);
    let is_key = |word: &str| {
        let has_several = |kind: fn(&u8) -> bool| word.bytes().filter(kind).count() >= 4;
        let is_mixed = has_several(u8::is_ascii_uppercase) && has_several(u8::is_ascii_lowercase);
        (word.len() >= 20 && (is_mixed || word.ends_with('=')))
            || word.split(|letter: char| !letter.is_ascii_hexdigit()).any(|digits| digits.len() >= 32)
    };
    let pieces = log.split_inclusive(|letter| !is_base64(letter)).flat_map(|piece| {
        let (word, end) = piece.split_at(piece.trim_end_matches(|letter| !is_base64(letter)).len());
        [if is_key(word) { "[redacted]" } else { word }, end]
    });
    pieces.collect()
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
