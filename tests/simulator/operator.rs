//! One leading operator: when its watches deliver, when its tasks run, and what becomes of their requests.

use static_pod_operator::engine::{DEFINITIONS, Query, RequestError, Store};

use crate::process::{Call, Note, Process, Task};
use crate::simulation::Cluster;
use crate::watches::Watch;

pub struct Operator {
    name: &'static str,
    /// It starts at its first step.
    process: Option<Process>,
    queries: [Query; 7],
    /// By watch, as [`Process::position`] has it. Asking that at every step would be slow.
    #[expect(clippy::option_option, reason = "see there")]
    positions: [Option<Option<u64>>; 7],
    /// By watch: when it next delivers, and up to which version.
    deliveries: [Option<(i64, u64)>; 7],
    /// By watch: it delivers nothing before this time.
    pub frozen_until: [i64; 7],
}

fn next(task: &Task) -> Option<i64> {
    task.due.into_iter().chain(task.port.timer.get()).min()
}

impl Operator {
    /// It knows nothing, and sees nothing before `start`.
    pub fn new(name: &'static str, start: i64) -> Self {
        let queries = Watch::ALL.map(Watch::query);
        Self { name, process: None, queries, positions: [None; 7], deliveries: [None; 7], frozen_until: [start; 7] }
    }

    /// When it next has something to do. `None` means that it has neither work nor a timer.
    pub fn due(&mut self, cluster: &mut Cluster) -> Option<i64> {
        let process = self.process.get_or_insert_with(|| {
            let process = Process::new(cluster.journal.lines.is_some());
            process.cache.replace(&DEFINITIONS.all(), Store::default());
            self.positions = self.queries.each_ref().map(|query| process.position(query));
            process
        });
        for (index, watch) in Watch::ALL.into_iter().enumerate() {
            let head = watch.head(&cluster.api);
            if self.deliveries[index].is_none() && self.positions[index].is_some_and(|seen| seen != Some(head)) {
                let at = cluster.now().max(self.frozen_until[index]) + cluster.latency();
                self.deliveries[index] = Some((at, head));
            }
        }
        for task in process.tasks.values_mut().filter(|task| task.due.is_none() && task.has_work()) {
            task.due = Some(cluster.now() + cluster.latency());
        }
        self.deliveries.iter().flatten().map(|(at, _)| *at).chain(process.tasks.values().filter_map(next)).min()
    }

    /// Does one thing that is due.
    pub fn step(&mut self, cluster: &mut Cluster) {
        let (now, process) = (cluster.now(), self.process.as_mut().unwrap());
        if let Some(index) = self.deliveries.iter().position(|delivery| delivery.is_some_and(|(at, _)| at <= now)) {
            let (watch, (_, version)) = (Watch::ALL[index], self.deliveries[index].take().unwrap());
            let version = if cluster.rng.u8(..4) == 0 { version } else { watch.head(&cluster.api) };
            watch.deliver(&cluster.api, process, &self.queries[index], version);
            if watch == Watch::Sets {
                process.supervise();
            }
            self.positions = self.queries.each_ref().map(|query| process.position(query));
            return;
        }
        let task = process.tasks.values_mut().find(|task| next(task).is_some_and(|at| at <= now)).unwrap();
        let call = task.due.take_if(|due| *due <= now).and_then(|_| task.port.calls.borrow_mut().pop_front());
        let has_requested = call.is_some();
        if let Some(call) = call {
            answer(cluster, task, call);
        }
        task.poll(now);
        for note in task.port.notes.take() {
            match note {
                Note::Planned => cluster.journal.count("plan"),
                Note::Event(event) => cluster.journal.event(event.reason, &event.message),
                Note::StatusConflict => cluster.journal.count("status conflict"),
                Note::Contradicted(_) => cluster.journal.count("direct read contradicts the cache"),
                Note::Line(line) => cluster.journal.note(format_args!("{} {}: {line}", self.name, task.label)),
            }
        }
        if has_requested && cluster.strikes(cluster.weather.crashes) {
            cluster.journal.event("operator crash", self.name);
            *self = Self::new(self.name, now + cluster.rng.i64(0..5000));
        }
    }
}

/// The task may have given the request up, when another that it sent at the same time failed.
fn answer(cluster: &mut Cluster, task: &Task, call: Call) {
    fn or_lost<T>(cluster: &mut Cluster, result: Result<T, RequestError>) -> Result<T, RequestError> {
        if cluster.strikes(cluster.weather.lost_replies) {
            cluster.journal.event("lost reply", "");
            return Err(RequestError::Failed("the connection broke".into()));
        }
        result
    }
    match call {
        Call::Read(query, reply) => {
            if query.kind == "Lease" {
                cluster.journal.count("leases read");
            }
            // A new operator fetches content, and that is no sign of unrest.
            if task.port.planned.borrow().is_some() {
                cluster.last_effect = cluster.now();
            }
            let found = cluster.api.serve_read(&query);
            let _ = reply.send(or_lost(cluster, Ok(found)));
        }
        Call::Send(request, reply) => {
            let (planned, now) = (task.port.planned.borrow().clone().unwrap(), cluster.now());
            crate::checks::before_request(&planned, &request);
            let result = cluster.api.serve_write(&request, now);
            cluster.checks.after_request(&cluster.api, &planned, &request, result.is_ok(), cluster.journal);
            cluster.last_effect = now;
            let _ = reply.send(or_lost(cluster, result));
        }
    }
}
