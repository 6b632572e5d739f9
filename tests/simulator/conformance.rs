//! The model of server-side apply gives the real API server's answers.

use std::collections::BTreeMap;

use fastrand::Rng;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};
use static_pod_operator::api::StaticPodSet;
use static_pod_operator::engine::Kind;
use static_pod_operator::kinds::static_pod_set::SetSnapshot;
use testbed::{Cluster, Options};

use crate::apply::{AppliedStatus, Refusal};
use crate::operand::new_set;

const SEQUENCES: u64 = 6;
const APPLIES: usize = 60;

/// What one of the five managers of `nodeStatuses` might apply.
fn some_status(rng: &mut Rng, manager: usize) -> Value {
    let number = rng.i32(1..3);
    let fields = match manager {
        0 => json!({"nodeUID": "uid", "nodeReady": number == 1}),
        1 => json!({"desiredRevision": number}),
        2 if number == 1 => json!({"currentRevision": 1}),
        2 => json!({"currentRevision": 1, "targetRevision": 2}),
        3 => json!({"retainedRevisions": [number]}),
        _ => json!({"guard": {"name": number.to_string()}}),
    };
    let entry = |node: &str| {
        let mut entry = fields.clone();
        entry["nodeName"] = json!(node);
        entry
    };
    let entries: Vec<Value> = ["a", "b", "c"].into_iter().filter(|_| rng.bool()).map(entry).collect();
    let condition = json!({
        "type": format!("Part{manager}Degraded"),
        "status": "False",
        "reason": "AsExpected",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let mut status = json!({"conditions": [condition]});
    if !entries.is_empty() {
        status["nodeStatuses"] = json!(entries);
    }
    if manager == 1 {
        status["latestAvailableRevision"] = json!(number + rng.i32(0..2));
    }
    status
}

/// Without the CRD's default, which no manager owns.
fn sorted(mut status: Value) -> Value {
    if status["observedGeneration"] == -1 {
        status.as_object_mut().unwrap().remove("observedGeneration");
    }
    for (list, key) in [("conditions", "type"), ("nodeStatuses", "nodeName")] {
        if let Some(items) = status.get_mut(list).and_then(Value::as_array_mut) {
            items.sort_by_key(|item| item[key].to_string());
        }
    }
    status
}

async fn compare(sets: &Api<DynamicObject>, seed: u64, tally: &mut BTreeMap<&str, u32>) {
    let (name, mut rng, mut model) = (format!("set-{seed}"), Rng::with_seed(seed), AppliedStatus::default());
    let set = serde_json::from_value(json!(new_set(&name))).unwrap();
    let mut versions = vec![sets.create(&PostParams::default(), &set).await.unwrap().resource_version()];
    let mut applied = BTreeMap::new();
    for step in 0..APPLIES {
        let manager = if rng.u8(..4) == 0 { 0 } else { rng.usize(..5) };
        let again = applied.get(&manager).filter(|_| rng.u8(..4) == 0).cloned();
        let status = again.unwrap_or_else(|| some_status(&mut rng, manager));
        let is_current = versions.len() == 1 || rng.u8(..8) > 0;
        let object = json!({
            "apiVersion": "staticpod.dev/v1alpha1",
            "kind": "StaticPodSet",
            "metadata": {"name": name, "resourceVersion": versions[versions.len() - if is_current { 1 } else { 2 }]},
            "status": status,
        });
        let count = |model: &AppliedStatus| model.merged["nodeStatuses"].as_array().map_or(0, Vec::len);
        let (owner, entries) = (SetSnapshot::RECONCILERS[manager].manager, count(&model));
        let context = format!("seed {seed}, step {step}: {owner} applies {status} to {}", model.merged);
        let real = sets.patch_status(&name, &PatchParams::apply(owner).force(), &Patch::Apply(object)).await;
        let outcome = match (model.apply(owner, &status, is_current), real) {
            (Ok(is_changed), Ok(real)) => {
                assert_eq!(sorted(real.data["status"].clone()), model.merged, "{context}");
                assert_eq!(versions.last() != Some(&real.resource_version()), is_changed, "{context}");
                versions.extend(is_changed.then(|| real.resource_version()));
                applied.insert(manager, status);
                match () {
                    () if count(&model) < entries => "entry removed",
                    () if is_changed => "changed",
                    () => "unchanged",
                }
            }
            (Err(Refusal::Conflict), Err(kube::Error::Api(real))) if real.code == 409 => "conflict",
            (Err(Refusal::Invalid(rule)), Err(kube::Error::Api(real))) if real.message.contains(&rule) => {
                if rule.contains("entry") { "new entry refused" } else { "falling revision refused" }
            }
            (model, real) => panic!("{context}: the model says {model:?}, the server {real:?}"),
        };
        *tally.entry(outcome).or_default() += 1;
    }
}

#[test]
fn the_model_of_apply_agrees_with_the_api_server() {
    if !Cluster::can_boot(&Options::api_only()) {
        return;
    }
    let cluster = Cluster::boot(Options::api_only()).unwrap();
    cluster.apply(include_str!("../../crds/staticpodset.yaml")).unwrap();
    cluster.kubectl(["wait", "--for=condition=Established", "--timeout=120s", "crd", "--all"]).unwrap();
    let mut tally = BTreeMap::new();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        // The cluster is on loopback, whatever proxy the environment names.
        config.proxy_url = None;
        let sets = Api::all_with(Client::try_from(config).unwrap(), &ApiResource::erase::<StaticPodSet>(&()));
        for seed in 0..SEQUENCES {
            compare(&sets, seed, &mut tally).await;
        }
    });
    println!("{tally:?}");
    assert_eq!(tally.len(), 6, "some outcome never came up: {tally:?}");
}
