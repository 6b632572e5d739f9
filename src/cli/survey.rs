//! Reading the real manifests from the nodes, through a short-lived pod on each.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, Client};
use serde::de::DeserializeOwned;

use super::Outcome;
use super::cluster::{OPERATOR, ask};
use super::errand::Errand;
use crate::api::Paths;
use crate::common::{NodeView, OperatorImage};
use crate::kinds::static_pod_set::Ending;
use crate::manifest::yaml::YamlDocument;
use crate::node::tasks::Survey;
use crate::protocol::{Order, Site, Task, pod};
use crate::text;

const AT_ONCE: usize = 20;
const PATIENCE: Duration = Duration::from_mins(2);

pub(super) struct Surveyor<'a> {
    pub client: &'a Client,
    /// The static pod's name.
    pub name: &'a str,
    /// Where the reading pods run.
    pub namespace: &'a str,
    pub paths: &'a Paths,
    pub image: OperatorImage,
}

/// The `chosen` image, or else the one that the installed operator runs, which the nodes can therefore get.
pub(super) async fn operator_image(client: &Client, chosen: Option<&str>) -> Outcome<OperatorImage> {
    if let Some(image) = chosen {
        return Ok(OperatorImage::named(image));
    }
    let labelled = ListParams::default().labels(OPERATOR);
    let found = ask("find the operator's Deployment", Api::<Deployment>::all(client.clone()).list(&labelled)).await?;
    let mut pods = found.into_iter().filter_map(|deployment| deployment.spec?.template.spec);
    let pod = pods.find(|pod| pod.containers.iter().any(|container| container.name == "operator"));
    Ok(OperatorImage::of(&pod.ok_or("the operator is not installed; install it, or pass --image")?))
}

/// The one file on a node that defines the pod, with notes on what the kubelet passes over in it.
pub(super) fn only_file(
    node: &NodeView,
    survey: &Survey,
    paths: &Paths,
) -> Outcome<Option<(YamlDocument, Vec<String>)>> {
    let place = |file: &str| format!("{}:{}/{file}", node.name, node.paths(paths).manifest_dir);
    match &survey.files[..] {
        [] => Ok(None),
        [(file, text)] => Ok(Some(YamlDocument::read_manifest(&place(file), text.as_bytes())?)),
        several => {
            let names = text::list(several.iter().map(|(file, _)| place(file)), " and ", 5);
            Err(format!(
                "{names} define the same pod, and the kubelet runs either; move all but one out of that directory"
            )
            .into())
        }
    }
}

impl Surveyor<'_> {
    pub async fn all(&self, nodes: Vec<NodeView>) -> Outcome<Vec<(NodeView, Survey)>> {
        if let Some(node) = nodes.iter().find(|node| !node.ready) {
            return Err(format!(
                "{} is not Ready, so its manifest cannot be read; bring it back, or leave it out with --selector",
                node.name
            )
            .into());
        }
        // Every pod is seen to its end, so that none is left behind when another fails.
        let surveys = stream::iter(nodes).map(async |node| self.one(&node).await.map(|survey| (node, survey)));
        surveys.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn one(&self, node: &NodeView) -> Outcome<Survey> {
        self.ask(node, Task::Survey, &format!("read the manifests on {}", node.name), PATIENCE).await
    }

    /// For a task that prints its answer.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        node: &NodeView,
        task: Task,
        doing: &str,
        patience: Duration,
    ) -> Outcome<T> {
        let site = &node.site(self.name, self.namespace, self.paths, &self.image.pull_secrets);
        let reader = |site: Site| pod::for_order("", &Order { site, task: task.clone() }, &self.image.name);
        let errand = Errand { client: self.client, node, site, doing, patience };
        let read = async |pods: &Api<Pod>, name: &str, ending: Ending| {
            if !ending.succeeded {
                return Err(format!("cannot {doing}: {}", ending.message).into());
            }
            let log = ask(doing, pods.logs(name, &LogParams::default())).await?;
            Ok(serde_json::from_str(&log).map_err(|error| format!("cannot {doing}: {error}"))?)
        };
        errand.run(reader, read).await
    }
}
