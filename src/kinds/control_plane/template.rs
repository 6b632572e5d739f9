//! The template in each failure domain, as the API server would store it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ControlPlaneSnapshot, Plan};
use crate::api::{ContentHash, ControlPlaneSet, FailureDomain, MachineTemplate, Moment, Subject, labels};
use crate::common::machines::{MachineView, request};
use crate::engine::{Answer, Verb};

/// What refused the Machine, such as a missing namespace, may be put right without our being told.
const RETRY: Duration = Duration::from_secs(15);

/// Room for a few templates in each of the most failure domains that a set may have.
const MOST_TRIALS: usize = 64;

/// What the API server has said of the Machines that were asked for.
#[derive(Default)]
pub struct Trials {
    /// By a hash of the Machine: its `providerSpec` as the server would store it.
    dry_runs: BTreeMap<ContentHash, Answer>,
    /// The name and the error of the last create that failed.
    pub(super) failed_create: Option<(String, String)>,
}

impl Trials {
    fn note(&mut self, key: ContentHash, Answer { outcome, at }: Answer) {
        if self.dry_runs.len() >= MOST_TRIALS {
            self.dry_runs.clear();
        }
        let outcome = outcome.map(|machine| machine["spec"]["providerSpec"].clone());
        self.dry_runs.insert(key, Answer { outcome, at });
    }
}

pub(super) struct Variant<'a> {
    domain: Option<&'a FailureDomain>,
    template: MachineTemplate,
    /// Of the `providerSpec` as it was written.
    hash: ContentHash,
    /// `None` if the server has not said.
    defaulted: Option<Value>,
}

pub(super) struct Variants<'a> {
    all: Vec<Variant<'a>>,
    /// Why no Machine can be made.
    pub invalid: Vec<String>,
}

impl<'a> Variants<'a> {
    /// `None` while a dry run has yet to be answered.
    pub fn defaulted(seen: &'a ControlPlaneSnapshot, memory: &Trials, plan: &mut Plan) -> Option<Self> {
        let set = &seen.set;
        let mut domains: Vec<Option<&FailureDomain>> = set.spec.failure_domains.iter().map(Some).collect();
        domains.extend(domains.is_empty().then_some(None));
        let (mut variants, mut is_pending) = (Self { all: Vec::new(), invalid: Vec::new() }, false);
        for domain in domains {
            let place = domain.map(|domain| format!(" in failure domain {}", domain.name)).unwrap_or_default();
            let mut refuse = |why: &str| variants.invalid.push(format!("spec.template{place}: {why}"));
            let mut variant = match Variant::render(set, domain) {
                Ok(variant) => variant,
                Err(why) => {
                    refuse(&why);
                    continue;
                }
            };
            let object = variant.machine(set, &format!("{}-dry-run-0", set.name()), Moment::default());
            let key = ContentHash::of(object.to_string().as_bytes());
            let trial = memory.dry_runs.get(&key);
            if trial.is_none_or(|trial| trial.outcome.is_err() && plan.is_due(trial.at + RETRY)) {
                plan.ask(request(set.operand_namespace(), "", Verb::DryRun(object)), move |memory, answer| {
                    memory.note(key.clone(), answer)
                });
            }
            match (trial.map(|trial| &trial.outcome), plan.obstacle) {
                (Some(Ok(defaulted)), _) => variant.defaulted = Some(defaulted.clone()),
                (Some(Err(refusal)), _) => refuse(&format!("the API server refuses this Machine: {refusal}")),
                (None, Some(obstacle)) => refuse(&obstacle.message),
                (None, None) => is_pending = true,
            }
            variants.all.push(variant);
        }
        (!is_pending).then_some(variants)
    }

