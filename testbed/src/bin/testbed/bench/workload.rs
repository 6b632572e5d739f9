//! What every scenario rolls: busybox httpd with a 1 s grace period and a 1 s TCP probe, serving one ConfigMap.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use static_pod_operator::api::labels::{self, Role};
use testbed::{BUSYBOX_IMAGE, Cluster, kubelets::role, wait_for};

use super::admin::{Admin, PATIENCE};
use crate::{demo, error::Result};

pub const PORT: u16 = 8080;
pub const CORE: &str = "/api/v1/namespaces/kube-system";
pub const SETS: &str = "/apis/staticpod.dev/v1alpha1/staticpodsets";

pub fn install(cluster: &Cluster) -> Result<()> {
    cluster.kubectl(["create", "-f", demo::CLUSTER_OPERATOR_CRD])?;
    cluster.kubectl(["apply", "-k", demo::MANIFESTS])?;
    Ok(demo::await_definitions(cluster)?)
}

pub fn pod_spec(volume: &Value) -> Value {
    json!({
        "hostNetwork": true,
        "terminationGracePeriodSeconds": 1,
        "containers": [{
            "name": "web",
            "image": BUSYBOX_IMAGE,
            "command": ["httpd", "-f", "-h", "/www", "-p", PORT.to_string()],
            "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
            "volumeMounts": [{"name": "www", "mountPath": "/www"}],
        }],
        "volumes": [volume],
    })
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn entries(set: &Value) -> impl Iterator<Item = &Value> {
    set["status"]["nodeStatuses"].as_array().into_iter().flatten()
}

/// Whether every node has been recorded as running `revision`.
pub fn is_rolled_out(set: &Value, revision: u64) -> bool {
    set["status"]["stableRevision"] == revision && condition(set, "Progressing")["status"] == "False"
}

/// A set, and the ConfigMap of the same name.
pub struct Set<'a> {
    admin: &'a Admin,
    pub name: String,
    /// The revision that the edits so far call for.
    pub revision: u64,
}

impl<'a> Set<'a> {
    pub fn create(admin: &'a Admin, name: &str, adjust: impl FnOnce(&mut Value)) -> Result<Self> {
        admin.post(&format!("{CORE}/configmaps"), &json!({"metadata": {"name": name}, "data": {"index.html": "1"}}))?;
        let template = json!({"spec": pod_spec(&json!({"name": "www", "configMap": {"name": name}}))});
        let mut spec = json!({"template": template, "rollout": {"minReadySeconds": 0}});
        adjust(&mut spec);
        let set = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": {"name": name}, "spec": spec});
        admin.post(SETS, &set)?;
        Ok(Self { admin, name: name.into(), revision: 1 })
    }

    pub fn get(&self) -> Result<Value> {
        self.admin.get(&format!("{SETS}/{}", self.name))
    }

    pub fn edit_spec(&self, change: &Value) -> Result<Instant> {
        self.admin.patch(&format!("{SETS}/{}", self.name), &json!({"spec": change}))
    }

    /// Changes one key, and returns when the request was sent.
    pub fn edit(&mut self) -> Result<Instant> {
        self.revision += 1;
        self.admin.patch(
            &format!("{CORE}/configmaps/{}", self.name),
            &json!({"data": {"index.html": self.revision.to_string()}}),
        )
    }

    /// Edits, and returns how long it takes until every node has been recorded.
    pub fn roll(&mut self) -> Result<Duration> {
        let edited = self.edit()?;
        self.until("to roll out", |set| is_rolled_out(set, self.revision))?;
        Ok(edited.elapsed())
    }

    pub fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let look = || {
            let asked = Instant::now();
            let set = self.get().ok().filter(&holds);
            // A large set is costly to serve, and the API server is what is being waited for.
            thread::sleep(if set.is_some() {
                Duration::ZERO
            } else {
                (asked.elapsed() * 10).min(Duration::from_secs(2))
            });
            Ok(set)
        };
        Ok(wait_for(&format!("set {} {what}", self.name), PATIENCE, look)?)
    }

    /// Waits until the guards are back, and pruning is done too.
    pub fn settle(&self) -> Result<Value> {
        let set = self.until("to settle", |set| {
            let limit = set["spec"]["revisionHistoryLimit"].as_u64().unwrap_or_default();
            let is_pruned = |entry: &Value| {
                entry["retainedRevisions"][0].as_u64().is_some_and(|oldest| oldest + limit > self.revision)
            };
            is_rolled_out(set, self.revision)
                && entries(set).all(|entry| entry["guard"]["ready"] == true && is_pruned(entry))
        })?;
        let path = format!("{CORE}/pods?labelSelector={}%3D{}", labels::SET, self.name);
        let stays = |pod: &Value| matches!(role(pod), Some(Role::Guard | Role::Audit | Role::Operand));
        let is_tidy = || Ok(self.admin.list(&path).is_ok_and(|pods| pods.iter().all(stays)).then_some(()));
        wait_for("finished pods to go", PATIENCE, is_tidy)?;
        Ok(set)
    }
}
