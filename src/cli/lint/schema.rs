//! An object against its CRD's structural schema, as the API server checks it for `kubectl apply`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::invalid;
use crate::manifest::typed::unknown_fields;
use crate::manifest::{Field, Invalid};
use crate::text;

pub(super) fn check(object: &Value, definition: &Value) -> Vec<Invalid> {
    let (spec, mut faults) = (&definition["spec"], Vec::new());
    let version = &spec["versions"][0];
    let wanted = [&spec["group"], &version["name"]].map(|part| part.as_str().unwrap_or_default()).join("/");
    if object["apiVersion"] != wanted {
        faults.push(invalid("apiVersion", format!("must be {wanted}")));
    }
    match serde_path_to_error::deserialize::<_, Option<ObjectMeta>>(&object["metadata"]) {
        Err(error) => faults.push(invalid(format!("metadata.{}", error.path()), error.inner().to_string())),
        Ok(metadata) if metadata.as_ref().is_none_or(|metadata| metadata.name.is_none()) => {
            faults.push(invalid("metadata.name", "is required"));
        }
        Ok(metadata) => {
            let unknown = unknown_fields(&Field::root(object).get("metadata"), &json!(metadata));
            faults.extend(unknown.into_iter().map(|field| field.invalid(UNKNOWN)));
        }
    }
    let mut rest = object.as_object().cloned().unwrap_or_default();
    rest.retain(|key, _| !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str()));
    walk("", &Value::Object(rest), &version["schema"]["openAPIV3Schema"], &mut faults);
    faults
}

pub(super) const UNKNOWN: &str = "unknown field; check its spelling and indentation";

fn walk(place: &str, value: &Value, schema: &Value, faults: &mut Vec<Invalid>) {
    let field = place.trim_start_matches('.');
    if let Some(problem) = wrong_type(value, schema).or_else(|| out_of_range(value, schema)) {
        return faults.push(invalid(field, problem));
    }
    if let Some(fields) = value.as_object() {
        for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if value[key].is_null() {
                faults.push(invalid(format!("{place}.{key}").trim_start_matches('.'), "is required"));
            }
        }
        for (key, inner) in fields {
            let place = format!("{place}.{key}");
            match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                // The server drops a null.
                Some(_) if inner.is_null() => {}
                Some(schema) => walk(&place, inner, schema, faults),
                None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                None => faults.push(invalid(place.trim_start_matches('.'), UNKNOWN)),
            }
        }
    }
    let items = value.as_array().map_or(&[][..], Vec::as_slice);
    let mut seen = std::collections::BTreeSet::new();
    for (index, item) in items.iter().enumerate() {
        walk(&format!("{place}[{index}]"), item, &schema["items"], faults);
        if schema["x-kubernetes-list-type"] == "set" && !seen.insert(item.to_string()) {
            faults.push(invalid(format!("{field}[{index}]"), format!("{item} is listed twice")));
        }
    }
}

fn wrong_type(value: &Value, schema: &Value) -> Option<String> {
    let (fits, wanted) = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_i64() || value.is_string(), "a whole number or text")
        }
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") if value.is_number() || value.is_boolean() => (false, "text; put it in quotes"),
        Some("string") => (value.is_string(), "text"),
        Some("integer") if value.is_string() => (false, "a whole number, without quotes"),
        Some("integer") => (value.is_i64(), "a whole number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ => return None,
    };
    (!fits).then(|| format!("must be {wanted}"))
}

fn out_of_range(value: &Value, schema: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        return Some(format!("must be one of {}", text::list(choices.iter().filter_map(Value::as_str), ", ", 10)));
    }
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"], ""),
        Value::String(text) => (json!(text.chars().count()).as_f64()?, ["minLength", "maxLength"], " characters"),
        Value::Array(items) => (json!(items.len()).as_f64()?, ["minItems", "maxItems"], " items"),
        _ => return None,
    };
    match (schema[least].as_f64(), schema[most].as_f64()) {
        (Some(least), _) if size < least => Some(format!("must be at least {least}{unit}")),
        (_, Some(most)) if size > most => Some(format!("must be at most {most}{unit}")),
        _ => None,
    }
}
