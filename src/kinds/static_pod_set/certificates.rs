//! When a node's certificates give the installer something to do.

use std::time::Duration;

use super::member::{Member, drift_since};
use crate::api::{Certificate, Moment, Renewer};

/// Long enough for the audit to report the renewed ones.
const SHORTEST_INTERVAL: Duration = Duration::from_mins(5);

impl Member<'_> {
    /// None while the node has drifted: a restart would run what someone has left there.
    fn certificates(&self) -> impl Iterator<Item = &Certificate> {
        let has_drift = drift_since(self.entry, &self.installation).is_some();
        self.entry.guarding.certificates.iter().filter(move |_| !has_drift).flat_map(|reported| &reported.items)
    }

    /// The files for which the pod is to restart. A report from before the installer was last at the node starts nothing.
    pub(super) fn outdated_certificates(&self) -> Vec<String> {
        let time = self.entry.guarding.certificates.as_ref().map(|reported| reported.time);
        let counts = self.seen.set.spec.certificates.restart
            && (time > self.installation.settled_time || self.state().work().is_some());
        self.certificates().filter(|it| counts && it.needs_restart()).map(|it| it.file.clone()).collect()
    }

    /// From when the node is to renew.
    pub(super) fn renewal_due(&self) -> Option<Moment> {
        let (policy, last) = (&self.seen.set.spec.certificates, self.installation.last_renewal);
        let expiry = self.certificates().filter(|it| it.renewer == Renewer::Kubeadm).map(|it| it.not_after).min()?;
        if policy.renewal_requested > last {
            return Some(Moment::default());
        }
        // Or a lead that is longer than a certificate's life would have it renewed without end.
        let earliest = last.map(|last| last + (expiry.since(last) / 2).max(SHORTEST_INTERVAL));
        Some(expiry - policy.lead()?).max(earliest)
    }

    pub(super) fn is_to_renew(&self) -> bool {
        self.renewal_due().is_some_and(|due| due <= self.seen.now)
    }
}
