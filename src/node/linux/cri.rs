//! The few calls that we make to the container runtime and the kubelet, and gRPC's health check.
//!
//! The messages are declared by hand, with only the fields in use, so that building needs no `protoc`.

use std::collections::HashMap;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

pub(super) const SANDBOX_READY: i32 = 0;
pub(super) const CONTAINER_RUNNING: i32 = 1;
pub(super) const CONTAINER_EXITED: i32 = 2;
pub(super) const SERVING: i32 = 1;

/// Calls `method`, which is `/package.Service/Name`.
pub(super) async fn call<Q, A>(channel: Channel, method: &'static str, question: Q) -> Result<A, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    let mut client = Grpc::new(channel);
    client.ready().await.map_err(|error| Status::unavailable(crate::text::causes(&error)))?;
    let answer = client.unary(Request::new(question), PathAndQuery::from_static(method), ProstCodec::default()).await?;
    Ok(answer.into_inner())
}

/// Any message whose first field is the only one that matters, and is a string.
#[derive(Clone, Message)]
pub(super) struct Text {
    #[prost(string, tag = 1)]
    pub value: String,
}

#[derive(Message)]
pub(super) struct ImageQuestion {
    #[prost(message, optional, tag = 1)]
    pub image: Option<Text>,
}

#[derive(Message)]
pub(super) struct ImageAnswer {
    #[prost(message, optional, tag = 1)]
    pub image: Option<StoredImage>,
}

#[derive(Message)]
pub(super) struct StoredImage {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, repeated, tag = 3)]
    pub repo_digests: Vec<String>,
}

#[derive(Message)]
pub(super) struct ListSandboxes {
    #[prost(message, optional, tag = 1)]
    pub filter: Option<SandboxFilter>,
}

#[derive(Message)]
pub(super) struct SandboxFilter {
    #[prost(map = "string, string", tag = 3)]
    pub labels: HashMap<String, String>,
}

#[derive(Message)]
pub(super) struct Sandboxes {
    #[prost(message, repeated, tag = 1)]
    pub items: Vec<PodSandbox>,
}

#[derive(Message)]
pub(super) struct PodSandbox {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(int32, tag = 3)]
    pub state: i32,
    #[prost(map = "string, string", tag = 5)]
    pub labels: HashMap<String, String>,
    #[prost(map = "string, string", tag = 6)]
    pub annotations: HashMap<String, String>,
}

#[derive(Message)]
pub(super) struct SandboxStatusAnswer {
    #[prost(message, optional, tag = 1)]
    pub status: Option<SandboxStatus>,
}

#[derive(Message)]
pub(super) struct SandboxStatus {
    /// Its address, which is empty on the host network.
    #[prost(message, optional, tag = 5)]
    pub network: Option<Text>,
}

#[derive(Message)]
pub(super) struct ListContainers {
    #[prost(message, optional, tag = 1)]
    pub filter: Option<ContainerFilter>,
}

#[derive(Message)]
pub(super) struct ContainerFilter {
    #[prost(map = "string, string", tag = 4)]
    pub labels: HashMap<String, String>,
}

#[derive(Message)]
pub(super) struct Containers {
    #[prost(message, repeated, tag = 1)]
    pub items: Vec<ListedContainer>,
}

#[derive(Message)]
pub(super) struct ListedContainer {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, tag = 2)]
    pub sandbox: String,
    #[prost(message, optional, tag = 3)]
    pub name: Option<Text>,
    #[prost(string, tag = 5)]
    pub image: String,
    #[prost(int32, tag = 6)]
    pub state: i32,
    #[prost(int64, tag = 7)]
    pub created_at: i64,
}

#[derive(Message)]
pub(super) struct VerboseStatus {
    #[prost(string, tag = 1)]
    pub container: String,
    #[prost(bool, tag = 2)]
    pub verbose: bool,
}

/// Both containerd and CRI-O put JSON under `info`, with the `pid` and the `runtimeSpec`.
#[derive(Message)]
pub(super) struct VerboseAnswer {
    #[prost(map = "string, string", tag = 2)]
    pub details: HashMap<String, String>,
}

#[derive(Message)]
pub(super) struct ContainerStatusAnswer {
    #[prost(message, optional, tag = 1)]
    pub status: Option<ContainerStatus>,
}

#[derive(Message)]
pub(super) struct ContainerStatus {
    #[prost(int32, tag = 3)]
    pub state: i32,
    #[prost(int32, tag = 7)]
    pub exit_code: i32,
    #[prost(string, tag = 11)]
    pub message: String,
    #[prost(string, tag = 15)]
    pub log_path: String,
}

#[derive(Message)]
pub(super) struct Exec {
    #[prost(string, tag = 1)]
    pub container: String,
    #[prost(string, repeated, tag = 2)]
    pub command: Vec<String>,
    #[prost(int64, tag = 3)]
    pub timeout_seconds: i64,
}

#[derive(Message)]
pub(super) struct ExecAnswer {
    #[prost(int32, tag = 3)]
    pub exit_code: i32,
}

/// `ListPodResourcesResponse`.
#[derive(Message)]
pub(super) struct AdmittedPods {
    #[prost(message, repeated, tag = 1)]
    pub items: Vec<AdmittedPod>,
}

#[derive(Message)]
pub(super) struct AdmittedPod {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub namespace: String,
}

#[derive(Message)]
pub(super) struct HealthAnswer {
    #[prost(int32, tag = 1)]
    pub status: i32,
}
