//! What a Node's Lease proves about its kubelet, read after read.
//!
//! One renewal proves little. A kubelet renews as it starts, while the API still shows its pods from before the
//! reboot as Ready, and it renews on time while a probe has yet to find a pod dead. It must keep running for long
//! enough to put that right.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::DynamicObject;

use crate::api::{Moment, NodeName};
use crate::engine::{Collection, Filter, Found, Plan, Query, Reconciler, View, parse};

const LEASES: Collection<Renewal> = Collection::namespaced("coordination.k8s.io/v1", "Lease");
pub(super) const LEASE_POLL: Duration = Duration::from_secs(1);
/// Up to this many Leases are read one by one. A list holds every Node's.
const FEW_LEASES: usize = 8;
/// Just under the usual 10 s between renewals, so that the second one will do.
const SETTLING: Duration = Duration::from_secs(9);
/// The usual time between renewals, and half again.
const LEASE_LIFE: Duration = Duration::from_secs(15);

/// A Lease as it was read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Renewal {
    /// By the node's clock, so it can be compared only with other renewals.
    pub time: Moment,
    /// `leaseDurationSeconds`. A kubelet renews four times in each.
    pub duration: Duration,
}

impl Renewal {
    /// By when the next one is overdue.
    fn life(self) -> Duration {
        LEASE_LIFE.max(self.duration / 8 * 3)
    }
}

impl View for Renewal {
    fn from_object(object: DynamicObject) -> Option<Self> {
        let spec = parse::<Lease>(object)?.spec?;
        let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
        Some(Self { time: spec.renew_time?.0.into(), duration: Duration::from_secs(seconds) })
    }
}

/// What has been read of the Leases of nodes that may be dead.
#[derive(Default)]
pub(crate) struct Leases(BTreeMap<NodeName, Renewals>);

impl Leases {
    /// Has a plan read these nodes' Leases into the `Leases` that `place` finds in its memory.
    pub fn read<R: Reconciler>(plan: &mut Plan<R>, nodes: Vec<NodeName>, place: fn(&mut R::Memory) -> &mut Self) {
        plan.look("read the Nodes' Leases", Self::queries(&nodes), move |memory, (found, sent)| {
            place(memory).note(&nodes, &found, sent)
        });
    }

    /// Whether one of these has not been read within `pace`. If all have, the plan is run again when that changes.
    pub fn are_due(&self, plan: &mut Plan<impl Reconciler>, nodes: &[NodeName], pace: Duration) -> bool {
        !nodes.is_empty() && self.oldest_read(nodes).is_none_or(|read| plan.is_due(read + pace))
    }

    fn queries(nodes: &[NodeName]) -> Vec<Query> {
        let all = || LEASES.query("kube-node-lease");
        if nodes.len() > FEW_LEASES {
            return vec![all()];
        }
        nodes.iter().map(|node| all().only(Filter::Get(node.to_string()))).collect()
    }

    /// `sent` is when the reads were sent.
    fn note(&mut self, nodes: &[NodeName], found: &Found, sent: Moment) {
        for node in nodes {
            let renewal = found.get(node.as_str()).copied();
            self.0.entry(node.clone()).or_insert_with(|| Renewals::new(renewal, sent)).note(renewal, sent);
        }
    }

    /// `None` if one of them has never been read.
    pub fn oldest_read(&self, nodes: &[NodeName]) -> Option<Moment> {
        nodes.iter().map(|node| self.of(node).map(|lease| lease.read)).min().flatten()
    }

    pub fn of(&self, node: &NodeName) -> Option<&Renewals> {
        self.0.get(node)
    }
}

#[derive(Clone, Copy, Debug)]
struct Sighting {
    renewal: Renewal,
    /// Our last read without it. The node was alive at some later time.
    after: Moment,
}

#[derive(Clone, Debug)]
pub(crate) struct Renewals {
    renewed: Option<Moment>,
    pub read: Moment,
    /// The latest renewals, with no gap between them, and no more than it takes to span [`SETTLING`].
    run: VecDeque<Sighting>,
}

impl Renewals {
    /// The first read is no evidence: it may show a renewal of any age.
    pub fn new(renewal: Option<Renewal>, now: Moment) -> Self {
        Self { renewed: renewal.map(|renewal| renewal.time), read: now, run: VecDeque::new() }
    }

    /// `now` is when the request was sent.
    pub fn note(&mut self, renewal: Option<Renewal>, now: Moment) {
        if let Some(renewal) = renewal.filter(|renewal| Some(renewal.time) != self.renewed) {
            if !self
                .renewed
                .is_some_and(|earlier| renewal.time > earlier && renewal.time.since(earlier) <= renewal.life())
            {
                self.run.clear();
            }
            self.run.push_back(Sighting { renewal, after: self.read });
            while self.run.get(1).is_some_and(|next| renewal.time.since(next.renewal.time) >= SETTLING) {
                self.run.pop_front();
            }
        }
        (self.renewed, self.read) = (renewal.map(|renewal| renewal.time), now);
    }

    /// Whether the kubelet has run for a while after `start`, and was still running lately.
    pub fn is_steady(&self, start: Moment, now: Moment) -> bool {
        self.run.front().zip(self.run.back()).is_some_and(|(first, last)| {
            first.after >= start
                && last.renewal.time.since(first.renewal.time) >= SETTLING
                && now.since(last.after) < last.renewal.life()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a Lease that is read every second, and renewed at `renewals`, is steady since `start`.
    fn steady(renewals: &[i64], duration: u64, start: i64) -> Vec<i64> {
        let at = |second: i64| Moment(second * 1000);
        let read = |now: i64| {
            let second = renewals.iter().rfind(|second| **second <= now)?;
            // The node's clock is an hour out.
            Some(Renewal { time: at(second + 3600), duration: Duration::from_secs(duration) })
        };
        let mut lease = Renewals::new(read(0), at(0));
        let is_steady = |&now: &i64| {
            lease.note(read(now), at(now));
            lease.is_steady(at(start), at(now))
        };
        (1..300).filter(is_steady).collect()
    }

    #[test]
    fn only_an_unbroken_run_of_renewals_after_the_silence_counts() {
        let cases = [
            ("dead", &[-5][..], 40, 0, None),
            ("no Lease", &[], 40, 0, None),
            ("running", &[-5, 5, 15, 25], 40, 0, Some(15)),
            ("a later silence", &[-5, 5, 15, 25], 40, 6, Some(25)),
            ("rebooted", &[-5, 30, 40], 40, 0, Some(40)),
            ("rebooted after one renewal", &[-5, 5, 25, 35], 40, 0, Some(35)),
            ("a kubelet that restarts and gives up", &[-5, 30, 32, 34], 40, 0, None),
            ("a short Lease", &[0, 2, 4, 6, 8, 10, 12, 14], 8, 0, Some(12)),
            ("a long Lease", &[-5, 25, 55], 120, 0, Some(55)),
        ];
        for (title, renewals, duration, start, expected) in cases {
            assert_eq!(steady(renewals, duration, start).first().copied(), expected, "{title}");
        }
    }

    #[test]
    fn a_run_lasts_until_a_renewal_is_overdue() {
        assert_eq!(steady(&[-5, 5, 15, 25], 40, 0), (15..39).collect::<Vec<_>>());
        assert_eq!(steady(&[-5, 55, 115], 240, 0), (115..204).collect::<Vec<_>>());
    }
}
