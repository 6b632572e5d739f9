//! Rolls static pods out as numbered revisions, node by node, behind health gates.
//!
//! ```text
//! cache -> snapshot -> reconcilers (pure plans) -> effects -> controller (executor) -> API
//!                                                  node: stage -> commit -> watchdog -> verdict
//! ```

pub mod api;
pub mod cache;
pub mod cli;
pub mod controller;
pub mod kinds;
pub mod manifest;
pub mod metrics;
pub mod node;
pub mod protocol;
pub mod reconcilers;
pub mod revision;
pub mod text;
