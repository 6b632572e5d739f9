//! What a plan asks the executor to do.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::Value;

use super::{Collection, Memory, Query, Store, View};
use crate::api::{Moment, Uid};

/// Writes what an effect has learnt into the reconciler's memory.
pub type Note<T> = Box<dyn Fn(&mut dyn Any, T) + Send + Sync>;

/// Deliberately not `Debug`: a revision's object holds Secret bytes.
pub enum Effect {
    /// If the check fails, the cache is behind, and the rest of the plan is dropped.
    Confirm(Check),
    /// If the subject has changed since the snapshot, the rest of the plan is dropped.
    ApplyStatus(Request),
    Send(Request),
    /// Like `Send`, and the answer goes into the memory.
    Ask(Request, Note<Answer>),
    /// Reads past the cache, for the memory. The note also gets the time at which the reads were sent.
    Look {
        action: &'static str,
        queries: Vec<Query>,
        note: Note<(Found, Moment)>,
    },
    Event(Announcement, Request),
}

impl Effect {
    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::ApplyStatus(request) | Self::Send(request) | Self::Ask(request, _) => Some(request),
            Self::Confirm(_) | Self::Look { .. } | Self::Event(..) => None,
        }
    }

    /// The status that it applies to the subject.
    pub fn status(&self) -> Option<&Value> {
        if let Self::ApplyStatus(request) = self { request.object()?.get("status") } else { None }
    }

    /// Gives an `Ask` its answer.
    pub fn answer(&self, memory: &mut Memory, answer: Answer) {
        if let Self::Ask(_, note) = self {
            note(&mut *memory.notes, answer);
        }
    }

    /// Gives a `Look` what its reads have found.
    pub fn find(&self, memory: &mut Memory, found: Found, sent: Moment) {
        if let Self::Look { note, .. } = self {
            note(&mut *memory.notes, (found, sent));
        }
    }
}

/// A write to one object.
#[derive(Clone)]
pub struct Request {
    /// The watch that will show it, which also names the resource.
    pub watch: Query,
    pub namespace: Option<String>,
    pub name: String,
    pub verb: Verb,
}

#[derive(Clone)]
pub enum Verb {
    /// If the name is taken, the next plan sees whose the object is.
    Create(Value),
    /// The object carries the resource version that the plan saw, as do those of the next two.
    Replace(Value),
    /// A merge patch.
    Edit(Value),
    /// Everything that the manager owns: what it leaves out is removed.
    ApplyStatus {
        manager: &'static str,
        object: Value,
    },
    Delete(Uid),
    Evict(Uid),
    /// A create that stores nothing, and refuses unknown fields.
    DryRun(Value),
    /// A hint, which does no harm however old the plan is.
    Annotate {
        key: &'static str,
        value: String,
    },
}

impl Request {
    /// For an object that the collection's watch of `namespace` would show.
    pub fn new<V: View>(collection: &Collection<V>, namespace: &str, name: &str, verb: Verb) -> Self {
        let watch = collection.query(namespace);
        Self { namespace: watch.namespace.clone(), watch, name: name.into(), verb }
    }

    pub fn object(&self) -> Option<&Value> {
        match &self.verb {
            Verb::Create(object)
            | Verb::Replace(object)
            | Verb::Edit(object)
            | Verb::DryRun(object)
            | Verb::ApplyStatus { object, .. } => Some(object),
            Verb::Delete(_) | Verb::Evict(_) | Verb::Annotate { .. } => None,
        }
    }

    /// Whether it must not come from an old view of the subject.
    pub fn needs_fence(&self) -> bool {
        matches!(self.verb, Verb::Create(_) | Verb::Replace(_) | Verb::Edit(_) | Verb::Delete(_) | Verb::Evict(_))
    }
}

/// Something that the cache says, and that direct reads must bear out before a plan acts on it.
pub struct Check {
    /// What the reads do, in words that follow "cannot".
    pub action: String,
    /// What they must show, in words that follow "that". Checks with the same claim are the same check.
    pub claim: String,
    pub queries: Vec<Query>,
    pub holds: Box<dyn Fn(&Found) -> bool + Send + Sync>,
}

impl Check {
    pub fn new(
        action: impl Into<String>,
        claim: impl Into<String>,
        queries: impl IntoIterator<Item = Query>,
        holds: impl Fn(&Found) -> bool + Send + Sync + 'static,
    ) -> Self {
        let queries = queries.into_iter().collect();
        Self { action: action.into(), claim: claim.into(), queries, holds: Box::new(holds) }
    }
}

/// What direct reads have found, in the same views as the cache keeps.
pub struct Found(pub Vec<Store>);

impl Found {
    pub fn get<V: View>(&self, key: &str) -> Option<&V> {
        self.0.iter().find_map(|store| store.typed().get(key))
    }

    pub fn all<V: View>(&self) -> impl Iterator<Item = &V> {
        self.0.iter().flat_map(|store| store.typed().values())
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// The object that a dry run would have stored, or why the request was refused.
    pub outcome: Result<Value, String>,
    pub at: Moment,
}

/// Recent refusals and consents.
#[derive(Debug, Default)]
pub struct Answers(BTreeMap<String, Answer>);

impl Answers {
    /// No plan waits on an answer for this long.
    const LIFE: Duration = Duration::from_mins(1);

    pub fn get(&self, key: &str) -> Option<&Answer> {
        self.0.get(key)
    }

    pub fn insert(&mut self, key: &str, Answer { outcome, at }: Answer) {
        self.0.retain(|_, earlier| at.since(earlier.at) < Self::LIFE);
        self.0.insert(key.into(), Answer { outcome: outcome.map(|_| Value::Null), at });
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Announcement {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Display for Effect {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confirm(check) => f.write_str(&check.action),
            Self::ApplyStatus(Request { verb: Verb::ApplyStatus { manager, .. }, .. }) => {
                write!(f, "apply the status as {manager}")
            }
            Self::ApplyStatus(request) | Self::Send(request) | Self::Ask(request, _) => request.fmt(f),
            Self::Look { action, .. } => f.write_str(action),
            Self::Event(event, _) => write!(f, "record event {}", event.reason),
        }
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Create(_) => "create",
            Verb::Replace(_) => "update",
            Verb::Edit(_) => "edit",
            Verb::ApplyStatus { .. } => "apply the status of",
            Verb::Delete(_) => "delete",
            Verb::Evict(_) => "evict",
            Verb::Annotate { .. } => "annotate",
            Verb::DryRun(_) => return write!(f, "try the {} in a dry run", self.watch.kind),
        };
        write!(f, "{verb} {} {}", self.watch.kind, self.name)
    }
}
