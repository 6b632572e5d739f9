//! What applying a file leaves alone.

use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::Outcome;
use super::bundle::Bundle;
use super::cluster::ask;
use super::workload::WorkloadKind;
use crate::api::crd;

/// What `restart` and `rollback` set. It decides the content, and a file seldom has it.
const STEERING: [&str; 3] = ["/spec/forceRedeploymentReason", "/spec/rollout/pinnedRevision", "/spec/pinnedRevision"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Adds to the files' workloads the steering fields that they would still have once applied.
pub(super) async fn keep_steering(client: &Client, bundle: &mut Bundle) -> Outcome {
    for given in bundle.documents.iter_mut().map(|given| &mut given.value) {
        let kind = WorkloadKind::ALL.into_iter().find(|kind| given["kind"] == kind.resource().kind);
        let name = given["metadata"]["name"].as_str().filter(|name| crd::is_valid_name(name));
        let Some((kind, name)) = kind.zip(name) else { continue };
        let Some(stored) = ask(&format!("read {name}"), kind.api(client).get_opt(name)).await? else { continue };
        for field in STEERING {
            if let (None, Some(value)) = (given.pointer(field), stored.data.pointer(field))
                && outlasts_an_apply(&stored, field)
            {
                let keys = field.rsplit('/').filter(|key| !key.is_empty());
                json_patch::merge(given, &keys.fold(value.clone(), |inner, key| json!({key: inner})));
            }
        }
    }
    Ok(())
}

/// An apply takes away only what an earlier one put there, on the client's side or on the server's.
fn outlasts_an_apply(stored: &DynamicObject, field: &str) -> bool {
    let last = stored.annotations().get(LAST_APPLIED).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let edits = stored.managed_fields().iter().filter(|entry| entry.operation.as_deref() == Some("Update"));
    let mut edited = edits.filter_map(|entry| entry.fields_v1.as_ref());
    last.is_none_or(|last| last.pointer(field).is_none())
        && edited.any(|fields| fields.0.pointer(&field.replace('/', "/f:")).is_some())
}
