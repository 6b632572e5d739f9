//! A reconciler's decisions, and the order in which they are carried out.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::conditions::AS_EXPECTED;
use super::{Effect, Event, Fact, Kind, Memory, Reconciler, StatusApply};
use crate::api::labels::Role;
use crate::api::{Condition, ConditionStatus, Moment, NodeName, Uid};
use crate::cache::{PodView, Seen};
use crate::text;

/// After an outage of the API, a kubelet may take over a minute to act on a pod.
const START_PATIENCE: Duration = Duration::from_secs(90);
const PULL_PATIENCE: Duration = Duration::from_mins(15);
const REQUEST_FAILED: &str = "RequestFailed";
const LONGEST_MESSAGE: usize = 8000;
/// The API server's limit for an event.
const LONGEST_EVENT: usize = 1000;
/// When a plan has more events of one reason than this, they share as few Events as will hold them.
const MOST_SINGLE_EVENTS: usize = 5;

/// Effects, in order.
#[derive(Default)]
pub struct Steps {
    pub effects: Vec<Effect>,
    /// When to plan again even if nothing changes.
    pub wake_at: Option<Moment>,
}

impl Steps {
    pub fn writes_status(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect, Effect::ApplyStatus(_)))
    }
}

/// Starts as what the reconciler has in status now, less its fields in retired entries.
pub(crate) struct Plan<'a, R: Reconciler> {
    seen: &'a R::Seen,
    pub set: R::Set,
    pub nodes: BTreeMap<NodeName, R::Node>,
    conditions: Vec<Condition>,
    facts: Vec<Fact>,
    effects: Vec<Effect>,
    events: Vec<Event>,
    wake_at: Option<Moment>,
}

fn owns<R: Reconciler>(condition: &Condition) -> bool {
    condition.kind == R::DEGRADED || R::OTHER_CONDITIONS.contains(&condition.kind.as_str())
}

