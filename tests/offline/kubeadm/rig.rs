//! One node's disk, the real kubeadm in a dry run to write its manifests, and the reconciler that keeps kubeadm's
//! configuration. Every pod is healthy at once, unless it has [`BROKEN`] among its flags.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde_json::{Value, json};
use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{Condition, Drift, FallbackPolicy, Moment, NodeName, Revision, StaticPodSet, Token};
use static_pod_operator::common::revisions::{Lookup, StoredRevision};
use static_pod_operator::common::{NODES, Owner, RevisionMark, SETS};
use static_pod_operator::engine::{Effect, Kind, Request, Verb};
use static_pod_operator::kinds::static_pod_set::{ConfigView, PODS, PodView, SetSnapshot};
use static_pod_operator::kubeadm::Config;
use static_pod_operator::manifest::{Manifest, Probe, container, flags, yaml};
use static_pod_operator::node::etcd::EtcdHost;
use static_pod_operator::node::linux::LinuxDisk;
use static_pod_operator::node::tasks::{self, Watchdog};
use static_pod_operator::node::{
    BootTime, Container, ContainerState, Error, FileFacts, Files, Host, LastWords, Layout, Memory, Node, PathKind,
    Sandbox, SetFiles,
};
use static_pod_operator::protocol::{Commit, Outcome, Peer, Report, Site};
use static_pod_operator::revision::Content;
use tempfile::TempDir;
use testbed::Release;

use super::cluster::Cluster;
use crate::cached::{self, Cached};
use crate::{content, node};

pub const BROKEN: &str = "broken";
/// Of every container.
const AGE: Duration = Duration::from_hours(1);

pub type Kubeadm = fn(&[Vec<String>], Files) -> Result<Files, String>;

pub struct Rig {
    name: &'static str,
    number: u8,
    /// The `ClusterConfiguration` in the cluster.
    pub config: Value,
    pub spec: Value,
    pub inputs: Value,
    pub runs_kubeadm: bool,
    /// Control-plane nodes that the set does not select.
    pub outsiders: Vec<NodeName>,
    pub etcd: Cluster,
    pub free_memory: u64,
    /// What the node has in place of `kubeadm certs renew`.
    pub renewer: Option<Kubeadm>,
    /// How often the kubelet has started the containers anew.
    pub restarts: u8,
    /// Merged into what the controller asks of a stage.
    pub payload: Value,
    /// The manifest that there was when each file was last edited.
    edits: RefCell<BTreeMap<String, String>>,
    root: TempDir,
    pub clock: Cell<u64>,
}

