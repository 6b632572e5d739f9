//! The commands arrive at the operator's hashes, with a salt and without one.

use serde_json::{Value, json};

use super::{file, run};
use crate::lab::{Lab, NODES, Set, manifest};
use crate::salts::{SALT, old_set, spec_with_pin};

fn assert_in_step(lab: &Lab, set: &Set, spec: &Value) {
    let given = file(&[manifest("web", spec)]);
    let given = given.path().display();
    run(lab, "status web --watch", 0, &[]);
    run(lab, &format!("diff -f {given}"), 0, &["no change"]);
    for node in NODES {
        let hash = set.now().entry(node).unwrap().installation.current_hash.clone().unwrap();
        run(lab, &format!("render -f {given} --node {node}"), 0, &[hash.as_str()]);
    }
}

#[test]
fn status_diff_history_and_render_follow_a_set_from_no_salt_to_one() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    let mut spec = spec_with_pin(&lab);
    let set = old_set(&lab, &spec);
    let _operator = lab.operator();
    set.settle(1);
    assert_in_step(&lab, &set, &spec);

    spec["overrides"] = json!([{"nodes": ["node-2"], "flags": {"v": "2"}}]);
    let given =
        file(&[manifest("web", &spec), lab.get(&lab.path("secrets/pin")), lab.get(&lab.path("configmaps/www"))]);
    let forecast = ["web on node-1, node-3: no change", "web on node-2: would restart"];
    run(&lab, &format!("diff -f {}", given.path().display()), 1, &forecast);
    set.edit(spec.clone());
    let settled = set.settle(2);
    assert_in_step(&lab, &set, &spec);

    let (entry, root) =
        (settled.entry("node-2").unwrap(), file(&[lab.get(&lab.path(SALT)), lab.get("/api/v1/nodes/node-2")]));
    let offline = format!("render --offline --node node-2 -f {} -f {}", given.path().display(), root.path().display());
    run(&lab, &offline, 0, &[entry.installation.current_hash.as_ref().unwrap().as_str()]);

    set.edit(json!({"overrides": null}));
    set.settle(3);
    run(&lab, "history web", 0, &["back to the content of revision 1"]);
    run(&lab, "diff web 1 3", 0, &[]);
}

#[test]
fn the_files_for_kubeadm_get_the_clusters_salt_though_nothing_else_is_asked_of_it() {
    let Some(lab) = Lab::without_access() else { return };
    let metadata = |name| json!({"name": name, "namespace": "kube-system"});
    let secret =
        |name, data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(name), "stringData": data});
    let root = secret("static-pod-operator-salt", json!({"salt": "0123456789abcdef"}));
    let set = manifest("kube-apiserver", &json!({"overlay": {"mounts": {"/pin": {"secret": "pin"}}}}));
    let (given, salt) = (file(&[set, secret("pin", json!({"pin": "1234"}))]), file(std::slice::from_ref(&root)));
    let names = |more: &str| {
        let out = tempfile::tempdir().unwrap();
        let words =
            format!("render -f {} --node node-4 --output-dir {}{more}", given.path().display(), out.path().display());
        run(&lab, &words, 0, &[]);
        let home = std::fs::read_dir(out.path().join("etc/kubernetes/static-pod-resources/kube-apiserver")).unwrap();
        home.map(|entry| entry.unwrap().file_name()).collect::<std::collections::BTreeSet<_>>()
    };
    lab.post("/api/v1/namespaces/kube-system/secrets", &root);
    let online = names("");
    lab.delete(&format!("/api/v1/namespaces/kube-system/{SALT}"));
    assert_eq!(online, names(&format!(" --offline -f {}", salt.path().display())));
    assert_ne!(online, names(" --offline"));
}
