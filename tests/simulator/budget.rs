//! Invariant 6, judged by what the machines really run at the instant that a healthy pod's manifest is replaced.

use std::collections::BTreeMap;

use static_pod_operator::api::{NodeName, StaticPodSet, Uid};
use static_pod_operator::protocol::{Order, Site};

use crate::api::Api;
use crate::kubelet::Kubelet;

/// A Lease cannot show that a peer has died since its last renewal.
const LEASE_BLINDNESS: i64 = 15_000;

/// A task's step on a node.
pub struct Swap<'a> {
    pub order: &'a Order,
    pub node: &'a Kubelet,
    pub peers: &'a [&'a Kubelet],
    /// Whether the manifest's pod was healthy before the step.
    pub was_serving: bool,
}

/// When each peer last failed to answer a node. From then on, only its Lease can speak for it.
type Silences = BTreeMap<NodeName, i64>;

/// The decision to commit on a node. Nothing can call a commit back in time, so it is held to the lowest floor that
/// has been in force since.
#[derive(Clone)]
struct Decision {
    at: i64,
    floor: usize,
    set_uid: Uid,
    silences: Silences,
}

#[derive(Clone, Default)]
pub struct Budget {
    /// By set and node, as are the others.
    decisions: BTreeMap<(String, NodeName), Decision>,
    silences: BTreeMap<(String, NodeName), Silences>,
    last_served: BTreeMap<(String, NodeName), i64>,
    /// Whether the last swap on the node took a healthy pod away.
    has_disrupted: BTreeMap<(String, NodeName), bool>,
    /// The peers that were available at that swap.
    were_up: BTreeMap<(String, NodeName), Vec<NodeName>>,
    /// From when each drained node counts against the budget. If its guard was not Ready, or there was none, nothing
    /// could refuse the drain, and only later decisions can heed it.
    pub drained: BTreeMap<(String, NodeName), i64>,
}

fn floor(set: &StaticPodSet) -> usize {
    let (members, rollout) = (set.status().members().count(), &set.spec.rollout);
    members.saturating_sub(rollout.allowance(members)).max(rollout.min_available.unwrap_or(0))
}

impl Budget {
    pub fn decide(&mut self, set: &StaticPodSet, node: &NodeName, at: i64) {
        let key = (set.name().to_owned(), node.clone());
        let silences = self.silences.get(&key).cloned().unwrap_or_default();
        self.decisions.insert(key, Decision { at, floor: floor(set), set_uid: set.uid(), silences });
    }

    pub fn hear_of_silence(&mut self, site: &Site, peers: &[NodeName], at: i64) {
        let silences = self.silences.entry((site.set.clone(), site.node.clone())).or_default();
        silences.extend(peers.iter().map(|peer| (peer.clone(), at)));
    }

    pub fn follow(&mut self, set: &StaticPodSet) {
        for (_, decision) in self.decisions.iter_mut().filter(|((name, _), _)| name == set.name()) {
            if decision.set_uid == set.uid() {
                decision.floor = decision.floor.min(floor(set));
            }
        }
    }

    /// If the node's pod now stops, that is a person's doing.
    pub fn excuse(&mut self, set: &str, node: &NodeName) {
        self.has_disrupted.remove(&(set.to_owned(), node.clone()));
    }

    pub fn observe(&mut self, node: &Kubelet) {
        for set in node.machine.manifests.keys().filter(|set| node.machine.is_serving(set)) {
            self.last_served.insert((set.clone(), node.machine.name.clone()), node.machine.now);
        }
    }

    /// Whether the budget must refuse a drain during any swap. One with room for both may be counting a dead peer.
    pub fn is_arbitrated(api: &Api, set: &str) -> bool {
        let all_but_one = |found: &StaticPodSet| found.status().members().count().saturating_sub(1);
        api.sets.get(set).is_some_and(|found| api.budget_floor(set) >= Some(floor(found).max(all_but_one(found))))
    }

    pub fn judge(&mut self, swap: &Swap) {
        let (set, name) = (&swap.order.site.set, &swap.node.machine.name);
        let key = |node: &NodeName| (set.clone(), node.clone());
        self.has_disrupted.insert(key(name), swap.was_serving);
        if !swap.was_serving {
            return;
        }
        let decision = &self.decisions[&key(name)];
        let is_up = |node: &NodeName| {
            let peer = swap.peers.iter().map(|peer| &peer.machine).find(|peer| peer.name == *node);
            // It still answers. If it was chosen later and had the floor without either, a peer has died since its check.
            let made_room = || {
                self.decisions[&key(node)].at >= decision.at
                    && self.were_up[&key(node)].iter().filter(|other| *other != name).count() >= decision.floor
            };
            let is_stopping = peer.is_some_and(|peer| !peer.is_in_step(set))
                && self.has_disrupted.get(&key(node)) == Some(&true)
                && !made_room();
            let served = self.last_served[&key(node)];
            let was_up = decision.silences.get(node).is_some_and(|silent| served >= *silent)
                && served >= decision.at - LEASE_BLINDNESS;
            (peer.is_some_and(|peer| peer.is_serving(set)) || was_up)
                && !is_stopping
                && self.drained.get(&key(node)).is_none_or(|since| *since >= decision.at)
        };
        let known = self.last_served.keys().filter(|(of, node)| of == set && node != name);
        let up: Vec<NodeName> = known.map(|(_, node)| node).filter(|node| is_up(node)).cloned().collect();
        assert!(
            up.len() >= decision.floor,
            "invariant 6: {set} was stopped on {name} with only {up:?} available, and {} must be",
            decision.floor
        );
        self.were_up.insert(key(name), up);
    }
}
