//! Guessing what a word of a file is, with no knowledge of the file's format.

/// Found in the names of settings that are followed by a credential.
const CUES: [&str; 9] = ["pass", "pwd", "secret", "token", "auth", "key", "cred", "pin", "psk"];

/// Words that configuration shares with error messages. Sorted.
#[rustfmt::skip]
const ORDINARY: [&str; 64] = [
    "address", "backend", "bind", "cannot", "certificate", "check", "client", "config", "configuration", "connect",
    "connection", "debug", "default", "disable", "enable", "error", "failed", "false", "file", "found", "from",
    "frontend", "global", "group", "health", "host", "http", "https", "info", "invalid", "keys", "list", "listen",
    "local", "missing", "mode", "must", "name", "none", "null", "only", "open", "option", "path", "port", "proxy",
    "read", "request", "required", "server", "service", "socket", "start", "status", "system", "that", "this",
    "timeout", "true", "user", "verify", "warning", "when", "with",
];

pub(super) fn announces_credential(word: &str) -> bool {
    let has = |cue: &str| word.as_bytes().windows(cue.len()).any(|run| run.eq_ignore_ascii_case(cue.as_bytes()));
    CUES.into_iter().any(has)
}

pub(super) fn is_ordinary(word: &str) -> bool {
    ORDINARY.binary_search(&word).is_ok()
}

/// Whether this reads as a setting's name. Tokens are used as keys too, and change case or kind far more often.
pub(super) fn is_name(word: &str) -> bool {
    let bytes = word.as_bytes();
    let changes = |is_change: fn(u8, u8) -> bool| bytes.windows(2).filter(|pair| is_change(pair[0], pair[1])).count();
    word.trim_start_matches(['-', '_', '.']).starts_with(|first: char| first.is_ascii_alphabetic())
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
        && bytes.iter().filter(|byte| byte.is_ascii_digit()).count() <= 3
        && changes(|left, right| !left.is_ascii_digit() && right.is_ascii_digit()) <= 1
        && changes(|left, right| left.is_ascii_lowercase() && right.is_ascii_uppercase()) * 6 <= bytes.len()
}

pub(super) fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let bare = text.trim_end_matches([',', ';']);
    ['"', '\''].into_iter().find_map(|quote| bare.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// The two sides of `key: value`, `"key":value` or `key=value`.
pub(super) fn key_and_value(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_at(text.find([':', '='])?);
    let (separator, value) = rest.split_at(1);
    let is_pair = match separator {
        // Otherwise it may be `login:password`.
        ":" => value.is_empty() || value.starts_with([' ', '\t']) || key.ends_with('"'),
        // Otherwise it may be base64 and its padding.
        _ => !value.starts_with('=') && (!value.is_empty() || key.contains('_') || !text.len().is_multiple_of(4)),
    };
    Some((unquoted(key), value.trim())).filter(|(key, _)| is_pair && is_name(key))
}

/// Splits `text` at those of the `separators` that are outside double quotes.
pub(super) fn fields<'a>(text: &'a str, separators: &'a str) -> impl Iterator<Item = &'a str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_separator = move |character| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        !is_quoted && separators.contains(character)
    };
    text.split(is_separator).map(str::trim).filter(|field| !field.is_empty())
}

#[test]
fn the_ordinary_words_can_be_searched() {
    assert!(ORDINARY.is_sorted());
}
