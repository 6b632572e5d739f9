//! Following and steering rollouts.

use std::io::Read;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use static_pod_operator::api::labels::Role;
use testbed::{Fault, FaultProxy, Rule};

use super::{ESCAPES, SECRET, assert_harmless, run, start, start_with};
use crate::kubelets::{BROKEN_FLAG, Step};
use crate::lab::{Lab, NODES, text};
use crate::{assert_mentions, eventually};

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn a_watch_never_takes_the_last_rollout_for_the_one_just_asked_for() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let mut operator = lab.operator();
    let mut spec = lab.spec();
    lab.post(&lab.path("secrets"), &json!({"metadata": {"name": "certs"}, "stringData": {"key": "one"}}));
    spec["liveVolumes"] = json!(["certs"]);
    let volumes = spec["template"]["spec"]["volumes"].as_array_mut().unwrap();
    volumes.push(json!({"name": "certs", "secret": {"secretName": "certs"}}));
    let set = lab.create("web", &spec);
    run(&lab, "status web --watch", 0, &["web: Complete: 3 of 3 nodes run revision 1"]);
    let kubectl_waits = || {
        lab.cluster
            .kubectl(["wait", "sps/web", "--for=condition=Progressing=False", "--timeout=0"])
            .inspect_err(|error| assert_mentions(&error.to_string(), &["condition not met"]))
            .is_err()
    };

    let on_terminal = |no_color: &str| {
        let mut script = Command::new(testbed::find_tool("script").unwrap());
        script.env_clear().env("KUBECONFIG", lab.cluster.kubeconfig()).env("NO_COLOR", no_color);
        script.env("CLI", env!("CARGO_BIN_EXE_static-pod-operator"));
        testbed::run(script.args(["-qec", "\"$CLI\" status web --watch", "/dev/null"])).unwrap()
    };
    assert_mentions(&on_terminal(""), &["\u{1b}[1;32mComplete", "\u{1b}[5F"]);
    assert_harmless(&on_terminal("1").replace('\r', ""));

    // With no operator, the status stays that of the last rollout for as long as the test needs.
    operator.stop(Signal::TERM);
    lab.patch(&lab.path("secrets/certs"), &json!({"stringData": {"key": SECRET}}));
    run(&lab, "status web --watch --timeout 1s", 1, &["Pending", "timed out"]);
    lab.patch(&lab.path("secrets/certs"), &json!({"stringData": {"key": "one"}}));
    run(&lab, "status web --watch", 0, &[]);
    set.publish("two");
    run(&lab, "status --watch --timeout 1", 1, &["Pending", "timed out"]);
    assert!(!kubectl_waits(), "kubectl can tell an edit of an input, so docs/gitops.md is out of date");
    set.publish("one");
    run(&lab, "restart web", 0, &[]);
    assert!(kubectl_waits());

    let proxy = FaultProxy::start_as_admin(&lab.cluster, "watcher").unwrap();
    let mut watch = start_with(proxy.kubeconfig(), "status sps/web --watch");
    watch.until_it_says("Pending");
    let outage = proxy.add(Rule::new(Fault::Status(500)).resource("staticpodsets"));
    watch.until_it_says("trying again");
    proxy.remove(outage);
    operator.start();
    watch.expect(0, &["RollingOut", "Complete: 3 of 3 nodes run revision 2", "NODE"]);
    assert_eq!(set.starts().len(), 6);

    // A refusal of an input that has been put right since is no reason to fail.
    lab.delete(&lab.path("configmaps/www"));
    run(&lab, "status web --watch", 1, &["Blocked", "/www does not exist"]);
    lab.post(&lab.path("configmaps"), &json!({"metadata": {"name": "www"}, "data": {"index.html": "three"}}));
    let printed = run(&lab, "status web --watch -o json", 0, &[]).out;
    let last: Value = serde_json::Deserializer::from_str(&printed).into_iter().last().unwrap().unwrap();
    assert_eq!((&last["state"], column(&last["nodes"], "revision")), (&json!("Complete"), json!([3, 3, 3])));

    lab.post("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": lab.namespace}}));
    let (name, account) = (&lab.namespace, format!("--serviceaccount=default:{}", lab.namespace));
    lab.cluster
        .kubectl(["create", "clusterrole", name, "--verb=get,list,watch", "--resource=*.staticpod.dev"])
        .unwrap();
    lab.cluster.kubectl(["create", "clusterrolebinding", name, "--clusterrole", name, &account]).unwrap();
    let viewer = lab.cluster.kubeconfig_for("default", name).unwrap();
    eventually("the role to take effect", || start_with(&viewer, "status web").end().code == 0);
    start_with(&viewer, "status web --watch").expect(0, &["may not show", "Complete"]);
}

