//! How often each reconciler runs, for how long, and with what success.

use std::sync::LazyLock;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

type ByReconciler<M> = Family<[(&'static str, &'static str); 1], M>;

/// From a plan with nothing to do, to one whose requests meet their deadline.
const SECONDS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

static RUNS: LazyLock<ByReconciler<Counter>> = LazyLock::new(Family::default);
static ERRORS: LazyLock<ByReconciler<Counter>> = LazyLock::new(Family::default);
static DURATIONS: LazyLock<ByReconciler<Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(SECONDS)));

/// One reconciler's series, which all the objects that it serves share.
pub struct Meter {
    runs: Counter,
    errors: Counter,
    durations: Histogram,
}

impl Meter {
    /// The series exist from now on, so that the first error is a rise from zero.
    pub fn new(reconciler: &'static str) -> Self {
        let labels = [("reconciler", reconciler)];
        Self {
            runs: RUNS.get_or_create_owned(&labels),
            errors: ERRORS.get_or_create_owned(&labels),
            durations: DURATIONS.get_or_create_owned(&labels),
        }
    }

    pub fn count_plan(&self) {
        self.runs.inc();
    }

    /// Records a round that began at `started`: reading, planning and writing.
    pub fn record(&self, started: Instant, has_failed: bool) {
        self.errors.inc_by(has_failed.into());
        self.durations.observe(started.elapsed().as_secs_f64());
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.register("reconciler_runs", "Plans made", RUNS.clone());
    registry.register("reconciler_errors", "Runs in which a request failed, conflicts aside", ERRORS.clone());
    registry.register("reconciler_duration_seconds", "Time to make a plan and carry it out", DURATIONS.clone());
}