impl Rig {
    /// `node-1`, as the older kubeadm has made it.
    pub fn new(name: &'static str) -> Self {
        let config = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "controlPlaneEndpoint": "10.0.0.9",
            "etcd": {"local": {"dataDir": "/var/lib/etcd"}}, "networking": {"podSubnet": "10.244.0.0/16"}, "scheduler": {},
            "apiServer": {}, "controllerManager": {},
        });
        let mut rig = Self::blank(name, 1, config);
        rig.kubeadm(Release::Older);
        rig
    }

    fn blank(name: &'static str, number: u8, config: Value) -> Self {
        let root = tempfile::tempdir().unwrap();
        for name in ["manifests", "resources", "dry"] {
            fs::create_dir(root.path().join(name)).unwrap();
        }
        let inputs = json!({"keys": {"config.yaml": "one"}});
        Self {
            name,
            number,
            config,
            spec: Value::Null,
            inputs,
            runs_kubeadm: false,
            outsiders: Vec::new(),
            etcd: Cluster::of(1),
            free_memory: 4 << 30,
            renewer: None,
            restarts: 0,
            payload: json!({}),
            edits: RefCell::default(),
            root,
            clock: Cell::new(0),
        }
    }

    /// `node-2` of the same cluster.
    pub fn joined(&self, release: Release) -> Self {
        let mut rig = Self { spec: self.spec.clone(), ..Self::blank(self.name, 2, self.config.clone()) };
        rig.kubeadm(release);
        rig
    }

    /// Has kubeadm write the manifest anew, from the cluster's configuration.
    pub fn kubeadm(&mut self, release: Release) {
        self.config["kubernetesVersion"] = json!(release.version().unwrap());
        let (root, node) = (self.root.path(), node(self.number));
        let init = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": node.ip},
            "nodeRegistration": {"name": node.name, "criSocket": "unix:///none"},
        });
        fs::write(root.join("config.yaml"), format!("{init}\n---\n{}", yaml::write(&self.config).unwrap())).unwrap();
        let phase =
            if self.name == "etcd" { ["etcd", "local"] } else { ["control-plane", &self.name["kube-".len()..]] };
        let mut command = release.kubeadm().unwrap();
        command.env("KUBEADM_INIT_DRYRUN_DIR", root.join("dry")).args(["init", "phase"]).args(phase);
        testbed::run(command.args(["--dry-run", "--config"]).arg(root.join("config.yaml"))).unwrap();
        fs::rename(root.join(format!("dry/{}.yaml", self.name)), self.path()).unwrap();
    }

    fn path(&self) -> PathBuf {
        self.layout().manifest()
    }

    pub fn layout(&self) -> Layout {
        let [manifests, resources, kubernetes] = ["manifests", "resources", ""].map(|name| self.root.path().join(name));
        Layout { set: self.name.into(), manifests, resources, kubernetes }
    }

    /// Where a path of the node is. It has nothing outside kubeadm's directory.
    fn place(&self, path: &str) -> Option<PathBuf> {
        Some(self.root.path().join(path.strip_prefix("/etc/kubernetes/")?.replace("static-pod-resources", "resources")))
    }

    /// Writes a file that was there before the pod started.
    pub fn put(&self, path: &str, text: &str) {
        let place = self.place(path).unwrap();
        fs::create_dir_all(place.parent().unwrap()).and_then(|()| fs::write(place, text)).unwrap();
    }

    /// Writes one under the running pod.
    pub fn overwrite(&self, path: &str, text: &str) {
        self.put(path, text);
        self.edits.borrow_mut().insert(path.into(), self.text());
    }

    pub fn text(&self) -> String {
        fs::read_to_string(self.path()).unwrap()
    }

    pub fn write(&self, text: &str) {
        fs::write(self.path(), text).unwrap();
    }

    pub fn pod(&self) -> Value {
        yaml::as_the_kubelet_reads(self.text().as_bytes()).unwrap()
    }

    /// All that the kubelet would run.
    pub fn manifests(&self) -> Vec<Manifest> {
        let files = fs::read_dir(self.layout().manifests).unwrap().map(|entry| entry.unwrap().path());
        let read =
            files.filter(|path| path.extension().is_some_and(|it| it == "yaml")).map(|path| fs::read(path).unwrap());
        read.filter_map(|bytes| Manifest::parse(&bytes)).collect()
    }

    pub fn main(&self) -> Value {
        self.pod()["spec"]["containers"][0].take()
    }

    /// Its values, joined by spaces.
    pub fn flag(&self, name: &str) -> Option<String> {
        flags::read(&self.main()).remove(name).map(|values| values.join(" "))
    }

    /// An edit by hand, of the first container.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut pod = self.pod();
        change(&mut pod["spec"]["containers"][0]);
        self.write(&yaml::write(&pod).unwrap());
    }

    /// The content of a file that the pod mounts from the set's directories.
    pub fn mounted(&self, directory: &str, file: &str) -> Option<String> {
        let (pod, main) = (self.pod(), self.main());
        let mount = main["volumeMounts"].as_array()?.iter().find(|mount| mount["mountPath"] == directory)?;
        let volume = pod["spec"]["volumes"].as_array()?.iter().find(|volume| volume["name"] == mount["name"])?;
        let inner = volume["hostPath"]["path"].as_str()?.strip_prefix("/etc/kubernetes/static-pod-resources/")?;
        fs::read_to_string(self.layout().resources.join(inner).join(file)).ok()
    }

    fn set(&self) -> StaticPodSet {
        StaticPodSet::new(self.name, serde_json::from_value(self.spec.clone()).unwrap())
    }

    fn content(&self) -> Content {
        content(&self.set(), &self.inputs).unwrap()
    }

    pub fn on_node<T>(&self, task: impl FnOnce(&Node) -> T) -> T {
        let node = node(self.number);
        let site = json!({
            "set": self.name, "setUid": "uid", "namespace": "kube-system", "node": node.name, "nodeIp": node.ip, "paths": {},
        });
        let site: Site = serde_json::from_value(site).unwrap();
        task(&Node { site: &site, layout: self.layout(), disk: &LinuxDisk, host: self })
    }

    /// When the last swap was armed, by [`Rig::clock`].
    pub fn swapped_at(&self) -> u64 {
        self.on_node(|node| SetFiles::open(node).unwrap().state.swap.unwrap().since.millis)
    }

    pub fn drift(&self) -> Option<Drift> {
        self.on_node(|node| tasks::drift(node, &SetFiles::open(node).unwrap(), None).unwrap())
    }

    /// Brings the node to `spec`. With `local`, it gets no Secret.
    pub fn update_with(&self, local: bool, permit: &Value) -> Report {
        let order = match self.stage(local, permit) {
            Ok(order) => order,
            Err(report) => return *report,
        };
        let mut watchdog = Watchdog::new(order.token.clone());
        let mut step = |node: &Node| match tasks::commit(node, &order).unwrap() {
            Poll::Ready(report) => Some(report),
            Poll::Pending => watchdog.tick(node).map(|_| None).unwrap(),
        };
        (0..100).find_map(|_| self.on_node(&mut step)).expect("the commit never ends")
    }

    /// Returns the order for the commit, if there is to be one.
    pub fn stage(&self, local: bool, permit: &Value) -> Result<Commit, Box<Report>> {
        let (set, content) = (self.set(), self.content());
        let facts = node(self.number).facts(&content.document);
        let mut payload = json!({
            "target": {"revision": 1, "hash": content.hash_for(&facts).unwrap()}, "facts": facts, "mayFallBack": true,
            "etcd": set.spec.etcd, "pulled": true, "local": local, "shared": content.document.shared_name(),
            "takeover": {"adoption": set.spec.adoption, "repair": self.spec["drift"] == "Repair", "merged": []},
        });
        json_patch::merge(&mut payload, &self.payload);
        let renews = payload["renewal"].is_object();
        let order = json!({"attempt": self.now().millis.to_string(), "payload": (permit != "release" && permit != "removal").then_some(payload)});
        let order = serde_json::from_value(order).unwrap();
        let staged = self.on_node(|node| tasks::stage(node, &order, (!local).then_some(&content))).unwrap();
        let Outcome::Staged { token, .. } = staged.outcome else { return Err(staged.into()) };
        let gate = json!({"minReadySeconds": 0, "deadlineSeconds": 9, "mayFallBack": set.spec.fallback.policy == FallbackPolicy::Automatic, "mayRestartKubelet": false, "image": "i", "etcd": set.spec.etcd});
        Ok(serde_json::from_value(json!({"token": token, "permit": permit, "gate": gate, "renews": renews})).unwrap())
    }

    pub fn update(&self, local: bool) -> Report {
        self.update_with(local, &json!({"budget": {"peers": [], "needed": 0}}))
    }

    /// Rolls `spec` out, and has it put into kubeadm's configuration.
    #[track_caller]
    pub fn apply(&mut self, spec: Value) -> Condition {
        self.spec = spec;
        let report = self.update(false);
        assert!(report.outcome == Outcome::Concluded && report.failure.is_none(), "{report:?}");
        self.carry()
    }

    /// What the operator does when kubeadm has written anew. Returns whether the pod had to restart for it.
    #[track_caller]
    pub fn restore(&self) -> bool {
        let (before, report) = (self.text(), self.update(true));
        assert!(report.outcome == Outcome::Concluded && report.failure.is_none(), "{report:?}");
        assert_eq!(self.drift(), None);
        self.text() != before
    }

    #[track_caller]
    pub fn refusal(&self) -> String {
        let (before, outcome) = (self.text(), self.update(false).outcome);
        let Outcome::Refused { message, .. } = outcome else { panic!("{outcome:?}") };
        assert_eq!(self.text(), before);
        message
    }

    /// Runs the reconciler until it has nothing to write, and returns what it says of an upgrade.
    pub fn carry(&mut self) -> Condition {
        for _ in 0..2 {
            let steps = cached::plan(&self.snapshot(), "kubeadm");
            let edit = steps.effects.iter().find_map(|effect| match effect {
                Effect::Send(Request { verb: Verb::Edit(edit), .. }) => edit["data"]["ClusterConfiguration"].as_str(),
                _ => None,
            });
            let Some(text) = edit else {
                assert_eq!(steps.status().unwrap()["carriedRevision"], 1);
                return serde_json::from_value(steps.status().unwrap()["conditions"][0].clone()).unwrap();
            };
            self.config = yaml::as_the_kubelet_reads(text.as_bytes()).unwrap();
        }
        panic!("the configuration never settles: {:#}", self.config)
    }

    fn snapshot(&self) -> SetSnapshot {
        let (node, mut set, content) = (node(self.number), self.set(), self.content());
        let entry = json!({
            "nodeName": node.name, "nodeUID": node.uid, "currentRevision": 1, "currentHash": "h", "adopted": true, "checked": "c",
        "sharedFiles": content.document.shared_name(),
        });
        set.status = serde_json::from_value(json!({"stableRevision": 1, "nodeStatuses": [entry]})).unwrap();
        let mut mirror = self.pod();
        mirror["metadata"]["name"] = json!(format!("{}-{}", self.name, node.name));
        mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"] = json!("hash");
        mirror["spec"]["nodeName"] = json!(node.name);
        let mirror = PodView::of(&serde_json::from_value(mirror).unwrap());
        let world = Cached::new()
            .with(SETS.all(), [set.clone()], |set| set.name().into())
            .with(NODES.all(), [node], |node| node.name.to_string())
            .with(PODS.query("kube-system"), mirror, |pod| pod.name.clone())
            .synced();
        let mut seen = SetSnapshot::take(&world, Arc::new(set), Moment(0)).unwrap();
        seen.outsiders.clone_from(&self.outsiders);
        let config = Config::parse(&self.config.to_string());
        seen.kubeadm = Lookup::Found(Arc::new(ConfigView { resource_version: "1".into(), config }));
        let mark = RevisionMark {
            made: Moment(0),
            owner: Owner::default(),
            number: Revision(1),
            hash: content.document.hash(),
            one_way: false,
        };
        let stored = StoredRevision { uid: "secret".into(), mark, content: Some(Ok(Arc::new(content))) };
        seen.stored.revisions.insert(Revision(1), stored);
        seen
    }
}

