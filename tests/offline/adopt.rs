//! One set from several nodes' pods.

use fastrand::Rng;
use serde_json::{Value, json};
use static_pod_operator::cli::adopt::{NodePod, adopt};
use static_pod_operator::manifest::differences;
use static_pod_operator::manifest::yaml::{self, YamlDocument};

use crate::{node, render, set, template};

fn adopted(templates: &[Value]) -> Value {
    let pods = templates
        .iter()
        .zip(1..)
        .map(|(template, number)| NodePod { node: Some(node(number)), template: template.clone() });
    let printed = yaml::write(&adopt("web", pods.collect()).0).unwrap();
    YamlDocument::read("set", printed.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{printed}")).value["spec"]
        .clone()
}

#[test]
fn names_and_addresses_become_references_and_the_rest_variables() {
    let member = |number: u8, quota: u8| {
        let all = "--initial-cluster=node-1=10.0.0.1,node-2=10.0.0.2,node-3=10.0.0.3";
        template(
            &json!({"command": ["etcd", format!("--name=node-{number}"), format!("--url=https://10.0.0.{number}:2379,10.0.0.{number}0"), all, format!("--quota={quota}")]}),
        )
    };
    let spec = adopted(&[member(1, 2), member(2, 8), member(3, 2)]);
    let command = &spec["template"]["spec"]["containers"][0]["command"];
    assert_eq!(command[1], "--name=${{ node.name }}");
    assert_eq!(command[2], "--url=${{ vars.URL }}");
    assert_eq!(command[3], member(1, 2)["spec"]["containers"][0]["command"][3]);
    assert_eq!((&command[4], &spec["vars"]), (&json!("--quota=${{ vars.QUOTA }}"), &json!({"QUOTA": "2"})));
    assert_eq!((&spec["overrides"][1]["vars"]["QUOTA"], &spec["rollout"]), (&json!("8"), &Value::Null));
}

fn word(rng: &mut Rng, number: u8) -> String {
    let (name, ip) = (format!("node-{number}"), format!("10.0.0.{number}"));
    let pieces = [
        "--a=", "--b", &name, &ip, "node-1", "$", "${{", "}}", " ", "0", "no", "1.5", ":", "#", "\n", "é", "'", "0x",
        "_",
    ];
    (0..rng.usize(..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

/// Nodes draw alike from `shared`, and now and then from their own.
fn pod(shared: &mut Rng, own: &mut Rng, number: u8) -> Value {
    let mut draw = || {
        let common = shared.fork();
        if own.u8(..5) == 0 { own.fork() } else { common }
    };
    let args: Vec<String> = (0..draw().usize(..4)).map(|_| word(&mut draw(), number)).collect();
    let env: Vec<Value> = (0..draw().usize(1..4))
        .map(|_| json!({"name": draw().char('A'..='D'), "value": word(&mut draw(), number)}))
        .collect();
    let mut pod = template(&json!({"image": "web:1", "args": args, "env": env}));
    if draw().bool() {
        pod["spec"]["securityContext"] = json!({"runAsUser": draw().u8(..2)});
    }
    if draw().bool() {
        pod["metadata"]["annotations"] = json!({"note": word(&mut draw(), number)});
    }
    let source = if draw().bool() {
        json!({"name": "v", "emptyDir": {}})
    } else {
        json!({"name": "v", "hostPath": {"path": word(&mut draw(), number)}})
    };
    pod["spec"]["volumes"] = json!([source]);
    pod
}

#[test]
fn rendering_an_adopted_set_gives_each_node_its_own_pod_back() {
    for seed in 0..600 {
        let mut own = Rng::with_seed(!seed);
        let pods: Vec<Value> =
            (1..=own.u8(1..=3)).map(|number| pod(&mut Rng::with_seed(seed), &mut own, number)).collect();
        let spec = adopted(&pods);
        for (pod, number) in pods.iter().zip(1..) {
            let mut pod = pod.clone();
            pod["metadata"]["name"] = json!("web");
            let found: Vec<String> = differences(&render(&set(&spec), &json!({}), &node(number)).pod, &pod)
                .iter()
                .map(ToString::to_string)
                .collect();
            assert!(found.is_empty(), "seed {seed}, node {number}: {found:?}\n{spec:#}");
        }
    }
}
