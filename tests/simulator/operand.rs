//! The static pod that the tests roll out. Its content says how it behaves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use static_pod_operator::api::{StaticPodSet, StaticPodSetSpec};

pub const NAMESPACE: &str = "kube-system";
pub const MANIFESTS: &str = "/manifests";
pub const RESOURCES: &str = "/resources";
/// In a revision's files, and in the log of every container that mounts them.
pub const SECRET: &str = "correct-horse-battery";
pub const GRACE_MILLIS: i64 = 2000;
pub const DEADLINE_SECONDS: u32 = 20;

/// Worst last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Behaviour {
    Good,
    /// Passes its probe, but never for two seconds together.
    Flaps,
    NeverHealthy,
    CrashLoops,
}

impl Behaviour {
    /// Text for an argument or a file. Editions differ only in their hashes.
    pub fn text(self, edition: u32) -> String {
        format!("{self:?}-{edition}")
    }

    pub fn read(text: &str) -> Self {
        let all = [Self::Flaps, Self::NeverHealthy, Self::CrashLoops];
        all.into_iter().find(|behaviour| text.starts_with(&format!("{behaviour:?}"))).unwrap_or(Self::Good)
    }
}

pub fn config_name(set: &str) -> String {
    format!("{set}-config")
}

pub fn secret_name(set: &str) -> String {
    format!("{set}-key")
}

pub fn one_file(text: &str) -> BTreeMap<String, Vec<u8>> {
    [("file".into(), text.into())].into()
}

pub fn argument(spec: &mut StaticPodSetSpec) -> &mut Value {
    &mut spec.template["spec"]["containers"][0]["args"][0]
}

pub fn new_set(name: &str) -> StaticPodSet {
    let spec = json!({
        "template": {"spec": {
            "hostNetwork": true,
            "terminationGracePeriodSeconds": GRACE_MILLIS / 1000,
            "containers": [{
                "name": "main",
                "image": "operand:1",
                "args": [Behaviour::Good.text(0), "${{ node.ip }}"],
                "readinessProbe": {"tcpSocket": {"port": 80}},
                "volumeMounts": [{"name": "config", "mountPath": "/config"}, {"name": "key", "mountPath": "/key"}],
            }],
            "volumes": [
                {"name": "config", "configMap": {"name": config_name(name)}},
                {"name": "key", "secret": {"secretName": secret_name(name)}},
            ],
        }},
        "rollout": {"minReadySeconds": 2, "deadlineSeconds": DEADLINE_SECONDS},
        "revisionHistoryLimit": 2,
        "paths": {"manifestDir": MANIFESTS, "resourceDir": RESOURCES},
    });
    StaticPodSet::new(name, serde_json::from_value(spec).unwrap())
}
