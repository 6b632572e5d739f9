//! The one place where effects become requests. It makes no decisions.

use futures::future::try_join_all;
use serde_json::Value;

use super::{Answer, Cache, Driver, Effect, Found, Memory, Milestone, Query, Request, RequestError, Verb, World};
use crate::api::{Subject, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executed {
    Done,
    /// The answer is in the memory.
    Answered,
    /// The plan was made from a view that is out of date. That is no error.
    Stale,
}

pub(super) struct Executor<'a, D> {
    driver: &'a D,
    cache: &'a Cache,
    /// What the cache must show before the next plan.
    traces: Vec<Trace>,
    /// Creates that the cache has yet to show. However far a watch lags, they are not sent again.
    unseen: Vec<Trace>,
}

/// How a list of effects went.
#[derive(Default)]
pub(super) struct Round {
    /// The subject has changed since the snapshot, so no condition can be written either.
    pub is_superseded: bool,
    /// What the cache was wrong about.
    pub contradiction: Option<String>,
    pub error: Option<String>,
    /// An answer has gone into the memory, which wakes no watch.
    pub has_learnt: bool,
}

/// What a write leaves for a watch to show.
#[derive(Clone)]
pub(super) struct Trace {
    watch: Query,
    key: String,
    sign: Sign,
}

#[derive(Clone)]
enum Sign {
    /// The watch has reached this resource version, or has listed since the reply, whatever has become of the object.
    Version {
        version: u64,
        replied_at: u64,
    },
    Present,
    Gone(Uid),
}

impl Trace {
    fn is_in(&self, world: &World) -> bool {
        // A watch that has been stopped will never show it.
        let Some(store) = world.stores.get(&self.watch) else { return true };
        match &self.sign {
            Sign::Version { version, replied_at } => store.version >= *version || store.listed_at > *replied_at,
            Sign::Present => store.objects.contains_key(&self.key),
            Sign::Gone(uid) => store.objects.get(&self.key).is_none_or(|found| !found.stands_as(uid.as_str())),
        }
    }
}

/// What to say if an effect keeps turning out stale.
fn contradiction(effect: &Effect) -> String {
    let advice = "the API server keeps disagreeing with the operator's watches; look for `cannot watch` in its log, \
                  or restart it";
    match effect {
        Effect::Confirm(check) => format!("cannot confirm that {}: {advice}", check.claim),
        Effect::Send(Request { verb: Verb::Create(_), .. }) => {
            format!("cannot {effect}: that name is taken; if the object is not the operator's, delete it")
        }
        _ => format!("cannot {effect}: {advice}"),
    }
}

/// Waits until the cache shows these writes.
pub(super) async fn shown(cache: &Cache, traces: &[Trace]) {
    cache.until(|world| traces.iter().all(|trace| trace.is_in(world))).await;
}

impl<'a, D: Driver> Executor<'a, D> {
    pub fn new(driver: &'a D, cache: &'a Cache) -> Self {
        Self { driver, cache, traces: Vec::new(), unseen: Vec::new() }
    }

    pub(super) fn take_traces(&mut self) -> Vec<Trace> {
        std::mem::take(&mut self.traces)
    }

    /// Tells `written` what the status write has left for the cache to show.
    pub(super) async fn execute_all(
        &mut self,
        subject: Option<&dyn Subject>,
        effects: &[Effect],
        memory: &mut Memory,
        written: impl FnOnce(Vec<Trace>),
    ) -> Round {
        let (mut round, mut written) = (Round::default(), Some(written));
        for effect in effects {
            let result = self.execute(effect, memory).await;
            self.driver.observe(Milestone::Executed { subject, effect, result: &result });
            if let Some(written) = written.take_if(|_| matches!(effect, Effect::ApplyStatus(_))) {
                written(self.traces.clone());
            }
            match (result, effect) {
                // An event's change has been made. Planning again would not announce it again.
                (Ok(Executed::Done), _) | (_, Effect::Event(..)) => continue,
                (Ok(Executed::Answered), _) => round.has_learnt = true,
                (Ok(Executed::Stale), _) => {
                    round.is_superseded = matches!(effect, Effect::ApplyStatus(_));
                    round.contradiction.get_or_insert_with(|| contradiction(effect));
                }
                (Err(error), _) => drop(round.error.get_or_insert(format!("cannot {effect}: {error}"))),
            }
            // Everything after these two relies on them. The rest are independent: one node's trouble stops no other's.
            if matches!(effect, Effect::Confirm(_) | Effect::ApplyStatus(_)) {
                break;
            }
        }
        round
    }

