//! The API server: objects, resource versions, a log for each watch, and evictions.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{Moment, NodeName, StaticPodSet, StaticPodSetSpec, StaticPodSetStatus, Uid};
use static_pod_operator::common::disruption::BudgetView;
use static_pod_operator::common::{NodeView, ObjectView};
use static_pod_operator::engine::{Request, View};
use static_pod_operator::kinds::static_pod_set::PodView;
use static_pod_operator::kinds::static_pod_set::job::JobView;
use static_pod_operator::revision::{Input, InputKind, InputRef};

use crate::apply::{AppliedStatus, Refusal};

pub type Data = BTreeMap<String, Vec<u8>>;

/// What the operator creates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pod,
    Secret,
    PodDisruptionBudget,
    Job,
}

impl Kind {
    pub fn of(request: &Request) -> Option<Self> {
        match &*request.watch.kind {
            "Pod" => Some(Self::Pod),
            "Secret" => Some(Self::Secret),
            "PodDisruptionBudget" => Some(Self::PodDisruptionBudget),
            "Job" => Some(Self::Job),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Change<V> {
    pub version: u64,
    pub name: String,
    pub object: Option<Arc<V>>,
}

#[derive(Clone)]
pub struct Table<V> {
    pub objects: BTreeMap<String, Arc<V>>,
    pub log: Vec<Change<V>>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), log: Vec::new() }
    }
}

impl<V: Clone + PartialEq> Table<V> {
    pub fn get(&self, name: &str) -> Option<&V> {
        self.objects.get(name).map(AsRef::as_ref)
    }

    pub fn all(&self) -> impl Iterator<Item = &V> {
        self.objects.values().map(AsRef::as_ref)
    }

    /// Each table counts its own versions, since nothing may compare those of two kinds.
    pub fn version(&self) -> u64 {
        self.log.len() as u64
    }

    pub fn put(&mut self, name: &str, object: V) {
        let object = Arc::new(object);
        self.objects.insert(name.into(), object.clone());
        self.log.push(Change { version: self.version() + 1, name: name.into(), object: Some(object) });
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut V)) {
        let Some(mut object) = self.get(name).cloned() else { return };
        edit(&mut object);
        if self.get(name) != Some(&object) {
            self.put(name, object);
        }
    }

    pub fn remove(&mut self, name: &str) {
        if self.objects.remove(name).is_some() {
            self.log.push(Change { version: self.version() + 1, name: name.into(), object: None });
        }
    }
}

#[derive(Clone, Default)]
pub struct Api {
    pub sets: Table<StaticPodSet>,
    pub nodes: Table<NodeView>,
    pub pods: Table<PodView>,
    pub config_maps: Table<ObjectView>,
    pub secrets: Table<ObjectView>,
    pub budgets: Table<BudgetView>,
    pub jobs: Table<JobView>,
    pub leases: BTreeMap<NodeName, Moment>,
    /// What the kubelet needs of each pod that the operator has made, and the controller of each Job.
    pub pod_specs: BTreeMap<Uid, Value>,
    statuses: BTreeMap<String, AppliedStatus>,
    data: BTreeMap<InputRef, Data>,
    uids: u64,
}

impl Api {
    pub fn new_uid(&mut self) -> Uid {
        self.uids += 1;
        format!("uid-{}", self.uids).into()
    }

    fn put_set(&mut self, mut set: StaticPodSet) {
        set.metadata.resource_version = Some((self.sets.version() + 1).to_string());
        let name = set.name().to_owned();
        self.sets.put(&name, set);
    }

    pub fn create_set(&mut self, name: &str, spec: StaticPodSetSpec) {
        let mut set = StaticPodSet::new(name, spec);
        (set.metadata.uid, set.metadata.generation) = (Some(self.new_uid().to_string()), Some(1));
        self.statuses.insert(name.into(), AppliedStatus::default());
        self.put_set(set);
    }

    pub fn edit_spec(&mut self, name: &str, edit: impl FnOnce(&mut StaticPodSetSpec)) {
        let Some(mut set) = self.sets.get(name).cloned() else { return };
        edit(&mut set.spec);
        if self.sets.get(name) != Some(&set) {
            set.metadata.generation = set.metadata.generation.map(|generation| generation + 1);
            self.put_set(set);
        }
    }

    /// Returns the set's resource version.
    pub fn apply_status(&mut self, name: &str, manager: &'static str, object: &Value) -> Result<u64, Refusal> {
        let set = self.sets.get(name).ok_or(Refusal::Conflict)?;
        let version = set.metadata.resource_version.as_deref().unwrap();
        let status = self.statuses.get_mut(name).unwrap();
        // As on the real server, a request without a version has no precondition.
        let is_current = ["", version].contains(&object["metadata"]["resourceVersion"].as_str().unwrap());
        if !status.apply(manager, &object["status"], is_current)? {
            return Ok(version.parse().unwrap());
        }
        let status = Some(StaticPodSetStatus::deserialize(&status.merged).unwrap());
        self.put_set(StaticPodSet { metadata: set.metadata.clone(), spec: set.spec.clone(), status });
        Ok(self.sets.version())
    }

    pub fn inputs(&mut self, kind: InputKind) -> &mut Table<ObjectView> {
        match kind {
            InputKind::ConfigMap => &mut self.config_maps,
            InputKind::Secret => &mut self.secrets,
        }
    }

    pub fn write_input(&mut self, kind: InputKind, name: &str, mut view: ObjectView, data: Data) {
        let known = self.inputs(kind).get(name).map(|known| known.uid.clone());
        view.uid = known.unwrap_or_else(|| self.new_uid());
        view.resource_version = (self.inputs(kind).version() + 1).to_string();
        self.inputs(kind).put(name, view);
        self.data.insert(InputRef { kind, name: name.into() }, data);
    }

