//! Which orders a node takes once etcd has been restored from before its last swap.

use static_pod_operator::api::{Edit, Moment, Refusal, Revision};
use static_pod_operator::protocol::{Latest, Outcome};

use crate::bench::Bench;
use crate::operand::Behaviour::{CrashLoops, Flaps, Good};

/// The latest revision and when it was made, then the generation and the time of the last edit.
fn history((revision, made, generation, edited): (i32, i64, i64, i64)) -> Latest {
    Latest { revision: Revision(revision), made: Moment(made), edit: Some(Edit { generation, time: Moment(edited) }) }
}

#[test]
fn only_an_edit_takes_a_node_away_from_an_edit_that_is_lost() {
    let (by_edit, by_input) = ((3, 30, 3, 30), (3, 30, 1, 10));
    for (title, known, latest, is_local, is_refused) in [
        ("the snapshot's own revision", by_edit, (1, 10, 1, 10), false, true),
        ("a Secret has renewed itself", by_edit, (2, 90, 1, 10), false, true),
        ("and has done so often", by_edit, (9, 99, 1, 10), false, true),
        ("an edit since the restore", by_edit, (2, 90, 2, 90), false, false),
        ("only inputs were lost, and one changes", by_input, (2, 90, 1, 10), false, false),
        ("no restore, and a clock that is behind", by_edit, (5, 29, 10, 29), false, false),
        ("the snapshot has the node at its older revision", by_edit, by_edit, true, true),
    ] {
        let mut bench = Bench::after(2);
        bench.latest = Some(history(known));
        bench.update(Some((3, Good))).unwrap();
        if !is_local {
            bench.latest = Some(history((4, known.1, 9, known.1)));
            assert!(bench.update(Some((4, CrashLoops))).unwrap().failure.is_some());
        }
        (bench.latest, bench.is_local) = (Some(history(latest)), is_local);
        let wanted = if is_local { (2, Good) } else { (latest.0, Flaps) };
        let outcome = bench.stage(Some(wanted)).unwrap().outcome;
        let is_ahead = matches!(outcome, Outcome::Refused { reason: Refusal::Ahead, .. });
        assert_eq!((is_ahead, matches!(outcome, Outcome::Staged { .. })), (is_refused, !is_refused), "{title}");
    }
}
