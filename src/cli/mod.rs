//! The command line.

pub mod adopt;
mod applying;
mod bundle;
mod certs;
mod cluster;
mod diff;
mod eject;
mod encryption;
mod errand;
mod files;
mod following;
mod gather;
mod history;
mod lint;
mod logging;
#[cfg(target_os = "linux")]
mod node;
mod output;
mod patience;
mod promote;
mod render;
mod salting;
mod status;
mod steer;
mod subject;
mod survey;
mod upgrade_check;
pub mod view;
mod wanted;
mod watch;
#[cfg(target_os = "linux")]
mod worker;
mod workload;

use std::error::Error;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::node::readyz;
use crate::{api, runtime, text};

/// What kubectl looks for on the `PATH` when it is given `static-pod`.
const PLUGIN: &str = "kubectl-static_pod";
/// As if SIGPIPE had ended the program, which a script does not take for success.
const CLOSED_PIPE: u8 = 141;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Rolls static pods out node by node, behind health gates, with fallback on the node
#[derive(Parser)]
#[command(name = "static-pod-operator", version)]
struct Arguments {
    /// How to write logs
    #[arg(long, global = true, value_enum, default_value_t)]
    log_format: logging::LogFormat,
    // The commands that reach a cluster declare these two. Here they let them come before the command, as in kubectl.
    #[arg(long, global = true, hide = true)]
    kubeconfig: Option<PathBuf>,
    #[arg(long, global = true, hide = true)]
    context: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each node's revision and health, and what it waits for
    Status(status::Options),
    /// List the kept revisions: what each changed, when, and how it ended
    History(history::Options),
    /// Compare two revisions, or show what applying files would change on each node; exits with 1 if anything differs
    Diff(diff::Options),
    /// Go back to an earlier revision's content
    Rollback(steer::Rollback),
    /// Restart the pod on every node, within the budget
    Restart(steer::Named),
    /// Start no further node
    Pause(steer::Named),
    /// Go on with a paused rollout
    Resume(steer::Named),
    /// Let the latest revision go beyond its canary; with --now, outside the windows too
    Promote(promote::Options),
    /// Print the set that describes a static pod which already runs
    Adopt(adopt::Options),
    /// Hand a pod back, with its changes and files, and delete its set
    Eject(eject::Options),
    /// Try another version of Kubernetes beside the control plane, before `kubeadm upgrade`; exits with 1 if it fails
    UpgradeCheck(upgrade_check::Options),
    /// List the certificates that the pods use, with their expiry, or renew them
    Certs(certs::Options),
    /// Show or rotate the keys that kube-apiserver encrypts stored objects with
    Encryption(encryption::Options),
    /// Check files with the operator's own checks, and no cluster; exits with 1 if they have errors
    Lint(lint::Options),
    /// Show the manifest and files that a node would get, or write them out for a node that has no API yet
    Render(render::Options),
    /// Write one archive for a bug report, with no Secret's value in it
    Gather(gather::Options),
    /// Run the controller
    Run(runtime::Options),
    /// Inspect or repair a set on the node itself; needs no API server
    #[cfg(target_os = "linux")]
    #[command(subcommand)]
    Node(node::Command),
    /// Serve a plain probe endpoint for a health check that needs a client certificate
    Readyz(readyz::Options),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print a CustomResourceDefinition
    Crd {
        #[arg(value_enum, default_value_t)]
        kind: Definition,
    },
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Definition {
    #[default]
    StaticPodSet,
    ControlPlaneSet,
    RevisionedDeployment,
}

pub fn main() -> ExitCode {
    let matches = Arguments::command().bin_name(program()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if matches!(arguments.command, Command::Run(_)) && (arguments.kubeconfig.is_some() || arguments.context.is_some()) {
        let problem = "run takes its cluster from $KUBECONFIG or from its pod, not from --kubeconfig or --context";
        Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, problem).exit();
    }
    // For the other commands, the client library's log would only repeat their own error.
    let is_service = matches!(matches.subcommand_name(), Some("run" | "node" | "readyz"));
    if is_service || std::env::var_os("RUST_LOG").is_some() {
        logging::start(arguments.log_format);
    }
    // As in `kubectl diff`, whose 1 means that there are differences.
    let failure = if matches!(arguments.command, Command::Diff(_)) { 2 } else { 1 };
    dispatch(arguments.command).unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::from(CLOSED_PIPE);
        }
        output::tell("error", &text::causes(error.as_ref()));
        ExitCode::from(failure)
    })
}

/// What the user typed to run this program.
fn program() -> &'static str {
    let is_plugin = std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(PLUGIN));
    if is_plugin { "kubectl static-pod" } else { "static-pod-operator" }
}

fn dispatch(command: Command) -> Outcome<ExitCode> {
    match command {
        Command::Status(options) => runtime()?.block_on(status::run(options))?,
        Command::History(options) => runtime()?.block_on(history::run(options))?,
        Command::Rollback(options) => runtime()?.block_on(steer::rollback(options))?,
        Command::Restart(options) => runtime()?.block_on(steer::restart(options))?,
        Command::Pause(options) => runtime()?.block_on(steer::set_paused(options, true))?,
        Command::Resume(options) => runtime()?.block_on(steer::set_paused(options, false))?,
        Command::Promote(options) => runtime()?.block_on(promote::run(options))?,
        Command::Lint(options) => return Ok(u8::from(lint::run(&options)?).into()),
        Command::Render(options) => runtime()?.block_on(render::run(options))?,
        Command::Gather(options) => runtime()?.block_on(gather::run(options))?,
        Command::Completions { shell } => {
            // Into memory first: the generator panics at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "static-pod-operator", &mut script);
            output::write(&String::from_utf8_lossy(&script))?;
        }
        Command::Adopt(options) => runtime()?.block_on(adopt::run(options))?,
        Command::Eject(options) => runtime()?.block_on(eject::run(options))?,
        Command::UpgradeCheck(options) => runtime()?.block_on(upgrade_check::run(options))?,
        Command::Certs(options) => runtime()?.block_on(certs::run(options))?,
        Command::Encryption(options) => runtime()?.block_on(encryption::run(options))?,
        Command::Diff(options) => return Ok(u8::from(runtime()?.block_on(diff::run(options))?).into()),
        Command::Run(options) => runtime()?.block_on(async { Outcome::Ok(runtime::run(options, terminated()?).await?) })?,
        #[cfg(target_os = "linux")]
        Command::Node(command) => node::run(command)?,
        Command::Readyz(options) => runtime()?.block_on(async {
            let listen = options.listen;
            tokio::select! {
                () = terminated()? => Outcome::Ok(()),
                served = readyz::serve(options) => Ok(served.map_err(|error| format!("cannot serve on {listen}: {error}"))?),
            }
        })?,
        Command::Crd { kind } => {
            let definition = serde_saphyr::to_string(&match kind {
                Definition::StaticPodSet => api::crd::definition()?,
                Definition::ControlPlaneSet => api::ControlPlaneSet::definition()?,
                Definition::RevisionedDeployment => api::crd::deployment_definition()?,
            })?;
            write!(std::io::stdout(), "# Generated from src/api by `make crds`.\n{definition}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Two threads, however large the node: one long plan then cannot hold up the Lease.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()
}

/// Listens from now on; the future ends at the first SIGTERM or SIGINT.
fn terminated() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
