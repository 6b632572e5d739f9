//! The namespaces and the folder that hold one cluster, and their removal.
//!
//! The first process of the cluster's PID namespace only reads a pipe from the owner. However the owner ends, the pipe
//! closes, that process exits, and the kernel kills the cluster. The namespaces have no names, so they go with it. A
//! parent-death signal would not do: it fires when the spawning *thread* ends, as a test's thread soon does.

use std::{
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    During, Result, files,
    network::Network,
    process::{self, ANNOUNCE, Daemon},
    tools,
};

pub struct Enclosure {
    dir: PathBuf,
    network: Network,
    first_process: Daemon,
    /// Without them, the cluster is plain processes on the machine's loopback, and each reads a pipe of its own.
    pub has_namespaces: bool,
}

/// Runs the arguments added to it on the machine, for no longer than this process lives.
pub fn tethered() -> Result<Command> {
    let mut command = tools::command("setsid")?;
    command.args(["sh", "-c", include_str!("tether.sh"), "testbed-tether"]);
    Ok(command)
}

impl Enclosure {
    pub fn create(has_namespaces: bool) -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let temporary = tempfile::Builder::new().prefix("testbed-").permissions(private).tempdir();
        let temporary = temporary.during("create the cluster's folder in TMPDIR")?;
        let dir = temporary.path().canonicalize().during("resolve the cluster's folder")?;
        files::create_dir(&dir.join("logs"))?;

        // A session of its own keeps the terminal's Ctrl-C from the process that has to clean up after it.
        let mut command = tools::command("setsid")?;
        command.args(["sh", "-c", include_str!("enclosure.sh"), "testbed-enclosure"]).arg(&dir);
        if has_namespaces {
            command.args(["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child"]);
        }
        command.args(ANNOUNCE).arg("cat");
        let first_process = Daemon::spawn("the cluster's first process", &mut command, dir.join("logs/enclosure.log"))?;
        let _removed_by_the_script = temporary.keep();

        let network = if has_namespaces { Network::create(first_process.pid())? } else { Network::LOOPBACK };
        Ok(Self { dir, network, first_process, has_namespaces })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.dir.join(format!("logs/{name}.log"))
    }

    /// Runs the arguments added to it inside the enclosure, away from the terminal.
    pub fn enter(&self) -> Result<Command> {
        if !self.has_namespaces {
            return tethered();
        }
        let mut command = tools::command("setsid")?;
        command.args(["nsenter", "--net", "--mount", "--pid", &format!("--target={}", self.first_process.pid())]);
        Ok(command)
    }

    /// Starts a daemon with the cluster's folder as its working directory.
    pub fn start(&self, program: &str, args: &[String]) -> Result<Daemon> {
        let mut command = self.enter()?;
        command.args(["env", "--chdir"]).arg(&self.dir).args(ANNOUNCE).arg(tools::find_tool(program)?).args(args);
        Daemon::spawn(program, &mut command, self.log(program))
    }

    /// A program to run in the same place, to its end.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let mut command = self.enter()?;
        command.args(["env", "--chdir"]).arg(&self.dir).arg(program);
        Ok(command)
    }

    /// Makes a folder in memory, where fsync is free. Only processes in the enclosure see its content.
    pub fn mount_memory(&self, name: &str) -> Result<()> {
        let path = self.dir.join(name);
        files::create_dir(&path)?;
        if !self.has_namespaces {
            return Ok(());
        }
        process::run(self.enter()?.args(["mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs"]).arg(path)).map(drop)
    }
}
