//! The watchdog's verdicts.

use std::ops::Range;

use static_pod_operator::api::FailureOutcome::{self, FallbackFailed, FellBack, LeftInPlace};

use crate::bench::{Bench, hash};
use crate::operand::Behaviour::{self, CrashLoops, Flaps, Good, NeverHealthy};
use crate::operand::SECRET;

struct Case {
    name: &'static str,
    history: i32,
    new: Behaviour,
    before: fn(&mut Bench),
    /// Comes just after the rename.
    after: fn(&mut Bench),
    /// From the rename to the verdict. The deadline is 20 s, the grace period and the soak 2 s each.
    seconds: Range<usize>,
    failure: Option<(FailureOutcome, &'static str)>,
    kubelet_restarts: u32,
}

const PLAIN: Case = Case {
    name: "a good pod",
    history: 1,
    new: Good,
    before: |_| (),
    after: |_| (),
    seconds: 5..8,
    failure: None,
    kubelet_restarts: 0,
};

fn reboot_without_api(bench: &mut Bench) {
    bench.machine.cut_power(|| false);
    bench.machine.boot();
}

fn judge(cases: impl IntoIterator<Item = Case>) {
    for case in cases {
        let (name, mut bench) = (case.name, Bench::after(case.history));
        (case.before)(&mut bench);
        let token = bench.swap_in(9, case.new);
        (case.after)(&mut bench);
        let seconds = bench.tick_until("the verdict", |bench| bench.state().in_flight().is_none());
        assert!(case.seconds.contains(&seconds), "{name}: the verdict took {seconds} s");

        let report = bench.commit(&token).unwrap();
        let failure = report.failure.as_ref();
        assert_eq!(failure.map(|failure| failure.outcome), case.failure.map(|(outcome, _)| outcome), "{name}");
        if let Some((failure, (_, cause))) = failure.zip(case.failure) {
            assert!(failure.message.contains(cause), "{name}: {}", failure.message);
        }
        let has_fallen_back = matches!(case.failure, Some((FellBack | FallbackFailed, _)));
        assert_eq!(bench.live(), Some(if has_fallen_back { hash(1, Good) } else { hash(9, case.new) }), "{name}");
        assert_eq!(bench.machine.kubelet_restarts.get(), case.kubelet_restarts, "{name}");
        assert!(!bench.machine.has_watchdog(), "{name}: the watchdog stays");
        assert_eq!(bench.commit(&token).unwrap(), report, "{name}: a second pod reports otherwise");
    }
}

#[test]
fn a_pod_is_healthy_only_after_its_own_soak() {
    judge([
        PLAIN,
        Case { name: "a long soak", before: |bench| bench.gate.min_ready_seconds = 10, seconds: 13..16, ..PLAIN },
        Case {
            name: "healthy, but never through the soak",
            new: Flaps,
            seconds: 23..36,
            failure: Some((FellBack, "not healthy after 22 s")),
            ..PLAIN
        },
        Case {
            name: "the old pod answers while it shuts down",
            new: NeverHealthy,
            before: |bench| bench.gate.min_ready_seconds = 0,
            seconds: 23..33,
            failure: Some((FellBack, "fails its readinessProbe")),
            ..PLAIN
        },
    ]);
}

#[test]
fn a_bad_pod_is_replaced_by_the_last_good_one_if_that_is_allowed() {
    judge([
        Case {
            name: "a crash loop",
            new: CrashLoops,
            seconds: 5..12,
            failure: Some((FellBack, "keeps exiting")),
            ..PLAIN
        },
        Case {
            name: "a missed deadline",
            new: NeverHealthy,
            seconds: 23..33,
            failure: Some((FellBack, "not healthy after 22 s")),
            ..PLAIN
        },
        Case {
            name: "policy Never",
            new: CrashLoops,
            before: |bench| bench.gate.may_fall_back = false,
            seconds: 22..26,
            failure: Some((LeftInPlace, "one-way")),
            ..PLAIN
        },
        Case {
            name: "no last known good",
            history: 0,
            new: CrashLoops,
            seconds: 20..24,
            failure: Some((LeftInPlace, "no earlier pod")),
            ..PLAIN
        },
        Case {
            name: "the old pod fails too",
            new: CrashLoops,
            after: |bench| bench.machine.is_sick = true,
            seconds: 52..65,
            failure: Some((FallbackFailed, "not healthy either")),
            ..PLAIN
        },
    ]);
}

#[test]
fn exits_beside_the_previous_pod_are_no_crash_loop() {
    let crowded = || Case { after: |bench| bench.machine.crowded_until = bench.machine.now + 9000, ..PLAIN };
    judge([
        Case { name: "a good pod", seconds: 12..15, ..crowded() },
        Case {
            name: "a pod that exits on its own too",
            new: CrashLoops,
            seconds: 15..18,
            failure: Some((FellBack, "keeps exiting")),
            ..crowded()
        },
        Case {
            name: "the previous pod outlasts the deadline",
            after: |bench| bench.machine.crowded_until = bench.machine.now + 30_000,
            seconds: 32..38,
            failure: Some((FellBack, "has not stopped the previous pod")),
            ..PLAIN
        },
    ]);
}

#[test]
fn only_a_kubelet_that_started_during_the_swap_and_is_stuck_is_restarted() {
    let stuck = || Case { new: NeverHealthy, after: reboot_without_api, ..PLAIN };
    let lost = Some((FallbackFailed, "not healthy either"));
    judge([
        Case { name: "stuck", seconds: 34..45, failure: Some((FellBack, "restarted")), kubelet_restarts: 1, ..stuck() },
        Case {
            name: "stuck, with a crash loop",
            new: CrashLoops,
            seconds: 12..22,
            failure: Some((FellBack, "restarted")),
            kubelet_restarts: 1,
            ..stuck()
        },
        Case {
            name: "stuck, under restartKubelet: false",
            before: |bench| bench.gate.may_restart_kubelet = false,
            seconds: 72..82,
            failure: lost,
            ..stuck()
        },
        Case {
            name: "rebooted, with the API up",
            after: |bench| {
                reboot_without_api(bench);
                bench.machine.has_reached_api.set(true);
            },
            seconds: 23..33,
            failure: Some((FellBack, "fell back")),
            ..stuck()
        },
        Case {
            name: "slow for some other reason",
            after: |bench| {
                (0..5).for_each(|_| bench.tick().unwrap());
                bench.machine.has_reached_api.set(false);
            },
            seconds: 67..77,
            failure: lost,
            ..stuck()
        },
    ]);
}

#[test]
fn the_verdict_quotes_the_log_without_its_secrets() {
    let report = Bench::after(1).update(Some((2, CrashLoops))).unwrap();
    let message = report.failure.unwrap().message;
    assert!(message.contains("exited with code 2") && message.contains("cannot log in with [redacted]"), "{message}");
    assert!(!message.contains(SECRET));
}
