//! The production plans and node-side tasks, run against a modelled API server and modelled nodes.
//! See `docs/internals/simulator.md`.

#![allow(clippy::unwrap_used, reason = "a panic is how the model reports a failure")]

mod addresses;
mod api;
mod apply;
mod auditors;
mod bench;
mod budget;
mod checks;
mod conformance;
mod control_plane;
mod controls;
mod crashes;
mod disk;
mod edits;
mod episodes;
mod faults;
mod gate;
mod guards;
mod hand;
mod jobs;
mod joining;
mod journal;
mod kubeadm;
mod kubelet;
mod machine;
mod meddling;
mod operand;
mod operator;
mod ownership;
mod plots;
mod process;
mod races;
mod requests;
mod restores;
mod retention;
mod scenario;
mod seeds;
mod settling;
mod simulation;
mod takeovers;
mod teams;
mod watchdog;
mod watches;

// A quarter of the time would go on allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
