//! A set's files on a node, read and changed under one lock.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::json;

use super::directories::Directories;
use super::disk::At;
use super::record::Saved;
use super::state::{Swap, SwapPhase};
use super::{Error, Layout, Lock, Node, NodeState, keys};
use crate::api::labels::Role;
use crate::api::{ContentHash, FailureOutcome, Token, digest};
use crate::manifest::{Manifest, ManifestFile, Ownership};
use crate::protocol::{Order, Outcome, Refusal, Report, Standing, Task, pod};

/// More than a verdict's message takes.
const VERDICT_BYTES: usize = 16 << 10;

/// The node's state and manifest, locked until this is dropped.
pub struct SetFiles<'a> {
    node: &'a Node<'a>,
    pub state: NodeState,
    /// The state as the disk has it.
    stored: NodeState,
    /// The file that the kubelet runs.
    pub current: Option<ManifestFile>,
    _lock: Lock,
}

impl<'a> SetFiles<'a> {
    pub fn open(node: &'a Node<'a>) -> Result<Self, Error> {
        let (disk, layout) = (node.disk, &node.layout);
        let lock = disk.lock(&layout.home()).at("lock", &layout.home())?;
        // The last holder may have died between a rename and its sync. Nothing is decided on what could be undone.
        for directory in [&layout.resources, &layout.home(), &layout.manifests] {
            disk.sync(directory).at("sync", directory)?;
        }
        let stored = node.read_state()?;
        let mut files = Self { node, state: stored.clone(), current: node.read_current(&stored)?, stored, _lock: lock };
        // It may also have died between renaming the manifest and saying so.
        let renamed = files.manifest().and_then(Manifest::token);
        if files.state.staged.as_ref().is_some_and(|staged| Some(&staged.token) == renamed.as_ref()) {
            files.state.begin_swap();
        }
        Ok(files)
    }

    pub(super) fn manifest(&self) -> Option<&Manifest> {
        self.current.as_ref()?.manifest.as_ref()
    }

    pub(super) fn file_name(&self) -> String {
        self.node.manifest_name(&self.state)
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.node.layout.manifests.join(self.file_name())
    }

    /// Whether the node has run a manifest for this set, so that another's file is drift, not a first meeting.
    pub(super) fn has_history(&self) -> bool {
        self.state.swap.is_some() || self.state.record.baseline().is_some()
    }

    pub fn current_hash(&self) -> Option<&ContentHash> {
        self.current.as_ref()?.hash()
    }

    pub(super) fn ownership(&self) -> Option<&Ownership> {
        Some(&self.current.as_ref()?.ownership)
    }

    /// Whether there is a file, and it is not as the set left it.
    pub(super) fn is_foreign(&self) -> bool {
        self.current.is_some() && self.current_hash().is_none()
    }

    pub fn standing(&self) -> Standing {
        let stranded = self.state.failure().filter(|failure| failure.outcome == FailureOutcome::LeftInPlace);
        match self.current_hash() {
            _ if self.state.in_flight().is_some() => Standing::InFlight,
            Some(hash) if stranded.is_some_and(|failure| failure.target.hash == *hash) => Standing::Stranded,
            Some(hash) => Standing::Settled(hash.clone()),
            None if self.current.is_some() => Standing::Foreign,
            None => Standing::Empty,
        }
    }

