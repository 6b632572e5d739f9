//! `lint`: checking files with no cluster.

use std::error::Error;
use std::path::PathBuf;

use super::{Level, Remark, Review, lint};
use crate::cli::output::Output;
use crate::cli::view::one_line;
use crate::cli::{Outcome, files};
use crate::manifest::yaml::Unreadable;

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
    let mut review = Review::default();
    match files::bundle(&options.filename).map_err(<dyn Error>::downcast::<Unreadable>) {
        // A syntax error is a finding too, for those who read them as JSON.
        Err(unreadable) if options.output.format.is_some() => review.add(Level::Error, *unreadable?),
        Err(unreadable) => return Err(unreadable?),
        Ok(bundle) => {
            review = lint(&bundle, if options.allow_unknown_fields { Level::Note } else { Level::Error })?;
            if review.checked.is_empty() && review.findings.is_empty() {
                return Err(format!(
                    "{} holds no StaticPodSet, RevisionedDeployment or ControlPlaneSet, so nothing was checked",
                    bundle.name
                )
                .into());
            }
        }
    }
    let line = |remark: &Remark| {
        let level = if remark.level == Level::Error { "error" } else { "note" };
        format!("{}: {level}: {}", remark.place(), remark.message)
    };
    options.output.print(&review, || {
        let is_valid = review.errors() == 0;
        let passed = review.checked.iter().filter(|_| is_valid).map(|object| format!("{object} is valid"));
        review.findings.iter().map(line).chain(passed).map(|line| one_line(&line) + "\n").collect()
    })?;
    Ok(review.errors() > 0)
}
