//! The certificates that the audit pods report, and when they become a problem.

use super::Plan;
use crate::api::conditions::{CERTIFICATES_DEGRADED, urgent};
use crate::api::{Certificate, Guarding, NodeName, NodeStatus};
use crate::kinds::static_pod_set::SetSnapshot;

/// Whether the report calls for a restart that may have come since. The installer heeds it again once it is confirmed.
pub(super) fn is_in_doubt(entry: &NodeStatus, fields: &Guarding) -> bool {
    fields.certificates.as_ref().is_some_and(|reported| {
        Some(reported.time) <= entry.installation.settled_time && reported.items.iter().any(Certificate::needs_restart)
    })
}

/// A set without certificates has no such condition.
pub(super) fn condition(seen: &SetSnapshot, plan: &mut Plan) {
    let mut all: Vec<(NodeName, Certificate)> = Vec::new();
    for (node, fields) in &plan.nodes {
        all.extend(fields.certificates.iter().flat_map(|it| &it.items).map(|it| (node.clone(), it.clone())));
    }
    if all.is_empty() {
        return plan.withdraw(CERTIFICATES_DEGRADED);
    }
    all.retain(|(_, certificate)| plan.is_due(certificate.warning()));
    all.sort_by_key(|(_, certificate)| certificate.expiry());
    let mut problems = Vec::new();
    for (node, certificate) in all {
        let (file, expiry, advice) = (&certificate.file, certificate.expiry(), certificate.advice(seen.set.name()));
        let what = if certificate.authority { format!("the authority in {file}") } else { file.clone() };
        let verb = if plan.is_due(expiry) { "expired" } else { "expires" };
        problems
            .push((urgent::EXPIRING, crate::text::printable(&format!("{node}: {what} {verb} at {expiry}; {advice}"))));
    }
    plan.problems(CERTIFICATES_DEGRADED, &problems);
}
