//! The daemon's `/metrics`, `/health` and `/live`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;

/// The histograms' bounds, in seconds: from well under the stall budget to the longest wait.
const BUCKETS: &[f64] = &[0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Starts recording metrics. It comes before the engine is made, which describes them.
pub fn record() -> Result<PrometheusHandle> {
    Ok(PrometheusBuilder::new().set_buckets(BUCKETS)?.install_recorder()?)
}

/// Serves in the background, and returns the address that was bound.
pub async fn serve(
    address: SocketAddr,
    recorded: PrometheusHandle,
    healthy: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let bound = listener.local_addr()?;

    // Without this, samples pile up for as long as nobody scrapes.
    let upkept = recorded.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkept.run_upkeep();
        }
    });

    // Rendering a thousand families takes longer than the engine's watcher may be kept waiting.
    let metrics = async move || match spawn_blocking(move || recorded.render()).await {
        Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    let health = move || async move {
        match healthy() {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "no recent pass has reached the database\n"),
        }
    };
    let routes = Router::new().route("/metrics", get(metrics)).route("/health", get(health));
    // Served by the thread that runs the engine, so an answer shows that it is not stuck.
    let routes = routes.route("/live", get(async || "ok\n"));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(bound)
}
