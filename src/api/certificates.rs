//! What a set says and knows about the certificates that its pods use.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Moment;

const LONGEST_WARNING: Duration = Duration::from_hours(30 * 24);

/// When certificates are renewed, and what follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CertificatePolicy {
    /// Renews kubeadm's certificates this long before they expire, such as `720h`. By default only `certs renew` does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 2, max = 32), regex(pattern = "^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$"))]
    pub renew_before: Option<String>,
    /// Renews them on each node that has not done so since this time. `certs renew` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewal_requested: Option<Moment>,
    /// Whether a pod is restarted, within the budget, when someone else renews a certificate on its node. Make it false
    /// for a pod that reloads them.
    pub restart: bool,
}

impl Default for CertificatePolicy {
    fn default() -> Self {
        Self { renew_before: None, renewal_requested: None, restart: true }
    }
}

impl CertificatePolicy {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// `renewBefore`.
    pub fn lead(&self) -> Option<Duration> {
        self.renew_before.as_ref()?.parse::<SignedDuration>().ok()?.try_into().ok()
    }
}

/// The certificates that one node's pod uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Certificates {
    /// Those that need something first, and then by their expiry.
    pub items: Vec<Certificate>,
    /// How many more there are, for which the status has no room.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub omitted: Option<usize>,
    /// When they were reported.
    pub time: Moment,
}

/// A certificate in a file, or in a kubeconfig.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// Its path on the node.
    pub file: String,
    /// Whether it is a certificate authority's. Of several in one file, the one that lasts longest counts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub authority: bool,
    /// When the one in the file became valid.
    pub not_before: Moment,
    /// When the one in the file expires.
    pub not_after: Moment,
    /// Whether the file has changed since the pod started, and the pod is not known to reload it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub newer_on_disk: bool,
    /// If so, when the one in the pod expires, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_not_after: Option<Moment>,
    /// Who can renew it.
    pub renewer: Renewer,
}

/// Who can renew a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Renewer {
    /// The operator, through the node's kubeadm.
    Kubeadm,
    /// It is one of kubeadm's, but the node has no kubeadm.
    MissingKubeadm,
    /// It is one of kubeadm's, but the node does not have its authority's key.
    ExternalAuthority,
    /// Whoever writes the Secret or the ConfigMap that it is from.
    Source,
    /// Whoever has put it on the node.
    Host,
}

impl Certificate {
    /// When the pod would be left without it, as things are.
    pub fn expiry(&self) -> Moment {
        self.running_not_after.map_or(self.not_after, |running| running.min(self.not_after))
    }

    /// From when its set is Degraded: 30 days before the expiry, or for the last tenth of a shorter life.
    pub fn warning(&self) -> Moment {
        self.expiry() - (self.not_after.since(self.not_before) / 10).min(LONGEST_WARNING)
    }

    /// Whether a restart is due for it. An authority is replaced in several steps, whose order is not ours to choose.
    pub(crate) fn needs_restart(&self) -> bool {
        self.newer_on_disk && !self.authority
    }

    /// What to do before it expires.
    pub(crate) fn advice(&self, set: &str) -> String {
        match self.renewer {
            _ if self.expiry() < self.not_after => {
                format!("the file has been renewed, so run `static-pod-operator restart {set}`")
            }
            Renewer::Kubeadm => format!("run `static-pod-operator certs renew {set}`"),
            Renewer::MissingKubeadm => format!(
                "the node has no kubeadm in /usr/bin, /usr/local/bin or /opt/bin; install it, and run \
                 `static-pod-operator certs renew {set}`"
            ),
            Renewer::ExternalAuthority => "its authority's key is not on the node; have that authority sign a request \
                from `kubeadm certs generate-csr`, and put the files in place"
                .into(),
            Renewer::Source => "put a new one in the Secret or ConfigMap that it is from".into(),
            Renewer::Host if self.authority => {
                format!("replace the authority on the node, and run `static-pod-operator restart {set}`")
            }
            Renewer::Host => "put a new one on the node".into(),
        }
    }
}
