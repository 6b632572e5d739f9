//! Hashes that cover a Secret have a salt, and getting one restarts nothing.

use serde_json::{Value, json};
use static_pod_operator::api::{ContentHash, Revision, StaticPodSet, labels};
use static_pod_operator::common::immutable_secret;
use static_pod_operator::revision::{Content, Input, InputKind, assemble};

use crate::eventually;
use crate::lab::{Lab, NODES, SETS, Set, Version, items, name};

pub const SALT: &str = "secrets/static-pod-operator-salt";

/// [`Lab::spec`], which also mounts the Secret `pin`.
pub fn spec_with_pin(lab: &Lab) -> Value {
    lab.post(&lab.path("secrets"), &json!({"metadata": {"name": "pin"}, "stringData": {"pin": "1234"}}));
    let mut spec = lab.spec();
    spec["template"]["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "pin", "secret": {"secretName": "pin"}}));
    spec
}

/// What anyone can work out from the set and a right guess.
fn guess(set: &Set, pin: &str) -> (StaticPodSet, Content) {
    let object: StaticPodSet = serde_json::from_value(set.now().object.clone()).unwrap();
    let input = |key: &str, text: &str| Input { data: [(key.to_owned(), text.into())].into(), ..Input::default() };
    let (pin, www) = (input("pin", pin), input("index.html", "one"));
    let content = assemble(&object, &|wanted| Some(if wanted.kind == InputKind::Secret { &pin } else { &www }));
    (object, content.unwrap())
}

/// The set `web` with revision 1 as a release without salts stored it. No operator may be running.
pub fn old_set<'a>(lab: &'a Lab, spec: &Value) -> Set<'a> {
    let set = lab.create("web", spec);
    let (object, content) = guess(&set, "1234");
    let hash = content.document.hash();
    let mut secret = immutable_secret(&object, "web-revision-1", "staticpod.dev/revision", &hash, content.encode());
    secret["metadata"]["labels"][labels::REVISION] = json!("1");
    lab.post(&lab.path("secrets"), &secret);
    let status = json!({"latestAvailableRevision": 1, "latestHash": hash});
    let applied = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": {"name": "web"}, "status": status});
    let apply = "apply --server-side --subresource=status --field-manager=staticpod-revision --filename=-";
    lab.cluster.kubectl_with_input(apply.split(' '), &applied.to_string()).unwrap();
    set
}

fn hashes(version: &Version) -> Vec<ContentHash> {
    version.status.members().filter_map(|entry| entry.installation.current_hash.clone()).collect()
}

/// This cluster has no garbage collector.
fn apply_anew<'a>(lab: &'a Lab, set: &Set) -> Set<'a> {
    let spec = set.now().object["spec"].clone();
    lab.delete(&set.path());
    eventually("the set to go", || items(lab.get(SETS)).is_empty());
    for secret in items(lab.get(&lab.path("secrets"))).iter().filter(|it| it["metadata"]["ownerReferences"].is_array())
    {
        let _ = lab.send(http::Method::DELETE, &lab.path(&format!("secrets/{}", name(secret))), &Value::Null);
    }
    let set = lab.create("web", &spec);
    let latest = set.until("a revision", |set| set.status.publication.latest_available_revision.is_some());
    set.settle(latest.status.publication.latest_available_revision.unwrap().0);
    set
}

#[test]
fn an_old_set_gets_its_salt_with_no_needless_revision_or_restart() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let set = old_set(&lab, &spec_with_pin(&lab));
    let _operator = lab.operator();
    let old = hashes(&set.settle(1));
    assert_eq!((lab.created("web-revision-"), set.starts().len()), (0, 3));

    set.edit(json!({"overrides": [{"nodes": ["node-2"], "flags": {"v": "2"}}]}));
    let edited = set.settle(2);
    assert_eq!(set.starts()[3..], ["node-2"]);
    assert_eq!(old.iter().zip(hashes(&edited)).map(|(old, new)| *old == new).collect::<Vec<_>>(), [true, false, true]);
    assert_ne!(edited.status.publication.latest_hash, Some(guess(&set, "1234").1.document.hash()));

    // Two nodes still have unsalted hashes, and only their mirror pods say so.
    let set = apply_anew(&lab, &set);
    assert_eq!((hashes(&set.now()), set.starts().len()), (hashes(&edited), 4));
}

#[test]
fn a_new_set_shows_no_hash_that_a_guess_gives_and_outlives_its_salt() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let mut operator = lab.operator();
    let set = lab.web();
    assert!(lab.find(&lab.path(SALT)).is_none());
    let mut spec = spec_with_pin(&lab);
    spec["template"]["spec"]["containers"][0]["args"] = json!([]);
    set.edit(spec);
    let (settled, pods) = (set.settle(2), json!(set.pods()));
    let right = guess(&set, "1234").1;
    for hash in [right.document.hash(), right.hash_for(&[].into_iter().collect()).unwrap()] {
        assert!(!format!("{} {pods}", settled.object).contains(hash.as_str()));
    }
    let root = lab.get(&lab.path(SALT));
    assert!(
        root["immutable"] == true
            && root["metadata"]["ownerReferences"].is_null()
            && root["metadata"]["labels"].is_null()
    );

    // Another process would make another root.
    operator.stop(rustix::process::Signal::TERM);
    operator.start();
    let set = apply_anew(&lab, &set);
    let before = set.now();
    assert_eq!((hashes(&before), set.starts().len()), (hashes(&settled), 6));

    lab.delete(&lab.path(SALT));
    eventually("another root", || lab.find(&lab.path(SALT)).is_some_and(|new| new["data"] != root["data"]));
    set.edit(json!({"revisionHistoryLimit": 6}));
    let Revision(latest) = before.status.publication.latest_available_revision.unwrap();
    assert_eq!(set.settle(latest).status.publication.latest_hash, before.status.publication.latest_hash);
    assert_eq!(set.starts().len(), 6);
}

#[test]
fn live_volumes_and_observed_values_are_named_by_the_salt() {
    let Some(lab) = Lab::with_nodes(&NODES[..1]) else { return };
    let _operator = lab.operator();
    let mut spec = spec_with_pin(&lab);
    let object = json!({"apiVersion": "v1", "kind": "Secret", "namespace": lab.namespace, "name": "pin"});
    (spec["liveVolumes"], spec["inputs"]) =
        (json!(["pin"]), json!([{"name": "pin", "object": object, "field": "/data/pin"}]));
    lab.post(
        &lab.path("secrets"),
        &json!({"metadata": {"name": "static-pod-operator-salt"}, "stringData": {"salt": "x"}}),
    );
    let set = lab.create("web", &spec);
    set.until_says("Degraded", "static-pod-operator-salt needs at least 16 bytes");

    let root = |text: &str| lab.patch(&lab.path(SALT), &json!({"stringData": {"salt": text.repeat(16)}}));
    root("a");
    let before = set.settle(1).status.publication.clone();
    root("b");
    set.until("both to have new names", |set| {
        let now = &set.status.publication;
        now.inputs_hash != before.inputs_hash
            && now.live.as_ref().map(|it| &it.hash) != before.live.as_ref().map(|it| &it.hash)
    });
    set.settle(1);
    assert_eq!(set.starts().len(), 1);
}
