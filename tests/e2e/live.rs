//! Keys and certificates: live volumes, and a rotation that must not be undone.

use serde_json::{Value, json};

use crate::lab::{Lab, RESOURCES, Set, beside, condition, says};

fn put_secret(lab: &Lab, name: &str, data: &Value) {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "kube-system"}, "stringData": data});
    lab.kubectl_with_input(["replace", "-f", "-"], &secret.to_string())
        .or_else(|_| lab.apply(&secret.to_string()))
        .unwrap();
}

#[test]
fn a_live_volume_changes_whole_with_no_restart() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    put_secret(lab, "live", &json!({"index.html": "cert-1", "key": "key-1", "old": ""}));
    let set = Set::web(lab, "live", 8070, |spec| {
        spec["template"]["spec"]["volumes"][0] = json!({"name": "www", "secret": {"secretName": "live"}});
        spec["liveVolumes"] = json!(["www"]);
    });
    set.settled(1);
    let before = set.containers();

    // The certificate is read first, so the key can be newer than it, but never older.
    let directory = format!("{RESOURCES}/live/live/www");
    // A read misses if it follows a link just as the files behind it are replaced.
    let number = |file: &str| {
        let text = lab.find("node-1", &format!("{directory}/{file}"))?;
        Some(text.split_once('-').unwrap().1.parse::<u8>().unwrap())
    };
    let mut pairs = Vec::new();
    let compare = || pairs.extend(number("index.html").zip(number("key")));
    beside(compare, || {
        for round in 2..=3 {
            put_secret(lab, "live", &json!({"index.html": format!("cert-{round}"), "key": format!("key-{round}")}));
            lab.eventually("the containers to see it", || set.pages() == [0; 3].map(|_| format!("cert-{round}")));
        }
    });
    assert!(!pairs.is_empty() && pairs.iter().all(|(cert, key)| cert <= key), "{pairs:?}");
    assert!(!lab.ls("node-1", &directory).contains(&"old".to_owned()));

    lab.run("-n kube-system delete secret live");
    let status = set.until("the report", |status| says(status, "Degraded", "Secret kube-system/live does not exist"));
    assert_eq!((set.pages(), condition(&status, "Available")), (vec!["cert-3".to_owned(); 3], Some(true)));
    put_secret(lab, "live", &json!({"index.html": "cert-4"}));
    lab.eventually("the containers to see it", || set.pages() == ["cert-4"; 3]);
    assert_eq!(set.settled(1).publication.latest_available_revision.unwrap().0, 1);
    set.assert_not_restarted(&before);
    lab.eventually("old snapshots to go", || set.objects("secrets", "").len() == 2);
    set.remove();
}

/// A web server stands in for a KMS plugin, and its Secret for the encryption configuration.
#[test]
#[ignore = "long: two rollouts and a purge"]
fn a_retired_key_can_be_purged_from_every_disk() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    put_secret(lab, "kms", &json!({"index.html": "ok ${{ node.name }}", "keys": "old-key-material"}));
    let set = Set::web(lab, "kms", 8071, |spec| {
        spec["template"]["spec"]["volumes"][0] =
            json!({"name": "www", "secret": {"secretName": "kms", "defaultMode": 0o600}});
        spec["template"]["spec"]["containers"][0]["readinessProbe"] =
            json!({"exec": {"command": ["test", "-s", "/www/keys"]}, "timeoutSeconds": 5});
        spec["expand"] = json!(["www"]);
        spec["rollout"]["maxUnavailable"] = json!(3);
    });
    set.settled(1);
    assert_eq!(set.page("node-2").unwrap(), "ok node-2");
    let holders = |node: &str| {
        lab.node_shell(node, &format!("cd {RESOURCES}/kms; grep -rl old-key-material . | xargs -r stat -c %a"))
    };
    assert_eq!(
        (holders("node-1").unwrap(), lab.node_shell("node-1", &format!("stat -c %a {RESOURCES}/kms")).unwrap()),
        ("600\n".into(), "700\n".into())
    );

    set.patch(&json!({"fallback": {"policy": "Never"}, "revisionHistoryLimit": 1}));
    put_secret(lab, "kms", &json!({"index.html": "ok", "keys": "new-key-material"}));
    lab.run("wait sps/kms --for=jsonpath={.status.stableRevision}=2 --timeout=5m");
    assert_eq!(set.pages(), ["ok"; 3]);
    lab.eventually("the old key to be gone", || {
        // A look fails if a file is deleted in the middle of it.
        lab.node_names().iter().all(|node| holders(node).is_ok_and(|modes| modes.is_empty()))
            && set.objects("secrets", "") == ["secret/kms-revision-2"]
    });
    assert!(!lab.run("get sps,events,pods -A -o yaml").contains("key-material"));
    set.remove();
}
