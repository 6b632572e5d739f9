//! A machine controller for tests: it boots a node for each Machine, and drains and destroys it when that is deleted.
//!
//! A node has its Machine's name. A Machine whose `providerSpec.value.size` is [`UNAVAILABLE_SIZE`] fails.

use std::path::Path;

use hyper::Method;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::{
    Cluster, During, Result,
    kubelets::{
        Kubelets,
        rest::{Rest, code, name, pod_path},
    },
    wait::{PATIENCE, wait_for},
};

pub const UNAVAILABLE_SIZE: &str = "unavailable";
const FINALIZER: &str = "testbed.example/host";

/// What nodes run on.
pub trait Hosts {
    /// Returns once the Node is Ready.
    fn boot(&self, name: &str) -> Result<()>;
    /// Also deletes the Node.
    fn destroy(&self, name: &str) -> Result<()>;
}

impl Hosts for Cluster {
    fn boot(&self, name: &str) -> Result<()> {
        self.add_node(name)
    }

    fn destroy(&self, name: &str) -> Result<()> {
        self.wipe_node(name)?;
        self.kubectl(["delete", "node", name]).map(drop)
    }
}

impl Hosts for Kubelets {
    fn boot(&self, name: &str) -> Result<()> {
        self.add(name);
        Ok(())
    }

    fn destroy(&self, name: &str) -> Result<()> {
        self.remove(name);
        Ok(())
    }
}

impl Cluster {
    /// `MACHINE_CRD` names a file to use in place of our small definition, such as OpenShift's own.
    pub fn install_machine_api(&self) -> Result<()> {
        match std::env::var("MACHINE_CRD") {
            Ok(file) => self.kubectl(["create", "--filename", &file])?,
            Err(_) => self.apply(include_str!("machine.yaml"))?,
        };
        let list = ["get", "--raw=/apis/machine.openshift.io/v1beta1/machines"];
        wait_for("the Machine API", PATIENCE, || self.kubectl(list).map(|_| Some(())))
    }
}

/// It acts only when [`Provider::step`] is called, so a test decides when hosts come and go.
pub struct Provider {
    runtime: Runtime,
    rest: Rest,
    /// The path of the namespace's Machines.
    pub machines: String,
    pods: String,
}

