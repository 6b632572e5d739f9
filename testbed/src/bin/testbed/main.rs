//! The test cluster from the command line. Paths are relative to the repository's root.

mod background;
mod bench;
mod demo;
mod error;
mod resident;
mod rollout;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use testbed::{Cluster, Image, Options};

use crate::{error::Result, resident::Resident};

/// A real multi-node Kubernetes cluster on one Linux machine
#[derive(Parser)]
enum Command {
    /// Pack the operator's image from a statically linked binary
    Image {
        binary: PathBuf,
        #[arg(long, default_value = demo::IMAGE)]
        output: PathBuf,
    },
    /// Boot a cluster, and keep it until Ctrl-C or `down`
    Up {
        #[arg(long, default_value_t = 3)]
        nodes: usize,
        /// Boot one node whose control plane kubeadm made
        #[arg(long, conflicts_with = "nodes")]
        kubeadm: bool,
        /// Load an image archive onto every node
        #[arg(long)]
        image: Vec<PathBuf>,
    },
    /// Remove the cluster that `up` or `demo --keep` left running
    Down,
    /// Install the operator on three nodes, and roll a change across them
    Demo {
        /// Leave the cluster running afterwards
        #[arg(long)]
        keep: bool,
        /// Be the process that `--keep` leaves behind
        #[arg(long, hide = true)]
        stay: bool,
        /// Simulate the kubelets, as where real ones cannot run
        #[arg(long)]
        simulate: bool,
    },
    /// Measure speed and scale
    Bench(bench::Options),
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Image { binary, output } => {
            Image::operator(&binary)?.write(&output)?;
            println!("Wrote {} to {}", testbed::OPERATOR_IMAGE, output.display());
        }
        Command::Up { nodes, kubeadm, image } => {
            let resident = Resident::claim()?;
            let cluster = Cluster::boot(if kubeadm { Options::kubeadm() } else { Options::nodes(nodes) })?;
            image.iter().try_for_each(|archive| cluster.load_image(archive))?;
            resident.keep(cluster, resident::publish)?;
        }
        Command::Down => resident::down()?,
        Command::Bench(options) => bench::run(&options)?,
        Command::Demo { stay: true, simulate, .. } => {
            let resident = Resident::claim()?;
            let tether = background::Tether::attach();
            let demo = demo::run(simulate)?;
            resident.keep(demo, |demo| {
                resident::publish(&demo.cluster)?;
                tether.detach()
            })?;
        }
        Command::Demo { keep: true, simulate: true, .. } => {
            return background::spawn(&["demo", "--stay", "--simulate"]);
        }
        Command::Demo { keep: true, .. } => return background::spawn(&["demo", "--stay"]),
        Command::Demo { simulate, .. } => {
            drop(demo::run(simulate)?);
            println!("\nThe cluster is gone. `make demo KEEP=1` leaves it running.");
        }
    }
    Ok(ExitCode::SUCCESS)
}
