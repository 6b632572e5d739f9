//! Runs reconcilers, and knows neither what they reconcile nor how a request is sent.
//!
//! ```text
//! watches -> Cache -> snapshot -> Reconciler::plan -> effects -> Executor -> Driver -> API
//! ```
//!
//! A [`Kind`] brings its watches, its snapshot and its reconcilers. A [`Driver`] brings the clock and the API server:
//! tokio and kube in the controller, and a model in the simulator.

mod cache;
mod driver;
mod effect;
mod executor;
mod kind;
mod plan;
mod query;
mod reconciler;
mod runner;
mod store;
mod turn;
mod world;

pub use cache::Cache;
pub use driver::{Driver, Milestone, Reply, RequestError};
pub use effect::{Announcement, Answer, Answers, Check, Effect, Found, Request, Verb};
pub use executor::Executed;
pub use kind::{AnyKind, Change, Kind, Snapshot};
pub use plan::{Plan, Steps};
pub use query::{AnyView, Collection, Filter, Form, Query, Undeleted, Unwatched, View, parse};
pub use reconciler::{Fields, Memory, Obstacle, Part, Planner, Reconciler, parts};
pub use runner::{Runner, backoff, sweep};
pub use store::{Objects, Store, Trouble};
pub use turn::Queues;
pub use world::{Assignment, DEFINITIONS, Fetch, Job, World};
