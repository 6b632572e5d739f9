//! What certificates and encryption keys have the reconcilers do.

use serde_json::{Value, json};
use static_pod_operator::api::Moment;

use super::{NOW, Row, Scene, each};
use crate::cached;

fn day(number: i64) -> Value {
    json!(Moment(NOW.0 + number * 86_400_000))
}

/// At rest at revision 1. node-1 has a certificate of kubeadm's, with so many days behind it and ahead.
fn holding(scene: &mut Scene, [old, left]: [i64; 2]) -> &mut Value {
    for number in 1..=3 {
        json_patch::merge(scene.entry(number), &json!({"desiredRevision": 1, "desiredHash": "old", "attempt": null}));
    }
    scene.set["status"]["latestAvailableRevision"] = json!(1);
    let item = json!({"file": "/a.crt", "notBefore": day(-old), "notAfter": day(left), "renewer": "Kubeadm"});
    scene.entry(1)["certificates"] = json!({"items": [item], "time": NOW});
    &mut scene.entry(1)["certificates"]["items"][0]
}

#[test]
fn a_set_is_degraded_for_thirty_days_or_the_last_tenth() {
    let rows: [Row<&str>; 7] = [
        ("31 days of a year", |scene| _ = holding(scene, [334, 31]), ""),
        (
            "30 days of a year",
            |scene| _ = holding(scene, [335, 30]),
            "node-1: /a.crt expires at 1970-02-11T13:46:40Z; run `static-pod-operator certs renew web`",
        ),
        ("10 days of 90", |scene| _ = holding(scene, [80, 10]), ""),
        ("9 days of 90", |scene| _ = holding(scene, [81, 9]), "expires at"),
        ("too late", |scene| _ = holding(scene, [366, -1]), "expired at"),
        (
            "an external authority",
            |scene| holding(scene, [360, 5])["renewer"] = json!("ExternalAuthority"),
            "generate-csr",
        ),
        ("the pod has the old one", |scene| holding(scene, [1, 364])["runningNotAfter"] = day(5), "restart web"),
    ];
    each(rows, "guard", |status, _, words| {
        let said =
            status["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "CertificatesDegraded").unwrap();
        (said["status"] == "True") != words.is_empty() && said["message"].as_str().unwrap_or_default().contains(words)
    });
}

#[test]
fn a_node_is_staged_for_its_certificates_only_when_that_is_due() {
    let renewed_outside = json!({"newerOnDisk": true});
    let (month, asked) =
        (json!({"certificates": {"renewBefore": "720h"}}), json!({"certificates": {"renewalRequested": day(-1)}}));
    let none = json!({});
    for (title, left, spec, item, entry, is_staged) in [
        ("on defaults", 5, &none, &none, json!({}), false),
        ("within the lead", 30, &month, &none, json!({}), true),
        ("before it", 31, &month, &none, json!({}), false),
        ("a short one was renewed lately", 9, &month, &none, json!({"lastRenewal": day(-1)}), false),
        ("half of it has gone", 5, &month, &none, json!({"lastRenewal": day(-5)}), true),
        ("it is not kubeadm's", 5, &month, &json!({"renewer": "Host"}), json!({}), false),
        ("on request", 300, &asked, &none, json!({"lastRenewal": day(-2)}), true),
        ("a request that has been met", 300, &asked, &none, json!({"lastRenewal": day(-1)}), false),
        ("renewed by someone else", 300, &none, &renewed_outside, json!({}), true),
        ("the pod reloads", 300, &json!({"certificates": {"restart": false}}), &renewed_outside, json!({}), false),
        ("paused", 300, &json!({"rollout": {"paused": true}}), &renewed_outside, json!({}), false),
        ("an authority", 300, &none, &json!({"newerOnDisk": true, "authority": true}), json!({}), false),
        ("it has restarted since", 300, &none, &renewed_outside, json!({"settledTime": NOW}), false),
        (
            "it has drifted",
            300,
            &asked,
            &renewed_outside,
            json!({"drift": {"message": "", "repairable": true, "time": NOW}}),
            false,
        ),
    ] {
        let mut scene = Scene::new();
        json_patch::merge(holding(&mut scene, [10, left]), item);
        json_patch::merge(&mut scene.set["spec"], spec);
        json_patch::merge(scene.entry(1), &entry);
        assert_eq!(scene.plan("installer").0["nodeStatuses"][0]["attempt"].is_object(), is_staged, "{title}");
    }
}

#[test]
fn an_api_server_that_has_agreed_to_new_keys_waits_for_every_other() {
    let agreement =
        |revision: i32| json!({"attempt": null, "agreement": {"revision": revision, "keys": "k", "waiting": true}});
    let agreed = agreement(2);
    for (peer, outsiders, awaited) in [
        (&agreement(1), vec![], Some("node-3")),
        (&agreed, vec!["node-9".into()], Some("node-9")),
        (&agreed, vec![], None),
        (&json!({"currentRevision": 2, "currentHash": "new"}), vec![], None),
    ] {
        let mut scene = Scene::new();
        (scene.name, scene.set["metadata"]["name"]) = ("kube-apiserver", json!("kube-apiserver"));
        for (number, fields) in [(1, &agreed), (2, &agreed), (3, peer)] {
            json_patch::merge(scene.entry(number), fields);
        }
        let mut seen = scene.snapshot();
        seen.outsiders = outsiders;
        let first = cached::plan(&seen, "installer").status().unwrap()["nodeStatuses"][0].clone();
        assert_eq!(first["attempt"].is_null(), awaited.is_some(), "{first}");
        assert!(
            awaited.is_none_or(|node| first["activity"]
                .as_str()
                .unwrap()
                .starts_with(&format!("waits until {node} can read"))),
            "{first}"
        );
    }
}
