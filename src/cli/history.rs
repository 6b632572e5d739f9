//! `history`: the kept revisions.

use serde_json::json;

use super::cluster::Connection;
use super::output::Output;
use super::view::history::{self, Kept};
use super::{Outcome, workload};
use crate::api::Revision;
use crate::revision::Content;
use crate::text;

#[derive(clap::Args)]
pub(super) struct Options {
    /// NAME or KIND/NAME
    set: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Connection,
}

pub(super) async fn run(options: Options) -> Outcome {
    let client = options.target.connect().await?;
    let workload = workload::find(&client, &options.set).await?;
    let entries = history::entries(&workload.revisions(&client).await?, &workload.ledger());
    options.output.print(&json!({"name": workload.name(), "revisions": entries}), || history::text(&entries))
}

pub(super) fn revision(text: &str) -> Result<Revision, &'static str> {
    text.parse().ok().filter(|number| *number > 0).map(Revision).ok_or("a revision is a number from 1 up")
}

pub(super) fn content(kept: &[Kept], number: Revision) -> Outcome<&Content> {
    let Some(found) = kept.iter().find(|kept| kept.number == number) else {
        let known =
            if kept.is_empty() { "none".into() } else { text::list(kept.iter().map(|kept| kept.number), ", ", 20) };
        return Err(format!("there is no revision {number}; these are kept: {known}").into());
    };
    Ok(found.content.as_ref().map_err(|error| format!("revision {number} cannot be read: {error}"))?)
}
