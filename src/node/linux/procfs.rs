//! The clock and the node's processes, from `/proc`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};

use crate::node::BootTime;

fn at(millis: u64) -> BootTime {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    BootTime { boot: boot.trim().into(), millis }
}

pub(super) fn now() -> BootTime {
    let time = clock_gettime(ClockId::Boottime);
    at(u64::try_from(time.tv_sec * 1000 + time.tv_nsec / 1_000_000).unwrap_or(0))
}

/// The node's kubelet, and when it started.
pub(super) fn kubelet() -> Option<(Pid, BootTime)> {
    let processes = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        // The start time is the 22nd field, and the 20th after the name.
        let ticks: u64 = stat.split_once(" (kubelet) ")?.1.split(' ').nth(19)?.parse().ok()?;
        // A kubelet inside one of the node's containers has a second id, in that container's namespace.
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let nested = status.lines().any(|line| line.starts_with("NSpid:") && line.split_whitespace().count() > 2);
        (!nested).then_some((pid, ticks))
    });
    let (pid, ticks) = processes.min_by_key(|(_, ticks)| *ticks)?;
    Some((pid, at(ticks * 1000 / rustix::param::clock_ticks_per_second())))
}

/// `proc` is the node's own, which shows every process to a pod that shares no namespace with them.
pub(super) fn has_process(proc: &Path, name: &str) -> bool {
    let is_it = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
        // One that has ended stays listed until its parent asks.
        stat.split_once(&format!(" ({name}) ")).is_some_and(|(_, rest)| !rest.starts_with('Z'))
    };
    fs::read_dir(proc).into_iter().flatten().flatten().any(is_it)
}

/// The command line of a process called `name` that is `ancestor` or descends from it.
pub(super) fn command_below(proc: &Path, ancestor: u64, name: &str) -> Option<Vec<String>> {
    /// More than any chain of wrappers.
    const GENERATIONS: usize = 8;
    let stat = |pid: u64| fs::read_to_string(proc.join(format!("{pid}/stat"))).ok();
    let parent = |pid: &u64| stat(*pid)?.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok();
    let pids = fs::read_dir(proc).ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let line = pids
        .filter(|pid| stat(*pid).is_some_and(|stat| stat.contains(&format!(" ({name}) "))))
        .filter(|pid| std::iter::successors(Some(*pid), parent).take(GENERATIONS).any(|pid| pid == ancestor))
        .find_map(|pid| fs::read_to_string(proc.join(format!("{pid}/cmdline"))).ok().filter(|line| !line.is_empty()));
    Some(line?.split_terminator('\0').map(String::from).collect())
}

/// The size on the line that starts with `label`, in a file such as `meminfo`.
pub(super) fn bytes(file: &Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let kibibytes: u64 =
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

/// Whether a socket listens on that TCP port. The kernel lists those that listen first, so the rest is not read.
pub(super) fn is_listening(port: u16) -> bool {
    const LISTENING: &str = "0A";
    let listening = |line: io::Result<String>| {
        let line = line.ok()?;
        let [_, local, _, LISTENING, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok()
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|path| File::open(path).ok());
    tables.flat_map(|table| BufReader::new(table).lines().skip(1).map_while(listening)).any(|found| found == port)
}
