//! A log in which text can be hidden at a cost that depends only on that text's length.

use std::collections::HashMap;

/// A run this long of a secret is hidden, unless it could be prose or a path.
const WINDOW: usize = 8;
/// A run this long is hidden whatever it looks like.
const LONG_WINDOW: usize = 12;
/// Anything shorter turns up by chance inside numbers and names.
const SHORTEST_INSIDE_A_WORD: usize = 6;
/// Twenty slots for each run of a 16 KiB log.
const FILTER_BITS: u32 = 22;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    #[default]
    Shown,
    HiddenAsWord,
    Hidden,
    Public,
}

pub(super) struct Log<'a> {
    text: &'a str,
    /// Every run of up to [`LONG_WINDOW`] bytes.
    runs: HashMap<&'a [u8], Verdict>,
    /// Nearly every run that is asked for is absent, and this says so far sooner than `runs`.
    filter: Vec<bool>,
    /// Whether each line is hidden.
    lines: HashMap<&'a str, bool>,
}

impl<'a> Log<'a> {
    pub fn new(text: &'a str, public: &str) -> Self {
        let lines = text.lines().map(|line| (line.trim(), false)).collect();
        let mut log = Self { text, runs: HashMap::new(), filter: vec![false; 1 << FILTER_BITS], lines };
        for (_, run) in runs(text) {
            log.runs.insert(run, Verdict::Shown);
            log.filter[slot(run)] = true;
        }
        for (start, run) in runs(public) {
            if run.len() >= WINDOW || is_word(public.as_bytes(), start, run.len()) {
                log.judge(run, Verdict::Public);
            }
        }
        log
    }

    /// Hides `text` if all of it was logged.
    pub fn hide_whole(&mut self, text: &str) {
        let bytes = text.as_bytes();
        if bytes.len() < LONG_WINDOW {
            let is_common = bytes.len() < SHORTEST_INSIDE_A_WORD || is_plain(bytes);
            self.judge(bytes, if is_common { Verdict::HiddenAsWord } else { Verdict::Hidden });
        } else if bytes.windows(LONG_WINDOW).all(|run| self.filter[slot(run)] && self.runs.contains_key(run)) {
            bytes.windows(LONG_WINDOW).for_each(|run| self.judge(run, Verdict::Hidden));
        }
    }

    /// Hides `text`, and any part of it that is too long to be there by chance.
    pub fn hide_parts(&mut self, text: &str) {
        let bytes = text.as_bytes();
        self.hide_whole(text);
        for run in bytes.windows(WINDOW).filter(|run| !is_plain(run)).chain(bytes.windows(LONG_WINDOW)) {
            // With the space beside it, a public address would be a run that the manifest does not have.
            if !matches!(run, [b' ', ..] | [.., b' ']) {
                self.judge(run, Verdict::Hidden);
            }
        }
    }

    /// Hides `text` only where it is a line by itself.
    pub fn hide_line(&mut self, text: &str) {
        if let Some(is_hidden) = self.lines.get_mut(text) {
            *is_hidden = true;
        }
    }

    fn judge(&mut self, run: &[u8], verdict: Verdict) {
        if self.filter[slot(run)]
            && let Some(known) = self.runs.get_mut(run)
        {
            *known = verdict.max(*known);
        }
    }

    pub fn redacted(&self) -> String {
        let mut hidden = Vec::with_capacity(self.text.len());
        for line in self.text.split_inclusive('\n') {
            hidden.resize(hidden.len() + line.trim_end().len(), self.lines.get(line.trim()) == Some(&true));
            hidden.resize(hidden.len() + line.len() - line.trim_end().len(), false);
        }
        for (start, run) in runs(self.text) {
            let is_hidden = match self.runs.get(run) {
                Some(Verdict::Hidden) => true,
                Some(Verdict::HiddenAsWord) => is_word(self.text.as_bytes(), start, run.len()),
                _ => false,
            };
            if is_hidden {
                hidden[start..start + run.len()].fill(true);
            }
        }
        let (mut redacted, mut is_hiding) = (String::new(), false);
        for (start, character) in self.text.char_indices() {
            let hide = hidden[start..start + character.len_utf8()].contains(&true);
            match (hide, is_hiding) {
                (false, _) => redacted.push(character),
                (true, false) => redacted.push_str("[redacted]"),
                (true, true) => {}
            }
            is_hiding = hide;
        }
        redacted
    }
}

fn runs(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
    (1..=LONG_WINDOW).flat_map(|length| text.as_bytes().windows(length).enumerate())
}

fn slot(run: &[u8]) -> usize {
    let number = match (run.first_chunk(), run.last_chunk()) {
        (Some(&first), Some(&last)) => u64::from_le_bytes(first) ^ u64::from_le_bytes(last).rotate_left(29),
        _ => run.iter().fold(1, |number, &byte| number << 8 | u64::from(byte)),
    };
    // Fibonacci hashing: the multiplier is 2^64 over the golden ratio.
    usize::try_from(number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - FILTER_BITS)).unwrap_or_default()
}

fn is_plain(run: &[u8]) -> bool {
    run.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'/' | b'.' | b'_' | b'-' | b' '))
}

/// Whether the run neither starts nor ends in the middle of a word or a number.
fn is_word(text: &[u8], start: usize, length: usize) -> bool {
    let joins = |at: usize| match (text[..at].last(), text.get(at)) {
        (Some(left), Some(right)) => {
            (left.is_ascii_alphabetic() && right.is_ascii_alphabetic())
                || (left.is_ascii_digit() && right.is_ascii_digit())
        }
        _ => false,
    };
    (!joins(start) || ends_in_escape(&text[..start])) && !joins(start + length)
}

/// As in a quoted string, a URL, or a terminal's change of colour.
fn ends_in_escape(text: &[u8]) -> bool {
    matches!(
        text,
        [.., b'\\', _]
            | [.., b'\\', b'x' | b'0'..=b'3', _, _]
            | [.., b'\\', b'u', _, _, _, _]
            | [.., b'%', _, _]
            | [.., b'[' | b'0'..=b'9', b'm']
    )
}
