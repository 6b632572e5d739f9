//! The watchdog: judge any trial and then the new pod, and put the last good one back if that fails. It needs no API.

use std::task::Poll;
use std::time::Duration;

use tracing::{info, warn};

use super::commit::WATCHDOG_PATIENCE;
use super::trial;
use crate::api::labels::Role;
use crate::api::{EtcdPolicy, FailureOutcome, Token};
use crate::manifest::Manifest;
use crate::node::etcd::{self, CatchUp};
use crate::node::health::{RunningPods, Standard};
use crate::node::probation::{Look, Probation, Terms};
use crate::node::state::Swap;
use crate::node::{BootTime, Error, Node, Sandbox, Saved, SetFiles, SwapPhase, keys, last_words, rehearsal};

/// A working kubelet begins to stop a replaced pod within a second or two.
const STOP_PATIENCE: Duration = Duration::from_secs(10);
/// It then starts the replacement within its back-off of 15 s.
const START_PATIENCE: Duration = Duration::from_secs(30);

/// What it remembers here is gathered afresh if lost; what must survive is in the node's state.
pub struct Watchdog {
    token: Token,
    probation: Option<Probation>,
    /// This tick's look at the pod on probation.
    look: Option<Look>,
    /// Why the new pod failed, for as long as a full disk keeps that out of the state.
    unsaved: Option<SwapPhase>,
    restarted_kubelet: bool,
}

impl Watchdog {
    pub fn new(token: Token) -> Self {
        Self { token, probation: None, look: None, unsaved: None, restarted_kubelet: false }
    }

    /// Looks once. Ready when this watchdog has no more to do, and its manifest is gone.
    pub fn tick(&mut self, node: &Node) -> Result<Poll<()>, Error> {
        // Before the lock is taken, since a probe can hang.
        self.look = self.probation.as_mut().map(|probation| probation.look(node));
        let mut files = SetFiles::open(node)?;
        if let Some(swap) = files.state.in_flight().filter(|swap| swap.token == self.token).cloned() {
            match self.unsaved.clone().unwrap_or(swap.phase.clone()) {
                SwapPhase::Restoring { cause, since } => self.restore(node, &mut files, &swap, &cause, &since)?,
                _ => self.judge(node, &mut files, &swap)?,
            }
        } else if let Some(staged) = files.state.staged.as_mut().filter(|staged| staged.token == self.token) {
            let now = node.host.now();
            match staged.armed.clone() {
                Some(armed) if armed.is_abandoned(&now, staged.watched) => {
                    info!("no commit came; standing down");
                    files.state.staged = None;
                }
                Some(armed) if staged.watched => self.rehearse(node, &mut files, &armed),
                _ => {
                    node.host.sandboxes()?;
                    staged.watched = true;
                }
            }
        }
        files.save()?;
        self.unsaved = None;
        Ok(if files.state.watched().any(|swap| swap.token == self.token) { Poll::Pending } else { Poll::Ready(()) })
    }

    /// Puts a pod on probation. `None` unless this tick's look was at that pod.
    fn watch(&mut self, node: &Node, terms: Terms) -> Option<(&Probation, Look)> {
        let is_same = |it: &Probation| (&it.terms.manifest, it.terms.standard) == (&terms.manifest, terms.standard);
        if !self.probation.as_ref().is_some_and(is_same) {
            (self.probation, self.look) = (Some(Probation::new(node, terms)), None);
        }
        self.probation.as_ref().zip(self.look.take())
    }

    fn rehearse(&mut self, node: &Node, files: &mut SetFiles, armed: &Swap) {
        let Some(double) = armed.rehearsal.running() else { return self.probation = None };
        let watchdog = node.layout.helper(Role::Watchdog, &armed.token);
        let terms = rehearsal::terms(&double.pod, seconds(armed.gate.deadline_seconds), Some(watchdog));
        if let Some((probation, look)) = self.watch(node, terms) {
            let showing = rehearsal::assess(node, files, probation, &look);
            trial::advance(node, files, armed, showing);
        }
    }

