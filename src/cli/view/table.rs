//! Columns, as kubectl prints them.

use std::fmt::Display;
use std::io::Write;

use tabwriter::TabWriter;

use crate::text;

/// Text that can neither drive the terminal nor forge a row or a column.
pub(in crate::cli) fn one_line(text: &str) -> String {
    text::printable(text).replace(['\n', '\u{2028}', '\u{2029}'], " ")
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub(in crate::cli) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3);
    for row in [header.map(String::from)].into_iter().chain(rows) {
        // Writing to memory cannot fail.
        let _ = writeln!(writer, "{}", row.map(|cell| one_line(&cell)).join("\t"));
    }
    let aligned = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
