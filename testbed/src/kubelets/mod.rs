//! Simulated kubelets for a real API server. They run the production node-side tasks on real files, in a temporary
//! directory for each node; only the container runtime and the clock are made up.
//!
//! They serve one namespace, read manifests from the default directory, and know nothing of the tests around them.
#![allow(clippy::unwrap_used, clippy::missing_panics_doc, reason = "a kubelet that cannot go on should fail its test")]

mod budgets;
mod holds;
mod host;
mod kubelet;
pub mod rest;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub use host::NoEtcd;
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::ApiResource;
use serde_json::{Value, json};
use static_pod_operator::api::labels::{self, Role};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

use self::holds::Trap;
pub use self::holds::{Hold, Step};
use self::kubelet::Kubelet;
use self::rest::{Rest, code, follow, name, text};

/// A static pod whose manifest holds this never passes its probe.
pub const BROKEN_FLAG: &str = "--broken";
const TICK: Duration = Duration::from_millis(20);
/// A real kubelet's.
const LEASE_PACE: Duration = Duration::from_secs(10);

pub struct Kubelets {
    /// First, so that its tasks end before their directories go.
    runtime: Runtime,
    shared: Arc<Shared>,
}

struct Shared {
    rest: Rest,
    namespace: String,
    state: Mutex<State>,
    budgets_due: Notify,
}

#[derive(Default)]
struct State {
    machines: BTreeMap<String, Arc<Machine>>,
    registrations: u32,
    /// By node, then UID.
    pods: BTreeMap<String, BTreeMap<String, Arc<Value>>>,
    budgets: BTreeMap<String, Value>,
    traps: Vec<Arc<Trap>>,
    records: BTreeMap<String, Record>,
    operand_log: String,
}

/// What has really happened to a set's static pods, whatever the operator says.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The node of each start, in order.
    pub starts: Vec<String>,
    /// The most nodes that have been between a stop and the next healthy pod at one time.
    pub most_down: usize,
    down: BTreeSet<String>,
}

struct Machine {
    name: String,
    root: TempDir,
    on: AtomicBool,
    healthy: AtomicBool,
    wake: Notify,
}

impl Machine {
    fn path(&self, on_node: &str) -> PathBuf {
        self.root.path().join(on_node.trim_start_matches('/'))
    }

    fn is_on(&self) -> bool {
        self.on.load(SeqCst)
    }

    fn is_healthy(&self) -> bool {
        self.healthy.load(SeqCst)
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_pod(self: &Arc<Self>, pod: Value, exists: bool) {
        let (node, uid) = (text(&pod["spec"]["nodeName"]).to_owned(), text(&pod["metadata"]["uid"]).to_owned());
        let (pod, mut state) = (Arc::new(pod), self.state());
        if role(&pod) == Some(Role::Guard) {
            self.budgets_due.notify_one();
        }
        if let Some(machine) = state.machines.get(&node) {
            machine.wake.notify_one();
        } else if exists && pod["metadata"]["deletionTimestamp"].is_string() {
            // The pod collector's job. A deleted Node's other pods stay, as they do for a minute in a real cluster.
            let (shared, pod) = (self.clone(), pod.clone());
            tokio::spawn(async move { shared.rest.delete_pod_now(&pod).await });
        }
        let pods = state.pods.entry(node).or_default();
        if exists {
            pods.insert(uid, pod);
        } else {
            pods.remove(&uid);
        }
    }

    fn note_budget(&self, budget: Value, exists: bool) {
        let mut state = self.state();
        state.budgets.remove(name(&budget));
        state.budgets.extend(exists.then(|| (name(&budget).to_owned(), budget)));
        self.budgets_due.notify_one();
    }

    async fn renew_lease(self: Arc<Self>, machine: Arc<Machine>) {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        loop {
            if machine.is_on() {
                let spec = json!({"holderIdentity": machine.name, "renewTime": MicroTime(Timestamp::now())});
                let lease = json!({"metadata": {"name": machine.name}, "spec": spec});
                let renewed = self.rest.send(Method::PATCH, &format!("{leases}/{}", machine.name), &lease).await;
                if renewed.is_err_and(|error| code(&error) == 404) {
                    let _ = self.rest.send(Method::POST, leases, &lease).await;
                }
            }
            tokio::time::sleep(LEASE_PACE).await;
        }
    }
}

impl Kubelets {
    /// `kubeconfig` must be an administrator's.
    pub fn start(kubeconfig: &Path, namespace: &str) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let rest = runtime.block_on(Rest::connect(kubeconfig));
        let api = |resource: ApiResource| Api::namespaced_with(rest.0.clone(), namespace, &resource);
        let (pods, budgets) =
            (api(ApiResource::erase::<Pod>(&())), api(ApiResource::erase::<PodDisruptionBudget>(&())));
        let shared =
            Arc::new(Shared { rest, namespace: namespace.into(), state: Mutex::default(), budgets_due: Notify::new() });
        let (for_pods, for_budgets) = (shared.clone(), shared.clone());
        runtime.spawn(runtime.block_on(follow(pods, move |pod, exists| for_pods.note_pod(pod, exists))));
        runtime.spawn(runtime.block_on(follow(budgets, move |budget, exists| for_budgets.note_budget(budget, exists))));
        runtime.spawn(budgets::run(shared.clone()));
        Self { runtime, shared }
    }