#[test]
fn every_node_says_what_it_waits_for_however_many_there_are() {
    let nodes = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let Some(lab) = Lab::with_nodes(&nodes) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    set.edit(json!({"rollout": {"maxUnavailable": 4, "minAvailable": 10, "skipNodes": ["j"]}}));
    set.publish("two");
    eventually("eight nodes to be held by the budget", || {
        let rows = run(&lab, "status web -o json", 0, &[]).json()["nodes"].take();
        let activity = |index: usize| text(&rows[index]["activity"]).to_owned();
        (0..8).all(|index| activity(index).contains("minAvailable is 10"))
            && [activity(8), activity(9)] == ["waits its turn", "is in spec.rollout.skipNodes"]
    });

    run(&lab, "pause web", 0, &["is paused"]);
    run(&lab, "restart web", 1, &["resume web"]);
    let mut watch = start(&lab, "status web --watch");
    watch.until_it_says("waits for the rollout to be resumed");
    let hold = lab.kubelets.hold(None, Role::Commit, Step::Start);
    set.edit(json!({"rollout": {"minAvailable": null, "maxUpdated": 1}}));
    run(&lab, "resume web", 0, &["is resumed"]);
    watch.until_it_says("Updating");
    drop(hold);
    watch.expect(0, &["Complete: 1 of 10 nodes run revision 2", "waits for spec.rollout.maxUpdated"]);

    set.edit(json!({"managementState": "Removed", "rollout": {"skipNodes": null, "maxUnavailable": "100%"}}));
    run(&lab, "status web --watch", 0, &["Complete: removed from 10 of 10 nodes"]);
    run(&lab, "restart web", 1, &["is Removed"]);
}

#[test]
fn a_rollback_does_not_pass_over_the_good_revision_that_the_nodes_run() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    set.publish("two");
    set.settle(2);

    lab.delete(&lab.path("configmaps/www"));
    run(&lab, "rollback web", 1, &["still run revision 2", "--to 1"]);
    lab.post(&lab.path("configmaps"), &json!({"metadata": {"name": "www"}, "data": {"index.html": "two"}}));

    // Revision 3 reaches no node, and a new node fails on revision 2 for reasons of its own.
    set.edit(json!({"rollout": {"paused": true, "deadlineSeconds": 2}}));
    set.publish("three");
    set.until_says("Progressing", "0 of 3 nodes run revision 3");
    let hold = lab.kubelets.hold(None, Role::Commit, Step::Start);
    lab.kubelets.add("node-4");
    lab.kubelets.set_healthy("node-4", false);
    drop(hold);
    set.until("node-4 to fail", |set| set.entry("node-4").is_some_and(|entry| entry.installation.is_stranded()));
    run(&lab, "rollback web", 0, &["content of revision 2"]);
}

