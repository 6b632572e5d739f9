//! The certificates that a pod uses: which they are, whether the pod has the newest, and renewing them.

mod finding;
mod kubeadms;
mod reading;
pub(super) mod renewal;

use std::path::Path;
use std::time::Duration;

use self::finding::Use;
use super::health::RunningPods;
use super::{Error, Layout, Node};
use crate::api::{Certificate, Certificates, Moment, Renewer};
use crate::manifest::Manifest;

/// A pod may make a certificate for itself as it starts, and would be restarted for that without end.
const SETTING_UP: Duration = Duration::from_mins(5);

/// As many as fit in `room` bytes, and at least one. `known` is the last report, by which a file that was only touched is
/// told from one that was renewed.
pub(super) fn survey(
    node: &Node,
    manifest: &Manifest,
    known: Option<&Certificates>,
    room: usize,
) -> Result<Option<Certificates>, Error> {
    let uses = finding::uses(node, manifest);
    if uses.is_empty() {
        return Ok(None);
    }
    let age = RunningPods::of(node.host, manifest)?.age();
    let mut items: Vec<Certificate> = uses.iter().map(|found| describe(node, found, known, age)).collect();
    items.sort_by_key(|item| (!item.needs_restart(), item.warning(), item.file.clone()));
    let (all, mut size) = (items.len(), 0);
    let fits = |item: &&Certificate| {
        size += serde_json::json!(item).to_string().len();
        size <= room
    };
    items.truncate(items.iter().take_while(fits).count().max(1));
    Ok(Some(Certificates { omitted: Some(all - items.len()).filter(|rest| *rest > 0), items, time: Moment::default() }))
}

fn describe(node: &Node, found: &Use, known: Option<&Certificates>, age: Option<Duration>) -> Certificate {
    let Use { file, validity, facts, .. } = found;
    let is_ours = Path::new(file).starts_with(Layout::on_node(node.site).home());
    let mut known = known.iter().flat_map(|known| &known.items);
    let known = known.find(|known| known.file == *file && known.authority == validity.authority);
    let is_own_work = |age: Duration| found.may_write && age.saturating_sub(facts.changed) < SETTING_UP;
    let is_newer = |age: Duration| match known {
        _ if is_ours || found.is_reloaded || facts.changed >= age || is_own_work(age) => false,
        Some(known) => {
            known.newer_on_disk || (known.not_before, known.not_after) != (validity.not_before, validity.not_after)
        }
        None => facts.written < age,
    };
    let newer_on_disk = age.is_some_and(is_newer);
    let running =
        known.and_then(|known| if known.newer_on_disk { known.running_not_after } else { Some(known.not_after) });
    let issued = kubeadms::Issued::at(file).filter(|_| !validity.authority);
    Certificate {
        file: file.clone(),
        authority: validity.authority,
        not_before: validity.not_before,
        not_after: validity.not_after,
        newer_on_disk,
        running_not_after: running.filter(|_| newer_on_disk),
        renewer: if is_ours {
            Renewer::Source
        } else {
            issued.map_or(Renewer::Host, |issued| issued.renewer(node.host))
        },
    }
}

/// Whether one of these files has changed since the pod started.
pub(super) fn is_behind(node: &Node, manifest: &Manifest, files: &[String]) -> Result<bool, Error> {
    let Some(changed) = files.iter().filter_map(|file| Some(node.host.file_facts(file)?.changed)).min() else {
        return Ok(false);
    };
    Ok(RunningPods::of(node.host, manifest)?.age().is_some_and(|age| changed < age))
}
