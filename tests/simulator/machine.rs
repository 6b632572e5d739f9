//! A node as it is without the API: a disk, a kubelet that runs static pods, and a container runtime.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::Value;
use static_pod_operator::api::labels::Role;
use static_pod_operator::api::{ContentHash, NodeName, Token, digest, labels};
use static_pod_operator::manifest::Probe;
use static_pod_operator::node::etcd::EtcdHost;
use static_pod_operator::node::tasks::Watchdog;
use static_pod_operator::node::{
    BootTime, Container, ContainerState, Error, FileFacts, Files, Host, LastWords, Layout, Memory, Node, NodeState,
    PathKind, Sandbox,
};
use static_pod_operator::protocol::{Order, Peer, Site, Task};
use static_pod_operator::revision::Document;
use testbed::kubelets::NoEtcd;

use crate::disk::MemoryDisk;
use crate::hand::{COPY_SUFFIX, Change, EDIT_MARK, Place};
use crate::operand::{Behaviour, GRACE_MILLIS, MANIFESTS, RESOURCES, SECRET};

const START_MILLIS: i64 = 800;
const CRASH_MILLIS: i64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Operator,
    /// Ran the pod before there was a set.
    Stranger,
    /// Changed a manifest of either.
    Editor,
}

/// A manifest that the kubelet has read.
pub struct Definition {
    pub bytes: Rc<[u8]>,
    pub path: PathBuf,
    pub pod: Value,
    pub author: Author,
    pub hash: Option<ContentHash>,
    pub token: Option<Token>,
    /// The directories of a revision that it mounts, the configuration first.
    pub volumes: Vec<PathBuf>,
    pub behaviour: Behaviour,
}

impl Definition {
    /// Stands for the UID that a kubelet derives from a manifest.
    pub fn id(&self) -> String {
        let edit = self.pod["metadata"]["annotations"][EDIT_MARK].as_str().unwrap_or_default();
        format!("{}{edit}", self.token.as_ref().map_or("theirs", Token::as_str))
    }
}

pub fn hash_of(pod: &Value) -> Option<ContentHash> {
    pod["metadata"]["annotations"][labels::HASH].as_str().map(Into::into)
}

#[derive(Clone)]
pub struct StaticPod {
    pub definition: Rc<Definition>,
    started: i64,
    /// It answers until then, as a pod does while it shuts down.
    ends: Option<i64>,
    /// Stopped behind the kubelet's back.
    is_stopped: bool,
}

#[derive(Clone)]
pub struct Machine {
    pub name: NodeName,
    /// Tells two machines of one name apart.
    pub serial: u64,
    pub disk: MemoryDisk,
    pub changes: Vec<Change>,
    pub now: i64,
    pub is_on: bool,
    /// While it lasts, no operand passes its probe or accepts a connection.
    pub is_sick: bool,
    pub runs_kubeadm: bool,
    /// Until then, a pod that the kubelet has not waited for runs beside the operand and holds its port.
    pub crowded_until: i64,
    /// The peers whose operands accept this node's connections.
    pub answering: BTreeSet<NodeName>,
    pub answering_kubelets: BTreeSet<NodeName>,
    pub images: BTreeSet<String>,
    pub added_address: Option<IpAddr>,
    /// By set, as are `pods`.
    pub manifests: BTreeMap<String, Rc<Definition>>,
    pub pods: RefCell<BTreeMap<String, StaticPod>>,
    pub kubelet_restarts: Cell<u32>,
    /// A kubelet stops no static pod until it has reached the API once.
    pub has_reached_api: Cell<bool>,
    kubelet_started: Cell<i64>,
    boots: u32,
    booted: i64,
    tokens: Cell<u64>,
    watchdog_orders: BTreeMap<String, Rc<Order>>,
    watchdogs: Processes,
    scanned: usize,
}

/// A copy of a machine has the disk, but not the memory of its processes.
#[derive(Default)]
struct Processes(BTreeMap<String, Watchdog>);

