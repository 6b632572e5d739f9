//! `lint`: checking files with no cluster.

use std::error::Error;
use std::path::PathBuf;

use super::{Finding, Level, Verdict, lint};
use crate::cli::output::Output;
use crate::cli::{Outcome, files};
use crate::manifest::yaml::Unreadable;
use crate::text;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// Sets, with any of their ConfigMaps and Secrets: a file, a directory, or - for standard input
    #[arg(long, short, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    /// Only note pod fields that Kubernetes 1.34 does not have, for a newer cluster
    #[arg(long)]
    allow_unknown_fields: bool,
    #[command(flatten)]
    output: Output,
}

/// Returns whether the files have errors.
pub(in crate::cli) fn run(options: &Options) -> Outcome<bool> {
    let mut verdict = Verdict::default();
    match files::bundle(&options.filename).map_err(<dyn Error>::downcast::<Unreadable>) {
        // A syntax error is a finding too, for those who read them as JSON.
        Err(unreadable) if options.output.format.is_some() => verdict.add(Level::Error, *unreadable?),
        Err(unreadable) => return Err(unreadable?),
        Ok(bundle) => {
            verdict = lint(&bundle, if options.allow_unknown_fields { Level::Note } else { Level::Error })?;
            if verdict.checked.is_empty() && verdict.findings.is_empty() {
                return Err(format!(
                    "{} holds no StaticPodSet or RevisionedDeployment, so nothing was checked",
                    bundle.name
                )
                .into());
            }
        }
    }
    let line = |Finding { level, file, line, message }: &Finding| {
        let level = if *level == Level::Error { "error" } else { "note" };
        format!("{file}{}: {level}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())
    };
    options.output.print(&verdict, || {
        let passed =
            verdict.checked.iter().filter(|_| verdict.errors() == 0).map(|object| format!("{object} is valid"));
        verdict
            .findings
            .iter()
            .map(line)
            .chain(passed)
            .map(|line| text::printable(&line).replace('\n', " ") + "\n")
            .collect()
    })?;
    Ok(verdict.errors() > 0)
}
