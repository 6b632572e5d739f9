//! Checking one manifest, and taking its template out.

use serde_json::Value;

use crate::api::crd::{LONGEST_NAME, is_valid_name};
use crate::manifest::typed::{is_port_name, known_part};
use crate::manifest::yaml::{Unreadable, YamlDocument};
use crate::manifest::{Field, Invalid, surplus, template_of};
use crate::revision::normalize;

pub struct Imported {
    pub name: String,
    /// `metadata` and `spec`, as the file has them, without what a set cannot hold.
    pub template: Value,
    /// What the reader should know, though it stops nothing.
    pub notes: Vec<String>,
}

pub fn import(source: &YamlDocument) -> Result<Imported, Unreadable> {
    import_beside(source, &Value::Null)
}

/// `mirror` shows which fields the cluster knows, though this program does not.
pub(super) fn import_beside(source: &YamlDocument, mirror: &Value) -> Result<Imported, Unreadable> {
    let file = &source.value;
    for (field, wanted) in [("kind", "Pod"), ("apiVersion", "v1")] {
        if file[field] != wanted {
            return Err(source.fault(field, &format!("must be {wanted}, as in a static pod's manifest")));
        }
    }
    let blame = |invalid: Invalid| source.fault(invalid.field.trim_start_matches("spec.template."), &invalid.problem);
    let mut pod = file.clone();
    let refused = surplus::shed(&mut pod);
    known_part(&pod).map_err(blame)?;
    let name = pod["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    if !is_valid_name(&name) {
        return Err(source.fault(
            "metadata.name",
            &format!(
                "a set takes its pod's name, which must be 1 to {LONGEST_NAME} lower-case letters, digits and dashes"
            ),
        ));
    }
    let left_out = |reason: Invalid| Invalid { problem: format!("left out: {}", reason.problem), ..reason };
    let mut notes: Vec<Invalid> = refused.into_iter().map(left_out).collect();
    notes.extend(surplus::shed_unproven(&mut pod, mirror));
    find_placeholders("spec", &Field::root(file).get("spec"), &mut notes).map_err(blame)?;
    let template = template_of(&pod);
    normalize(&name, &template).map_err(blame)?;
    Ok(Imported { name, template, notes: notes.into_iter().map(|note| blame(note).to_string()).collect() })
}

/// Notes each text that a script may have been meant to fill in. The kubelet refuses one in place of a port.
fn find_placeholders(key: &str, field: &Field, notes: &mut Vec<Invalid>) -> Result<(), Invalid> {
    match field.value.as_str() {
        Some(port) if key == "port" && !is_port_name(port) => {
            return Err(field.invalid(format!("{port:?} is neither a number nor a port's name; fill it in")));
        }
        Some(text) if text.contains("${") => {
            notes.push(field.invalid(format!("{text:?} is kept as it is; fill it in if it is a placeholder")));
        }
        _ => {}
    }
    let mut inner = field.fields().chain(field.items().map(|item| ("", item)));
    inner.try_for_each(|(key, inner)| find_placeholders(key, &inner, notes))
}