impl Clone for Processes {
    fn clone(&self) -> Self {
        Self::default()
    }
}

pub fn layout(set: &str) -> Layout {
    Layout { manifests: MANIFESTS.into(), resources: RESOURCES.into(), ..Layout::in_pod(set) }
}

pub fn order_of(pod: &Value) -> Option<Order> {
    Some(Order::decode(pod["spec"]["containers"][0]["env"][0]["value"].as_str()?).unwrap())
}

impl Machine {
    pub fn new(name: NodeName, serial: u64, now: i64) -> Self {
        Self {
            name,
            serial,
            changes: Vec::new(),
            disk: MemoryDisk::with_directories(&[MANIFESTS, RESOURCES]),
            now,
            is_on: true,
            is_sick: false,
            runs_kubeadm: false,
            crowded_until: i64::MIN,
            answering: BTreeSet::new(),
            answering_kubelets: BTreeSet::new(),
            images: ["operand:1".into()].into(),
            added_address: None,
            manifests: BTreeMap::new(),
            pods: RefCell::default(),
            kubelet_restarts: Cell::new(0),
            has_reached_api: Cell::new(true),
            kubelet_started: Cell::new(now),
            boots: 0,
            booted: now,
            tokens: Cell::new(serial * 1000),
            watchdog_orders: BTreeMap::new(),
            watchdogs: Processes::default(),
            scanned: 0,
        }
    }

    pub fn cut_power(&mut self, survives: impl FnMut() -> bool) {
        self.disk.lose_power(survives);
        self.pods.get_mut().clear();
        self.watchdogs.0.clear();
        self.is_on = false;
        self.scan();
    }

    pub fn boot(&mut self) {
        (self.is_on, self.boots, self.booted) = (true, self.boots + 1, self.now);
        self.start_kubelet();
    }

    /// Has the manifests' pods running already.
    pub fn start_long_ago(&mut self) {
        self.sync_pods();
        self.pods.get_mut().values_mut().for_each(|pod| pod.started -= START_MILLIS);
        self.booted -= START_MILLIS;
    }

    /// A new kubelet knows only the pods that it finds running.
    pub fn start_kubelet(&self) {
        self.kubelet_started.set(self.now);
        self.has_reached_api.set(false);
        self.pods.borrow_mut().retain(|_, pod| !pod.is_stopped && pod.definition.behaviour != Behaviour::CrashLoops);
    }

    /// Runs one step of a task. `None` if its process was killed on the way.
    pub fn run<T>(&mut self, site: &Site, task: impl FnOnce(&Node) -> T) -> Option<T> {
        let host = Runtime { machine: self, set: &site.set };
        let result = task(&Node { site, layout: layout(&site.set), disk: &self.disk, host: &host });
        self.scan();
        (!self.disk.take_killed()).then_some(result)
    }

    /// Lets the kubelet act, and each watchdog look once. Returns false if a watchdog was killed.
    pub fn tick(&mut self) -> bool {
        self.scan();
        self.sync_pods();
        for (file, order) in self.watchdog_orders.clone() {
            let Task::Watch(token) = &order.task else { panic!("{file} is no watchdog") };
            let mut watchdog = self.watchdogs.0.remove(&file).unwrap_or_else(|| Watchdog::new(token.clone()));
            match self.run(&order.site, |node| watchdog.tick(node)) {
                Some(_) => self.watchdogs.0.insert(file, watchdog),
                None => return false,
            };
        }
        true
    }

    pub fn has_watchdog(&self) -> bool {
        !self.watchdog_orders.is_empty()
    }

    pub fn is_serving(&self, set: &str) -> bool {
        let age = |pod: &StaticPod| self.now - pod.started - START_MILLIS;
        self.pods.borrow().get(set).is_some_and(|pod| match pod.definition.behaviour {
            _ if self.is_sick || pod.is_stopped || age(pod) < 0 => false,
            _ if self.now < self.crowded_until.saturating_add(CRASH_MILLIS) => false,
            Behaviour::Good => true,
            Behaviour::Flaps => age(pod) % 3000 < 1500,
            Behaviour::NeverHealthy | Behaviour::CrashLoops => false,
        })
    }

