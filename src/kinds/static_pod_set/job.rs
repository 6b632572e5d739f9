//! The Jobs of `spec.rollout.checks`: how they are made, and what plans read of them.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::api::labels::{self, Role};
use crate::api::{Moment, NodeName, Revision, StaticPodSet, Uid, When};
use crate::common::{NodeView, Owner, owned_by, uid};
use crate::engine::{Collection, View, parse};
use crate::manifest::container::{items, items_mut};
use crate::manifest::{Facts, Invalid, expand};
use crate::revision::{InputKind, InputRef, inputs_of};

pub const JOBS: Collection<JobView> = Collection::namespaced("batch/v1", "Job").with_label(labels::SET);

/// A Job's name must fit in a label, and its pods' names must begin with the whole of it.
const NAME_PART: usize = 18;
const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

#[derive(Clone, Debug, PartialEq)]
pub struct JobView {
    pub name: String,
    pub uid: Uid,
    pub owner: Owner,
    pub created: Moment,
    /// Its own `activeDeadlineSeconds`.
    pub deadline: Option<Duration>,
    /// Once it has ended: why it failed, if it did.
    pub ending: Option<Result<(), String>>,
    pub containers: Vec<String>,
    /// The Secrets that its pod uses.
    pub secrets: BTreeSet<String>,
    /// Whether its pod can read files of a node.
    pub mounts_host: bool,
}

impl View for JobView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        let pod = object.data["spec"]["template"]["spec"].clone();
        let Job { metadata, spec, status } = parse(object)?;
        let holding =
            status.and_then(|status| status.conditions).into_iter().flatten().filter(|it| it.status == "True");
        let mut endings = holding.filter_map(|said| match said.type_.as_str() {
            "Complete" => Some(Ok(())),
            "Failed" => Some(Err(said.reason.unwrap_or_default())),
            _ => None,
        });
        let containers = CONTAINER_LISTS.iter().flat_map(|list| items(&pod[list]));
        let mut secrets = BTreeSet::new();
        find_secrets(&pod, &mut secrets);
        metadata.deletion_timestamp.is_none().then_some(Self {
            name: metadata.name.clone()?,
            uid: uid(&metadata),
            owner: Owner::of(&metadata)?,
            created: metadata.creation_timestamp.map(|time| time.0.into()).unwrap_or_default(),
            deadline: spec.and_then(|spec| spec.active_deadline_seconds?.try_into().ok()).map(Duration::from_secs),
            ending: endings.next(),
            containers: containers.filter_map(|container| container["name"].as_str()).map(String::from).collect(),
            secrets,
            mounts_host: items(&pod["volumes"]).any(|volume| volume["hostPath"].is_object()),
        })
    }

    fn standing_uid(&self) -> Option<&str> {
        Some(self.uid.as_str())
    }
}

fn find_secrets(value: &Value, found: &mut BTreeSet<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        if ["secret", "secretRef", "secretKeyRef"].contains(&key.as_str()) {
            found.extend(inner["secretName"].as_str().or(inner["name"].as_str()).map(String::from));
        }
        find_secrets(inner, found);
    }
    items(value).for_each(|item| find_secrets(item, found));
}

impl JobView {
    /// Those whose values its log must not show. A smoke test may print what the static pod serves.
    pub(super) fn hidden(&self, set: &StaticPodSet) -> BTreeSet<InputRef> {
        let own = self.secrets.iter().map(|name| InputRef { kind: InputKind::Secret, name: name.clone() });
        own.chain(inputs_of(set).into_iter().filter(|input| input.kind == InputKind::Secret)).collect()
    }
}

/// The end of a container's log. Deliberately not `Debug`: nothing has been taken out of it yet.
#[derive(PartialEq)]
pub struct Log(pub String);

impl View for Log {
    fn from_object(object: DynamicObject) -> Option<Self> {
        object.data["log"].as_str().map(|log| Self(log.into()))
    }
}

/// Whether the set has a check, or may still have the Job of one. No other set needs the right to watch Jobs.
pub(super) fn has_jobs(set: &StaticPodSet) -> bool {
    let has_run = |when| set.status().members().any(|entry| entry.installation.check(when).is_some());
    !set.spec.rollout.checks.is_empty() || set.status().progress.jobs_left || When::BOTH.into_iter().any(has_run)
}

pub(super) fn name(set: &StaticPodSet, when: When, node: &NodeName, id: &str) -> String {
    let part = |text: &str| text[..text.floor_char_boundary(NAME_PART)].to_owned();
    format!("{}-{when}-{}-{id}", part(set.name()), part(node.as_str().split('.').next().unwrap_or_default()))
}

/// The Job that a check's template gives for a node. A fault's field reads on from the template's.
pub fn build(
    set: &StaticPodSet,
    template: &Value,
    name: &str,
    node: &NodeView,
    revision: Revision,
) -> Result<Value, Invalid> {
    let answer = |reference| Some((node.answer(&reference)?, reference)).map(|(answer, reference)| (reference, answer));
    let mut facts: Facts = expand::references(template)?.into_iter().filter_map(answer).collect();
    facts.define(&set.spec.vars);
    for rule in set.spec.overrides.iter().filter(|rule| rule.applies_to(&node.name, &node.labels)) {
        facts.define(&rule.vars);
    }
    complete(set, &expand::expand(template, &facts)?, name, &node.name, revision)
}

/// Adds to an expanded template what every check's Job has, and the defaults that it leaves out.
pub fn complete(
    set: &StaticPodSet,
    given: &Value,
    name: &str,
    node: &NodeName,
    revision: Revision,
) -> Result<Value, Invalid> {
    if items(&given["spec"]["template"]["spec"]["containers"]).next().is_none_or(|first| !first.is_object()) {
        return Err(Invalid::new(".spec.template.spec.containers", "a check needs a container"));
    }
    // A cluster may have no nodes but those of its control plane.
    let tolerations = ["control-plane", "master"].map(
        |role| json!({"key": format!("node-role.kubernetes.io/{role}"), "operator": "Exists", "effect": "NoSchedule"}),
    );
    let pod = json!({"restartPolicy": "Never", "tolerations": tolerations});
    let mut job = json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}});
    json_patch::merge(&mut job, given);
    let ours = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": set.operand_namespace(), "labels": {labels::SET: set.name()}},
        "spec": {
            // A Job that went by itself before its outcome was recorded would be run again.
            "ttlSecondsAfterFinished": null,
            "template": {"metadata": {"labels": {labels::SET: set.name(), labels::ROLE: Role::Job.as_str()}}},
        },
    });
    json_patch::merge(&mut job, &ours);
    let told = [("NODE_NAME", node.to_string()), ("REVISION", revision.to_string())];
    for list in CONTAINER_LISTS {
        for container in items_mut(&mut job["spec"]["template"]["spec"], list).filter(|it| it.is_object()) {
            let own: Vec<Value> = items(&container["env"]).cloned().collect();
            let lacking = told.iter().filter(|(name, _)| own.iter().all(|variable| variable["name"] != *name));
            // First, so that the others can refer to them.
            container["env"] =
                lacking.map(|(name, value)| json!({"name": name, "value": value})).chain(own.clone()).collect();
        }
    }
    Ok(owned_by(set, job))
}
