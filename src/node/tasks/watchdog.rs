//! The watchdog: judge a new pod, and put the last good one back if it fails. It needs no API.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;
use std::time::Duration;

use tracing::{info, warn};

use super::commit::WATCHDOG_PATIENCE;
use crate::api::{FailureOutcome, Token};
use crate::manifest::Manifest;
use crate::node::health::RunningPods;
use crate::node::redact::redact;
use crate::node::state::Swap;
use crate::node::{BootTime, ContainerState, Error, Node, Sandbox, Saved, SetFiles, SwapPhase};
use crate::protocol::Failure;
use crate::text;

/// One exit can be bad luck, such as a port still held. The kubelet restarts at once, so the second comes soon.
const EXITS_IN_A_CRASH_LOOP: usize = 2;
/// With no probe, running is the only evidence, and a program with a bad flag runs for a moment too.
const SOAK_WITHOUT_A_PROBE: Duration = Duration::from_secs(3);
/// A working kubelet begins to stop a replaced pod within a second or two.
const STOP_PATIENCE: Duration = Duration::from_secs(10);
/// It then starts the replacement within its back-off of 15 s.
const START_PATIENCE: Duration = Duration::from_secs(30);
const LOG_LINES: usize = 10;
const LOG_BYTES: usize = 1200;

/// What it remembers here is gathered afresh if lost; what must survive is in the node's state.
pub struct Watchdog {
    token: Token,
    probation: Option<Probation>,
    /// Why the new pod failed, for as long as a full disk keeps that out of the state.
    unsaved: Option<SwapPhase>,
    restarted_kubelet: bool,
}

/// The watch on one manifest's pod.
struct Probation {
    manifest: Manifest,
    began: BootTime,
    /// The containers that have passed every check since a time.
    healthy: Option<(Vec<String>, BootTime)>,
    /// The ids that have exited, by container name. The kubelet keeps only the last.
    exits: BTreeMap<String, BTreeSet<String>>,
    /// Whether another manifest's pod ran too at the last look. A kubelet can start one before it stops the other.
    was_crowded: bool,
    /// The ids that may have met that pod's ports or locks, so that their exits say nothing of this manifest.
    excused: BTreeSet<String>,
}

impl Watchdog {
    pub fn new(token: Token) -> Self {
        Self { token, probation: None, unsaved: None, restarted_kubelet: false }
    }

    /// Looks once. Ready when this watchdog has no more to do, and its manifest is gone.
    pub fn tick(&mut self, node: &Node) -> Result<Poll<()>, Error> {
        let mut files = SetFiles::open(node)?;
        if let Some(swap) = files.state.in_flight().filter(|swap| swap.token == self.token).cloned() {
            match self.unsaved.clone().unwrap_or(swap.phase.clone()) {
                SwapPhase::Restoring { cause, since } => self.restore(node, &mut files, &swap, &cause, &since)?,
                _ => self.judge(node, &mut files, &swap)?,
            }
        } else if let Some(staged) = files.state.staged.as_mut().filter(|staged| staged.token == self.token) {
            if staged.armed.as_ref().is_some_and(|armed| node.host.now().since(&armed.since) > 2 * WATCHDOG_PATIENCE) {
                info!("no commit came; standing down");
                files.state.staged = None;
            } else if !staged.watched {
                node.host.sandboxes()?;
                staged.watched = true;
            }
        }
        files.save()?;
        self.unsaved = None;
        Ok(if files.state.watched().any(|swap| swap.token == self.token) { Poll::Pending } else { Poll::Ready(()) })
    }

    fn judge(&mut self, node: &Node, files: &mut SetFiles, swap: &Swap) -> Result<(), Error> {
        let (Some(current), Some(manifest)) = (&files.current, files.manifest().cloned()) else {
            return self.fail(node, files, swap, "its manifest was deleted or damaged on the node");
        };
        let Some(good) = Saved::of(current).filter(|good| good.hash == swap.target.hash) else {
            return self.fail(node, files, swap, "its manifest was replaced before it was found healthy");
        };
        let probation = Probation::of(&mut self.probation, node, manifest);
        let (seen, problem) = probation.look(node, swap);
        let Some(problem) = problem else {
            info!(revision = %swap.target.revision, "healthy");
            files.state.record.proved(good);
            files.state.set_phase(SwapPhase::Healthy);
            return Ok(());
        };
        let deadline = deadline(swap, Duration::from_secs(swap.old_grace_seconds));
        // With nothing to go back to, giving up early gains nothing, and a quorum may still be forming.
        let crashing = probation.crash_looping().filter(|_| files.state.record.last_good().is_some());
        let cause = match crashing {
            Some(name) => format!("container {name} keeps exiting"),
            None if probation.is_overdue(node, deadline) => {
                format!("not healthy after {} s: {problem}", deadline.as_secs())
            }
            None => return Ok(()),
        };
        let words = seen.and_then(|seen| last_words(node, files, &seen, probation)).unwrap_or_default();
        self.fail(node, files, swap, &(cause + &words))
    }