    /// Whether the pod that runs is the manifest's.
    pub fn is_in_step(&self, set: &str) -> bool {
        let pods = self.pods.borrow();
        let running = pods.get(set).filter(|pod| pod.ends.is_none()).map(|pod| &pod.definition.bytes);
        running == self.manifests.get(set).map(|manifest| &manifest.bytes)
    }

    pub fn state(&self, set: &str) -> NodeState {
        let bytes = self.disk.peek(&layout(set).state());
        bytes.map_or_else(NodeState::default, |bytes| {
            NodeState::decode("state.json", &bytes).expect("a torn state file")
        })
    }

    fn sync_pods(&mut self) {
        let (now, pods) = (self.now, self.pods.get_mut());
        for (set, pod) in pods.iter_mut().filter(|_| self.has_reached_api.get()) {
            if pod.is_stopped || self.manifests.get(set).is_none_or(|wanted| wanted.bytes != pod.definition.bytes) {
                pod.ends.get_or_insert(now + GRACE_MILLIS);
            }
        }
        pods.retain(|_, pod| pod.ends.is_none_or(|ends| now < ends));
        for (set, definition) in self.manifests.iter().filter(|(set, _)| !pods.contains_key(*set)).collect::<Vec<_>>() {
            let pod = StaticPod { definition: definition.clone(), started: now, ends: None, is_stopped: false };
            pods.insert(set.clone(), pod);
        }
    }

    /// Reads the manifest directory as the kubelet does, and holds the disk to invariant 9 after every change.
    pub fn scan(&mut self) {
        if std::mem::replace(&mut self.scanned, self.disk.operations()) == self.disk.operations() {
            return;
        }
        self.changes = self.changes.iter().filter(|change| change.lasts(self)).cloned().collect();
        let (mut manifests, mut orders) = (std::mem::take(&mut self.manifests), BTreeMap::new());
        for file in self.disk.names(Path::new(MANIFESTS)).into_iter().filter(|file| !file.starts_with('.')) {
            let path = Path::new(MANIFESTS).join(&file);
            if file.ends_with(COPY_SUFFIX) && self.changes.iter().any(|change| change.path == path) {
                continue;
            }
            let bytes = self.disk.peek(&path).unwrap();
            let parse = || -> Value {
                serde_json::from_slice(&bytes).unwrap_or_else(|_| panic!("invariant 9: {file} is not whole"))
            };
            if file.contains(".watchdog-") {
                let known = self.watchdog_orders.remove(&file).filter(|_| bytes.ends_with(b"\n}\n"));
                orders.insert(file.clone(), known.unwrap_or_else(|| Rc::new(order_of(&parse()).unwrap())));
                continue;
            }
            let set = file.strip_suffix(".yaml").or(file.strip_suffix(".yml"));
            let set = set.unwrap_or_else(|| panic!("invariant 9: the kubelet sees {file}"));
            let known = manifests.remove(set).filter(|known| known.bytes == bytes && known.path == path);
            let definition = known.unwrap_or_else(|| Rc::new(self.define(set, path, parse(), bytes.clone())));
            self.assert_files(&definition);
            let twin = self.manifests.insert(set.into(), definition);
            assert!(twin.is_none(), "invariant 9: the kubelet sees two manifests of {set}");
        }
        self.watchdog_orders = orders;
        self.watchdogs.0.retain(|file, _| self.watchdog_orders.contains_key(file));
    }

