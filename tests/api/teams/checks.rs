//! The Jobs of the checks. The test is their controller; the end-to-end tests have a real one, and real logs.

use serde_json::{Value, json};
use static_pod_operator::api::{CheckOutcome, FailureOutcome, Moment};
use testbed::{Fault, Rule};

use super::crash;
use crate::cli::run;
use crate::lab::{Lab, items, name};
use crate::{assert_mentions, eventually, eventually_some};

fn jobs(lab: &Lab) -> String {
    format!("/apis/batch/v1/namespaces/{}/jobs", lab.namespace)
}

/// Waits for a Job that has not ended. It must be the only one, and have a name that starts so.
#[track_caller]
fn next(lab: &Lab, start: &str) -> Value {
    let mut running = eventually_some(start, || {
        let mut all = items(lab.get(&jobs(lab)));
        all.retain(|job| job["status"]["conditions"].is_null());
        Some(all).filter(|all| !all.is_empty())
    });
    assert!(
        running.len() == 1 && name(&running[0]).starts_with(start),
        "{:?}",
        running.iter().map(name).collect::<Vec<_>>()
    );
    running.remove(0)
}

fn end(lab: &Lab, job: &Value, has_passed: bool) {
    let now = Moment::now().whole_seconds();
    let (kinds, reason) = if has_passed {
        (["SuccessCriteriaMet", "Complete"], "CompletionsReached")
    } else {
        (["FailureTarget", "Failed"], "BackoffLimitExceeded")
    };
    let conditions = kinds.map(|kind| json!({"type": kind, "status": "True", "reason": reason}));
    let status = json!({"startTime": now, "completionTime": has_passed.then_some(now), "conditions": conditions});
    lab.patch(&format!("{}/{}/status", jobs(lab), name(job)), &json!({"status": status}));
}

#[test]
fn checks_gate_each_node_once_and_a_failed_one_puts_it_back() {
    let Some(lab) = Lab::with_nodes(&["node-1", "node-2"]) else { return };
    let mut operator = lab.operator();
    let set = lab.web();
    let container = json!({"name": "check", "image": "localhost/check:1", "args": ["${{ node.ip }}"]});
    let template = json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": {"containers": [container]}}}});
    set.edit(json!({"rollout": {"canary": ["node-1"], "promotedRevision": 2, "checks": {"before": template, "after": template}}}));
    operator.proxy.add(Rule::new(Fault::LoseReply).method("POST").resource("jobs").times(1));
    set.publish("two");

    let first = next(&lab, "web-before-node-");
    let (pod, node) = (&first["spec"]["template"]["spec"], &name(&first)["web-before-".len()..][.."node-1".len()]);
    let other = if node == "node-1" { "node-2" } else { "node-1" };
    let address = lab.get(&format!("/api/v1/nodes/{node}"))["status"]["addresses"][0]["address"].take();
    assert_eq!(
        pod["containers"][0]["env"],
        json!([{"name": "NODE_NAME", "value": node}, {"name": "REVISION", "value": "2"}])
    );
    assert_eq!((&pod["containers"][0]["args"][0], &pod["restartPolicy"]), (&address, &json!("Never")));
    assert_eq!((&first["spec"]["backoffLimit"], &first["spec"]["ttlSecondsAfterFinished"]), (&json!(0), &Value::Null));
    set.edit(json!({"rollout": {"skipNodes": [other]}}));
    end(&lab, &first, false);
    assert_mentions(
        &set.until_says("NodeInstallerDegraded", "CheckFailed"),
        &[node, "its before check ended with an error"],
    );
    let second = next(&lab, &format!("web-before-{node}"));
    assert!(name(&second) != name(&first) && set.starts().len() == 2);
    crash(&lab, &mut operator);
    end(&lab, &second, true);

    let third = next(&lab, &format!("web-after-{node}"));
    set.edit(json!({"rollout": {"skipNodes": null}}));
    crash(&lab, &mut operator);
    let checking = set.until("the next node to wait", |set| {
        set.says("Progressing", "runs its after check") && set.says("Progressing", "is being updated")
    });
    assert_eq!((checking.running(2).len(), checking.claimed(), set.starts().len()), (0, 1, 3));
    end(&lab, &third, true);
    end(&lab, &next(&lab, &format!("web-before-{other}")), true);
    let last = next(&lab, &format!("web-after-{other}"));
    end(&lab, &last, false);
    crash(&lab, &mut operator);

    let halted = set.until("the node to be back", |set| set.is("Stalled") && set.claimed() == 0);
    let failed = &halted.entry(other).unwrap().installation;
    assert_eq!((halted.running(1), halted.running(2)), (vec![other], vec![node]));
    assert_eq!(
        (failed.last_failed_reason, failed.after_check.as_ref().unwrap().outcome),
        (Some(FailureOutcome::FellBack), CheckOutcome::Failed)
    );
    let manifest = std::fs::read_to_string(lab.kubelets.path(other, "/etc/kubernetes/manifests/web.yaml")).unwrap();
    assert_mentions(&manifest, &[failed.current_hash.as_ref().unwrap().as_str()]);
    assert_eq!(run(&lab, "status web --watch", 1, &["Halted"]).out.matches("its after check").count(), 1);
    run(&lab, "promote web", 1, &["revision 2 has failed"]);
    assert_eq!(lab.requests_to_create(&["jobs"]).iter().filter(|sent| sent.code == 201).count(), 5);
    eventually("only the failed Job to stay", || items(lab.get(&jobs(&lab))).iter().map(name).eq([name(&last)]));

    set.edit(json!({"rollout": {"canary": null, "checks": {"before": {"spec": {"template": {"spec": {"containers": [{"name": "${{ vars.x }}"}]}}}}}}, "forceRedeploymentReason": "again"}));
    assert_mentions(&set.until_says("Stalled", "spec.rollout.checks.before"), &["vars.x"]);
    let refused = json!({"spec": {"template": {"spec": {"containers": [{"name": "No Name", "image": "check:1"}]}}}});
    set.edit(json!({"rollout": {"deadlineSeconds": 10, "checks": {"before": refused}}}));
    assert_mentions(&set.until_says("NodeInstallerDegraded", "could not start"), &["No Name"]);
    set.edit(json!({"rollout": {"checks": null}}));
    set.settle(3);
    eventually("the last Job to go", || items(lab.get(&jobs(&lab))).is_empty());
}
