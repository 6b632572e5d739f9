//! Checking files with no cluster: against the CRD, with the operator's own checks, and as pods.

mod command;
mod inputs;
mod objects;
mod pod;
mod rules;
mod schema;

use serde::Serialize;

pub(super) use self::command::{Options, run};
use self::inputs::{make_optional, stand_in};
use super::bundle::{Bundle, parse_subject};
use crate::api::{RevisionedDeployment, StaticPodSet, crd};
use crate::manifest::yaml::{Source, Unreadable};
use crate::manifest::{Facts, Invalid, Reference};
use crate::revision::{Content, Recipe, assemble, assemble_live};

const GROUP: &str = "staticpod.dev";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The API server or the operator would refuse it.
    Error,
    Note,
}

#[derive(Default, Serialize)]
pub struct Verdict {
    /// Each object that was checked, as `Kind/name`.
    pub checked: Vec<String>,
    pub findings: Vec<Finding>,
}

impl Verdict {
    pub fn add(&mut self, level: Level, Unreadable { file, line, problem }: Unreadable) {
        let finding = Finding { level, file, line, message: problem };
        if !self.findings.contains(&finding) {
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
pub fn lint(bundle: &Bundle, unknown_pod_field: Level) -> Result<Verdict, serde_json::Error> {
    let definitions = [crd::definition()?, crd::deployment_definition()?, crate::api::ControlPlaneSet::definition()?];
    let mut verdict = Verdict::default();
    for source in &bundle.documents {
        let (kind, version) = (&source.value["kind"], source.value["apiVersion"].as_str().unwrap_or_default());
        let Some(definition) = definitions.iter().find(|definition| definition["spec"]["names"]["kind"] == *kind)
        else {
            if version.split('/').next() == Some(GROUP) {
                verdict.add(
                    Level::Error,
                    source.fault("kind", &format!("{GROUP} has no kind {kind}; check its spelling")),
                );
            }
            for Invalid { field, problem } in objects::check(&source.value) {
                verdict.add(Level::Error, source.fault(&field, &problem));
            }
            continue;
        };
        let name = source.value["metadata"]["name"].as_str().unwrap_or_default();
        let object = format!("{}/{name}", kind.as_str().unwrap_or_default());
        if verdict.checked.contains(&object) {
            verdict.add(Level::Error, source.fault("metadata.name", &format!("{object} is defined twice; keep one")));
        }
        verdict.checked.push(object);
        let faults = schema::check(&source.value, definition);
        for Invalid { field, problem } in &faults {
            verdict.add(Level::Error, source.fault(field, problem));
        }
        let check = match kind.as_str() {
            Some("StaticPodSet") => check_set,
            Some("RevisionedDeployment") => check_deployment,
            _ => continue,
        };
        if faults.is_empty()
            && let Err(fault) = check(bundle, source, unknown_pod_field, &mut verdict)
        {
            verdict.add(Level::Error, fault);
        }
    }
    Ok(verdict)
}

fn check_deployment(bundle: &Bundle, source: &Source, unknown: Level, verdict: &mut Verdict) -> Result<(), Unreadable> {
    let blame = |invalid: Invalid| source.fault(&invalid.field, &invalid.problem);
    let mut object: RevisionedDeployment = parse_subject(source)?;
    for fault in rules::common(&object, &source.value["spec"]) {
        verdict.add(Level::Error, blame(fault));
    }
    let inputs = bundle.inputs_of((&object).into())?;
    let (observed, elsewhere) = stand_in(bundle, source, (&object).into(), verdict)?;
    make_optional(&mut object.spec.template, &elsewhere);
    let content = assemble(Recipe::from(&object).with(&observed), &|input| inputs.get(input)).map_err(blame)?;
    for (level, fault) in pod::check(&content.render_replica().map_err(blame)?.pod, unknown) {
        verdict.add(level, source.fault(&format!("spec.template.{}", fault.field), &fault.problem));
    }
    Ok(())
}

fn check_set(bundle: &Bundle, source: &Source, unknown: Level, verdict: &mut Verdict) -> Result<(), Unreadable> {
    let blame = |invalid: Invalid| source.fault(&invalid.field, &invalid.problem);
    let mut set: StaticPodSet = parse_subject(source)?;
    for fault in rules::check(&set, &source.value["spec"]) {
        verdict.add(Level::Error, blame(fault));
    }
    let inputs = bundle.inputs_of((&set).into())?;
    let (observed, elsewhere) = stand_in(bundle, source, (&set).into(), verdict)?;
    let patches = set.spec.overrides.iter_mut().map(|rule| &mut rule.patch);
    patches.chain([&mut set.spec.template]).for_each(|template| make_optional(template, &elsewhere));

    let recipe = Recipe::from(&set).with(&observed);
    let content = assemble(recipe, &|input| inputs.get(input)).map_err(blame)?;
    assemble_live(recipe, &|input| inputs.get(input)).map_err(blame)?;
    // The template first, so that an override is blamed only for what it adds.
    let (mut checked, mut known) = (Vec::new(), Vec::new());
    for variant in [None].into_iter().chain((0..set.spec.overrides.len()).map(Some)) {
        let rendered = content.render(&stand_ins(&content, variant), &set.spec.paths).map_err(blame)?;
        checked.push((variant, pod::check(&rendered.pod, unknown)));
    }
    for (variant, faults) in &checked {
        for (level, fault) in faults {
            if known.contains(&fault) {
                continue;
            }
            let Invalid { field, problem } = fault;
            let found = match variant {
                None => source.fault(&format!("spec.template.{field}"), problem),
                Some(index) => {
                    source.fault(&format!("spec.overrides[{index}]"), &format!("in its pod, {field}: {problem}"))
                }
            };
            // Where every node has an override, the template alone need not be a whole pod.
            let may_be_patched = variant.is_none()
                && pod::is_gap(fault)
                && checked.iter().any(|(_, left)| left.iter().all(|(_, other)| other != fault));
            verdict.add(if may_be_patched { Level::Note } else { *level }, found);
            known.push(fault);
        }
    }
    Ok(())
}

/// The answers of a made-up node, to which one override applies or none. Real variables replace the made-up ones.
fn stand_ins(content: &Content, variant: Option<usize>) -> Facts {
    let answer = |reference: Reference| {
        let value = if reference == Reference::Ip { "192.0.2.1" } else { "node" };
        (reference, value.to_owned())
    };
    let mut facts: Facts = content.document.references().into_iter().map(answer).collect();
    if let Some(index) = variant {
        facts.add_override(index);
    }
    facts
}
