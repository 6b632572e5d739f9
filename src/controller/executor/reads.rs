//! The reads that go past the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;

use super::Executor;
use crate::api::labels::Role;
use crate::api::{MOST_NODES, Moment, NodeName, StaticPodSet, Subject, SubjectKind, Uid, labels};
use crate::cache::watch::parse_subject;
use crate::cache::{NodeView, Owner, PodView, read_input, read_source};
use crate::controller::client::{DEADLINE, RequestError, within};
use crate::kinds::static_pod_set::budget::is_guarded;
use crate::reconcilers::{Fact, Memory, Renewal};
use crate::revision::{Held, Input, InputRef, Recipe, inputs_of};

/// Up to this many Leases are read one by one. A list holds every Node's.
const FEW_LEASES: usize = 8;
/// Holds the largest set, so that a swap costs the same number of requests in any.
const PAGE: u32 = 512;

impl Executor<'_> {
    /// Fetches the content that the subject's plans need and the cache lacks.
    pub async fn fetch(&self, kind: SubjectKind, name: &str) -> Result<(), String> {
        let Some(subject) = self.cache.world().subjects_of(kind).get(name) else { return Ok(()) };
        let (namespace, wanted) = (subject.operand_namespace(), self.cache.world().wanted(&*subject));
        for wanted in wanted {
            let read = self
                .read(namespace, &wanted.object)
                .await
                .map_err(|error| format!("cannot read {}: {error}", wanted.object))?;
            // If it is gone, the watch is about to say so.
            if let Some(input) = read {
                let object = wanted.object.clone();
                self.cache.world().remember(namespace, wanted, input);
                self.cache.wake(|other| {
                    other.name() == name
                        || (other.operand_namespace() == namespace
                            && Recipe::of(other).is_some_and(|other| inputs_of(other).contains(&object)))
                });
            }
        }
        Ok(())
    }

    async fn read(&self, namespace: &str, object: &InputRef) -> Result<Option<Input>, RequestError> {
        within(DEADLINE, read_input(self.client.clone(), namespace, object)).await
    }

    pub(super) async fn holds(&self, subject: &dyn Subject, fact: &Fact) -> Result<bool, RequestError> {
        let namespace = subject.operand_namespace();
        let set = || subject.downcast::<StaticPodSet>().ok_or(RequestError::Failed("only a set has members".into()));
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        Ok(match fact {
            Fact::Version { object, version } => {
                self.read(namespace, object).await?.map(|input| input.resource_version) == *version
            }
            Fact::Observes { input, hash } => {
                let Some(source) = input.source() else { return Ok(false) };
                let resource = self.cache.world().sources.get(&source).and_then(|known| known.resource.clone());
                let object = match resource {
                    Some(resource) => within(DEADLINE, read_source(self.client.clone(), &source, &resource)).await?,
                    None => None,
                };
                Held::read(input, object.as_ref()).is_ok_and(|held| held.hash() == *hash)
            }
            Fact::DeploymentAt(generation) => {
                let deployments = Api::<Deployment>::namespaced(self.client.clone(), namespace);
                let found =
                    within(DEADLINE, deployments.get_metadata_opt(subject.name())).await?.map(|found| found.metadata);
                let own = found.filter(|found| Owner::of(found).is_some_and(|owner| owner.is(subject)));
                own.and_then(|own| own.generation) == *generation
            }
            Fact::Selected { present, absent } => {
                let selected = ListParams::default().labels(&set()?.spec.node_selector.query());
                let nodes = within(DEADLINE, Api::<Node>::all(self.client.clone()).list_metadata(&selected)).await?;
                let uids: BTreeSet<Uid> =
                    nodes.iter().filter_map(|node| Some(node.metadata.uid.as_deref()?.into())).collect();
                (present.is_empty() || uids.len() <= MOST_NODES)
                    && present.iter().all(|uid| uids.contains(uid))
                    && !absent.iter().any(|uid| uids.contains(uid))
            }
            Fact::PodGone(name) => {
                // A pod that has lost our labels is gone from the watch for good, and from the budget.
                let pod = within(DEADLINE, pods.get_opt(name)).await?;
                pod.is_none_or(|pod| !pod.labels().contains_key(labels::SET) || PodView::of(&pod).is_none())
            }
            Fact::PeersUp { peers, needed } => {
                let set = set()?;
                // The mirror pod of an adopted manifest has no label to select it by.
                let with = |role: Role| format!("{}={},{}={}", labels::SET, set.name(), labels::ROLE, role.as_str());
                let labelled = match () {
                    () if is_guarded(set) => with(Role::Guard),
                    () if set.status().members().any(|entry| entry.installation.adopted) => String::new(),
                    () => with(Role::Operand),
                };
                let (nodes, selected) = (Api::<Node>::all(self.client.clone()), set.spec.node_selector.query());
                let (pods, nodes) = futures::try_join!(
                    list(&pods, &labelled, |pod| PodView::of(&pod).map(|pod| (pod.name.clone(), pod))),
                    list(&nodes, &selected, |node| Some(NodeView::from(node)).map(|node| (node.name.clone(), node))),
                )?;
                peers.iter().filter(|peer| peer.stands(nodes.get(&peer.node), pods.get(&peer.pod))).count() >= *needed
            }
            Fact::Machines(fact) => self.holds_of_machines(fact).await?,
            Fact::GroupIdle(group) => {
                let sets =
                    Api::<DynamicObject>::all_with(self.client.clone(), &ApiResource::erase::<StaticPodSet>(&()));
                let sets = within(DEADLINE, sets.list(&ListParams::default()))
                    .await?
                    .into_iter()
                    .filter_map(parse_subject::<StaticPodSet>);
                let mut others = sets
                    .filter(|other| other.name() != subject.name() && other.spec.rollout.group.as_ref() == Some(group));
                others.all(|other| other.status().members().all(|entry| !entry.installation.is_claimed()))
            }
        })
    }

    pub(super) async fn read_leases(&self, nodes: &[NodeName], memory: &mut Memory) -> Result<(), RequestError> {
        let sent = Moment::now();
        let api = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let renewal = |lease: Lease| {
            let (name, spec) = (lease.name_any(), lease.spec?);
            let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
            Some((name, Renewal { time: spec.renew_time?.0.into(), duration: Duration::from_secs(seconds) }))
        };
        let renewals: BTreeMap<String, Renewal> = if nodes.len() <= FEW_LEASES {
            let leases = within(DEADLINE, try_join_all(nodes.iter().map(|node| api.get_opt(node.as_str())))).await?;
            leases.into_iter().flatten().filter_map(renewal).collect()
        } else {
            list(&api, "", renewal).await?
        };
        for node in nodes {
            memory.note_lease(node.clone(), renewals.get(node.as_str()).copied(), sent);
        }
        Ok(())
    }
}

/// Holds only one page of whole objects at a time, and keeps what `view` makes of each.
pub(super) async fn list<K: Clone + DeserializeOwned + Debug, N: Ord, V>(
    api: &Api<K>,
    labels: &str,
    view: impl Fn(K) -> Option<(N, V)>,
) -> Result<BTreeMap<N, V>, RequestError> {
    let mut params = ListParams::default().labels(labels).limit(PAGE);
    let mut views = BTreeMap::new();
    loop {
        let page = within(DEADLINE, api.list(&params)).await?;
        views.extend(page.items.into_iter().filter_map(&view));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(views);
        }
    }
}
