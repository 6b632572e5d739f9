//! A sidecar that turns a health check which needs a client certificate into one that a probe can make.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::{StatusCode, Uri};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tracing::info;

use super::linux::probes;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Where to serve /readyz, in plain HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9980")]
    pub listen: SocketAddr,
    /// The health check, such as `https://127.0.0.1:2379/health`; a status from 200 to 399 passes
    #[arg(long, value_name = "URL", value_parser = https_url)]
    pub target: Uri,
    /// The authorities that may have signed the target's certificate (PEM)
    #[arg(long, value_name = "FILE")]
    pub cacert: PathBuf,
    /// The client certificate (PEM)
    #[arg(long, value_name = "FILE")]
    pub cert: PathBuf,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE")]
    pub key: PathBuf,
    /// How long to wait for the target
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    pub timeout: u64,
}

fn https_url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    url.ok_or("must be a URL that starts with https://".into())
}

/// Serves until the process is stopped.
pub async fn serve(options: Options) -> std::io::Result<()> {
    let listener = TcpListener::bind(options.listen).await?;
    info!(address = %listener.local_addr()?, "serving /readyz");
    axum::serve(listener, Router::new().route("/readyz", get(answer)).with_state(Arc::new(options))).await
}

async fn answer(State(options): State<Arc<Options>>) -> (StatusCode, String) {
    match tokio::time::timeout(Duration::from_secs(options.timeout), check(&options)).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n".into()),
        Ok(Err(problem)) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, format!("no answer in {} s\n", options.timeout)),
    }
}

/// The files are read for every check, so a rotated certificate is used at once.
async fn check(options: &Options) -> Result<(), String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&options.cacert)?);
    let key = PrivateKeyDer::from_pem_slice(&pem(&options.key)?).map_err(|error| unreadable(&options.key, &error))?;
    let tls = probes::tls()?.with_root_certificates(roots).with_client_auth_cert(certificates(&options.cert)?, key);
    probes::http(probes::Get {
        host: options.target.host().unwrap_or_default().trim_matches(['[', ']']),
        port: options.target.port_u16().unwrap_or(443),
        path: options.target.path_and_query().map_or("/", |path| path.as_str()),
        headers: &[],
        tls: Some(tls.map_err(|error| format!("cannot use {} with its key: {error}", options.cert.display()))?),
    })
    .await
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unreadable(path, &"it holds no PEM certificate")),
        found => found.map_err(|error| unreadable(path, &error)),
    }
}

fn pem(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unreadable(path: &Path, problem: &dyn std::fmt::Display) -> String {
    format!("cannot read {}: {problem}", path.display())
}