    fn fail(&mut self, node: &Node, files: &mut SetFiles, swap: &Swap, cause: &str) -> Result<(), Error> {
        warn!(revision = %swap.target.revision, %cause, "failed");
        let since = node.host.now();
        self.unsaved = Some(SwapPhase::Restoring { cause: cause.into(), since: since.clone() });
        self.restore(node, files, swap, cause, &since)
    }

    fn restore(
        &mut self,
        node: &Node,
        files: &mut SetFiles,
        swap: &Swap,
        cause: &str,
        since: &BootTime,
    ) -> Result<(), Error> {
        let conclude = |files: &mut SetFiles, outcome: FailureOutcome, summary: &str| {
            info!(?outcome, "{summary}");
            files.state.set_phase(SwapPhase::Failed { outcome, message: format!("{summary}. Cause: {cause}") });
            Ok(())
        };
        files.reread()?;
        // A manifest whose files someone has deleted could never start.
        let good = files.state.record.last_good().cloned().filter(|good| files.has_files_of(good).unwrap_or(true));
        // The time that matters is the rename's, which a power cut may have put off.
        let is_restored = good.as_ref().is_some_and(|good| files.holds(good));
        let since = &if is_restored { since.clone() } else { node.host.now() };
        let manifest = good.as_ref().and_then(Saved::manifest);
        let (Some(good), Some(manifest), false) = (good, manifest, files.is_foreign()) else {
            let summary = match (files.is_foreign(), swap.gate.may_fall_back) {
                (true, _) => "Someone else's manifest is now on the node, and was left alone",
                (false, true) => "The node has no earlier pod to fall back to, so the manifest was left in place",
                (false, false) => "The change is one-way (fallback.policy: Never), so the manifest was left in place",
            };
            return conclude(files, FailureOutcome::LeftInPlace, summary);
        };
        files.state.set_phase(SwapPhase::Restoring { cause: cause.into(), since: since.clone() });
        // The cause is saved first if it can be, but a full disk must not keep the bad pod running.
        if let Err(error) = files.save() {
            warn!(%error, "falling back all the same");
        }
        files.reinstate(&good)?;

        let bad_grace =
            files.directories().manifest(&swap.target.hash)?.map_or(Duration::ZERO, |bad| bad.grace_period());
        let probation = Probation::of(&mut self.probation, node, manifest);
        let (seen, problem) = probation.look(node, swap);
        let kubelet = if self.restarted_kubelet { ". The kubelet had to be restarted" } else { "" };
        match problem {
            None => {
                conclude(files, FailureOutcome::FellBack, &format!("The node fell back to its last good pod{kubelet}"))
            }
            Some(problem) if probation.is_overdue(node, deadline(swap, bad_grace + START_PATIENCE)) => {
                let summary =
                    format!("The last good manifest is back, but its pod is not healthy either ({problem}){kubelet}");
                conclude(files, FailureOutcome::FallbackFailed, &summary)
            }
            Some(_) => {
                let waited = node.host.now().since(&probation.began);
                match seen.filter(|seen| is_kubelet_late(seen, waited, bad_grace)) {
                    Some(seen) => self.rescue(node, swap, since, &seen.others),
                    None => Ok(()),
                }
            }
        }
    }

    /// A kubelet stops no static pod until it has reached the API once. The one that ran the commit pod had, so only
    /// a later one can be stuck. If it started before the restore, it also waits for the bad pod before starting
    /// the good one, and must be restarted; its successor does not, so that is never repeated.
    fn rescue(&mut self, node: &Node, swap: &Swap, restored: &BootTime, sandboxes: &[Sandbox]) -> Result<(), Error> {
        let Some(started) = node.host.kubelet_started().filter(|started| started.is_after(&swap.since)) else {
            return Ok(());
        };
        for sandbox in sandboxes {
            warn!(sandbox = sandbox.id, "the kubelet is not replacing the failed pod; stopping it");
            node.host.stop_sandbox(sandbox)?;
        }
        if swap.gate.may_restart_kubelet && !started.is_after(restored) && !self.restarted_kubelet {
            warn!("restarting the kubelet");
            node.host.restart_kubelet()?;
            self.restarted_kubelet = true;
        }
        Ok(())
    }
}

fn deadline(swap: &Swap, extra: Duration) -> Duration {
    Duration::from_secs(swap.gate.deadline_seconds.into()).saturating_add(extra)
}