    pub fn read(&self, object: &InputRef) -> Option<Input> {
        let table = if object.kind == InputKind::Secret { &self.secrets } else { &self.config_maps };
        let resource_version = table.get(&object.name)?.resource_version.clone();
        Some(Input { resource_version, data: self.data[object].clone() })
    }

    pub fn uid_of(&self, kind: Kind, name: &str) -> Option<&Uid> {
        match kind {
            Kind::Pod => self.pods.get(name).map(|pod| &pod.uid),
            Kind::Secret => self.secrets.get(name).map(|secret| &secret.uid),
            Kind::PodDisruptionBudget => self.budgets.get(name).map(|budget| &budget.uid),
            Kind::Job => self.jobs.get(name).map(|job| &job.uid),
        }
    }

    /// Returns the new object's resource version, or `None` if the name is taken.
    pub fn create(&mut self, kind: Kind, name: &str, object: &Value, now: Moment) -> Option<u64> {
        if self.uid_of(kind, name).is_some() {
            return None;
        }
        let metadata = ObjectMeta::deserialize(&object["metadata"]).unwrap();
        let uid = self.new_uid();
        Some(match kind {
            Kind::Pod => {
                let mut pod = Pod { metadata, ..Pod::default() };
                pod.spec.get_or_insert_default().node_name = object["spec"]["nodeName"].as_str().map(Into::into);
                self.pod_specs.insert(uid.clone(), object.clone());
                self.pods.put(name, PodView { uid, created: now.whole_seconds(), ..PodView::of(&pod).unwrap() });
                self.pods.version()
            }
            Kind::Secret => {
                let data = BTreeMap::<String, ByteString>::deserialize(&object["data"]).unwrap();
                let data = data.into_iter().map(|(key, bytes)| (key, bytes.0)).collect();
                self.write_input(InputKind::Secret, name, (&metadata).into(), data);
                self.secrets.version()
            }
            Kind::PodDisruptionBudget => self.put_budget(name, object, uid),
            Kind::Job => {
                let view = JobView::from_object(serde_json::from_value(object.clone()).unwrap()).unwrap();
                self.pod_specs.insert(uid.clone(), object["spec"]["template"].clone());
                self.jobs.put(name, JobView { uid, created: now.whole_seconds(), ..view });
                self.jobs.version()
            }
        })
    }

    /// Returns the new resource version, or `None` on a conflict.
    pub fn replace_budget(&mut self, name: &str, object: &Value) -> Option<u64> {
        let found =
            self.budgets.get(name).filter(|found| object["metadata"]["resourceVersion"] == found.resource_version)?;
        Some(self.put_budget(name, object, found.uid.clone()))
    }

    fn put_budget(&mut self, name: &str, object: &Value, uid: Uid) -> u64 {
        let view = BudgetView::from(&PodDisruptionBudget::deserialize(object).unwrap());
        self.budgets.put(name, BudgetView { uid, resource_version: (self.budgets.version() + 1).to_string(), ..view });
        self.budgets.version()
    }

    /// A pod that is at work lingers until its kubelet has stopped it.
    pub fn delete(&mut self, kind: Kind, name: &str) {
        match kind {
            Kind::Pod
                if self
                    .pods
                    .get(name)
                    .is_some_and(|pod| !matches!(pod.role, Role::Guard | Role::Audit) && pod.ending.is_none()) =>
            {
                self.pods.edit(name, |pod| pod.terminating = true)
            }
            Kind::Pod => self.pods.remove(name),
            Kind::Secret => self.secrets.remove(name),
            Kind::PodDisruptionBudget => self.budgets.remove(name),
            Kind::Job => self.jobs.remove(name),
        }
    }

    pub fn budget_floor(&self, set: &str) -> Option<usize> {
        let budget = self.budgets.all().find(|budget| budget.owner.as_ref().is_some_and(|owner| owner.set == set))?;
        budget.spec["minAvailable"].as_u64()?.try_into().ok()
    }

    pub fn guards<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a PodView> {
        self.pods.all().filter(move |pod| pod.role == Role::Guard && pod.owner.set == set)
    }

    fn disruptions_allowed(&self, set: &str) -> Option<usize> {
        Some(self.guards(set).filter(|pod| pod.ready).count().saturating_sub(self.budget_floor(set)?))
    }

    /// Under `IfHealthyBudget`, an unready pod may go if the others meet a floor above zero.
    fn may_evict(&self, pod: &PodView) -> bool {
        let Some(floor) = self.budget_floor(&pod.owner.set).filter(|_| pod.ending.is_none()) else { return true };
        let ready = self.guards(&pod.owner.set).filter(|pod| pod.ready).count();
        ready > floor || (!pod.ready && ready == floor && floor > 0)
    }

    /// The disruption controller.
    pub fn publish_budgets(&mut self) {
        for (name, budget) in self.budgets.objects.clone() {
            let allowed = self.disruptions_allowed(&budget.owner.as_ref().unwrap().set).unwrap().try_into().unwrap();
            if budget.disruptions_allowed != allowed {
                let resource_version = (self.budgets.version() + 1).to_string();
                self.budgets.edit(&name, |budget| {
                    (budget.disruptions_allowed, budget.resource_version) = (allowed, resource_version)
                });
            }
        }
    }

    /// Returns the refusal, if any.
    pub fn evict(&mut self, name: &str, uid: &Uid) -> Option<String> {
        let pod = self.pods.get(name)?;
        if pod.uid != *uid {
            return Some("Precondition failed: UID in precondition".into());
        }
        if !self.may_evict(pod) {
            return Some("Cannot evict pod as it would violate the pod's disruption budget.".into());
        }
        self.pods.remove(name);
        None
    }
}
