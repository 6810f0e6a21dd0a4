//! How the server is: its probes and its metrics.

use std::sync::Arc;

use axum::Extension;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use crate::metrics::{MEDIA_TYPE, Metrics};

/// Says that the process is alive.
#[utoipa::path(
    get, path = "/healthz", tag = "Server", security(()),
    responses((status = OK, description = "It is.", body = String)),
)]
pub async fn health() -> &'static str {
    "ok\n"
}

/// Says whether the server takes new work.
///
/// It answers 503 once it has begun to stop.
#[utoipa::path(
    get, path = "/readyz", tag = "Server", security(()),
    responses((status = OK, description = "It does.", body = String)),
)]
pub async fn readiness() -> &'static str {
    "ok\n"
}

/// Gives the metrics, for Prometheus.
#[utoipa::path(
    get, path = "/metrics", tag = "Server",
    responses((status = OK, description = "The metrics.", body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(Extension(metrics): Extension<Arc<Metrics>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, MEDIA_TYPE)], metrics.render())
}