#[test]
fn a_failure_is_reported_explained_gathered_and_rolled_back() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let _operator = lab.operator();
    lab.post(&lab.path("secrets"), &json!({"metadata": {"name": "key"}, "stringData": {"key": "at first"}}));
    let mut spec = lab.spec();
    spec["rollout"]["deadlineSeconds"] = json!(5);
    spec["template"]["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "key", "secret": {"secretName": "key"}}));
    let set = lab.create("web", &spec);
    set.settle(1);
    run(&lab, "rollback web", 1, &["no other revision"]);
    lab.patch(&lab.path("secrets/key"), &json!({"stringData": {"key": SECRET}}));
    run(&lab, "status web -w", 0, &["revision 2"]);
    set.publish(&format!("two{ESCAPES}\n"));
    run(&lab, "status web -w", 0, &["revision 3"]);

    lab.kubelets.set_operand_log(&format!("{ESCAPES} cannot use {SECRET}"));
    spec["template"]["spec"]["containers"][0]["args"] = json!([BROKEN_FLAG, ESCAPES]);
    set.edit(spec);
    run(&lab, "status web --watch", 1, &["Halted", "failed revision 4 (FellBack)", "cannot use [redacted]"]);
    run(&lab, "diff web 1 2", 1, &["file key/key: changed (from a Secret"]);
    run(&lab, "diff web 2", 1, &["-one", "+two", BROKEN_FLAG]);
    for format in ["json", "yaml"] {
        run(&lab, &format!("diff web 1 4 -o {format}"), 1, &["key/key"]);
    }
    assert_eq!(run(&lab, "diff web 3 3", 0, &[]).all, "");
    run(&lab, "diff web 1 9", 2, &["no revision 9", "1, 2, 3, 4"]);

    let mirror = set.pods().into_iter().find(|pod| crate::kubelets::role(pod) == Some(Role::Operand)).unwrap();
    let last_words = json!([{
        "name": "web", "image": "web", "imageID": "", "ready": true, "restartCount": 1,
        "lastState": {"terminated": {"exitCode": 1, "message": SECRET}},
    }]);
    lab.patch(&(crate::lab::pod_path(&mirror) + "/status"), &json!({"status": {"containerStatuses": last_words}}));
    let directory = tempfile::tempdir().unwrap();
    let gather = format!("gather -o {}/bug.tar.gz", directory.path().display());
    let path = run(&lab, &gather, 0, &[]).out;
    run(&lab, &gather, 1, &["exists"]);
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(path.trim()).unwrap()));
    let mut gathered = String::new();
    for mut entry in archive.entries().unwrap().map(Result::unwrap) {
        gathered += entry.path().unwrap().to_str().unwrap();
        entry.read_to_string(&mut gathered).unwrap();
    }
    assert_harmless(&gathered);
    assert_mentions(
        &gathered,
        &["sps/web/status.txt", "RevisionFailed", "[left out]", "kind: Deployment", "web-guard"],
    );

    run(&lab, "rollback web --to 4", 1, &["revision 4 failed", "--force"]);
    let starts = set.starts().len();
    run(&lab, "rollback web", 0, &["revision 3"]);
    run(&lab, "status web -w", 0, &["revision 5 (pinned to the content of revision 3)"]);
    assert_eq!(set.starts().len(), starts);
    run(&lab, "restart web", 1, &["--unpin"]);
    run(&lab, "rollback web", 1, &["already pinned"]);

    lab.delete("/api/v1/namespaces/default/events");
    let history = run(&lab, "history web -o json", 0, &[]).json()["revisions"].take();
    assert_eq!(column(&history, "outcome"), json!(["Completed", "Completed", "Completed", "Failed", "Completed"]));
    run(
        &lab,
        "history web",
        0,
        &["file www/index.html: changed", "revision 4 failed on node-", "content of revision 3"],
    );

    let mut spec = lab.spec();
    (spec["fallback"], spec["revisionHistoryLimit"]) = (json!({"policy": "Never"}), json!(3));
    set.edit(spec);
    run(&lab, "rollback web --unpin", 0, &[]);
    run(&lab, "status web -w", 0, &["revision 6"]);
    run(&lab, "rollback web", 1, &["fallback.policy: Never", "go back to 5"]);
    run(&lab, "rollback web --force", 0, &["revision 5"]);
    run(&lab, "status web -w", 0, &["revision 7"]);
    run(&lab, "status nope", 1, &["there is no set nope"]);
    run(&lab, "history ../web", 1, &["cannot be the name"]);
    run(&lab, "status --context nope", 1, &["nope"]);
}