    pub fn get(&self, domain: Option<&str>) -> Option<&Variant<'a>> {
        self.all.iter().find(|variant| variant.domain_name() == domain)
    }

    /// By its label, or for an adopted Machine by what it is like.
    pub fn domain_of(&self, machine: &MachineView) -> Option<&'a str> {
        let label = machine.labels.get(labels::FAILURE_DOMAIN).map(String::as_str);
        let template = machine.as_template();
        let likeness = |variant: &Variant<'a>| {
            let domain = variant.domain?;
            let mut patched = template.clone();
            json_patch::merge(&mut patched, &domain.patch);
            let signs = [label == Some(&domain.name), variant.describes(machine), patched == template];
            // Of two patches that change nothing, the longer says more.
            signs.contains(&true).then(|| (signs, domain.patch.to_string().len(), domain.name.as_str()))
        };
        self.all.iter().filter_map(likeness).max().map(|(.., name)| name)
    }

    /// Never, as long as nobody knows what the Machine should be like.
    pub fn is_outdated(&self, machine: &MachineView, domain: Option<&str>) -> bool {
        let known = self.get(domain).filter(|_| self.invalid.is_empty());
        known.is_some_and(|variant| !variant.describes(machine) || self.domain_of(machine) != domain)
    }
}

/// The template with a failure domain's patch, or why no Machine may be made from it.
pub(crate) fn template_in(set: &ControlPlaneSet, domain: Option<&FailureDomain>) -> Result<MachineTemplate, String> {
    let mut patched = json!(set.spec.template);
    if let Some(FailureDomain { patch, .. }) = domain {
        let stray = |object: &Value, known: [&str; 2]| {
            object.as_object()?.keys().find(|key| !known.contains(&key.as_str())).cloned()
        };
        if let Some(key) = stray(patch, ["metadata", "spec"]).or(stray(&patch["metadata"], ["labels", "annotations"])) {
            return Err(format!("the patch sets {key}; it may set spec, metadata.labels and metadata.annotations"));
        }
        json_patch::merge(&mut patched, patch);
    }
    let template = MachineTemplate::deserialize(&patched).map_err(|error| format!("{error}; correct the patch"))?;
    let metadata = &template.metadata;
    if !set.spec.selector.matches(&metadata.labels) {
        return Err("the labels do not match spec.selector, so the set would not find its own Machines".into());
    }
    let mut keys = metadata.labels.keys().chain(metadata.annotations.keys());
    if let Some(key) = keys.find(|key| key.starts_with(labels::PREFIX)) {
        return Err(format!("{key} is the operator's to set; remove it"));
    }
    if !template.spec["providerID"].is_null() {
        return Err("spec.providerID names one host; remove it".into());
    }
    Ok(template)
}

impl<'a> Variant<'a> {
    fn render(set: &ControlPlaneSet, domain: Option<&'a FailureDomain>) -> Result<Self, String> {
        let template = template_in(set, domain)?;
        let hash = ContentHash::of(template.spec["providerSpec"].to_string().as_bytes());
        Ok(Self { domain, template, hash, defaulted: None })
    }

    fn domain_name(&self) -> Option<&'a str> {
        self.domain.map(|domain| domain.name.as_str())
    }

    /// One that we made from this `providerSpec` counts whatever the server made of it. Otherwise a default that
    /// differs from Machine to Machine would have the control plane replaced without end.
    fn describes(&self, machine: &MachineView) -> bool {
        machine.annotations.get(labels::HASH).is_some_and(|hash| hash == self.hash.as_str())
            || self.defaulted.as_ref() == Some(&machine.spec["providerSpec"])
    }

    pub fn machine(&self, set: &ControlPlaneSet, name: &str, now: Moment) -> Value {
        let mut metadata = json!(self.template.metadata);
        metadata["name"] = json!(name);
        metadata["finalizers"] = json!([format!("{}{}", labels::FINALIZER_PREFIX, set.name())]);
        metadata["labels"][labels::CONTROL_PLANE_SET] = json!(set.name());
        if let Some(domain) = self.domain_name() {
            metadata["labels"][labels::FAILURE_DOMAIN] = json!(domain);
        }
        metadata["annotations"][labels::HASH] = json!(self.hash);
        metadata["annotations"][labels::REQUESTED] = json!(now);
        let spec = &self.template.spec;
        json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine", "metadata": metadata, "spec": spec})
    }
}
