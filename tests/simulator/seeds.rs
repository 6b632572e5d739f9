//! Running many seeds, and replaying one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use crate::journal::Journal;
use crate::{episodes, scenario};

/// The first seeds are all storms: enough for each expected event to come up several times.
const FIRST_STORMS: u64 = 300;
/// Of the rest, one in so many is. It has no factor in common with the turns that a storm takes by its seed.
const STORM_EVERY: u64 = 41;
const DEFAULT_SEEDS: u64 = 1000;
/// Enough to tell one bug from several.
const MOST_FAILURES: usize = 20;
const TRACE_LINES: usize = 150;

/// A simulator in which these never happen proves nothing.
const EXPECTED: [&str; 46] = [
    "CheckFailed",
    "CheckPassed",
    "DriftEnded",
    "DriftFound",
    "Node marked not Ready",
    "NodeReleased",
    "NodeRemoved",
    "NodeSetBack",
    "PullingImages",
    "RevisionsPruned",
    "RolloutCompleted",
    "adopted manifest updated",
    "broken pod replaced",
    "deleted manifest replaced",
    "deleted pod runs",
    "different manifest refused",
    "different manifest replaced",
    "drain admitted",
    "drain refused by the budget",
    "drift in mid-swap",
    "drift undone by hand",
    "edit repaired",
    "equal manifest adopted",
    "fallback failed",
    "fell back",
    "fell back to the adopted manifest",
    "file repaired",
    "healthy pod replaced",
    "healthy pod replaced behind a firewall",
    "killed between file operations",
    "kubelet rescued",
    "leases read",
    "left in place",
    "direct read contradicts the cache",
    "lost reply",
    "manifest removed",
    "guard succeeded",
    "news from an audit pod",
    "operator crash",
    "peers silent",
    "rollout refused by the budget",
    "set recreated",
    "status conflict",
    "swap in a group",
    "two leaders",
    "upset under a waiting drain",
];

pub fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs a model of Machines on each seed. Every one of the `expected` events must happen on some seed.
pub fn cover_machines(seeds: u64, expected: &[&str], run: fn(u64) -> BTreeSet<&'static str>) {
    let mut events = BTreeSet::new();
    for seed in 0..variable("MACHINE_SEEDS").unwrap_or(seeds) {
        events.extend(catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed} failed")));
    }
    let missing: Vec<&&str> = expected.iter().filter(|event| !events.contains(**event)).collect();
    assert!(missing.is_empty(), "these never happened: {missing:?}");
}

fn is_storm(seed: u64) -> bool {
    seed < FIRST_STORMS || seed.is_multiple_of(STORM_EVERY)
}

fn attempt(seed: u64, journal: &Journal) -> Result<(), String> {
    let run = if is_storm(seed) { scenario::run } else { episodes::run };
    catch_unwind(AssertUnwindSafe(|| run(seed, journal))).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        text.unwrap_or("a panic").to_owned()
    })
}

fn replay(seed: u64) -> (Vec<String>, Result<(), String>) {
    let journal = Journal { lines: Some(RefCell::default()), ..Journal::default() };
    let result = attempt(seed, &journal);
    (journal.lines.unwrap().into_inner(), result)
}

#[test]
fn every_seed_keeps_the_invariants_and_converges() {
    if let Some(seed) = variable("SIMULATOR_SEED") {
        let (lines, result) = replay(seed);
        println!("{}", lines.join("\n"));
        return result.unwrap();
    }
    let (count, next, began) =
        (variable("SIMULATOR_SEEDS").unwrap_or(DEFAULT_SEEDS), AtomicUsize::new(0), Instant::now());
    let (failures, tally) = (Mutex::new(BTreeMap::new()), Mutex::new(BTreeMap::<&str, u64>::new()));
    // Storms find the most, so they come first.
    let mut order: Vec<u64> = (0..count).collect();
    order.sort_by_key(|seed| !is_storm(*seed));
    let work = || {
        let journal = Journal::default();
        let seeds = std::iter::from_fn(|| order.get(next.fetch_add(1, Ordering::Relaxed)).copied());
        for seed in seeds.take_while(|_| failures.lock().unwrap().len() < MOST_FAILURES) {
            if let Err(problem) = attempt(seed, &journal) {
                eprintln!("seed {seed} fails");
                failures.lock().unwrap().insert(seed, problem);
            }
        }
        for (event, times) in journal.tally.into_inner() {
            *tally.lock().unwrap().entry(event).or_default() += times;
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });

    let (failures, tally) = (failures.into_inner().unwrap(), tally.into_inner().unwrap());
    if let Some((&seed, _)) = failures.first_key_value() {
        let (lines, _) = replay(seed);
        println!("{}", lines[lines.len().saturating_sub(TRACE_LINES)..].join("\n"));
        let list: Vec<String> = failures.iter().map(|(seed, problem)| format!("seed {seed}: {problem}")).collect();
        panic!("SIMULATOR_SEED={seed} prints the whole of the trace above\n{}", list.join("\n"));
    }
    println!("{count} seeds in {:.1?}: {tally:#?}", began.elapsed());
    let missing: Vec<&str> = EXPECTED.into_iter().filter(|event| !tally.contains_key(event)).collect();
    if count < DEFAULT_SEEDS {
        // The test harness would hide what `eprintln!` says in a test that passes.
        let notice = format!("with fewer than {DEFAULT_SEEDS} seeds, coverage is not checked; missing: {missing:?}");
        return writeln!(io::stderr(), "{notice}").unwrap();
    }
    assert!(missing.is_empty(), "these never happened: {missing:?}");
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    for seed in (0..3).chain(FIRST_STORMS..FIRST_STORMS + 16) {
        let (first, second) = (replay(seed), replay(seed));
        assert!(!first.0.is_empty() && first == second, "seed {seed}");
    }
}
