//! A short-lived pod that a command runs on a node, with the caller's own credentials.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};

use super::Outcome;
use super::cluster::{ask, unless_done};
use crate::api::labels;
use crate::common::{NodeView, id};
use crate::kinds::static_pod_set::{Ending, PodView};
use crate::protocol::{Site, pod};

const PACE: Duration = Duration::from_millis(300);

pub(super) struct Errand<'a> {
    pub client: &'a Client,
    pub node: &'a NodeView,
    pub site: &'a Site,
    /// Reads on from "cannot".
    pub doing: &'a str,
    pub patience: Duration,
}

impl Errand<'_> {
    /// Runs the pod that `make` gives to its end, and has `read` take what it has left.
    pub async fn run<T>(
        &self,
        make: impl Fn(Site) -> Pod,
        read: impl AsyncFn(&Api<Pod>, &str, Ending) -> Outcome<T>,
    ) -> Outcome<T> {
        match self.attempt(make(self.site.clone()), &read).await {
            Err(error) if error.is::<PrivateRoot>() => {}
            result => return result,
        }
        self.attempt(make(Site { has_private_root: true, ..self.site.clone() }), &read).await
    }

    /// It deletes the pod whatever happens.
    async fn attempt<T>(&self, mut pod: Pod, read: impl AsyncFn(&Api<Pod>, &str, Ending) -> Outcome<T>) -> Outcome<T> {
        let (doing, seconds) = (self.doing, self.patience.as_secs());
        if self.node.is_under_pressure() {
            pod::make_critical(&mut pod);
        }
        let [set, role] = [labels::SET, labels::ROLE].map(|key| pod.labels().get(key).cloned().unwrap_or_default());
        // Named here, so that a create which is sent again makes no second pod.
        let name = format!(
            "{set}-{role}-{}",
            id(&[self.node.name.as_str(), &format!("{} {:?}", std::process::id(), SystemTime::now())])
        );
        pod.metadata.name = Some(name.clone());
        pod.spec.get_or_insert_default().active_deadline_seconds = Some(seconds.cast_signed());
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        ask(doing, unless_done(409, pods.create(&PostParams::default(), &pod))).await?;

        let follow = async {
            loop {
                match PodView::of(&ask(doing, pods.get(&name)).await?) {
                    Some(PodView { ending: Some(ending), .. }) => return read(&pods, &name, ending).await,
                    Some(PodView { meets_private_root: true, .. }) => return Err(PrivateRoot.into()),
                    Some(PodView { trouble: Some(trouble), .. }) => {
                        return Err(format!("cannot {doing}: {trouble}").into());
                    }
                    _ => tokio::time::sleep(PACE).await,
                }
            }
        };
        let late = |_| Err(format!("cannot {doing}: its pod did not finish in {seconds} s").into());
        let result = tokio::select! {
            result = tokio::time::timeout(self.patience, follow) => result.unwrap_or_else(late),
            () = super::terminated()? => Err(Interrupted.into()),
        };
        ask(&format!("delete pod {name}"), unless_done(404, pods.delete(&name, &DeleteParams::default()))).await?;
        result
    }
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(super) struct Interrupted;

#[derive(Debug, thiserror::Error)]
#[error("the node's runtime will not mount its root")]
struct PrivateRoot;
