//! Which files a pod takes certificates from.
//!
//! Those that its command line names, or a file that it names. A mount in which that finds no certificate is searched. So
//! kubeadm's components, which all mount the whole of `pki`, are given only their own.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::reading::{self, Validity};
use crate::kubeadm::Component;
use crate::manifest::container::{self, Mounts, items};
use crate::manifest::{Manifest, with_variables};
use crate::node::invocation::Invocation;
use crate::node::{FileFacts, Layout, Node};
use crate::text;

const LARGEST_FILE: u64 = 256 << 10;
/// In each mount. An audit looks every few seconds.
const MOST_ENTRIES: usize = 256;
const EXTENSIONS: [&str; 6] = ["cer", "cert", "conf", "crt", "kubeconfig", "pem"];
/// No mount of these, or of a directory above them, is searched.
const NOT_SEARCHED: [&str; 10] = [
    "/etc/ssl/certs",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
    "/var/lib/kubelet/pods",
    "/proc",
    "/sys",
    "/dev",
];
const RELOADED_BY_ETCD: [&str; 4] = ["cert-file", "peer-cert-file", "client-cert-file", "peer-client-cert-file"];
const RELOADED_BY_KUBERNETES: [&str; 3] = ["tls-cert-file", "client-ca-file", "requestheader-client-ca-file"];

pub(super) struct Use {
    /// On the node.
    pub file: String,
    pub validity: Validity,
    pub facts: FileFacts,
    /// Whether the pod is known to take a new one by itself.
    pub is_reloaded: bool,
    /// Whether the pod could be what has written it.
    pub may_write: bool,
}

pub(super) fn uses(node: &Node, manifest: &Manifest) -> Vec<Use> {
    let (pod, call) = (manifest.as_value(), Invocation::of(node.site, manifest));
    let mut finder = Finder { node, read: BTreeMap::new() };
    let mut mounted: Vec<(String, bool)> = Vec::new();
    for container in manifest.containers() {
        finder.follow(container, &Mounts::of(pod, container));
        let source = |mount: &Value| Some((container::host_path(pod, mount)?, mount["readOnly"] != true));
        mounted.extend(items(&container["volumeMounts"]).filter_map(source));
    }
    for (path, _) in &mounted {
        finder.search(path);
    }
    let mut uses = Vec::new();
    for (file, found) in finder.read {
        let Some(Found { facts, validities, is_kubeconfig }) = found else { continue };
        let is_writable = mounted.iter().any(|(path, writes)| *writes && Path::new(&file).starts_with(path));
        // A file that is mounted by itself stays the old one when another is renamed over it.
        let is_alone = mounted.iter().any(|(path, _)| Path::new(path) == Path::new(&file));
        let is_reloaded = !is_alone && call.as_ref().is_some_and(|call| reloads(call, &file));
        let may_write = is_writable && call.is_none() && !is_kubeconfig;
        uses.extend(validities.into_iter().map(|validity| Use {
            file: file.clone(),
            validity,
            facts,
            is_reloaded,
            may_write,
        }));
    }
    uses
}

/// Whether every flag that names the file is one whose file the component watches.
fn reloads(call: &Invocation, file: &str) -> bool {
    let watched: &[&str] = if call.component == Component::Etcd { &RELOADED_BY_ETCD } else { &RELOADED_BY_KUBERNETES };
    let mut naming = call.flags.keys().filter(|flag| call.on_node(flag).as_deref() == Some(file)).peekable();
    naming.peek().is_some() && naming.all(|flag| watched.contains(&flag.as_str()))
}

struct Finder<'a> {
    node: &'a Node<'a>,
    /// Each path that has been looked at.
    read: BTreeMap<String, Option<Found>>,
}

struct Found {
    facts: FileFacts,
    validities: Vec<Validity>,
    is_kubeconfig: bool,
}

impl Finder<'_> {
    /// Returns the file's text, the first time.
    fn look(&mut self, path: &str) -> Option<String> {
        let is_log = Path::new(path).extension().is_some_and(|extension| extension == "log");
        if is_log || self.read.contains_key(path) {
            return None;
        }
        self.read.insert(path.into(), None);
        let facts = self.node.host.file_facts(path).filter(|facts| facts.bytes <= LARGEST_FILE)?;
        let text = text::decode(&self.node.host.read_file(path)?).into_owned();
        let found =
            Found { facts, validities: reading::validities(&text), is_kubeconfig: reading::is_kubeconfig(&text) };
        self.read.insert(path.into(), Some(found).filter(|found| !found.validities.is_empty()));
        Some(text)
    }

    fn follow(&mut self, container: &Value, mounts: &Mounts) {
        let values = items(&container["env"]).map(|variable| &variable["value"]);
        let words =
            items(&container["command"]).chain(items(&container["args"])).chain(values).filter_map(Value::as_str);
        let mut text = words.map(|word| with_variables(word, container)).collect::<Vec<_>>().join(" ");
        // The command line, the files that it names, and a kubeconfig that one of those names.
        for _ in 0..3 {
            let words = text.split(|c: char| c.is_whitespace() || "=,:;'\"()[]{}".contains(c));
            let named = words.filter(|word| word.starts_with('/')).filter_map(|word| mounts.on_node(word));
            text = named.take(MOST_ENTRIES).filter_map(|path| self.look(&path)).collect::<Vec<_>>().join(" ");
        }
    }

    fn search(&mut self, mount: &str) {
        let has_named = self.read.iter().any(|(file, found)| found.is_some() && Path::new(file).starts_with(mount));
        if has_named || NOT_SEARCHED.iter().any(|path| Path::new(path).starts_with(mount)) {
            return;
        }
        let is_ours = Path::new(mount).starts_with(Layout::on_node(self.node.site).home());
        let (mut paths, mut next) = (vec![mount.trim_end_matches('/').to_owned()], 0);
        while let Some(path) = paths.get(next).cloned() {
            let extension = Path::new(&path).extension().and_then(|it| it.to_str()).unwrap_or_default();
            if is_ours || next == 0 || EXTENSIONS.contains(&extension) || path.ends_with("/kubeconfig") {
                self.look(&path);
            }
            // The kubelet keeps a volume's real files in such a directory, and links to them.
            let names = self.node.host.list_directory(&path, MOST_ENTRIES - paths.len());
            paths.extend(names.iter().filter(|name| !name.starts_with("..")).map(|name| format!("{path}/{name}")));
            next += 1;
        }
    }
}
