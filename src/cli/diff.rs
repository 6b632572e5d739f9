//! `diff`: what differs between two revisions, or what applying files would change on each node.

use std::path::PathBuf;

use kube::Client;
use serde::Serialize;
use serde_json::json;

use super::bundle::Bundle;
use super::cluster::{Connection, ask, nodes};
use super::lint::{self, Level};
use super::output::{self, Output};
use super::view::changes::{self, ChangedPart};
use super::view::history::Kept;
use super::view::one_line;
use super::wanted::{self, read_input};
use super::workload::{self, Workload};
use super::{Outcome, applying, files, history, salting};
use crate::api::{ContentHash, ManagementState, NodeName, Revision, StaticPodSet};
use crate::common::NodeView;
use crate::revision::{
    Content, InputKind, InputRef, Observed, Recipe, Rendered, Salt, assemble, assemble_live, live_secret,
};

#[derive(clap::Args)]
pub(super) struct Options {
    /// NAME or KIND/NAME
    #[arg(required_unless_present = "filename", conflicts_with = "filename", requires = "from")]
    set: Option<String>,
    /// The revision to compare from
    #[arg(value_name = "A", value_parser = history::revision)]
    from: Option<Revision>,
    /// The revision to compare with; by default the latest
    #[arg(value_name = "B", value_parser = history::revision)]
    to: Option<Revision>,
    /// Sets, ConfigMaps and Secrets that would be applied: a file, a directory, or - for standard input
    #[arg(long, short, value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Connection,
}

/// What would happen on one node.
#[derive(Serialize)]
struct Forecast {
    set: String,
    /// `None` for a Deployment, whose pods are all alike.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<NodeName>,
    action: Action,
    changes: Vec<ChangedPart>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
enum Action {
    None,
    Install,
    Restart,
    /// Only the live volumes change.
    Sync,
    Remove,
}

/// Returns whether there is any difference.
pub(super) async fn run(options: Options) -> Outcome<bool> {
    match options.set.as_ref().zip(options.from) {
        Some((name, from)) => of_revisions(&options, name, from).await,
        None => of_files(&options).await,
    }
}

async fn of_revisions(options: &Options, name: &str, from: Revision) -> Outcome<bool> {
    let client = options.target.connect().await?;
    let workload = workload::find(&client, name).await?;
    let kept = workload.revisions(&client).await?;
    let to = options.to.or(workload.ledger().latest).unwrap_or(from);
    let changes = changes::between(history::content(&kept, from)?, history::content(&kept, to)?);
    let lines = changes.iter().flat_map(|change| change.text(output::is_styled()));
    let document = json!({"name": workload.name(), "from": from, "to": to, "changes": changes});
    options.output.print(&document, || lines.map(|line| line + "\n").collect())?;
    Ok(!changes.is_empty())
}

async fn of_files(options: &Options) -> Outcome<bool> {
    let mut bundle = files::bundle(&options.filename)?;
    refuse(&bundle, Level::Note)?;
    let client = options.target.connect().await?;
    // A newer cluster may have pod fields that this program has never heard of.
    let server = ask("read the server's version", client.apiserver_version()).await?;
    if server.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor <= lint::KNOWN_MINOR) {
        refuse(&bundle, Level::Error)?;
    }
    applying::keep_steering(&client, &mut bundle).await?;
    let mut given: Vec<Workload> = bundle.sets()?.into_iter().map(|set| Workload::Set(Box::new(set))).collect();
    given.extend(bundle.deployments()?.into_iter().map(|object| Workload::Deployment(Box::new(object))));
    let stored = workload::all(&client).await?;
    let mut affected: Vec<&Workload> = given.iter().collect();
    // One that is not in the files changes too, if an input of its is.
    for workload in &stored {
        if given.iter().all(|given| given.address() != workload.address()) && bundle.feeds(workload.recipe())? {
            affected.push(workload);
        }
    }
    if affected.is_empty() {
        return Err(
            format!("{} holds no StaticPodSet or RevisionedDeployment, and no input of one", bundle.name).into()
        );
    }
    let mut forecasts = Vec::new();
    for workload in affected {
        let stored = stored.iter().find(|stored| stored.address() == workload.address());
        let found = of_workload(&client, &bundle, workload, stored).await;
        forecasts.extend(found.map_err(|error| format!("{}: {error}", workload.name()))?);
    }
    options.output.print(&json!({"items": forecasts}), || text(&forecasts))?;
    Ok(forecasts.iter().any(|forecast| forecast.action != Action::None))
}

