//! The alerts and the dashboard, as far as they can be checked without an operator to scrape.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use static_pod_operator::manifest::yaml::YamlDocument;
use static_pod_operator::runtime::metrics::{self, WatchMeter};

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The items of the list `inner` in each item of the file's list `outer`.
fn nested(path: &str, outer: &str, inner: &str) -> Vec<Value> {
    let document = YamlDocument::read(path, read(path).as_bytes()).unwrap().value;
    document[outer].as_array().unwrap().iter().flat_map(|item| item[inner].as_array().unwrap().clone()).collect()
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_test() {
    let rules = nested("monitoring/alerts.yaml", "groups", "rules");
    let alerts: Vec<&str> = rules.iter().map(|rule| rule["alert"].as_str().unwrap()).collect();
    let (manual, tests) = (read("docs/monitoring.md"), read("monitoring/alerts.test.yaml"));
    let entries: Vec<&str> = manual.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert_eq!(alerts, entries);
    for alert in alerts {
        assert!(tests.contains(alert), "{alert} has no case in monitoring/alerts.test.yaml");
    }
}

#[test]
fn every_query_of_the_dashboard_is_valid() {
    let rule = |target: &Value| json!({"record": "panel", "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "2m")});
    let rules: Vec<Value> = nested("monitoring/dashboard.json", "panels", "targets").iter().map(rule).collect();
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    let mut promtool = Command::new(testbed::find_tool("promtool").unwrap());
    testbed::run(promtool.args(["check", "rules", "--lint=none"]).arg(file.path())).unwrap();
}

#[test]
fn a_live_watch_does_not_hide_a_stale_one_of_the_same_name() {
    let paths = ["/api/v1/nodes", "/apis/config.openshift.io/v1/nodes"];
    let _pulses = paths.map(WatchMeter::new);
    for live in paths {
        testbed::wait_for("the other watch to age", Duration::from_secs(30), || {
            metrics::heard_from(live);
            let text = metrics::render(None).unwrap();
            let line = text.lines().find(|line| line.starts_with(r#"staticpod_watch_age_seconds{resource="nodes""#));
            let age: f64 = line.unwrap().rsplit_once(' ').unwrap().1.parse().unwrap();
            Ok((age > 1.0).then_some(()))
        })
        .unwrap();
    }
}
