//! A control plane, and what its administrator does with it.

use serde_json::{Value, json};
use static_pod_operator::manifest::yaml;
use testbed::{Cluster, Options};

use crate::lab::{Lab, MANIFESTS, Set, condition, project};

pub const API: &str = "kube-apiserver";
pub const KEY_FLAG: &str = "--encryption-provider-config=/etc/keys/config.yaml";
pub const QUOTA: &str = "--quota-backend-bytes=4294967296";
const AUDIT_LOG: &str = "/var/log/kubernetes/audit/audit.log";

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Overlay,
    Template,
}

pub struct Plane {
    pub lab: Lab,
}

impl Plane {
    pub fn boot(nodes: usize) -> Option<Self> {
        Lab::boot(Options::kubeadm_cluster(nodes)).map(|lab| Self { lab })
    }

    pub fn set(&self, name: &'static str) -> Set<'_> {
        Set::new(&self.lab, name, 0)
    }

    pub fn path(name: &str) -> String {
        format!("{MANIFESTS}/{name}.yaml")
    }

    pub fn pod(&self, node: &str, name: &str) -> Value {
        yaml::as_the_kubelet_reads(self.lab.read(node, &Self::path(name)).as_bytes()).unwrap()
    }

    pub fn command(&self, node: &str, name: &str) -> String {
        let words: Vec<String> =
            serde_json::from_value(self.pod(node, name)["spec"]["containers"][0]["command"].take()).unwrap();
        words.join(" ")
    }

    pub fn files(&self, name: &str) -> Vec<String> {
        self.lab.node_names().iter().map(|node| self.lab.read(node, &Self::path(name))).collect()
    }

    /// Retries, since an API server may be restarting.
    pub fn insist(&self, words: &str) -> String {
        let mut output = None;
        self.lab.eventually(words, || {
            output = self.lab.kubectl(words.split(' ')).ok();
            output.is_some()
        });
        output.unwrap()
    }

    /// What a command of ours prints, which must succeed.
    pub fn printed(&self, words: &str) -> String {
        let output = self.lab.cli(words);
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{words}: {out}{err}\n{}", self.lab.diagnosis());
        out
    }

    pub fn status(&self, name: &str) -> String {
        let mut output = None;
        self.lab.eventually("a status", || {
            output = Some(self.lab.cli(&format!("status {name}"))).filter(|output| output.status.success());
            output.is_some()
        });
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    /// Waits as an administrator would before an upgrade.
    pub fn complete(&self, name: &'static str) {
        self.status(name);
        let followed = self.printed(&format!("status {name} --watch --timeout 15m"));
        assert!(!followed.contains("delete the Node") || self.lab.node_names().len() > 1, "{followed}");
        self.set(name).until("an upgrade to lose nothing", |status| {
            condition(status, "Upgradeable") == Some(true) && condition(status, "Degraded") == Some(false)
        });
    }

    pub fn scale_operator(&self, replicas: u8) {
        self.insist(&format!("-n static-pod-operator scale deployment static-pod-operator --replicas={replicas}"));
        if replicas == 0 {
            self.lab.eventually("the operator to end", || {
                self.insist("-n static-pod-operator get pods -o name").is_empty()
            });
        }
    }

    pub fn config(&self) -> Value {
        let text = self.insist("-n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}");
        yaml::as_the_kubelet_reads(text.as_bytes()).unwrap()
    }

    pub fn upload_config(&self, config: &Value) {
        let patch = json!({"data": {"ClusterConfiguration": yaml::write(config).unwrap()}}).to_string();
        self.lab.kubectl(["-n", "kube-system", "patch", "configmap", "kubeadm-config", "-p", &patch]).unwrap();
    }

    fn edit_template(&self, name: &str, additions: &[(&str, Value)]) {
        let add = |(list, value): &(&str, Value)| json!({"op": "add", "path": format!("/spec/template/spec/{list}/-"), "value": value});
        let patch: Value = additions.iter().map(add).collect();
        self.lab.kubectl(["patch", "sps", name, "--type=json", "-p", &patch.to_string()]).unwrap();
    }

    pub fn add_flag(&self, name: &str, flag: &str) {
        self.edit_template(name, &[("containers/0/command", json!(flag))]);
    }

    /// Turns on audit logging, encryption at rest and a larger etcd quota, and stores a Secret under the key.
    pub fn customize(&self, form: Form) {
        let lab = &self.lab;
        let provider =
            json!({"aescbc": {"keys": [{"name": "one", "secret": "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="}]}});
        let keys = json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": [provider, {"identity": {}}]}],
        });
        lab.run(&format!("-n kube-system create secret generic keys --from-literal=config.yaml={keys}"));
        lab.run(&format!("apply -f {}", project("examples/kube-apiserver/policy.yaml")));
        let overlay = std::fs::read_to_string(project("examples/kube-apiserver/overlay.yaml")).unwrap();
        if form == Form::Overlay {
            self.set("etcd").apply(&json!({"overlay": {"flags": {"quota-backend-bytes": 4_294_967_296_u64}}}));
            self.complete("etcd");
            lab.apply(&overlay).unwrap();
        } else {
            for name in [API, "etcd"] {
                assert!(!lab.adopt(&format!("{name} --template")).contains("patch:"));
                self.complete(name);
            }
            self.add_flag("etcd", QUOTA);
            self.complete("etcd");
            let flags =
                [KEY_FLAG, "--audit-policy-file=/etc/audit/policy.yaml", "--audit-log-path=/var/log/audit/audit.log"];
            let mut additions = flags.map(|flag| ("containers/0/command", json!(flag))).to_vec();
            for (name, path, source, value) in [
                ("audit", "/etc/audit", "configMap", json!({"name": "audit"})),
                ("keys", "/etc/keys", "secret", json!({"secretName": "keys"})),
                ("log", "/var/log/audit", "hostPath", json!({"path": "/var/log/kubernetes/audit"})),
            ] {
                additions.push(("containers/0/volumeMounts", json!({"name": name, "mountPath": path})));
                additions.push(("volumes", json!({"name": name, source: value})));
            }
            self.edit_template(API, &additions);
        }
        self.complete(API);
        lab.run("create secret generic canary --from-literal=word=hello");
        lab.node_names().iter().for_each(|node| self.assert_serves(node));
    }