impl Host for Rig {
    fn sandboxes(&self) -> Result<Vec<Sandbox>, Error> {
        self.sandboxes_of(self.name)
    }

    fn sandboxes_of(&self, name: &str) -> Result<Vec<Sandbox>, Error> {
        let sandbox = |manifest: Manifest| {
            let running = |name: &str| Container {
                id: format!("{name}-{}", self.restarts),
                name: name.into(),
                state: ContainerState::Running,
                age: AGE,
                ..Container::default()
            };
            let containers = manifest.services().map(|service| running(service.name)).collect();
            Sandbox { id: name.into(), token: manifest.token(), ready: true, containers }
        };
        Ok(self.manifests().into_iter().filter(|manifest| manifest.name() == name).map(sandbox).collect())
    }

    fn probe(&self, sandbox: &Sandbox, _: &Container, _: &Probe, _: Duration) -> Result<(), String> {
        let pod = self.manifests().into_iter().find(|manifest| manifest.name() == sandbox.id).ok_or("it has gone")?;
        let broken = flags::read(container::main(pod.as_value(), self.name)).remove(BROKEN);
        broken.map_or(Ok(()), |values| Err(values.join(" ")))
    }

    fn is_port_free(&self, port: u16) -> bool {
        !self
            .manifests()
            .iter()
            .any(|manifest| manifest.as_value().to_string().contains(&format!("--secure-port={port}")))
    }

