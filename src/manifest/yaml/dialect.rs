//! The few places where go-yaml and `libyaml_safer` part ways.
//!
//! A character that the parser would trip over is swapped for one that the text does not use, and swapped back in the
//! scalars. That needs no knowledge of where in the syntax it stands, and keeps every line's number.

use std::collections::BTreeSet;

use libyaml_safer::ScalarStyle;

pub(super) struct Masked {
    pub text: String,
    /// For that of `\'`, an escape that only go-yaml has.
    backslash: char,
    /// For that of `\/`, an escape that go-yaml lacks.
    slash: char,
    /// For one that ends a word in brackets, as in `[a:, b]`, which only go-yaml allows.
    colon: char,
    /// For one that may start a tag which runs into a comma. The parser panics on that.
    bang: char,
    /// Whether the last line has been given its line break. The parser panics without one in a block of text.
    is_padded: bool,
}

impl Masked {
    pub fn new(text: &str) -> Self {
        let escaped =
            text.split("\\U").filter_map(|rest| char::from_u32(u32::from_str_radix(rest.get(..8)?, 16).ok()?));
        let used: BTreeSet<char> = text.chars().filter(|c| c.len_utf8() == 4).chain(escaped).collect();
        let mut unused = ('\u{10000}'..=char::MAX).rev().filter(|c| !used.contains(c));
        let [backslash, slash, colon, bang] = [(); 4].map(|()| unused.next().unwrap_or(char::MAX));

        let mut all: Vec<char> = text.chars().collect();
        let (mut is_escaped, mut last_seen) = (false, '{');
        for at in 0..all.len() {
            let (here, next) = (all[at], all.get(at + 1).copied().unwrap_or(' '));
            match here {
                '\\' if !is_escaped && next == '\'' => all[at] = backslash,
                '/' if is_escaped => all[at] = slash,
                // After a quote or a bracket it is no part of a word, but starts a value, as in JSON.
                ':' if ",?[]{}".contains(next) && !"\"',[]{}".contains(last_seen) => all[at] = colon,
                _ => {}
            }
            is_escaped = here == '\\' && !is_escaped;
            last_seen = if here.is_ascii_whitespace() { last_seen } else { here };
        }
        let (mut meets_comma, mut is_verbatim) = (false, false);
        for here in all.iter_mut().rev() {
            match *here {
                ',' => meets_comma = true,
                '>' => is_verbatim = meets_comma,
                // The comma in `!<tag:yaml.org,2002:str>` is harmless.
                '<' => meets_comma = is_verbatim,
                '!' if meets_comma => *here = bang,
                ' ' | '\t' | '\r' | '\n' => (meets_comma, is_verbatim) = (false, false),
                _ => {}
            }
        }
        let is_padded = !text.ends_with(BREAKS);
        Self {
            text: all.into_iter().chain(is_padded.then_some('\n')).collect(),
            backslash,
            slash,
            colon,
            bang,
            is_padded,
        }
    }

    /// The text of a scalar that was read from the bytes `start..end`.
    pub fn unmask(&self, read: &str, style: ScalarStyle, [start, end]: [u64; 2]) -> Result<String, &'static str> {
        if style == ScalarStyle::Plain && read.starts_with(self.bang) {
            return Err("a value that starts with ! reads as a tag; put it in quotes");
        }
        let original = |c: char| match c {
            _ if c == self.backslash => (style != ScalarStyle::DoubleQuoted).then_some('\\'),
            _ if c == self.slash => Some('/'),
            _ if c == self.colon => Some(':'),
            _ if c == self.bang => Some('!'),
            _ => Some(c),
        };
        let mut text: String = read.chars().filter_map(original).collect();
        let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
        if is_block && self.is_padded && end == self.text.len() as u64 && self.has_kept_padding(start, &text) {
            text.pop();
        }
        Ok(text)
    }

    /// Whether the block of text that ends the file also ends in the line break that was added.
    fn has_kept_padding(&self, start: u64, read: &str) -> bool {
        let block = usize::try_from(start).ok().and_then(|start| self.text.get(start..)).unwrap_or_default();
        let lines: Vec<&str> = block.split_terminator(BREAKS).collect();
        let margin = |line: &str| line.len() - line.trim_start_matches(' ').len();
        let written = lines.iter().skip(1).find(|line| margin(line) < line.len()).map(|line| margin(line));
        let kept = read.split(BREAKS).find(|line| margin(line) < line.len()).map_or(0, margin);
        let is_content = lines.last().zip(written).is_some_and(|(last, written)| last.len() + kept > written);
        let keeps_all = lines.first().and_then(|head| head.split('#').next()).is_some_and(|head| head.contains('+'));
        read.ends_with('\n') && (is_content || keeps_all)
    }
}

const BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
