//! The real operator against a real API server, with simulated kubelets and a proxy that breaks its traffic.
//!
//! No test asserts a speed. Latencies are printed, in lines that start with `measured`.
#![allow(clippy::unwrap_used, reason = "the helpers here are test code too")]

mod lab;

mod api_faults;
mod bad_input;
mod budget;
mod cli;
mod cluster_operator;
mod conditions;
mod controls;
mod crd;
mod created_once;
mod files;
mod gitops;
mod guards;
mod inputs;
mod leadership;
mod lifecycle;
mod lost_pods;
mod machines;
mod metrics;
mod node_removal;
mod pod_rules;
mod process;
mod restart;
mod salts;
mod samples;
mod scale;
mod selectors;
mod teams;
mod too_old;

use std::io::Write;
use std::time::{Duration, Instant};

use testbed::kubelets;

/// Twice the slowest thing that is waited for, the end of a dead watch.
const PATIENCE: Duration = Duration::from_mins(2);

#[track_caller]
fn eventually_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    testbed::wait_for(what, PATIENCE, || Ok(probe())).unwrap()
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// Written past the harness's capture, so that a passing run shows it.
fn measured(what: &str, from: Instant, to: Instant) {
    let _ = writeln!(std::io::stderr(), "measured {what}: {} ms", to.saturating_duration_since(from).as_millis());
}

#[track_caller]
fn assert_mentions(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}
