//! A workload's kept revisions: what each changed, when, and how it ended.

use serde::Serialize;

use super::changes;
use super::table::table;
use crate::api::{ContentHash, Moment, Revision, RolloutOutcome, RolloutRecord};
use crate::revision::{Content, DecodeError};
use crate::text;

/// A revision's Secret.
pub struct Kept {
    pub number: Revision,
    pub created: Moment,
    pub hash: ContentHash,
    pub content: Result<Content, DecodeError>,
}

impl Kept {
    /// Revisions with one content have two hashes if their salts differ.
    fn has_content_of(&self, other: &Self) -> bool {
        let documents = self.content.as_ref().ok().zip(other.content.as_ref().ok());
        self.hash == other.hash || documents.is_some_and(|(own, other)| own.document.is_same_as(&other.document))
    }
}

/// What a workload's status says of its revisions.
#[derive(Default)]
pub struct Ledger {
    pub latest: Option<Revision>,
    pub stable: Option<Revision>,
    pub pinned: Option<Revision>,
    pub one_way: Option<Revision>,
    pub records: Vec<RolloutRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionRow {
    pub revision: Revision,
    pub created: Moment,
    pub outcome: Fate,
    pub ended: Option<Moment>,
    /// Where and why it failed.
    pub failure: Option<String>,
    /// Any of `latest`, `stable`, `pinned` and `one-way`.
    pub marks: Vec<&'static str>,
    pub changes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Fate {
    Completed,
    Failed,
    InProgress,
    /// A newer revision came before it had ended.
    Superseded,
}

impl Ledger {
    fn record(&self, revision: Revision) -> Option<&RolloutRecord> {
        self.records.iter().find(|record| record.revision == revision)
    }

    pub fn outcome(&self, revision: Revision) -> Fate {
        match self.record(revision).map(|record| record.outcome) {
            Some(RolloutOutcome::Completed) => Fate::Completed,
            Some(RolloutOutcome::Failed) => Fate::Failed,
            None if self.stable == Some(revision) => Fate::Completed,
            None if Some(revision) >= self.latest => Fate::InProgress,
            None => Fate::Superseded,
        }
    }

    /// Where a rollback goes by default: the newest revision that completed and is not what the latest holds.
    pub fn last_good(&self, kept: &[Kept]) -> Option<Revision> {
        let now = kept.iter().find(|kept| Some(kept.number) == self.latest);
        let good = kept.iter().filter(|kept| self.outcome(kept.number) == Fate::Completed && kept.content.is_ok());
        good.filter(|kept| !now.is_some_and(|now| now.has_content_of(kept))).map(|kept| kept.number).max()
    }
}

/// `kept` is oldest first, and so is the result.
pub fn entries(kept: &[Kept], ledger: &Ledger) -> Vec<RevisionRow> {
    let entry = |(index, this): (usize, &Kept)| {
        let record = ledger.record(this.number);
        let marks = [
            ("latest", ledger.latest),
            ("stable", ledger.stable),
            ("pinned", ledger.pinned),
            ("one-way", ledger.one_way),
        ];
        RevisionRow {
            revision: this.number,
            created: this.created,
            outcome: ledger.outcome(this.number),
            ended: record.map(|record| record.time),
            failure: record.map(|record| record.message.clone()).filter(|message| !message.is_empty()),
            marks: marks.into_iter().filter(|(_, marked)| *marked == Some(this.number)).map(|(mark, _)| mark).collect(),
            changes: changed(&kept[..index], this),
        }
    };
    kept.iter().enumerate().map(entry).collect()
}

fn changed(earlier: &[Kept], this: &Kept) -> Vec<String> {
    if let Some(same) = earlier.iter().rfind(|other| other.has_content_of(this)) {
        return vec![format!("back to the content of revision {}", same.number)];
    }
    let readable = earlier.iter().rev().find_map(|other| Some((other.number, other.content.as_ref().ok()?)));
    match (readable, &this.content) {
        (_, Err(error)) => vec![format!("unknown: {error}")],
        (None, _) if this.number == Revision(1) => vec!["the first revision".into()],
        (None, _) => vec!["unknown: the revision before it has been pruned".into()],
        (Some((number, before)), Ok(after)) => {
            let gap = (Revision::after(Some(number)) != this.number).then(|| format!("since revision {number}"));
            let changes = changes::between(before, after).into_iter();
            gap.into_iter().chain(changes.map(|change| format!("{}: {}", change.what, change.how))).collect()
        }
    }
}

pub fn text(entries: &[RevisionRow]) -> String {
    let row = |entry: &RevisionRow| {
        let marks = if entry.marks.is_empty() { String::new() } else { format!(" ({})", entry.marks.join(", ")) };
        let took = entry.ended.map(|ended| format!(" after {}s", ended.since(entry.created).as_secs()));
        [
            format!("{}{marks}", entry.revision),
            entry.created.whole_seconds().to_string(),
            format!("{:?}{}", entry.outcome, took.unwrap_or_default()),
            text::list(entry.changes.iter().map(|change| text::clip(change, 100)), "; ", 3),
        ]
    };
    let failures = entries.iter().filter_map(|entry| {
        Some(format!("! revision {} failed on {}\n", entry.revision, super::table::one_line(entry.failure.as_ref()?)))
    });
    let failures: String = failures.collect();
    let gap = if failures.is_empty() { "" } else { "\n" };
    format!("{}{gap}{failures}", table(["REVISION", "CREATED", "OUTCOME", "CHANGES"], entries.iter().map(row)))
}
