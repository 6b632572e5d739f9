//! `certs`: list the certificates that the pods use, and have the operator renew kubeadm's.

use std::time::Duration;

use kube::Client;
use serde_json::json;

use super::cluster::{Connection, get_set, set_name};
use super::output::Output;
use super::view::certificates::Listing;
use super::workload::{self, Workload};
use super::{Outcome, following, output};
use crate::api::{Certificate, Moment, NodeStatus, Renewer, StaticPodSet};
use crate::kubeadm::Component;
use crate::text;

/// What a node's audit takes to start and report.
const REPORT_PATIENCE: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// The StaticPodSet's name; every set if left out
    set: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Renew kubeadm's certificates with each node's own kubeadm, one node at a time
    Renew {
        /// The StaticPodSet's name
        #[arg(required_unless_present = "all")]
        set: Option<String>,
        /// Those of etcd, kube-apiserver, kube-controller-manager and kube-scheduler, in turn
        #[arg(long, conflicts_with = "set")]
        all: bool,
    },
}

pub(super) async fn run(options: Options) -> Outcome {
    let client = options.target.connect().await?;
    let sets = match &options.command {
        None => chosen(&client, options.set.as_deref()).await?,
        Some(Command::Renew { set, all }) => {
            let sets = chosen(&client, set.as_deref()).await?;
            renew_each(&client, if *all { control_plane(&sets)? } else { sets }).await?
        }
    };
    let listing = Listing::of(&sets);
    if listing.items.is_empty() && options.output.format.is_none() {
        output::tell("note", "no node has reported a certificate");
        return Ok(());
    }
    options.output.print(&listing, || listing.text(Moment::now()))
}

async fn chosen(client: &Client, given: Option<&str>) -> Outcome<Vec<StaticPodSet>> {
    if let Some(given) = given {
        return Ok(vec![get_set(client, set_name(given)).await?]);
    }
    let all = workload::all(client).await?.into_iter();
    Ok(all.filter_map(|workload| if let Workload::Set(set) = workload { Some(*set) } else { None }).collect())
}

/// In the order in which kubeadm upgrades them.
fn control_plane(sets: &[StaticPodSet]) -> Outcome<Vec<StaticPodSet>> {
    let find = |component: Component| {
        let found = sets.iter().find(|set| Component::named(set.operand_namespace(), set.name()) == Some(component));
        if found.is_none() {
            let fix = "a set of that name with `spec: {overlay: {}}` would look after them";
            output::tell(
                "warning",
                &format!("{} has no set, so its certificates are not renewed; {fix}", component.name()),
            );
        }
        found.cloned()
    };
    let found: Vec<StaticPodSet> = Component::ALL.into_iter().filter_map(find).collect();
    if found.is_empty() { Err("no set runs a part of the control plane".into()) } else { Ok(found) }
}

fn certificates(entry: &NodeStatus) -> impl Iterator<Item = &Certificate> {
    entry.guarding.certificates.iter().flat_map(|reported| &reported.items)
}

/// Nothing is renewed unless all can be.
async fn renew_each(client: &Client, sets: Vec<StaticPodSet>) -> Outcome<Vec<StaticPodSet>> {
    let mut ready = Vec::new();
    for set in sets {
        following::complete(client, set.name()).await?;
        let set =
            reported(client, &set, |entry| Component::of(&set).is_none() || entry.guarding.certificates.is_some())
                .await?;
        if let Some(obstacle) = obstacle(&set) {
            return Err(format!("cannot renew the certificates of {}: {obstacle}", set.name()).into());
        }
        ready.push(set);
    }
    let mut renewed = Vec::new();
    for set in ready {
        output::write(&format!("renewing the certificates of {}\n", set.name()))?;
        let result = renew(client, &set).await;
        // Or a node that joins later would be renewed too, and one that cannot be would go on trying.
        let withdrawn = request(client, &set, None).await;
        result.and(withdrawn)?;
        let is_fresh = |entry: &NodeStatus| {
            !is_renewable(&set, entry)
                || entry.guarding.certificates.as_ref().map(|it| it.time) > entry.installation.settled_time
        };
        renewed.push(reported(client, &set, is_fresh).await?);
    }
    Ok(renewed)
}

/// The set once every node `has_reported`, or as it is when that takes too long.
async fn reported(
    client: &Client,
    set: &StaticPodSet,
    has_reported: impl Fn(&NodeStatus) -> bool,
) -> Outcome<StaticPodSet> {
    let waiting = following::until(client, set.name(), |set| Ok(set.status().members().all(&has_reported)));
    match tokio::time::timeout(REPORT_PATIENCE, waiting).await {
        Ok(set) => set,
        Err(_) => get_set(client, set.name()).await,
    }
}

fn is_renewable(set: &StaticPodSet, entry: &NodeStatus) -> bool {
    !set.spec.rollout.skip_nodes.contains(&entry.node_name)
        && certificates(entry).any(|it| it.renewer == Renewer::Kubeadm)
}

fn obstacle(set: &StaticPodSet) -> Option<String> {
    let all = || set.status().members().flat_map(|entry| certificates(entry).map(move |it| (&entry.node_name, it)));
    let describe = |(node, it): (_, &Certificate)| format!("{} on {node}: {}", it.file, it.advice(set.name()));
    let barred = all().find(|(_, it)| matches!(it.renewer, Renewer::MissingKubeadm | Renewer::ExternalAuthority));
    if barred.is_none() && set.status().members().any(|entry| is_renewable(set, entry)) {
        for node in set.status().members().filter(|entry| !is_renewable(set, entry)).map(|entry| &entry.node_name) {
            output::tell(
                "warning",
                &format!("{} is not renewed on {node}, which is skipped or has reported none of kubeadm's", set.name()),
            );
        }
        return None;
    }
    let other = || all().min_by_key(|(_, it)| it.authority).map(|it| format!("none is kubeadm's. {}", describe(it)));
    barred.map(describe).or_else(other).or(Some("no node has reported one".into()))
}

async fn request(client: &Client, set: &StaticPodSet, time: Option<Moment>) -> Outcome {
    Workload::Set(Box::new(set.clone())).edit(client, json!({"certificates": {"renewalRequested": time}})).await
}

async fn renew(client: &Client, before: &StaticPodSet) -> Outcome {
    let lasts = || before.status().members().map(|entry| entry.installation.last_renewal);
    // An interrupted run is taken up. The nodes' times are by another clock.
    let pending = before.spec.certificates.renewal_requested.filter(|time| lasts().any(|last| last < Some(*time)));
    let after_all = lasts().flatten().max().unwrap_or_default() + Duration::from_secs(1);
    let time = pending.unwrap_or(Moment::now().max(after_all));
    request(client, before, Some(time)).await?;
    let is_done = |set: &StaticPodSet| {
        let is_new = |token| before.status().members().all(|old| old.installation.last_failed_token != token);
        let failed = set.status().members().find(|it| {
            it.installation.last_failed_token.is_some() && is_new(it.installation.last_failed_token.clone())
        });
        if let Some(NodeStatus { node_name, installation, .. }) = failed {
            let message = installation.last_failed_message.as_deref().unwrap_or_default();
            return Err(text::printable(&format!("{} failed on {node_name}. {message}", set.name())).into());
        }
        Ok(set.status().members().all(|entry| {
            !is_renewable(set, entry)
                || (entry.installation.last_renewal >= Some(time) && entry.installation.attempt.is_none())
        }))
    };
    following::until(client, before.name(), is_done).await.map(drop)
}
