//! What differs between two revisions. A file that is from a Secret in either is named, and never shown.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::lines;
use super::table::one_line;
use crate::manifest::differences;
use crate::revision::{Content, Document, File};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChangedPart {
    /// A field, or `file VOLUME/PATH`.
    pub what: String,
    pub how: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<String>,
}

impl ChangedPart {
    pub fn text(&self, colour: bool) -> Vec<String> {
        let line = |line: &String| match (line.chars().next(), one_line(line)) {
            (Some('-'), line) if colour => format!("  \x1b[31m{line}\x1b[0m"),
            (Some('+'), line) if colour => format!("  \x1b[32m{line}\x1b[0m"),
            (_, line) => format!("  {line}"),
        };
        [one_line(&format!("{}: {}", self.what, self.how))].into_iter().chain(self.lines.iter().map(line)).collect()
    }
}

pub fn between(before: &Content, after: &Content) -> Vec<ChangedPart> {
    let (old, new) = (&before.document, &after.document);
    let fields =
        differences(&old.template, &new.template).into_iter().chain(differences(&settings(old), &settings(new)));
    let mut changes: Vec<ChangedPart> = fields
        .map(|found| {
            let how = match (found.ours, found.theirs) {
                (Value::Null, new) => format!("+ {new}"),
                (old, Value::Null) => format!("- {old}"),
                (old, new) => format!("{old} -> {new}"),
            };
            ChangedPart { what: found.path, how, lines: Vec::new() }
        })
        .collect();

    let (old_files, new_files) = (files(before), files(after));
    for name in old_files.keys().chain(new_files.keys()).collect::<BTreeSet<_>>() {
        changes.extend(file_change(name, old_files.get(name).copied(), new_files.get(name).copied()));
    }
    if changes.is_empty() && !old.is_same_as(new) {
        changes.push(ChangedPart {
            what: "the template".into(),
            how: "differs in null or empty fields".into(),
            lines: Vec::new(),
        });
    }
    changes
}

fn settings(document: &Document) -> Value {
    let overrides: Vec<_> = document.overrides.iter().map(|variant| &variant.rule).collect();
    json!({
        "vars": document.vars,
        "overrides": overrides,
        "liveVolumes": document.live,
        "ejectTo": document.eject_to,
        "forceRedeploymentReason": document.force_redeployment_reason,
    })
}

type Stored<'a> = (&'a File, &'a [u8]);

fn files(content: &Content) -> BTreeMap<String, Stored<'_>> {
    let name = |file: &File| {
        let variant = file.variant.map(|index| format!(" of overrides[{index}]")).unwrap_or_default();
        format!("file {}/{}{variant}", file.volume, file.path)
    };
    content.files().map(|stored| (name(stored.0), stored)).collect()
}

fn file_change(name: &str, old: Option<Stored>, new: Option<Stored>) -> Option<ChangedPart> {
    let mut how: Vec<String> = Vec::new();
    match (old, new) {
        (None, _) => how.push("added".into()),
        (_, None) => how.push("removed".into()),
        (Some((old, _)), Some((new, _))) => {
            how.extend((old.digest != new.digest).then(|| "changed".into()));
            how.extend((old.mode != new.mode).then(|| format!("mode {:04o} -> {:04o}", old.mode, new.mode)));
            how.extend((old.expand != new.expand).then(|| format!("expanded: {} -> {}", old.expand, new.expand)));
        }
    }
    if how.is_empty() {
        return None;
    }
    let is_secret = old.iter().chain(&new).any(|(file, _)| file.secret);
    let (lines, remark) = match [old, new].map(|side| str::from_utf8(side.map_or(&[][..], |(_, bytes)| bytes))) {
        _ if is_secret => (Vec::new(), " (from a Secret, so not shown)"),
        [Ok(old), Ok(new)] => (lines::differing(old, new), ""),
        _ => (Vec::new(), " (binary)"),
    };
    Some(ChangedPart { what: name.into(), how: how.join(", ") + remark, lines })
}
