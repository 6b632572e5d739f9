//! Standard output and standard error. Whatever came from a file or a cluster is defused before it gets there.

use std::io::{IsTerminal, Write, stderr, stdout};

use serde::Serialize;

use super::Outcome;
use crate::manifest::yaml;
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub(super) struct Output {
    /// Print a document for programs, and not text
    #[arg(long = "output", short = 'o', value_enum, value_name = "FORMAT")]
    pub format: Option<Format>,
}

impl Output {
    /// `text` comes from a view, which has defused it.
    pub fn print(&self, document: &impl Serialize, text: impl FnOnce() -> String) -> Outcome {
        write(&match self.format {
            Some(format) => format.encode(document)?,
            None => text(),
        })
    }
}

impl Format {
    pub fn encode(self, document: &impl Serialize) -> Outcome<String> {
        Ok(match self {
            Self::Json => text::escape_controls(&serde_json::to_string_pretty(document)?) + "\n",
            Self::Yaml => text::escape_controls(&yaml::write(&serde_json::to_value(document)?)?),
        })
    }
}

/// Unlike `print!`, this does not panic when the reader has gone.
pub(super) fn write(text: &str) -> Outcome {
    let mut out = stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

/// A line on standard error, such as `note: …`.
pub(super) fn tell(level: &str, message: &str) {
    let _ = writeln!(stderr(), "{level}: {}", text::printable(message));
}

/// Whether standard output may have colours and be drawn in place.
pub(super) fn is_styled() -> bool {
    stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}
