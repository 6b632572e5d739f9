//! What a node does about an API server's encryption keys.

use std::task::Poll;

use serde_json::{Value, json};
use static_pod_operator::api::FailureOutcome;
use static_pod_operator::node::etcd::Fault;
use static_pod_operator::node::keys::{Config, census};
use static_pod_operator::node::tasks::{self, RestoreOptions, Watchdog};
use static_pod_operator::protocol::{Outcome, Report};

use super::rig::{BROKEN, Rig};
use super::{API, KEY, encrypting};

const ON_HOST: &str = "/etc/kubernetes/pki/keys.yaml";

/// Each of `keys` is `identity`, a name, or `name=secret`.
fn rule(resources: &[&str], keys: &str) -> Value {
    let provider = |key: &str| match key.split_once('=').unwrap_or((key, key)) {
        ("identity", _) => json!({"identity": {}}),
        (name, secret) => json!({"aescbc": {"keys": [{"name": name, "secret": format!("hidden-{secret}")}]}}),
    };
    json!({"resources": resources, "providers": keys.split(' ').map(provider).collect::<Vec<_>>()})
}

fn config(rules: &[Value]) -> String {
    json!({"kind": "EncryptionConfiguration", "resources": rules}).to_string()
}

fn want(rig: &mut Rig, keys: &str) {
    rig.inputs = json!({"keys": {"config.yaml": config(&[rule(&["secrets"], keys)])}});
}

/// Some Secrets under this key, among other things.
fn store(rig: &mut Rig, key: &str) {
    let value = if key == "identity" { "k8s\0".into() } else { format!("k8s:enc:aescbc:v1:{key}:data:more") };
    let others = ["pods/a/b", "pods/a/c", "services/specs/a/b", "masterleases/1"]
        .map(|key| (key.to_owned(), "k8s\0".to_owned()));
    let all = (0..250).map(|number| (format!("secrets/a/{number}"), value.clone())).chain(others);
    rig.etcd.stored = all.map(|(key, value)| (format!("/registry/{key}"), value)).collect();
}

