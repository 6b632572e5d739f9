//! What a kind of subject brings to the engine.

use std::any::Any;
use std::sync::Arc;

use super::{AnyView, Collection, Effect, Fetch, Planner, Query, View, World};
use crate::api::{Moment, Subject};

/// A snapshot: everything that a plan may know about one subject.
pub trait Snapshot: Any + Send + Sync {
    /// The only clock that a plan has.
    fn now(&self) -> Moment;
    fn subject(&self) -> &dyn Subject;
}

/// Implemented by the kind's snapshot.
pub trait Kind: Snapshot + Sized {
    type Subject: Subject + View;
    type Status;
    const SUBJECTS: Collection<Self::Subject>;
    const RECONCILERS: &'static [Planner];

    /// The watches that it needs now, that of its subjects among them. Kinds that ask for the same one share it.
    fn watches(world: &World) -> Vec<Query>;
    /// Whether a change to another object should wake the subject's plans.
    fn concerns(subject: &Self::Subject, change: &Change) -> bool;
    /// `None` until every watch that its plans rely on has synced.
    fn take(world: &World, subject: Arc<Self::Subject>, now: Moment) -> Option<Self>;
    fn status(&self) -> &Self::Status;

    fn fetches(_: &World, _: &Self::Subject) -> Vec<Fetch> {
        Vec::new()
    }

    /// What clears up after deleted subjects, in lists that do not depend on each other.
    fn leftovers(_: &World) -> Vec<Vec<Effect>> {
        Vec::new()
    }
}

/// An object as it was before an event, or as it is after.
pub struct Change<'a> {
    pub query: &'a Query,
    pub key: &'a str,
    pub(super) view: &'a dyn AnyView,
}

impl<'a> Change<'a> {
    /// The object, if the watch that shows it is the subject's watch of this collection.
    pub fn of<V: View>(&self, collection: &Collection<V>, subject: &dyn Subject) -> Option<&'a V> {
        self.view.downcast().filter(|_| collection.is_served_by(self.query, subject.operand_namespace()))
    }
}

/// A [`Kind`], in a form that can stand in a list with others.
pub struct AnyKind {
    pub name: &'static str,
    pub reconcilers: &'static [Planner],
    /// `None` if the subject of that name is gone, or as for [`Kind::take`].
    pub take: fn(&World, &str, Moment) -> Option<Box<dyn Snapshot>>,
    pub(super) query: fn() -> Query,
    pub(super) as_subject: fn(&dyn AnyView) -> Option<&dyn Subject>,
    pub(super) watches: fn(&World) -> Vec<Query>,
    pub(super) concerns: fn(&dyn Subject, &Change) -> bool,
    pub(super) fetches: fn(&World, &dyn Subject) -> Vec<Fetch>,
    pub(super) leftovers: fn(&World) -> Vec<Vec<Effect>>,
}

impl AnyKind {
    pub const fn of<K: Kind>() -> Self {
        Self {
            name: K::SUBJECTS.kind,
            reconcilers: K::RECONCILERS,
            take: |world, name, now| Some(Box::new(K::take(world, world.all(&K::SUBJECTS).shared(name)?, now)?)),
            query: || K::SUBJECTS.all(),
            as_subject: |view| Some(view.downcast::<K::Subject>()?),
            watches: K::watches,
            concerns: |subject, change| subject.downcast().is_some_and(|subject| K::concerns(subject, change)),
            fetches: |world, subject| subject.downcast().map(|subject| K::fetches(world, subject)).unwrap_or_default(),
            leftovers: K::leftovers,
        }
    }
}
