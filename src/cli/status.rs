//! `status`: where each node stands.

use std::time::Duration;

use kube::Client;
use serde_json::json;

use super::cluster::{Connection, duration};
use super::output::{self, Output};
use super::view::status::Overview;
use super::{Outcome, subject, watch};

#[derive(clap::Args)]
pub(super) struct Options {
    /// NAME or KIND/NAME; every set if left out
    pub set: Option<String>,
    /// Follow the rollout; exit with 0 when it is complete, and 1 if it halts, is blocked or times out
    #[arg(long, short)]
    watch: bool,
    /// How long to follow it, such as 90s or 10m; by default, or with 0, for ever
    #[arg(long, requires = "watch", value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Connection,
}

pub(super) async fn run(options: Options) -> Outcome {
    let client = options.target.connect().await?;
    let reports = reports(&client, &subject::chosen(&client, options.set.as_deref()).await?).await?;
    if reports.is_empty() && options.output.format.is_none() {
        output::tell("note", "this cluster has no sets");
        Ok(())
    } else if options.watch {
        watch::follow(&client, &options, reports).await
    } else {
        options.print(&reports)
    }
}

impl Options {
    /// As for `status SET --watch`.
    pub fn following(set: String, target: Connection) -> Self {
        Self { set: Some(set), watch: true, timeout: None, output: Output { format: None }, target }
    }

    pub fn format(&self) -> Option<output::Format> {
        self.output.format
    }

    pub fn print(&self, reports: &[Overview]) -> Outcome {
        let text = || reports.iter().map(|report| report.text(output::is_styled())).collect::<Vec<_>>().join("\n");
        match (reports, &self.set) {
            ([report], Some(_)) => self.output.print(report, text),
            _ => self.output.print(&json!({"items": reports}), text),
        }
    }
}

pub(super) async fn reports(client: &Client, subjects: &[subject::Subject]) -> Outcome<Vec<Overview>> {
    futures::future::try_join_all(subjects.iter().map(|subject| subject.report(client))).await
}
