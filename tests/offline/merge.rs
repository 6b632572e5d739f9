//! kubeadm's new manifest, merged with the set's own changes.

use serde_json::{Value, json};
use static_pod_operator::cli::adopt::{ChangedManifest, Merged, merge};

use crate::{node, set, template};

fn merged(base: &Value, ours: &Value, theirs: &Value) -> (Value, Merged) {
    let change = ChangedManifest { node: node(1), base: template(base), changed: template(theirs) };
    let merged = merge(&set(&json!({"template": template(ours)})), &[change]);
    (merged.set["spec"]["template"]["spec"]["containers"][0].clone(), merged)
}

#[test]
fn both_sides_changes_are_kept() {
    let (container, merged) = merged(
        &json!({"image": "api:1", "command": ["api", "--at=10.0.0.1", "--gone=1", "--ours=1", "--removed=1"]}),
        &json!({"image": "api:1", "command": ["api", "--at=${{ node.ip }}", "--gone=1", "--ours=2", "--audit"], "env": [{"name": "A"}]}),
        &json!({"image": "api:2", "command": ["api", "--at=10.0.0.1", "--new=node-1", "--ours=1", "--removed=1"]}),
    );
    let command = ["api", "--at=${{ node.ip }}", "--new=${{ node.name }}", "--ours=2", "--gone=1", "--audit"];
    assert_eq!(container, json!({"name": "web", "image": "api:2", "command": command, "env": [{"name": "A"}]}));
    assert!(
        matches!(&merged.conflicts[..], [only] if only.contains("\"--gone=1\" is not in the regenerated file")),
        "{:?}",
        merged.conflicts
    );
    assert_eq!(merged.set["spec"]["mergedManifests"].as_array().unwrap().len(), 1);
}

#[test]
fn a_conflict_is_named_and_never_keeps_the_old_image() {
    let side = |image: &str, flag: &str| json!({"image": image, "args": [flag]});
    let (container, merged) = merged(&side("api:1", "--v=1"), &side("api:1-patched", "--v=2"), &side("api:2", "--v=3"));
    assert_eq!((&container["image"], &container["args"]), (&json!("api:2"), &json!(["--v=2"])));
    assert_eq!(merged.conflicts.len(), 2);
    assert!(
        merged.conflicts[0]
            .starts_with("spec.containers[web].args[--v]: the set has \"--v=2\" and node-1 has \"--v=3\""),
        "{:?}",
        merged.conflicts
    );
}

#[test]
fn a_file_whose_image_the_set_lacks_is_not_released() {
    let (_, merged) = merged(&json!({"image": "api:2"}), &json!({"image": "api:1"}), &json!({"image": "api:2"}));
    assert!(
        merged.set["spec"]["mergedManifests"].is_null() && merged.conflicts[0].contains("node-1 runs api:2"),
        "{:?}",
        merged.conflicts
    );
}
