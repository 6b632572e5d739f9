//! What plans ask of the Machine API, and what they remember of its answers.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde_json::{Value, json};

use crate::api::{ContentHash, Moment, NodeName, NodeSelector, SubjectKind, Uid, labels};
use crate::cache::MachineView;

/// Room for a few templates in each of the most failure domains that a set may have.
const MOST_TRIALS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum MachineEffect {
    /// A dry run, to learn how the server defaults a Machine. The answer goes into [`MachineMemory`].
    Try {
        namespace: String,
        key: ContentHash,
        object: Value,
    },
    /// `AlreadyExists` is success. A failure goes into [`MachineMemory`].
    Create {
        namespace: String,
        name: String,
        object: Value,
    },
    /// A merge patch, which carries the resource version that the plan saw: its lists replace the Machine's whole.
    Edit {
        namespace: String,
        name: String,
        patch: Value,
    },
    Delete {
        namespace: String,
        name: String,
        uid: Uid,
    },
}

impl MachineEffect {
    pub(crate) fn edit(machine: &MachineView, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = json!(machine.resource_version);
        Self::Edit { namespace: machine.namespace.clone(), name: machine.name.clone(), patch }
    }

    /// Whether it changes anything, and so must not come from an old view of its set.
    pub fn is_write(&self) -> bool {
        !matches!(self, Self::Try { .. })
    }
}

/// The patch that takes the hooks of these StaticPodSets off, and leaves every other.
pub(crate) fn without_hooks(machine: &MachineView, sets: &[&str]) -> Value {
    let is_theirs = |hook: &Value| {
        let set = hook["name"].as_str().and_then(|name| name.strip_prefix(labels::HOOK_PREFIX));
        set.is_some_and(|set| sets.contains(&set))
    };
    let kept: Vec<&Value> = machine.hooks().iter().filter(|hook| !is_theirs(hook)).collect();
    json!({"spec": {"lifecycleHooks": {"preDrain": (!kept.is_empty()).then_some(kept)}}})
}

/// The Machine's finalizers, less those of these ControlPlaneSets.
pub(crate) fn without_finalizers(machine: &MachineView, sets: &[&str]) -> Value {
    let is_theirs =
        |finalizer: &str| finalizer.strip_prefix(labels::FINALIZER_PREFIX).is_some_and(|set| sets.contains(&set));
    machine.finalizers.iter().map(String::as_str).filter(|finalizer| !is_theirs(finalizer)).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub enum MachineFact {
    /// The selector matches exactly these Machines, each with whether it is being deleted.
    Census { namespace: String, selector: NodeSelector, machines: BTreeMap<Uid, bool> },
    /// The Machine runs and is not being deleted, and this Node of it is Ready.
    Serves { namespace: String, name: String, node: NodeName },
    /// No such object exists, unless it is being deleted.
    Gone { kind: SubjectKind, name: String },
}

#[derive(Clone, Debug, Default)]
pub struct MachineMemory {
    /// By a hash of the Machine that was tried.
    pub(crate) trials: BTreeMap<ContentHash, Trial>,
    /// The name and the error of the last create that failed.
    pub failed_create: Option<(String, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Trial {
    /// The `providerSpec` as the server would store it, or the server's refusal.
    pub outcome: Result<Value, String>,
    pub at: Moment,
}

impl MachineMemory {
    /// `reply` is the Machine that the dry run returned.
    pub fn note_trial(&mut self, key: ContentHash, reply: Result<Value, String>, now: Moment) {
        if self.trials.len() >= MOST_TRIALS {
            self.trials.clear();
        }
        let outcome = reply.map(|machine| machine["spec"]["providerSpec"].clone());
        self.trials.insert(key, Trial { outcome, at: now });
    }
}

impl Display for MachineEffect {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Try { .. } => f.write_str("try the Machine in a dry run"),
            Self::Create { name, .. } => write!(f, "create Machine {name}"),
            Self::Edit { name, .. } => write!(f, "edit Machine {name}"),
            Self::Delete { name, .. } => write!(f, "delete Machine {name}"),
        }
    }
}

impl Display for MachineFact {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Census { .. } => f.write_str("list the selected Machines"),
            Self::Serves { name, .. } => write!(f, "check that Machine {name} is ready"),
            Self::Gone { kind, name } => write!(f, "check that {} {name} is gone", kind.as_str()),
        }
    }
}
