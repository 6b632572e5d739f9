//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::StatusCode;
use tokio::net::TcpListener;

use super::exporter::Exporter;
use crate::common::is_synced;
use crate::engine::Cache;

/// `/healthz` does not depend on the API server: restarting the operator during an outage, which may be its own
/// rollout of that server, would cure nothing. A standby is ready too, or a rolling update could never finish.
pub(super) async fn serve(listener: TcpListener, cache: Arc<Cache>, exporter: Arc<Exporter>) -> std::io::Result<()> {
    let ready = async |State(cache): State<Arc<Cache>>| {
        if is_synced(&cache.world()) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "the cache has not synced\n")
        }
    };
    // Taking the cache's lock shows that nothing is stuck holding it.
    let alive = async |State(cache): State<Arc<Cache>>| {
        drop(cache.world());
        "ok\n"
    };
    let metrics = get(async |State(exporter): State<Arc<Exporter>>| exporter.scrape()).with_state(exporter);
    let routes = Router::new().route("/healthz", get(alive)).route("/readyz", get(ready)).route("/metrics", metrics);
    axum::serve(listener, routes.with_state(cache)).await
}
