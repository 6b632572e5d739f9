//! The examples that no short test runs still make a revision, and a pod for a node.

use serde_json::{Value, json};
use static_pod_operator::cli::adopt::import;
use static_pod_operator::manifest::yaml::YamlDocument;

use crate::{node, render};

#[test]
fn the_add_ons_render_to_valid_pods() {
    for (name, expanded) in [("kube-vip", "ens192"), ("haproxy", "10.0.0.3:8443"), ("keepalived", "interface eth0")] {
        let path = format!("{}/examples/{name}/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        let mut documents = YamlDocument::read_all(&path, &std::fs::read(&path).unwrap()).unwrap();
        let set = serde_json::from_value(documents.pop().unwrap().value).unwrap();
        let inputs: Value = documents
            .iter()
            .map(|map| (map.value["metadata"]["name"].as_str().unwrap(), map.value["data"].clone()))
            .collect();
        let rendered = render(&set, &inputs, &node(3));
        let everything = json!([
            rendered.pod,
            rendered.content.files().map(|(_, bytes)| String::from_utf8_lossy(bytes)).collect::<Vec<_>>()
        ])
        .to_string();
        assert!(!everything.contains("${{") && everything.contains(expanded), "{everything}");
        assert_eq!(
            import(&YamlDocument::read(name, rendered.pod.to_string().as_bytes()).unwrap()).unwrap().notes,
            [""; 0]
        );
    }
}
