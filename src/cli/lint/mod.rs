//! Checking files with no cluster: against the CRD, with the operator's own checks, and as pods.

mod command;
mod controls;
mod inputs;
mod machines;
mod objects;
mod pod;
mod rules;
mod schema;
mod validation;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

pub(super) use self::command::{Options, run};
use self::inputs::{make_mounts_optional, make_optional, stand_in};
use super::bundle::{Bundle, parse_subject};
use crate::api::{ControlPlaneSet, InvalidSelector, RevisionedDeployment, StaticPodSet, crd};
use crate::manifest::yaml::{Unreadable, YamlDocument};
use crate::manifest::{Facts, Invalid, Reference, too_new_for_a_file, traps};
use crate::revision::{Content, Recipe, assemble, assemble_live};

/// The Kubernetes version whose pod fields this program knows.
pub const KNOWN_MINOR: u32 = 34;
const GROUP: &str = "staticpod.dev";
/// In place of what only a node or the cluster knows. A text that has it cannot be judged.
const STAND_IN: &str = "made-up";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Remark {
    pub level: Level,
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
}

impl Remark {
    /// `file:line`.
    pub fn place(&self) -> String {
        format!("{}{}", self.file, self.line.map(|line| format!(":{line}")).unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The API server or the operator would refuse it.
    Error,
    Note,
}

#[derive(Default, Serialize)]
pub struct Review {
    /// Each object that was checked, as `Kind/name`.
    pub checked: Vec<String>,
    pub findings: Vec<Remark>,
    #[serde(skip)]
    seen: HashSet<Remark>,
}

impl Review {
    pub fn add(&mut self, level: Level, Unreadable { file, line, problem }: Unreadable) {
        let finding = Remark { level, file, line, message: problem };
        if self.seen.insert(finding.clone()) {
            self.findings.push(finding);
        }
    }

    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.level == Level::Error).count()
    }
}

fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Invalid {
    Invalid { field: field.into(), problem: problem.into() }
}

/// `unknown_pod_field` is the level of a field that this program's Kubernetes version does not have.
pub fn lint(bundle: &Bundle, unknown_pod_field: Level) -> Result<Review, serde_json::Error> {
    let definitions = [crd::definition()?, crd::deployment_definition()?, ControlPlaneSet::definition()?];
    let (mut review, mut objects) = (Review::default(), BTreeSet::new());
    for document in &bundle.documents {
        let (kind, version) = (&document.value["kind"], document.value["apiVersion"].as_str().unwrap_or_default());
        let Some(definition) = definitions.iter().find(|definition| definition["spec"]["names"]["kind"] == *kind)
        else {
            if version.split('/').next() == Some(GROUP) {
                review.add(
                    Level::Error,
                    document.fault("kind", &format!("{GROUP} has no kind {kind}; check its spelling")),
                );
            }
            for Invalid { field, problem } in objects::check(&document.value) {
                review.add(Level::Error, document.fault(&field, &problem));
            }
            continue;
        };
        let name = document.value["metadata"]["name"].as_str().unwrap_or_default();
        let object = format!("{}/{name}", kind.as_str().unwrap_or_default());
        if !objects.insert(object.clone()) {
            review.add(Level::Error, document.fault("metadata.name", &format!("{object} is defined twice; keep one")));
        }
        review.checked.push(object);
        let faults = schema::check(&document.value, definition);
        for Invalid { field, problem } in &faults {
            review.add(Level::Error, document.fault(field, problem));
        }
        let check = match kind.as_str() {
            Some("StaticPodSet") => check_set,
            Some("RevisionedDeployment") => check_deployment,
            _ => check_control_plane,
        };
        if faults.is_empty()
            && let Err(fault) = check(bundle, document, unknown_pod_field, &mut review)
        {
            review.add(Level::Error, fault);
        }
    }
    Ok(review)
}

fn check_control_plane(_: &Bundle, document: &YamlDocument, _: Level, review: &mut Review) -> Result<(), Unreadable> {
    let set: ControlPlaneSet = parse_subject(document)?;
    set.spec.selector.validate().map_err(|invalid| locate(document, &invalid.under("spec.selector")))?;
    for Invalid { field, problem } in machines::check(&set) {
        review.add(Level::Error, document.fault(&field, &problem));
    }
    Ok(())
}

fn locate(document: &YamlDocument, invalid: &InvalidSelector) -> Unreadable {
    document.fault(&invalid.field, &invalid.problem)
}