    pub fn read_secret(&self, node: &str) -> Result<String, String> {
        let words = ["get", "--raw=/api/v1/namespaces/default/secrets/canary", "--request-timeout=10s"];
        self.lab.kubectl_via(node, words).map_err(|error| error.to_string())
    }

    /// That the node's own API server has the key and the audit policy, and its etcd the quota.
    pub fn assert_serves(&self, node: &str) {
        let lab = &self.lab;
        lab.eventually("the Secret", || self.read_secret(node).is_ok_and(|secret| secret.contains("aGVsbG8=")));
        let name = format!("audited-{}", fastrand::u32(..));
        lab.eventually("an audit entry", || {
            let _ = lab.kubectl_via(node, ["create", "configmap", &name]);
            lab.find(node, AUDIT_LOG).is_some_and(|log| log.contains(&name))
        });
        let running =
            lab.node_shell(node, "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' | grep -e '^--[q]uota-'");
        assert_eq!(running.unwrap().trim(), QUOTA, "{node}");
    }

    /// That every node's API server is of the older version (0) or the newer (1), with the administrator's changes.
    pub fn assert_version(&self, which: usize) {
        let version = &Cluster::kubeadm_versions().unwrap()[which];
        for node in self.lab.node_names() {
            self.assert_serves(&node);
            let said = self.lab.kubectl_via(&node, ["get", "--raw=/version"]).unwrap();
            assert!(said.contains(version) && self.pod(&node, API).to_string().contains(version), "{node}: {said}");
        }
    }
}
