//! What a node with no pod yet accepts.

use serde_json::json;
use static_pod_operator::api::Refusal;
use static_pod_operator::protocol::Outcome;

use crate::bench::Bench;
use crate::operand::Behaviour::Good;

#[test]
fn a_missing_directory_to_read_is_refused_unless_the_other_nodes_run_with_it() {
    for is_stable in [false, true] {
        let mut bench = Bench::after(0);
        bench.is_stable = is_stable;
        bench.edit = |template| {
            template["spec"]["volumes"][0] = json!({"name": "config", "hostPath": {"path": "/absent"}});
            template["spec"]["containers"][0]["volumeMounts"][0]["readOnly"] = json!(true);
        };
        let outcome = bench.update(Some((1, Good))).unwrap().outcome;
        let is_refused = matches!(outcome, Outcome::Refused { reason: Refusal::HostPathMissing, .. });
        assert_eq!((is_refused, outcome == Outcome::Concluded), (!is_stable, is_stable), "{outcome:?}");
    }
}
