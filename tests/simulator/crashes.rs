//! Each node-side task, interrupted after every file operation. The machine itself checks, after each change to its
//! disk, that the manifest is whole and has its files.

use std::collections::BTreeSet;

use fastrand::Rng;
use static_pod_operator::api::ContentHash;
use static_pod_operator::node::tasks;
use static_pod_operator::node::tasks::RestoreOptions;
use static_pod_operator::protocol::{Outcome, Permit, Prune, Refusal};

use crate::bench::{Bench, Interrupted, PREVIOUS, SET, hash, token_of};
use crate::disk::Mishap;
use crate::machine::layout;
use crate::operand::Behaviour::{CrashLoops, Good};

/// Where a power cut can end in more ways than this, they are sampled.
const MOST_OUTCOMES: u64 = if cfg!(debug_assertions) { 4 } else { 64 };

struct Job {
    /// How many good revisions the node has been through.
    history: i32,
    work: fn(&mut Bench) -> Result<(), Interrupted>,
    /// The good revision that runs afterwards.
    result: Option<i32>,
}

const FIRST_INSTALL: Job = Job { history: 0, work: |bench| bench.update(Some((1, Good))).map(drop), result: Some(1) };
const UPDATE: Job = Job { history: 1, work: |bench| bench.update(Some((2, Good))).map(drop), result: Some(2) };
const FALLBACK: Job = Job { history: 1, work: |bench| bench.update(Some((2, CrashLoops))).map(drop), result: Some(1) };
const PRUNE: Job = Job { history: 3, work: prune, result: Some(3) };
const RESTORE: Job = Job { history: 2, work: restore, result: Some(1) };
const REMOVAL: Job = Job { history: 2, work: |bench| bench.update(None).map(drop), result: None };

fn prune(bench: &mut Bench) -> Result<(), Interrupted> {
    bench.report(|node| tasks::prune(node, &Prune { keep: BTreeSet::new() })).map(drop)
}

/// An interrupted `--previous` may have stepped back already, and then a plain restore finishes it.
fn restore(bench: &mut Bench) -> Result<(), Interrupted> {
    bench.run(|node| drop(tasks::restore(node, PREVIOUS).or_else(|_| tasks::restore(node, RestoreOptions::default()))))
}

/// Calls `check` once for each operation of the job, with the mishap having come just after it.
fn at_every_operation(job: &Job, mishap: Mishap, check: impl Fn(Bench)) {
    let start = Bench::after(job.history);
    let mut whole = start.clone();
    (job.work)(&mut whole).unwrap();
    assert_done(job, whole.clone());
    let operations = whole.machine.disk.operations() - start.machine.disk.operations();
    assert!(operations > 5);
    for operation in 1..=operations {
        println!("{mishap:?} after operation {operation} of {operations}");
        let mut bench = start.clone();
        bench.machine.disk.after(operation, mishap);
        if mishap == Mishap::Kill {
            (job.work)(&mut bench).unwrap_err();
        }
        check(bench);
    }
}

fn reboot(bench: &mut Bench, survives: impl FnMut() -> bool) {
    bench.machine.cut_power(survives);
    bench.machine.boot();
    bench.machine.has_reached_api.set(true);
}

/// The ways in which the node may come back from a power cut now.
fn reboots(bench: &Bench) -> impl Iterator<Item = Bench> {
    let mut choices = 0;
    bench.machine.disk.clone().lose_power(|| {
        choices += 1;
        true
    });
    let (ways, mut rng) = (1u64 << choices.min(63), Rng::with_seed(bench.machine.disk.operations() as u64));
    (0..ways.min(MOST_OUTCOMES)).map(move |way| {
        let mut bits = if ways <= MOST_OUTCOMES || way == 0 { way } else { rng.u64(..) };
        let mut copy = bench.clone();
        reboot(&mut copy, || {
            bits = bits.rotate_right(1);
            bits >> 63 == 1
        });
        copy
    })
}

fn assert_sound(job: &Job, bench: &Bench) {
    assert!(bench.live().is_some() || job.history == 0 || job.result.is_none(), "the manifest is gone");
    let directories = bench.machine.disk.names(&layout(SET).home());
    let directories = directories.iter().filter_map(|name| ContentHash::parse(name));
    for hash in directories.chain(bench.state().record.last_good().map(|good| good.hash.clone())) {
        bench.machine.assert_directory(SET, &hash);
    }
}

/// What has been reported as done stays done, whatever a power cut loses.
fn assert_done(job: &Job, mut bench: Bench) {
    let state = bench.state();
    reboot(&mut bench, || false);
    assert_eq!(bench.live(), job.result.map(|number| hash(number, Good)));
    assert_eq!(bench.state(), state);
    assert_eq!(state.record.last_good().map(|good| good.hash.clone()), bench.live());
    assert!(!bench.machine.has_watchdog(), "a watchdog is left behind");
    assert!(job.result.is_some() || bench.machine.disk.names(&layout(SET).home()).is_empty(), "files are left behind");
    assert_sound(job, &bench);
}

