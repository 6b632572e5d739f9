//! A cluster with the operator installed from `manifests/`.

pub mod desk;
mod monitor;
mod reader;
mod seat;
mod set;

use std::io::ErrorKind;
use std::ops::Deref;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub use monitor::{Monitor, beside};
use reader::Reader;
use seat::{Need, Seat};
use serde_json::Value;
pub use set::{Set, condition, entry, mount, says};
use testbed::{Cluster, Image, Options, wait_for};

/// Far more than any step takes, because several clusters share the machine.
pub const PATIENCE: Duration = Duration::from_mins(10);
pub const BINARY: &str = env!("CARGO_BIN_EXE_static-pod-operator");
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const RESOURCES: &str = "/etc/kubernetes/static-pod-resources";
/// For [`Lab::images`].
pub const OPERATORS: &str = "-n static-pod-operator";
pub const GUARDS: &str = "-n kube-system -l staticpod.dev/role=guard";

pub struct Lab {
    reader: Reader,
    cluster: Cluster,
    /// Last, so that it is free only when the cluster has gone. The shared cluster's tests hold their own.
    _seat: Option<Seat>,
}

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// A kubelet that crashes is started again at once, and would otherwise show only as a test that fails now and then.
impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        for log in std::fs::read_dir(self.logs_dir()).unwrap().map(|entry| entry.unwrap().path()) {
            let text = String::from_utf8_lossy(&std::fs::read(&log).unwrap()).into_owned();
            let crash = text.split_once("\npanic: ").filter(|(_, trace)| trace.contains("kubernetes/pkg/kubelet"));
            assert_eq!(crash.map(|(_, trace)| trace.lines().take(20).collect::<Vec<_>>()), None, "{}", log.display());
        }
    }
}

