//! The pods that attempts call for, and the nudges that hurry the kubelet.

use std::time::Duration;

use serde_json::Value;

use super::{Member, Plan, silence};
use crate::api::{Attempt, DriftPolicy, FallbackPolicy, Finding, Phase, Revision};
use crate::cache::{NodeView, Snapshot};
use crate::manifest::Manifest;
use crate::protocol::{Commit, HealthGate, Payload, Permit, Stage, Takeover, Target, Task, pod};
use crate::reconcilers::objects::{attempt_pod, owned, site, task_pod};
use crate::reconcilers::{Effect, Kind, Memory};

/// The kubelet backs off for 10 to 15 s after finding the old pod still there, unless its mirror pod changes.
/// The old mirror stays Ready while the pod is down, so there is no cue for a single nudge.
const NUDGE_PACE: Duration = Duration::from_secs(1);
/// Past a default grace period, a nudge is seldom what the swap is waiting for.
const EAGER_NUDGING: Duration = Duration::from_secs(45);
const LATE_NUDGE_PACE: Duration = Duration::from_secs(4);

pub(super) fn run(seen: &Snapshot, memory: &Memory, members: &mut [Member], plan: &mut Plan) {
    for index in 0..members.len() {
        let member = &members[index];
        let (Some(node), Some(attempt)) = (member.node, &member.now.attempt) else { continue };
        let Some(name) = attempt_pod(&seen.set, &node.name, attempt) else { continue };
        if member.pod().is_some() {
            nudge(seen, member, attempt, plan);
        } else if let Some(pod) = build(seen, memory, members, member, node, attempt, &name) {
            plan.create(Kind::Pod, pod);
        } else if let Some(revision) = attempt.revision.filter(|revision| !seen.stock.revisions.contains_key(revision))
        {
            members[index].wait = Some(format!("waits for the Secret of revision {revision}"));
        }
    }
}

/// `None` until the revision's content is at hand.
fn build(
    seen: &Snapshot,
    memory: &Memory,
    members: &[Member],
    member: &Member,
    node: &NodeView,
    attempt: &Attempt,
    name: &str,
) -> Option<Value> {
    let spec = &seen.set.spec;
    let one_way = seen.set.status().publication.one_way_revision.filter(|one_way| Some(*one_way) <= attempt.revision);
    // A file that has been taken over has no number, but the node had reached the stable revision before it.
    let reached =
        member.now.current_revision.or(seen.set.status().progress.stable_revision.filter(|_| member.now.adopted));
    let may_fall_back = spec.fallback.policy == FallbackPolicy::Automatic && reached >= one_way;
    let content = || seen.content(attempt.revision?);
    let task = match attempt.phase {
        Phase::Committing => Task::Commit(Commit {
            token: attempt.token.clone()?,
            permit: permit(seen, memory, members, attempt),
            gate: HealthGate {
                min_ready_seconds: spec.rollout.min_ready_seconds,
                deadline_seconds: spec.rollout.deadline_seconds,
                may_fall_back,
                may_restart_kubelet: spec.fallback.restart_kubelet,
                image: seen.image.to_string(),
            },
        }),
        Phase::Pulling => {
            let rendered = content()?.render(&node.facts(&content()?.document), &spec.paths).ok();
            let manifest = rendered.map(|rendered| Manifest::from(rendered.pod));
            let is_always =
                |image: &str| manifest.iter().flat_map(Manifest::images).any(|found| found == (image, true));
            let images: Vec<(&str, bool)> =
                attempt.images.iter().map(|image| (image.as_str(), is_always(image))).collect();
            return Some(owned(
                &seen.set,
                serde_json::json!(pod::for_pull(name, &site(&seen.set, node), &images, &seen.image)),
            ));
        }
        _ => {
            let payload = match attempt.revision.zip(attempt.hash.clone()) {
                Some((revision, hash)) => Some(Payload {
                    target: Target { revision, hash },
                    facts: node.facts(&content()?.document),
                    takeover: takeover(seen, revision),
                    may_fall_back,
                    pulled: !attempt.images.is_empty(),
                }),
                None => None,
            };
            Task::Stage(Stage { attempt: attempt.id.clone(), payload })
        }
    };
    Some(task_pod(seen, name, node, task))
}

fn takeover(seen: &Snapshot, revision: Revision) -> Takeover {
    let (spec, status) = (&seen.set.spec, seen.set.status());
    // `mergedManifests` speaks for the template beside it. Any other revision may still have the old image.
    let is_of_this_template = Some(revision) == status.publication.latest_available_revision
        && spec.rollout.pinned_revision.is_none()
        && seen.set.is_assigned()
        && !status.publication.blocked;
    let merged = if is_of_this_template { spec.merged_manifests.clone() } else { Vec::new() };
    Takeover { adoption: spec.adoption, repair: spec.drift == DriftPolicy::Repair, merged }
}

/// Made from the present, so a pod that replaces a lost one does not act on an old count.
fn permit(seen: &Snapshot, memory: &Memory, members: &[Member], attempt: &Attempt) -> Permit {
    match attempt.finding {
        _ if attempt.hash.is_none() => Permit::Removal,
        Some(Finding::Empty) => Permit::FirstInstall,
        Some(Finding::Broken) => Permit::Broken,
        Some(Finding::Unproven) => Permit::Unchanged,
        Some(Finding::Serving) | None => silence::permit(seen, memory, members, attempt),
    }
}

fn nudge(seen: &Snapshot, member: &Member, attempt: &Attempt, plan: &mut Plan) {
    let is_replacing = matches!(attempt.finding, Some(Finding::Serving | Finding::Broken));
    // A new pod that is not Ready may be about to be replaced in turn, by the fallback.
    let mirror =
        member.mirror.filter(|mirror| mirror.token != attempt.token || (!mirror.ready && mirror.trouble.is_some()));
    let Some(mirror) = mirror.filter(|_| attempt.phase == Phase::Committing && is_replacing && member.is_node_ready())
    else {
        return;
    };
    let pace = if seen.now.since(attempt.since) < EAGER_NUDGING { NUDGE_PACE } else { LATE_NUDGE_PACE };
    if plan.is_due(mirror.nudged.unwrap_or_default().min(seen.now).max(attempt.since + NUDGE_PACE) + pace) {
        plan.effect(Effect::Nudge { pod: mirror.name.clone(), at: seen.now });
    }
}