fn check_deployment(
    bundle: &Bundle,
    document: &YamlDocument,
    unknown: Level,
    review: &mut Review,
) -> Result<(), Unreadable> {
    let blame = |invalid: Invalid| document.fault(&invalid.field, &invalid.problem);
    let mut object: RevisionedDeployment = parse_subject(document)?;
    for fault in rules::common(&object, &document.value["spec"]) {
        review.add(Level::Error, blame(fault));
    }
    if let Err(invalid) = object.spec.node_selector.validate() {
        review.add(Level::Error, locate(document, &invalid.under("spec.nodeSelector")));
    }
    let inputs = bundle.inputs_of((&object).into())?;
    let (observed, elsewhere) = stand_in(bundle, document, (&object).into(), review)?;
    make_optional(&mut object.spec.template, &elsewhere);
    let content = assemble(Recipe::from(&object).with(&observed), &|input| inputs.get(input)).map_err(blame)?;
    for (level, fault) in pod::check(&content.render_replica().map_err(blame)?.pod, unknown) {
        review.add(level, document.fault(&format!("spec.template.{}", fault.field), &fault.problem));
    }
    Ok(())
}

fn check_set(bundle: &Bundle, document: &YamlDocument, unknown: Level, review: &mut Review) -> Result<(), Unreadable> {
    let blame = |invalid: Invalid| document.fault(&invalid.field, &invalid.problem);
    let mut set: StaticPodSet = parse_subject(document)?;
    for fault in rules::check(&set, &document.value["spec"]) {
        review.add(Level::Error, blame(fault));
    }
    for (level, fault) in controls::check(&set, bundle, unknown) {
        review.add(level, blame(fault));
    }
    if set.spec.template.is_null() == set.spec.overlay.is_none() {
        return Ok(());
    }
    if let Err(invalid) = set.spec.validate_selectors() {
        review.add(Level::Error, locate(document, &invalid));
    }
    let inputs = bundle.inputs_of((&set).into())?;
    let (observed, elsewhere) = stand_in(bundle, document, (&set).into(), review)?;
    let patches = set.spec.overrides.iter_mut().map(|rule| &mut rule.patch);
    patches.chain([&mut set.spec.template]).for_each(|template| make_optional(template, &elsewhere));
    set.spec.overlay.iter_mut().for_each(|overlay| make_mounts_optional(overlay, &elsewhere));
    let place = if set.spec.overlay.is_some() { "spec.overlay.patch" } else { "spec.template" };

    let recipe = Recipe::from(&set).with(&observed);
    let content = assemble(recipe, &|input| inputs.get(input)).map_err(blame)?;
    assemble_live(recipe, &|input| inputs.get(input)).map_err(blame)?;
    // The template first, so that an override is blamed only for what it adds.
    let mut checked = Vec::new();
    for variant in [None].into_iter().chain((0..set.spec.overrides.len()).map(Some)) {
        let rendered = content.render(&stand_ins(&content, variant), &set.spec.paths).map_err(blame)?;
        let mut faults = pod::check(&rendered.pod, unknown);
        if set.spec.overlay.is_some() {
            // An overlay's probes are the owner's, and so may be the ports that they name.
            faults.retain(|(_, fault)| fault.problem != pod::NO_PROBE);
        } else {
            let sure = traps(&rendered.pod).into_iter().filter(|trap| !trap.problem.contains(STAND_IN));
            faults.extend(sure.map(|trap| (Level::Error, trap)));
        }
        faults.extend(too_new_for_a_file(&rendered.pod).into_iter().map(|fault| (Level::Note, fault)));
        checked.push((variant, faults));
    }
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for (_, fault) in checked.iter().flat_map(|(_, faults)| faults) {
        *counts.entry(fault.to_string()).or_default() += 1;
    }
    for (variant, faults) in &checked {
        for (level, fault) in faults {
            // Each is told once, with the first pod that has it.
            let Some(count) = counts.remove(&fault.to_string()) else { continue };
            let Invalid { field, problem } = fault;
            let found = match variant {
                None => document.fault(&format!("{place}.{field}"), problem),
                Some(index) => {
                    document.fault(&format!("spec.overrides[{index}]"), &format!("in its pod, {field}: {problem}"))
                }
            };
            // Where every node has an override, the template alone need not be a whole pod.
            let may_be_patched = variant.is_none() && pod::is_gap(fault) && count < checked.len();
            review.add(if may_be_patched { Level::Note } else { *level }, found);
        }
    }
    Ok(())
}

/// The answers of a made-up node, to which one override applies or none. Real variables replace the made-up ones.
fn stand_ins(content: &Content, variant: Option<usize>) -> Facts {
    let answer = |reference: Reference| {
        let value = if reference == Reference::Ip { "192.0.2.1" } else { STAND_IN };
        (reference, value.to_owned())
    };
    let mut facts: Facts = content.document.references().into_iter().map(answer).collect();
    if let Some(index) = variant {
        facts.add_override(index);
    }
    facts
}
