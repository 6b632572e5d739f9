//! Renewing a pod's certificates, as part of a swap.
//!
//! Staging has kubeadm renew copies, and keeps the old and the new files side by side. The commit puts the new ones in
//! place when it is the node's turn, and the watchdog puts the old ones back if the pod fails.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::finding;
use super::kubeadms::{self, Issued, on_node};
use super::reading::validities;
use crate::api::{Moment, Renewer};
use crate::kubeadm::Component;
use crate::manifest::Manifest;
use crate::node::directories::Tree;
use crate::node::disk::At;
use crate::node::{Access, Error, Files, Node, SetFiles};
use crate::protocol;
use crate::text;

const CONFIG: &str = "renewal.yaml";
const OLD: &str = "old";
const NEW: &str = "new";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Renewal {
    /// As in the order.
    pub time: Moment,
    /// By their paths in kubeadm's directory.
    files: Vec<String>,
    /// Whether the pod needs that to use them.
    pub restarts: bool,
    /// Whether one of the old ones has expired.
    pub is_late: bool,
}

/// Changes nothing that any pod uses. `None` if the pod has nothing that kubeadm can renew here; the inner error says why
/// it has not renewed what it should.
pub(in crate::node) fn prepare(
    node: &Node,
    files: &SetFiles,
    pod: &Manifest,
    order: &protocol::Renewal,
) -> Result<Result<Option<Renewal>, String>, Error> {
    let host = node.host;
    let can_renew =
        |issued: &Issued| issued.renewer(host) == Renewer::Kubeadm && host.file_facts(&on_node(issued.file)).is_some();
    let uses = finding::uses(node, pod);
    let own =
        uses.iter().filter(|it| !it.validity.authority).filter_map(|it| Some((Issued::at(&it.file)?, it.is_reloaded)));
    let (mut all, reloaded): (Vec<Issued>, Vec<bool>) = own.filter(|(issued, _)| can_renew(issued)).unzip();
    let Some(program) = kubeadms::program(host).filter(|_| !all.is_empty()) else { return Ok(Ok(None)) };
    all.extend(Issued::companions(Component::named(&node.site.namespace, &node.site.set)).filter(can_renew));

    let needed = all.iter().flat_map(|issued| issued.files().chain(issued.authority_files()));
    let old: Files = needed.filter_map(|file| Some((file.clone(), host.read_file(&on_node(&file))?))).collect();
    let new = match renew(node, program, &all, old.clone(), order) {
        Ok(new) => new,
        Err(problem) => return Ok(Err(problem)),
    };
    let names: Vec<String> = all.iter().flat_map(|issued| issued.files()).collect();
    let mut tree = Tree::default();
    for (version, all) in [(OLD, old), (NEW, new)] {
        let kept = all.into_iter().filter(|(name, _)| names.contains(name));
        tree.files.extend(kept.map(|(name, bytes)| (PathBuf::from(version).join(name), (bytes, Access::PRIVATE))));
    }
    node.disk.remove_synced(&node.layout.renewal())?;
    tree.write(node.disk, &files.directories().scratch()?, &node.layout.renewal())?;
    let is_late = uses.iter().any(|it| it.validity.not_after <= order.time);
    Ok(Ok(Some(Renewal { is_late, time: order.time, files: names, restarts: reloaded.contains(&false) })))
}

fn renew(
    node: &Node,
    program: &str,
    all: &[Issued],
    mut old: Files,
    order: &protocol::Renewal,
) -> Result<Files, String> {
    let mut extra = Vec::new();
    // Without it kubeadm would ask the cluster, and use its own defaults if it cannot.
    if let Some(cluster) = order.config.as_ref().map(crate::kubeadm::Config::for_renewal) {
        // It looks for a default route unless it is given an address, though it has no use for one here.
        let endpoint = json!({"advertiseAddress": node.site.node_ip});
        let init =
            json!({"apiVersion": cluster["apiVersion"], "kind": "InitConfiguration", "localAPIEndpoint": endpoint});
        old.insert(CONFIG.into(), format!("{init}\n---\n{cluster}\n").into_bytes());
        extra.push(format!("--config={}", on_node(CONFIG)));
    } else {
        extra.push("--kubeconfig=/dev/null".into());
    }
    let call =
        |issued: &Issued| ["certs", "renew", issued.name].map(String::from).into_iter().chain(extra.clone()).collect();
    let new = node.host.run_kubeadm(program, &all.iter().map(call).collect::<Vec<_>>(), old.clone());
    let new = new.map_err(|words| format!("`kubeadm certs renew` failed, and nothing was changed: {words}"))?;
    // It succeeds when it passes over a certificate, too.
    let is_renewed = |file: &str| {
        let is_leaf = |bytes: &Vec<u8>| validities(&text::decode(bytes)).iter().any(|it| !it.authority);
        new.get(file) != old.get(file) && new.get(file).is_some_and(is_leaf)
    };
    match all.iter().find(|issued| !is_renewed(issued.file)) {
        Some(Issued { name, .. }) => {
            Err(format!("kubeadm did not renew {name}; `kubeadm certs renew {name}` on the node says why"))
        }
        None => Ok(new),
    }
}

impl Renewal {
    /// Whether the node's files are still those that kubeadm was given.
    pub(in crate::node) fn is_current(&self, node: &Node) -> Result<bool, Error> {
        Ok(self.holding(node, OLD)?.len() == self.files.len())
    }

    /// False after a crash in the midst of [`Self::install`].
    pub(in crate::node) fn is_installed(&self, node: &Node) -> Result<bool, Error> {
        let (old, new) = (self.holding(node, OLD)?, self.holding(node, NEW)?);
        Ok(old.iter().all(|file| new.contains(file)))
    }

    pub(in crate::node) fn install(&self, node: &Node) -> Result<(), Error> {
        self.replace(node, [OLD, NEW])
    }

    /// A file that someone else has written since is left alone.
    pub(in crate::node) fn undo(&self, node: &Node) -> Result<(), Error> {
        self.replace(node, [NEW, OLD])
    }

    /// The files that have this version on the node.
    fn holding(&self, node: &Node, version: &str) -> Result<Vec<&String>, Error> {
        let mut found = Vec::new();
        for file in &self.files {
            let path = node.layout.kubernetes.join(file);
            let now = node.disk.read(&path).at("read", &path)?;
            found.extend((now.is_some() && now == kept(node, version, file)?).then_some(file));
        }
        Ok(found)
    }

    /// All are written before any is renamed, so that a certificate and its key differ for as short a time as can be.
    fn replace(&self, node: &Node, [from, to]: [&str; 2]) -> Result<(), Error> {
        let mut drafts = Vec::new();
        for file in self.holding(node, from)? {
            let path = node.layout.kubernetes.join(file);
            let Some(bytes) = kept(node, to, file)? else { continue };
            let (draft, mode) = (path.with_added_extension("new"), node.disk.mode(&path).at("read", &path)?);
            node.disk.write_synced(&draft, &bytes, Access { mode, group: None })?;
            drafts.push((draft, path));
        }
        drafts.iter().try_for_each(|(draft, path)| node.disk.rename(draft, path).at("rename onto", path))?;
        drafts.iter().try_for_each(|(_, path)| node.disk.sync_parent(path))
    }
}

fn kept(node: &Node, version: &str, file: &str) -> Result<Option<Vec<u8>>, Error> {
    let path = node.layout.renewal().join(version).join(file);
    node.disk.read(&path).at("read", &path)
}
