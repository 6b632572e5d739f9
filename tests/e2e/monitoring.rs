//! A real Prometheus with the shipped alerts and the dashboard's queries.

use std::fmt::Write;

use serde_json::{Value, json};
use testbed::{Cluster, Options, Server};

use crate::lab::{Lab, PATIENCE, Set, project};

const PORT: u16 = 9090;

/// Debian's build cannot discover targets in Kubernetes. It is given those of the port that the `ServiceMonitor` names.
fn start(lab: &Lab, dir: &std::path::Path) -> Server {
    let scrape = std::fs::read_to_string(project("monitoring/scrape.yaml")).unwrap();
    lab.apply(scrape.split_once("---").unwrap().0).unwrap();
    let mut targets: Vec<String> = Vec::new();
    lab.eventually("the Service to have both replicas", || {
        let ask =
            |path: &str| lab.run(&format!("-n static-pod-operator get endpointslices -o jsonpath={{.items[*]{path}}}"));
        let port = ask(r#".ports[?(@.name=="metrics")].port"#);
        targets = ask(".endpoints[*].addresses[0]").split_whitespace().map(|ip| format!("{ip}:{port}")).collect();
        targets.len() == 2 && !port.is_empty()
    });
    let job = json!({"job_name": "static-pod-operator", "static_configs": [{"targets": targets}]});
    let config = dir.join("prometheus.json");
    let global = json!({"scrape_interval": "5s", "evaluation_interval": "5s"});
    let settings =
        json!({"global": global, "rule_files": [project("monitoring/alerts.yaml")], "scrape_configs": [job]});
    std::fs::write(&config, settings.to_string()).unwrap();
    let args = [
        format!("--config.file={}", config.display()),
        format!("--storage.tsdb.path={}/data", dir.display()),
        format!("--web.listen-address={}", Cluster::server_address(PORT)),
    ];
    lab.serve("prometheus", &args, PORT).unwrap()
}

/// The series that have a number.
fn query(lab: &Lab, prometheus: &Server, expression: &str) -> Vec<Value> {
    let path = expression.bytes().fold("/api/v1/query?query=".to_owned(), |mut path, byte| {
        write!(path, "%{byte:02x}").unwrap();
        path
    });
    let body = lab.http_get(prometheus.address, &path, PATIENCE).unwrap().body;
    let answer: Value = serde_json::from_str(&body).unwrap_or_default();
    answer["data"]["result"].as_array().into_iter().flatten().filter(|it| it["value"][1] != "NaN").cloned().collect()
}

#[test]
#[ignore = "long: the alert waits for three minutes"]
fn prometheus_scrapes_the_operator_a_halt_fires_its_alert_and_the_dashboard_has_data() {
    let Some(lab) = Lab::boot(Options::nodes(2)) else { return };
    let dir = tempfile::tempdir().unwrap();
    let prometheus = start(&lab, dir.path());
    let ask = |expression: &str| query(&lab, &prometheus, expression);
    lab.eventually("both replicas to be scraped", || ask("up == 1").len() == 2);

    let set = Set::web(&lab, "web", 8080, |_| {});
    set.settled(1);
    lab.eventually("the set to be scraped", || !ask("staticpod_set_stable_revision == 1").is_empty());
    set.serve("two");
    set.settled(2);
    set.edit("args", &json!(["--typo"]));
    set.halted(3);
    let firing = || ask(r#"ALERTS{alertstate="firing"}"#);
    lab.eventually("an alert", || !firing().is_empty());
    let alerts: Vec<Value> =
        firing().iter().map(|it| json!([it["metric"]["alertname"], it["metric"]["set"]])).collect();
    assert_eq!(alerts, [json!(["StaticPodRolloutHalted", "web"])]);

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(project("monitoring/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|it| it["targets"].as_array()).flatten();
    let queries: Vec<String> = targets
        .map(|it| it["expr"].as_str().unwrap().replace("$set", ".+").replace("$__rate_interval", "10m"))
        .collect();
    let empty: Vec<&String> = queries.iter().filter(|expression| ask(expression).is_empty()).collect();
    assert!(queries.len() > 10 && empty.is_empty(), "{empty:#?}");
}