/// Ends with what `lint` would call errors. A forecast for files that cannot be applied would mislead.
fn refuse(bundle: &Bundle, unknown_pod_field: Level) -> Outcome {
    let review = lint::lint(bundle, unknown_pod_field)?;
    let errors = review.findings.iter().filter(|finding| finding.level == Level::Error);
    let lines: Vec<String> = errors.map(|error| one_line(&format!("{}: {}", error.place(), error.message))).collect();
    if lines.is_empty() { Ok(()) } else { Err(lines.join("\nerror: ").into()) }
}

/// Nodes on which the same would happen share their lines.
fn text(forecasts: &[Forecast]) -> String {
    let mut groups: Vec<Vec<&Forecast>> = Vec::new();
    for forecast in forecasts {
        let key = |it: &'_ Forecast| (it.set.clone(), it.node.is_some(), it.action);
        match groups.iter_mut().find(|group| key(group[0]) == key(forecast) && group[0].changes == forecast.changes) {
            Some(group) => group.push(forecast),
            None => groups.push(vec![forecast]),
        }
    }
    let nodes =
        |group: &[&Forecast]| crate::text::list(group.iter().filter_map(|it| it.node.as_ref()), ", ", usize::MAX);
    groups.iter().map(|group| group[0].text(&nodes(group))).collect()
}

async fn of_workload(
    client: &Client,
    bundle: &Bundle,
    workload: &Workload,
    stored: Option<&Workload>,
) -> Outcome<Vec<Forecast>> {
    let kept = match stored {
        Some(stored) => stored.revisions(client).await?,
        None => Vec::new(),
    };
    let (recipe, published) = (workload.recipe(), stored.map(|stored| stored.recipe().publication));
    // A pin says nothing about live volumes.
    let (mut inputs, mut observed) = (wanted::Inputs::new(), Observed::NOTHING);
    if recipe.pinned_revision.is_none() || !recipe.live_volumes.is_empty() {
        inputs = bundle.inputs_of(recipe)?;
        wanted::complete(client, recipe, &mut inputs).await?;
        let last =
            wanted::recorded(client, recipe, published.and_then(|published| published.inputs_hash.as_ref())).await?;
        observed = wanted::observe(Some(client), Some(bundle), recipe, &last).await?;
    }
    let recipe = recipe.with(&observed);
    let content = if let Some(pinned) = recipe.pinned_revision {
        history::content(&kept, pinned).map_err(|error| format!("{}: {error}", recipe.pin_field()))?.clone()
    } else {
        assemble(recipe, &|object| inputs.get(object))?
    };
    let latest = published.and_then(|published| history::content(&kept, published.latest_available_revision?).ok());
    let content = match latest.filter(|latest| latest.document.is_same_as(&content.document)) {
        Some(latest) => latest.clone(),
        None if recipe.pinned_revision.is_some() || !content.document.has_secrets() => content,
        None => content.salted(&salting::in_cluster(client, recipe).await?.unwrap_or_else(Salt::stand_in)),
    };
    let Workload::Set(set) = workload else {
        return Ok(vec![forecast_replicas(workload.name(), latest, &content)?]);
    };
    let stored = stored.and_then(|stored| stored.recipe().subject.downcast());
    set.spec.validate_selectors()?;
    let nodes = nodes(client, &set.spec.node_selector).await?;
    let live = live_changes(client, recipe, stored, &inputs).await?;
    nodes.iter().map(|node| Ok(forecast(set, stored, &kept, &content, node)?.with_live(&live))).collect()
}

/// They are the same on every node, skipped ones too.
async fn live_changes(
    client: &Client,
    recipe: Recipe<'_>,
    stored: Option<&StaticPodSet>,
    inputs: &wanted::Inputs,
) -> Outcome<Vec<ChangedPart>> {
    let is_synced = recipe.management_state == ManagementState::Managed && !recipe.live_volumes.is_empty();
    let published = stored.filter(|_| is_synced).and_then(|stored| stored.status().publication.live.as_ref());
    let Some(published) = published else { return Ok(Vec::new()) };
    let new = assemble_live(recipe, &|object| inputs.get(object))?;
    if new.document.hash() == published.hash {
        return Ok(Vec::new());
    }
    let secret = InputRef { kind: InputKind::Secret, name: live_secret(&new.document.name, &published.hash) };
    let old = ask(&format!("read {secret}"), read_input(client.clone(), recipe.namespace(), &secret)).await?;
    Ok(match old.and_then(|old| Content::decode(|key| old.data.get(key).cloned()).ok()) {
        Some(old) => changes::between(&old, &new),
        None => vec![ChangedPart { what: "the live volumes".into(), how: "changed".into(), lines: Vec::new() }],
    })
}

