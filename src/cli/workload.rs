//! The kinds that have revisions, behind one face. This is the only place where the commands tell them apart.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::cluster::{ask, is_forbidden};
use super::view::history::{Kept, Ledger};
use super::view::set::{Mirror, Surroundings};
use super::view::status::Overview;
use super::{Outcome, view, wanted};
use crate::api::labels::{self, Role};
use crate::api::{NodeName, NodeStatus, Revision, RevisionedDeployment, StaticPodSet, crd};
use crate::common::ObjectView;
use crate::kinds::deployment::ReplicaView;
use crate::kinds::static_pod_set::PodView;
use crate::kinds::static_pod_set::owner::{has_owner, is_expected, is_unchecked};
use crate::revision::{Content, Input, Recipe};

const FIELD_MANAGER: &str = "static-pod-operator";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkloadKind {
    Set,
    Deployment,
}

pub(super) enum Workload {
    Set(Box<StaticPodSet>),
    Deployment(Box<RevisionedDeployment>),
}

impl WorkloadKind {
    pub const ALL: [Self; 2] = [Self::Set, Self::Deployment];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Set => ApiResource::erase::<StaticPodSet>(&()),
            Self::Deployment => ApiResource::erase::<RevisionedDeployment>(&()),
        }
    }

    fn short_name(self) -> &'static str {
        match self {
            Self::Set => "sps",
            Self::Deployment => "rdeploy",
        }
    }

    fn read(self, object: &DynamicObject) -> Outcome<Workload> {
        let object = serde_json::to_value(object)?;
        Ok(match self {
            Self::Set => Workload::Set(serde_json::from_value(object)?),
            Self::Deployment => Workload::Deployment(serde_json::from_value(object)?),
        })
    }

    pub fn api(self, client: &Client) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &self.resource())
    }

    /// Someone who may read only sets is not stopped by a kind that they did not ask for.
    fn unless_hidden<T>(self, answer: Outcome<Option<T>>) -> Outcome<Option<T>> {
        match answer {
            Err(error) if self != Self::Set && is_forbidden(error.as_ref()) => Ok(None),
            other => other,
        }
    }

    /// As kubectl takes it, and as `kubectl get -o name` prints it.
    fn is_called(self, word: &str) -> bool {
        let (resource, word) = (self.resource(), word.trim_end_matches(".staticpod.dev"));
        [&resource.kind, &resource.plural, self.short_name()].iter().any(|name| name.eq_ignore_ascii_case(word))
    }
}

/// Reads `NAME` or `KIND/NAME`. `None` if there is no such workload.
pub(super) async fn look_up(client: &Client, given: &str) -> Outcome<Option<Workload>> {
    let (word, name) = given.split_once('/').map_or((None, given), |(word, name)| (Some(word), name));
    let kinds: Vec<WorkloadKind> =
        WorkloadKind::ALL.into_iter().filter(|kind| word.is_none_or(|word| kind.is_called(word))).collect();
    if kinds.is_empty() || !crd::is_valid_name(name) {
        return Err(
            format!("{given:?} cannot be the name of a set; write NAME, sps/NAME, rdeploy/NAME or cps/NAME").into()
        );
    }
    let mut found = Vec::new();
    for kind in kinds {
        let object = ask(&format!("read {name}"), unless_missing(kind.api(client).get(name))).await;
        let object = if word.is_none() { kind.unless_hidden(object)? } else { object? };
        found.extend(object.map(|object| kind.read(&object)).transpose()?);
    }
    if found.len() > 1 {
        let choices: Vec<String> = found.iter().map(Workload::address).collect();
        return Err(format!("{name} is ambiguous; write {}", choices.join(" or ")).into());
    }
    Ok(found.pop())
}

pub(super) async fn find(client: &Client, given: &str) -> Outcome<Workload> {
    if super::subject::control_plane_name(given).is_some() {
        return Err(
            format!("{given} is a ControlPlaneSet, which has no revisions; only status and gather take one").into()
        );
    }
    Ok(look_up(client, given).await?.ok_or_else(|| missing(given))?)
}

pub(super) fn missing(given: &str) -> String {
    format!("there is no set {given}; `{} status` lists them", super::program())
}

pub(super) async fn all(client: &Client) -> Outcome<Vec<Workload>> {
    let (mut found, mut is_installed) = (Vec::new(), false);
    for kind in WorkloadKind::ALL {
        let listed = ask("list the sets", unless_missing(kind.api(client).list(&ListParams::default()))).await;
        let listed = kind.unless_hidden(listed)?;
        is_installed |= listed.is_some();
        for object in listed.into_iter().flatten() {
            found.push(kind.read(&object)?);
        }
    }
    if is_installed { Ok(found) } else { Err("this cluster has no StaticPodSet API; install the operator".into()) }
}

