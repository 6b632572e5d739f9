//! The production engine, with its tasks polled by hand. Its driver has a clock that jumps, and leaves each request
//! for a model to answer.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use static_pod_operator::api::{Moment, StaticPodSet};
use static_pod_operator::engine::{
    Announcement, Cache, Driver, Effect, Executed, Job, Milestone, Query, Queues, Reply, Request, RequestError, Runner,
    Store, View, World,
};
use static_pod_operator::kinds::KINDS;
use tokio::sync::oneshot;

use crate::api::Table;

pub struct Process {
    pub cache: Rc<Cache>,
    queues: Rc<Queues>,
    /// One for each reconciler of each subject.
    pub tasks: BTreeMap<Job, Task>,
    /// Whether [`Note::Line`]s are wanted.
    is_traced: bool,
}

pub struct Task {
    pub label: String,
    pub port: Rc<Port>,
    /// When it is next to be polled, or to have a request answered. For the model to set.
    pub due: Option<i64>,
    future: Pin<Box<dyn Future<Output = ()>>>,
    alarm: Arc<Alarm>,
}

struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct Port {
    now: Cell<i64>,
    is_traced: bool,
    /// When the earliest sleep ends.
    pub timer: Cell<Option<i64>>,
    pub calls: RefCell<VecDeque<Call>>,
    pub notes: RefCell<Vec<Note>>,
    pub planned_at: Cell<i64>,
    /// The set that the plan under way saw.
    pub planned: RefCell<Option<Rc<StaticPodSet>>>,
}

pub enum Call {
    Read(Query, oneshot::Sender<Result<Store, RequestError>>),
    Send(Request, oneshot::Sender<Result<Reply, RequestError>>),
}

pub enum Note {
    Planned,
    Event(Announcement),
    StatusConflict,
    /// With what the check did.
    Contradicted(String),
    Line(String),
}

impl Driver for Port {
    fn now(&self) -> Moment {
        Moment(self.now.get())
    }

    async fn sleep(&self, duration: Duration) {
        let end = (self.now() + duration).0;
        let wait = poll_fn(|_| {
            if self.now.get() >= end {
                return Poll::Ready(());
            }
            self.timer.set(self.timer.get().into_iter().chain([end]).min());
            Poll::Pending
        });
        wait.await;
    }

    async fn read(&self, query: &Query) -> Result<Store, RequestError> {
        let (reply, answer) = oneshot::channel();
        self.calls.borrow_mut().push_back(Call::Read(query.clone(), reply));
        answer.await.unwrap()
    }

    async fn send(&self, request: &Request) -> Result<Reply, RequestError> {
        let (reply, answer) = oneshot::channel();
        self.calls.borrow_mut().push_back(Call::Send(request.clone(), reply));
        answer.await.unwrap()
    }

    fn observe(&self, milestone: Milestone) {
        let mut notes = self.notes.borrow_mut();
        match milestone {
            Milestone::Planned { subject, effects } => {
                notes.push(Note::Planned);
                self.planned_at.set(self.now.get());
                self.planned.replace(subject.downcast().filter(|_| effects > 0).cloned().map(Rc::new));
            }
            Milestone::Executed { effect: Effect::Event(event, _), .. } => notes.push(Note::Event(event.clone())),
            Milestone::Executed { effect, result, .. } => {
                notes.extend(self.is_traced.then(|| Note::Line(format!("{effect}: {result:?}"))));
                match (effect, result) {
                    (Effect::ApplyStatus(_), Ok(Executed::Stale)) => notes.push(Note::StatusConflict),
                    (Effect::Confirm(check), Ok(Executed::Stale)) => {
                        notes.push(Note::Contradicted(check.action.clone()))
                    }
                    _ => {}
                }
            }
            Milestone::Began | Milestone::Ended { .. } => {}
        }
    }
}

impl Task {
    /// Whether it has a request out, or has been woken.
    pub fn has_work(&self) -> bool {
        self.alarm.0.load(Ordering::Relaxed) || !self.port.calls.borrow().is_empty()
    }

    /// Runs until it waits.
    pub fn poll(&mut self, now: i64) {
        self.port.now.set(now);
        self.port.timer.set(None);
        self.alarm.0.store(false, Ordering::Relaxed);
        let waker = Waker::from(self.alarm.clone());
        assert!(self.future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending(), "a runner has ended");
    }
}

impl Process {
    pub fn new(is_traced: bool) -> Self {
        let mut world = World::new(&KINDS);
        world.image = "operator:1".into();
        let mut process =
            Self { cache: Rc::new(Cache::new(world)), queues: Rc::default(), tasks: BTreeMap::new(), is_traced };
        process.supervise();
        process
    }

    /// Starts and stops tasks, as the controller's supervisor does. No modelled set leaves anything to sweep.
    pub fn supervise(&mut self) {
        let jobs = self.cache.world().jobs(true);
        self.tasks.retain(|job, _| jobs.contains(job));
        for job in jobs {
            let Job::Reconcile(assignment) = job.clone() else { continue };
            self.tasks.entry(job).or_insert_with(|| {
                let manager = KINDS[assignment.kind].reconcilers[assignment.reconciler].manager;
                let label = format!("{}/{manager}", assignment.name);
                let port = Rc::new(Port { is_traced: self.is_traced, ..Port::default() });
                let (driver, cache, queues) = (port.clone(), self.cache.clone(), self.queues.clone());
                let future = Box::pin(async move { Runner::new(&*driver, &cache, &queues, assignment).run().await });
                Task { label, port, due: None, future, alarm: Arc::new(Alarm(true.into())) }
            });
        }
    }

    /// `None` unless the watch runs. Then how far it has got, unless it has yet to list.
    #[expect(clippy::option_option, reason = "it is read in two places")]
    pub fn position(&self, query: &Query) -> Option<Option<u64>> {
        self.cache.world().stores.get(query).map(|store| store.synced.then_some(store.version))
    }

    /// Shows a watch everything up to `version`. A list is never older than its request, so it shows everything.
    pub fn feed<V: View + Clone>(&self, query: &Query, table: &Table<V>, version: u64) {
        match self.position(query) {
            None => {}
            Some(None) => {
                let listed = Store::of(table.objects.clone());
                self.cache.replace(query, Store { version: table.version(), listed_at: self.cache.tick(), ..listed });
            }
            Some(Some(seen)) => {
                for change in table.log.iter().take(version.try_into().unwrap()).skip(seen.try_into().unwrap()) {
                    self.cache.update(
                        query,
                        change.version,
                        &change.name,
                        change.object.clone().map(|view| view as _).as_ref(),
                    );
                }
            }
        }
    }
}
