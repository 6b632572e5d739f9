//! `upgrade-check`: whether another version of Kubernetes accepts each node's flags and files.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Client, ResourceExt};
use semver::Version;

use super::cluster::{self, Connection, ask};
use super::errand::{Errand, Interrupted};
use super::survey::operator_image;
use super::view::one_line;
use super::{Outcome, output};
use crate::api::labels::{self, Role};
use crate::api::{NodeSelector, Paths};
use crate::common::NodeView;
use crate::kinds::static_pod_set::Ending;
use crate::kubeadm::{CONFIG_KEY, CONFIG_MAP, Component, Config, NAMESPACE};
use crate::protocol::{self, Checked, Order, Report, Site, Task, UpgradeCheck, pod};
use crate::text;

const CHECK_PATIENCE: Duration = Duration::from_mins(5);
const PULL_PATIENCE: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub(super) struct Options {
    /// The version of Kubernetes, such as v1.34.3
    #[arg(long, value_name = "VERSION", value_parser = version)]
    to: Version,
    /// Check only this control-plane node; may be repeated
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// An image of etcd for the new API server to start on; by default that of the node's own
    #[arg(long, value_name = "IMAGE")]
    etcd_image: Option<String>,
    /// The image for the pods that run the check; by default the operator's
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    target: Connection,
}

fn version(text: &str) -> Result<Version, String> {
    text.strip_prefix('v').unwrap_or(text).parse().map_err(|_| "must be a whole version, such as v1.34.3".into())
}

pub(super) async fn run(options: Options) -> Outcome {
    let client = options.target.connect().await?;
    let mut nodes = cluster::nodes(&client, &NodeSelector::default()).await?;
    if let Some(name) = options.node.iter().find(|name| nodes.iter().all(|node| node.name.as_str() != *name)) {
        let known = text::list(nodes.iter().map(|node| &node.name), ", ", 9);
        return Err(format!("{name:?} is no control-plane node; choose from {known}").into());
    }
    nodes.retain(|node| options.node.is_empty() || options.node.iter().any(|name| name == node.name.as_str()));
    let image = operator_image(&client, options.image.as_deref()).await?;
    let order = UpgradeCheck {
        // As kubeadm does, since a tag cannot have a plus.
        tag: format!("v{}", options.to).replace('+', "_"),
        config: config(&client).await?,
        etcd_image: options.etcd_image,
        image: image.name,
        most_pods: None,
    };
    // Every pod is seen to its end, so that none is left behind when another fails.
    let found = join_all(nodes.iter().map(|node| check_node(&client, node, &order, &image.pull_secrets))).await;
    let found = found.into_iter().collect::<Outcome<Vec<_>>>()?.concat();
    let to = options.to;
    match found.iter().filter(|checked| !matches!(checked, Checked::Passed(_))).count() {
        0 => output::write(&format!("v{to} starts with the flags and files of every node checked\n")),
        bad if found.iter().any(|checked| matches!(checked, Checked::Failed(_))) => {
            Err(format!("{bad} of {} trials did not pass; do not upgrade to v{to} yet", found.len()).into())
        }
        bad => Err(format!("{bad} of {} trials could not be run", found.len()).into()),
    }
}

/// `None` where kubeadm keeps none that can be read.
async fn config(client: &Client) -> Outcome<Option<Config>> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    let Some(map) = ask(&format!("read ConfigMap {CONFIG_MAP}"), maps.get_opt(CONFIG_MAP)).await? else {
        return Ok(None);
    };
    let config = Config::parse(map.data.unwrap_or_default().get(CONFIG_KEY).map_or("", String::as_str));
    Ok(config.inspect_err(|error| output::tell("note", &format!("{error}, so only the manifests are checked"))).ok())
}

/// One component at a time, which is what the node is sure to have memory for.
async fn check_node(
    client: &Client,
    node: &NodeView,
    order: &UpgradeCheck,
    pull_secrets: &[String],
) -> Outcome<Vec<Checked>> {
    let mut found = Vec::new();
    for component in Component::ALL.into_iter().filter(|component| component.secure_port().is_some()) {
        let site = node.site(component.name(), NAMESPACE, &Paths::default(), pull_secrets);
        let checked = match Box::pin(check(client, node, &site, order)).await {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            checked => checked.unwrap_or_else(|error| Checked::Untried(error.to_string())),
        };
        let words = match &checked {
            Checked::Passed(left_out) if left_out.is_empty() => "passes".into(),
            Checked::Passed(left_out) => format!("passes without {}, which {CONFIG_MAP} lacks", one_line(left_out)),
            Checked::Failed(cause) => format!("fails: {}", text::printable(cause).replace('\n', "\n    ")),
            Checked::Untried(why) => format!("was not tried: {}", one_line(why)),
        };
        output::write(&format!("{}: {} {words}\n", one_line(node.name.as_str()), component.name()))?;
        found.push(checked);
    }
    Ok(found)
}

async fn check(client: &Client, node: &NodeView, site: &Site, order: &UpgradeCheck) -> Outcome<Checked> {
    if !node.ready {
        return Err("the node is not Ready".into());
    }
    let task = Task::UpgradeCheck(UpgradeCheck { most_pods: node.most_pods, ..order.clone() });
    let judge = |site: Site| pod::for_order("", &Order { site, task: task.clone() }, &order.image);
    let errand = Errand { client, node, site, doing: "run its trial", patience: CHECK_PATIENCE };
    let read = async |_: &Api<Pod>, _: &str, ending: Ending| {
        Ok(Report::decode(&ending.message).map_or(protocol::Outcome::Error(ending.message), |report| report.outcome))
    };
    let mut outcome = errand.run(judge, read).await?;
    if let protocol::Outcome::NeedsImages(images) = &outcome {
        let images: Vec<(&str, bool)> = images.iter().map(|image| (image.as_str(), false)).collect();
        let puller = |site: Site| {
            let mut puller = pod::for_pull("", &site, &images, None, &order.image);
            // The operator deletes a set's pull pods unless they are its own.
            puller.labels_mut().insert(labels::ROLE.into(), Role::Check.as_str().into());
            puller
        };
        Errand { doing: "get its image", patience: PULL_PATIENCE, ..errand }.run(puller, read).await?;
        outcome = errand.run(judge, read).await?;
    }
    match outcome {
        protocol::Outcome::Checked(checked) => Ok(checked),
        protocol::Outcome::NeedsImages(images) => {
            Err(format!("{} is not on the node, even after a pull", images.join(", ")).into())
        }
        protocol::Outcome::Error(message) => Err(message.into()),
        _ => Err("its pod gave another's report".into()),
    }
}
