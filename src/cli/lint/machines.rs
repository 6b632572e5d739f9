//! A ControlPlaneSet: its definition's rules and patterns, and what the operator asks of its template.

use std::collections::BTreeSet;

use super::{invalid, rules};
use crate::api::{ControlPlaneSet, Subject, is_dns_label, is_label_value};
use crate::kinds::control_plane::template_in;
use crate::manifest::Invalid;

pub(super) fn check(set: &ControlPlaneSet) -> Vec<Invalid> {
    let mut faults: Vec<Invalid> = rules::name(set).into_iter().collect();
    if !is_dns_label(set.operand_namespace()) {
        faults.push(invalid("spec.template.metadata.namespace", "is not the name of a namespace"));
    }
    if set.spec.selector.query().is_empty() {
        faults.push(invalid("spec.selector", "an empty selector would take in the workers too"));
    }
    if set.spec.failure_domains.is_empty() {
        faults.extend(template_in(set, None).err().map(|problem| invalid("spec.template", problem)));
    }
    let mut names = BTreeSet::new();
    for (index, domain) in set.spec.failure_domains.iter().enumerate() {
        let field = format!("spec.failureDomains[{index}]");
        if domain.name.is_empty() || !is_label_value(&domain.name) {
            faults.push(invalid(format!("{field}.name"), "must be letters and digits, with inner '-', '_' and '.'"));
        } else if !names.insert(&domain.name) {
            faults.push(invalid(format!("{field}.name"), format!("{} is used twice", domain.name)));
        }
        faults.extend(
            template_in(set, Some(domain)).err().map(|problem| invalid(field, format!("in its Machine, {problem}"))),
        );
    }
    faults
}
