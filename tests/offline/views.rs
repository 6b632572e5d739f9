//! What the commands print, for statuses and revisions that a cluster seldom holds still for.

use serde_json::{Value, json};
use static_pod_operator::api::{Moment, Revision, StaticPodSet};
use static_pod_operator::cli::view::changes::between;
use static_pod_operator::cli::view::history::{Kept, Ledger, entries};
use static_pod_operator::cli::view::set::{Mirror, Surroundings, report};
use static_pod_operator::cli::view::status::{Health, Overview, RolloutState};
use static_pod_operator::revision::Content;

use crate::{content, set, template};

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": Moment(0)})
}

/// Two nodes, settled at revision 2, and then changed at these JSON pointers.
fn seen(edits: &[(&str, Value)], has_new_inputs: bool) -> Overview {
    let entry = |name: &str| {
        json!({
            "nodeName": name, "nodeUID": name, "nodeReady": true, "guard": {"name": name, "ready": true}, "activity": null, "drift": null,
            "currentRevision": 2, "currentHash": "b", "desiredRevision": 2, "desiredHash": "b",
        })
    };
    let mut object = json!({
        "apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet",
        "metadata": {"name": "web", "generation": 1},
        "spec": {"template": {}},
        "status": {
            "observedGeneration": 1, "latestAvailableRevision": 2, "observedRevision": 2, "haltedRevision": null,
            "nodeStatuses": [entry("b"), entry("a")],
            "conditions": [
                condition("NodeInstallerProgressing", "False", "AllNodesAtLatestRevision", "2 of 2 nodes run revision 2"),
                condition("Progressing", "False", "", ""),
                condition("Available", "True", "", ""),
                condition("RevisionControllerDegraded", "False", "", ""),
                condition("RevisionControllerProgressing", "False", "", ""),
            ],
        },
    });
    for (pointer, value) in edits {
        *object.pointer_mut(pointer).unwrap() = value.clone();
    }
    let set: StaticPodSet = serde_json::from_value(object).unwrap();
    report(&set, &Surroundings { has_new_inputs, ..Surroundings::default() })
}

#[test]
fn a_status_ends_a_watch_only_when_it_is_about_the_last_edit() {
    let halted = ("/status/haltedRevision", json!(2));
    let degraded = |reason| ("/status/conditions/3", condition("RevisionControllerDegraded", "True", reason, ""));
    let unbudgeted = ("/status/conditions/3", condition("GuardControllerDegraded", "True", "NameTaken", ""));
    let resting = |reason: &str| ("/status/conditions/0/reason", json!(reason));
    let drifted = |mends: bool| {
        ("/status/nodeStatuses/0/drift", json!({"message": "", "repairable": true, "mends": mends, "time": Moment(0)}))
    };
    for (edits, has_new_inputs, expected) in [
        (vec![], false, RolloutState::Complete),
        (vec![], true, RolloutState::Pending),
        (vec![("/status", Value::Null)], false, RolloutState::Pending),
        (vec![("/metadata/generation", json!(2))], false, RolloutState::Pending),
        (vec![("/status/latestAvailableRevision", json!(3))], false, RolloutState::Pending),
        (vec![("/status/conditions/0/status", json!("True"))], false, RolloutState::RollingOut),
        (vec![("/status/conditions/1/status", json!("True"))], false, RolloutState::RollingOut),
        (vec![("/status/conditions/2/status", json!("False"))], false, RolloutState::RollingOut),
        (vec![halted.clone()], false, RolloutState::Halted),
        (vec![halted.clone()], true, RolloutState::Pending),
        (vec![halted.clone(), ("/metadata/generation", json!(2))], false, RolloutState::Pending),
        (vec![degraded("InvalidInput")], false, RolloutState::Blocked),
        (vec![degraded("InvalidInput")], true, RolloutState::Blocked),
        (vec![degraded("InvalidInput"), ("/status/conditions/4/status", json!("True"))], true, RolloutState::Pending),
        (vec![degraded("RequestFailed")], true, RolloutState::Pending),
        (vec![degraded("Unconfirmed")], true, RolloutState::Pending),
        (vec![("/status/nodeStatuses/0/guard/ready", json!(false))], false, RolloutState::RollingOut),
        (vec![("/status/nodeStatuses/0/nodeReady", json!(false))], false, RolloutState::RollingOut),
        (vec![("/status/nodeStatuses/0/guard/ready", Value::Null)], false, RolloutState::RollingOut),
        (vec![("/status/nodeStatuses/0/guard", Value::Null)], false, RolloutState::Complete),
        (vec![unbudgeted], false, RolloutState::Blocked),
        (vec![drifted(false)], false, RolloutState::Blocked),
        (vec![drifted(true)], false, RolloutState::RollingOut),
        (vec![resting("Paused")], false, RolloutState::Paused),
        (vec![resting("Capped")], false, RolloutState::Complete),
        (vec![resting("NoNodes")], false, RolloutState::Blocked),
        (vec![resting("Unmanaged")], false, RolloutState::Blocked),
    ] {
        assert_eq!(seen(&edits, has_new_inputs).state, expected, "{edits:?} {has_new_inputs}");
    }
}

#[test]
fn text_from_the_cluster_forges_no_row_and_a_frame_keeps_the_nodes_at_work() {
    let now = seen(&[("/status/nodeStatuses/0/activity", json!("x\ty\nz\u{1b}[2J"))], false);
    let expected = "web: Complete: 2 of 2 nodes run revision 2\n\
                    NODE   REVISION   HEALTH   GUARD   ACTIVITY\n\
                    a      2          Ready    Ready\n\
                    b      2          Ready    Ready   x y z [2J\n";
    assert_eq!(now.text(false), expected);
    assert!(now.frame(1).ends_with("x y z [2J\nand 1 more nodes\n"));
    assert_eq!(now.news(Some(&seen(&[], false))), ["  b  2          Ready     x y z [2J"]);
    assert_eq!(now.news(Some(&now)), [""; 0]);
}

