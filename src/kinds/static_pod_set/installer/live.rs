//! Getting the live volumes onto every node. No pod stops, so this needs no claim and ignores pauses and halts.

use std::time::Duration;

use super::{Member, Plan};
use crate::api::ManagementState;
use crate::kinds::static_pod_set::objects::{fit, sync_pod, task_pod};
use crate::kinds::static_pod_set::{PODS, ending};
use crate::protocol::{SyncOrder, Task};

const RETRY: Duration = Duration::from_secs(10);

pub(super) fn sync(member: &mut Member, plan: &mut Plan) {
    let failure = run(member, plan).map(|failure| fit(&member.seen.set, &failure));
    // The pod that told of the last one is deleted for the retry.
    let earlier = member.installation.sync_failure.take().filter(|_| member.lacks_live_volumes());
    member.installation.sync_failure = failure.or(earlier);
}

/// Returns what is wrong with the node's sync pod.
fn run(member: &mut Member, plan: &mut Plan) -> Option<String> {
    let seen = member.seen;
    let is_managed = seen.set.management_state() == ManagementState::Managed;
    let live = seen.set.status().publication.live.as_ref().filter(|_| is_managed)?;
    let (node, name) = (member.node?, sync_pod(&seen.set, member.entry)?);
    let Some(pod) = seen.pods.get(&name) else {
        if node.ready {
            let order = SyncOrder { serial: live.serial, hash: live.hash.clone() };
            plan.create(&PODS, task_pod(seen, &name, node, Task::Sync(order)));
        }
        return None;
    };
    let (failure, is_spent) = match pod.ending.as_ref().map(ending::failure) {
        Some(None) => {
            member.installation.live_serial = Some(live.serial);
            return None;
        }
        Some(failure) => (failure, !pod.terminating && plan.is_due(pod.created + RETRY)),
        None if node.ready && !pod.terminating && pod.never_starts(plan) => {
            (Some("the kubelet did not start a pod".into()), true)
        }
        None => (pod.trouble.clone(), false),
    };
    if is_spent {
        plan.delete(&PODS, &pod.name, &pod.uid);
    }
    failure
}
