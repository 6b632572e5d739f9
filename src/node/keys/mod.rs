//! What a node does so that no API server meets data which it cannot decrypt.
//!
//! A key goes only when etcd has nothing that is stored with it. A new key comes in two passes: first the node is
//! *primed*, with a configuration that reads the new key and writes with the old. And a server changes what it writes or
//! reads only once every peer *agrees*: that peer can read what this one will write, and the other way round.

mod census;
mod config;
mod loss;
mod primer;
pub mod resource;
mod running;
mod stored;

pub use self::census::{Holding, Role, census};
pub use self::config::{Config, IDENTITY, Keyring, LOCAL};
pub(super) use self::loss::bars_return;
pub use self::loss::describe_loss;
pub(super) use self::primer::{faithful, is_primed};
pub(super) use self::running::{Remembered, remember};
use self::running::{Running, config, ring_of, server};
use super::etcd::Fault;
use super::invocation::Invocation;
use super::{Error, Node, Saved, SetFiles, health};
use crate::api::{Agreement, ContentHash, labels};
use crate::protocol::{Outcome, Payload, Refusal, Standing};
use crate::revision::Rendered;

pub const FLAG: &str = "encryption-provider-config";

/// What the keys allow of a staged revision.
pub(super) enum Verdict {
    /// They have no bearing on it.
    Indifferent,
    /// It may be swapped in, unless the node is to wait for its peers.
    Agreed(Agreement),
    /// This must run first.
    Prime(Box<Rendered>),
    Refused(Outcome),
}

/// A revision's API server, and the one that it is to replace.
struct Change<'a> {
    node: &'a Node<'a>,
    files: &'a SetFiles<'a>,
    payload: &'a Payload,
    rendered: &'a Rendered,
    call: Invocation,
    new: Config,
    running: Running,
}

fn refused(reason: Refusal, message: impl Into<String>) -> Verdict {
    Verdict::Refused(Outcome::refused(reason, message))
}

/// For a revision whose directory has been written, and whose pod is to start.
pub(super) fn judge(node: &Node, files: &SetFiles, payload: &Payload, rendered: &Rendered) -> Result<Verdict, Error> {
    // Content from the node's own disk has run there, and may be what brings a key back.
    let call = server(node, &rendered.pod.clone().into()).filter(|_| !payload.local);
    let Some((new, call)) = call.and_then(|call| Some((config(node, &call)?, call))) else {
        return Ok(Verdict::Indifferent);
    };
    let change = Change { node, files, payload, rendered, call, new, running: Running::of(node, files)? };
    let (new, old) = (&change.new.ring, change.running.ring.as_ref());
    if files.standing() == Standing::InFlight {
        let good = files.state.record.last_good().and_then(Saved::manifest).and_then(|good| ring_of(node, &good));
        if old.into_iter().chain(&good).any(|ring| ring != new) {
            return Ok(refused(Refusal::NodeChanged, "the encryption keys change, so the last swap must end first"));
        }
    }
    if old == Some(new) {
        return Ok(change.agree(false));
    }
    let is_serving = files.manifest().map_or(Ok(false), |pod| health::may_be_serving(node.host, pod))?;
    let drops = old.is_none_or(|old| old.exceeds_anywhere(new));
    // It has the keys from before the last swap, and may still write.
    if drops && node.host.neighbours()?.contains(&Some(labels::Role::StandIn)) {
        return Ok(refused(Refusal::NodeChanged, "a key may go, so the last swap's stand-in must end first"));
    }
    let tally = if drops { loss::at_stake(node, &change.call, old, new) } else { Ok(stored::Tally::new()) };
    Ok(match tally {
        // The first API server of a cluster may come before its etcd.
        Err(_) if files.manifest().is_none() => change.agree(false),
        Err(fault) => unasked(&fault),
        Ok(tally) => match loss::among(&tally, old, new, is_serving) {
            Some(loss) => refused(Refusal::KeyInUse, format!("the revision {loss}")),
            None if files.manifest().is_none() => change.agree(false),
            None => change.pace(&old.cloned().unwrap_or_else(|| new.in_use(&tally)), drops, is_serving),
        },
    })
}

fn unasked(fault: &Fault) -> Verdict {
    let message = format!("the revision may drop a key, and etcd cannot be asked what is stored with it: {fault}");
    refused(Refusal::EtcdUnreachable, message)
}

impl Change<'_> {
    /// For keys that read all that is stored: how they come to replace the `old`.
    fn pace(&self, old: &Keyring, drops: bool, is_serving: bool) -> Verdict {
        let (new, set) = (&self.new.ring, &self.node.site.set);
        if let Some(class) = old.outwrites(new) {
            let key = old.writer(class).name;
            let message = format!(
                "the revision lacks {key}, which the running API server writes {class} with; {}",
                loss::advice(&key)
            );
            return if is_serving { refused(Refusal::KeyInUse, message) } else { self.agree(false) };
        }
        let changes_writer = old.classes(new).iter().any(|class| old.writer(class) != new.writer(class));
        let (path, restart) =
            (self.call.on_node(FLAG).unwrap_or_default(), format!("run `static-pod-operator restart {set}`"));
        let (running, is_in_place) = (self.files.manifest(), self.files.current_hash() == Some(&self.rendered.hash));
        match running {
            // The peers run it already, and so are asked nothing.
            _ if self.payload.stable || is_in_place => {
                let is_edited = self.running.is_overtaken || (is_in_place && running.is_some_and(primer::has_primer));
                let message = format!("{path} has a new key, which a restart would use at once; {restart}");
                if is_edited && changes_writer { refused(Refusal::KeyInUse, message) } else { self.agree(false) }
            }
            Some(running) if new.outwrites(old).is_some() => match self.new.primed(old, &self.running.on_disk) {
                Ok(config) => Verdict::Prime(primer::primed(self.node, running, self.rendered, &config).into()),
                Err(problem) => refused(Refusal::KeyInUse, problem),
            },
            _ if !drops && !changes_writer => self.agree(false),
            _ if self.payload.peer_keys.iter().any(|theirs| *theirs != self.hash()) => refused(
                Refusal::KeyInUse,
                format!("another node has other keys than those in {path}; make them the same, and {restart}"),
            ),
            _ => self.agree(self.payload.lacks_agreement),
        }
    }

    fn agree(&self, waiting: bool) -> Verdict {
        Verdict::Agreed(Agreement { revision: self.payload.target.revision, keys: self.hash(), waiting })
    }

    /// The salt is a secret that every API server has, and no reader of a status.
    fn hash(&self) -> ContentHash {
        let salt =
            self.call.on_node("service-account-signing-key-file").and_then(|path| self.node.host.read_file(&path));
        ContentHash::of(
            serde_json::json!([salt.as_deref().map(<[u8]>::trim_ascii), self.new.ring]).to_string().as_bytes(),
        )
    }
}