/// With nobody's help the node gets back to a healthy pod, and the job can then be done again.
fn assert_recovers(job: &Job, mut bench: Bench) {
    assert_sound(job, &bench);
    bench.tick_until("a healthy pod", |bench| bench.live().is_none() || bench.is_healthy());
    (job.work)(&mut bench).unwrap();
    assert_done(job, bench);
}

fn survives_interruption(job: &Job) {
    at_every_operation(job, Mishap::Kill, |bench| {
        reboots(&bench).for_each(|bench| assert_recovers(job, bench));
        // The next task must not build on what the killed one left unsynced.
        let mut pruned = bench.clone();
        pruned.tick().and_then(|()| prune(&mut pruned)).unwrap();
        reboots(&pruned).for_each(|bench| assert_sound(job, &bench));
        assert_recovers(job, bench);
    });
}

#[test]
fn a_first_install_survives_interruption() {
    survives_interruption(&FIRST_INSTALL);
}

#[test]
fn an_update_survives_interruption() {
    survives_interruption(&UPDATE);
}

#[test]
fn a_fallback_survives_interruption() {
    survives_interruption(&FALLBACK);
}

#[test]
fn a_prune_survives_interruption() {
    survives_interruption(&PRUNE);
}

#[test]
fn a_restore_survives_interruption() {
    survives_interruption(&RESTORE);
}

#[test]
fn a_removal_survives_interruption() {
    survives_interruption(&REMOVAL);
}

#[test]
fn the_node_keeps_a_healthy_pod_wherever_the_disk_fills() {
    for job in [FIRST_INSTALL, UPDATE, FALLBACK, PRUNE, RESTORE, REMOVAL] {
        at_every_operation(&job, Mishap::Fill, |mut bench| {
            let _ = (job.work)(&mut bench);
            bench.tick_until("a healthy pod on a full disk", |bench| bench.live().is_none() || bench.is_healthy());
            bench.tick_until("the verdict on a full disk", |bench| bench.state().in_flight().is_none());
            bench.machine.disk.is_full.set(false);
            assert_recovers(&job, bench);
        });
    }
}

fn is_superseded(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Refused { reason: Refusal::Superseded, .. })
}

#[test]
fn an_old_commit_after_a_new_one_changes_nothing() {
    let mut bench = Bench::after(1);
    let never_run = token_of(&bench.stage(Some((2, Good))).unwrap()).unwrap();
    let finished = token_of(&bench.stage(Some((3, Good))).unwrap()).unwrap();
    assert!(is_superseded(&bench.commit(&never_run).unwrap().outcome));
    bench.commit(&finished).unwrap();
    bench.update(Some((4, Good))).unwrap();
    for old in [never_run, finished] {
        assert!(is_superseded(&bench.commit(&old).unwrap().outcome));
        assert_eq!(bench.live(), Some(hash(4, Good)));
    }
}

#[test]
fn an_old_stage_after_a_new_one_only_costs_a_retry() {
    let mut bench = Bench::after(1);
    let new = token_of(&bench.stage(Some((3, Good))).unwrap()).unwrap();
    bench.stage(Some((2, Good))).unwrap();
    assert!(is_superseded(&bench.commit(&new).unwrap().outcome));
    assert_eq!(bench.live(), Some(hash(1, Good)));

    let bad = bench.swap_in(4, CrashLoops);
    bench.stage(Some((2, Good))).unwrap();
    assert!(bench.commit(&bad).unwrap().failure.is_some(), "the swap keeps its watchdog");
    assert_eq!(bench.live(), Some(hash(1, Good)));
}

#[test]
fn a_prune_keeps_what_runs_what_is_staged_and_the_way_back() {
    let mut bench = Bench::after(2);
    bench.swap_in(3, CrashLoops);
    bench.stage(Some((4, Good))).unwrap();
    prune(&mut bench).unwrap();
    let kept: BTreeSet<ContentHash> = bench.state().directories.into_keys().collect();
    assert_eq!(kept, [hash(2, Good), hash(3, CrashLoops), hash(4, Good)].into());
}

#[test]
fn a_healthy_pod_is_not_replaced_on_a_permit_that_takes_it_for_broken_or_absent() {
    for permit in [Permit::Broken, Permit::FirstInstall, Permit::Budget { peers: Vec::new(), needed: 1 }] {
        let mut bench = Bench::after(1);
        let token = token_of(&bench.stage(Some((2, Good))).unwrap()).unwrap();
        bench.commit_once(&token, &permit).unwrap();
        bench.tick().unwrap();
        assert!(bench.commit_once(&token, &permit).unwrap().is_some());
        assert!(is_superseded(&bench.commit(&token).unwrap().outcome), "a refusal voids the token");
        assert_eq!(bench.live(), Some(hash(1, Good)));
    }
}

#[test]
fn a_token_that_has_been_reported_survives_a_power_cut() {
    let mut bench = Bench::after(0);
    let token = token_of(&bench.stage(Some((1, Good))).unwrap()).unwrap();
    reboot(&mut bench, || false);
    bench.commit(&token).unwrap();
    assert_done(&FIRST_INSTALL, bench);
}