    /// Registers a Ready control-plane node with an empty disk.
    pub fn add(&self, name: &str) {
        self.add_without_lease(name);
        self.runtime.spawn(self.shared.clone().renew_lease(self.machine(name)));
    }

    /// For hundreds of nodes, whose renewals would be most of what a small machine's API server does.
    pub fn add_without_lease(&self, name: &str) {
        // In memory where possible: the tasks sync at every step.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let machine =
            Arc::new(Machine { name: name.into(), root, on: true.into(), healthy: true.into(), wake: Notify::new() });
        let address = {
            let mut state = self.shared.state();
            state.machines.insert(name.into(), machine.clone());
            state.registrations += 1;
            Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + state.registrations)
        };
        let node = json!({
            "metadata": {"name": name, "labels": {"node-role.kubernetes.io/control-plane": ""}},
            "status": {
                "addresses": [{"type": "InternalIP", "address": address}],
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        self.send(Method::POST, "/api/v1/nodes", &node);
        self.runtime.spawn(Kubelet::run(self.shared.clone(), machine));
    }

    /// Destroys the machine and deletes its Node.
    pub fn remove(&self, name: &str) {
        self.set_power(name, false);
        {
            let mut state = self.shared.state();
            state.machines.remove(name);
            for record in state.records.values_mut() {
                record.down.remove(name);
            }
        }
        self.send(Method::DELETE, &format!("/api/v1/nodes/{name}"), &Value::Null);
    }

    /// A node that is off does nothing and answers no peer. Its Node stays as it is; see [`Self::set_ready`].
    pub fn set_power(&self, name: &str, is_on: bool) {
        let machine = self.machine(name);
        machine.on.store(is_on, SeqCst);
        machine.wake.notify_one();
    }

    pub fn set_ready(&self, name: &str, is_ready: bool) {
        let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }}]);
        self.send(
            Method::PATCH,
            &format!("/api/v1/nodes/{name}/status"),
            &json!({"status": {"conditions": conditions}}),
        );
    }

    /// Whether the node's static pods pass their probes.
    pub fn set_healthy(&self, name: &str, is_healthy: bool) {
        let machine = self.machine(name);
        machine.healthy.store(is_healthy, SeqCst);
        machine.wake.notify_one();
    }

    /// What every static pod has written to its log.
    pub fn set_operand_log(&self, log: &str) {
        self.shared.state().operand_log = log.into();
    }

    /// On any node, if none is named.
    pub fn hold(&self, node: Option<&str>, role: Role, step: Step) -> Hold {
        let trap = Arc::new(Trap { node: node.map(Into::into), role, step, caught: OnceLock::new() });
        self.shared.state().traps.push(trap.clone());
        Hold { trap, shared: self.shared.clone() }
    }

    /// Ends a pod as SIGKILL would, with no report.
    pub fn kill(&self, pod: &Value) {
        assert!(self.runtime.block_on(self.shared.rest.set_pod_status(pod, terminated(pod, 137, None))));
    }

    /// Ends a pod as a kubelet under pressure does: it stays in the API, Failed.
    pub fn evict(&self, pod: &Value) {
        let status = json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory", "conditions": []});
        assert!(self.runtime.block_on(self.shared.rest.set_pod_status(pod, status)));
    }

    /// Where a path of the node is on this machine.
    pub fn path(&self, name: &str, on_node: &str) -> PathBuf {
        self.machine(name).path(on_node)
    }

    pub fn record(&self, set: &str) -> Record {
        self.shared.state().records.get(set).cloned().unwrap_or_default()
    }

    fn machine(&self, name: &str) -> Arc<Machine> {
        self.shared.state().machines[name].clone()
    }

    fn send(&self, method: Method, path: &str, body: &Value) {
        self.runtime.block_on(self.shared.rest.send(method, path, body)).unwrap();
    }
}

pub fn role(pod: &Value) -> Option<Role> {
    Role::parse(text(&pod["metadata"]["labels"][labels::ROLE]))
}

pub fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn terminated(pod: &Value, exit_code: i32, message: Option<&str>) -> Value {
    let status = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0,
            "state": {"terminated": {"exitCode": exit_code, "message": message}},
        })
    };
    let containers: Vec<Value> = pod["spec"]["containers"].as_array().into_iter().flatten().map(status).collect();
    let phase = if exit_code == 0 { "Succeeded" } else { "Failed" };
    json!({"phase": phase, "conditions": [], "containerStatuses": containers})
}
