//! Leader election: compare-and-swap on a Lease, timed by this process's monotonic clock alone.
//!
//! It saves requests and nothing more. Every write is conditional, so two leaders at once break no guarantee.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::Options;
use super::client::within;
use crate::api::{OPERATOR, digest};
use crate::engine::RequestError;

/// A standby takes a Lease that it has seen unchanged for this long.
const LEASE_SECONDS: u16 = 15;
/// A leader that has not renewed for this long pauses, well before anyone takes over.
const TENURE: Duration = Duration::from_secs(10);
const RENEW_PACE: Duration = Duration::from_secs(3);
/// How often a standby looks, which bounds the takeover after a clean exit.
const RETRY_PACE: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(3);

pub(super) struct Elector {
    leases: Api<Lease>,
    identity: String,
    /// The Lease as we last wrote it.
    held: Option<Lease>,
    /// Another holder's version of the Lease, and when we first saw it.
    observed: Option<(Option<String>, Instant)>,
    has_led: bool,
    /// The Lease's last resource version. Only a restore of etcd makes it fall.
    version: u64,
}

impl Elector {
    pub fn new(client: Client, options: &Options) -> Self {
        // A restarted container has the same pod name, and may overlap with its predecessor's last request.
        let unique = digest(format!("{} {}", std::process::id(), Timestamp::now()).as_bytes());
        let identity = format!("{}_{}", options.pod.as_deref().unwrap_or(OPERATOR), &unique[..8]);
        Self {
            leases: Api::namespaced(client, &options.namespace),
            identity,
            held: None,
            observed: None,
            has_led: false,
            version: 0,
        }
    }

    /// Never returns. Keeps `lead` true exactly while this process may act.
    pub async fn campaign(&mut self, lead: &watch::Sender<bool>, reconnect: &watch::Sender<()>) {
        let mut tenure_ends = Instant::now();
        let mut failures = 0_u32;
        let mut pause = Duration::ZERO;
        loop {
            let before = self.version;
            let round = async {
                sleep(pause).await;
                (Instant::now(), self.contend().await)
            };
            let lapse = async {
                sleep_until(tenure_ends).await;
                announce(lead, false);
                std::future::pending().await
            };
            let (sent, result) = tokio::select! { done = round => done, never = lapse => never };
            pause = RETRY_PACE;
            match result {
                Ok(is_leader) => {
                    // Connections that an outage left half open would otherwise hide changes for a minute, and
                    // watches from before a restore for much longer.
                    if std::mem::take(&mut failures) > 0 || self.version < before {
                        reconnect.send_replace(());
                    }
                    if is_leader {
                        (tenure_ends, pause) = (sent + TENURE, RENEW_PACE);
                    }
                    announce(lead, is_leader);
                }
                Err(error) => {
                    failures += 1;
                    if failures.is_power_of_two() {
                        warn!(failures, "cannot read or write the Lease: {error}");
                    }
                }
            }
        }
    }

    /// Returns whether we hold the Lease.
    async fn contend(&mut self) -> Result<bool, RequestError> {
        let current = match self.held.take() {
            Some(held) => Some(held),
            None => within(DEADLINE, self.leases.get_opt(OPERATOR)).await?,
        };
        let exists = current.is_some();
        self.version = current.as_ref().and_then(|lease| lease.resource_version()?.parse().ok()).unwrap_or(0);
        let mut lease = current.unwrap_or(Lease {
            metadata: ObjectMeta { name: Some(OPERATOR.into()), ..ObjectMeta::default() },
            spec: None,
        });
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            let version = lease.metadata.resource_version.clone();
            self.observed.take_if(|(before, _)| *before != version);
            let (_, since) = self.observed.get_or_insert((version, Instant::now()));
            let is_vacant = spec.holder_identity.as_deref().is_none_or(str::is_empty);
            if !is_vacant && since.elapsed() < Duration::from_secs(LEASE_SECONDS.into()) {
                return Ok(false);
            }
            *spec = LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: Some(LEASE_SECONDS.into()),
                acquire_time: now.clone(),
                lease_transitions: Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1))),
                ..LeaseSpec::default()
            };
        }
        spec.renew_time = now;
        self.has_led = true;
        let params = PostParams::default();
        let written = if exists {
            within(DEADLINE, self.leases.replace(OPERATOR, &params, &lease)).await
        } else {
            within(DEADLINE, self.leases.create(&params, &lease)).await
        };
        match written {
            Ok(lease) => self.held = Some(lease),
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => return Err(error),
        }
        Ok(self.held.is_some())
    }

    /// Gives the Lease up, so that a standby need not wait for it to expire.
    pub async fn resign(&mut self) {
        // A renewal that was cut short may still land between the read and the write.
        for _ in 0..if self.has_led { 2 } else { 0 } {
            let Ok(mut lease) = within(DEADLINE, self.leases.get(OPERATOR)).await else { return };
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref() != Some(&self.identity) {
                return;
            }
            match within(DEADLINE, self.leases.replace(OPERATOR, &PostParams::default(), &lease)).await {
                Ok(_) => return,
                Err(error) => warn!("cannot give up the Lease: {error}"),
            }
        }
    }
}

fn announce(lead: &watch::Sender<bool>, is_leader: bool) {
    if lead.send_if_modified(|was| std::mem::replace(was, is_leader) != is_leader) {
        info!("{}", if is_leader { "leading" } else { "no longer leading; paused" });
    }
}
