//! Whether the set can do without a member. Swaps and the deletion gate ask alike.

use std::cmp::Reverse;

use super::member::{Member, Unavailable};
use super::{SetSnapshot, checks};
use crate::api::{ManagementState, NodeName, StaticPodSet};
use crate::common::disruption::BudgetView;
use crate::engine::Check;
use crate::text;

/// Checking every peer for every swap would make a rollout's cost grow with the square of the set's size.
pub(super) const MOST_FULLY_CHECKED: usize = 64;
/// How many are checked of more than that. Each costs two requests.
pub(super) const SAMPLE: usize = 16;

/// A lone node has no peer to protect, and a guard would only block its drain. With a floor above one,
/// being alone means that the others have been lost.
pub fn is_guarded(set: &StaticPodSet) -> bool {
    set.spec.guard.enabled
        && set.management_state() != ManagementState::Removed
        && (set.status().members().count() > 1 || set.min_available() > 1)
}

/// The set's PodDisruptionBudget, unless another object has its name.
pub(super) fn disruption_budget(seen: &SetSnapshot) -> Option<&BudgetView> {
    seen.budget.as_deref().filter(|budget| budget.owner.as_ref().is_some_and(|owner| owner.is(&*seen.set)))
}

/// Why the set cannot do without a member.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Shortfall {
    #[error(
        "minAvailable is {needed} and there are only {members} members; add a node, or lower it if no quorum needs that many"
    )]
    Members { needed: usize, members: usize },
    #[error(
        "etcd has {voters} members and needs {needed} on the set's {members} nodes; add a node, or if a member is gone for good, run `etcdctl member remove`"
    )]
    Voters { voters: usize, needed: usize, members: usize },
    #[error("{needed} must stay available, and {}", list(unavailable))]
    Peers { needed: usize, unavailable: Vec<(NodeName, Unavailable)> },
}

fn list(unavailable: &[(NodeName, Unavailable)]) -> String {
    text::list(unavailable.iter().map(|(node, why)| format!("{node} {why}")), ", and ", 3)
}

/// Members that count as available, and how many of them must be so.
pub(super) struct Peers<'m, 'a> {
    pub available: Vec<&'m Member<'a>>,
    pub needed: usize,
}

impl<'m, 'a> Peers<'m, 'a> {
    /// The members other than `node`, if `needed` of them are available.
    pub fn without(node: &NodeName, members: &'m [Member<'a>], needed: usize) -> Result<Self, Shortfall> {
        let others = || members.iter().filter(|other| other.name() != node);
        let available: Vec<&Member> = others().filter(|other| other.is_available()).collect();
        if available.len() >= needed {
            return Ok(Self { available, needed });
        }
        if members.len() <= needed {
            let etcd = members.first().and_then(|member| member.seen.set.etcd()).filter(|etcd| etcd.floor() == needed);
            let members = members.len();
            return Err(match etcd {
                Some(etcd) => Shortfall::Voters { voters: etcd.voters, needed, members },
                None => Shortfall::Members { needed, members },
            });
        }
        let unavailable = others().filter_map(|other| Some((other.name().clone(), other.availability().err()?)));
        Err(Shortfall::Peers { needed, unavailable: unavailable.collect() })
    }

    /// Those to check again. Of too many, it takes the last to be updated, which a bad revision breaks first, and
    /// needs the same share of them, rounded up.
    pub fn sample(mut self) -> Self {
        if self.available.len() > MOST_FULLY_CHECKED {
            self.needed = self.needed.saturating_mul(SAMPLE).div_ceil(self.available.len());
            self.available.sort_by_key(|peer| Reverse(peer.installation.settled_time));
            self.available.truncate(SAMPLE);
        }
        self
    }

    /// What a direct read must confirm, since the cache may be behind.
    pub fn check(self, seen: &SetSnapshot) -> Check {
        let Self { available, needed } = self.sample();
        checks::peers_up(seen, &available, needed)
    }
}