    fn judge(&mut self, node: &Node, files: &mut SetFiles, swap: &Swap) -> Result<(), Error> {
        let (Some(current), Some(manifest)) = (&files.current, files.manifest().cloned()) else {
            return self.fail(node, files, swap, "its manifest was deleted or damaged on the node");
        };
        let Some(good) = Saved::of(current).filter(|good| good.hash == swap.target.hash) else {
            return self.fail(node, files, swap, "its manifest was replaced before it was found healthy");
        };
        if swap.renewal.as_ref().map(|renewal| renewal.is_installed(node)).transpose()? == Some(false) {
            return self.fail(node, files, swap, "the renewed certificates were not all put in place");
        }
        let old_grace = Duration::from_secs(swap.old_grace_seconds);
        let Some((probation, look)) = self.watch(node, terms(node, swap, manifest, Standard::Lasting, old_grace))
        else {
            return Ok(());
        };
        let Some(ailment) = look.ailment else {
            info!(revision = %swap.target.revision, "healthy");
            files.state.record.proved(good);
            files.state.set_phase(SwapPhase::Healthy);
            keys::remember(node, files);
            return Ok(());
        };
        // With nothing to go back to, giving up early gains nothing, and a quorum may still be forming.
        let may_end_early = files.state.record.last_good().is_some();
        let Some(cause) = probation.failure(node, &ailment, may_end_early) else { return Ok(()) };
        let words = last_words::of(node, files, probation).unwrap_or_default();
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
        let certificates = match swap.renewal.as_ref().map(|renewal| renewal.undo(node)) {
            None => String::new(),
            Some(Ok(())) => ". Its old certificates are back".into(),
            Some(Err(error)) => format!(". Its old certificates are not back: {error}"),
        };
        let conclude = |files: &mut SetFiles, outcome: FailureOutcome, summary: &str| {
            info!(?outcome, "{summary}");
            files
                .state
                .set_phase(SwapPhase::Failed { outcome, message: format!("{summary}{certificates}. Cause: {cause}") });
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
        if !is_restored && let Some(problem) = hindrance(node, files, swap, &manifest) {
            let summary = format!("The manifest was left in place, since {problem}");
            return conclude(files, FailureOutcome::LeftInPlace, &summary);
        }
        files.state.set_phase(SwapPhase::Restoring { cause: cause.into(), since: since.clone() });
        // The cause is saved first if it can be, but a full disk must not keep the bad pod running.
        if let Err(error) = files.save() {
            warn!(%error, "falling back all the same");
        }
        files.reinstate(&good)?;

        let bad_grace =
            files.directories().manifest(&swap.target.hash)?.map_or(Duration::ZERO, |bad| bad.grace_period());
        let kubelet = if self.restarted_kubelet { ". The kubelet had to be restarted" } else { "" };
        let extra = bad_grace.saturating_add(START_PATIENCE);
        let Some((probation, Look { seen, ailment })) =
            self.watch(node, terms(node, swap, manifest, Standard::Serving, extra))
        else {
            return Ok(());
        };
        if seen.as_ref().is_some_and(|seen| seen.others.is_empty()) {
            swap.precautions.clear_up(node);
        }
        match ailment {
            None => {
                conclude(files, FailureOutcome::FellBack, &format!("The node fell back to its last good pod{kubelet}"))
            }
            Some(ailment) if probation.is_overdue(node) => {
                let summary =
                    format!("The last good manifest is back, but its pod is not healthy either ({ailment}){kubelet}");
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

impl Swap {
    /// For a swap in flight: whether a watchdog that runs would have ended it by now, fallback and all.
    pub(super) fn is_overdue(&self, now: &BootTime) -> bool {
        let each = seconds(self.gate.deadline_seconds).saturating_add(Duration::from_secs(self.old_grace_seconds));
        now.since(self.last_step()) > each.saturating_add(WATCHDOG_PATIENCE).saturating_mul(2)
    }

    /// For an armed swap: whether its commit has had all the time that it could need.
    fn is_abandoned(&self, now: &BootTime, is_watched: bool) -> bool {
        !(is_watched && self.rehearsal.is_under_way(now)) && now.since(self.last_step()) > 2 * WATCHDOG_PATIENCE
    }
}

/// Why the pod to fall back to could not read the data.
fn hindrance(node: &Node, files: &SetFiles, swap: &Swap, good: &Manifest) -> Option<String> {
    let downgrade = swap.gate.etcd.protects().then(|| etcd::downgrade(node.host, &files.state.etcd, good)).flatten();
    downgrade.or_else(|| Some(format!("the last good one {}", keys::bars_return(node, files, good, false)?)))
}

fn seconds(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

/// For the set's own pod. `extra` lengthens the deadline.
fn terms(node: &Node, swap: &Swap, manifest: Manifest, standard: Standard, extra: Duration) -> Terms {
    Terms {
        pod: node.site.set.clone(),
        manifest,
        standard,
        soak: seconds(swap.gate.min_ready_seconds),
        deadline: seconds(swap.gate.deadline_seconds).saturating_add(extra),
        watchdog: Some(node.layout.helper(Role::Watchdog, &swap.token)),
        catch_up: match swap.gate.etcd {
            EtcdPolicy::Protect if swap.was_current => CatchUp::Always,
            EtcdPolicy::Protect => CatchUp::IfLed,
            EtcdPolicy::Ignore => CatchUp::Never,
        },
    }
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
