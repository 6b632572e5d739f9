//! The benchmark. Each scenario boots a cluster of its own and adds rows to one report.
#![allow(clippy::cast_precision_loss, reason = "counts are far below 2^52")]

mod admin;
mod api_server;
mod baseline;
mod crowd;
mod inputs;
mod report;
mod rig;
mod rollout;
mod scale;
mod soak;
mod timeline;
mod usage;
mod workload;

use std::path::PathBuf;

use clap::ValueEnum;
use testbed::During;

use self::report::Report;
use crate::{demo, error::Result};

#[derive(clap::Args)]
pub struct Options {
    /// What to measure; everything by default
    scenarios: Vec<Scenario>,
    /// Where to write the figures
    #[arg(long, default_value = "target/bench.json")]
    json: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Three real kubelets: a bare rename, then the operator
    Rollout,
    /// The only API server of a kubeadm node: a good change and a bad one, by a bare rename and by the operator
    ApiServer,
    /// A Deployment that follows a custom resource, on three real kubelets
    Inputs,
    /// One set on 30 and on 300 simulated nodes
    Nodes,
    /// The largest set that is allowed, with every node failing
    Limit,
    /// 10 and 100 sets on three simulated nodes
    Sets,
    /// A cluster full of unrelated objects
    Crowd,
    /// 1,000 rollouts
    Soak,
}

pub fn run(options: &Options) -> Result<()> {
    demo::require(&[demo::IMAGE, demo::CLUSTER_OPERATOR_CRD, demo::MANIFESTS])?;
    let mut report = Report::default();
    for scenario in if options.scenarios.is_empty() { Scenario::value_variants() } else { &options.scenarios } {
        let measured = match scenario {
            Scenario::Rollout => rollout::measure(&mut report),
            Scenario::ApiServer => api_server::measure(&mut report),
            Scenario::Inputs => inputs::measure(&mut report),
            Scenario::Nodes => scale::nodes(&mut report),
            Scenario::Limit => scale::limit(&mut report),
            Scenario::Sets => scale::sets(&mut report),
            Scenario::Crowd => crowd::measure(&mut report),
            Scenario::Soak => soak::measure(&mut report),
        };
        // A failure late in a long run must not lose what has been measured.
        std::fs::write(&options.json, format!("{:#}\n", report.json()))
            .during(format_args!("write {}", options.json.display()))?;
        measured.inspect_err(|_| print!("{}", report.table()))?;
    }
    println!("{}\nThe same figures are in {}.", report.table(), options.json.display());
    Ok(())
}
