//! The controller process: it keeps the cache filled, holds the Lease, and runs the plans through the executor.

mod client;
mod discovery;
mod driver;
mod exporter;
mod health;
mod leader;
mod lean;
pub mod metrics;
mod requests;
mod supervisor;
mod watch;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::net::TcpListener;
use tracing::{info, warn};

use self::client::Clients;
use self::exporter::Exporter;
use self::leader::Elector;
use crate::api::OPERATOR;
use crate::common::OperatorImage;
use crate::engine::{Cache, World};
use crate::kinds::KINDS;
use crate::text;

pub use self::discovery::discover;
pub use self::requests::read;

/// The first takes IPv4 too. The second is for a kernel without IPv6.
const EVERY_ADDRESS: [SocketAddr; 2] = [
    SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 8081),
    SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 8081),
];

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The operator's own namespace, which holds its Lease
    #[arg(long, env = "POD_NAMESPACE", default_value = OPERATOR)]
    pub namespace: String,
    /// The operator's own pod, from which it learns its image
    #[arg(long, env = "POD_NAME", value_name = "NAME", required_unless_present = "image")]
    pub pod: Option<String>,
    /// The image for node-side pods, when the operator runs outside the cluster
    #[arg(long)]
    pub image: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics [default: port 8081 of every IPv4 and IPv6 address]
    #[arg(long, value_name = "ADDRESS")]
    pub health_address: Option<SocketAddr>,
    /// Act only while holding the Lease. Two active replicas are safe, but get in each other's way
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub leader_elect: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the cluster; set KUBECONFIG, or run in a pod")]
    Config(#[source] Box<kube::config::InferConfigError>),
    #[error("cannot make a client for the API server")]
    Client(#[source] Box<kube::Error>),
    #[error("cannot serve health checks on {0}; choose another --health-address")]
    Health(SocketAddr, #[source] std::io::Error),
    #[error("cannot get random bytes from the kernel")]
    Randomness,
    #[error("a task ended unexpectedly")]
    Task(#[source] tokio::task::JoinError),
}

/// Runs until `shutdown`. Losing the API server or the Lease only pauses it.
pub async fn run(options: Options, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    let clients = Clients::infer().await?;
    let addresses = options.health_address.as_ref().map_or(&EVERY_ADDRESS[..], std::slice::from_ref);
    let address = addresses[0];
    let listener = TcpListener::bind(addresses).await.map_err(|error| Error::Health(address, error))?;
    info!(version = env!("CARGO_PKG_VERSION"), health = %listener.local_addr().unwrap_or(address), "starting");
    let mut world = World::new(&KINDS);
    SystemRandom::new().fill(&mut world.seed).map_err(|_| Error::Randomness)?;
    let cache = Arc::new(Cache::new(world));
    let (lead, leading) = tokio::sync::watch::channel(!options.leader_elect);
    let exporter = Arc::new(Exporter::new(cache.clone(), leading.clone()));
    let mut elector = Elector::new(clients.requests.clone(), &options);

    let work = async {
        let (image, account) = introduce(&clients, &options).await;
        {
            let mut world = cache.world();
            (world.image, world.pull_secrets) = (image.name.into(), image.pull_secrets.into());
            world.account = format!("{}:{account}", options.namespace).into();
        }
        tokio::select! {
            () = elector.campaign(&lead, &clients.reconnect), if options.leader_elect => Ok(()),
            failed = supervisor::supervise(&clients, &cache, leading) => Err(Error::Task(failed)),
        }
    };
    let result = tokio::select! {
        () = shutdown => Ok(()),
        result = work => result,
        () = exporter.follow() => Ok(()),
        served = health::serve(listener, cache.clone(), exporter.clone()) => served.map_err(|error| Error::Health(address, error)),
    };
    // Every plan has been dropped by now. Any write is a safe place to stop, so there is nothing to finish.
    elector.resign().await;
    info!("stopped");
    result
}

/// The operator's image and service account.
async fn introduce(clients: &Clients, options: &Options) -> (OperatorImage, String) {
    if let Some(image) = &options.image {
        return (OperatorImage::named(image), OPERATOR.into());
    }
    let pods = Api::<Pod>::namespaced(clients.requests.clone(), &options.namespace);
    let name = options.pod.as_deref().unwrap_or_default();
    loop {
        match client::within(client::DEADLINE, pods.get(name)).await {
            Ok(pod) => {
                let spec = pod.spec.unwrap_or_default();
                return (OperatorImage::of(&spec), spec.service_account_name.unwrap_or(OPERATOR.into()));
            }
            Err(error) => warn!("cannot read the operator's own pod {name}: {}", text::causes(&error)),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
