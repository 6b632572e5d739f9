//! A set's files on a node, read and changed under one lock.
//!
//! ```text
//! <manifestDir>/<set>.yaml                    the static pod
//! <manifestDir>/<set>.watchdog-<token>.yaml   during a swap
//! <manifestDir>/.<set>.last-good              during a swap, so that falling back needs no free space
//! <resourceDir>/<set>/state.json
//! <resourceDir>/<set>/<hash>/                 pod.json, revision.json, volumes/<volume>/<path>
//! <resourceDir>/<set>/live/<volume>/          the live volumes
//! ```

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::directories::Directories;
use super::disk::At;
use super::state::{Good, Swap, SwapPhase};
use super::{Error, Lock, Node, State};
use crate::api::{ContentHash, FailureOutcome, Token};
use crate::manifest::Manifest;
use crate::protocol::{Order, Outcome, Refusal, Report, Standing, Task, pod};

/// Where this process finds the node's two directories.
#[derive(Clone, Debug)]
pub struct Layout {
    pub set: String,
    pub manifests: PathBuf,
    pub resources: PathBuf,
}

impl Layout {
    /// As one of the operator's pods has them mounted.
    pub fn in_pod(set: &str) -> Self {
        Self { set: set.into(), manifests: pod::MANIFESTS.into(), resources: pod::RESOURCES.into() }
    }

    pub fn manifest(&self) -> PathBuf {
        self.manifests.join(format!("{}.yaml", self.set))
    }

    pub fn home(&self) -> PathBuf {
        self.resources.join(&self.set)
    }

    pub fn state(&self) -> PathBuf {
        self.home().join("state.json")
    }

    pub fn live(&self) -> PathBuf {
        self.home().join("live")
    }

    pub fn directory(&self, hash: &ContentHash) -> PathBuf {
        self.home().join(hash.as_str())
    }

    fn spare(&self) -> PathBuf {
        self.manifests.join(format!(".{}.last-good", self.set))
    }

    fn watchdog(&self, token: &Token) -> String {
        format!("{}.watchdog-{token}.yaml", self.set)
    }

    /// Whether a file in the manifest directory is one of the helpers of a swap, or a draft.
    fn is_helper(&self, name: &str) -> bool {
        let rest = name.trim_start_matches('.').strip_prefix(&self.set).unwrap_or_default();
        rest.starts_with(".watchdog-")
            || (name.starts_with('.') && [".yaml.new", ".last-good", ".last-good.new"].contains(&rest))
    }
}

/// The file that the kubelet runs.
pub struct Live {
    pub name: String,
    pub text: String,
    /// `None` if the file is not a manifest at all.
    pub manifest: Option<Manifest>,
    /// `None` if the file is not ours, or has been edited.
    pub hash: Option<ContentHash>,
}

impl Live {
    pub(super) fn read(node: &Node, state: &State) -> Result<Option<Self>, Error> {
        let (disk, layout) = (node.disk, &node.layout);
        let name = file_name(layout, state);
        let path = layout.manifests.join(&name);
        let bytes = match node.read_manifest(&name).at("read", &path)? {
            Some(bytes) => bytes,
            // A link that leads nowhere is still someone's.
            None if disk.list(&layout.manifests).at("list", &layout.manifests)?.contains(&name) => Vec::new(),
            None => return Ok(None),
        };
        let text: String = crate::text::decode(&bytes).into_owned();
        let manifest = Manifest::parse(&bytes);
        // A new comment or layout is no edit.
        let is_this = |good: &&Good| {
            good.manifest == text || (manifest.is_some() && Manifest::parse(good.manifest.as_bytes()) == manifest)
        };
        let known = |good: &Option<Good>| good.as_ref().filter(is_this).map(|good| good.hash.clone());
        let sealed = || manifest.as_ref().filter(|manifest| manifest.is_intact())?.hash(&layout.set);
        let hash = known(&state.accepted).or_else(sealed).or_else(|| known(&state.last_good));
        Ok(Some(Self { name, text, manifest, hash }))
    }
}

fn file_name(layout: &Layout, state: &State) -> String {
    state.file.clone().unwrap_or_else(|| format!("{}.yaml", layout.set))
}

/// Needs no lock: the file is only ever replaced whole.
pub(super) fn read_state(node: &Node) -> Result<State, Error> {
    let path = node.layout.state();
    let bytes = node.disk.read(&path).at("read", &path)?;
    Ok(bytes.map(|bytes| State::decode(&path.display().to_string(), &bytes)).transpose()?.unwrap_or_default())
}

/// The node's state and manifest, locked until this is dropped.
pub struct Store<'a> {
    node: &'a Node<'a>,
    pub state: State,
    saved: State,
    pub live: Option<Live>,
    _lock: Lock,
}

impl<'a> Store<'a> {
    pub fn open(node: &'a Node<'a>) -> Result<Self, Error> {
        let (disk, layout) = (node.disk, &node.layout);
        let lock = disk.lock(&layout.resources).at("lock", &layout.resources)?;
        // The last holder may have died between a rename and its sync. Nothing is decided on what could be undone.
        for directory in [&layout.resources, &layout.home(), &layout.manifests] {
            disk.sync(directory).at("sync", directory)?;
        }
        let saved = read_state(node)?;
        let mut store = Self { node, state: saved.clone(), live: Live::read(node, &saved)?, saved, _lock: lock };
        // It may also have died between renaming the manifest and saying so.
        let renamed = store.manifest().and_then(Manifest::token);
        if store.state.staged.as_ref().is_some_and(|staged| Some(&staged.token) == renamed.as_ref()) {
            store.state.begin_swap();
        }
        Ok(store)
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.live.as_ref()?.manifest.as_ref()
    }

