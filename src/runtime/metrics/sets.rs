//! Each set's state, read from its status, and its rollouts and failures, counted from changes to that status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::Labels;
use crate::api::conditions::{FALLBACK_DEGRADED, NODE_INSTALLER_PROGRESSING};
use crate::api::{
    Certificate, Condition, FailureOutcome, ManagementState, Moment, NodeStatus, Revision, StaticPodSet,
    StaticPodSetStatus,
};

/// From one node to some hundreds.
const ROLLOUT_SECONDS: [f64; 8] = [10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 14400.0];
const OUTCOMES: [(FailureOutcome, &str); 4] = [
    (FailureOutcome::FailedTrial, "failed_trial"),
    (FailureOutcome::FellBack, "fell_back"),
    (FailureOutcome::FallbackFailed, "fallback_failed"),
    (FailureOutcome::LeftInPlace, "left_in_place"),
];

type Fits = fn(&StaticPodSetStatus, &NodeStatus) -> bool;

/// A node is in the first of these that fits it.
const STATES: [(&str, Fits); 7] = [
    ("removed", |_, node| node.installation.removed),
    ("not_ready", |_, node| node.membership.node_ready == Some(false)),
    ("updating", |_, node| node.installation.is_claimed()),
    ("failed", has_failed),
    ("drifted", |_, node| node.guarding.drift.is_some()),
    ("outdated", |status, node| {
        let current = node.installation.current_revision;
        current.is_none() || current != status.publication.latest_available_revision || node.is_outdated()
    }),
    ("current", |_, _| true),
];

/// The failure fields outlast a failure that has been put right by reverting.
fn has_failed(status: &StaticPodSetStatus, node: &NodeStatus) -> bool {
    let node = &node.installation;
    status.condition(FALLBACK_DEGRADED).is_some_and(Condition::is_true)
        && node.last_failed_reason.is_some_and(|outcome| {
            !outcome.is_harmless() || node.last_failed_revision == status.progress.halted_revision
        })
}

/// The sets that exist, by name.
pub struct Sets {
    tallies: BTreeMap<String, Tally>,
    rollouts: Family<Labels<1>, Histogram>,
}

impl Default for Sets {
    fn default() -> Self {
        Self { tallies: BTreeMap::new(), rollouts: Family::new_with_constructor(|| Histogram::new(ROLLOUT_SECONDS)) }
    }
}

struct Tally {
    /// Shared with the cache.
    set: Arc<StaticPodSet>,
    rollouts: Histogram,
    fallbacks: [u64; OUTCOMES.len()],
}

impl Sets {
    /// Takes in the cache's sets. A standby follows them without counting, so that nothing is counted again when it
    /// takes over. Nor is what a set's status says when it is first seen.
    pub fn follow(&mut self, sets: &BTreeMap<String, Arc<StaticPodSet>>, is_leading: bool) {
        let exists =
            |name: &String, old: &StaticPodSet| sets.get(name).is_some_and(|set| set.metadata.uid == old.metadata.uid);
        for (name, _) in self.tallies.extract_if(.., |name, tally| !exists(name, &tally.set)) {
            self.rollouts.remove(&[("set", name)]);
        }
        for (name, set) in sets {
            match self.tallies.get_mut(name) {
                Some(tally) if Arc::ptr_eq(&tally.set, set) => {}
                Some(tally) => {
                    if is_leading {
                        tally.count(set.status());
                    }
                    tally.set = set.clone();
                }
                None => {
                    let rollouts = self.rollouts.get_or_create_owned(&[("set", name.clone())]);
                    self.tallies
                        .insert(name.clone(), Tally { set: set.clone(), rollouts, fallbacks: [0; OUTCOMES.len()] });
                }
            }
        }
    }

