//! `encryption`: the keys that kube-apiserver encrypts stored objects with.

mod keys;
mod rewrite;
mod rotate;

use std::time::Duration;

use kube::Client;
use serde_json::json;

use super::cluster::{self, Connection};
use super::output::Output;
use super::survey::{Surveyor, operator_image};
use super::view::history::Kept;
use super::view::table;
use super::workload::{self, Workload};
use super::{Outcome, following, output};
use crate::api::StaticPodSet;
use crate::kubeadm::{Component, NAMESPACE};
use crate::node::keys::{Config, FLAG, Holding, Keyring, describe_loss};
use crate::protocol::Task;
use crate::revision::Content;

/// The node reads every encrypted object.
const COUNT_PATIENCE: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show how many objects each key holds
    Status(Output),
    /// Replace the key in the set's Secret, and store every object with the new one; run it again if it is interrupted
    Rotate,
    /// Store every object with the key that now writes
    Rewrite,
}

pub(super) async fn run(options: Options) -> Outcome {
    let (client, name) = (options.target.connect().await?, Component::ApiServer.name());
    let Some(Workload::Set(set)) = workload::look_up(&client, &format!("sps/{name}")).await? else {
        return Err(format!(
            "there is no set {name}; create one, with `spec: {{overlay: {{}}}}` if it is to change nothing"
        )
        .into());
    };
    match options.command {
        Command::Status(output) => {
            let holdings = count(&client, &set).await?;
            let row =
                |it: &Holding| [it.resource.clone(), it.key.clone(), format!("{:?}", it.role), it.objects.to_string()];
            output.print(&json!({"items": holdings}), || {
                table(["RESOURCE", "KEY", "ROLE", "OBJECTS"], holdings.iter().map(row))
            })
        }
        Command::Rotate => Box::pin(rotate::run(&client, &set)).await,
        Command::Rewrite => {
            // Until every server writes with one key, objects would go back and forth.
            let latest = set.status().publication.latest_available_revision;
            let is_behind = set.status().members().any(|entry| entry.installation.current_revision != latest);
            if let Some(brake) = following::brake(&set).filter(|_| is_behind) {
                return Err(format!("not every node runs the latest revision: {brake}").into());
            }
            rewrite::all(&client, &following::complete(&client, name).await?).await?;
            output::write("every object is stored with the key that writes; the others may go\n")
        }
    }
}

/// Has one of the set's nodes ask etcd.
async fn count(client: &Client, set: &StaticPodSet) -> Outcome<Vec<Holding>> {
    let nodes = cluster::nodes(client, &set.spec.node_selector).await?;
    let node = nodes.iter().find(|node| node.ready).ok_or("no node of the set is Ready")?;
    let (name, paths, image) = (set.name(), &set.spec.paths, operator_image(client, None).await?);
    let surveyor = Surveyor { client, name, namespace: set.operand_namespace(), paths, image };
    surveyor.ask(node, Task::CountKeys, &format!("ask etcd from {}", node.name), COUNT_PATIENCE).await
}

fn rings(content: &Content) -> Vec<Keyring> {
    content.files().filter_map(|(_, bytes)| Some(Config::parse(bytes)?.ring)).collect()
}

/// Why `content` could not read what is stored, as far as revisions show. The nodes refuse it in any case.
pub(super) async fn loss(client: &Client, set: &StaticPodSet, kept: &[Kept], content: &Content) -> Option<String> {
    (Component::named(NAMESPACE, set.name()) == Some(Component::ApiServer)).then_some(())?;
    let latest = rings(kept.last()?.content.as_ref().ok()?);
    let ring = match (&rings(content)[..], latest.len()) {
        ([ring], _) => ring.clone(),
        ([], 1) if !content.document.template.to_string().contains(FLAG) => Keyring::default(),
        _ => return None,
    };
    let unchecked = |error: &_| output::tell("note", &format!("{error}; the nodes will check the encryption keys"));
    let holdings = count(client, set).await.inspect_err(unchecked).ok()?;
    let lost = holdings.iter().find(|it| it.objects > 0 && !ring.reads(&it.resource, &it.key))?;
    Some(describe_loss(&lost.resource, &lost.key, lost.objects))
}
