//! Commands outlast a restart of the API server.

use serde_json::json;
use testbed::{Fault, FaultProxy, Rule};

use super::{file, start, start_with};
use crate::lab::{Lab, manifest};

#[test]
fn every_command_that_is_started_during_a_restart_finishes_after_it() {
    let Some(lab) = Lab::with_nodes(&["node-1"]) else { return };
    let _operator = lab.operator();
    let set = lab.web();
    set.publish("two");
    set.settle(2);
    let (given, folder) = (file(&[manifest("web", &lab.spec())]), tempfile::tempdir().unwrap());
    let (given, archive) = (given.path().display(), folder.path().join("report.tar.gz"));

    lab.cluster.stop_api_server().unwrap();
    let commands = [
        ("status web".to_owned(), 0, "node-1"),
        ("history web".into(), 0, "Completed"),
        ("diff web 1 2".into(), 1, "+two"),
        (format!("diff -f {given}"), 0, "no change"),
        (format!("render -f {given} --node node-1"), 0, "localhost/web:1"),
        ("certs web -o json".into(), 0, "items"),
        ("resume web".into(), 0, "was not paused"),
        (format!("gather -o {}", archive.display()), 0, "report.tar.gz"),
    ];
    let mut running = commands.each_ref().map(|(words, ..)| start(&lab, words));
    let impatient = start(&lab, "status web --retry-for 0").end();
    for run in &mut running {
        run.until_it_says("the API server is away");
    }
    lab.cluster.start_api_server().unwrap();
    assert!(impatient.code == 1 && impatient.all.contains("cannot read web"), "{}", impatient.all);
    for (run, (_, code, words)) in running.into_iter().zip(commands) {
        run.expect(code, &[words]);
    }

    // An edit whose answer is lost is made once, and a refusal by a ready server is not waited out.
    let proxy = FaultProxy::start_as_admin(&lab.cluster, "admin").unwrap();
    let lost = proxy.add(Rule::new(Fault::LoseReply).method("PATCH").times(1));
    let generation = lab.get(&set.path())["metadata"]["generation"].as_i64().unwrap();
    start_with(proxy.kubeconfig(), "pause web").expect(0, &["is paused"]);
    assert_eq!((proxy.fired(lost), &lab.get(&set.path())["metadata"]["generation"]), (1, &json!(generation + 1)));
    proxy.add(Rule::new(Fault::Status(403)).method("PATCH"));
    assert!(!start_with(proxy.kubeconfig(), "resume web").expect(1, &["cannot edit web"]).all.contains("away"));
}