impl Provider {
    /// Serves the Machines of `namespace`, and drains the pods that the path `pods` lists.
    pub fn new(kubeconfig: &Path, namespace: &str, pods: &str) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build().during("start the provider")?;
        let rest = runtime.block_on(Rest::connect(kubeconfig));
        let machines = format!("/apis/machine.openshift.io/v1beta1/namespaces/{namespace}/machines");
        Ok(Self { runtime, rest, machines, pods: pods.into() })
    }

    pub fn list(&self) -> Result<Vec<Value>> {
        self.items(&self.machines)
    }

    /// Takes every Machine as far as it can go now. One whose Node exists already is given that Node.
    pub fn step(&self, hosts: &impl Hosts) -> Result<()> {
        for machine in self.list()? {
            if machine["metadata"]["deletionTimestamp"].is_string() {
                self.retire(hosts, &machine)?;
            } else if machine["status"]["phase"].is_null() {
                self.provision(hosts, &machine)?;
            }
        }
        Ok(())
    }

    fn provision(&self, hosts: &impl Hosts, machine: &Value) -> Result<()> {
        let name = name(machine);
        if !self.set_finalizer(machine, true)? {
            return Ok(());
        }
        if machine["spec"]["providerSpec"]["value"]["size"] == UNAVAILABLE_SIZE {
            return self.set_status(name, &json!({"phase": "Failed", "errorMessage": "no host has that size"}));
        }
        if !self.has_node(name)? {
            hosts.boot(name)?;
        }
        self.set_status(name, &json!({"phase": "Running", "nodeRef": {"kind": "Node", "name": name}}))
    }

    fn retire(&self, hosts: &impl Hosts, machine: &Value) -> Result<()> {
        let name = name(machine);
        if machine["status"]["phase"] != "Deleting" {
            return self.set_status(name, &json!({"phase": "Deleting"}));
        }
        if machine["spec"]["lifecycleHooks"]["preDrain"].as_array().is_some_and(|hooks| !hooks.is_empty()) {
            return Ok(());
        }
        if self.has_node(name)? {
            if !self.drain(name)? {
                return Ok(());
            }
            hosts.destroy(name)?;
        }
        self.set_finalizer(machine, false).map(drop)
    }

    /// Returns whether the node is empty.
    fn drain(&self, node: &str) -> Result<bool> {
        self.send(Method::PATCH, &format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": true}}))?;
        let mut pods = self.items(&format!("{}?fieldSelector=spec.nodeName%3D{node}", self.pods))?;
        pods.retain(|pod| pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null());
        for pod in pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
            self.send(Method::POST, &format!("{}/eviction", pod_path(pod)), &eviction)?;
        }
        Ok(pods.is_empty())
    }

    fn has_node(&self, name: &str) -> Result<bool> {
        Ok(self.send(Method::GET, &format!("/api/v1/nodes/{name}"), &Value::Null)?.is_some())
    }

    /// Returns whether the Machine was still as listed.
    fn set_finalizer(&self, machine: &Value, is_wanted: bool) -> Result<bool> {
        let mut finalizers = machine["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        finalizers.extend(is_wanted.then(|| json!(FINALIZER)));
        let metadata = json!({"finalizers": finalizers, "resourceVersion": machine["metadata"]["resourceVersion"]});
        let path = format!("{}/{}", self.machines, name(machine));
        Ok(self.send(Method::PATCH, &path, &json!({"metadata": metadata}))?.is_some())
    }

    fn set_status(&self, name: &str, status: &Value) -> Result<()> {
        self.send(Method::PATCH, &format!("{}/{name}/status", self.machines), &json!({"status": status})).map(drop)
    }

    fn items(&self, path: &str) -> Result<Vec<Value>> {
        let reply = self.runtime.block_on(self.rest.send(Method::GET, path, &Value::Null));
        let mut list = reply.map_err(std::io::Error::other).during(format_args!("list {path}"))?;
        serde_json::from_value(list["items"].take()).during(format_args!("read the list {path}"))
    }

    /// `None` if the object is gone or has changed, or a disruption budget says no.
    fn send(&self, method: Method, path: &str, body: &Value) -> Result<Option<Value>> {
        match self.runtime.block_on(self.rest.send(method, path, body)) {
            Err(error) if matches!(code(&error), 404 | 409 | 429) => Ok(None),
            reply => reply.map(Some).map_err(std::io::Error::other).during(format_args!("request {path}")),
        }
    }
}

/// A Machine of a ControlPlaneSet's template.
pub fn machine_from(template: &Value, name: &str) -> Value {
    let mut machine = template.clone();
    machine["apiVersion"] = json!("machine.openshift.io/v1beta1");
    machine["kind"] = json!("Machine");
    machine["metadata"]["name"] = json!(name);
    machine
}

/// An Inactive ControlPlaneSet named `masters`, whose Machines are `small`.
pub fn control_plane_set(namespace: &str) -> Value {
    let labels = json!({"machine.openshift.io/cluster-api-machine-role": "master"});
    let template = json!({
        "metadata": {"namespace": namespace, "labels": labels},
        "spec": {"providerSpec": {"value": {"size": "small"}}},
    });
    json!({
        "apiVersion": "staticpod.dev/v1alpha1",
        "kind": "ControlPlaneSet",
        "metadata": {"name": "masters"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    })
}

/// The change to that set's spec which gives its Machines another size.
pub fn resize(size: &str) -> Value {
    json!({"template": {"spec": {"providerSpec": {"value": {"size": size}}}}})
}
