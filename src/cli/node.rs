//! `node …`: commands that run on a node.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use super::{Outcome, worker};
use crate::api::{ContentHash, Paths};
use crate::node::linux::{Linux, LinuxDisk, jail};
use crate::node::tasks::{self, RestoreOptions};
use crate::node::{Disk, Layout, Node, NodeState, SetFiles, SwapPhase};
use crate::protocol::Standing;
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show what this node runs, whether it is healthy, and what it would fall back to
    Status {
        /// The set; every set on the node if left out
        set: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Put the last good manifest back
    Restore {
        /// The set; may be left out if the node has only one
        set: Option<String>,
        #[command(flatten)]
        options: RestoreOptions,
        #[command(flatten)]
        place: Place,
    },
    /// Carry out the order in this pod's environment
    #[command(hide = true)]
    Work,
    /// Succeed if the static pod is healthy
    #[command(hide = true)]
    Check,
    /// Copy this program
    #[command(hide = true)]
    CopySelf { to: PathBuf },
    /// Run a program of the node's, on copies of kubeadm's files
    #[command(hide = true)]
    Jail { program: String, words: Vec<String> },
}

#[derive(clap::Args)]
pub(super) struct Place {
    /// The set's `spec.paths.resourceDir`
    #[arg(long, value_name = "DIR", default_value = Paths::default().resource_dir)]
    resource_dir: String,
    /// Where the node's root is mounted, if this runs in a container
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

pub(super) fn run(command: Command) -> Outcome {
    match command {
        Command::Status { set, place } => place.sets(set)?.iter().try_for_each(|set| place.with_node(set, status)),
        Command::Restore { set, options, place } => match &place.sets(set)?[..] {
            [set] => place.with_node(set, |node| restore(node, options)),
            sets => Err(format!("name the set to restore: {}", sets.join(", ")).into()),
        },
        Command::Jail { program, words } => Ok(jail::enter(&program, &words)?),
        Command::Work => worker::work(),
        Command::Check => worker::check(),
        Command::CopySelf { to } => Ok(std::fs::copy(std::env::current_exe()?, to).map(drop)?),
    }
}

impl Place {
    fn path(&self, on_node: &str) -> PathBuf {
        self.root.join(on_node.trim_start_matches('/'))
    }

    fn sets(&self, named: Option<String>) -> Result<Vec<String>, String> {
        let directory = self.path(&self.resource_dir);
        let mut sets =
            LinuxDisk.list(&directory).map_err(|error| format!("cannot list {}: {error}", directory.display()))?;
        // A directory that cannot be searched is kept, so that the error to come says to run as root.
        sets.retain(|set| {
            directory.join(set).is_dir() && directory.join(set).join("state.json").try_exists().unwrap_or(true)
        });
        match named {
            _ if sets.is_empty() => Err(format!(
                "{} holds no set; if the set has another resourceDir, pass --resource-dir",
                directory.display()
            )),
            Some(set) if sets.contains(&set) => Ok(vec![set]),
            Some(set) => Err(format!("this node has no set {set:?}; it has {}", sets.join(", "))),
            None => Ok(sets),
        }
    }

    fn with_node(&self, set: &str, work: impl FnOnce(&Node) -> Outcome) -> Outcome {
        let mut layout = Layout { resources: self.path(&self.resource_dir), ..Layout::in_pod(set) };
        let path = layout.state().display().to_string();
        let bytes = std::fs::read(&path).map_err(|error| format!("cannot read {path}, which takes root: {error}"))?;
        let site =
            NodeState::decode(&path, &bytes)?.site.ok_or(format!("{path} does not say where the manifest is"))?;
        layout.manifests = self.path(&site.paths.manifest_dir);
        let host = Linux::new(&site, &self.root)?;
        work(&Node { site: &site, layout, disk: &LinuxDisk, host: &host })
    }
}

fn status(node: &Node) -> Outcome {
    let files = SetFiles::open(node)?;
    let state = &files.state;
    let describe = |hash: &ContentHash| match state.directories.get(hash) {
        Some(revision) => format!("revision {revision} ({hash})"),
        None => hash.to_string(),
    };
    let running = match (files.standing(), files.current_hash()) {
        (Standing::Stranded, Some(hash)) => format!("{}, which failed", describe(hash)),
        (_, Some(hash)) => describe(hash),
        (_, None) if files.current.is_some() => "not as this operator left it".into(),
        (_, None) => "missing".into(),
    };
    let swap = state.swap.as_ref().map_or("none".into(), |swap| {
        let verdict = match &swap.phase {
            SwapPhase::Trying => "waiting for it to become healthy".into(),
            SwapPhase::Restoring { cause, .. } => format!("falling back. Cause: {cause}"),
            SwapPhase::Healthy => "healthy".into(),
            SwapPhase::Failed { message, .. } => format!("failed. {message}"),
        };
        format!("revision {}: {verdict}", swap.target.revision)
    });
    let rows = [
        ("Set", node.site.set.clone()),
        ("Manifest", format!("{}: {running}", shown(&files.manifest_path()))),
        ("Drift", tasks::drift(node, &files, None)?.map_or("none".into(), |drift| drift.message)),
        ("Health", tasks::check(node).map_or_else(|problem| format!("not healthy: {problem}"), |()| "healthy".into())),
        ("Last good", state.record.last_good().map_or("none".into(), |good| describe(&good.hash))),
        ("Previous", state.record.previous_good().map_or("none".into(), |good| describe(&good.hash))),
        ("Last change", swap),
    ];
    let mut out = stdout().lock();
    for (title, value) in rows {
        writeln!(out, "{:13}{}", format!("{title}:"), text::printable(&value).replace('\n', "\n               "))?;
    }
    Ok(writeln!(out)?)
}

fn restore(node: &Node, options: RestoreOptions) -> Outcome {
    let restored = tasks::restore(node, options)?;
    let (mut out, manifest) = (stdout().lock(), shown(&SetFiles::open(node)?.manifest_path()));
    if !restored.changed {
        writeln!(out, "{manifest} is already the last good manifest; --previous goes one further back.")?;
        return Ok(());
    }
    writeln!(
        out,
        "Restored {manifest} to {}, which runs {}.",
        restored.hash,
        text::printable(&restored.images.join(", "))
    )?;
    if let Some(copy) = restored.copy {
        writeln!(out, "The file that it replaced is now {}.", shown(&copy))?;
    }
    Ok(writeln!(out, "If the kubelet started while the API server was down, restart it: it will not act on this.")?)
}

fn shown(path: &Path) -> String {
    text::printable(&path.display().to_string())
}
