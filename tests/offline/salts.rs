//! No public hash lets anyone confirm a guess at a Secret, and content without one has the hash that it always had.

use serde_json::{Value, json};
use static_pod_operator::api::{RevisionedDeployment, StaticPodSet};
use static_pod_operator::revision::{Content, Input, Salt, assemble, assemble_live};

use crate::{content, node, set, template};

fn salt(set: &StaticPodSet, seed: &str, namespace: &str) -> Salt {
    Salt::of(set.into(), &Input { data: Salt::new_root(seed.as_bytes(), namespace), ..Input::default() }).unwrap()
}

fn mounting(source: &Value) -> Value {
    let mut pod = template(&json!({"image": "web:1"}));
    pod["spec"]["volumes"] = json!([source]);
    json!({"template": pod})
}

fn secret() -> Value {
    json!({"name": "v", "secret": {"secretName": "pin"}})
}

fn pin() -> Input {
    Input { data: [("pin".to_owned(), b"1234".to_vec())].into(), ..Input::default() }
}

/// Even the right guess gives another hash, with no salt or with anyone else's.
#[track_caller]
fn assert_hidden(guess: &Content, shown: impl Fn(&Content) -> String) {
    let (web, other) = (set(&json!({})), StaticPodSet::new("other", set(&json!({})).spec));
    let under = |salt: Salt| shown(&guess.clone().salted(&salt));
    let public = under(salt(&web, "seed", "a"));
    assert_eq!(public, under(salt(&web, "seed", "a")));
    for tried in
        [shown(guess), under(salt(&web, "new", "a")), under(salt(&web, "seed", "b")), under(salt(&other, "seed", "a"))]
    {
        assert_ne!(tried, public);
    }
}

#[test]
fn a_right_guess_gives_none_of_the_public_hashes() {
    let (pin, mut spec) = (pin(), mounting(&secret()));
    let whole = assemble(&set(&spec), &|_| Some(&pin)).unwrap();
    assert_hidden(&whole, |it| it.document.hash().to_string());
    assert_hidden(&whole, |it| it.hash_for(&node(1).facts(&it.document)).unwrap().to_string());

    let deployment = RevisionedDeployment::new("web", serde_json::from_value(spec.clone()).unwrap());
    assert_hidden(&assemble(&deployment, &|_| Some(&pin)).unwrap(), |it| it.render_replica().unwrap().hash.to_string());

    spec["liveVolumes"] = json!(["v"]);
    assert_hidden(&assemble_live(&set(&spec), &|_| Some(&pin)).unwrap(), |it| it.document.hash().to_string());

    let overlay = set(&json!({"overlay": {"mounts": {"/pin": {"secret": "pin"}}}})).spec;
    let overlay = assemble(&StaticPodSet::new("kube-apiserver", overlay), &|_| Some(&pin)).unwrap();
    assert_hidden(&overlay, |it| it.document.shared_name().unwrap().to_string());
}

#[test]
fn content_and_nodes_without_a_secret_get_no_salt() {
    let (inputs, mut spec) =
        (json!({"pin": {"pin": "1234"}}), mounting(&json!({"name": "v", "configMap": {"name": "pin"}})));
    let (public, salt) = (content(&set(&spec), &inputs).unwrap(), salt(&set(&spec), "seed", "a"));
    assert!(public.clone().salted(&salt).encode() == public.encode());

    spec["overrides"] = json!([{"nodes": ["node-2"], "patch": {"spec": {"volumes": [secret()]}}}]);
    let salted = content(&set(&spec), &inputs).unwrap().salted(&salt);
    let on = |content: &Content, number| {
        content.render(&node(number).facts(&content.document), &set(&spec).spec.paths).unwrap()
    };
    assert!(on(&salted, 1) == on(&public, 1));
    assert_ne!(on(&salted, 2).hash, on(&public, 2).hash);
    assert!(Content::decode(|key| salted.encode().remove(key)).unwrap() == salted);
    let stored = json!(salted.document);
    assert_eq!(stored["formatVersion"], 3);
    let shown = format!("{:?} {}", salted.document, on(&salted, 2).pod);
    assert!(!shown.contains(stored["salt"].as_str().unwrap()));
}

#[test]
fn a_node_keeps_an_unsalted_hash_only_for_the_same_content() {
    let web = set(&mounting(&secret()));
    let old = content(&web, &json!({"pin": {"pin": "1234"}})).unwrap();
    let (facts, paths, salt) = (node(1).facts(&old.document), &web.spec.paths, salt(&web, "seed", "a"));
    let running = old.render(&facts, paths).unwrap();
    let known = [running.hash.clone()];
    let same = old.salted(&salt);
    assert_eq!(same.hashes_for(&facts).unwrap().among(&known), running.hash);
    assert!(same.render_as(&running.hash, &facts, paths).unwrap() == Some(running.clone()));

    let changed = content(&web, &json!({"pin": {"pin": "4321"}})).unwrap().salted(&salt);
    assert_eq!(changed.hashes_for(&facts).unwrap().among(&known), changed.hash_for(&facts).unwrap());
    assert!(changed.render_as(&running.hash, &facts, paths).unwrap().is_none());
}

#[test]
fn a_root_that_could_be_guessed_is_refused() {
    let root = Input { data: [("salt".to_owned(), b"short".to_vec())].into(), ..Input::default() };
    assert!(Salt::of((&set(&json!({}))).into(), &root).unwrap_err().contains("at least 16 bytes"));
}