/// Whether a working kubelet would have acted on the restored manifest by now.
fn is_kubelet_late(seen: &RunningPods, waited: Duration, grace: Duration) -> bool {
    let patience = match &seen.others[..] {
        [] if seen.own.is_some() => return false,
        [] => grace.saturating_add(START_PATIENCE),
        _ if seen.is_another_running() => grace.saturating_add(STOP_PATIENCE),
        _ => STOP_PATIENCE,
    };
    waited > patience
}

impl Probation {
    fn of<'a>(slot: &'a mut Option<Self>, node: &Node, manifest: Manifest) -> &'a mut Self {
        slot.take_if(|probation| probation.manifest != manifest);
        slot.get_or_insert_with(|| Self {
            manifest,
            began: node.host.now(),
            healthy: None,
            exits: BTreeMap::new(),
            was_crowded: false,
            excused: BTreeSet::new(),
        })
    }

    /// What the runtime shows, and what is wrong; nothing once the pod has been healthy through the soak.
    fn look(&mut self, node: &Node, swap: &Swap) -> (Option<RunningPods>, Option<String>) {
        let seen = match RunningPods::of(node.host, &self.manifest) {
            Ok(seen) => seen,
            Err(error) => {
                self.healthy = None;
                return (None, Some(error.to_string()));
            }
        };
        self.count_exits(node, &seen);
        let mut soak = Duration::from_secs(swap.gate.min_ready_seconds.into());
        if self.manifest.services().any(|(_, probe)| probe.is_none()) {
            soak = soak.max(SOAK_WITHOUT_A_PROBE);
        }
        let problem = match seen.check(node.host, &self.manifest) {
            Ok(containers) => {
                let now = node.host.now();
                self.healthy.take_if(|(before, _)| *before != containers);
                let (_, since) = self.healthy.get_or_insert((containers, now.clone()));
                (now.since(since) < soak).then(|| format!("it has not stayed healthy for {} s", soak.as_secs()))
            }
            Err(problem) => {
                self.healthy = None;
                Some(problem)
            }
        };
        (Some(seen), problem)
    }

    fn count_exits(&mut self, node: &Node, seen: &RunningPods) {
        let is_crowded = seen.own.is_some() && seen.is_another_running();
        if std::mem::replace(&mut self.was_crowded, is_crowded) || is_crowded {
            self.excused.extend(seen.containers().map(|container| container.id.clone()));
        }
        let is_service = |name: &str| self.manifest.services().any(|(service, _)| service == name);
        let exited = seen.containers().filter(|container| container.state == ContainerState::Exited);
        for container in exited.filter(|container| !self.excused.contains(&container.id)) {
            // An init container is meant to exit.
            if is_service(&container.name)
                || node.host.last_words(container).is_some_and(|words| words.exit_code != Some(0))
            {
                self.exits.entry(container.name.clone()).or_default().insert(container.id.clone());
            }
        }
        // Once the services have started, the init containers have succeeded, however many tries that took.
        if self.manifest.services().all(|(name, _)| seen.containers().any(|container| container.name == name)) {
            self.exits.retain(|name, _| is_service(name));
        }
    }

    /// A pod that is healthy now is allowed to finish its soak.
    fn crash_looping(&self) -> Option<&str> {
        let looping = self.exits.iter().find(|(_, ids)| ids.len() >= EXITS_IN_A_CRASH_LOOP);
        looping.filter(|_| self.healthy.is_none()).map(|(name, _)| name.as_str())
    }

    fn is_overdue(&self, node: &Node, deadline: Duration) -> bool {
        self.healthy.is_none() && node.host.now().since(&self.began) > deadline
    }
}

/// The exit code and last lines of the container that is most likely at fault, ready to follow a cause.
fn last_words(node: &Node, files: &SetFiles, seen: &RunningPods, probation: &Probation) -> Option<String> {
    let suspects =
        seen.containers().filter(|container| probation.crash_looping().is_none_or(|name| name == container.name));
    let (container, words) = suspects
        .filter_map(|container| Some((container, node.host.last_words(container)?)))
        .max_by_key(|(_, words)| words.exit_code.map_or(1, |code| if code == 0 { 0 } else { 2 }))?;
    let mut text =
        words.exit_code.map(|code| format!("; {} exited with code {code}", container.name)).unwrap_or_default();
    // Redacted before it is cut, and left out if the secrets cannot be read.
    let log = files
        .directories()
        .secrets()
        .map(|secrets| text::printable(&redact(&words.log, &secrets, "")))
        .unwrap_or_default();
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
    if !tail.is_empty() {
        let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(LOG_BYTES))..];
        text = format!("{text}{} of {}:\n{tail}", Failure::LOG_HEADING, container.name);
    }
    Some(text)
}
