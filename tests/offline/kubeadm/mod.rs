//! Overlays and templates against what the real kubeadm writes, in both releases.

mod adopting;
mod carrying;
mod certificates;
mod cluster;
mod etcd;
mod keys;
mod overlays;
mod rehearsals;
mod rig;
mod templates;

use serde_json::{Value, json};
use testbed::Release;

use self::rig::Rig;

const API: &str = "kube-apiserver";
const KEY: &str = "encryption-provider-config";

fn encrypting() -> Value {
    json!({"overlay": {"flags": {KEY: "/etc/keys/config.yaml"}, "mounts": {"/etc/keys": {"secret": "keys"}}}})
}

fn runs(rig: &Rig, release: Release) -> bool {
    rig.main()["image"].as_str().unwrap().ends_with(&release.version().unwrap())
}
