//! Encryption over many Secrets.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::json;

use super::{API, refuse, set, succeed, unnoticed};
use crate::lab::{BINARY, Lab, RESOURCES, says};

const DECODED: &str = "go-template={{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}";
const SECRETS: u64 = 2000;
const FIRST_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const OTHER_KEY: &str = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";

fn give_key(lab: &Lab, name: &str, secret: &str) {
    let providers = json!([{"aescbc": {"keys": [{"name": name, "secret": secret}]}}, {"identity": {}}]);
    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets", "staticpodsets.staticpod.dev"], "providers": providers}],
    });
    let metadata = json!({"name": "keys", "namespace": "kube-system"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"config.yaml": config.to_string()}});
    lab.apply(&secret.to_string()).unwrap();
}

/// The Secrets under each key that has any.
fn holdings(lab: &Lab) -> BTreeMap<String, u64> {
    let listing = super::listing(lab, "encryption status").unwrap_or_else(|| panic!("{}", lab.diagnosis()));
    let items =
        listing["items"].as_array().unwrap().iter().filter(|it| it["resource"] == "secrets" && it["objects"] != 0);
    items.map(|it| (it["key"].as_str().unwrap().into(), it["objects"].as_u64().unwrap())).collect()
}

fn fill(lab: &Lab) {
    let secret = |number| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("s-{number:04}")}, "stringData": {"n": format!("{number}")}});
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for part in 0..8 {
            let (file, items) =
                (folder.path().join(part.to_string()), (part..SECRETS).step_by(8).map(secret).collect::<Vec<_>>());
            std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
            scope.spawn(move || lab.run(&format!("create --validate=false -f {}", file.display())));
        }
    });
}

fn complete(lab: &Lab) {
    succeed(lab, &format!("status {API} --watch --timeout 20m"));
}

/// Runs the rotation up to a step, and kills it once `is_under_way`.
fn interrupt(lab: &Lab, step: &str, is_under_way: impl FnMut() -> bool) {
    let mut command = Command::new(BINARY);
    let mut running = command
        .args(["encryption", "rotate", "--kubeconfig"])
        .arg(lab.kubeconfig())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines =
        BufReader::new(running.stdout.take().unwrap()).lines().map(Result::unwrap).inspect(|line| println!("{line}"));
    assert!(lines.any(|line| line.starts_with(step)), "it ended before {step}\n{}", lab.diagnosis());
    lab.eventually(step, is_under_way);
    running.kill().unwrap();
    assert_eq!(running.wait().unwrap().code(), None, "it had ended in {step}");
}

fn no_key_is_lost(lab: &Lab) {
    let api = set(lab, API);
    let manifests = || {
        lab.node_names()
            .iter()
            .map(|node| lab.read(node, "/etc/kubernetes/manifests/kube-apiserver.yaml"))
            .collect::<Vec<_>>()
    };
    let (containers, before) = (api.containers(), manifests());
    let refused = |words: &str| {
        api.until(words, |status| {
            let is_refusing = |node: &String| says(status, "Degraded", &format!("{node}: the revision {words}"));
            lab.node_names().iter().all(is_refusing)
        })
    };
    give_key(lab, "first", OTHER_KEY);
    refused("has another secret for aescbc:first");
    give_key(lab, "other", OTHER_KEY);
    refused("lacks aescbc:first, which");
    give_key(lab, "first", FIRST_KEY);
    complete(lab);
    refuse(lab, &format!("rollback {API} --to 1"), "revision 1 lacks aescbc:first");
    succeed(lab, &format!("rollback {API} --to 1 --force"));
    refused("lacks aescbc:first, which");
    succeed(lab, &format!("rollback {API} --unpin"));
    complete(lab);
    assert_eq!(manifests(), before);
    api.assert_not_restarted(&containers);
}

pub fn is_turned_on_and_rotated(lab: &Lab) {
    let api = set(lab, API);
    fill(lab);
    give_key(lab, "first", FIRST_KEY);
    unnoticed(lab, || {
        let overlay = json!({"flags": {"encryption-provider-config": "/etc/keys/config.yaml"}, "mounts": {"/etc/keys": {"secret": "keys"}}});
        api.patch(&json!({"overlay": overlay, "revisionHistoryLimit": 20}));
        api.settled(2);
        assert!(holdings(lab)["identity"] >= SECRETS);
        succeed(lab, "encryption rewrite");
        assert!(holdings(lab).into_iter().all(|(key, objects)| key == "aescbc:first" && objects > SECRETS));
        no_key_is_lost(lab);

        let version = || lab.run("get secret s-0000 -o jsonpath={.metadata.resourceVersion}");
        let (before, is_swapping) =
            (version(), || lab.poll("staticpodsets", API).unwrap().to_string().contains("Committing"));
        interrupt(lab, "1/4", is_swapping);
        interrupt(lab, "2/4", || version() != before);
        interrupt(lab, "3/4", is_swapping);
        interrupt(lab, "4/4", || true);
        println!("{}", succeed(lab, "encryption rotate"));
    });
    let [(key, objects)] = &Vec::from_iter(holdings(lab))[..] else { panic!("{:?}", holdings(lab)) };
    assert!(key.starts_with("aescbc:key-") && *objects > SECRETS, "{key}: {objects}");
    assert_eq!(lab.run("get secret s-1999 -o jsonpath={.data.n}"), "MTk5OQ==");

    let said = [
        lab.run("get sps,events -A -o json"),
        lab.run("-n static-pod-operator logs -l app.kubernetes.io/name=static-pod-operator --tail=-1"),
        lab.kubectl(["-n", "kube-system", "get", "secrets", "-o", DECODED]).unwrap(),
    ];
    assert!(
        said[2].contains(&key["aescbc:".len()..])
            && said.iter().all(|text| !text.contains(FIRST_KEY) && !text.contains(OTHER_KEY))
    );
    for node in lab.node_names() {
        let search = |words: &str| {
            lab.node_shell(&node, &format!("grep -rlF -e {words} /etc/kubernetes /var/log/pods || true")).unwrap()
        };
        assert!(search(&key["aescbc:".len()..]).contains(RESOURCES));
        assert_eq!(search(FIRST_KEY) + &search(OTHER_KEY), "");
    }
}
