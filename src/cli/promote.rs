//! `promote`: let the latest revision go beyond its canary, and with `--now`, outside the windows.

use std::time::Duration;

use kube::Client;
use serde_json::json;

use super::cluster::{Connection, get_set, set_name};
use super::view::status::RolloutState;
use super::workload::Workload;
use super::{Outcome, history, output, program};
use crate::api::{ManagementState, NodeStatus, Revision, StaticPodSet};
use crate::text;

/// Well past the ten seconds for which the operator lets a burst of edits go on. Counted, so that an outage uses none.
const MOST_LOOKS: u32 = 150;
const PACE: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub(super) struct Options {
    /// The StaticPodSet's name
    set: String,
    /// Wait for no window either
    #[arg(long)]
    now: bool,
    /// Refuse unless this is the latest revision
    #[arg(long, value_name = "N", value_parser = history::revision)]
    revision: Option<Revision>,
    #[command(flatten)]
    target: Connection,
}

pub(super) async fn run(options: Options) -> Outcome {
    let (client, name) = (options.target.connect().await?, set_name(&options.set));
    let set = published(&client, name).await?;
    let (status, rollout) = (set.status(), &set.spec.rollout);
    let latest = promotable(&set, &options).map_err(|obstacle| format!("cannot promote {name}: {obstacle}"))?;
    if status.progress.stable_revision == Some(latest) && options.now && status.progress.next_window.is_some() {
        let fix = "to go outside them, unset spec.rollout.windows for the time being";
        return Err(format!("cannot promote {name}: what waits for its windows is no new revision; {fix}").into());
    }
    if status.progress.stable_revision == Some(latest) && !status.members().any(NodeStatus::is_outdated) {
        return output::write(&format!("{name} already runs revision {latest} everywhere\n"));
    }
    let mut edit = json!({"promotedRevision": latest});
    if options.now {
        edit["immediateRevision"] = json!(latest);
    }
    Workload::Set(Box::new(set.clone())).edit(&client, json!({"rollout": edit})).await?;
    let when = if options.now { ", and waits for no window" } else { "" };
    output::write(&format!("{name}: revision {latest} is promoted{when}\n"))?;

    let untried = status.members().filter(|entry| {
        rollout.canary.contains(&entry.node_name) && entry.installation.current_revision != Some(latest)
    });
    let untried = text::list(untried.map(|entry| &entry.node_name), ", ", 5);
    if !untried.is_empty() {
        output::tell("note", &format!("the others will not wait for the canary, {untried}, which does not run it yet"));
    }
    if rollout.paused {
        output::tell("note", &format!("no node changes until `{} resume {name}`", program()));
    }
    Ok(())
}

/// The set, once its last edit has its revision. Straight after an apply, that is the one which is meant.
async fn published(client: &Client, name: &str) -> Outcome<StaticPodSet> {
    for _ in 0..MOST_LOOKS {
        let set = get_set(client, name).await?;
        let state = Workload::Set(Box::new(set.clone())).report(client).await?.state;
        if state != RolloutState::Pending && set.status().publication.publishing_since.is_none() {
            return Ok(set);
        }
        tokio::time::sleep(PACE).await;
    }
    Err(format!("the operator has yet to act on the last edit of {name}; check that it is running").into())
}

fn promotable(set: &StaticPodSet, options: &Options) -> Result<Revision, String> {
    let (status, rollout, state) = (set.status(), &set.spec.rollout, set.spec.management_state);
    let see = format!("see `{} status {}`", program(), set.name());
    match status.publication.latest_available_revision.filter(|_| !status.publication.blocked) {
        _ if state == ManagementState::Unmanaged => Err("it is Unmanaged; set spec.managementState to Managed".into()),
        _ if set.management_state() == ManagementState::Removed => {
            Err("it is Removed; to take the pods off outside a window, unset spec.rollout.windows".into())
        }
        None => Err(format!("its last edit has made no revision; {see}")),
        Some(latest) if status.is_halted() => Err(format!("revision {latest} has failed; {see}")),
        Some(latest) if options.revision.is_some_and(|meant| meant != latest) => {
            Err(format!("its latest revision is {latest}"))
        }
        _ if rollout.canary.is_empty() && rollout.windows.is_empty() => Err("it has no canary and no windows".into()),
        _ if rollout.canary.is_empty() && !options.now => {
            Err("it has no canary; pass --now to go outside its windows".into())
        }
        Some(latest) => Ok(latest),
    }
}
