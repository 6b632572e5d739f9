//! A kubeadm control plane whose API servers are being changed, and what shows of that on its nodes.

use std::net::SocketAddr;

use serde_json::{Value, json};
use testbed::Options;

use crate::lab::{Lab, MANIFESTS, RESOURCES, Set, project};

pub const API: &str = "kube-apiserver";
pub const AUDIT: &str = "/var/log/kubernetes/audit";
/// As kube-proxy's rules do for the `kubernetes` Service, these lead it to the API server's.
const SERVICE_PORT: u16 = 443;
/// That, and a firewall which lets in only what it knows, and the ICMP of IPv6. etcd's streams are older than its tracking.
const RULES: &str = "table inet theirs {
    chain services { type nat hook prerouting priority -100; tcp dport 443 fib daddr type local redirect to 6443; }
    chain firewall {
        type filter hook input priority 0; policy drop;
        ct state established,related accept; iifname lo accept; tcp dport { 2379, 2380, 6443, 10250 } ct state new accept;
        tcp sport 2380 accept; meta l4proto 58 accept;
    }
}";

pub struct Plane {
    pub lab: Lab,
}

impl Plane {
    pub fn boot(options: Options) -> Option<Self> {
        let plane = Self { lab: Lab::boot(options)? };
        plane.audit("Metadata");
        Some(plane)
    }

    pub fn set(&self, name: &'static str) -> Set<'_> {
        Set::new(&self.lab, name, 6443)
    }

    pub fn apply(&self, objects: &str) {
        self.lab.eventually("an object to be applied", || self.lab.apply(objects).is_ok());
    }

    pub fn audit(&self, level: &str) {
        let policy = std::fs::read_to_string(project("examples/kube-apiserver/policy.yaml")).unwrap();
        self.apply(&policy.replace("level: Metadata", &format!("level: {level}")).replace("create, delete", "patch"));
    }

    /// Audit logging, and whatever `more` adds to that spec.
    pub fn overlay(&self, more: &Value) {
        let mut spec = json!({"overlay": {
            "flags": {"audit-policy-file": "/etc/audit/policy.yaml", "audit-log-path": "/var/log/audit/audit.log"},
            "mounts": {"/etc/audit": {"configMap": "audit"}, "/var/log/audit": {"hostPath": AUDIT}},
        }});
        json_patch::merge(&mut spec, more);
        let set = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": {"name": API}, "spec": spec});
        self.apply(&set.to_string());
    }

    pub fn shell(&self, node: &str, script: &str) -> String {
        self.lab.node_shell(node, script).unwrap()
    }

    pub fn add_rules(&self) {
        for node in self.lab.node_names() {
            self.shell(&node, &format!("echo '{RULES}' | nft -f -"));
        }
    }

    pub fn rules(&self, node: &str) -> String {
        self.shell(node, "nft --stateless list ruleset")
    }

    /// Runs `work`, and sees that every API server answers each request meanwhile, and stays in the Service.
    pub fn unnoticed(&self, work: impl FnOnce()) {
        let (lab, nodes) = (&self.lab, self.lab.node_names());
        let servers = nodes.iter().map(|node| lab.api_server_address(node).unwrap());
        let mut addresses: Vec<SocketAddr> = servers.collect();
        addresses.push((addresses[0].ip(), SERVICE_PORT).into());
        addresses.extend(lab.node_ips(&nodes[0]).unwrap().get(1).map(|second| SocketAddr::new(*second, 6443)));
        let refusals = || -> Vec<usize> {
            let log = |node: &String| std::fs::read(lab.node_log(node).unwrap()).unwrap();
            nodes
                .iter()
                .map(|node| String::from_utf8_lossy(&log(node)).matches(":6443: connect: connection refused").count())
                .collect()
        };
        let (rules, refused): (Vec<String>, _) = (nodes.iter().map(|node| self.rules(node)).collect(), refusals());
        let readiness = r#"get nodes -o jsonpath={.items[*].status.conditions[?(@.type=="Ready")].lastTransitionTime}"#;
        let ready_since = lab.run(readiness);
        let ((), knocks) = lab.knocking(&addresses, || {
            work();
            for node in &nodes {
                self.await_calm(node);
            }
        });
        println!("{} requests, {} failed", knocks.sent, knocks.failures.len());
        assert!(knocks.sent > 0 && knocks.failures.is_empty() && knocks.unlisted == 0, "{knocks:#?}");
        assert_eq!(lab.run(readiness), ready_since);
        assert_eq!(refusals(), refused, "a kubelet has lost its API server");
        assert_eq!(nodes.iter().map(|node| self.rules(node)).collect::<Vec<_>>(), rules);
    }

    /// Waits until nothing of a swap or a check is left on the node.
    pub fn await_calm(&self, node: &str) {
        self.lab.eventually("the doubles to go", || {
            self.lab.ls(node, MANIFESTS).iter().filter(|name| *name != ".kubelet-keep").count() == 4
                && self.pids(node, "--secure-port=24").is_empty()
                && !self.rules(node).contains("staticpod")
        });
    }

    /// The node's processes that have these words on their command line or among their variables.
    pub fn pids(&self, node: &str, words: &str) -> Vec<String> {
        // In brackets, so that this script is not one of them.
        let pattern = format!("[{}]{}", &words[..1], &words[1..]);
        let found =
            self.shell(node, &format!("grep -las -e '{pattern}' /proc/[0-9]*/cmdline /proc/[0-9]*/environ || true"));
        found.lines().map(|path| path.split('/').nth(2).unwrap().into()).collect()
    }

    pub fn manifest(&self, node: &str, name: &str) -> String {
        self.lab.read(node, &format!("{MANIFESTS}/{name}.yaml"))
    }

    pub fn state(&self, node: &str) -> Value {
        let text = self.lab.find(node, &format!("{RESOURCES}/{API}/state.json"));
        text.map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
    }
}
