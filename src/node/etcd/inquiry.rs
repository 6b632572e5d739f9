//! Asking the member that runs on this node, and through it the others.

use super::quorum::Roll;
use super::setup::Setup;
use super::{Answer, Fault, Identity, WAY_OUT};
use crate::manifest::Manifest;
use crate::node::health::RunningPods;
use crate::node::{Container, Error, Host, Node, Sandbox};
use crate::protocol::Headcount;

/// A member whose container runs.
pub(super) struct Local<'a> {
    pub host: &'a dyn Host,
    pub setup: Setup,
    pub container: Container,
    pub identities: Vec<Identity>,
}

/// A member that has answered.
pub(super) struct Contact {
    pub url: String,
    pub answer: Answer,
}

impl<'a> Local<'a> {
    /// `None` unless the manifest's pod is etcd, and runs.
    pub fn find(host: &'a dyn Host, manifest: &Manifest) -> Result<Option<Self>, Error> {
        let RunningPods { own, others } = RunningPods::of(host, manifest)?;
        // The kubelet may have yet to replace an earlier manifest's pod, whose member is as much at stake.
        Ok(own.iter().chain(&others).find_map(|sandbox| Self::of(host, manifest, sandbox)))
    }

    fn of(host: &'a dyn Host, manifest: &Manifest, sandbox: &Sandbox) -> Option<Self> {
        let running = |name: &str| sandbox.running().find(|container| container.name == name);
        let files = |path: &str| host.read_file(path);
        let setup = Setup::of(manifest, &|name| host.etcd().launch(sandbox, running(name)?), &files)?;
        Some(Self { host, container: running(&setup.container)?.clone(), identities: setup.identities(&files), setup })
    }

    pub fn reach(&self) -> Result<Contact, Fault> {
        let mut faults = Vec::new();
        for url in self.setup.urls().map_err(|problem| Fault::Other(problem.into()))? {
            match self.host.etcd().ask(&[&url], &self.identities).pop() {
                Some(Ok(answer)) => return Ok(Contact { url, answer }),
                failed => faults.extend(failed.and_then(Result::err)),
            }
        }
        Err(faults.into_iter().next().unwrap_or(Fault::Stalled))
    }

    /// A learner does not list the members.
    pub fn roll(&self, contact: &Contact) -> Result<Roll, Fault> {
        let etcd = self.host.etcd();
        let listed = etcd.members(&contact.url, &self.identities)?;
        Ok(Roll::call(contact.answer.clone(), &listed, |urls| etcd.ask(urls, &self.identities)))
    }

    /// `None` unless it serves: one that is cut off may have an old list.
    pub fn headcount(&self, contact: &Contact) -> Option<Headcount> {
        contact.answer.is_current.then(|| self.roll(contact).ok()).flatten().map(|roll| roll.headcount())
    }
}

/// Takes no lock and writes nothing.
pub(in crate::node) fn headcount(node: &Node) -> Result<Option<Headcount>, Error> {
    let Some(manifest) = node.read_current(&node.read_state()?)?.and_then(|file| file.manifest) else {
        return Ok(None);
    };
    Ok(Local::find(node.host, &manifest)?.and_then(|local| local.headcount(&local.reach().ok()?)))
}

/// When a new pod that is etcd must have caught up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::node) enum CatchUp {
    /// The pod that it replaces had.
    Always,
    /// There may be no quorum until more members have been installed or repaired.
    IfLed,
    Never,
}

/// Why a pod that passes its probes is not done yet.
pub(in crate::node) fn lag(host: &dyn Host, manifest: &Manifest, sandbox: &Sandbox, rule: CatchUp) -> Option<String> {
    let local = (rule != CatchUp::Never).then(|| Local::of(host, manifest, sandbox))??;
    shortcoming(local.reach().map(|contact| contact.answer), rule)
}

fn shortcoming(answer: Result<Answer, Fault>, rule: CatchUp) -> Option<String> {
    match answer {
        Ok(Answer { is_current: true, .. } | Answer { is_learner: true, leader: Some(_), .. }) => None,
        Ok(Answer { leader: Some(_), .. }) => Some("etcd has not caught up with its leader".into()),
        _ if rule != CatchUp::Always => None,
        Ok(_) | Err(Fault::Stalled) => Some("etcd has not rejoined its cluster".into()),
        Err(fault) => Some(format!("etcd can no longer be asked ({fault}); if that is meant, {WAY_OUT}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_must_catch_up_unless_there_may_be_nothing_to_catch_up_with() {
        let led = Answer { leader: Some(1), ..Answer::default() };
        for (answer, is_done) in [
            (Ok(Answer { is_current: true, ..led.clone() }), [true, true]),
            (Ok(Answer { is_learner: true, ..led.clone() }), [true, true]),
            (Ok(led), [false, false]),
            (Ok(Answer::default()), [false, true]),
            (Err(Fault::Stalled), [false, true]),
            (Err(Fault::Denied), [false, true]),
        ] {
            let found = [CatchUp::Always, CatchUp::IfLed].map(|rule| shortcoming(answer.clone(), rule).is_none());
            assert_eq!(found, is_done, "{answer:?}");
        }
    }
}
