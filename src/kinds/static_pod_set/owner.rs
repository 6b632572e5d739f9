//! Sets whose manifests someone else writes too: overlays, and templates of kubeadm's pods.
//!
//! An audit pod notices when the owner has written anew, but a drain evicts it for a while, and kubeadm's runbook
//! drains. So a new mirror pod has the node checked as well.

use std::collections::BTreeMap;
use std::time::Duration;

use super::PodView;
use crate::api::{Installation, Moment, NodeName, NodeStatus, Refusal, SetbackReason, StaticPodSet};
use crate::common::id;
use crate::kubeadm::Component;

/// What a kubelet may take to report again once its API server is back.
const RECONNECTING: Duration = Duration::from_mins(2);
/// kubeadm gives each of its pods five minutes.
const LONGEST_UPGRADE: Duration = Duration::from_mins(20);
/// Starts a `checked` that is for a mirror pod which may have appeared during the check.
const DOUBT: &str = "?";

pub fn has_owner(set: &StaticPodSet) -> bool {
    set.spec.overlay.is_some() || Component::of(set).is_some()
}

/// Whether the mirror pod is that of the content which the node is known to have.
pub fn is_expected(installation: &Installation, mirror: &PodView) -> bool {
    // An adopted manifest's mirror has no hash to go by, and there has been no swap that it could be left from.
    installation.adopted || (mirror.hash.is_some() && mirror.hash == installation.on_disk().desired_hash)
}

/// Whether the node may run a manifest that it has not been asked about.
pub fn is_unchecked(installation: &Installation, mirror: Option<&PodView>) -> bool {
    let Some(checked) = &installation.checked else { return true };
    mirror.is_some_and(|mirror| {
        (installation.adopted || !is_expected(installation, mirror)) && *checked != id(&[mirror.uid.as_str()])
    })
}

/// What `checked` becomes after a step on the node that began at `since`.
pub(super) fn checked(installation: &Installation, mirror: Option<&PodView>, since: Moment) -> String {
    let Some(mirror) = mirror else { return DOUBT.into() };
    let known = id(&[mirror.uid.as_str()]);
    let doubted = format!("{DOUBT}{known}");
    // Its time is in whole seconds, and by the server's clock. A second check settles it whatever that says.
    let was_there = mirror.created + Duration::from_secs(1) <= since || installation.checked.as_ref() == Some(&doubted);
    if was_there { known } else { doubted }
}

pub(super) fn is_with_kubeadm(installation: &Installation) -> bool {
    let setback = installation.attempt.as_ref().and_then(|attempt| attempt.setback.as_ref());
    setback.is_some_and(|setback| setback.reason == SetbackReason::Refused(Refusal::KubeadmAtWork))
}

/// Whether a node's API server goes down with the set's pod there.
pub(super) fn serves_api(set: &StaticPodSet) -> bool {
    matches!(Component::named(set.operand_namespace(), set.name()), Some(Component::ApiServer | Component::Etcd))
}

/// Until when each node may be without its own API server. Its kubelet may talk to no other, and so seem dead.
pub(super) fn api_restarts<'a>(sets: impl Iterator<Item = &'a StaticPodSet>) -> BTreeMap<NodeName, Moment> {
    let end = |set: &StaticPodSet, entry: &NodeStatus| {
        let (installation, deadline) =
            (&entry.installation, Duration::from_secs(set.spec.rollout.deadline_seconds.into()));
        let since = installation.attempt.as_ref().map(|attempt| attempt.since);
        let swap = since.filter(|_| installation.is_swapping()).map(|since| since + 2 * deadline);
        let noticed = entry.guarding.drift.as_ref().filter(|drift| drift.mends).map(|drift| drift.time);
        let upgrade = since.filter(|_| is_with_kubeadm(installation)).or(noticed).map(|since| since + LONGEST_UPGRADE);
        Some(swap.max(upgrade).max(installation.settled_time)? + RECONNECTING)
    };
    let mut ends: BTreeMap<NodeName, Moment> = BTreeMap::new();
    for set in sets.filter(|set| serves_api(set)) {
        for (entry, end) in set.status().members().filter_map(|entry| Some((entry, end(set, entry)?))) {
            ends.entry(entry.node_name.clone()).and_modify(|latest| *latest = end.max(*latest)).or_insert(end);
        }
    }
    ends
}
