//! A pod against the types of the Kubernetes version that this program was built with.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::yaml::type_problem;
use super::{Field, Invalid};

/// What is left of a pod once it has been through the types, or the first value that does not fit them.
pub(crate) fn known_part(pod: &Value) -> Result<Value, Invalid> {
    let mut pod = pod.clone();
    fill_blanks(&mut pod);
    quote_quantities(&mut pod, false);
    match serde_path_to_error::deserialize::<_, Pod>(pod) {
        Ok(typed) => Ok(json!(typed)),
        Err(error) => Err(Invalid::new(error.path().to_string(), type_problem(error.inner()))),
    }
}

/// The fields under `given` that are not in `known`, which is what is left of it in the types.
pub(crate) fn unknown_fields<'a>(given: &Field<'a>, known: &Value) -> Vec<Field<'a>> {
    match given.value {
        Value::Null => Vec::new(),
        _ if known.is_null() => vec![given.clone()],
        Value::Object(_) => given.fields().flat_map(|(key, field)| unknown_fields(&field, &known[key])).collect(),
        _ => given.items().enumerate().flat_map(|(index, item)| unknown_fields(&item, &known[index])).collect(),
    }
}

/// Go reads a null in a list or a map of strings as the empty string. Anywhere else it is no value.
pub(super) fn fill_blanks(value: &mut Value) {
    const MAPS: [&str; 4] = ["labels", "annotations", "nodeSelector", "matchLabels"];
    const LISTS: [&str; 8] = ["command", "args", "add", "drop", "values", "hostnames", "nameservers", "searches"];
    let fill = |text: &mut Value| {
        if text.is_null() {
            *text = json!("");
        }
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(fill_blanks),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::Object(texts) if MAPS.contains(&key.as_str()) => texts.values_mut().for_each(fill),
                    Value::Array(texts) if LISTS.contains(&key.as_str()) => texts.iter_mut().for_each(fill),
                    other => fill_blanks(other),
                }
            }
        }
        _ => {}
    }
}

/// Kubernetes takes `cpu: 0.5`, and our types do not.
fn quote_quantities(value: &mut Value, is_quantity: bool) {
    const PLACES: [&str; 5] = ["requests", "limits", "overhead", "sizeLimit", "divisor"];
    match value {
        Value::Number(number) if is_quantity => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(|item| quote_quantities(item, false)),
        Value::Object(fields) => {
            for (key, field) in fields {
                quote_quantities(field, is_quantity || PLACES.contains(&key.as_str()));
            }
        }
        _ => {}
    }
}

pub(crate) fn is_port_name(text: &str) -> bool {
    text.len() <= 15
        && text.bytes().any(|byte| byte.is_ascii_lowercase())
        && text
            .split('-')
            .all(|word| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')))
}
