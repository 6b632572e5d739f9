//! The part of staging that is for a pod's certificates: renewing them, or restarting it for someone else's renewal.

use tracing::warn;

use super::owner;
use crate::manifest::Manifest;
use crate::node::certificates::{self, renewal};
use crate::node::state::Staged;
use crate::node::{Error, Node, SetFiles};
use crate::protocol::{Outcome, Payload, Refusal, Standing};

#[derive(Default)]
pub(super) struct Refresh {
    pub restarts: bool,
    pub renewal: Option<renewal::Renewal>,
}

impl Refresh {
    pub fn is_empty(&self) -> bool {
        !self.restarts && self.renewal.is_none()
    }

    /// For the pod `new`. The outcome is for when there is nothing else to do, and this cannot be done.
    pub fn plan(
        node: &Node,
        files: &mut SetFiles,
        payload: &Payload,
        new: &Manifest,
        repeated: Option<&Staged>,
    ) -> Result<Result<Self, Outcome>, Error> {
        let mut refresh = Self::default();
        let (Standing::Settled(hash), Some(running)) = (files.standing(), files.manifest()) else {
            return Ok(Ok(refresh));
        };
        if let Some(staged) = repeated {
            return Ok(Ok(Self { restarts: staged.restarts, renewal: staged.renewal.clone() }));
        }
        refresh.restarts = certificates::is_behind(node, running, &payload.outdated)?;
        if (refresh.restarts || payload.renewal.is_some()) && node.host.is_kubeadm_running() {
            return Ok(Err(owner::at_work()));
        }
        let Some(order) = &payload.renewal else { return Ok(Ok(refresh)) };
        match renewal::prepare(node, files, new, order)? {
            Ok(Some(renewal)) => {
                refresh = Self { restarts: refresh.restarts || renewal.restarts, renewal: Some(renewal) }
            }
            Ok(None) => files.state.renewed = Some(order.time),
            Err(problem) if hash == payload.target.hash && refresh.is_empty() => {
                return Ok(Err(Outcome::refused(Refusal::RenewalFailed, problem)));
            }
            Err(problem) => warn!(problem, "going on with the old certificates"),
        }
        Ok(Ok(refresh))
    }
}
