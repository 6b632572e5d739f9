//! What every test starts from: a cluster to itself, a namespace, simulated kubelets, and an administrator's client.

mod operator;
mod pool;
mod set;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use http::Method;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ApiResource;
use serde_json::{Value, json};
use static_pod_operator::api::StaticPodSet;
use testbed::{AuditEntry, AuditMark};
use tokio::runtime::{Builder, Runtime};

pub use self::operator::{IMAGE, Operator};
use self::pool::Loan;
use self::set::History;
pub use self::set::{Set, Version};
use crate::eventually;
use crate::kubelets::Kubelets;
use crate::kubelets::rest::{Rest, follow};
pub use crate::kubelets::rest::{code, name, pod_path, text};

/// Of the operator's namespace, account and Lease.
const NAME: &str = "static-pod-operator";
const ACCOUNT: &str = "system:serviceaccount:static-pod-operator:static-pod-operator";
pub const SETS: &str = "/apis/staticpod.dev/v1alpha1/staticpodsets";
pub const DEPLOYMENTS: &str = "/apis/staticpod.dev/v1alpha1/revisioneddeployments";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/static-pod-operator/leases/static-pod-operator";
pub const OPERATOR_CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusteroperators.config.openshift.io";
pub const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

pub struct Lab {
    pub kubelets: Kubelets,
    pub namespace: String,
    history: History,
    rest: Rest,
    runtime: Runtime,
    start: AuditMark,
    /// Last, so that the next test gets it only when all of this one has stopped.
    pub cluster: Loan,
}

