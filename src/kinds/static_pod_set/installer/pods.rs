//! The pods that attempts call for, and the nudges that hurry the kubelet.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::{InstallerMemory, Member, Plan, checks};
use crate::api::{DriftPolicy, FallbackPolicy, Finding, Refusal, Revision, SetbackReason, StaticPodSet, labels};
use crate::common::NodeView;
use crate::common::revisions::Lookup;
use crate::engine::Verb;
use crate::kinds::static_pod_set::blocker::Blocker;
use crate::kinds::static_pod_set::objects::{attempt_pod, health_gate, owned_pod, site, task_pod};
use crate::kinds::static_pod_set::silence::Silences;
use crate::kinds::static_pod_set::state::{Goal, State, Ticket, Work};
use crate::kinds::static_pod_set::{PODS, SetSnapshot};
use crate::kubeadm::Component;
use crate::manifest::Manifest;
use crate::protocol::{
    Commit, HealthGate, Latest, Payload, Permit, Renewal, Stage, Takeover, Target, Task, Trial, pod,
};
use crate::revision::{Content, Document};

/// The kubelet backs off for 10 to 15 s after finding the old pod still there, unless its mirror pod changes.
/// The old mirror stays Ready while the pod is down, so there is no cue for a single nudge.
const NUDGE_PACE: Duration = Duration::from_secs(1);
/// Past a default grace period, a nudge is seldom what the swap is waiting for.
const EAGER_NUDGING: Duration = Duration::from_secs(45);
const LATE_NUDGE_PACE: Duration = Duration::from_secs(4);

pub(super) fn run(seen: &SetSnapshot, memory: &InstallerMemory, members: &mut [Member], plan: &mut Plan) {
    for index in 0..members.len() {
        let member = &members[index];
        let (Some(node), Some(attempt)) = (member.node, &member.installation.attempt) else { continue };
        let Some(name) = attempt_pod(&seen.set, &node.name, attempt) else { continue };
        if member.pod().is_some() {
            nudge(member, plan);
        } else if let Some(pod) = build(memory, members, member, node, &name) {
            plan.create(&PODS, pod);
        } else if let Some(revision) = attempt.revision.filter(|revision| !seen.stored.revisions.contains_key(revision))
        {
            members[index].blocker = Some(Blocker::RevisionSecret(revision));
        }
    }
}

/// `None` until the revision's content is at hand.
fn build(memory: &InstallerMemory, members: &[Member], member: &Member, node: &NodeView, name: &str) -> Option<Pod> {
    let seen = member.seen;
    let task = match member.state() {
        State::Staging { work, .. } => {
            let payload = match work.goal.target() {
                Some(target) => Some(payload(member, node, work, target)?),
                None => None,
            };
            let permit = || Silences::new(seen, &memory.leases, members).permit(members, work);
            Task::Stage(
                Stage { attempt: work.id.clone(), payload, rejection: checks::rejection(member, permit) }.into(),
            )
        }
        State::Pulling { work, .. } => {
            let manifest = manifest(member, seen.content(work.goal.target()?.revision)?);
            let is_always =
                |image: &str| manifest.iter().flat_map(Manifest::images).any(|found| found == (image, true));
            let images: Vec<(&str, bool)> =
                work.images.iter().map(|image| (image.as_str(), is_always(image))).collect();
            let trial = work.trial.as_deref().and_then(Trial::decode);
            // A critical pod would be given the room that a trial only asks about.
            let is_critical = node.is_under_pressure() && trial.as_ref().is_none_or(|trial| !trial.needs_room());
            let pull = pod::for_pull(name, &site(&seen.set, node, &seen.pull_secrets), &images, trial, &seen.image);
            return Some(owned_pod(&seen.set, pull, is_critical));
        }
        State::Committing { work, ticket } => Task::Commit(Commit {
            token: ticket.token.clone(),
            permit: permit(seen, memory, members, work, ticket),
            gate: HealthGate {
                may_fall_back: may_fall_back(member, &work.goal),
                rehearse: rehearses(&seen.set),
                ..health_gate(seen)
            },
            most_pods: node.most_pods,
            renews: member.is_to_renew(),
        }),
        _ => return None,
    };
    Some(task_pod(seen, name, node, task))
}

/// Whether a healthy pod's swap begins with a trial.
pub(super) fn rehearses(set: &StaticPodSet) -> bool {
    let component = Component::named(set.operand_namespace(), set.name());
    set.spec.rollout.stand_in && component.and_then(Component::secure_port).is_some()
}