    fn define(&self, set: &str, path: PathBuf, pod: Value, bytes: Rc<[u8]>) -> Definition {
        assert!(pod["metadata"]["uid"].is_null(), "invariant 9: a manifest has a UID");
        let annotation = |key: &str| pod["metadata"]["annotations"][key].as_str();
        let (hash, token) = (hash_of(&pod), annotation(labels::TOKEN).map(Token::from));
        let author = match (annotation(EDIT_MARK), hash.as_ref().filter(|_| token.is_some())) {
            (Some(_), _) => Author::Editor,
            (None, None) => Author::Stranger,
            (None, Some(hash)) => {
                self.assert_directory(set, hash);
                Author::Operator
            }
        };
        let mounted = pod["spec"]["volumes"].as_array().unwrap().iter();
        let mounted = mounted.map(|volume| PathBuf::from(volume["hostPath"]["path"].as_str().unwrap()));
        let volumes: Vec<PathBuf> = mounted.filter(|path| path.starts_with(RESOURCES)).collect();
        let config = volumes.first().and_then(|config| self.disk.peek(&config.join("file"))).unwrap_or_default();
        let config = Behaviour::read(&String::from_utf8_lossy(&config));
        let behaviour = config.max(Behaviour::read(pod["spec"]["containers"][0]["args"][0].as_str().unwrap()));
        Definition { bytes, path, pod, author, hash, token, volumes, behaviour }
    }

    fn is_spoilt_by_hand(&self, file: &Path) -> bool {
        self.changes.iter().any(|change| matches!(change.place, Place::Volume(_)) && change.path == file)
    }

    fn assert_files(&self, manifest: &Definition) {
        let files = manifest.volumes.iter().map(|volume| volume.join("file"));
        for file in files.filter(|file| !self.is_spoilt_by_hand(file)) {
            let is_there = self.disk.peek(&file).is_some_and(|bytes| !bytes.is_empty());
            assert!(is_there, "invariant 9: a manifest on {} lacks {}", self.name, file.display());
        }
    }

    /// A directory that has its name holds exactly what its revision says.
    pub fn assert_directory(&self, set: &str, hash: &ContentHash) {
        let directory = layout(set).directory(hash);
        let read = |name: &str| {
            self.disk.peek(&directory.join(name)).unwrap_or_else(|| panic!("invariant 9: {hash} lacks {name}"))
        };
        let document: Document = serde_json::from_slice(&read("revision.json")).expect("a torn revision.json");
        serde_json::from_slice::<IgnoredAny>(&read("pod.json")).expect("a torn pod.json");
        for file in &document.files {
            let path = format!("volumes/{}/{}", file.volume, file.path);
            let is_excused = self.is_spoilt_by_hand(&directory.join(&path));
            assert!(is_excused || digest(&read(&path)) == file.digest, "invariant 9: {path} of {hash} is not whole");
        }
    }
}

/// The machine, as the tasks of one set see it.
struct Runtime<'a> {
    machine: &'a Machine,
    set: &'a str,
}

impl Runtime<'_> {
    fn time(&self, at: i64) -> BootTime {
        BootTime { boot: self.machine.boots.to_string(), millis: (at - self.machine.booted).try_into().unwrap() }
    }
}