/// The object may be missing, or its whole kind.
pub(super) async fn unless_missing<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<Option<T>> {
    match request.await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

impl Workload {
    pub fn kind(&self) -> WorkloadKind {
        match self {
            Self::Set(_) => WorkloadKind::Set,
            Self::Deployment(_) => WorkloadKind::Deployment,
        }
    }

    pub fn recipe(&self) -> Recipe<'_> {
        match self {
            Self::Set(set) => Recipe::from(&**set),
            Self::Deployment(object) => Recipe::from(&**object),
        }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        self.recipe().subject.metadata()
    }

    /// Where its pods and revisions are.
    pub fn namespace(&self) -> &str {
        self.recipe().namespace()
    }

    /// The label whose value, on its objects, is its name.
    pub fn label(&self) -> &'static str {
        self.recipe().subject.subject_kind().label()
    }

    pub fn ledger(&self) -> Ledger {
        let (stable, records) = match self {
            Self::Set(set) => (set.status().progress.stable_revision, &set.status().progress.history),
            Self::Deployment(object) => (object.status().pods.stable_revision, &object.status().pods.history),
        };
        let recipe = self.recipe();
        Ledger {
            latest: recipe.publication.latest_available_revision,
            stable,
            pinned: recipe.pinned_revision,
            one_way: recipe.publication.one_way_revision,
            records: records.clone(),
        }
    }

    /// `None` if the kind cannot be paused.
    pub fn is_paused(&self) -> Option<bool> {
        match self {
            Self::Set(set) => Some(set.spec.rollout.paused),
            Self::Deployment(_) => None,
        }
    }

    /// The change of the spec that pins a revision, or unpins it.
    pub fn pin(&self, revision: Option<Revision>) -> Value {
        match self {
            Self::Set(_) => json!({"rollout": {"pinnedRevision": revision}}),
            Self::Deployment(_) => json!({"pinnedRevision": revision}),
        }
    }

    pub async fn report(&self, client: &Client) -> Outcome<Overview> {
        match self {
            Self::Set(set) => {
                let (has_new_inputs, mirrors) =
                    tokio::join!(wanted::is_unpublished(client, self.recipe()), mirrors(client, set));
                Ok(view::set::report(set, &Surroundings { has_new_inputs: has_new_inputs?, mirrors: mirrors.ok() }))
            }
            Self::Deployment(object) => {
                let pods = Api::<Pod>::namespaced(client.clone(), self.namespace());
                let labelled = ListParams::default().labels(&format!("{}={}", self.label(), self.name()));
                let (has_new_inputs, pods, kept) = tokio::join!(
                    wanted::is_unpublished(client, self.recipe()),
                    ask("list the pods", pods.list(&labelled)),
                    self.revisions(client)
                );
                // Pods from before there were salts keep their hash for as long as their content is the same.
                let hashes = |kept: &Kept| {
                    let pod = kept.content.as_ref().ok()?.render_replica().ok()?;
                    Some([(pod.content.document.unsalted_hash(), kept.number), (pod.hash, kept.number)])
                };
                let around = view::deployment::Surroundings {
                    has_new_inputs: has_new_inputs?,
                    pods: pods.iter().flatten().filter_map(ReplicaView::of).collect(),
                    revisions: kept.iter().flatten().filter_map(hashes).flatten().collect(),
                };
                Ok(view::deployment::report(object, &around))
            }
        }
    }

    pub fn name(&self) -> &str {
        self.recipe().subject.name()
    }

    /// `KIND/NAME`.
    pub fn address(&self) -> String {
        format!("{}/{}", self.kind().short_name(), self.name())
    }

    /// Oldest first. An earlier workload of the same name may have left some, which are not this one's.
    pub async fn revisions(&self, client: &Client) -> Outcome<Vec<Kept>> {
        let labelled = ListParams::default().labels(&format!("{}={},{}", self.label(), self.name(), labels::REVISION));
        let secrets = Api::<Secret>::namespaced(client.clone(), self.namespace());
        let listed = ask(&format!("read the revisions of {}", self.name()), secrets.list(&labelled)).await?;
        let read = |secret: Secret| {
            let mut owners = secret.metadata.owner_references.iter().flatten();
            owners.find(|owner| Some(&owner.uid) == self.metadata().uid.as_ref())?;
            let mark = ObjectView::from(&secret.metadata).revision?;
            let created = secret.metadata.creation_timestamp.as_ref()?.0.into();
            let data = Input::from(secret).data;
            Some(Kept {
                number: mark.number,
                created,
                hash: mark.hash,
                content: Content::decode(|key| data.get(key).cloned()),
            })
        };
        let mut kept: Vec<Kept> = listed.into_iter().filter_map(read).collect();
        kept.sort_by_key(|kept| kept.number);
        Ok(kept)
    }

    /// Merges `spec` in. The UID keeps the edit off another workload that has taken the name meanwhile.
    pub async fn edit(&self, client: &Client, spec: Value) -> Outcome {
        let patch = Patch::Merge(json!({"metadata": {"uid": self.metadata().uid}, "spec": spec}));
        let parameters = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let api = self.kind().api(client);
        ask(&format!("edit {}", self.name()), api.patch(self.name(), &parameters, &patch)).await.map(drop)
    }
}

async fn mirrors(client: &Client, set: &StaticPodSet) -> Outcome<BTreeMap<NodeName, Mirror>> {
    let mut wanted = ListParams::default();
    // A manifest that is adopted, or yet to be, has none of our labels, and nor has one that its owner has just written.
    let may_be_foreign = |entry: &NodeStatus| entry.installation.adopted || entry.installation.current_hash.is_none();
    if !has_owner(set) && !set.status().members().any(may_be_foreign) && set.status().absentees().next().is_none() {
        wanted = wanted.labels(&format!("{}={},{}={}", labels::SET, set.name(), labels::ROLE, Role::Operand.as_str()));
    }
    let pods =
        ask("list the pods", Api::<Pod>::namespaced(client.clone(), set.operand_namespace()).list(&wanted)).await?;
    let ours =
        pods.iter().filter_map(PodView::of).filter(|pod| pod.role == Role::Operand && pod.owner.set == set.name());
    let entries: BTreeMap<_, _> = set.status().members().map(|entry| (&entry.node_name, &entry.installation)).collect();
    let judged = ours.map(|pod| {
        let is_known = match entries.get(&pod.node) {
            Some(installation) if has_owner(set) && installation.checked.is_some() => {
                !is_unchecked(installation, Some(&pod))
            }
            Some(installation) => is_expected(installation, &pod),
            None => false,
        };
        (pod.node, Mirror { ready: pod.ready, is_known })
    });
    Ok(judged.collect())
}