/// `None` until the revision's content is at hand, unless the node has it.
fn payload(member: &Member, node: &NodeView, work: &Work, target: &Target) -> Option<Payload> {
    let (seen, installation) = (member.seen, &member.installation);
    let is_missing =
        work.setback.as_ref().is_some_and(|it| it.reason == SetbackReason::Refused(Refusal::ContentMissing));
    let local = matches!(work.goal, Goal::Restore(_)) && !is_missing;
    let document = seen.content(target.revision).map(|content| &content.document);
    // Without it the node would get no copy for kubeadm, so it is waited for unless Secrets cannot be read.
    let is_coming = seen.stored.is_unread(target.revision) && member.looks_up();
    if document.is_none() && (!local || is_coming) {
        return None;
    }
    // A first pass is pruned with the revision that it is for.
    let current = installation.current_revision.zip(installation.current_hash.clone()).filter(|_| !installation.primed);
    Some(Payload {
        target: target.clone(),
        facts: document.map(|document| node.facts(document)).unwrap_or_default(),
        takeover: takeover(seen, target.revision),
        may_fall_back: may_fall_back(member, &work.goal),
        pulled: !work.images.is_empty() || work.trial.is_some(),
        most_pods: node.most_pods,
        kubelet_minor: node.kubelet_minor,
        current: current.map(|(revision, hash)| Target { revision, hash }),
        local,
        stable: seen.set.status().progress.stable_revision == Some(target.revision),
        latest: seen.stored.revisions.last_key_value().map(|(&revision, it)| Latest {
            revision,
            made: it.mark.made,
            edit: seen.set.status().publication.last_edit,
        }),
        shared: document.and_then(Document::shared_name),
        eject_to: document
            .filter(|it| !it.volumes.is_empty() || !it.overrides.is_empty())
            .and_then(|it| it.eject_to.clone()),
        etcd: seen.set.spec.etcd,
        outdated: if local { Vec::new() } else { member.outdated_certificates() },
        renewal: (!local && member.is_to_renew()).then(|| renewal(seen)),
        lacks_agreement: !member.dissenters(target.revision).is_empty(),
        peer_keys: member.peer_keys(target.revision),
    })
}

fn renewal(seen: &SetSnapshot) -> Renewal {
    let config = if let Lookup::Found(view) = &seen.kubeadm { view.config.clone().ok() } else { None };
    // The request's time is by someone else's clock.
    Renewal { time: seen.now.max(seen.set.spec.certificates.renewal_requested.unwrap_or_default()), config }
}

/// The pod that `content` gives on the member's node.
pub(super) fn manifest(member: &Member, content: &Content) -> Option<Manifest> {
    let rendered = content.render(&member.node?.facts(&content.document), &member.seen.set.spec.paths).ok()?;
    Some(rendered.pod.into())
}

fn may_fall_back(member: &Member, goal: &Goal) -> bool {
    let (set, installation) = (&member.seen.set, &member.installation);
    let revision = goal.target().map(|target| target.revision);
    let one_way = set.status().publication.one_way_revision.filter(|one_way| Some(*one_way) <= revision);
    // A file that has been taken over has no number, but the node had reached the stable revision before it.
    let reached =
        installation.current_revision.or(set.status().progress.stable_revision.filter(|_| installation.adopted));
    set.spec.fallback.policy == FallbackPolicy::Automatic && reached >= one_way
}

fn takeover(seen: &SetSnapshot, revision: Revision) -> Takeover {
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
fn permit(seen: &SetSnapshot, memory: &InstallerMemory, members: &[Member], work: &Work, ticket: &Ticket) -> Permit {
    match ticket.finding {
        _ if work.goal == Goal::Remove && seen.set.leaves_pods() => Permit::Release,
        _ if work.goal == Goal::Remove => Permit::Removal,
        Finding::Empty => Permit::FirstInstall,
        Finding::Broken => Permit::Broken,
        Finding::Unproven => Permit::Unchanged,
        Finding::Serving => Silences::new(seen, &memory.leases, members).permit(members, work),
    }
}

fn nudge(member: &Member, plan: &mut Plan) {
    let (State::Committing { work, ticket }, Some(mirror)) = (member.state(), member.mirror) else { return };
    let is_replacing = matches!(ticket.finding, Finding::Serving | Finding::Broken);
    // A new pod that is not Ready may be about to be replaced in turn, by the fallback.
    let is_in_the_way = mirror.token.as_ref() != Some(&ticket.token)
        || (!mirror.ready && (mirror.has_exited || mirror.trouble.is_some()));
    if !is_replacing || !is_in_the_way || !member.is_node_ready() {
        return;
    }
    let now = member.seen.now;
    let pace = if now.since(work.since) < EAGER_NUDGING { NUDGE_PACE } else { LATE_NUDGE_PACE };
    if plan.is_due(mirror.nudged.unwrap_or_default().min(now).max(work.since + NUDGE_PACE) + pace) {
        plan.send(plan.request(&PODS, &mirror.name, Verb::Annotate { key: labels::NUDGED, value: now.to_string() }));
    }
}
