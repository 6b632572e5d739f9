//! Many nodes, many sets, and objects that are none of the operator's business. The figures are the benchmark's job.

use serde_json::{Value, json};
use static_pod_operator::api::MOST_NODES;
use static_pod_operator::kinds::static_pod_set::objects::MESSAGE_BYTES;
use testbed::{Fault, Rule};

use crate::lab::{Lab, NODES, Operator, manifest};
use crate::{assert_mentions, eventually};

fn await_renewals(operator: &Operator, count: usize) {
    let before = operator.count("PUT", "leases");
    eventually("the Lease to be renewed", || operator.count("PUT", "leases") >= before + count);
}

#[test]
fn past_the_node_limit_no_node_is_added_and_the_members_carry_on() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    let others: Vec<String> = (NODES.len()..=MOST_NODES).map(|number| format!("other-{number:03}")).collect();
    for name in &others {
        lab.post("/api/v1/nodes", &json!({"metadata": {"name": name}}));
    }
    let any = json!([{"key": "absent", "operator": "DoesNotExist"}]);
    set.edit(json!({"nodeSelector": {"matchLabels": null, "matchExpressions": any}}));
    assert_mentions(&set.until_says("Degraded", "TooManyNodes"), &["501 Nodes", "500", "narrow the selector"]);
    set.publish("two");
    let version = set.until("the members to roll", |set| set.running(2) == NODES);
    assert_eq!(version.status.node_statuses.len(), NODES.len());

    lab.delete(&format!("/api/v1/nodes/{}", others[0]));
    let version = set.until("the set to fill", |set| set.status.node_statuses.len() == MOST_NODES);
    assert_eq!(version.running(2), NODES);
    assert!(!version.says("NodeControllerDegraded", "TooManyNodes"));
    eventually("every new member to be announced", || {
        let events = set.events().join("\n");
        others[1..].iter().all(|name| events.contains(name))
    });
    assert!(set.count_events("NodeAdded") < MOST_NODES / 10);
}

#[test]
fn sets_share_their_watches_and_a_stuck_one_holds_up_no_other() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operator = lab.operator();
    let set = lab.web();
    // Every watch begins with one list, and is renewed without.
    let lists = || {
        let requests = operator.proxy.requests().into_iter().filter(|request| !request.is_watch());
        requests.filter(|request| request.query.contains("limit=") && !request.query.contains("Selector=")).count()
    };
    let before = lists();
    let others = ["stuck", "second", "third"].map(|name| lab.create(name, &lab.spec()));
    for other in &others {
        other.settle(1);
    }
    assert!(before > 0 && lists() == before, "{before} lists became {}", lists());

    let hold = operator.proxy.add(Rule::new(Fault::Hold).path("/stuck"));
    set.publish("two");
    operator.wait_fired(hold, 1);
    set.settle(2);
    assert_eq!(others[0].now().running(1), NODES);
    operator.proxy.remove(hold);
    others[0].settle(2);
}

#[test]
fn unrelated_objects_and_heartbeats_wake_no_plan() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let operator = lab.operator();
    let mut spec = lab.spec();
    spec["operatorLogLevel"] = json!("Trace");
    lab.create("web", &spec).settle(1);
    let plans = || operator.lines().iter().filter(|line| line["message"] == "planned").count();
    await_renewals(&operator, 2);
    let before = plans();

    let other = json!({"name": "other"});
    lab.post("/api/v1/nodes", &json!({"metadata": other}));
    lab.post(&lab.path("secrets"), &json!({"metadata": other}));
    let containers = json!([{"name": "other", "image": "other"}]);
    lab.post(&lab.path("pods"), &json!({"metadata": other, "spec": {"nodeName": "other", "containers": containers}}));
    for node in ["other", NODES[0]] {
        let heartbeat = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]);
        lab.patch(&format!("/api/v1/nodes/{node}/status"), &json!({"status": {"conditions": heartbeat}}));
    }
    await_renewals(&operator, 2);
    assert_eq!(plans(), before);
    lab.kubelets.set_ready(NODES[0], false);
    eventually("a change that matters to wake a plan", || plans() > before);
}

/// Every field that the operator writes, on every node at once, with names as long as a host's can be.
#[test]
fn the_fullest_status_of_the_largest_set_can_be_stored() {
    let Some(lab) = Lab::with_nodes(&[]) else { return };
    let set = lab.create("web", &lab.spec());
    let (message, time, hash) = ("m".repeat(MESSAGE_BYTES / MOST_NODES), "2030-01-01T00:00:00.001Z", "h".repeat(16));
    let setback = json!({"reason": "DuplicateManifest", "message": message, "count": 100, "time": time});
    let attempt =
        json!({"id": hash, "revision": 1000, "hash": hash, "phase": "Waiting", "since": time, "setback": setback});
    let drift = json!({"message": message, "manifest": hash, "repairable": true, "time": time});
    let installation = json!({
        "currentRevision": 999, "currentHash": hash, "settledTime": time, "attempt": attempt, "activity": message,
        "liveSerial": 1_900_000_000_000_i64, "syncFailure": message, "adopted": true, "targetRevision": 1000,
        "lastFailedRevision": 998, "lastFailedHash": hash, "lastFailedToken": hash, "lastFailedTime": time,
        "lastFailedCount": 10, "lastFailedReason": "FallbackFailed", "lastFailedMessage": message,
    });
    let guarding = json!({
        "guard": {"name": "g".repeat(63), "ready": false, "starting": true, "lapse": {"witness": "Guard", "since": time}},
        "guardSuccessor": "g".repeat(63), "guardFailure": message, "audit": "a".repeat(63), "drift": drift,
    });
    for (manager, fields) in [
        ("node-status", json!({"nodeUID": "u".repeat(36), "nodeReady": false})),
        ("revision", json!({"desiredRevision": 1000, "desiredHash": hash})),
        ("prune", json!({"retainedRevisions": [996, 997, 998, 999, 1000], "pruneFailure": message})),
        ("guard", guarding),
        ("installer", installation),
    ] {
        let entry = |number: usize| {
            let mut entry = fields.clone();
            entry["nodeName"] = json!(format!("{number:063}"));
            entry
        };
        let mut object = manifest("web", &Value::Null);
        object.as_object_mut().unwrap().remove("spec");
        object["status"] = json!({"nodeStatuses": (0..MOST_NODES).map(entry).collect::<Vec<_>>()});
        let apply =
            format!("apply --server-side --subresource=status --field-manager=staticpod-{manager} --filename=-");
        lab.cluster.kubectl_with_input(apply.split(' '), &object.to_string()).unwrap();
    }
    let stored = lab.get(&set.path());
    assert_eq!(stored["status"]["nodeStatuses"][MOST_NODES - 1]["lastFailedMessage"], message);
    println!("the set takes {} bytes", stored.to_string().len());
}
