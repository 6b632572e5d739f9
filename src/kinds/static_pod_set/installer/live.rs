//! Getting the live volumes onto every node. No pod stops, so this needs no claim and ignores pauses and halts.

use std::time::Duration;

use super::{Member, Plan};
use crate::api::ManagementState;
use crate::cache::Snapshot;
use crate::protocol::{Outcome, Report, SyncOrder, Task};
use crate::reconcilers::Kind;
use crate::reconcilers::objects::{sync_pod, task_pod};
use crate::text;

const RETRY: Duration = Duration::from_secs(10);

/// Whether a pod that starts on the node now would miss its live volumes.
pub(super) fn is_missing(seen: &Snapshot, member: &Member) -> bool {
    let live = seen.set.status().publication.live.as_ref();
    !seen.set.spec.live_volumes.is_empty() && live.is_none_or(|live| member.now.live_serial != Some(live.serial))
}

pub(super) fn sync(seen: &Snapshot, members: &mut [Member], plan: &mut Plan) {
    let live = seen.set.status().publication.live.as_ref();
    let Some(live) = live.filter(|_| seen.set.spec.management_state == ManagementState::Managed) else { return };
    for member in members {
        let (Some(node), Some(name)) = (member.node, sync_pod(&seen.set, member.entry)) else { continue };
        let Some(pod) = seen.pods.get(&name) else {
            if node.ready {
                let order = SyncOrder { serial: live.serial, hash: live.hash.clone() };
                plan.create(Kind::Pod, task_pod(seen, &name, node, Task::Sync(order)));
            }
            continue;
        };
        member.live_trouble.clone_from(&pod.trouble);
        if node.ready && !pod.terminating && plan.never_starts(pod) {
            member.live_trouble = Some("the kubelet did not start a pod".into());
            plan.delete(Kind::Pod, &pod.name, &pod.uid);
        }
        let Some(ending) = &pod.ending else { continue };
        member.live_trouble = match Report::decode(&ending.message).map(|report| report.outcome) {
            Ok(Outcome::Concluded) => {
                member.now.live_serial = Some(live.serial);
                continue;
            }
            Ok(Outcome::Error(error)) => Some(error),
            _ => Some(text::clip(&ending.message, 300)),
        };
        if !pod.terminating && plan.is_due(pod.created + RETRY) {
            plan.delete(Kind::Pod, &pod.name, &pod.uid);
        }
    }
}
