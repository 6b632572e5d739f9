//! The few calls that we make to etcd. As for the runtime, the messages have only the fields in use.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::Uri;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::{cri, probes};
use crate::node::etcd::{Answer, Entry, Fault, Identity, Listed};
use crate::text::causes;

/// Long enough to resend one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// As etcdctl's.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// For a change of leader, and for each piece of a snapshot.
const WORK_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) fn ask(urls: &[&str], identities: &[Identity]) -> Vec<Result<Answer, Fault>> {
    let ask = async |url: &&str| {
        let (channel, status) = open(url, identities).await?;
        let leader = Some(status.leader).filter(|id| *id != 0);
        Ok(Answer {
            id: status.header.unwrap_or_default().member,
            is_current: leader.is_some() && !status.is_learner && is_current(channel).await,
            leader,
            version: status.version,
            database_bytes: status.database_bytes,
            applied: status.applied,
            is_learner: status.is_learner,
        })
    };
    run(async { Ok(join_all(urls.iter().map(ask)).await) }).unwrap_or_else(|fault| vec![Err(fault); urls.len()])
}

/// etcd looks at who is asking only once it is ready to answer, so a refusal proves as much as an answer.
async fn is_current(channel: Channel) -> bool {
    let read = cri::call::<_, ()>(channel, "/etcdserverpb.KV/Range", cri::Text { value: "health".into() });
    matches!(within(CALL_TIMEOUT, read).await, Ok(()) | Err(Fault::Denied))
}

pub(super) fn members(url: &str, identities: &[Identity]) -> Result<Vec<Listed>, Fault> {
    let list: MemberList = run(async {
        let (channel, _) = open(url, identities).await?;
        within(CALL_TIMEOUT, cri::call(channel, "/etcdserverpb.Cluster/MemberList", ())).await
    })?;
    let listed = |Member { id, name, urls, is_learner }| Listed { id, name, urls, is_learner };
    Ok(list.members.into_iter().map(listed).collect())
}

pub(super) fn hand_over(url: &str, identities: &[Identity], successor: u64) -> Result<(), Fault> {
    run(async {
        let (channel, _) = open(url, identities).await?;
        within(WORK_TIMEOUT, cri::call(channel, "/etcdserverpb.Maintenance/MoveLeader", MoveLeader { successor })).await
    })
}

pub(super) fn snapshot(
    url: &str,
    identities: &[Identity],
    sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), Fault> {
    run(async {
        let mut client = Grpc::new(open(url, identities).await?.0);
        client.ready().await.map_err(|error| other(&error))?;
        let method = PathAndQuery::from_static("/etcdserverpb.Maintenance/Snapshot");
        let call = client.server_streaming(Request::new(()), method, ProstCodec::<(), Piece>::default());
        let mut pieces = within(WORK_TIMEOUT, call).await?.into_inner();
        while let Some(piece) = within(WORK_TIMEOUT, pieces.message()).await? {
            sink(&piece.bytes).map_err(|error| other(&error))?;
        }
        Ok(())
    })
}

pub(super) fn entries(
    url: &str,
    identities: &[Identity],
    [from, to]: [&[u8]; 2],
    most: u64,
) -> Result<Vec<Entry>, Fault> {
    run(async {
        // Each entry may have 1.5 MiB.
        let mut client = Grpc::new(open(url, identities).await?.0).max_decoding_message_size(usize::MAX);
        client.ready().await.map_err(|error| other(&error))?;
        let (range, method) = (Range { from: from.into(), to: to.into(), most }, "/etcdserverpb.KV/Range");
        let call = client.unary(Request::new(range), PathAndQuery::from_static(method), ProstCodec::default());
        let found: Entries = within(WORK_TIMEOUT, call).await?.into_inner();
        Ok(found.entries.into_iter().map(|Stored { key, value }| Entry { key, value }).collect())
    })
}

/// Stores the value of `key` under `copy` too, for a time. If `key` has gone, the copy's own value is stored again.
pub(super) fn copy(url: &str, identities: &[Identity], [key, copy]: [&str; 2], life: Duration) -> Result<(), Fault> {
    run(async {
        let (channel, _) = open(url, identities).await?;
        let read = async |key: &str| {
            let range = cri::call(channel.clone(), "/etcdserverpb.KV/Range", cri::Text { value: key.into() });
            within(CALL_TIMEOUT, range).await.map(|mut found: Entries| found.entries.pop())
        };
        let entry = if let Some(entry) = read(key).await? { Some(entry) } else { read(copy).await? };
        let Some(Stored { value, .. }) = entry else { return Ok(()) };
        let grant = cri::call(channel.clone(), "/etcdserverpb.Lease/LeaseGrant", Grant { seconds: life.as_secs() });
        let Granted { lease } = within(CALL_TIMEOUT, grant).await?;
        within(CALL_TIMEOUT, cri::call(channel, "/etcdserverpb.KV/Put", Put { key: copy.into(), value, lease })).await
    })
}