/// The keys that the pod has for a resource, the writer first.
fn keys(rig: &Rig, resource: &str) -> String {
    let (directory, file) = rig.flag(KEY).unwrap().rsplit_once('/').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    let parsed = Config::parse(rig.mounted(&directory, &file).unwrap().as_bytes()).unwrap();
    parsed.ring.keys(resource).iter().map(|key| key.name.replace("aescbc:", "")).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn pass(rig: &Rig) -> Report {
    let report = rig.update(false);
    assert!(report.outcome == Outcome::Concluded && report.failure.is_none(), "{report:?}");
    report
}

/// Its Secrets are under the key `one`.
fn encrypted() -> Rig {
    let mut rig = Rig::new(API);
    rig.spec = encrypting();
    want(&mut rig, "one identity");
    assert!(pass(&rig).primed && !pass(&rig).primed);
    store(&mut rig, "one");
    rig
}

#[test]
fn a_new_key_is_read_first_and_written_once_the_peers_agree() {
    let mut rig = encrypted();
    want(&mut rig, "two one");
    // `identity` goes at once, so even the first pass asks etcd.
    assert!(pass(&rig).primed);
    assert_eq!((keys(&rig, "secrets"), rig.drift()), ("one two identity".into(), None));
    rig.payload = json!({"lacksAgreement": true});
    let (before, report) = (rig.text(), pass(&rig));
    assert!(report.agreement.unwrap().waiting && report.primed && rig.text() == before);
    rig.payload = json!({});
    assert!(!pass(&rig).primed);
    assert_eq!(keys(&rig, "secrets"), "two one");
}

#[test]
fn the_first_pass_keeps_each_resources_writer() {
    let mut rig = encrypted();
    let rules =
        [rule(&["events"], "identity"), rule(&["*.apps"], "three identity"), rule(&["*.*"], "two one identity")];
    rig.inputs = json!({"keys": {"config.yaml": config(&rules)}});
    pass(&rig);
    let found = ["secrets", "events", "deployments.apps", "pods"].map(|resource| keys(&rig, resource));
    assert_eq!(found, ["one two identity", "identity", "identity three", "identity two one"]);
}

#[test]
fn what_stored_data_needs_may_not_go() {
    let mut rig = encrypted();
    for (stored, wanted, words) in [
        ("one", "two identity", "lacks aescbc:one, which 250 secrets are stored with"),
        ("one", "one=other identity", "another secret for aescbc:one"),
        ("identity", "one", "keep `identity: {}`"),
        // Nothing is stored with it yet, but something may be at any moment.
        ("identity", "identity", "lacks aescbc:one, which the running API server writes secrets with"),
    ] {
        store(&mut rig, stored);
        want(&mut rig, wanted);
        let message = rig.refusal();
        assert!(message.contains(words) && !message.contains("hidden"), "{message}");
    }
    store(&mut rig, "one");
    rig.spec = json!({"overlay": {}});
    assert!(rig.refusal().contains("lacks aescbc:one"));
}

#[test]
fn a_key_goes_only_on_the_word_of_etcd_and_the_peers() {
    let mut rig = encrypted();
    let (member, before) = (std::mem::replace(&mut rig.etcd.members[0], Err(Fault::Stalled)), rig.text());
    want(&mut rig, "one");
    assert!(rig.refusal().contains("etcd cannot be asked"));
    (rig.etcd.members[0], rig.payload) = (member, json!({"lacksAgreement": true}));
    assert!(pass(&rig).agreement.unwrap().waiting && rig.text() == before);
    rig.payload = json!({});
    pass(&rig);
    assert_eq!(keys(&rig, "secrets"), "one");
    // Adding one to read needs neither.
    (rig.etcd.members[0], rig.payload) = (Err(Fault::Stalled), json!({"lacksAgreement": true}));
    want(&mut rig, "one two");
    pass(&rig);
    assert_eq!(keys(&rig, "secrets"), "one two");
}

/// As [`encrypted`], from a file on the node, and with a restart to come.
fn encrypted_on_host() -> Rig {
    let mut rig = Rig::new(API);
    rig.put(ON_HOST, &config(&[rule(&["secrets"], "one identity")]));
    rig.spec = json!({"overlay": {"flags": {KEY: ON_HOST}}});
    assert!(pass(&rig).primed && !pass(&rig).primed);
    store(&mut rig, "one");
    rig.spec["forceRedeploymentReason"] = json!("again");
    rig
}

fn edit(rig: &Rig, keys: &str) {
    rig.overwrite(ON_HOST, &config(&[rule(&["secrets"], keys)]));
}

#[test]
fn a_file_that_is_edited_on_the_node_is_judged_against_what_the_server_read() {
    let mut rig = encrypted_on_host();
    edit(&rig, "two identity");
    assert!(rig.refusal().contains("lacks aescbc:one"));
    edit(&rig, "two one");
    pass(&rig);
    assert_eq!(keys(&rig, "secrets"), "one two identity");
    rig.payload = json!({"lacksAgreement": true});
    let own = pass(&rig).agreement.unwrap().keys;
    rig.payload = json!({"peerKeys": [own, "0000000000000000"]});
    assert!(rig.refusal().contains("another node has other keys"));
    rig.payload = json!({"peerKeys": [own]});
    pass(&rig);
    assert_eq!(rig.flag(KEY).unwrap(), ON_HOST);
}

#[test]
fn a_server_that_was_restarted_by_hand_is_judged_by_what_etcd_holds() {
    let mut rig = encrypted_on_host();
    rig.restarts += 1;
    store(&mut rig, "two");
    edit(&rig, "one identity");
    assert!(rig.refusal().contains("lacks aescbc:two"));
    edit(&rig, "three two");
    pass(&rig);
    assert_eq!(keys(&rig, "secrets"), "two three");
}

#[test]
fn a_first_pass_that_fails_does_not_fall_back_to_the_edited_file() {
    let mut rig = encrypted_on_host();
    edit(&rig, "two one identity");
    rig.spec["overlay"]["flags"][BROKEN] = json!("yes");
    assert_eq!(rig.update(false).failure.unwrap().outcome, FailureOutcome::FellBack);
    assert_eq!((keys(&rig, "secrets"), rig.flag(BROKEN), rig.drift()), ("one two identity".into(), None, None));
}

#[test]
fn two_keys_of_one_name_take_two_passes_and_no_more() {
    let mut rig = encrypted();
    want(&mut rig, "one=other one identity");
    assert!(pass(&rig).primed && !pass(&rig).primed);
}

#[test]
fn a_kms_that_would_need_two_rules_is_refused() {
    let mut rig = encrypted();
    let mut both = rule(&["secrets", "configmaps"], "kms one identity");
    both["providers"][0] = json!({"kms": {"apiVersion": "v2", "name": "vault"}});
    rig.inputs = json!({"keys": {"config.yaml": config(&[both])}});
    assert!(rig.refusal().contains("one revision at a time"));
}

#[test]
fn a_second_pass_that_fails_falls_back_to_one_that_reads_its_key() {
    let mut rig = encrypted();
    want(&mut rig, "two one identity");
    pass(&rig);
    rig.spec["overlay"]["flags"][BROKEN] = json!("yes");
    assert_eq!(rig.update(false).failure.unwrap().outcome, FailureOutcome::FellBack);
    assert_eq!(keys(&rig, "secrets"), "one two identity");
    store(&mut rig, "two");
    let restore = |force| rig.on_node(|node| tasks::restore(node, RestoreOptions { previous: true, force }).map(drop));
    assert!(restore(false).unwrap_err().to_string().contains("lacks aescbc:two"));
    restore(true).unwrap();
}

#[test]
fn no_node_falls_back_past_a_key_that_has_been_used() {
    let mut rig = encrypted();
    // As on a node that is late: the revision runs everywhere else, and so takes one pass.
    rig.payload = json!({"stable": true});
    want(&mut rig, "two one identity");
    rig.spec["overlay"]["flags"][BROKEN] = json!("yes");
    let order = rig.stage(false, &json!({"budget": {"peers": [], "needed": 0}})).unwrap();
    store(&mut rig, "two");
    let mut watchdog = Watchdog::new(order.token.clone());
    let mut step = || match rig.on_node(|node| tasks::commit(node, &order)).unwrap() {
        Poll::Ready(report) => report.failure,
        Poll::Pending => rig.on_node(|node| watchdog.tick(node)).map(|_| None).unwrap(),
    };
    let failure = (0..100).find_map(|_| step()).unwrap();
    assert!(
        failure.outcome == FailureOutcome::LeftInPlace && failure.message.contains("lacks aescbc:two"),
        "{failure:?}"
    );
}

#[test]
fn each_key_is_counted() {
    let mut rig = encrypted();
    rig.etcd.stored.insert("/registry/secrets/b/c".into(), "k8s:enc:kms:v2:vault:data".into());
    let found = rig
        .on_node(census)
        .unwrap()
        .into_iter()
        .map(|it| format!("{} {} {:?} {}", it.resource, it.key, it.role, it.objects));
    let expected = ["secrets aescbc:one Writes 250", "secrets identity Reads 0", "secrets kms:v2:vault Missing 1"];
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

#[test]
fn a_configuration_is_the_same_however_it_was_saved() {
    let clean = "kind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n  - aescbc:\n      keys:\n      - {name: one, secret: YQ==}\n";
    let ring = Config::parse(clean.as_bytes()).unwrap().ring;
    assert_eq!(ring.writer("secrets").name, "aescbc:one");
    for saved in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("# keys\n---\n{clean}"),
        clean.replace("YQ==", "\"YQ==\\n\""),
    ] {
        assert_eq!(Config::parse(saved.as_bytes()).unwrap().ring, ring, "{saved:?}");
    }
}
