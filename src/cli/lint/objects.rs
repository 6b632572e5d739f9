//! ConfigMaps and Secrets that the API server would refuse. No message quotes a value.

use serde_json::Value;

use super::invalid;
use super::schema::UNKNOWN;
use crate::api::is_dns_subdomain;
use crate::manifest::Invalid;

pub(super) fn check(object: &Value) -> Vec<Invalid> {
    let (maps, others): ([&str; 2], &[&str]) = match object["kind"].as_str() {
        Some("ConfigMap") => (["data", "binaryData"], &[]),
        // SOPS keeps its own field in an encrypted Secret.
        Some("Secret") => (["data", "stringData"], &["type", "sops"]),
        Some(kind) if object["apiVersion"] == "v1" && is_misspelt(kind) => {
            return vec![invalid("kind", format!("v1 has no kind {kind:?}; check its spelling"))];
        }
        _ => return Vec::new(),
    };
    let keys =
        |value: &Value| value.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect::<Vec<_>>();
    let known = [&["apiVersion", "kind", "metadata", "immutable"], &maps[..], others].concat();
    let unknown = keys(object).into_iter().filter(|key| !known.contains(&key.as_str()));
    let mut faults: Vec<Invalid> = unknown.map(|key| invalid(key, UNKNOWN)).collect();

    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    if name.is_empty() {
        faults.push(invalid("metadata.name", "is required"));
    } else if !is_dns_subdomain(name) {
        faults.push(invalid("metadata.name", "must be lower-case letters, digits, dashes and inner dots"));
    }
    let is_key = |key: &str| {
        !(matches!(key, "" | ".") || key.starts_with("..") || key.len() > 253)
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    for map in maps.into_iter().filter(|map| !keys(&object[map]).iter().all(|key| is_key(key))) {
        faults.push(invalid(map, "a key may have only letters, digits, '-', '_' and '.'; give it a path with items"));
    }
    faults
}

/// Such an object would otherwise pass for one of a kind that is not checked.
fn is_misspelt(kind: &str) -> bool {
    !kind.chars().all(|c| c.is_ascii_alphanumeric())
        || ["ConfigMap", "Secret"].iter().any(|known| known.eq_ignore_ascii_case(kind))
}
