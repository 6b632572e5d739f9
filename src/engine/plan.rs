//! A reconciler's decisions, and the order in which they are carried out.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use serde::Serialize;
use serde_json::json;

use super::effect::Note;
use super::{
    Announcement, Answer, Check, Collection, Effect, Fields, Found, Kind, Obstacle, Query, Reconciler, Request,
};
use super::{Snapshot, Unwatched, Verb, View};
use crate::api::conditions::AS_EXPECTED;
use crate::api::{Condition, ConditionStatus, Moment, OPERATOR, Uid};
use crate::text;

const LONGEST_MESSAGE: usize = 8000;
/// The API server's limit for an event.
const LONGEST_EVENT: usize = 1000;
/// When a plan has more events of one reason than this, they share as few Events as will hold them.
const MOST_SINGLE_EVENTS: usize = 5;
const EVENTS: Collection<Unwatched> = Collection::namespaced("v1", "Event");

/// Effects, in order.
#[derive(Default)]
pub struct Steps {
    pub effects: Vec<Effect>,
    /// When to plan again even if nothing changes.
    pub wake_at: Option<Moment>,
    /// The plan has been set aside, to report what keeps it from being carried out.
    pub(super) only_tells: bool,
}

impl Steps {
    /// The status that it applies.
    pub fn status(&self) -> Option<&serde_json::Value> {
        self.effects.iter().find_map(Effect::status)
    }

    pub(super) fn writes_status(&self) -> bool {
        self.status().is_some()
    }
}

/// Starts as what the reconciler has in status now, and dereferences to its [`Reconciler::Fields`].
pub struct Plan<'a, R: Reconciler> {
    seen: &'a R::Snapshot,
    pub obstacle: Option<&'a Obstacle>,
    fields: R::Fields,
    conditions: Vec<Condition>,
    checks: Vec<Check>,
    /// Those of `checks`.
    claims: BTreeSet<String>,
    effects: Vec<Effect>,
    events: Vec<Announcement>,
    wake_at: Option<Moment>,
}

impl<R: Reconciler> Deref for Plan<'_, R> {
    type Target = R::Fields;

    fn deref(&self) -> &R::Fields {
        &self.fields
    }
}

impl<R: Reconciler> DerefMut for Plan<'_, R> {
    fn deref_mut(&mut self) -> &mut R::Fields {
        &mut self.fields
    }
}

fn owns<R: Reconciler>(condition: &Condition) -> bool {
    condition.kind == R::DEGRADED || R::OTHER_CONDITIONS.contains(&condition.kind.as_str())
}

fn erase<R: Reconciler, T>(note: impl Fn(&mut R::Memory, T) + Send + Sync + 'static) -> Note<T> {
    Box::new(move |memory: &mut dyn Any, learnt| {
        if let Some(memory) = memory.downcast_mut() {
            note(memory, learnt);
        }
    })
}

impl<'a, R: Reconciler> Plan<'a, R> {
    pub(super) fn new(seen: &'a R::Snapshot, obstacle: Option<&'a Obstacle>) -> Self {
        Self {
            seen,
            obstacle,
            fields: R::Fields::start(seen.status()),
            conditions: seen.subject().conditions().iter().filter(|condition| owns::<R>(condition)).cloned().collect(),
            checks: Vec::new(),
            claims: BTreeSet::new(),
            effects: Vec::new(),
            events: Vec::new(),
            wake_at: None,
        }
    }

    pub fn condition(&mut self, kind: &'static str, status: impl Into<ConditionStatus>, reason: &str, message: &str) {
        let status = status.into();
        let unchanged = self.seen.subject().condition(kind).filter(|before| before.status == status);
        let condition = Condition {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message: text::clip(&text::printable(message), LONGEST_MESSAGE),
            last_transition_time: unchanged
                .map_or(self.seen.now().whole_seconds(), |before| before.last_transition_time),
            observed_generation: self.seen.subject().metadata().generation,
        };
        debug_assert!(owns::<R>(&condition), "{kind} is not {}'s", R::MANAGER);
        match self.conditions.iter_mut().find(|other| other.kind == kind) {
            Some(slot) => *slot = condition,
            None => self.conditions.push(condition),
        }
    }

    /// Takes a condition out of the status.
    pub fn withdraw(&mut self, kind: &str) {
        self.conditions.retain(|condition| condition.kind != kind);
    }

    /// Sets a condition whose name ends in Degraded: true with the first problem's reason, if there are any.
    pub fn problems(&mut self, kind: &'static str, problems: &[(&str, String)]) {
        let reason = problems.first().map_or(AS_EXPECTED, |(reason, _)| reason);
        self.condition(kind, !problems.is_empty(), reason, &text::list(problems.iter().map(|(_, line)| line), "\n", 5));
    }

    /// Announces a condition that this plan makes true, or makes say something new.
    pub fn warn_if_new(&mut self, kind: &str, reason: &'static str) {
        let before = self.seen.subject().condition(kind);
        let now = self.conditions.iter().find(|now| now.kind == kind && now.is_true());
        if let Some(now) = now.filter(|now| before.is_none_or(|before| before.message != now.message)) {
            self.warning(reason, &now.message.clone());
        }
    }

    /// Whether the status has this condition of its own.
    pub fn reports(&self, kind: &str) -> bool {
        self.conditions.iter().any(|own| own.kind == kind)
    }

    /// Its own conditions, as this plan leaves them.
    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    /// Makes the whole plan depend on a direct read.
    pub fn confirm(&mut self, check: Check) {
        if self.claims.insert(check.claim.clone()) {
            self.checks.push(check);
        }
    }

    /// A request for an object among the subject's.
    pub fn request<V: View>(&self, collection: &Collection<V>, name: &str, verb: Verb) -> Request {
        Request::new(collection, self.seen.subject().operand_namespace(), name, verb)
    }

