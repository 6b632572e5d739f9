//! The process inside a node-side pod.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::task::Poll;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use tracing::{info, warn};

use super::Outcome;
use crate::node::linux::{Linux, LinuxDisk, LinuxSwitchboard};
use crate::node::tasks::{self, Auditor, Checker, Usher, Watchdog};
use crate::node::{Error, Layout, Node, keys};
use crate::protocol::{FormatError, Order, Report, Task, pod};
use crate::revision::Content;

const TERMINATION_LOG: &str = "/dev/termination-log";
const COMMIT_PACE: Duration = Duration::from_millis(100);
const AUDIT_PACE: Duration = Duration::from_secs(2);
const CENSUS_PACE: Duration = Duration::from_secs(3);
/// Connections to a stand-in that has died are refused for this long.
const USHER_PACE: Duration = Duration::from_millis(50);
const TIDY_PACE: Duration = Duration::from_millis(500);
const WATCHDOG_PACE: Duration = Duration::from_millis(250);

fn with_node<T>(work: impl FnOnce(&Node, &Task) -> T) -> Outcome<T> {
    let order = std::env::var(Order::VARIABLE).map_err(|_| "this command runs only in the operator's own pods")?;
    let Order { site, task } = Order::decode(&order)?;
    let host = Linux::new(&site, pod::HOST)?;
    Ok(work(&Node { site: &site, layout: Layout::in_pod(&site.set), disk: &LinuxDisk, host: &host }, &task))
}

/// The guard's readiness probe.
pub(super) fn check() -> Outcome {
    Ok(with_node(|node, _| tasks::check(node))??)
}

pub(super) fn work() -> Outcome {
    // The disk may be full by the time that there is something to report. Not every file system can promise room.
    let _ = open_report().map(|file| fallocate(file, FallocateFlags::KEEP_SIZE, 0, Report::MOST_BYTES as u64));
    with_node(|node, task| match task {
        Task::Stage(order) => {
            let content = order.payload.as_ref().filter(|payload| !payload.local).map(|_| delivered()).transpose();
            report(content.and_then(|content| tasks::stage(node, order, content.as_ref())))
        }
        Task::Commit(order) => report(repeat(COMMIT_PACE, || tasks::commit(node, order))),
        Task::Prune(order) => report(tasks::prune(node, order)),
        Task::Sync(order) => report(delivered().and_then(|content| tasks::sync(node, order, &content))),
        Task::Watch(token) => {
            let mut watchdog = Watchdog::new(token.clone());
            Ok(persist(WATCHDOG_PACE, || watchdog.tick(node))?)
        }
        // Its probe does the work. The eviction of a pod that has ended asks no budget.
        Task::Guard {} => loop {
            std::thread::park();
        },
        Task::Audit(order) => {
            let mut auditor = Auditor::default();
            report(persist(AUDIT_PACE, || auditor.tick(node, order)))
        }
        Task::Census(order) => report(persist(CENSUS_PACE, || tasks::census(node, order))),
        Task::Usher(token) => {
            let (mut usher, mut board) = (Usher::new(token.clone()), LinuxSwitchboard::new(token));
            Ok(persist(USHER_PACE, || usher.tick(node, &mut board))?)
        }
        Task::UpgradeCheck(order) => {
            let mut checker = Checker::default();
            report(repeat(WATCHDOG_PACE, || checker.tick(node, order)))
        }
        Task::Tidy(file) => Ok(persist(TIDY_PACE, || tasks::tidy(node, file))?),
        Task::CountKeys => Ok(serde_json::to_writer(std::io::stdout(), &keys::census(node)?)?),
        Task::Survey => Ok(serde_json::to_writer(std::io::stdout(), &tasks::survey(node)?)?),
    })?
}

fn delivered() -> Result<Content, Error> {
    Content::decode(|key| fs::read(Path::new(pod::REVISION).join(key)).ok())
        .map_err(|error| FormatError::new("the revision", error).into())
}

fn repeat<T>(pace: Duration, mut step: impl FnMut() -> Result<Poll<T>, Error>) -> Result<T, Error> {
    loop {
        match step()? {
            Poll::Ready(result) => return Ok(result),
            Poll::Pending => std::thread::sleep(pace),
        }
    }
}

/// Outlasts every error: there may be nobody else to put the node right.
fn persist<T>(pace: Duration, mut step: impl FnMut() -> Result<Poll<T>, Error>) -> Result<T, Error> {
    let mut last = String::new();
    repeat(pace, || {
        Ok(step().unwrap_or_else(|error| {
            if std::mem::replace(&mut last, error.to_string()) != last {
                warn!(%error, "trying again");
            }
            Poll::Pending
        }))
    })
}

/// Truncating it would give up its room.
fn open_report() -> io::Result<File> {
    File::options().write(true).open(TERMINATION_LOG)
}

fn report(result: Result<Report, Error>) -> Outcome {
    let report = result.as_ref().map_or_else(Report::of_error, Report::clone);
    info!(outcome = ?report.outcome, standing = ?report.standing, "done");
    let written = open_report().and_then(|mut file| {
        let text = report.encode();
        file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64))
    });
    written.map_err(|error| format!("cannot write {TERMINATION_LOG}: {error}"))?;
    Ok(result.map(drop)?)
}