    pub(super) fn register(&self, registry: &mut Registry, now: Moment) {
        let registry = registry.sub_registry_with_prefix("set");
        let mut gauge = |name: &str, help: &str, value: &dyn Fn(&StaticPodSet) -> i64| {
            let family = Family::<Labels<1>, Gauge>::default();
            for (name, tally) in &self.tallies {
                family.get_or_create(&[("set", name.clone())]).set(value(&tally.set));
            }
            registry.register(name, help, family);
        };
        let number = |revision: Option<Revision>| i64::from(revision.map_or(0, |revision| revision.0));
        let age = |since: Option<Moment>| seconds(since.map(|since| now.since(since)).unwrap_or_default());
        gauge("managed", "Whether managementState is Managed", &|set| {
            (set.spec.management_state == ManagementState::Managed).into()
        });
        gauge("halted", "Whether the latest revision has failed on a node", &|set| set.status().is_halted().into());
        gauge("latest_revision", "The newest revision, or 0", &|set| {
            number(set.status().publication.latest_available_revision)
        });
        gauge("stable_revision", "The newest revision that was healthy on every node, or 0", &|set| {
            number(set.status().progress.stable_revision)
        });
        gauge("rollout_age_seconds", "How long the rollout in progress has lasted, or 0", &|set| {
            age(rollout_start(set.status()))
        });
        gauge("rollout_idle_seconds", "How long it has gone without finishing a node, or 0", &|set| {
            let settled = set.status().members().filter_map(|node| node.installation.settled_time);
            age(rollout_start(set.status()).map(|start| settled.fold(start, Moment::max)))
        });
        let first = |set: &StaticPodSet, time: fn(&Certificate) -> Moment| {
            let reported = set.status().members().flat_map(|node| &node.guarding.certificates);
            // One from 1970 or before must not pass for none.
            reported.flat_map(|it| &it.items).map(time).min().map_or(0, |first| (first.0 / 1000).max(1))
        };
        gauge("certificate_expiry_timestamp_seconds", "When the pods' first certificate expires, or 0", &|set| {
            first(set, Certificate::expiry)
        });
        gauge("certificate_warning_timestamp_seconds", "From when one makes the set Degraded, or 0", &|set| {
            first(set, Certificate::warning)
        });
        self.register_states(registry);
        self.register_counts(registry);
    }

    fn register_states(&self, registry: &mut Registry) {
        let nodes = Family::<Labels<2>, Gauge>::default();
        for (name, tally) in &self.tallies {
            let status = tally.set.status();
            let gauges =
                STATES.map(|(state, _)| nodes.get_or_create_owned(&[("set", name.clone()), ("state", state.into())]));
            for index in status.members().filter_map(|node| STATES.iter().position(|(_, fits)| fits(status, node))) {
                gauges[index].inc();
            }
        }
        registry.register("nodes", "The set's nodes, each in one state", nodes);
    }

    fn register_counts(&self, registry: &mut Registry) {
        let fallbacks = Family::<Labels<2>, Counter>::default();
        for (name, tally) in &self.tallies {
            for ((_, outcome), count) in OUTCOMES.into_iter().zip(tally.fallbacks) {
                fallbacks.get_or_create(&[("set", name.clone()), ("outcome", outcome.into())]).inc_by(count);
            }
        }
        registry.register("fallbacks", "Revisions that failed on a node, by what the node then did", fallbacks);
        registry.register("rollout_duration_seconds", "Rollouts that reached every node", self.rollouts.clone());
    }
}

impl Tally {
    fn count(&mut self, new: &StaticPodSetStatus) {
        let old = self.set.status();
        let end = new.condition(NODE_INSTALLER_PROGRESSING).filter(|end| end.reason == "AllNodesAtLatestRevision");
        if let Some((start, end)) = rollout_start(old).zip(end) {
            self.rollouts.observe(end.last_transition_time.since(start).as_secs_f64());
        }
        for node in new.members().map(|node| &node.installation) {
            let Some(index) = OUTCOMES.iter().position(|(outcome, _)| node.last_failed_reason == Some(*outcome)) else {
                continue;
            };
            let is_known = old.members().any(|before| before.installation.last_failed_token == node.last_failed_token);
            self.fallbacks[index] += u64::from(!is_known);
        }
    }
}

fn rollout_start(status: &StaticPodSetStatus) -> Option<Moment> {
    let progressing = status.condition(NODE_INSTALLER_PROGRESSING).filter(|condition| condition.is_true());
    progressing.map(|condition| condition.last_transition_time)
}

fn seconds(span: Duration) -> i64 {
    span.as_secs().try_into().unwrap_or(i64::MAX)
}