impl Lab {
    /// `None` if this machine cannot run a cluster.
    pub fn with_nodes(nodes: &[&str]) -> Option<Self> {
        let lab = Self::without_access()?;
        let binding = json!({
            "metadata": {"name": NAME},
            "roleRef": {"kind": "ClusterRole", "name": "static-pod-operator-operands"},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAME}],
        });
        lab.post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings", lab.namespace), &binding);
        let attributes = json!({"namespace": lab.namespace, "verb": "list", "resource": "pods"});
        let review = json!({"spec": {"user": ACCOUNT, "resourceAttributes": attributes}});
        eventually("the RoleBinding to take effect", || {
            lab.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
        });
        for node in nodes {
            lab.kubelets.add(node);
        }
        Some(lab)
    }

    /// With no nodes, and a namespace that the operator may not use.
    pub fn without_access() -> Option<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let cluster = Loan::take()?;
        let namespace = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let lab = Self {
            kubelets: Kubelets::start(cluster.kubeconfig(), &namespace),
            namespace,
            history: History::default(),
            rest: runtime.block_on(Rest::connect(cluster.kubeconfig())),
            runtime,
            start: cluster.audit_mark().unwrap(),
            cluster,
        };
        // What the last test left outside its namespace.
        for path in [SETS, DEPLOYMENTS, "/api/v1/nodes", LEASE, OPERATOR_CRD] {
            if let Err(error) = lab.send(Method::DELETE, path, &Value::Null) {
                assert_eq!(code(&error), 404, "cannot delete {path}: {error}");
            }
        }
        eventually("the ClusterOperator API to go", || lab.find(OPERATOR_CRD).is_none());
        lab.post("/api/v1/namespaces", &json!({"metadata": {"name": lab.namespace}}));
        lab.post(&lab.path("configmaps"), &json!({"metadata": {"name": "www"}, "data": {"index.html": "one"}}));

        let (sets, history) =
            (Api::all_with(lab.rest.0.clone(), &ApiResource::erase::<StaticPodSet>(&())), lab.history.clone());
        let record = move |set, _| history.lock().unwrap().push(Arc::new(Version::new(set)));
        lab.runtime.spawn(lab.runtime.block_on(follow(sets, record)));
        Some(lab)
    }

    /// Every version of every pod in the namespace, from now on.
    pub fn record_pods(&self) -> Arc<Mutex<Vec<Value>>> {
        let api = Api::namespaced_with(self.rest.0.clone(), &self.namespace, &ApiResource::erase::<Pod>(&()));
        let pods = Arc::new(Mutex::new(Vec::new()));
        let recorded = pods.clone();
        self.runtime.spawn(self.runtime.block_on(follow(api, move |pod, exists| {
            recorded.lock().unwrap().push(json!({"pod": pod, "exists": exists}));
        })));
        pods
    }

    /// A running operator.
    pub fn operator(&self) -> Operator {
        let mut operator = Operator::new(&self.cluster);
        operator.start();
        operator
    }

    /// A valid spec, which mounts the ConfigMap `www`.
    pub fn spec(&self) -> Value {
        json!({
            "rollout": {"minReadySeconds": 0},
            "template": {
                "metadata": {"namespace": self.namespace},
                "spec": {
                    "hostNetwork": true,
                    "terminationGracePeriodSeconds": 1,
                    "containers": [{
                        "name": "web",
                        "image": "localhost/web:1",
                        "args": ["--listen=${{ node.ip }}:8080"],
                        "readinessProbe": {"tcpSocket": {"port": 8080}},
                        "volumeMounts": [{"name": "www", "mountPath": "/www"}],
                    }],
                    "volumes": [{"name": "www", "configMap": {"name": "www"}}],
                },
            },
        })
    }

    pub fn create(&self, name: &str, spec: &Value) -> Set<'_> {
        let created = self.post(SETS, &manifest(name, spec));
        Set { lab: self, name: name.into(), uid: created["metadata"]["uid"].clone() }
    }

    /// One that something else has created.
    pub fn existing(&self, name: &str) -> Set<'_> {
        Set { lab: self, name: name.into(), uid: self.get(&format!("{SETS}/{name}"))["metadata"]["uid"].take() }
    }

    /// The set `web`, settled at revision 1.
    pub fn web(&self) -> Set<'_> {
        let set = self.create("web", &self.spec());
        set.settle(1);
        set
    }

    /// The path of a core resource in the test's namespace.
    pub fn path(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.namespace)
    }

    pub fn budget_path(&self) -> String {
        format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets/web-guard", self.namespace)
    }

    pub fn send(&self, method: Method, path: &str, body: &Value) -> kube::Result<Value> {
        self.runtime.block_on(self.rest.send(method, path, body))
    }

    pub fn find(&self, path: &str) -> Option<Value> {
        self.send(Method::GET, path, &Value::Null).inspect_err(|error| assert_eq!(code(error), 404, "{error}")).ok()
    }

    pub fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, &Value::Null).unwrap()
    }

    pub fn post(&self, path: &str, object: &Value) -> Value {
        self.send(Method::POST, path, object).unwrap()
    }

    pub fn patch(&self, path: &str, change: &Value) -> Value {
        self.send(Method::PATCH, path, change).unwrap()
    }

    pub fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, &Value::Null).unwrap();
    }

    /// The Eviction API, as a drain uses it.
    pub fn evict(&self, pod: &Value) -> kube::Result<Value> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
        self.send(Method::POST, &format!("{}/eviction", pod_path(pod)), &eviction)
    }

    /// The operator's requests in this test to create a pod or a Secret, as the API server recorded them.
    pub fn creates(&self) -> Vec<AuditEntry> {
        self.requests_to_create(&["pods", "secrets"])
    }

    pub fn requests_to_create(&self, resources: &[&str]) -> Vec<AuditEntry> {
        let mut log = self.cluster.audit_log_since(self.start).unwrap();
        log.retain(|entry| {
            (entry.user == ACCOUNT && entry.verb == "create" && entry.namespace == self.namespace)
                && (resources.contains(&entry.resource.as_str()) && entry.subresource.is_empty())
                && !entry.dry_run
        });
        log
    }

    /// How many objects whose names start so the operator has created.
    pub fn created(&self, prefix: &str) -> usize {
        self.creates().iter().filter(|entry| entry.code == 201 && entry.name.starts_with(prefix)).count()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if let (true, Ok(history)) = (std::thread::panicking(), self.history.lock())
            && let Some(last) = history.last()
        {
            eprintln!("The last status of {}: {}", name(&last.object), last.object["status"]);
        }
    }
}

pub fn manifest(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": {"name": name}, "spec": spec})
}

pub fn items(mut list: Value) -> Vec<Value> {
    serde_json::from_value(list["items"].take()).unwrap()
}
