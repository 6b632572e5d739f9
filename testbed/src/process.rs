//! Running programs: to their end, or as daemons.

use std::{
    io::{BufRead, BufReader, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::{During, Error, Result, files};

/// Runs a command and returns its standard output. A failure carries the command line and its standard error.
pub fn run(command: &mut Command) -> Result<String> {
    run_with_input(command, "")
}

pub fn run_with_input(command: &mut Command, input: &str) -> Result<String> {
    let line = describe(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().during(format_args!("start `{line}`"))?;
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        // Written aside, or a full pipe each way would deadlock. If the program stops reading, its status says why.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    })
    .during(format_args!("wait for `{line}`"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        return Err(Error::Command { command: line, status: output.status, stderr });
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Like [`run`], but it returns standard output and standard error together, and appends them to `log` as they come.
pub fn run_logged(command: &mut Command, log: &Path) -> Result<String> {
    let line = describe(command);
    let file = files::append_to(log)?;
    let start = files::read(log)?.len();
    command.stdin(Stdio::null()).stdout(file).stderr(files::append_to(log)?);
    let status = command.status().during(format_args!("run `{line}`"))?;
    let output = files::read(log)?.split_off(start);
    if status.success() { Ok(output) } else { Err(Error::Command { command: line, status, stderr: output }) }
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    program.into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Goes before a daemon's own command line, and prints its process id.
///
/// `$$` would be the id inside the new PID namespace. The machine's `/proc` is still mounted at this point, and gives
/// the id that the owner can use.
pub const ANNOUNCE: [&str; 4] = ["sh", "-c", r#"read -r pid _ </proc/self/stat && echo "$pid" && exec "$@" >&2"#, "sh"];

/// A long-running program behind wrappers such as `nsenter`. Dropping it kills the program and waits for them.
pub struct Daemon {
    name: String,
    log: PathBuf,
    wrapper: Child,
    pid: Pid,
    /// Unlike the number, this can never come to mean another process.
    handle: OwnedFd,
}

impl Daemon {
    /// `command` must contain [`ANNOUNCE`].
    pub fn spawn(name: &str, command: &mut Command, log: PathBuf) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(files::append_to(&log)?);
        let mut wrapper = command.spawn().during(format_args!("start {name}"))?;
        let announced = wrapper.stdout.take().and_then(|stdout| {
            let pid = Pid::from_raw(BufReader::new(stdout).lines().next()?.ok()?.parse().ok()?)?;
            Some((pid, pidfd_open(pid, PidfdFlags::empty()).ok()?))
        });
        let Some((pid, handle)) = announced else {
            let error = Error::Exited { name: name.to_owned(), log: files::tail(&log) };
            let _ = wrapper.kill();
            let _ = wrapper.wait();
            return Err(error);
        };
        Ok(Self { name: name.to_owned(), log, wrapper, pid, handle })
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.wrapper.try_wait() {
            Ok(None) => Ok(()),
            _ => Err(Error::Exited { name: self.name.clone(), log: files::tail(&self.log) }),
        }
    }

    /// Sends an empty line to a script that waits for one.
    pub fn proceed(&mut self) -> Result<()> {
        let sent = self.wrapper.stdin.as_mut().map_or(Ok(()), |stdin| stdin.write_all(b"\n"));
        sent.during(format_args!("write to {}", self.name))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Both fail only when the process is gone already.
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
        let _ = self.wrapper.wait();
    }
}