    /// Writes the state if it changed, and leaves exactly the watchdogs and doubles that it calls for.
    pub(super) fn save(&mut self) -> Result<(), Error> {
        let (disk, layout, site) = (self.node.disk, &self.node.layout, self.node.site);
        if self.state != self.stored {
            self.directories().create_home()?;
            self.state.site = Some(site.clone());
            self.write_state()?;
            if std::mem::replace(&mut self.stored, self.state.clone()).is_renewing() && !self.state.is_renewing() {
                disk.remove_synced(&layout.renewal())?;
            }
        }
        if self.state.watched().next().is_none() {
            disk.remove(&layout.reserve()).at("remove", &layout.reserve())?;
        }
        let present = self.node.list_manifests()?;
        let mut wanted = BTreeSet::new();
        let mut is_due = |pod: &str| {
            let file = layout.helper_file(pod);
            wanted.extend([&file, &Layout::program_of(&file)].map(|name| layout.manifests.join(name)));
            wanted.insert(layout.spare());
            (!present.contains(&file)).then_some(file)
        };
        for swap in self.state.watched() {
            let order = |task: fn(Token) -> Task| Order { site: site.clone(), task: task(swap.token.clone()) };
            let (name, image) = (layout.helper(Role::Watchdog, &swap.token), &swap.gate.image);
            let (parents, images) = (swap.precautions.parents(), &swap.precautions.images);
            if let Some(file) = is_due(&name) {
                let mut watchdog = pod::for_watch(&name, &order(Task::Watch), image, &parents, images);
                if swap.renewal.is_some() {
                    pod::open_certificates(&mut watchdog);
                }
                // A swap whose `after` check fails has had a watchdog already. The same file would be the same pod to
                // the kubelet, which may still know that one as finished, and start nothing.
                if matches!(swap.phase, SwapPhase::Restoring { .. }) {
                    watchdog.metadata.annotations = Some([("staticpod.dev/restoring".into(), "true".into())].into());
                }
                let watched = self.directories().manifest(&swap.target.hash).ok().flatten();
                self.node.write_helper(&file, json!(watchdog), image, watched.as_ref().or(self.manifest()))?;
            }
            // Only a watchdog that runs is sure to take it away again.
            let is_unwatched = self.state.staged.as_ref().is_some_and(|it| it.token == swap.token && !it.watched);
            if let Some(double) = swap.rehearsal.running().filter(|_| !is_unwatched)
                && let Some(file) = is_due(double.pod.name())
            {
                let (helper, host) = match double.cover {
                    Some(_) => (pod::with_sidecar(&double.pod, &order(Task::Usher), image), Some(&double.pod)),
                    None => (double.pod.as_value().clone(), None),
                };
                self.node.write_helper(&file, helper, image, host)?;
            }
        }
        let helpers = layout.helpers_among(&present).map(|name| layout.manifests.join(name));
        helpers.filter(|path| !wanted.contains(path)).try_for_each(|path| disk.remove_synced(&path))
    }

    /// On a full disk, a swap's verdict goes into the space that was set aside for it.
    fn write_state(&self) -> Result<(), Error> {
        let (disk, layout, state) = (self.node.disk, &self.node.layout, self.state.encode());
        let (reserve, is_verdict) =
            (layout.reserve(), self.stored.in_flight().is_some() && self.state.in_flight().is_none());
        match disk.replace(&layout.state(), state.as_bytes()) {
            Err(_)
                if is_verdict
                    && disk.overwrite(&reserve, state.as_bytes()).and_then(|()| disk.sync(&reserve)).is_ok() =>
            {
                disk.rename_synced(&reserve, &layout.state())
            }
            written => written,
        }
    }

    pub(super) fn report(&mut self, outcome: Outcome) -> Result<Report, Error> {
        self.save()?;
        let is_proven = |swap: &&Swap| swap.phase == SwapPhase::Healthy && swap.set_uid == self.node.site.set_uid;
        let proof = self.state.swap.as_ref().filter(is_proven);
        let (proven, proven_by) = proof.map(|swap| (swap.target.clone(), swap.token.clone())).unzip();
        let adopted = matches!(self.ownership(), Some(Ownership::Adopted(_)));
        let shared = self.current_hash().and_then(|hash| self.state.shared.get(hash)).cloned();
        Ok(Report {
            standing: Some(self.standing()),
            proven,
            proven_by,
            failure: self.state.failure(),
            adopted,
            shared,
            caveat: self.state.swap.as_ref().and_then(|swap| swap.rehearsal.caveat()),
            renewed: self.state.renewed,
            primed: self.manifest().is_some_and(keys::is_primed),
            ..Report::bare(outcome)
        })
    }

    /// The token is voided with the refusal, so a second copy of the pod cannot succeed after the claim has ended.
    pub(super) fn decline(&mut self, outcome: Outcome) -> Result<Report, Error> {
        self.state.staged = None;
        self.report(outcome)
    }

    pub(super) fn refuse(&mut self, reason: Refusal, message: impl Into<String>) -> Result<Report, Error> {
        self.decline(Outcome::refused(reason, message))
    }

    /// Sets space aside for the verdict on this manifest. A good one adds it to the state, and a bad one a message.
    pub(super) fn reserve(&self, manifest: &str) -> Result<(), Error> {
        // Blanks may follow JSON.
        let room = " ".repeat(self.state.encode().len() + 2 * manifest.len() + VERDICT_BYTES);
        self.node.disk.replace(&self.node.layout.reserve(), room.as_bytes())
    }

