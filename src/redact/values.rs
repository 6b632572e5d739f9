//! Finding the values in a secret file, and the forms in which a program may log them.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::log::Log;
use super::structure::Strings;
use super::words::{announces_credential, fields, is_name, is_ordinary, key_and_value, unquoted};
use crate::manifest::yaml::as_the_kubelet_reads;

/// Parsing is slow, and a fallback waits. Files past this are read only as text, which spares no structure.
const MOST_PARSED: usize = 2 << 20;
const LARGEST_PARSED: usize = 256 << 10;
/// A Secret's manifest may hold a kubeconfig, which holds a key.
const MOST_DECODINGS: usize = 2;
/// Shorter values are mostly counts and switches.
const SHORTEST_VALUE: usize = 3;
const SHORTEST_WORD: usize = 4;

pub(super) struct Search<'a> {
    log: Log<'a>,
    parsed: usize,
    decodings: usize,
}

impl<'a> Search<'a> {
    pub fn new(log: Log<'a>) -> Self {
        Self { log, parsed: 0, decodings: 0 }
    }

    pub fn finish(self) -> String {
        self.log.redacted()
    }

    pub fn file(&mut self, bytes: &[u8]) {
        // Inside longer base64, the same bytes read in one of three ways.
        for rest in (0..3).filter_map(|skipped| bytes.get(skipped..)).filter(|rest| rest.len() >= 6) {
            self.log.hide_parts(&STANDARD.encode(rest));
        }
        self.encoded(bytes);
        self.encoded(bytes.trim_ascii());
        // The log has been through the same conversion.
        let text = String::from_utf8_lossy(bytes);
        self.log.hide_whole(text.trim());
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            self.log.hide_parts(&text);
        }
        let may_parse = text.contains(':') && bytes.len() <= LARGEST_PARSED.min(MOST_PARSED - self.parsed);
        let document = may_parse.then(|| {
            self.parsed += bytes.len();
            as_the_kubelet_reads(bytes).filter(|document| !document.is_string())
        });
        let strings = document.iter().flatten().next().map(Strings::of).unwrap_or_default();
        // Aliases can repeat a long string any number of times.
        let mut seen = std::collections::HashSet::new();
        for (key, value) in strings.secret.iter().filter(|pair| seen.insert(**pair)) {
            value.lines().for_each(|line| self.value(line.trim(), announces_credential(key)));
        }
        // The text counts too: a parser drops comments, and reads `0123` as 83.
        text.lines().for_each(|line| self.line(line.trim(), &strings));
    }

    fn line(&mut self, line: &str, strings: &Strings) {
        if !line.contains(char::is_alphanumeric) && line.len() < SHORTEST_WORD {
            return;
        }
        let entry = line.strip_prefix("- ").or(line.strip_prefix("export ")).unwrap_or(line).trim_start();
        if line.len() < SHORTEST_VALUE || key_and_value(entry).is_some_and(|(_, value)| value.is_empty()) {
            // `resources:` is also how the first half of many an error ends.
            return self.log.hide_line(line);
        }
        self.log.hide_whole(line);
        if line.starts_with("-----") && line.ends_with("-----") && !line.contains(char::is_lowercase) {
            return;
        }
        let rest = key_and_value(entry).map_or(entry, |(_, value)| value);
        if rest.starts_with(['{', '[']) && (strings.has_structure() || rest.contains("\":")) {
            fields(entry, ",{}[]").for_each(|entry| self.entry(entry, true, strings));
        } else {
            self.entry(entry, line.starts_with("- "), strings);
        }
    }

    fn entry(&mut self, entry: &str, is_item: bool, strings: &Strings) {
        let pair = key_and_value(entry);
        let (key, value) = pair.map_or((None, entry), |(key, value)| (Some(key), value));
        let (value, comment) = match value.split_once(" #") {
            Some((value, comment)) if strings.is_structure(key, unquoted(value)) => (value, comment),
            _ => (value, ""),
        };
        self.prose(comment);
        if strings.is_structure(key, unquoted(value)) && (is_item || key.is_some()) {
            return;
        }
        match (key, entry.strip_prefix('#'), entry.split_once([' ', '\t'])) {
            (None, Some(comment), _) if comment.starts_with([' ', '#']) => self.prose(comment),
            (None, _, Some((directive, rest))) if !is_item && is_name(directive) => {
                self.log.hide_parts(entry);
                self.within(rest, announces_credential(directive));
            }
            _ => self.value(unquoted(value), key.is_some_and(announces_credential)),
        }
    }

    /// A comment, which may be an old setting or a note of a password.
    fn prose(&mut self, text: &str) {
        if let Some((key, value)) = key_and_value(text.trim()) {
            self.value(unquoted(value), announces_credential(key));
        }
        let mut is_credential = false;
        for word in words(text) {
            let is_prose = word.trim_end_matches('.').chars().skip(1).all(char::is_lowercase);
            if word.len() >= SHORTEST_WORD && !is_ordinary(word) && (is_credential || !is_prose) {
                self.secret(word);
            }
            is_credential = is_credential || announces_credential(word);
        }
    }

    fn value(&mut self, value: &str, is_credential: bool) {
        let is_switch = ["true", "false", "null"].contains(&value);
        if (value.len() >= SHORTEST_VALUE || (is_credential && value.contains(char::is_alphanumeric))) && !is_switch {
            self.secret(value);
            if words(value).next() != Some(value) {
                self.within(value, is_credential);
            }
        }
    }

    /// The fields, quotations and words of `text`, any of which may be logged alone.
    fn within(&mut self, text: &str, mut is_credential: bool) {
        let quoted = ['"', '\''].into_iter().flat_map(|quote| text.split(quote).skip(1).step_by(2));
        let listed = fields(text, ",").filter(|field| field.len() < text.len()).map(unquoted);
        for field in quoted.chain(listed).filter(|field| field.len() >= SHORTEST_VALUE) {
            self.secret(field);
        }
        // A password may have any punctuation in it, so what is between spaces counts whole as well as in pieces.
        for chunk in text.split_whitespace() {
            let after = chunk.split_once([':', '=']).map(|(_, after)| after);
            let pieces = words(chunk).filter(|word| word.len() < chunk.len());
            for word in pieces.chain(after).chain([chunk]) {
                let is_notable = word.len() >= SHORTEST_WORD && !is_ordinary(word);
                if is_notable || (is_credential && word.len() >= SHORTEST_VALUE) {
                    self.secret(word);
                }
                is_credential = is_credential || announces_credential(word);
            }
        }
    }

    fn secret(&mut self, text: &str) {
        self.log.hide_parts(text);
        self.encoded(text.as_bytes());
        if text.contains(['"', '\\']) {
            self.log.hide_parts(&text.replace('\\', "\\\\").replace('"', "\\\""));
        }
        if self.decodings < MOST_DECODINGS
            && let bare = text.trim_end_matches('=')
            && let Ok(decoded) = STANDARD_NO_PAD.decode(bare).or_else(|_| URL_SAFE_NO_PAD.decode(bare))
        {
            // Many a word is valid base64 by chance, of a few bytes that mean nothing.
            let is_text = decoded.trim_ascii().iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
            if decoded.len() >= if is_text { SHORTEST_VALUE } else { 8 } {
                self.decodings += 1;
                if str::from_utf8(&decoded).is_ok() {
                    self.file(&decoded);
                } else {
                    self.log.hide_parts(&String::from_utf8_lossy(&decoded));
                }
                self.decodings -= 1;
            }
        }
    }

    fn encoded(&mut self, bytes: &[u8]) {
        let text = STANDARD.encode(bytes);
        self.log.hide_parts(&text);
        self.log.hide_whole(text.trim_end_matches('='));
        if text.contains(['+', '/']) {
            self.log.hide_whole(&URL_SAFE_NO_PAD.encode(bytes));
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |character: char| character.is_whitespace() || "\"'`:=,;@&?|()<>[]{}".contains(character);
    text.split(is_separator).map(|word| word.trim_matches('/')).filter(|word| !word.is_empty())
}
