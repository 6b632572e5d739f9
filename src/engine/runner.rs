//! The loop of one reconciler for one subject: snapshot, plan, execute, wait.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::{oneshot, watch};

use super::driver::at_most;
use super::executor::{Executor, Round, Trace, shown};
use super::turn::{LONGEST_TURN, Queue, Turn};
use super::{
    AnyKind, Assignment, Cache, Driver, Effect, Fetch, Filter, Memory, Milestone, Obstacle, Planner, Queues, Snapshot,
    Steps, World,
};
use crate::api::Moment;
use crate::api::conditions::{REQUEST_FAILED, UNCONFIRMED};

/// How long to wait for the cache to show a write before planning without it. That is safe, only wasteful.
const CATCH_UP: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Short enough to resume within 5 s of the API's return.
const LAST_RETRY: Duration = Duration::from_secs(3);
/// Every event of every node's pods wakes all of a subject's plans. One that is costly, as a large set's are, rests
/// this many times as long as it took, and so deals with many events at once.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(250);
const CHEAP_PLAN: Duration = Duration::from_millis(2);
/// A passing error, such as a restart of the API server, is worth no condition.
const FAILURES_WORTH_TELLING: u32 = 5;
/// Nor is a watch that lags for a moment.
const DISAGREEMENT_WORTH_TELLING: Duration = Duration::from_secs(20);

/// Delays that double from `first`, without end.
pub fn backoff(first: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(LAST_RETRY).without_max_times().build()
}

pub struct Runner<'a, D> {
    driver: &'a D,
    cache: &'a Cache,
    kind: &'static AnyKind,
    planner: Planner,
    name: String,
    queue: Queue,
    changes: watch::Receiver<()>,
    executor: Executor<'a, D>,
    memory: Memory,
    streak: Streak,
}

/// The rounds since the last one that was carried out whole.
struct Streak {
    retries: ExponentialBackoff,
    failures: u32,
    contradicted_since: Option<Moment>,
    is_logged: bool,
}

impl Default for Streak {
    fn default() -> Self {
        Self { retries: backoff(FIRST_RETRY), failures: 0, contradicted_since: None, is_logged: false }
    }
}

impl<'a, D: Driver> Runner<'a, D> {
    pub fn new(driver: &'a D, cache: &'a Cache, queues: &Queues, assignment: Assignment) -> Self {
        let kinds = cache.world().kinds;
        let kind = &kinds[assignment.kind];
        let planner = kind.reconcilers[assignment.reconciler];
        Self {
            driver,
            cache,
            kind,
            planner,
            queue: queues.of(&assignment.uid),
            changes: cache.subscribe(assignment.kind, &assignment.name),
            name: assignment.name,
            executor: Executor::new(driver, cache),
            memory: (planner.blank_memory)(),
            streak: Streak::default(),
        }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let (driver, cache) = (self.driver, self.cache);
        loop {
            self.changes.mark_unchanged();
            driver.observe(Milestone::Began);
            // Boxed, here and below, so that an idle reconciler holds no room for a request.
            let fetch_error = if self.planner.fetches { Box::pin(self.fetch()).await.err() } else { None };
            let began = driver.now();
            let mut draft = self.plan();
            let rest = (driver.now().since(began).saturating_sub(CHEAP_PLAN) * REST_FACTOR).min(LONGEST_REST);
            let mut turn = None;
            if draft.as_ref().is_some_and(|(_, steps)| steps.writes_status()) {
                turn = Some(self.queue.turn().await);
                if self.changes.has_changed().unwrap_or(true) {
                    draft = self.plan();
                }
            }
            let Some((seen, steps)) = draft else {
                drop(turn);
                let _ = self.changes.changed().await;
                continue;
            };
            let mut round =
                Box::pin(self.execute(&*seen, &steps.effects, turn.filter(|_| steps.writes_status()))).await;
            drop((seen, steps.effects));
            round.error = round.error.or(fetch_error);

            let retry = self.conclude(round, steps.only_tells).await;
            at_most(driver, Some(CATCH_UP), shown(cache, &self.executor.take_traces())).await;
            let timer = steps.wake_at.map(|time| time.since(driver.now()) + Duration::from_millis(1));
            at_most(driver, retry.into_iter().chain(timer).min(), self.changes.changed()).await;
            if let Some(left) = rest.checked_sub(driver.now().since(began)).filter(|left| !left.is_zero()) {
                driver.sleep(left).await;
            }
        }
    }

