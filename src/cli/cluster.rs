//! Reaching a cluster as the person who runs the command.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::SignedDuration;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config};

use super::Outcome;
use super::patience::{DEADLINE, outlasting};
use crate::api::{NodeSelector, StaticPodSet};
use crate::common::NodeView;
use crate::text;

/// Selects the operator's Deployment and its pods.
pub(super) const OPERATOR: &str = "app.kubernetes.io/name=static-pod-operator";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct Connection {
    /// The kubeconfig file; by default $KUBECONFIG, or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// How long to wait for an API server that is away, as in a restart; 0 fails at once
    #[arg(long, global = true, value_name = "TIME", default_value = "2m", value_parser = duration)]
    retry_for: Duration,
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<SignedDuration>().ok()?.try_into().ok();
    text.parse().map(Duration::from_secs).ok().or_else(with_unit).ok_or("write a time such as 90s, 10m or 1h30m")
}

impl Connection {
    pub async fn connect(&self) -> Outcome<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let given = Kubeconfig::read_from(path).map_err(|error| explain(&error))?;
                Config::from_custom_kubeconfig(given, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(|error| explain(&error))?,
            (None, None) => Config::infer().await.map_err(|error| {
                let cause = error.source().and_then(|cause| cause.downcast_ref::<KubeconfigError>());
                let cause = cause.map(|cause| format!(": {}", explain(cause))).unwrap_or_default();
                format!("cannot find a cluster{cause}; pass --kubeconfig, or set KUBECONFIG")
            })?,
        };
        (config.connect_timeout, config.default_retry) = (Some(DEADLINE), false);
        Ok(outlasting(Client::try_from(config)?, self.retry_for))
    }
}

/// The parser's own message quotes the lines around a fault, and in a kubeconfig those are credentials.
fn explain(error: &KubeconfigError) -> String {
    let KubeconfigError::Parse(fault) = error else { return text::causes(error) };
    let place = fault.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
    format!("the kubeconfig is malformed{place}")
}

/// Gives a request's error the words for what was being done.
pub(super) async fn ask<T>(doing: &str, request: impl Future<Output = kube::Result<T>>) -> Outcome<T> {
    let (problem, code) = match request.await {
        Ok(answer) => return Ok(answer),
        Err(kube::Error::Api(status)) => (status.message, Some(status.code)),
        Err(error) => (text::causes(&error), None),
    };
    Err(Unanswered { doing: doing.into(), problem, code }.into())
}

/// For a create or a delete, whose first try may have arrived: the answer to the second is then `code`.
pub(super) async fn unless_done<T>(code: u16, request: impl Future<Output = kube::Result<T>>) -> kube::Result<()> {
    match request.await {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {doing}: {problem}")]
struct Unanswered {
    doing: String,
    problem: String,
    code: Option<u16>,
}

pub(super) fn is_forbidden(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<Unanswered>().is_some_and(|error| error.code == Some(403))
}

/// Whether the same request may succeed later.
pub(super) fn is_passing(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<Unanswered>().is_some_and(|error| matches!(error.code, None | Some(409 | 429 | 500..)))
}

/// Of `NAME` or `sps/NAME`.
pub(super) fn set_name(given: &str) -> &str {
    let is_sets = |kind: &str| ["sps", "staticpodset", "staticpodsets"].contains(&kind.to_lowercase().as_str());
    given.rsplit_once('/').filter(|(kind, _)| is_sets(kind)).map_or(given, |(_, name)| name)
}

pub(super) async fn get_set(client: &Client, name: &str) -> Outcome<StaticPodSet> {
    if !crate::api::crd::is_valid_name(name) {
        return Err(format!("{name:?} cannot be the name of a set").into());
    }
    ask(&format!("read set {name}"), Api::all(client.clone()).get(name)).await
}

pub(super) async fn nodes(client: &Client, selector: &NodeSelector) -> Outcome<Vec<NodeView>> {
    let listed =
        ask("list the nodes", Api::<Node>::all(client.clone()).list(&ListParams::default().labels(&selector.query())))
            .await?;
    if listed.items.is_empty() {
        return Err(format!("no Node matches {}; choose other nodes", selector.query()).into());
    }
    Ok(listed.into_iter().map(NodeView::from).collect())
}
