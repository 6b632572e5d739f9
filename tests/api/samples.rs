//! What each format version looks like on disks and in clusters. Every later release must read these files as they are.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use static_pod_operator::api::Paths;
use static_pod_operator::manifest::Facts;
use static_pod_operator::node::NodeState;
use static_pod_operator::protocol::{FormatError, Order, Report};
use static_pod_operator::revision::{Content, Input, Observed};

use crate::assert_mentions;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/v1").join(name)
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Later releases may add fields, but may not lose or change one.
fn is_kept(stored: &Value, rewritten: &Value) -> bool {
    match (stored, rewritten) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_kept(value, &rewritten[key])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_kept(old, new))
        }
        _ => stored == rewritten,
    }
}

fn check(directory: &str, count: usize, rewrite: impl Fn(&str) -> Result<String, FormatError>) {
    let files: Vec<PathBuf> = fs::read_dir(path(directory)).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), count);
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        let (mut stored, rewritten) = (parse(&text), parse(&rewrite(&text).unwrap()));
        assert!(is_kept(&stored, &rewritten), "{} became {rewritten}", file.display());
        stored["addedLater"] = json!(true);
        rewrite(&stored.to_string()).unwrap();
        stored["formatVersion"] = json!(2);
        assert_mentions(
            &rewrite(&stored.to_string()).unwrap_err().to_string(),
            &["format version 2 is newer", "upgrade"],
        );
    }
}

#[test]
fn node_states_are_read_whole_and_newer_ones_refused() {
    check("state", 7, |text| NodeState::decode("state.json", text.as_bytes()).map(|state| state.encode()));
}

#[test]
fn orders_are_read_whole_and_newer_ones_refused() {
    check("orders", 9, |text| Order::decode(text).map(|order| order.encode()));
}

#[test]
fn termination_messages_are_read_whole_and_newer_ones_refused() {
    check("reports", 8, |text| Report::decode(text).map(Report::encode));
}

/// A new hash for old content would restart every static pod when the operator is upgraded.
#[test]
fn a_revision_is_read_whole_and_keeps_its_hashes() {
    let content = Content::decode(|key| fs::read(path("revision").join(key)).ok()).unwrap();
    let expected = parse(&fs::read_to_string(path("revision-on-a-node.json")).unwrap());
    let stored = parse(&fs::read_to_string(path("revision/revision.json")).unwrap());
    assert!(is_kept(&stored, &json!(content.document)));
    assert_eq!(content.files().count(), 2);
    assert_eq!(json!(content.document.hash()), expected["contentHash"]);
    let facts: Facts = serde_json::from_value(expected["facts"].clone()).unwrap();
    let rendered = content.render(&facts, &Paths::default()).unwrap();
    assert_eq!(json!(rendered.hash), expected["nodeHash"]);
    assert_eq!(rendered.pod, expected["pod"]);
}

#[test]
fn an_overlay_and_the_base_on_its_node_are_read_whole() {
    let (revision, state) = (include_str!("../samples/v2/revision.json"), include_str!("../samples/v2/state.json"));
    let content = Content::decode(|_| Some(revision.into())).unwrap();
    assert!(is_kept(&parse(revision), &json!(content.document)));
    assert_eq!(json!(content.document.hash()), "eaac6c09396a89ae");
    let facts: Facts = serde_json::from_value(json!({"node.name": "node-1"})).unwrap();
    assert_eq!(json!(content.hash_for(&facts).unwrap()), parse(state)["lastGood"]["hash"]);
    let rewritten = NodeState::decode("state.json", state.as_bytes()).unwrap().encode();
    assert!(is_kept(&parse(state), &parse(&rewritten)), "{rewritten}");
}

/// It is the revision of format 1 with a salt, so a node that runs that one can stay as it is.
#[test]
fn a_salted_revision_is_read_whole_and_keeps_both_hashes() {
    let revision = include_str!("../samples/v3/revision.json");
    let read = |key: &str| {
        if key == "revision.json" { Some(revision.into()) } else { fs::read(path("revision").join(key)).ok() }
    };
    let content = Content::decode(read).unwrap();
    assert!(is_kept(&parse(revision), &json!(content.document)));
    assert_eq!(json!(content.document.hash()), "1a87edd7804be822");
    let old = parse(&fs::read_to_string(path("revision-on-a-node.json")).unwrap());
    let facts: Facts = serde_json::from_value(old["facts"].clone()).unwrap();
    assert_eq!(json!(content.hash_for(&facts).unwrap()), "c3e53a9d72111676");
    let kept = content.render_as(&old["nodeHash"].as_str().unwrap().into(), &facts, &Paths::default());
    assert_eq!(kept.unwrap().unwrap().pod, old["pod"]);
}

#[test]
fn a_newer_revision_is_refused() {
    let refusal = Content::decode(|_| Some(br#"{"formatVersion": 4}"#.to_vec())).err().unwrap();
    assert_mentions(&refusal.to_string(), &["format version 4", "upgrade the operator"]);
}

/// A new origin for the same input would lose its last good value when the operator is upgraded.
#[test]
fn observed_values_are_read_whole_and_still_belong_to_their_input() {
    let file = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let data = fs::read_dir(path("observed")).unwrap().map(Result::unwrap).map(file).collect();
    let observed = Observed::decode(&Input { data, ..Input::default() });
    let object = json!({"apiVersion": "example.com/v1", "kind": "Login", "name": "cluster"});
    let input = serde_json::from_value(json!({"name": "level", "object": object, "field": "/spec/level"})).unwrap();
    assert_eq!(observed.last_good(&input).unwrap().text(), "strict");
}