impl Host for Runtime<'_> {
    fn file_facts(&self, _: &str) -> Option<FileFacts> {
        None
    }

    fn list_directory(&self, _: &str, _: usize) -> Vec<String> {
        Vec::new()
    }

    fn run_kubeadm(&self, _: &str, _: &[Vec<String>], _: Files) -> Result<Files, String> {
        unreachable!("the node has no kubeadm")
    }

    fn read_file(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    /// It runs no second copy of a pod, and does not say whether it has the memory for one.
    fn sandboxes_of(&self, _: &str) -> Result<Vec<Sandbox>, Error> {
        Ok(Vec::new())
    }

    fn is_port_free(&self, _: u16) -> bool {
        true
    }

    fn memory(&self, _: &Container) -> Option<Memory> {
        None
    }

    fn sandboxes(&self) -> Result<Vec<Sandbox>, Error> {
        let pods = self.machine.pods.borrow();
        let Some(pod) = pods.get(self.set) else { return Ok(Vec::new()) };
        let id = format!("{}-{}", pod.definition.id(), pod.started);
        let container = |run: i64, state| Container {
            id: format!("{id}-{run}"),
            name: "main".into(),
            state,
            ..Container::default()
        };
        let age = self.machine.now - pod.started;
        let (now, crowded_until) = (self.machine.now, self.machine.crowded_until);
        let containers = match pod.definition.behaviour {
            _ if pod.is_stopped => vec![container(0, ContainerState::Exited)],
            // The last try to meet the taken port is seen only once the other pod has gone.
            _ if now < crowded_until.saturating_add(CRASH_MILLIS) => {
                let run = if now < crowded_until { age / CRASH_MILLIS + 2 } else { 1 };
                vec![container(-run, ContainerState::Exited)]
            }
            Behaviour::CrashLoops if age >= START_MILLIS => vec![container(age / CRASH_MILLIS, ContainerState::Exited)],
            _ => vec![container(0, ContainerState::Running)],
        };
        let other = (now < crowded_until).then(|| {
            let container = Container { id: "other-0".into(), ..container(0, ContainerState::Running) };
            Sandbox { id: "other".into(), token: None, ready: true, containers: vec![container] }
        });
        let own = Sandbox { token: pod.definition.token.clone(), ready: !pod.is_stopped, containers, id };
        Ok(other.into_iter().chain([own]).collect())
    }

    /// On the host network, whichever pod holds the port answers.
    fn probe(&self, _: &Sandbox, _: &Container, _: &Probe, _: Duration) -> Result<(), String> {
        if self.machine.is_serving(self.set) { Ok(()) } else { Err("connection refused".into()) }
    }

    fn last_words(&self, container: &Container) -> Option<LastWords> {
        let exit_code = (container.state == ContainerState::Exited).then_some(2);
        let has_key = self.machine.pods.borrow().get(self.set).is_some_and(|pod| !pod.definition.volumes.is_empty());
        let key = if has_key { SECRET } else { "the host's key" };
        Some(LastWords { exit_code, log: format!("starting\ncannot log in with {key}\n") })
    }

    fn image_id(&self, image: &str) -> Result<Option<String>, Error> {
        Ok(self.machine.images.contains(image).then(|| image.into()))
    }

    fn image_digests(&self, _: &str) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    fn added_addresses(&self) -> Vec<IpAddr> {
        self.machine.added_address.into_iter().collect()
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
        if let Some(pod) = self.machine.pods.borrow_mut().get_mut(self.set) {
            pod.is_stopped = true;
        }
        Ok(())
    }

    fn path_kind(&self, path: &str) -> Option<PathKind> {
        (path != "/absent").then_some(PathKind::Directory)
    }

    fn silent_peers(&self, peers: &[Peer], ports: &[u16]) -> Vec<NodeName> {
        let answering = if ports.is_empty() { &self.machine.answering_kubelets } else { &self.machine.answering };
        peers.iter().map(|peer| peer.node.clone()).filter(|peer| !answering.contains(peer)).collect()
    }

    fn etcd(&self) -> &dyn EtcdHost {
        &NoEtcd
    }

    fn is_kubeadm_running(&self) -> bool {
        self.machine.runs_kubeadm
    }

    fn kubelet_started(&self) -> Option<BootTime> {
        Some(self.time(self.machine.kubelet_started.get()))
    }

    fn restart_kubelet(&self) -> Result<(), Error> {
        self.machine.kubelet_restarts.update(|count| count + 1);
        self.machine.start_kubelet();
        Ok(())
    }

    fn now(&self) -> BootTime {
        self.time(self.machine.now)
    }

    fn mint_token(&self) -> Result<Token, Error> {
        self.machine.tokens.update(|count| count + 1);
        Ok(format!("t{}", self.machine.tokens.get()).into())
    }
}