    pub fn send(&mut self, request: Request) {
        self.effects.push(Effect::Send(request));
    }

    pub fn create<V: View>(&mut self, collection: &Collection<V>, object: impl Serialize) {
        let object = json!(object);
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        self.send(self.request(collection, &name, Verb::Create(object)));
    }

    /// Whether an earlier step of this plan creates the object.
    pub fn creates<V: View>(&self, collection: &Collection<V>, name: &str) -> bool {
        let mut requests = self.effects.iter().filter_map(Effect::request);
        requests
            .any(|sent| matches!(sent.verb, Verb::Create(_)) && sent.watch.kind == collection.kind && sent.name == name)
    }

    pub fn delete<V: View>(&mut self, collection: &Collection<V>, name: &str, uid: &Uid) {
        self.send(self.request(collection, name, Verb::Delete(uid.clone())));
    }

    /// Sends a request, and has `note` keep the answer for later plans.
    pub fn ask(&mut self, request: Request, note: impl Fn(&mut R::Memory, Answer) + Send + Sync + 'static) {
        self.effects.push(Effect::Ask(request, erase::<R, _>(note)));
    }

    /// Reads past the cache, and has `note` keep what is found, with the time at which the reads were sent.
    pub fn look(
        &mut self,
        action: &'static str,
        queries: Vec<Query>,
        note: impl Fn(&mut R::Memory, (Found, Moment)) + Send + Sync + 'static,
    ) {
        self.effects.push(Effect::Look { action, queries, note: erase::<R, _>(note) });
    }

    /// Announces a change that this plan makes to the status. Only one write of that change can succeed, so it is
    /// announced once.
    pub fn event(&mut self, reason: &'static str, message: &str) {
        self.announce(false, reason, message);
    }

    pub fn warning(&mut self, reason: &'static str, message: &str) {
        self.announce(true, reason, message);
    }

    fn announce(&mut self, warning: bool, reason: &'static str, message: &str) {
        self.events.push(Announcement {
            warning,
            reason,
            message: text::clip(&text::printable(message), LONGEST_EVENT),
        });
    }

    /// Whether `time` has come. If not, the plan is run again when it does.
    pub fn is_due(&mut self, time: Moment) -> bool {
        if self.seen.now() < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        self.seen.now() >= time
    }

    pub(super) fn finish(mut self) -> Steps {
        let Some(Obstacle { reason, message }) = self.obstacle else { return self.into_steps() };
        self.condition(R::DEGRADED, true, reason, message);
        // What fails may be a check, or the status write itself, which would take the report down with the plan.
        let mut report = Self::new(self.seen, None);
        report.condition(R::DEGRADED, true, reason, message);
        let report = report.into_steps();
        if report.writes_status() { Steps { only_tells: true, ..report } } else { self.into_steps() }
    }

    fn into_steps(self) -> Steps {
        let (seen, subject) = (self.seen, self.seen.subject());
        let is_changed = !self.fields.are_in(seen.status())
            || self.conditions.len() != subject.conditions().iter().filter(|said| owns::<R>(said)).count()
            || self.conditions.iter().any(|condition| subject.condition(&condition.kind) != Some(condition));
        // An apply that changes nothing still fails on a stale resource version, so it keeps a plan made from an
        // old view of the subject, by this process or another leader, from creating or deleting anything.
        let needs_fence = self.effects.iter().filter_map(Effect::request).any(Request::needs_fence);

        let apply = (is_changed || needs_fence).then(|| Effect::ApplyStatus(self.apply()));
        let events = bundle(self.events).into_iter().map(|event| record(seen, event));
        let effects =
            self.checks.into_iter().map(Effect::Confirm).chain(apply).chain(self.effects).chain(events).collect();
        Steps { effects, wake_at: self.wake_at, only_tells: false }
    }

    fn apply(&self) -> Request {
        let (subject, query) = (self.seen.subject(), R::Snapshot::SUBJECTS.all());
        let version = subject.metadata().resource_version.as_deref().unwrap_or_default();
        let metadata = json!({"name": subject.name(), "resourceVersion": version});
        let mut object = json!({"apiVersion": query.api_version, "kind": query.kind, "metadata": metadata});
        object["status"] = json!(self.fields);
        object["status"]["conditions"] = json!(self.conditions);
        self.request(&R::Snapshot::SUBJECTS, subject.name(), Verb::ApplyStatus { manager: R::MANAGER, object })
    }
}

fn record<K: Kind>(seen: &K, event: Announcement) -> Effect {
    let (subject, query, now) = (seen.subject(), K::SUBJECTS.all(), seen.now().whole_seconds());
    let object = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": format!("{}-", subject.name())},
        "involvedObject": {
            "apiVersion": query.api_version,
            "kind": query.kind,
            "name": subject.name(),
            "uid": subject.uid(),
        },
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": OPERATOR},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    // The events of a cluster-scoped object belong in `default`.
    Effect::Event(event, Request::new(&EVENTS, "default", "", Verb::Create(object)))
}

fn bundle(events: Vec<Announcement>) -> Vec<Announcement> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for event in &events {
        *counts.entry(event.reason).or_default() += 1;
    }
    let mut bundles: Vec<Announcement> = Vec::new();
    for event in events {
        let has_room = |bundle: &&mut Announcement| {
            counts[event.reason] > MOST_SINGLE_EVENTS && bundle.message.len() + event.message.len() + 2 <= LONGEST_EVENT
        };
        match bundles.iter_mut().rfind(|bundle| bundle.reason == event.reason).filter(has_room) {
            Some(bundle) => bundle.message = format!("{}; {}", bundle.message, event.message),
            None => bundles.push(event),
        }
    }
    bundles
}
