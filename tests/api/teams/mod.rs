//! Canaries, windows, order and checks, and nodes that leave.

mod checks;
mod former;

use std::time::Duration;

use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use static_pod_operator::api::Moment;

use crate::assert_mentions;
use crate::cli::run;
use crate::lab::{LEASE, Lab, NODES, Operator};

/// Its Lease goes too, so that no test waits for that to run out.
fn crash(lab: &Lab, operator: &mut Operator) {
    operator.stop(Signal::KILL);
    lab.delete(LEASE);
    operator.start();
}

#[test]
fn a_revision_stays_on_its_canary_until_it_is_promoted() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let mut operator = lab.operator();
    let mut spec = lab.spec();
    spec["rollout"]["canary"] = json!(["node-3"]);
    let set = lab.create("web", &spec);
    set.settle(1);
    run(&lab, "promote web", 0, &["already runs revision 1"]);
    set.publish("two");
    assert_mentions(
        &set.until_says("Ready", "AwaitingPromotion"),
        &["1 of 3", "promote web", "not updated: node-1, node-2"],
    );
    crash(&lab, &mut operator);
    lab.kubelets.add("node-4");
    set.until("a new node to get the stable revision", |set| {
        set.running(1).len() == 3 && set.says("Ready", "AwaitingPromotion")
    });
    run(&lab, "status web", 0, &["web: Paused", "waits for the canary to be promoted"]);
    assert_eq!((set.now().running(2), set.starts().len()), (vec!["node-3"], 5));

    run(&lab, "promote web --revision 1", 1, &["its latest revision is 2"]);
    run(&lab, "promote web", 0, &["revision 2 is promoted"]);
    set.settle(2);
    set.edit(json!({"rollout": {"canary": ["node-9"]}, "forceRedeploymentReason": "again"}));
    assert_mentions(&set.until_says("Stalled", "canary"), &["has no member", "node-9"]);
    run(&lab, "status web", 0, &["web: Blocked"]);
    set.edit(json!({"rollout": {"canary": ["node-1"]}}));
    set.until("the new canary", |set| set.running(3) == ["node-1"] && set.says("Ready", "AwaitingPromotion"));
    // As it would be written in Git.
    set.edit(json!({"rollout": {"promotedRevision": 3}}));
    set.settle(3);
}

/// A daily window that opens this long from now, in a zone whose offset is no whole hour.
fn window(from_now: Duration, duration: &str) -> (Value, Moment) {
    let minute = (Moment::now() + from_now).0 / 60_000;
    let local = minute + 5 * 60 + 30;
    let start = format!("{:02}:{:02}", local / 60 % 24, local % 60);
    (json!([{"start": start, "duration": duration, "timeZone": "Asia/Kolkata"}]), Moment(minute * 60_000))
}

#[test]
fn a_healthy_pod_waits_for_its_window_unless_its_revision_is_hurried() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let mut operator = lab.operator();
    let ((closed, opens), mut spec) = (window(Duration::from_hours(3), "1h"), lab.spec());
    spec["rollout"]["windows"] = closed;
    let set = lab.create("web", &spec);
    set.settle(1);
    set.publish("two");
    assert_mentions(&set.until_says("Progressing", "AwaitingWindow"), &["0 of 3", "the next window opens on", "IST"]);
    assert_eq!(set.now().status.progress.next_window, Some(opens));
    crash(&lab, &mut operator);
    run(&lab, "status web", 0, &["web: Paused", "waits for the window that opens on"]);
    run(&lab, "promote web", 1, &["pass --now"]);
    assert_eq!(set.starts().len(), 3);
    run(&lab, "promote web --now", 0, &["revision 2 is promoted, and waits for no window"]);
    set.settle(2);

    set.publish("three");
    set.until("the next revision to wait", |set| {
        set.says("Progressing", "0 of 3 nodes run revision 3; the next window")
    });
    let refused = |window: Value| {
        lab.send(Method::PATCH, &set.path(), &json!({"spec": {"rollout": {"windows": [window]}}}))
            .unwrap_err()
            .to_string()
    };
    assert_mentions(&refused(json!({"start": "25:00", "duration": "1h"})), &["windows[0].start"]);
    assert_mentions(&refused(json!({"start": "02:00", "duration": "1h", "days": ["Saturday"]})), &["windows[0].days"]);
    set.edit(json!({"rollout": {"windows": [{"start": "00:00", "duration": "24h", "timeZone": "Europe/Berlim"}]}}));
    assert_mentions(&set.until_says("Stalled", "windows[0].timeZone"), &["Europe/Berlim"]);
    assert_eq!(set.starts().len(), 6);
    set.edit(json!({"rollout": {"windows": window(Duration::ZERO, "1h").0}}));
    assert_eq!(set.settle(3).status.progress.next_window, None);
}

#[test]
fn a_set_waits_for_those_before_it_and_names_a_missing_one_or_a_cycle() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let mut operator = lab.operator();
    let mut spec = lab.spec();
    spec["rollout"]["after"] = json!(["plugin"]);
    let web = lab.create("web", &spec);
    assert_mentions(&web.until_says("NodeInstallerDegraded", "MissingSet"), &["set plugin, which does not exist"]);
    assert_eq!(web.starts().len(), 0);
    let plugin = lab.create("plugin", &lab.spec());
    web.settle(1);
    assert_eq!(plugin.now().running(1), ["node-1"]);

    plugin.edit(json!({"rollout": {"paused": true}}));
    // Both mount this ConfigMap.
    web.publish("two");
    assert_mentions(&web.until_says("Progressing", "AwaitingSets"), &["revision 2", "waits for set plugin to finish"]);
    crash(&lab, &mut operator);
    run(&lab, "status web", 0, &["web: Paused", "node-1", "waits for set plugin to finish"]);
    plugin.edit(json!({"rollout": {"paused": false, "after": ["web"]}}));
    assert_mentions(&web.until_says("Stalled", "cycle"), &["web -> plugin -> web"]);
    assert_mentions(&plugin.until_says("Stalled", "cycle"), &["plugin -> web -> plugin"]);
    assert_eq!((web.starts().len(), plugin.starts().len()), (1, 1));
    plugin.edit(json!({"rollout": {"after": null}}));
    web.settle(2);
    let finished = plugin.history().into_iter().find(|set| set.running(2).len() == 1).unwrap().seen;
    assert!(web.history().iter().all(|set| set.seen > finished
        || set.entry("node-1").is_none_or(|it| it.desire.desired_revision.is_none_or(|it| it.0 == 1))));
}