impl<'a, R: Reconciler> Plan<'a, R> {
    pub fn new(seen: &'a R::Seen) -> Self {
        let members = seen.entries().iter().filter(|entry| entry.membership.node_uid.is_some());
        Self {
            seen,
            set: R::set_fields(seen.status()).clone(),
            nodes: members.map(|entry| (entry.node_name.clone(), R::node_fields(entry).clone())).collect(),
            conditions: seen.subject().conditions().iter().filter(|condition| owns::<R>(condition)).cloned().collect(),
            facts: Vec::new(),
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

    /// The line of a true condition that starts with `prefix`. A failure is read from a pod, which is deleted for
    /// each retry; repeating the line meanwhile keeps the condition, and so its inertia, from starting anew.
    pub fn standing_problem(&self, kind: &str, prefix: &str) -> Option<String> {
        let said = self.seen.subject().condition(kind).filter(|said| said.is_true())?;
        said.message.lines().find(|line| line.starts_with(prefix)).map(String::from)
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    pub fn confirm(&mut self, fact: Fact) {
        if !self.facts.contains(&fact) {
            self.facts.push(fact);
        }
    }

    pub fn effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn create(&mut self, kind: Kind, object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        self.effect(Effect::Create { kind, name, object });
    }

    pub fn delete(&mut self, kind: Kind, name: &str, uid: &Uid) {
        self.effect(Effect::Delete { kind, name: name.into(), uid: uid.clone() });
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
        self.events.push(Event { warning, reason, message: text::clip(&text::printable(message), LONGEST_EVENT) });
    }

    /// Whether `time` has come. If not, the plan is run again when it does.
    pub fn is_due(&mut self, time: Moment) -> bool {
        if self.seen.now() < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        self.seen.now() >= time
    }

    /// Whether a pod on a Ready node will never start. A kubelet that loses power between creating a container and
    /// starting it leaves a pod that is not to be restarted Pending for ever.
    pub fn never_starts(&mut self, pod: &PodView) -> bool {
        let patience = if pod.role == Role::Pull { PULL_PATIENCE } else { START_PATIENCE };
        pod.pending && pod.ending.is_none() && pod.trouble.is_none() && self.is_due(pod.created + patience)
    }

    pub fn finish(mut self, memory: &Memory) -> Steps {
        if let Some(error) = &memory.error {
            let said = self.seen.subject().condition(R::DEGRADED);
            if !self.facts.is_empty() && said.is_none_or(|said| said.reason != REQUEST_FAILED) {
                return self.tell_only(error);
            }
            self.condition(R::DEGRADED, true, REQUEST_FAILED, error);
        }
        let before = self.seen;
        let blank = R::Node::default();
        self.nodes.retain(|_, fields| *fields != blank);
        let held: BTreeMap<&NodeName, &R::Node> = before
            .entries()
            .iter()
            .map(|entry| (&entry.node_name, R::node_fields(entry)))
            .filter(|(_, fields)| **fields != blank)
            .collect();
        let is_changed = self.set != *R::set_fields(before.status())
            || !self.nodes.iter().eq(held)
            || self.conditions.len() != before.subject().conditions().iter().filter(|said| owns::<R>(said)).count()
            || self.conditions.iter().any(|condition| before.subject().condition(&condition.kind) != Some(condition));
        // An apply that changes nothing still fails on a stale resource version, so it keeps a plan made from an
        // old view of the set, by this process or another leader, from creating or deleting anything.
        let needs_fence = self.effects.iter().any(|effect| {
            matches!(
                effect,
                Effect::Create { .. } | Effect::Replace { .. } | Effect::Delete { .. } | Effect::Evict { .. }
            ) || matches!(effect, Effect::Machine(effect) if effect.is_write())
        });

        let apply = (is_changed || needs_fence).then(|| Effect::ApplyStatus(self.apply()));
        let events = bundle(self.events).into_iter().map(Effect::Event);
        let effects =
            self.facts.into_iter().map(Effect::Confirm).chain(apply).chain(self.effects).chain(events).collect();
        Steps { effects, wake_at: self.wake_at }
    }

    /// What fails may be a confirmation, which would keep the error out of the status with the rest of the plan.
    fn tell_only(&self, error: &str) -> Steps {
        let mut alone = Self::new(self.seen);
        alone.condition(R::DEGRADED, true, REQUEST_FAILED, error);
        // The other reconcilers take this generation to mean that the spec has been dealt with.
        let dealt_with = self.seen.subject().condition(R::DEGRADED).and_then(|said| said.observed_generation);
        for condition in alone.conditions.iter_mut().filter(|condition| condition.kind == R::DEGRADED) {
            condition.observed_generation = dealt_with;
        }
        alone.finish(&Memory::default())
    }

    fn apply(&self) -> StatusApply {
        let entry = |(name, fields): (&NodeName, &R::Node)| {
            let mut entry = json!(fields);
            entry["nodeName"] = json!(name);
            entry
        };
        let mut status = json!(self.set);
        status["conditions"] = json!(self.conditions);
        if !self.nodes.is_empty() {
            status["nodeStatuses"] = self.nodes.iter().map(entry).collect();
        }
        let resource_version = self.seen.subject().metadata().resource_version.clone().unwrap_or_default();
        StatusApply { manager: R::MANAGER, resource_version, status }
    }
}

fn bundle(events: Vec<Event>) -> Vec<Event> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for event in &events {
        *counts.entry(event.reason).or_default() += 1;
    }
    let mut bundles: Vec<Event> = Vec::new();
    for event in events {
        let has_room = |bundle: &&mut Event| {
            counts[event.reason] > MOST_SINGLE_EVENTS && bundle.message.len() + event.message.len() + 2 <= LONGEST_EVENT
        };
        match bundles.iter_mut().rfind(|bundle| bundle.reason == event.reason).filter(has_room) {
            Some(bundle) => bundle.message = format!("{}; {}", bundle.message, event.message),
            None => bundles.push(event),
        }
    }
    bundles
}
