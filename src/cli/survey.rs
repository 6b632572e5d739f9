//! Reading the real manifests from the nodes, through a short-lived pod on each.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, LogParams, PostParams};
use kube::{Api, Client, ResourceExt};

use super::Outcome;
use super::cluster::{OPERATOR, ask};
use crate::api::{Paths, Uid};
use crate::common::NodeView;
use crate::kinds::static_pod_set::PodView;
use crate::manifest::yaml::YamlDocument;
use crate::node::tasks::Survey;
use crate::protocol::{Order, Site, Task, pod};
use crate::text;

const AT_ONCE: usize = 20;
const PATIENCE_SECONDS: u64 = 120;
const PACE: Duration = Duration::from_millis(300);

pub(super) struct Surveyor<'a> {
    pub client: &'a Client,
    /// The static pod's name.
    pub name: &'a str,
    /// Where the reading pods run.
    pub namespace: &'a str,
    pub paths: &'a Paths,
    pub image: String,
}

/// The image that the installed operator runs, which the nodes can therefore get.
pub(super) async fn operator_image(client: &Client) -> Outcome<String> {
    let labelled = ListParams::default().labels(OPERATOR);
    let found = ask("find the operator's Deployment", Api::<Deployment>::all(client.clone()).list(&labelled)).await?;
    let containers =
        found.into_iter().filter_map(|deployment| deployment.spec?.template.spec).flat_map(|pod| pod.containers);
    let image = containers.filter(|container| container.name == "operator").find_map(|container| container.image);
    Ok(image.ok_or("the operator is not installed; install it, or pass --image")?)
}

/// The one file on a node that defines the pod, with notes on what the kubelet passes over in it.
pub(super) fn only_file(
    node: &NodeView,
    survey: &Survey,
    paths: &Paths,
) -> Outcome<Option<(YamlDocument, Vec<String>)>> {
    let place = |file: &str| format!("{}:{}/{file}", node.name, paths.manifest_dir);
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
        let site = Site {
            set: self.name.into(),
            set_uid: Uid::default(),
            namespace: self.namespace.into(),
            node: node.name.clone(),
            node_ip: node.ip,
            paths: self.paths.clone(),
        };
        let mut reader = pod::for_order("", &Order { site, task: Task::Survey }, &self.image);
        if node.is_under_pressure() {
            pod::make_critical(&mut reader);
        }
        reader.metadata.generate_name = Some(format!("{}-survey-", self.name));
        reader.spec.get_or_insert_default().active_deadline_seconds = Some(PATIENCE_SECONDS.cast_signed());
        let pods = Api::<Pod>::namespaced(self.client.clone(), self.namespace);
        let doing = format!("read the manifests on {}", node.name);
        let name = ask(&doing, pods.create(&PostParams::default(), &reader)).await?.name_any();

        let read = async {
            loop {
                let view = PodView::of(&ask(&doing, pods.get(&name)).await?);
                match view.map(|view| (view.ending, view.trouble)) {
                    Some((Some(ending), _)) if ending.succeeded => break,
                    Some((Some(ending), _)) => return Err(format!("cannot {doing}: {}", ending.message).into()),
                    Some((None, Some(trouble))) => return Err(format!("cannot {doing}: {trouble}").into()),
                    _ => tokio::time::sleep(PACE).await,
                }
            }
            let log = ask(&doing, pods.logs(&name, &LogParams::default())).await?;
            Ok(serde_json::from_str(&log).map_err(|error| format!("cannot {doing}: {error}"))?)
        };
        let late = |_| Err(format!("cannot {doing}: its pod did not finish in {PATIENCE_SECONDS} s").into());
        let survey = tokio::select! {
            survey = tokio::time::timeout(Duration::from_secs(PATIENCE_SECONDS), read) => survey.unwrap_or_else(late),
            () = super::terminated()? => Err("interrupted".into()),
        };
        ask(&format!("delete pod {name}"), pods.delete(&name, &DeleteParams::default())).await?;
        survey
    }
}
