//! Answers that no watch can give. Losing them is safe: a plan that lacks one asks again.

use std::collections::BTreeMap;

use super::MachineMemory;
use super::lease::{Pulse, Renewal};
use crate::api::{ContentHash, Moment, NodeName};

/// One reconciler's memory of one set. The executor writes it, and plans only read it.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// By a hash of the pod.
    pub admissions: BTreeMap<ContentHash, Answer>,
    /// By the guard's name.
    pub evictions: BTreeMap<String, Answer>,
    /// What keeps failing, once it has failed often enough to be worth a condition.
    pub error: Option<String>,
    /// The latest edit that calls for a revision, and when it was first seen.
    pub edit: Option<(String, Moment)>,
    pub machines: MachineMemory,
    leases: BTreeMap<NodeName, Pulse>,
}

/// The API server's answer to a dry run or an eviction.
#[derive(Clone, Debug)]
pub struct Answer {
    pub refusal: Option<String>,
    pub at: Moment,
}

/// Keeps an answer, and forgets those too old for any plan to be waiting on.
fn note<K: Ord>(answers: &mut BTreeMap<K, Answer>, key: K, refusal: Option<String>, now: Moment) {
    answers.retain(|_, answer| now.since(answer.at).as_secs() < 60);
    answers.insert(key, Answer { refusal, at: now });
}

impl Memory {
    /// Notes a Node's Lease as read by a request sent at `now`.
    pub fn note_lease(&mut self, node: NodeName, renewal: Option<Renewal>, now: Moment) {
        self.leases.entry(node).or_insert_with(|| Pulse::new(renewal, now)).note(renewal, now);
    }

    pub fn note_eviction(&mut self, pod: String, refusal: Option<String>, now: Moment) {
        note(&mut self.evictions, pod, refusal, now);
    }

    pub fn note_admission(&mut self, key: ContentHash, refusal: Option<String>, now: Moment) {
        note(&mut self.admissions, key, refusal, now);
    }

    pub(crate) fn pulse(&self, node: &NodeName) -> Option<&Pulse> {
        self.leases.get(node)
    }
}
