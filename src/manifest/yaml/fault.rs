//! Why a file cannot be read, in words that say what to do. None quotes a value, which may be a Secret's.

use super::MAX_DEPTH;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{file}{}: {problem}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Unreadable {
    pub file: String,
    pub line: Option<u64>,
    pub problem: String,
}

pub(super) struct Fault {
    pub line: u64,
    pub problem: String,
}

/// A part of libyaml's words, and ours for the same.
const ADVICE: [(&str, &str); 13] = [
    ("tab character", "a tab cannot indent YAML; use spaces"),
    ("cannot start any token", "a value cannot start with a tab, @, ` or %; indent with spaces, or put it in quotes"),
    ("mapping values are not", "a colon and a space start a value here; check the indentation, or use quotes"),
    ("not allowed in this context", "a list or a key cannot start here; check the indentation, or use quotes"),
    ("expected key", "this does not line up with the keys before it; check the indentation and the quotes"),
    ("expected '-'", "this does not line up with the items before it; check the indentation and the quotes"),
    ("expected ':'", "this is neither a key nor part of a value; add a colon and a space, or indent it"),
    ("',' or ']'", "a list in brackets lacks a comma or its ]"),
    ("',' or '}'", "a map in braces lacks a comma or its }"),
    ("unexpected end of stream", "the quote that opens here is never closed"),
    ("unexpected document indicator", "the quote that opens here is never closed"),
    ("escape", "a backslash in double quotes starts an escape; double it, or use single quotes"),
    ("<document start>", "the document has ended before this; check the indentation, or start another with ---"),
];

impl Fault {
    pub fn new(line: u64, problem: impl Into<String>) -> Self {
        Self { line, problem: problem.into() }
    }

    pub fn too_deep(line: u64) -> Self {
        Self::new(line, format!("it is nested more than {MAX_DEPTH} levels deep"))
    }

    pub fn of_syntax(error: &libyaml_safer::Error, text: &str) -> Self {
        let Some(mark) = error.problem_mark() else {
            let is_refused =
                |c: char| (c.is_control() && !"\t\r\u{85}".contains(c)) || matches!(c, '\u{fffe}' | '\u{ffff}');
            let line = text.lines().take_while(|line| !line.contains(is_refused)).count() as u64 + 1;
            return Self::new(line, "YAML cannot hold a control character; remove it, or escape it in double quotes");
        };
        let says = |words: &str| error.problem().contains(words);
        let advice = ADVICE.iter().find(|(words, _)| says(words)).map(|(_, advice)| *advice);
        // These are noticed only well after their cause.
        let opening = error.context_mark().filter(|_| says("expected ':'") || says("found unexpected"));
        Self::new(
            opening.unwrap_or(mark).line + 1,
            advice.unwrap_or("this is not YAML; check the brackets, or put the value in quotes"),
        )
    }

    /// Adds what the rest of the text suggests.
    pub fn in_file(self, file: &str, text: &str) -> Unreadable {
        let (line, problem) = match (placeholder(text), mishap(text)) {
            (Some(line), _) => (line, "this is an unrendered template (Jinja or Helm); render it first".into()),
            (None, Some((line, cause))) => (self.line, format!("{}; line {line} {cause}", self.problem)),
            (None, None) => (self.line, self.problem),
        };
        Unreadable { file: file.into(), line: Some(line), problem }
    }
}

/// What is wrong with a value of the wrong type. `serde_json` has one variant for all such errors, so the type that
/// was expected is only in the text.
pub fn type_problem(error: &serde_json::Error) -> String {
    let problem = error.to_string();
    if problem.ends_with("expected a string") { problem + "; put it in quotes" } else { problem }
}

/// The first line that shows the text to have been pasted or saved badly, which may be why it cannot be read.
fn mishap(text: &str) -> Option<(u64, &'static str)> {
    text.lines().zip(1..).find_map(|(line, number)| match line {
        _ if line.contains('\0') => Some((number, "has a zero byte, as UTF-16 does; save the file as UTF-8")),
        _ if line.starts_with("```") => Some((number, "is a Markdown fence; remove it")),
        _ if line.contains('\u{a0}') => Some((number, "has a non-breaking space; use a plain one")),
        _ => None,
    })
}

/// The first line where a template's markup stands in place of a value or a key.
fn placeholder(text: &str) -> Option<u64> {
    let is_markup = |line: &str| {
        let value = line.split_once(": ").map_or(line, |(_, value)| value).trim_start_matches([' ', '-']);
        value.starts_with("{{") || line.trim_start().starts_with("{%")
    };
    text.lines().zip(1..).find(|(line, _)| is_markup(line)).map(|(_, number)| number)
}
