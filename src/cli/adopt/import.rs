//! Checking one manifest, and taking its template out.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::api::crd::{LONGEST_NAME, is_valid_name};
use crate::manifest::template_of;
use crate::manifest::yaml::{Unreadable, YamlDocument};
use crate::revision::normalize;

pub struct Imported {
    pub name: String,
    /// `metadata` and `spec`, as the file has them.
    pub template: Value,
    /// What the reader should know, though it stops nothing.
    pub notes: Vec<String>,
}

pub fn import(source: &YamlDocument) -> Result<Imported, Unreadable> {
    let file = &source.value;
    for (field, wanted) in [("kind", "Pod"), ("apiVersion", "v1")] {
        if file[field] != wanted {
            return Err(source.fault(field, &format!("must be {wanted}, as in a static pod's manifest")));
        }
    }
    let typed: Pod = serde_path_to_error::deserialize(file).map_err(|error| source.misread(&error))?;
    let name = typed.metadata.name.clone().unwrap_or_default();
    if !is_valid_name(&name) {
        return Err(source.fault(
            "metadata.name",
            &format!(
                "a set takes its pod's name, which must be 1 to {LONGEST_NAME} lower-case letters, digits and dashes"
            ),
        ));
    }
    let template = template_of(file);
    normalize(&name, &template)
        .map_err(|invalid| source.fault(invalid.field.trim_start_matches("spec.template."), &invalid.problem))?;

    let mut notes = Vec::new();
    let mut inspect = |field: &str, value: &Value, known: &Value| {
        if known.is_null() {
            notes.push(source.fault(field, "not a field of Kubernetes 1.34; it is kept, and a server that does not know it will refuse the set").to_string());
        } else if let Some(text) = value.as_str().filter(|text| text.contains("${")) {
            notes.push(
                source
                    .fault(field, &format!("{text:?} is kept as it is; fill it in if it is a placeholder"))
                    .to_string(),
            );
        }
        match value.as_str().filter(|port| field.rsplit('.').next() == Some("port") && !is_port_name(port)) {
            Some(port) => {
                Err(source.fault(field, &format!("{port:?} is neither a number nor a port's name; fill it in")))
            }
            None => Ok(()),
        }
    };
    walk("spec", &template["spec"], &json!(typed)["spec"], &mut inspect)?;
    Ok(Imported { name, template, notes })
}

fn is_port_name(text: &str) -> bool {
    text.len() <= 15
        && text.bytes().any(|byte| byte.is_ascii_lowercase())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

type Inspect<'a> = dyn FnMut(&str, &Value, &Value) -> Result<(), Unreadable> + 'a;

/// Visits each field beside what survived of it in our types.
fn walk(field: &str, value: &Value, known: &Value, inspect: &mut Inspect) -> Result<(), Unreadable> {
    match value {
        Value::Object(fields) if known.is_object() => {
            fields.iter().try_for_each(|(key, value)| walk(&format!("{field}.{key}"), value, &known[key], inspect))
        }
        Value::Array(items) if known.is_array() => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| walk(&format!("{field}[{index}]"), item, &known[index], inspect)),
        _ => inspect(field, value, known),
    }
}
