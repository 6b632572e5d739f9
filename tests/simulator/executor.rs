//! Effects as requests to the modelled API. It follows the controller's executor, answer for answer.

use std::time::Duration;

use static_pod_operator::api::{Moment, StaticPodSet, Uid};
use static_pod_operator::cache::World;
use static_pod_operator::reconcilers::{Effect, Fact, Memory, Renewal};

use crate::api::Api;
use crate::apply::Refusal;
use crate::watches::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executed {
    Done,
    Answered,
    Stale,
    Failed,
}

/// What a write leaves for a watch to show.
#[derive(Clone)]
pub enum Mark {
    Version(Watch, u64),
    Present(Watch, String),
    Gone(Watch, String, Uid),
}

impl Mark {
    pub fn is_in(&self, world: &World) -> bool {
        match self {
            Self::Version(watch, version) => watch.position(world) >= Some(*version),
            Self::Present(watch, name) => watch.find(world, name).0,
            Self::Gone(watch, name, uid) => watch.find(world, name).1.as_ref() != Some(uid),
        }
    }
}

#[derive(Clone, Default)]
pub struct Executor {
    pub memory: Memory,
    pub marks: Vec<Mark>,
    /// Creates that the cache has yet to show.
    unseen: Vec<(String, Mark)>,
}

impl Executor {
    pub fn execute(
        &mut self,
        api: &mut Api,
        world: &World,
        set: &StaticPodSet,
        effect: &Effect,
        now: Moment,
    ) -> Executed {
        match effect {
            Effect::Confirm(fact) if holds(api, set, fact) => Executed::Done,
            Effect::Confirm(_) => Executed::Stale,
            Effect::ApplyStatus(apply) => match api.apply_status(set.name(), apply) {
                Ok(version) => self.leave(Mark::Version(Watch::Sets, version), Executed::Done),
                Err(Refusal::Conflict) => {
                    let planned: u64 = apply.resource_version.parse().unwrap();
                    self.leave(Mark::Version(Watch::Sets, planned + 1), Executed::Stale)
                }
                Err(Refusal::Invalid(rule)) => panic!("invariants 2, 3: {} broke the rule: {rule}", apply.manager),
            },
            Effect::Create { kind, name, object } => {
                let watch = Watch::of(*kind);
                self.unseen.retain(|(_, mark)| !mark.is_in(world));
                if watch.find(world, name).0 {
                    return Executed::Done;
                }
                if let Some((_, mark)) = self.unseen.iter().find(|(unseen, _)| unseen == name) {
                    return self.leave(mark.clone(), Executed::Done);
                }
                let Some(version) = api.create(*kind, name, object, now) else {
                    return self.leave(Mark::Present(watch, name.clone()), Executed::Stale);
                };
                self.unseen.push((name.clone(), Mark::Version(watch, version)));
                self.leave(Mark::Version(watch, version), Executed::Done)
            }
            Effect::Replace { name, object, .. } => match api.replace_budget(name, object) {
                Some(version) => self.leave(Mark::Version(Watch::Budgets, version), Executed::Done),
                None => Executed::Stale,
            },
            Effect::Delete { kind, name, uid } => {
                if api.uid_of(*kind, name) == Some(uid) {
                    api.delete(*kind, name);
                }
                self.leave(Mark::Gone(Watch::of(*kind), name.clone(), uid.clone()), Executed::Done)
            }
            Effect::Nudge { pod, .. } if api.pods.get(pod).is_none() => Executed::Stale,
            Effect::Nudge { pod, at } => {
                api.pods.edit(pod, |pod| pod.nudged = Some(*at));
                self.leave(Mark::Version(Watch::Pods, api.pods.version()), Executed::Done)
            }
            Effect::Evict { pod, uid } => {
                self.memory.note_eviction(pod.clone(), api.evict(pod, uid), now);
                Executed::Answered
            }
            Effect::NoteEdit(id) => {
                self.memory.edit = Some((id.clone(), now));
                Executed::Answered
            }
            Effect::DryRun { key, .. } => {
                self.memory.note_admission(key.clone(), None, now);
                Executed::Answered
            }
            Effect::ReadLeases(nodes) => {
                for node in nodes {
                    let renewal = api.leases.get(node).map(|&time| Renewal { time, duration: Duration::from_secs(40) });
                    self.memory.note_lease(node.clone(), renewal, now);
                }
                Executed::Answered
            }
            Effect::Event(_) => Executed::Done,
            Effect::ApplyClusterOperatorStatus(_) | Effect::Machine(_) => {
                unreachable!("the modelled cluster does not serve that API")
            }
        }
    }

    fn leave(&mut self, mark: Mark, result: Executed) -> Executed {
        self.marks.push(mark);
        result
    }
}

fn holds(api: &Api, set: &StaticPodSet, fact: &Fact) -> bool {
    match fact {
        Fact::Version { object, version } => api.read(object).map(|input| input.resource_version) == *version,
        Fact::Machines(_) => unreachable!("the modelled cluster does not serve that API"),
        Fact::Observes { .. } | Fact::DeploymentAt(_) => unreachable!("the modelled sets observe nothing"),
        Fact::PodGone(name) => api.pods.get(name).is_none(),
        Fact::Selected { present, absent } => {
            let is_selected = |uid: &Uid| {
                api.nodes.all().any(|node| node.uid == *uid && set.spec.node_selector.matches(&node.labels))
            };
            present.iter().all(is_selected) && !absent.iter().any(is_selected)
        }
        Fact::PeersUp { peers, needed } => {
            let selected = |name: &str| api.nodes.get(name).filter(|node| set.spec.node_selector.matches(&node.labels));
            let standing = peers.iter().filter(|w| w.stands(selected(w.node.as_str()), api.pods.get(&w.pod)));
            standing.count() >= *needed
        }
        Fact::GroupIdle(group) => api
            .sets
            .all()
            .filter(|other| other.name() != set.name() && other.spec.rollout.group.as_ref() == Some(group))
            .all(|other| other.status().members().all(|entry| !entry.installation.is_claimed())),
    }
}
