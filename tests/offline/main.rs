//! What needs no cluster: files, revisions, adoption and the plans.

#![allow(clippy::unwrap_used)]

mod adopt;
mod architecture;
mod cached;
mod commands;
mod controls;
mod cost;
mod examples;
mod files;
mod inputs;
mod kubeadm;
mod live;
mod machines;
mod manual;
mod merge;
mod monitoring;
mod overlay;
mod packaging;
mod plans;
mod revisions;
mod salts;
mod states;
mod views;
mod yaml;

use serde_json::{Value, json};
use static_pod_operator::api::StaticPodSet;
use static_pod_operator::common::NodeView;
use static_pod_operator::manifest::Invalid;
use static_pod_operator::revision::{Content, Input, Rendered, assemble};

fn set(spec: &Value) -> StaticPodSet {
    StaticPodSet::new("web", serde_json::from_value(spec.clone()).unwrap())
}

/// `node-1` at 10.0.0.1, and so on.
fn node(number: u8) -> NodeView {
    NodeView {
        name: format!("node-{number}").into(),
        uid: format!("uid-{number}").into(),
        ip: Some([10, 0, 0, number].into()),
        labels: [("node-role.kubernetes.io/control-plane".to_owned(), String::new())].into(),
        ready: true,
        ..NodeView::default()
    }
}

/// `inputs` maps the names of ConfigMaps and Secrets to their data.
fn content(set: &StaticPodSet, inputs: &Value) -> Result<Content, Invalid> {
    let input = |data: &Value| Input {
        data: data
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, text)| (key.clone(), text.as_str().unwrap().into()))
            .collect(),
        ..Input::default()
    };
    let inputs: Vec<(&String, Input)> =
        inputs.as_object().unwrap().iter().map(|(name, data)| (name, input(data))).collect();
    assemble(set, &|wanted| inputs.iter().find(|(name, _)| **name == wanted.name).map(|(_, input)| input))
}

fn render(set: &StaticPodSet, inputs: &Value, node: &NodeView) -> Rendered {
    let content = content(set, inputs).unwrap();
    content.render(&node.facts(&content.document), &set.spec.paths).unwrap()
}

fn template(container: &Value) -> Value {
    let mut container = container.clone();
    container["name"] = json!("web");
    json!({"metadata": {"namespace": "kube-system"}, "spec": {"containers": [container]}})
}