pub fn project(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

impl Lab {
    /// `None`, with a loud note, where no cluster can run.
    pub fn boot(options: Options) -> Option<Self> {
        Self::without_operator(options).map(Self::with_operator)
    }

    /// With its image on the nodes.
    pub fn without_operator(options: Options) -> Option<Self> {
        Self::without_image(options).map(Self::with_image)
    }

    pub fn without_image(options: Options) -> Option<Self> {
        let need = if options.api_servers() > 1 { Need::Large } else { Need::Own };
        Cluster::can_boot(&options).then(|| Self::bare(options, Some(Seat::take(need))))
    }

    /// For tests that leave the nodes and the operator alone. Any of them may run together, so each needs host ports of
    /// its own. One node has an awkward name.
    pub fn shared() -> Option<(&'static Self, Seat)> {
        static SHARED: OnceLock<Lab> = OnceLock::new();
        let long = "node-3-with-a-name-so-long-that-pod-names-must-shorten-it.rack-7.example.com";
        let options = Options::named_nodes(["node-1", "node-2", long]);
        let seat = Cluster::can_boot(&options).then(|| Seat::take(Need::Shared))?;
        Some((SHARED.get_or_init(|| Self::bare(options, None).with_image().with_operator()), seat))
    }

    fn bare(options: Options, seat: Option<Seat>) -> Self {
        let cluster = Cluster::boot(options).unwrap();
        Self { reader: Reader::new(cluster.kubeconfig().to_owned()), cluster, _seat: seat }
    }

    fn with_image(self) -> Self {
        self.load(&Image::operator(Path::new(BINARY)).unwrap()).unwrap();
        self
    }

    fn with_operator(self) -> Self {
        self.kubectl(["create", "-f", &project("crds/clusteroperator.yaml")]).unwrap();
        self.kubectl(["apply", "-k", &project("manifests")]).unwrap();
        self.await_operator();
        self
    }

    /// Runs kubectl with these space-separated words.
    pub fn run(&self, words: &str) -> String {
        self.kubectl(words.split(' ')).unwrap()
    }

    /// In the operator's namespace.
    pub fn helm(&self, arguments: &[&str]) {
        let home = tempfile::tempdir().unwrap();
        let mut command = std::process::Command::new(testbed::find_tool("helm").unwrap());
        command.env_clear().env("HOME", home.path()).env("KUBECONFIG", self.kubeconfig());
        testbed::run(command.args(arguments).arg("--namespace=static-pod-operator")).unwrap();
    }

    /// Reads an object of `staticpod.dev` or a ClusterOperator, cheaply enough for a loop.
    pub fn poll(&self, plural: &str, name: &str) -> testbed::Result<Value> {
        let api = if plural == "clusteroperators" { "config.openshift.io/v1" } else { "staticpod.dev/v1alpha1" };
        self.reader.poll(&format!("/apis/{api}/{plural}/{name}"))
    }

    pub fn await_operator(&self) {
        self.run("-n static-pod-operator rollout status deployment/static-pod-operator --timeout=5m");
    }

    /// The image of each pod that `kubectl get pods` lists with these words.
    pub fn images(&self, words: &str) -> Vec<String> {
        let listed = self.run(&format!("get pods {words} -o jsonpath={{.items[*].spec.containers[0].image}}"));
        listed.split_whitespace().map(String::from).collect()
    }

    pub fn eventually(&self, what: &str, mut holds: impl FnMut() -> bool) {
        if let Err(error) = wait_for(what, PATIENCE, || Ok(holds().then_some(()))) {
            panic!("{error}\n{}", self.diagnosis());
        }
    }

    /// The names in a directory of a node.
    pub fn ls(&self, node: &str, directory: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.node_path(node, directory).unwrap())
            .unwrap_or_else(|error| panic!("cannot list {directory} on {node}: {error}"));
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn read(&self, node: &str, path: &str) -> String {
        self.find(node, path).unwrap_or_else(|| panic!("{node} has no {path}"))
    }

    /// `None` only if there is no such file.
    pub fn find(&self, node: &str, path: &str) -> Option<String> {
        match std::fs::read_to_string(self.node_path(node, path).unwrap()) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(read.unwrap_or_else(|error| panic!("cannot read {path} on {node}: {error}"))),
        }
    }

    pub fn write(&self, node: &str, path: &str, content: &str) {
        let path = self.node_path(node, path).unwrap();
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Whole or not at all, as the kubelet may be watching. Other tests write into the same directory.
        let draft = path.with_file_name(format!(".{}.draft", path.file_name().unwrap().display()));
        std::fs::write(&draft, content).unwrap();
        std::fs::rename(draft, path).unwrap();
    }

    /// Runs the operator's binary on a node, as an administrator would.
    pub fn on_node(&self, node: &str, words: &str) -> testbed::Result<String> {
        let program = self.node_path(node, "/static-pod-operator").unwrap();
        if !program.exists() {
            static COPYING: std::sync::Mutex<()> = std::sync::Mutex::new(());
            let _one_at_a_time = COPYING.lock();
            // By another process: a file that this one had open for writing could not be run while a fork held it.
            testbed::run(std::process::Command::new("install").arg(BINARY).arg(&program))?;
        }
        testbed::run(self.node_command(node, "/static-pod-operator")?.args(words.split(' ')))
    }

    /// Runs the operator's binary against the cluster.
    pub fn cli(&self, words: &str) -> std::process::Output {
        std::process::Command::new(BINARY)
            .args(words.split(' '))
            .arg("--kubeconfig")
            .arg(self.kubeconfig())
            .output()
            .unwrap()
    }

    /// Prints a set with `adopt`, applies it and returns it.
    pub fn adopt(&self, words: &str) -> String {
        let output = self.cli(&format!("adopt {words}"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout).unwrap();
        self.apply(&printed).unwrap();
        printed
    }

    pub fn diagnosis(&self) -> String {
        let logs = "-n static-pod-operator logs -l app.kubernetes.io/name --tail=25";
        let ask = |words: &str| {
            self.kubectl(words.split(' ').chain(["--request-timeout=5s"])).unwrap_or_else(|error| error.to_string())
        };
        ["get pods -A -o wide", "get nodes", logs].map(ask).join("\n")
    }
}