    /// Replaces the static pod's manifest, having first put the way back beside it.
    pub(super) fn install(&mut self, manifest: &str, way_back: Option<&Saved>) -> Result<(), Error> {
        let (disk, layout) = (self.node.disk, &self.node.layout);
        if let Some(good) = self.state.record.way_back(way_back) {
            disk.replace(&layout.spare(), good.text.as_bytes())?;
        }
        disk.replace(&self.manifest_path(), manifest.as_bytes())?;
        self.reread()
    }

    /// Whether the file is that copy, byte for byte.
    pub(super) fn holds(&self, saved: &Saved) -> bool {
        self.current.as_ref().is_some_and(|current| current.text == saved.text)
    }

    /// Whether someone other than root can write the manifest, and so run anything on the node. One that was taken
    /// over may have belonged to its owner's account or group all along.
    pub(super) fn is_exposed(&self) -> bool {
        let (disk, path) = (self.node.disk, self.manifest_path());
        let has_bits = |bits: u32| disk.mode(&path).is_ok_and(|mode| mode & bits != 0);
        match self.ownership() {
            Some(Ownership::Sealed(_)) => has_bits(0o022) || disk.is_owned(&path).is_ok_and(|is_owned| !is_owned),
            Some(Ownership::Adopted(_)) => has_bits(0o002),
            _ => false,
        }
    }

    /// Writes the manifest again as root's alone. It says the same, so nothing restarts.
    pub(super) fn protect(&self) -> Result<(), Error> {
        self.current.iter().try_for_each(|file| self.node.disk.replace(&self.manifest_path(), file.text.as_bytes()))
    }

    /// Takes the file over, without touching it.
    pub(super) fn adopt(&mut self, hash: Option<ContentHash>, is_good: bool) -> Result<(), Error> {
        if let Some(current) = &self.current {
            self.state.record.adopt(current, hash, is_good);
        }
        self.reread()
    }

    pub(super) fn reinstate(&mut self, good: &Saved) -> Result<(), Error> {
        let (disk, layout) = (self.node.disk, &self.node.layout);
        if self.holds(good) {
            return Ok(());
        }
        if disk.read(&layout.spare()).ok().flatten().is_some_and(|spare| spare == good.text.as_bytes()) {
            disk.rename_synced(&layout.spare(), &self.manifest_path())?;
        } else {
            disk.replace(&self.manifest_path(), good.text.as_bytes())?;
        }
        self.reread()
    }

    /// Saves the file that is about to be replaced, in case someone wants their edit back, and returns where.
    pub(super) fn keep_copy(&self) -> Result<Option<PathBuf>, Error> {
        let Some(current) = &self.current else { return Ok(None) };
        let path = self.node.layout.home().join(format!("replaced-{}.yaml", &digest(current.text.as_bytes())[..8]));
        self.node.disk.replace(&path, current.text.as_bytes())?;
        Ok(Some(path))
    }

    /// The directories that the manifest mounts from.
    pub(super) fn mounted_revisions(&self) -> BTreeSet<ContentHash> {
        let home = Layout::on_node(self.node.site).home();
        self.manifest().iter().flat_map(|manifest| manifest.mounted_revisions(&home)).collect()
    }

    pub(super) fn uninstall(&mut self) -> Result<(), Error> {
        self.node.disk.remove_synced(&self.manifest_path())?;
        self.reread()
    }

    /// Reads the manifest again. Our lock means nothing to kubeadm or an editor, and probes can take seconds.
    pub(super) fn has_changed(&mut self) -> Result<bool, Error> {
        let before = self.current.take().map(|current| current.text);
        self.reread()?;
        Ok(self.current.as_ref().map(|current| &current.text) != before.as_ref())
    }

    pub(super) fn reread(&mut self) -> Result<(), Error> {
        self.current = self.node.read_current(&self.state)?;
        Ok(())
    }

    pub(super) fn directories(&self) -> Directories<'a> {
        Directories { disk: self.node.disk, layout: &self.node.layout }
    }

    /// Whether every revision directory that a manifest mounts is still there. Its own hash does not tell which
    /// those are: an edited manifest is taken over under a new one.
    pub(super) fn has_files_of(&self, good: &Saved) -> Result<bool, Error> {
        let (present, home) = (self.directories().hashes()?, Layout::on_node(self.node.site).home());
        Ok(good.manifest().is_none_or(|manifest| manifest.mounted_revisions(&home).all(|hash| present.contains(&hash))))
    }
}
