//! Rolls static pods out as numbered revisions, node by node, behind health gates.
//!
//! ```text
//! cache -> snapshot -> reconcilers (pure plans) -> effects -> controller (executor) -> API
//!                                                  node: stage -> commit -> watchdog -> verdict
//! ```

pub mod api;
pub mod cli;
pub mod common;
pub mod engine;
pub mod kinds;
pub mod manifest;
pub mod node;
pub mod protocol;
pub mod revision;
pub mod runtime;
pub mod text;