    pub fn file_name(&self) -> String {
        file_name(&self.node.layout, &self.state)
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.node.layout.manifests.join(self.file_name())
    }

    /// Whether the node has run a manifest for this set, so that another's file is drift, not a first meeting.
    pub(super) fn has_history(&self) -> bool {
        self.state.swap.is_some() || self.state.last_good.is_some() || self.state.accepted.is_some()
    }

    pub fn live_hash(&self) -> Option<&ContentHash> {
        self.live.as_ref()?.hash.as_ref()
    }

    pub(super) fn is_foreign(&self) -> bool {
        self.live.is_some() && self.live_hash().is_none()
    }

    pub fn standing(&self) -> Standing {
        let stranded = self.state.failure().filter(|failure| failure.outcome == FailureOutcome::LeftInPlace);
        match self.live_hash() {
            _ if self.state.in_flight().is_some() => Standing::InFlight,
            Some(hash) if stranded.is_some_and(|failure| failure.target.hash == *hash) => Standing::Stranded,
            Some(hash) => Standing::Settled(hash.clone()),
            None if self.live.is_some() => Standing::Foreign,
            None => Standing::Empty,
        }
    }

    /// Writes the state if it changed, and leaves exactly the watchdogs that it calls for.
    pub(super) fn save(&mut self) -> Result<(), Error> {
        let (disk, layout, site) = (self.node.disk, &self.node.layout, self.node.site);
        if self.state != self.saved {
            self.directories().create_home()?;
            self.state.site = Some(site.clone());
            disk.replace(&layout.state(), self.state.encode().as_bytes())?;
            self.saved = self.state.clone();
        }
        let present = disk.list(&layout.manifests).at("list", &layout.manifests)?;
        let mut wanted = BTreeSet::new();
        for swap in self.state.watched() {
            let name = layout.watchdog(&swap.token);
            if !present.contains(&name) {
                let order = Order { site: site.clone(), task: Task::Watch(swap.token.clone()) };
                let watchdog =
                    pod::for_order(&format!("{}-watchdog-{}", site.set, swap.token), &order, &swap.gate.image);
                disk.replace(&layout.manifests.join(&name), format!("{:#}\n", serde_json::json!(watchdog)).as_bytes())?;
            }
            wanted.extend([layout.manifests.join(name), layout.spare()]);
        }
        let helpers = present.iter().filter(|name| layout.is_helper(name)).map(|name| layout.manifests.join(name));
        helpers.filter(|path| !wanted.contains(path)).try_for_each(|path| disk.remove_synced(&path))
    }

    pub(super) fn report(&mut self, outcome: Outcome) -> Result<Report, Error> {
        self.save()?;
        let is_proven = |swap: &&Swap| swap.phase == SwapPhase::Healthy && swap.set_uid == self.node.site.set_uid;
        let proven = self.state.swap.as_ref().filter(is_proven).map(|swap| swap.target.clone());
        let adopted = self.live_hash().is_some()
            && self
                .manifest()
                .is_none_or(|live| !live.is_intact() || live.hash(&self.node.layout.set).as_ref() != self.live_hash());
        Ok(Report { outcome, standing: Some(self.standing()), proven, failure: self.state.failure(), adopted })
    }

    /// The token is voided with the refusal, so a second copy of the pod cannot succeed after the claim has ended.
    pub(super) fn decline(&mut self, outcome: Outcome) -> Result<Report, Error> {
        self.state.staged = None;
        self.report(outcome)
    }

    pub(super) fn refuse(&mut self, reason: Refusal, message: impl Into<String>) -> Result<Report, Error> {
        self.decline(Outcome::Refused { reason, message: message.into() })
    }

    /// Replaces the static pod's manifest, having first put the way back beside it.
    pub(super) fn install(&mut self, manifest: &str) -> Result<(), Error> {
        let (disk, layout) = (self.node.disk, &self.node.layout);
        if let Some(good) = &self.state.last_good {
            disk.replace(&layout.spare(), good.manifest.as_bytes())?;
        }
        disk.replace(&self.manifest_path(), manifest.as_bytes())?;
        self.reread()
    }

    pub(super) fn reinstate(&mut self, good: &Good) -> Result<(), Error> {
        let (disk, layout) = (self.node.disk, &self.node.layout);
        if self.live.as_ref().is_some_and(|live| live.text == good.manifest) {
            return Ok(());
        }
        if disk.read(&layout.spare()).ok().flatten().is_some_and(|spare| spare == good.manifest.as_bytes()) {
            disk.rename_synced(&layout.spare(), &self.manifest_path())?;
        } else {
            disk.replace(&self.manifest_path(), good.manifest.as_bytes())?;
        }
        self.reread()
    }

    pub(super) fn uninstall(&mut self) -> Result<(), Error> {
        self.node.disk.remove_synced(&self.manifest_path())?;
        self.reread()
    }

    /// Reads the manifest again. Our lock means nothing to kubeadm or an editor, and probes can take seconds.
    pub(super) fn has_changed(&mut self) -> Result<bool, Error> {
        let before = self.live.take().map(|live| live.text);
        self.reread()?;
        Ok(self.live.as_ref().map(|live| &live.text) != before.as_ref())
    }

    pub(super) fn reread(&mut self) -> Result<(), Error> {
        self.live = Live::read(self.node, &self.state)?;
        Ok(())
    }

    pub fn directories(&self) -> Directories<'a> {
        Directories { disk: self.node.disk, layout: &self.node.layout }
    }

    /// Whether the files that a manifest mounts from its revision's directory are still there.
    pub(super) fn has_files_of(&self, good: &Good) -> Result<bool, Error> {
        Ok(!good.manifest.contains(&format!("/{}/volumes/", good.hash))
            || self.directories().hashes()?.contains(&good.hash))
    }
}