    fn memory(&self, _: &Container) -> Option<Memory> {
        Some(Memory { available: self.free_memory, used: 400 << 20 })
    }

    fn last_words(&self, _: &Container) -> Option<LastWords> {
        None
    }

    fn image_id(&self, image: &str) -> Result<Option<String>, Error> {
        Ok(Some(image.into()))
    }

    fn image_digests(&self, _: &str) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    fn added_addresses(&self) -> Vec<std::net::IpAddr> {
        Vec::new()
    }

    fn program(&self) -> std::io::Result<Vec<u8>> {
        Ok(b"the operator".into())
    }

    fn private_files(&self, _: &[String]) -> Option<Vec<Vec<u8>>> {
        Some(Vec::new())
    }

    fn neighbours(&self) -> Result<Vec<Option<Role>>, Error> {
        Ok(Vec::new())
    }

    fn has_admitted(&self, _: &str) -> Option<bool> {
        None
    }

    fn stop_sandbox(&self, _: &Sandbox) -> Result<(), Error> {
        Ok(())
    }

    fn path_kind(&self, path: &str) -> Option<PathKind> {
        Some(if path.contains(".conf") { PathKind::File } else { PathKind::Directory })
    }

    fn read_file(&self, path: &str) -> Option<Vec<u8>> {
        fs::read(self.place(path)?).ok()
    }

