//! What direct reads must bear out before a set's plans act, since the cache may be behind.

use std::collections::BTreeSet;

use super::budget::{MOST_FULLY_CHECKED, SAMPLE, is_guarded};
use super::group::must_heed;
use super::job::{JOBS, JobView};
use super::member::{Member, counts};
use super::{PODS, PodView, SetSnapshot};
use crate::api::labels::{self, Role};
use crate::api::{Finding, MOST_NODES, NodeName, StaticPodSet, Uid};
use crate::common::{NODES, NodeView, ObjectView, SETS};
use crate::engine::{Check, Filter, Found, Query};
use crate::text;

/// The API server would refuse a selector that is not valid, or read it otherwise.
fn selected_nodes(set: &StaticPodSet) -> Query {
    let selector = &set.spec.node_selector;
    NODES.all().only(selector.validate().map_or(Filter::All, |()| Filter::Labels(selector.query())))
}

/// That the selector matches the Nodes with the UIDs `added`, and not those `retired`. For any to be added, it must
/// match no more than a set can have.
pub(super) fn selection(seen: &SetSnapshot, added: Vec<Uid>, retired: Vec<Uid>) -> Check {
    let claim = "the Nodes to add match spec.nodeSelector, and those to remove do not";
    Check::new("list the selected Nodes", claim, [selected_nodes(&seen.set).metadata::<ObjectView>()], move |found| {
        let uids: BTreeSet<&Uid> = found.all::<ObjectView>().map(|node| &node.uid).collect();
        (added.is_empty() || uids.len() <= MOST_NODES)
            && added.iter().all(|uid| uids.contains(uid))
            && !retired.iter().any(|uid| uids.contains(uid))
    })
}

/// A pod that has lost the set's marks is gone from its snapshots for good, and from its budget.
pub(super) fn pod_gone(seen: &SetSnapshot, name: &str) -> Check {
    let set = seen.set.clone();
    let query = PODS.query(set.operand_namespace()).only(Filter::Get(name.into()));
    Check::new(format!("read Pod {name}"), format!("Pod {name} is gone"), [query], move |found| {
        !found.all::<PodView>().any(|pod| pod.owner.is(&*set))
    })
}

pub(super) fn job_gone(seen: &SetSnapshot, name: &str) -> Check {
    let query = JOBS.query(seen.set.operand_namespace()).only(Filter::Get(name.into()));
    Check::new(format!("read Job {name}"), format!("Job {name} is gone"), [query], |found| {
        found.all::<JobView>().next().is_none()
    })
}

fn one_node(name: &NodeName) -> Query {
    NODES.all().only(Filter::Name(name.to_string()))
}

/// That no drain of the Node has begun.
pub(super) fn uncordoned(node: &NodeView) -> Check {
    let name = node.name.clone();
    Check::new(format!("read Node {name}"), format!("{name} is not cordoned"), [one_node(&name)], move |found| {
        found.get::<NodeView>(name.as_str()).is_some_and(|node| !node.cordoned)
    })
}

/// That neither the Node nor its guard has recovered, or begun to.
pub(super) fn still_down(seen: &SetSnapshot, node: &NodeView, guard: &PodView) -> Check {
    let state = |node: &NodeView, guard: &PodView| {
        (node.ready, node.cordoned, node.boot_id.clone(), guard.ready, guard.pending, guard.readiness_changed)
    };
    let (name, pod, cached) = (node.name.clone(), guard.name.clone(), state(node, guard));
    let queries = [one_node(&name), PODS.query(seen.set.operand_namespace()).only(Filter::Get(pod.clone()))];
    Check::new(format!("read Node {name} and its guard"), format!("{name} is still down"), queries, move |found| {
        found.get(name.as_str()).zip(found.get(&pod)).is_some_and(|(node, guard)| state(node, guard) == cached)
    })
}

/// That no set which a node with this finding must heed has a claimed node.
pub(super) fn group_idle(seen: &SetSnapshot, finding: Option<Finding>) -> Check {
    let group = seen.set.spec.rollout.group.as_ref().map_or("the control plane".into(), |name| format!("group {name}"));
    let (set, claim) = (seen.set.clone(), format!("{group} is idle"));
    Check::new(format!("check that {claim}"), claim, [SETS.all()], move |found| {
        !found.all::<StaticPodSet>().any(|other| must_heed(&set, other, finding) && other.status().has_claim())
    })
}

/// That at least `needed` of these members are still available.
pub(super) fn peers_up(seen: &SetSnapshot, peers: &[&Member], needed: usize) -> Check {
    let identity = |member: &&Member| {
        let (node, pod) = (member.node?, member.availability().ok()?);
        Some((node.name.clone(), node.uid.clone(), pod.name.clone()))
    };
    let peers: Vec<(NodeName, Uid, String)> = peers.iter().filter_map(identity).collect();
    let claim = format!("{needed} of {} are up", text::list(peers.iter().map(|(node, ..)| node), ", ", usize::MAX));
    let queries = peer_queries(&seen.set, &peers);
    Check::new(format!("check that {needed} peers are up"), claim, queries, move |found: &Found| {
        let stands = |(name, uid, pod): &&(NodeName, Uid, String)| {
            let node = found.get::<NodeView>(name.as_str()).filter(|node| node.uid == *uid);
            node.zip(found.get(pod)).is_some_and(|(node, pod)| counts(node, pod))
        };
        peers.iter().filter(stands).count() >= needed
    })
}

fn peer_queries(set: &StaticPodSet, peers: &[(NodeName, Uid, String)]) -> Vec<Query> {
    let pods = || PODS.query(set.operand_namespace());
    if set.status().members().count() > MOST_FULLY_CHECKED + 1 && peers.len() <= SAMPLE {
        let each = peers.iter().flat_map(|(node, _, pod)| {
            [pods().only(Filter::Get(pod.clone())), NODES.all().only(Filter::Name(node.to_string()))]
        });
        return each.collect();
    }
    let with =
        |role: Role| Filter::Labels(format!("{}={},{}={}", labels::SET, set.name(), labels::ROLE, role.as_str()));
    let filter = match () {
        () if is_guarded(set) => with(Role::Guard),
        // The mirror pod of an adopted manifest has no label to select it by.
        () if set.status().members().any(|entry| entry.installation.adopted) => Filter::All,
        () => with(Role::Operand),
    };
    // A node that has left is a member again while its changes are taken back.
    let nodes = if set.status().selection.former_members.is_empty() { selected_nodes(set) } else { NODES.all() };
    vec![pods().only(filter), nodes]
}
