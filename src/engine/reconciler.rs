//! What a reconciler is: a pure function from a snapshot to a plan, which can write only its own fields.

use std::any::Any;

use serde::Serialize;

use super::{Kind, Plan, Snapshot, Steps};

pub trait Reconciler: Sized + 'static {
    /// Its field manager.
    const MANAGER: &'static str;
    /// The condition that reports this reconciler's own trouble.
    const DEGRADED: &'static str;
    const OTHER_CONDITIONS: &'static [&'static str] = &[];
    /// Whether it waits for [`Kind::fetches`]. The others learn of new content by a wake.
    const FETCHES: bool = false;
    type Snapshot: Kind;
    /// The only status that its plan can hold.
    type Fields: Fields<<Self::Snapshot as Kind>::Status>;
    /// Answers that no watch can give. Losing them is safe: a plan that lacks one asks again.
    type Memory: Default + Send + Sync;

    fn plan(seen: &Self::Snapshot, memory: &Self::Memory, plan: &mut Plan<Self>);
}

/// What one reconciler owns in a status `S`. It is serialized as that reconciler's whole apply.
pub trait Fields<S>: Serialize {
    /// What a plan starts from.
    fn start(status: &S) -> Self;
    /// Whether applying these would change nothing.
    fn are_in(&self, status: &S) -> bool;
}

/// A struct that is flattened into `W`.
pub trait Part<W>: Clone + PartialEq + Serialize {
    fn of(whole: &W) -> &Self;
}

impl<W> Part<W> for () {
    fn of(_: &W) -> &() {
        &()
    }
}

impl<S, P: Part<S>> Fields<S> for P {
    fn start(status: &S) -> Self {
        P::of(status).clone()
    }

    fn are_in(&self, status: &S) -> bool {
        self == P::of(status)
    }
}

/// Implements [`Part`] for each field named.
#[macro_export]
#[doc(hidden)]
macro_rules! parts {
    ($whole:ty { $($field:ident: $part:ty),+ $(,)? }) => {$(
        impl $crate::engine::Part<$whole> for $part {
            fn of(whole: &$whole) -> &Self {
                &whole.$field
            }
        }
    )+};
}
pub use parts;

/// What a runner keeps between plans. Effects write it, and plans only read it.
pub struct Memory {
    /// The reconciler's own [`Reconciler::Memory`].
    pub(super) notes: Box<dyn Any + Send + Sync>,
    pub obstacle: Option<Obstacle>,
}

/// What has kept a reconciler's plans from being carried out, for long enough to be worth a condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

/// A [`Reconciler`], in a form that can stand in a list with others.
#[derive(Clone, Copy)]
pub struct Planner {
    pub manager: &'static str,
    pub(super) fetches: bool,
    /// Plans nothing for another kind's snapshot, or with another reconciler's memory.
    pub plan: fn(&dyn Snapshot, &Memory) -> Steps,
    pub blank_memory: fn() -> Memory,
}

impl Planner {
    pub const fn of<R: Reconciler>() -> Self {
        let plan = |seen: &dyn Snapshot, memory: &Memory| {
            let (Some(seen), Some(notes)) = ((seen as &dyn Any).downcast_ref(), memory.notes.downcast_ref()) else {
                return Steps::default();
            };
            let mut plan = Plan::<R>::new(seen, memory.obstacle.as_ref());
            R::plan(seen, notes, &mut plan);
            plan.finish()
        };
        let blank_memory = || Memory { notes: Box::<R::Memory>::default(), obstacle: None };
        Self { manager: R::MANAGER, fetches: R::FETCHES, plan, blank_memory }
    }
}