    fn file_facts(&self, path: &str) -> Option<FileFacts> {
        let is_there = self.read_file(path).is_some() || (path == "/usr/bin/kubeadm" && self.renewer.is_some());
        let age =
            if self.edits.borrow().get(path).is_some_and(|then| *then == self.text()) { AGE / 2 } else { AGE * 2 };
        is_there.then_some(FileFacts { bytes: 1, written: age, changed: age })
    }

    fn list_directory(&self, path: &str, most: usize) -> Vec<String> {
        let entries = self.place(path).and_then(|place| fs::read_dir(place).ok()).into_iter().flatten();
        entries.take(most).map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    fn run_kubeadm(&self, _: &str, calls: &[Vec<String>], files: Files) -> Result<Files, String> {
        self.renewer.unwrap()(calls, files)
    }

    /// Their pods listen on loopback, so only their kubelets answer.
    fn silent_peers(&self, peers: &[Peer], ports: &[u16]) -> Vec<NodeName> {
        peers.iter().filter(|_| !ports.is_empty()).map(|peer| peer.node.clone()).collect()
    }

    fn kubelet_started(&self) -> Option<BootTime> {
        None
    }

    fn restart_kubelet(&self) -> Result<(), Error> {
        Ok(())
    }

    fn etcd(&self) -> &dyn EtcdHost {
        self.etcd.manifest.replace(self.text());
        &self.etcd
    }

    fn is_kubeadm_running(&self) -> bool {
        self.runs_kubeadm
    }

    fn now(&self) -> BootTime {
        self.clock.set(self.clock.get() + 500);
        BootTime { boot: "boot".into(), millis: self.clock.get() }
    }

    fn mint_token(&self) -> Result<Token, Error> {
        Ok(self.now().millis.to_string().into())
    }
}
