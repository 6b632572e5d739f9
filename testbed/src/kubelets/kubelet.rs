//! One node's loop: run the pods that are bound to it and the manifests on its disk, and report on both.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::task::Poll;

use http::Method;
use serde_json::{Value, json};
use static_pod_operator::api::labels::{self, Role};
use static_pod_operator::api::{Paths, digest};
use static_pod_operator::manifest::Manifest;
use static_pod_operator::node::linux::LinuxDisk;
use static_pod_operator::node::tasks::{self, Watchdog};
use static_pod_operator::node::{Disk, Error, Layout, Node};
use static_pod_operator::protocol::{Order, Report, Site, Task};
use static_pod_operator::revision::Content;

use super::host::{FakeHost, Operand};
use super::rest::{code, name, text};
use super::{Machine, Shared, Step, TICK, is_ready, role};

/// What a tick adds to the node's clock.
const TICK_MILLIS: u64 = 100;
const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) struct Kubelet {
    shared: Arc<Shared>,
    machine: Arc<Machine>,
    now: u64,
    /// By set.
    operands: BTreeMap<String, Operand>,
    /// By file name.
    watchdogs: BTreeMap<String, Watchdog>,
    /// By UID.
    runs: BTreeMap<String, Run>,
    /// The UIDs of pods that have been deleted, until the watch shows it.
    deleted: BTreeSet<String>,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each pod of a simulated node")]
enum Run {
    At(Step),
    Finished(Result<Report, Error>),
    Reported,
}

impl Kubelet {
    pub async fn run(shared: Arc<Shared>, machine: Arc<Machine>) {
        let (operands, watchdogs, runs, deleted) = Default::default();
        let mut kubelet = Self { shared, machine: machine.clone(), now: 0, operands, watchdogs, runs, deleted };
        loop {
            // An idle node costs nothing, however many there are.
            if machine.is_on() && kubelet.tick().await {
                tokio::time::sleep(TICK).await;
            } else {
                machine.wake.notified().await;
            }
        }
    }

    /// Returns whether there is more to do.
    async fn tick(&mut self) -> bool {
        self.now += TICK_MILLIS;
        let pods = self.shared.state().pods.get(&self.machine.name).cloned().unwrap_or_default();
        self.runs.retain(|uid, _| pods.contains_key(uid));
        self.deleted.retain(|uid| pods.contains_key(uid));
        let mut is_busy = false;
        for (uid, pod) in &pods {
            is_busy |= match role(pod) {
                _ if pod["metadata"]["deletionTimestamp"].is_string() => !self.delete(pod).await,
                _ if matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed") => false,
                Some(role @ (Role::Stage | Role::Pull | Role::Commit | Role::Prune | Role::Sync)) => {
                    self.work(uid, pod, role).await
                }
                Some(Role::Guard) if !self.is_held(Role::Guard, Step::Start, pod) => {
                    let is_up = self.on_node(&order(pod).site, tasks::check).is_ok();
                    !self.report_readiness(pod, is_up).await
                }
                _ => false,
            };
        }
        is_busy |= self.run_manifests();
        let mirrors: Vec<&Arc<Value>> = pods.values().filter(|pod| role(pod) == Some(Role::Operand)).collect();
        is_busy | !self.mirror(&mirrors).await
    }

    /// Returns whether the pod is gone.
    async fn delete(&mut self, pod: &Value) -> bool {
        let uid = text(&pod["metadata"]["uid"]);
        let is_gone = self.deleted.contains(uid) || self.shared.rest.delete_pod_now(pod).await;
        self.deleted.extend(is_gone.then(|| uid.to_owned()));
        is_gone
    }

    fn is_held(&self, role: Role, step: Step, pod: &Arc<Value>) -> bool {
        self.shared.state().traps.iter().any(|trap| trap.holds(&self.machine.name, role, step, pod))
    }

    fn on_node<T>(&self, site: &Site, task: impl FnOnce(&Node) -> T) -> T {
        let directory = |path: &str| {
            let directory = self.machine.path(path);
            fs::create_dir_all(&directory).unwrap();
            directory
        };
        let (manifests, resources) = (directory(&site.paths.manifest_dir), directory(&site.paths.resource_dir));
        let operand = self.operands.get(&site.set);
        let host = FakeHost { shared: &self.shared, machine: &self.machine, operand, now: self.now };
        task(&Node {
            site,
            layout: Layout { manifests, resources, ..Layout::in_pod(&site.set) },
            disk: &LinuxDisk,
            host: &host,
        })
    }

    /// Takes a pod that runs to completion one step on. Returns whether there is more to do.
    async fn work(&mut self, uid: &str, pod: &Arc<Value>, role: Role) -> bool {
        let next = match self.runs.get(uid).unwrap_or(&Run::At(Step::Start)) {
            Run::Reported => return false,
            Run::At(step) if self.is_held(role, *step, pod) => return false,
            Run::Finished(_) if self.is_held(role, Step::Done, pod) => return false,
            Run::At(_) if role == Role::Pull => self.report(pod, 0, "").await.unwrap_or(Run::At(Step::Start)),
            Run::At(_) => self.step(pod).await,
            Run::Finished(result) => {
                let message = result.as_ref().map_or_else(Report::of_error, Report::clone).encode();
                let Some(reported) = self.report(pod, result.is_err().into(), &message).await else { return true };
                reported
            }
        };
        self.runs.insert(uid.into(), next);
        true
    }

    async fn step(&self, pod: &Value) -> Run {
        let Order { site, task } = order(pod);
        match task {
            Task::Stage(stage) => match self.revision(pod).await {
                Ok(content) => Run::Finished(self.on_node(&site, |node| tasks::stage(node, &stage, content.as_ref()))),
                // As for any volume that cannot be mounted yet.
                Err(_) => Run::At(Step::Start),
            },
            Task::Sync(sync) => match self.revision(pod).await {
                Ok(Some(content)) => Run::Finished(self.on_node(&site, |node| tasks::sync(node, &sync, &content))),
                _ => Run::At(Step::Start),
            },
            Task::Prune(prune) => Run::Finished(self.on_node(&site, |node| tasks::prune(node, &prune))),
            Task::Commit(commit) => self.on_node(&site, |node| match tasks::commit(node, &commit) {
                Ok(Poll::Ready(report)) => Run::Finished(Ok(report)),
                Err(error) => Run::Finished(Err(error)),
                Ok(Poll::Pending) => {
                    let manifest = fs::read_to_string(node.layout.manifest()).unwrap_or_default();
                    Run::At(if manifest.contains(commit.token.as_str()) { Step::Swapped } else { Step::Armed })
                }
            }),
            _ => panic!("{} is not simulated", name(pod)),
        }
    }

    /// What the pod's Secret volume holds, if it has one.
    async fn revision(&self, pod: &Value) -> kube::Result<Option<Content>> {
        let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
        let Some(secret) = volumes.find_map(|volume| volume["secret"]["secretName"].as_str()) else { return Ok(None) };
        let path = format!("/api/v1/namespaces/{}/secrets/{secret}", self.shared.namespace);
        let secret = self.shared.rest.send(Method::GET, &path, &Value::Null).await?;
        let data: BTreeMap<String, k8s_openapi::ByteString> = serde_json::from_value(secret["data"].clone()).unwrap();
        Ok(Some(Content::decode(|key| Some(data.get(key)?.0.clone())).unwrap()))
    }

    async fn report(&self, pod: &Value, exit_code: i32, message: &str) -> Option<Run> {
        let status = super::terminated(pod, exit_code, Some(message));
        self.shared.rest.set_pod_status(pod, status).await.then_some(Run::Reported)
    }

    /// Returns whether the API has it.
    async fn report_readiness(&self, pod: &Value, is_up: bool) -> bool {
        let condition = json!({"type": "Ready", "status": if is_up { "True" } else { "False" }});
        (pod["status"]["phase"] == "Running" && is_ready(pod) == is_up)
            || self.shared.rest.set_pod_status(pod, json!({"phase": "Running", "conditions": [condition]})).await
    }

    /// Returns whether a watchdog runs, or a static pod has just changed or is starting.
    fn run_manifests(&mut self) -> bool {
        let directory = self.machine.path(&Paths::default().manifest_dir);
        let (mut watchdogs, mut wanted) = (BTreeMap::new(), BTreeMap::new());
        for file_name in LinuxDisk.list(&directory).unwrap().into_iter().filter(|name| !name.starts_with('.')) {
            let file = fs::read_to_string(directory.join(&file_name)).unwrap_or_default();
            let pod: Value = serde_json::from_str(&file).unwrap_or_default();
            match role(&pod) {
                Some(Role::Operand) => drop(wanted.insert(name(&pod).to_owned(), (file, pod))),
                Some(Role::Watchdog) => drop(watchdogs.insert(file_name, order(&pod))),
                _ => {}
            }
        }

        let mut is_busy = !watchdogs.is_empty();
        let is_stale = |set: &String, operand: &mut Operand| wanted.get(set).is_none_or(|new| new.0 != operand.file);
        for (set, _) in self.operands.extract_if(.., is_stale) {
            let mut state = self.shared.state();
            let record = state.records.entry(set.clone()).or_default();
            if wanted.contains_key(&set) {
                record.down.insert(self.machine.name.clone());
                record.most_down = record.most_down.max(record.down.len());
            }
            is_busy = true;
        }
        for (set, (file, pod)) in wanted {
            let mut state = self.shared.state();
            let record = state.records.entry(set.clone()).or_default();
            let operand = self.operands.entry(set).or_insert_with(|| {
                record.starts.push(self.machine.name.clone());
                Operand { file, manifest: Manifest::from(pod), started: self.now }
            });
            is_busy |= operand.is_starting(self.now);
            if operand.is_up(&self.machine, self.now) {
                record.down.remove(&self.machine.name);
            }
        }

        let mut running = std::mem::take(&mut self.watchdogs);
        for (file_name, Order { site, task }) in watchdogs {
            let Task::Watch(token) = task else { panic!("{file_name} is no watchdog") };
            let mut watchdog = running.remove(&file_name).unwrap_or_else(|| Watchdog::new(token));
            // The real one outlasts every error too.
            let _ = self.on_node(&site, |node| watchdog.tick(node));
            self.watchdogs.insert(file_name, watchdog);
        }
        is_busy
    }

    /// Returns whether the API has been told everything. The watch wakes this node when it shows the result.
    async fn mirror(&mut self, mirrors: &[&Arc<Value>]) -> bool {
        let mut is_told = true;
        for mirror in mirrors {
            let operand = self.operands.get(text(&mirror["metadata"]["labels"][labels::SET]));
            let shown = &mirror["metadata"]["annotations"][MIRROR];
            is_told &= match operand.filter(|operand| *shown == digest(operand.file.as_bytes())) {
                Some(operand) => self.report_readiness(mirror, operand.is_up(&self.machine, self.now)).await,
                None => self.delete(mirror).await,
            };
        }
        for (set, operand) in &self.operands {
            if !mirrors.iter().any(|mirror| mirror["metadata"]["labels"][labels::SET] == *set) {
                let mut pod: Value = serde_json::from_str(&operand.file).unwrap();
                pod["metadata"]["name"] = json!(format!("{set}-{}", self.machine.name));
                pod["metadata"]["annotations"][MIRROR] = json!(digest(operand.file.as_bytes()));
                pod["spec"]["nodeName"] = json!(self.machine.name);
                let path = format!("/api/v1/namespaces/{}/pods", self.shared.namespace);
                let reply = self.shared.rest.send(Method::POST, &path, &pod).await;
                is_told &= reply.err().is_none_or(|error| code(&error) == 409);
            }
        }
        is_told
    }
}

fn order(pod: &Value) -> Order {
    let mut variables = pod["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
    Order::decode(text(&variables.find(|variable| variable["name"] == Order::VARIABLE).unwrap()["value"])).unwrap()
}
