//! `status --watch`: following rollouts to their end, through outages of the API server, which may be what is rolling.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};
use kube::Client;
use kube::runtime::{WatchStreamExt, watcher};

use super::output::{self, Format};
use super::status::{Options, reports};
use super::view::status::{Overview, RolloutState};
use super::workload::WorkloadKind;
use super::{Outcome, subject};

/// Inputs, mirror pods and ControlPlaneSets are not watched, so they are read this often when the set is quiet.
const SLOWEST: Duration = Duration::from_secs(2);
/// A large rollout changes its set far more often than anyone can read.
const FASTEST: Duration = Duration::from_millis(200);
/// A refusal may be about an input that has just been corrected. It counts once it has stood this long.
pub(super) const SECOND_THOUGHTS: Duration = Duration::from_secs(5);
/// With the headline, header and footers, a frame fits the smallest usual terminal.
const MOST_ROWS: usize = 16;

pub(super) async fn follow(client: &Client, options: &Options, first: Vec<Overview>) -> Outcome {
    let mut screen = Screen { options, started: Instant::now(), shown: Vec::new(), drawn: 0, told: BTreeSet::new() };
    let limit = options.timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
    let ending = tokio::time::timeout(limit, until_ended(client, &mut screen, first)).await;
    screen.finish()?;
    ending.unwrap_or_else(|_| {
        let unfinished = screen.shown.iter().filter(|report| report.state != RolloutState::Complete);
        let names = crate::text::list(unfinished.map(|report| &report.name), ", ", 5);
        Err(format!("timed out after {limit:?} waiting for {names}").into())
    })
}

async fn until_ended(client: &Client, screen: &mut Screen<'_>, first: Vec<Overview>) -> Outcome {
    let options = screen.options;
    let mut config = watcher::Config::default();
    if let ([report], Some(_)) = (&first[..], &options.set) {
        config = config.fields(&format!("metadata.name={}", report.name));
    }
    // Only to wake the loop, which reads for itself: a watch may be behind the edit that came before this command.
    let watches = WorkloadKind::ALL.map(|kind| watcher(kind.api(client), config.clone()).default_backoff().boxed());
    let mut wakes = stream::select_all(watches);
    let (mut blocked_since, mut last_error) = (None, None);
    screen.show(first)?;
    loop {
        let failed = |state: RolloutState| screen.shown.iter().find(|report| report.state == state);
        blocked_since = failed(RolloutState::Blocked).map(|_| blocked_since.unwrap_or_else(Instant::now));
        let is_final = blocked_since.is_some_and(|since| since.elapsed() >= SECOND_THOUGHTS) && last_error.is_none();
        if let Some(report) = failed(RolloutState::Halted).or(failed(RolloutState::Blocked).filter(|_| is_final)) {
            return Err(report.headline(false).into());
        }
        if screen.shown.iter().all(|report| report.state == RolloutState::Complete) {
            return Ok(());
        }
        let _ = tokio::join!(tokio::time::sleep(FASTEST), tokio::time::timeout(SLOWEST, wakes.next()));
        while let Some(Some(_)) = wakes.next().now_or_never() {}

        let subjects = match &options.set {
            Some(name) => match subject::look_up(client, name).await {
                Ok(None) => return Err(format!("{name} has been deleted").into()),
                found => found.map(|found| found.into_iter().collect()),
            },
            None => subject::chosen(client, None).await,
        };
        match async { reports(client, &subjects?).await }.await {
            Ok(now) => {
                last_error = None;
                screen.show(now)?;
            }
            Err(error) if last_error.as_ref() != Some(&error.to_string()) => {
                output::tell("note", &format!("{error}; trying again"));
                (last_error, screen.drawn) = (Some(error.to_string()), 0);
            }
            Err(_) => {}
        }
    }
}

struct Screen<'a> {
    options: &'a Options,
    started: Instant,
    shown: Vec<Overview>,
    /// How many lines of the terminal the last frame took.
    drawn: usize,
    /// The problems that are in the lines so far, each with its set's name.
    told: BTreeSet<(String, String)>,
}

impl Screen<'_> {
    fn show(&mut self, reports: Vec<Overview>) -> Outcome {
        let before = std::mem::replace(&mut self.shown, reports);
        match (self.options.format(), &self.shown[..]) {
            _ if before == self.shown => Ok(()),
            (Some(format), reports) => {
                output::write(if format == Format::Yaml { "---\n" } else { "" })?;
                self.options.print(reports)
            }
            (None, [only]) if output::is_styled() => {
                let frame = only.frame(MOST_ROWS);
                // Without wrapping, a line of the frame is one line of the terminal, whatever its width.
                let drawing = format!("{}\x1b[?7l{frame}\x1b[?7h", self.eraser());
                self.drawn = frame.lines().count();
                output::write(&drawing)
            }
            (None, reports) => {
                self.drawn = 0;
                let seconds = self.started.elapsed().as_secs_f32();
                let old =
                    |report: &Overview| before.iter().find(|old| (old.kind, &old.name) == (report.kind, &report.name));
                for report in reports {
                    let mut report = report.clone();
                    // Those that end the watch come last, under the whole status.
                    let is_last = matches!(report.state, RolloutState::Halted | RolloutState::Blocked);
                    report.problems.retain(|_| !is_last);
                    self.told.extend(report.problems.iter().map(|problem| (report.name.clone(), problem.clone())));
                    let mut news = report.news(old(&report));
                    // Among several sets, a node's line must say whose it is.
                    if reports.len() > 1 && news.first().is_some_and(|line| line.starts_with(' ')) {
                        news.insert(0, report.headline(false));
                    }
                    news.iter().try_for_each(|line| output::write(&format!("{seconds:>6.1}s  {line}\n")))?;
                }
                Ok(())
            }
        }
    }

    fn eraser(&self) -> String {
        if self.drawn == 0 { String::new() } else { format!("\x1b[{}F\x1b[J", self.drawn) }
    }

    /// Leaves the whole of the last status on the screen.
    fn finish(&self) -> Outcome {
        if self.options.format().is_some() {
            return Ok(());
        }
        output::write(&if self.drawn == 0 { "\n".into() } else { self.eraser() })?;
        let mut last = self.shown.clone();
        for report in &mut last {
            report.problems.retain(|problem| !self.told.contains(&(report.name.clone(), problem.clone())));
        }
        self.options.print(&last)
    }
}
