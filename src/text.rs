//! Text that is safe to put in a status, an event or a terminal.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::{Display, Write};

/// Replaces control characters other than line feeds, so that text cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let kept = text.chars().filter(|&c| c != '\r');
    kept.map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).collect()
}

/// For JSON and YAML, whose writers quote a string that has control characters but may leave some as they are.
pub fn escape_controls(document: &str) -> String {
    let mut escaped = String::with_capacity(document.len());
    for c in document.chars() {
        if c.is_control() && c != '\n' {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The start of `text`, in at most `bytes` bytes.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes.saturating_sub(3))])
}

/// The end of `text`, in at most `bytes` bytes.
pub fn end(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// Joins the first `most` items and counts the rest, so that a message stays short on any cluster.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        rest => shown.push(format!("and {rest} more")),
    }
    shown.join(separator)
}

/// A file's text: UTF-8, or what its byte-order mark says. Bytes that mean nothing there become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// An error and its causes on one line.
pub fn causes(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        // Some libraries print their cause and return it as well.
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_are_defused() {
        assert_eq!(printable("a\u{1b}[2Jb\r\nc\u{9b}"), "a [2Jb\nc ");
    }

    #[test]
    fn clipping_respects_characters() {
        assert_eq!(clip("ééééé", 8), "éé...");
        assert_eq!(clip("short", 8), "short");
    }

    #[test]
    fn long_lists_are_counted() {
        assert_eq!(list(1..=5, ", ", 2), "1, 2, and 3 more");
    }
}
