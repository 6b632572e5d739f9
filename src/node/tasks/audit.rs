//! Audit: notice when a node's files are no longer as we left them, or its pod's certificates change.

use std::path::Path;
use std::task::Poll;

use super::owner::{self, Change};
use super::{ahead, preflight};
use crate::api::{ContentHash, Drift, Moment, digest};
use crate::manifest::{Manifest, differences};
use crate::node::{Error, Layout, Node, Saved, SetFiles, certificates};
use crate::protocol::{Audit, Outcome, Report};
use crate::text;

/// Leaves room in a report, which must not shorten it: the controller quotes its digest back.
const LONGEST_MESSAGE: usize = 1500;
/// Most of the rest.
const CERTIFICATE_BYTES: usize = 2000;

/// A pod's only way to tell the controller anything is to end, so this is pending until there is news.
#[derive(Default)]
pub struct Auditor {
    /// News is confirmed by a second look, since editors and kubeadm replace a file in several steps.
    pending: Option<Report>,
}

impl Auditor {
    pub fn tick(&mut self, node: &Node, order: &Audit) -> Result<Poll<Report>, Error> {
        let earlier = self.pending.take();
        let files = SetFiles::open(node)?;
        if files.state.in_flight().is_some() {
            return Ok(Poll::Pending);
        }
        let mut drift = drift(node, &files, order.expected.as_ref())?;
        if let (Some(drift), Some(longest)) = (&mut drift, order.longest_message) {
            drift.message = text::clip(&drift.message, longest);
        }
        let (known, room) = (order.certificates.as_ref(), order.longest_message.unwrap_or(CERTIFICATE_BYTES));
        // A mount of the pod's may hang, and must not keep the lock from a fallback.
        let manifest = files.manifest().cloned();
        drop(files);
        // A runtime that does not answer must not keep drift from being reported.
        let surveyed = manifest.and_then(|pod| certificates::survey(node, &pod, known, room).ok());
        // kubeadm restarts a pod itself when it has renewed its certificates for an upgrade.
        let surveyed = surveyed.filter(|now| now.as_ref() == known || !node.host.is_kubeadm_running());
        let certificates = surveyed.unwrap_or_else(|| known.cloned());
        if drift.as_ref().map(Drift::digest) != order.known || certificates.as_ref() != known || order.recheck {
            self.pending = Some(Report { certificates, ..Report::bare(Outcome::Audited(drift)) });
        }
        Ok(earlier.filter(|earlier| Some(earlier) == self.pending.as_ref()).map_or(Poll::Pending, Poll::Ready))
    }
}

/// `expected` is what the controller believes the manifest to hold.
pub fn drift(node: &Node, files: &SetFiles, expected: Option<&ContentHash>) -> Result<Option<Drift>, Error> {
    let (on_node, path) = (Layout::on_node(node.site), node.shown_manifest(&files.file_name()));
    let mut lines = Vec::new();
    let (mut manifest, mut is_upgrade, mut downgrades, mut mends) = (None, false, false, false);
    match &files.current {
        None => lines.push(format!("{path} has been deleted")),
        Some(file) if file.hash().is_none() => {
            let known = files.state.record.baseline().and_then(Saved::manifest);
            let pods = known.as_ref().zip(file.manifest.as_ref());
            is_upgrade = pods.is_some_and(|(known, now)| now.upgrade_undone_by(known).is_some());
            downgrades = pods.is_some_and(|(known, now)| now.downgrade_to(known).is_some());
            let change = owner::classify(node, files, files.state.lineage.overlaid)?;
            mends = change != Change::Drift;
            let shown = pods.map(|(known, now)| differences(known.as_value(), now.as_value()));
            let shown =
                shown.filter(|shown| !shown.is_empty()).map(|shown| format!(": {}", text::list(shown, "; ", 4)));
            let how = match change {
                Change::Rewritten => "has been written anew",
                Change::Amended => "has been amended",
                Change::Keyless => "has lost its encryption key",
                Change::Drift => "has been changed",
            };
            lines.push(format!("{path} {how}{}", shown.unwrap_or_default()));
            manifest = file.manifest.as_ref().map(Manifest::fingerprint);
        }
        Some(file) if expected.is_some() && file.hash() != expected && !files.state.record.has_adopted() => {
            let newer = expected.and_then(|expected| ahead::of_status(node, files, expected));
            is_upgrade = newer.is_some();
            lines.push(newer.unwrap_or_else(|| format!("{path} has been replaced by another revision's")));
        }
        // The report of the stage that took it over may never have reached the controller.
        Some(file)
            if expected.is_some_and(|expected| file.hash() != Some(expected))
                && files.state.record.adopted_edit().is_some_and(|edit| file.hash() == Some(&edit.hash)) =>
        {
            mends = true;
            lines.push(format!("{path} has been changed, and is yet to be replaced"));
        }
        Some(file) => {
            let copy = file.hash().and_then(|hash| files.state.shared.get(hash));
            for hash in files.mounted_revisions().iter().filter(|mounted| [file.hash(), copy].contains(&Some(mounted)))
            {
                let directory = on_node.directory(hash);
                let damaged = files.directories().damage(hash)?;
                lines.extend(
                    damaged
                        .iter()
                        .map(|path| format!("{} has been changed, added or deleted", directory.join(path).display())),
                );
            }
        }
    }
    if files.is_exposed() {
        lines.push(format!("{path} can be written by others than root: its mode or owner has been changed"));
    }
    let live = on_node.live();
    let is_mounted = |file: &Path| {
        files.manifest().is_some_and(|pod| {
            pod.host_paths().any(|(path, _)| Path::new(path).starts_with(&live) && file.starts_with(path))
        })
    };
    for (file, expected) in files.state.live_files.iter().filter(|(file, _)| is_mounted(&live.join(file))) {
        if node.disk.read(&node.layout.live().join(file)).ok().flatten().is_none_or(|bytes| digest(&bytes) != *expected)
        {
            lines.push(format!("{} has been changed or deleted", live.join(file).display()));
        }
    }
    let repairable = !lines.is_empty() && !is_upgrade;
    lines.extend(preflight::duplicate(node, files)?);
    let message = text::clip(&text::printable(&text::list(&lines, ". ", 5)), LONGEST_MESSAGE);
    Ok((!lines.is_empty()).then_some(Drift {
        message,
        manifest,
        repairable,
        downgrades,
        mends,
        time: Moment::default(),
    }))
}
