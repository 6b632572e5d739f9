//! Network probes, with the kubelet's rules for passing.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::response::Parts;
use http::{Request, Uri, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use rustls::client::WantsClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, SignatureScheme, WantsVerifier};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tonic::transport::Endpoint;

use super::cri;
use crate::text::causes;

/// A connection that starts with this hop limit is not redirected. Setting it takes no privilege, and no system's
/// default comes down to it on the way.
pub(super) const DIRECT_HOPS: u8 = 201;

/// These three are the kubelet's.
const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];
const MOST_REQUESTS: usize = 10;
const BODY_BYTES: usize = 10 << 10;

/// One HTTP GET.
pub struct Get<'a> {
    pub host: &'a str,
    pub port: u16,
    pub path: &'a str,
    pub headers: &'a [(String, String)],
    pub tls: Option<ClientConfig>,
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(super) async fn tcp(host: &str, port: u16) -> Result<TcpStream, String> {
    let explain = |error: io::Error| format!("{}: {error}", authority(host, port));
    let mut result = Err(io::ErrorKind::NotFound.into());
    for address in lookup_host((host, port)).await.map_err(explain)? {
        result = connect_directly(address).await;
        if result.is_ok() {
            break;
        }
    }
    result.map_err(explain)
}

/// A probe must reach the pod that it is for, and not its stand-in.
async fn connect_directly(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv4() {
        sockopt::set_ip_ttl(&socket, DIRECT_HOPS.into())?;
    } else {
        sockopt::set_ipv6_unicast_hops(&socket, Some(DIRECT_HOPS))?;
    }
    socket.connect(address).await
}

/// Passes on a status from 200 to 399, once redirects within the host have been followed.
pub async fn http(get: Get<'_>) -> Result<(), String> {
    let (mut is_tls, mut port, mut path) = (get.tls.is_some(), get.port, escape(get.path));
    for _ in 0..MOST_REQUESTS {
        let tls = is_tls.then(|| get.tls.clone().map_or_else(unverified_tls, Ok)).transpose()?;
        let answer = fetch(Get { port, path: &path, tls, ..get }).await?;
        let location = answer.headers.get(header::LOCATION).filter(|_| REDIRECTS.contains(&answer.status.as_u16()));
        let Some(location) = location.map(|value| escape(&String::from_utf8_lossy(value.as_bytes()))) else {
            let passes = answer.status.is_success() || answer.status.is_redirection();
            // Only the path that was given is quoted: the others are the container's words.
            return if passes { Ok(()) } else { Err(format!("GET {} answered {}", get.path, answer.status)) };
        };
        let scheme = if is_tls { "https" } else { "http" };
        let here = format!("{scheme}://{}", authority(get.host, port));
        let target = match path.split('?').next().and_then(|file| file.rsplit_once('/')) {
            _ if location.starts_with("//") => format!("{scheme}:{location}"),
            _ if location.starts_with('/') => here + &location,
            _ if location.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?'])) => location,
            folder => format!("{here}{}/{location}", folder.unwrap_or_default().0),
        };
        let target: Uri = target.parse().map_err(|_| format!("GET {} redirects to no valid URL", get.path))?;
        if target.host().map(|host| host.trim_matches(['[', ']'])) != Some(get.host) {
            return Ok(());
        }
        is_tls = target.scheme_str() == Some("https");
        port = target.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        target.path_and_query().map_or("/", |path| path.as_str()).clone_into(&mut path);
    }
    Err(format!("GET {} is redirected for ever", get.path))
}

/// As Go sends a path: with no fragment, and with what cannot stand in a request encoded.
fn escape(path: &str) -> String {
    let escaped = path.bytes().take_while(|byte| *byte != b'#').map(|byte| match byte {
        ..=b' ' | 0x7f.. | b'"' | b'<' | b'>' | b'`' => format!("%{byte:02X}"),
        _ => char::from(byte).into(),
    });
    escaped.collect()
}

async fn fetch(get: Get<'_>) -> Result<Parts, String> {
    let mut request = Request::get(get.path);
    let defaults = [
        (header::HOST, authority(get.host, get.port)),
        (header::USER_AGENT, "kube-probe/staticpod".into()),
        (header::ACCEPT, "*/*".into()),
    ];
    for (name, value) in &defaults {
        match get.headers.iter().find(|(given, _)| given.eq_ignore_ascii_case(name.as_str())) {
            // An empty value takes one of these headers away, except the one that every request needs.
            Some((_, given)) if given.is_empty() && name != header::HOST => {}
            Some((_, given)) if !given.is_empty() => request = request.header(name, given),
            _ => request = request.header(name, value),
        }
    }
    let is_default = |given: &str| defaults.iter().any(|(name, _)| given.eq_ignore_ascii_case(name.as_str()));
    for (name, value) in get.headers.iter().filter(|(name, _)| !is_default(name)) {
        request = request.header(name, value);
    }
    let request = request.body(Empty::new()).map_err(|error| format!("GET: {error}"))?;
    let stream = tcp(get.host, get.port).await?;
    let answer = match get.tls {
        None => exchange(stream, request).await,
        Some(config) => {
            let name = ServerName::try_from(get.host.to_owned()).map_err(|error| error.to_string())?;
            let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
            exchange(stream.map_err(|error| format!("TLS: {error}"))?, request).await
        }
    };
    answer.map_err(|error| format!("GET: {}", causes(&error)))
}

async fn exchange(stream: impl AsyncRead + AsyncWrite + Unpin, request: Request<Empty<Bytes>>) -> hyper::Result<Parts> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // Dropping the answer and the sender ends the connection.
    let answer = async move {
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        let mut read = 0;
        // A body that stalls or is cut short fails the kubelet's probe too. Many servers end TLS without notice.
        while read < BODY_BYTES
            && let Some(frame) = body.frame().await
        {
            match frame {
                Ok(frame) => read += frame.data_ref().map_or(0, Bytes::len),
                Err(error) if head.headers.contains_key(header::CONTENT_LENGTH) => return Err(error),
                Err(_) => break,
            }
        }
        Ok(head)
    };
    futures::join!(answer, connection).0
}

pub(super) async fn grpc(host: &str, port: u16, service: &str) -> Result<(), String> {
    let endpoint =
        Endpoint::from_shared(format!("http://{}", authority(host, port))).map_err(|error| causes(&error))?;
    let channel = endpoint.connect().await.map_err(|error| causes(&error))?;
    let answer = cri::call(channel, "/grpc.health.v1.Health/Check", cri::Text { value: service.into() }).await;
    match answer.map_err(|status| format!("gRPC health check: {}", status.code()))? {
        cri::HealthAnswer { status: cri::SERVING } => Ok(()),
        _ => Err("gRPC health check: not serving".into()),
    }
}

/// Like the kubelet, a probe accepts any certificate: it sends nothing secret, and asks only for a status.
pub(super) fn unverified_tls() -> Result<ClientConfig, String> {
    Ok(any_certificate()?.with_no_client_auth())
}

pub(super) fn any_certificate() -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, String> {
    Ok(tls()?.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate)))
}

pub fn tls() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()));
    builder.with_safe_default_protocol_versions().map_err(|error| format!("TLS: {error}"))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is what kube links, and one is enough")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Debug)]
struct AnyCertificate;

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        // Nothing is verified, so even schemes that ring lacks will do. etcd's own certificates use P-521.
        let mut schemes = provider().signature_verification_algorithms.supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}