fn forecast_replicas(name: &str, latest: Option<&Content>, content: &Content) -> Outcome<Forecast> {
    let new = content.render_replica()?;
    let (action, changes) = match latest.and_then(|latest| latest.render_replica().ok()) {
        None => (Action::Install, Vec::new()),
        Some(old) if stands_for(&old.hash, &new) => (Action::None, Vec::new()),
        Some(old) => (Action::Restart, causes(&old, &new)),
    };
    Ok(Forecast { set: name.into(), node: None, action, changes })
}

fn forecast(
    set: &StaticPodSet,
    stored: Option<&StaticPodSet>,
    kept: &[Kept],
    content: &Content,
    node: &NodeView,
) -> Outcome<Forecast> {
    let render = |content: &Content| content.render(&node.facts(&content.document), &set.spec.paths);
    let new = render(content).map_err(|error| format!("{}: {error}", node.name))?;
    let entry = stored.and_then(|stored| stored.status().members().find(|entry| entry.node_name == node.name));
    let on_disk = entry.map(|entry| entry.installation.on_disk()).unwrap_or_default();
    let state = set.spec.management_state;
    let is_left_alone = state == ManagementState::Unmanaged || set.spec.rollout.skip_nodes.contains(&node.name);
    let (action, changes) = match on_disk.desired_hash {
        _ if is_left_alone => (Action::None, Vec::new()),
        None if state == ManagementState::Removed => (Action::None, Vec::new()),
        Some(_) if state == ManagementState::Removed => (Action::Remove, Vec::new()),
        None if set.spec.overlay.is_some() => (Action::Install, changes::between(&no_overlay(set)?, &new.content)),
        None => (Action::Install, Vec::new()),
        Some(hash) if stands_for(&hash, &new) => (Action::None, Vec::new()),
        Some(_) => {
            let old = on_disk.desired_revision.and_then(|number| render(history::content(kept, number).ok()?).ok());
            (Action::Restart, old.map(|old| causes(&old, &new)).unwrap_or_default())
        }
    };
    Ok(Forecast { set: set.name().into(), node: Some(node.name.clone()), action, changes })
}

/// The operator leaves a pod with a hash from before there were salts, while its content is the same.
fn stands_for(hash: &ContentHash, new: &Rendered) -> bool {
    *hash == new.hash || *hash == new.content.document.unsalted_hash()
}

/// Why a pod would restart.
fn causes(old: &Rendered, new: &Rendered) -> Vec<ChangedPart> {
    if old.hash != new.hash && old.content.document.is_same_as(&new.content.document) {
        return vec![ChangedPart { what: "the salt of its hash".into(), how: "changed".into(), lines: Vec::new() }];
    }
    changes::between(&old.content, &new.content)
}

/// What a node has of an overlay before its first revision.
fn no_overlay(set: &StaticPodSet) -> Outcome<Content> {
    let blank = serde_json::from_value(json!({"overlay": {"namespace": set.operand_namespace()}}))?;
    Ok(assemble(&StaticPodSet::new(set.name(), blank), &|_| None)?)
}

impl Forecast {
    fn with_live(mut self, live: &[ChangedPart]) -> Self {
        if self.action == Action::None && !live.is_empty() {
            self.action = Action::Sync;
        }
        self.changes.extend_from_slice(live);
        self
    }

    fn text(&self, nodes: &str) -> String {
        let action = match self.action {
            Action::None => "no change",
            Action::Install if self.node.is_none() => "would be deployed",
            Action::Install if self.changes.iter().any(|change| change.what.starts_with("overlay.")) => {
                "would restart, unless it has these changes already"
            }
            Action::Install => "would be installed, or adopted if the pod is there",
            Action::Restart => "would restart",
            Action::Sync => "would get new live volumes, with no restart",
            Action::Remove => "would be removed",
        };
        let lines = self.changes.iter().flat_map(|change| change.text(output::is_styled()));
        let place = if nodes.is_empty() { String::new() } else { format!(" on {nodes}") };
        let head = format!("{}{place}: {action}", self.set);
        [head].into_iter().chain(lines).collect::<Vec<_>>().join("\n  ") + "\n"
    }
}