/// On a runtime of its own, whose end closes the connections. etcd waits for open ones when it is told to stop.
fn run<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| other(&error))?;
    let result = runtime.block_on(work);
    // A name may still be being looked up.
    runtime.shutdown_background();
    result
}

fn other(error: &dyn std::error::Error) -> Fault {
    Fault::Other(causes(error))
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Fault> {
    timeout(limit, call).await.map_err(|_| Fault::Stalled)?.map_err(|status| match status.code() {
        Code::PermissionDenied | Code::Unauthenticated => Fault::Denied,
        _ if status.message().contains("user name is empty") => Fault::Denied,
        _ => Fault::Other(std::error::Error::source(&status).map_or_else(|| status.message().into(), causes)),
    })
}

/// Connects, and asks for the member's status. Only that shows whether a certificate is accepted.
async fn open(url: &str, identities: &[Identity]) -> Result<(Channel, MemberStatus), Fault> {
    let url: Uri = url.parse().map_err(|_| Fault::Other("its client URL is not valid".into()))?;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let connect = async || {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((host, url.port_u16().unwrap_or(2379)))).await;
        let stream = stream.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(|error| other(&error))?;
        stream.set_nodelay(true).map(|()| stream).map_err(|error| other(&error))
    };
    if url.scheme_str() != Some("https") {
        return within(CALL_TIMEOUT, greet(&url, connect().await?)).await;
    }
    let name = ServerName::try_from(host.to_owned()).map_err(|error| other(&error))?;
    let mut first = None;
    for identity in identities.iter().map(Some).chain([None]) {
        let Some(config) = tls(identity) else { continue };
        let handshake = TlsConnector::from(Arc::new(config)).connect(name.clone(), connect().await?);
        match within(CALL_TIMEOUT, Box::pin(async { greet(&url, handshake.await?).await })).await {
            Err(fault) if fault != Fault::Stalled => first = first.or(Some(fault)),
            settled => return settled,
        }
    }
    Err(match first {
        Some(Fault::Other(why)) => Fault::Other(format!("it accepts no certificate that its pod mounts ({why})")),
        _ => Fault::Denied,
    })
}

/// `None` for files that are no certificate and key. The member's own certificate is not checked: nothing on the node
/// says who has signed it, and nothing secret is sent.
fn tls(identity: Option<&Identity>) -> Option<ClientConfig> {
    let builder = probes::any_certificate().ok()?;
    let mut config = match identity {
        Some(Identity { certificate, key }) => {
            let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>().ok()?;
            builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key).ok()?).ok()?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Some(config)
}

async fn greet(
    url: &Uri,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<(Channel, MemberStatus), Status> {
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| std::future::ready(stream.take().ok_or(io::Error::other("it hung up"))));
    // etcd heeds the client's certificate only if the request's own scheme is https.
    let endpoint = Endpoint::from_static("http://etcd").origin(url.clone());
    let channel = endpoint.connect_with_connector(once).await.map_err(|error| Status::unavailable(causes(&error)))?;
    let status = cri::call(channel.clone(), "/etcdserverpb.Maintenance/Status", ()).await?;
    Ok((channel, status))
}

#[derive(Message)]
struct MemberStatus {
    #[prost(message, optional, tag = 1)]
    header: Option<Header>,
    #[prost(string, tag = 2)]
    version: String,
    #[prost(uint64, tag = 3)]
    database_bytes: u64,
    #[prost(uint64, tag = 4)]
    leader: u64,
    #[prost(uint64, tag = 7)]
    applied: u64,
    #[prost(bool, tag = 10)]
    is_learner: bool,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member: u64,
}

#[derive(Message)]
struct MemberList {
    #[prost(message, repeated, tag = 2)]
    members: Vec<Member>,
}

#[derive(Message)]
struct Member {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(string, repeated, tag = 4)]
    urls: Vec<String>,
    #[prost(bool, tag = 5)]
    is_learner: bool,
}

#[derive(Message)]
struct MoveLeader {
    #[prost(uint64, tag = 1)]
    successor: u64,
}

#[derive(Message)]
struct Piece {
    #[prost(bytes = "vec", tag = 3)]
    bytes: Vec<u8>,
}

#[derive(Message)]
struct Entries {
    #[prost(message, repeated, tag = 2)]
    entries: Vec<Stored>,
}

#[derive(Message)]
struct Range {
    #[prost(bytes = "vec", tag = 1)]
    from: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    to: Vec<u8>,
    #[prost(uint64, tag = 3)]
    most: u64,
}

#[derive(Message)]
struct Stored {
    #[prost(bytes = "vec", tag = 1)]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = 5)]
    value: Vec<u8>,
}

#[derive(Message)]
struct Grant {
    #[prost(uint64, tag = 1)]
    seconds: u64,
}

#[derive(Message)]
struct Granted {
    #[prost(int64, tag = 2)]
    lease: i64,
}

#[derive(Message)]
struct Put {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes = "vec", tag = 2)]
    value: Vec<u8>,
    #[prost(int64, tag = 3)]
    lease: i64,
}