    async fn fetch(&self) -> Result<(), String> {
        let fetches = self.cache.world().unfetched(self.kind, &self.name);
        for fetch in fetches {
            let Fetch { query, .. } = &fetch;
            let name = if let Filter::Get(name) = &query.filter { name.as_str() } else { "" };
            let read = self.driver.read(query).await;
            let store = read.map_err(|error| format!("cannot read {} {name}: {error}", query.kind))?;
            // If it is gone, the watch is about to say so.
            if let Some(content) = store.objects.into_values().next() {
                self.cache.remember(fetch, content);
            }
        }
        Ok(())
    }

    fn plan(&self) -> Option<(Box<dyn Snapshot>, Steps)> {
        let seen = (self.kind.take)(&self.cache.world(), &self.name, self.driver.now())?;
        let steps = (self.planner.plan)(&*seen, &self.memory);
        self.driver.observe(Milestone::Planned { subject: seen.subject(), effects: steps.effects.len() });
        Some((seen, steps))
    }

    /// Keeps the turn until the cache shows the status write, so that the next writer plans on top of it.
    async fn execute(&mut self, seen: &dyn Snapshot, effects: &[Effect], turn: Option<Turn>) -> Round {
        let (driver, cache, (written, write)) = (self.driver, self.cache, oneshot::channel::<Vec<Trace>>());
        let hold = async {
            if let Some(_turn) = turn {
                at_most(driver, Some(LONGEST_TURN), async { shown(cache, &write.await.unwrap_or_default()).await })
                    .await;
            }
        };
        let tell = |traces| drop(written.send(traces));
        futures::join!(self.executor.execute_all(Some(seen.subject()), effects, &mut self.memory, tell), hold).0
    }

    /// Returns how soon to plan again even if nothing changes.
    async fn conclude(&mut self, round: Round, has_only_told: bool) -> Option<Duration> {
        let (driver, streak) = (self.driver, &mut self.streak);
        if let Some(message) = round.error {
            (streak.failures, streak.contradicted_since) = (streak.failures + 1, None);
            let is_news = [1, FAILURES_WORTH_TELLING].contains(&streak.failures);
            driver.observe(Milestone::Ended { has_failed: true, news: is_news.then_some(&message) });
            if streak.failures >= FAILURES_WORTH_TELLING {
                self.memory.obstacle = Some(Obstacle { reason: REQUEST_FAILED, message });
            }
            // Not ended by a change, which may be this reconciler's own report of the error.
            driver.sleep(streak.retries.next().unwrap_or(LAST_RETRY)).await;
            return Some(Duration::ZERO);
        }
        if let Some(message) = round.contradiction {
            let since = *streak.contradicted_since.get_or_insert(driver.now());
            let lasts = driver.now().since(since) >= DISAGREEMENT_WORTH_TELLING;
            let is_news = lasts && !std::mem::replace(&mut streak.is_logged, true);
            driver.observe(Milestone::Ended { has_failed: false, news: is_news.then_some(&message) });
            if lasts && !round.is_superseded {
                self.memory.obstacle = Some(Obstacle { reason: UNCONFIRMED, message });
            }
            return streak.retries.next();
        }
        driver.observe(Milestone::Ended { has_failed: false, news: None });
        if has_only_told {
            return Some(Duration::ZERO);
        }
        *streak = Streak::default();
        (self.memory.obstacle.take().is_some() || round.has_learnt).then_some(Duration::ZERO)
    }
}

/// Clears up after deleted subjects, and never returns. With no subject to plan for, it has no status and no fence.
pub async fn sweep(driver: &impl Driver, cache: &Cache) {
    let mut executor = Executor::new(driver, cache);
    let mut memory = Memory { notes: Box::new(()), obstacle: None };
    let mut changes = cache.subscribe_to_all();
    loop {
        changes.mark_unchanged();
        let find = |world: &World| world.kinds.iter().flat_map(|kind| (kind.leftovers)(world)).collect();
        let sweeps: Vec<Vec<Effect>> = find(&cache.world());
        if sweeps.is_empty() {
            let _ = changes.changed().await;
            // Most events are of no concern to it, and nothing is waiting for it.
            driver.sleep(LONGEST_REST).await;
            continue;
        }
        let mut is_done = true;
        for effects in &sweeps {
            let round = Box::pin(executor.execute_all(None, effects, &mut memory, drop)).await;
            is_done &= round.error.is_none() && round.contradiction.is_none();
        }
        let traces = executor.take_traces();
        if is_done {
            at_most(driver, Some(LAST_RETRY), shown(cache, &traces)).await;
        } else {
            driver.sleep(LAST_RETRY).await;
        }
    }
}
