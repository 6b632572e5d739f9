//! What `lint` says of a team's controls and of a ControlPlaneSet, and that `diff -f` says it first.

use crate::commands::cli;

const SETS: &str = r#"apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata: {name: web}
spec:
  template: {spec: {containers: [{name: web, image: web, readinessProbe: {tcpSocket: {port: 80}}}]}}
  removeFrom: [old.example.com]
  rollout:
    canary: [node-3]
    after: [plugin]
    windows:
    - days: [Sat, Sun]
      start: 02:00
      duration: 3h
      timeZone: Europe/Berlin
    checks:
      before:
        spec:
          backoffLimit: 1
          template:
            spec:
              containers:
              - {name: backup, image: backup, args: ["${{ node.name }}"]}
---
apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata: {name: plugin}
spec:
  overlay: {flags: {v: 2}}
  rollout: {paused: false}
---
apiVersion: staticpod.dev/v1alpha1
kind: ControlPlaneSet
metadata: {name: masters}
spec:
  selector: {matchLabels: {role: master}}
  template:
    metadata: {namespace: machines, labels: {role: master}}
    spec: {providerSpec: {}}
  failureDomains:
  - {name: a, patch: {spec: {}}}
  - {name: b, patch: {}}
"#;

#[test]
fn lint_gives_the_line_of_each_mistake() {
    let clean = cli("lint -f given.yaml", SETS);
    assert_eq!(
        (clean.code, clean.out.matches(" is valid").count(), clean.out.lines().count()),
        (0, 3, 3),
        "{}",
        clean.out
    );
    for (from, to, expected) in [
        (
            "old.example",
            "Old_example",
            "6: error: spec.removeFrom[0]: \"Old_example.com\" cannot be the name of a node",
        ),
        ("[node-3]", "['node-3, node-2']", "8: error: spec.rollout.canary[0]"),
        (
            "[node-3]",
            "[node-3]\n    skipNodes: [node-3]",
            "8: error: spec.rollout.canary: all of these are in skipNodes",
        ),
        ("[plugin]", "[sps/plugin]", "9: error: spec.rollout.after[0]: \"sps/plugin\" cannot be the name of a set"),
        ("[plugin]", "[web]", "9: error: spec.rollout.after[0]: makes a cycle of sets: web -> web"),
        (
            "{paused: false}",
            "{after: [web]}",
            "29: error: spec.rollout.after[0]: makes a cycle of sets: plugin -> web -> plugin",
        ),
        ("{paused: false}", "{}\n  removeFrom: [a]", "30: error: spec.removeFrom: removeFrom needs a template"),
        ("Sun]", "Sunday]", "11: error: spec.rollout.windows[0].days[1]: must be one of Mon"),
        ("02:00", "2am", "12: error: spec.rollout.windows[0].start: must be a time of day"),
        ("3h", "3 hours", "13: error: spec.rollout.windows[0].duration: must be from 1s to 168h"),
        ("Berlin", "Berlim", "14: error: spec.rollout.windows[0].timeZone: \"Europe/Berlim\" is not a time zone"),
        ("timeZone", "timezone", "14: error: spec.rollout.windows[0].timezone: unknown field"),
        ("backoffLimit", "backofLimit", "18: error: spec.rollout.checks.before.spec.backofLimit: not a field of a Job"),
        ("Limit: 1", "Limit: one", "18: error: spec.rollout.checks.before.spec.backoffLimit: invalid type"),
        ("image: backup, ", "", "22: error: spec.rollout.checks.before.spec.template.spec.containers[0].image"),
        ("node.name", "node.nam", "22: error: spec.rollout.checks.before.spec.template.spec.containers[0].args[0]"),
        (
            "              containers:",
            "              containerz:",
            "20: error: spec.rollout.checks.before.spec.template.spec.containers: a check needs",
        ),
        ("{name: masters}", "{name: a.b}", "33: error: metadata.name"),
        ("{matchLabels: {role: master}}", "{}", "35: error: spec.selector: an empty selector"),
        (
            "labels: {role: master}}\n    spec",
            "labels: {role: worker}}\n    spec",
            "40: error: spec.failureDomains[0]: in its Machine, the labels do not match",
        ),
        ("{name: b, patch: {}}", "{name: a, patch: {}}", "41: error: spec.failureDomains[1].name: a is used twice"),
        (
            "{name: b, patch: {}}",
            "{name: b, patch: {status: {}}}",
            "41: error: spec.failureDomains[1]: in its Machine, the patch sets status",
        ),
    ] {
        assert_eq!(SETS.matches(from).count(), 1, "{from}");
        let ended = cli("lint -f given.yaml", SETS.replace(from, to));
        assert!(
            ended.code == 1 && ended.out.contains(&format!("given.yaml:{expected}")),
            "{to}: {}{}",
            ended.out,
            ended.err
        );
    }
    let elsewhere = cli("lint -f given.yaml", SETS.replace("[plugin]", "[kms]"));
    assert!(
        elsewhere.code == 0 && elsewhere.out.contains(":9: note: spec.rollout.after[0]: set kms is not in these files")
    );
}

#[test]
fn diff_refuses_what_lint_would_before_it_looks_for_a_cluster() {
    let ended = cli("diff -f given.yaml", SETS.replace("Berlin", "Berlim").replace("node-3", "Node-3"));
    let places: Vec<&str> = ended.err.lines().map(|line| line.split(": spec").next().unwrap()).collect();
    assert_eq!((ended.code, places), (2, vec!["error: given.yaml:14", "error: given.yaml:8"]));
}