fn page(source: &Value, text: &str) -> Content {
    let mut template = template(&json!({"image": "web:1"}));
    template["spec"]["volumes"] = json!([source]);
    content(&set(&json!({"template": template})), &json!({"www": {"page": text}})).unwrap()
}

fn public(text: &str) -> Content {
    page(&json!({"name": "www", "configMap": {"name": "www"}}), text)
}

#[test]
fn a_file_that_is_secret_on_either_side_is_never_shown() {
    let secret = page(&json!({"name": "www", "secret": {"secretName": "www"}}), "hidden\n");
    for (before, after) in [(&secret, &public("shown\n")), (&public("shown\n"), &secret)] {
        assert_eq!(between(before, after)[0].text(false), ["file www/page: changed (from a Secret, so not shown)"]);
    }
    assert_eq!(between(&public("a\n"), &public("a\r\n"))[0].lines, ["-a", "+a (CRLF)"]);
}

#[test]
fn the_lines_of_a_diff_turn_one_file_into_the_other() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..200 {
        // The first pair is too large to compare line by line.
        let length = if round == 0 { 3000..3001 } else { 0..30 };
        let before: Vec<String> = (0..rng.usize(length)).map(|_| rng.u8(..4).to_string()).collect();
        let mut after = before.clone();
        after.retain(|_| rng.u8(..8) > 0);
        after.insert(rng.usize(..=after.len()), "new".into());
        let [old, new] =
            [&before, &after].map(|lines| public(&lines.iter().flat_map(|line| [line, "\n"]).collect::<String>()));

        let (mut rest, mut patched) = (before.iter().map(String::as_str), Vec::new());
        let changes = between(&old, &new);
        for line in &changes[0].lines {
            match line.split_at(1) {
                ("@", jump) => {
                    let number: usize = jump.trim_start_matches("@ line ").parse().unwrap();
                    patched.extend(rest.by_ref().take(number - 1 - patched.len()));
                }
                ("+", added) => patched.push(added),
                (sign, kept) => {
                    assert_eq!(rest.next(), Some(kept), "round {round}");
                    patched.extend((sign == " ").then_some(kept));
                }
            }
        }
        assert_eq!(patched.into_iter().chain(rest).collect::<Vec<_>>(), after, "round {round}");
    }
}

#[test]
fn history_owns_up_to_gaps_and_a_rollback_skips_what_failed_or_is_the_same() {
    let kept = [(3, "a"), (4, "b"), (6, "c"), (7, "d"), (8, "b")].map(|(number, text)| {
        let content = public(text);
        Kept { number: Revision(number), created: Moment(0), hash: content.document.hash(), content: Ok(content) }
    });
    let record = |revision: i32, outcome: &str| json!({"revision": revision, "outcome": outcome, "time": Moment(1)});
    let records = json!([record(3, "Completed"), record(4, "Completed"), record(6, "Failed")]);
    let ledger =
        Ledger { latest: Some(Revision(8)), records: serde_json::from_value(records).unwrap(), ..Ledger::default() };
    let listed: Vec<String> =
        entries(&kept, &ledger).iter().map(|entry| format!("{:?} {}", entry.outcome, entry.changes[0])).collect();
    let expected = [
        "Completed unknown: the revision before it has been pruned",
        "Completed file www/page: changed",
        "Failed since revision 4",
        "Superseded file www/page: changed",
        "InProgress back to the content of revision 4",
    ];
    assert_eq!(listed, expected);
    assert_eq!(ledger.last_good(&kept), Some(Revision(3)));
}

#[test]
fn a_problem_is_printed_once_however_many_nodes_and_conditions_have_it() {
    let why = "/etc/web is missing on the node; create it";
    let refused = format!("a: {why}\nb: {why}");
    let edits = [
        ("/status/conditions/3", condition("NodeInstallerDegraded", "True", "NodeRefused", &refused)),
        (
            "/status/conditions/4",
            condition("StaticPodDriftDegraded", "True", "Drifted", "a: /etc/web is missing\nb: web.yaml has changed"),
        ),
        ("/status/nodeStatuses/0/activity", json!(format!("will try again: {why}"))),
        ("/status/nodeStatuses/1/activity", json!("will try again: /etc/web is miss...")),
    ];
    let text = seen(&edits, false).text(false);
    assert!(text.ends_with(&format!("will try again\n\n! a, b: {why}\n! b: web.yaml has changed\n")), "{text}");
    assert_eq!(text.matches("/etc/web").count(), 1, "{text}");
}

#[test]
fn a_pod_that_has_yet_to_be_adopted_is_not_absent() {
    let entry = |name: &str| json!({"nodeName": name, "nodeUID": name, "nodeReady": true});
    let mut object = set(&json!({"template": {}}));
    object.status = serde_json::from_value(json!({"nodeStatuses": [entry("a"), entry("b"), entry("c")]})).unwrap();
    let mirror = |node: &str, ready: bool| (node.into(), Mirror { ready, is_known: false });
    let around = Surroundings { has_new_inputs: false, mirrors: Some([mirror("a", true), mirror("b", false)].into()) };
    let health: Vec<Health> = report(&object, &around).nodes.iter().map(|row| row.health).collect();
    assert_eq!(health, [Health::Ready, Health::NotReady, Health::Absent]);
}