    async fn execute(&mut self, effect: &Effect, memory: &mut Memory) -> Result<Executed, RequestError> {
        match effect {
            Effect::Confirm(check) => {
                let found = self.read(&check.queries).await?;
                Ok(if (check.holds)(&found) { Executed::Done } else { Executed::Stale })
            }
            Effect::Look { queries, note, .. } => {
                let sent = self.driver.now();
                let found = self.read(queries).await?;
                note(&mut *memory.notes, (found, sent));
                Ok(Executed::Answered)
            }
            Effect::ApplyStatus(request) | Effect::Send(request) => self.write(request).await,
            Effect::Ask(request @ Request { verb: Verb::Evict(_) | Verb::DryRun(_), .. }, _) => {
                let outcome = self.ask(request).await?;
                effect.answer(memory, Answer { outcome, at: self.driver.now() });
                Ok(Executed::Answered)
            }
            Effect::Ask(request, _) => {
                let result = self.write(request).await;
                let outcome = result.as_ref().map(|_| Value::Null).map_err(ToString::to_string);
                effect.answer(memory, Answer { outcome, at: self.driver.now() });
                result
            }
            Effect::Event(_, request) => self.driver.send(request).await.map(|_| Executed::Done),
        }
    }

    async fn read(&self, queries: &[Query]) -> Result<Found, RequestError> {
        let reads: Vec<_> = queries.iter().map(|query| self.driver.read(query)).collect();
        try_join_all(reads).await.map(Found)
    }

    /// Sends a request whose refusal is an answer, and no error.
    async fn ask(&self, request: &Request) -> Result<Result<Value, String>, RequestError> {
        match (self.driver.send(request).await, &request.verb) {
            (Ok(reply), _) => Ok(Ok(reply.object)),
            // A pod that is already gone holds nothing back.
            (Err(RequestError::Refused { code: 404, .. }), Verb::Evict(_)) => Ok(Ok(Value::Null)),
            (Err(RequestError::Refused { message, .. }), Verb::Evict(_))
            | (Err(RequestError::Refused { code: 400 | 403 | 404 | 422, message }), _) => Ok(Err(message)),
            (Err(error), _) => Err(error),
        }
    }

    async fn write(&mut self, request: &Request) -> Result<Executed, RequestError> {
        let key = request.watch.key(request.namespace.as_deref(), &request.name);
        if let Some(executed) =
            matches!(request.verb, Verb::Create(_)).then(|| self.skip(&request.watch, &key)).flatten()
        {
            return Ok(executed);
        }
        let before = self.cache.world().store(&request.watch).version;
        let result = self.driver.send(request).await;
        let replied_at = self.cache.tick();
        let version = |version: Option<u64>| version.map(|version| Sign::Version { version, replied_at });
        let (executed, sign) = match (result, &request.verb) {
            (Ok(_) | Err(RequestError::Refused { code: 404 | 409, .. }), Verb::Delete(uid)) => {
                (Executed::Done, Some(Sign::Gone(uid.clone())))
            }
            // Removing the last finalizer deletes an object, and the reply then has its old version.
            (Ok(reply), Verb::Edit(_)) => (Executed::Done, version(reply.resource_version.max(Some(before + 1)))),
            (Ok(reply), _) => (Executed::Done, version(reply.resource_version)),
            (Err(error), Verb::Create(_)) if error.code() != Some(409) => return Err(error),
            (Err(_), Verb::Create(_)) => (Executed::Stale, Some(Sign::Present)),
            // The plan's own version is the one to get past; the cache may be beyond it already.
            (Err(RequestError::Refused { code: 404 | 409, .. }), _) => {
                let planned = request.object().and_then(|object| object["metadata"]["resourceVersion"].as_str());
                (Executed::Stale, version(planned.and_then(|text| text.parse().ok()).map(|planned: u64| planned + 1)))
            }
            (Err(error), _) => return Err(error),
        };
        let trace = sign.map(|sign| Trace { watch: request.watch.clone(), key, sign });
        if matches!(request.verb, Verb::Create(_)) && executed == Executed::Done {
            self.unseen.extend(trace.clone());
        }
        self.traces.extend(trace);
        Ok(executed)
    }

    /// What a create comes to, if it need not be sent.
    fn skip(&mut self, watch: &Query, key: &str) -> Option<Executed> {
        let world = self.cache.world();
        self.unseen.retain(|trace| !trace.is_in(&world));
        let unseen = self.unseen.iter().find(|trace| trace.watch == *watch && trace.key == key);
        self.traces.extend(unseen.cloned());
        // The watch has caught up between the plan and now, or the name is another's.
        let is_taken = world.store(watch).objects.contains_key(key);
        unseen.map(|_| Executed::Done).or(is_taken.then_some(Executed::Stale))
    }
}
