//! Creating a Machine exactly once.
//!
//! - Its name is recorded by a conditional write before it is asked for, and every later request uses that name.
//! - A record whose Machine has not been seen is never dropped, whatever becomes of the spec: its create may yet land.
//! - The Machine is born with a finalizer that stays as long as the record. So if a recorded Machine does not exist,
//!   it never has, and asking again cannot bring back one that somebody deleted.
//! - If it was asked for more than once, record and finalizer stay until the other requests have had time to land.

use std::time::Duration;

use super::{ControlPlaneSnapshot, Plan, Slot, Variants, census};
use crate::api::{Replacement, Subject, digest};
use crate::common::machines;
use crate::engine::Verb;

/// Our deadline for a request and the API server's own, with time to spare.
const LONGEST_FLIGHT: Duration = Duration::from_secs(90);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// Drops the records that have done their job.
pub(super) fn settle(seen: &ControlPlaneSnapshot, plan: &mut Plan) {
    let mut records = std::mem::take(&mut plan.replacements);
    records.retain_mut(|record| {
        if !record.created && seen.fleet.iter().any(|machine| machine.name == record.name) {
            record.created = true;
            plan.event("MachineCreated", &format!("index {}: Machine {} exists", record.index, record.name));
        }
        !record.created || (record.requests > 1 && !plan.is_due(record.last_request_time + LONGEST_FLIGHT))
    });
    plan.replacements = records;
}

/// Asks for the slot's new Machine, unless it was asked for a moment ago.
pub(super) fn request(seen: &ControlPlaneSnapshot, variants: &Variants, slot: &Slot, plan: &mut Plan) {
    let Some(variant) = variants.get(slot.domain) else { return };
    let (name, requests) = match &slot.record {
        Some(record) if !plan.is_due(record.last_request_time + backoff(record.requests)) => return,
        Some(record) => (record.name.clone(), record.requests.saturating_add(1)),
        None => (fresh_name(seen, slot.index), 1),
    };
    if requests == 1 {
        plan.event("CreatingMachine", &format!("index {}: creating Machine {name}", slot.index));
    }
    plan.confirm(census(seen));
    plan.replacements.retain(|record| record.name != name);
    plan.replacements.push(Replacement {
        name: name.clone(),
        index: slot.index,
        failure_domain: slot.domain.map(String::from),
        requests,
        last_request_time: seen.now,
        created: false,
    });
    let create = Verb::Create(variant.machine(&seen.set, &name, seen.now));
    plan.ask(machines::request(seen.set.operand_namespace(), &name, create), move |memory, answer| {
        memory.failed_create = answer.outcome.err().map(|error| (name.clone(), error));
    });
}

fn backoff(requests: u32) -> Duration {
    Duration::from_secs(1 << requests.min(8)).min(LONGEST_BACKOFF)
}

/// A name that has never been recorded: a write succeeds only once on top of each resource version.
fn fresh_name(seen: &ControlPlaneSnapshot, index: u32) -> String {
    let (set, version) = (&seen.set, seen.set.metadata.resource_version.as_deref().unwrap_or_default());
    let id = digest(format!("{}/{version}/{index}", set.uid()).as_bytes());
    format!("{}-{}-{index}", set.name(), &id[..8])
}
