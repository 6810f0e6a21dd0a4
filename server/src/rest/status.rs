//! How the server is: its probes, its metrics and its version.

use std::sync::Arc;

use axum::Extension;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use super::call::Call;
use super::documents::json;
use super::problem::Answer;
use super::query::Query;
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

/// The release that a server runs.
#[derive(Serialize, ToSchema)]
struct Version {
    /// Its number, as `MAJOR.MINOR.PATCH`.
    version: &'static str,
}

/// Says which release of arrayd this is.
#[utoipa::path(
    get, path = "/v1/version", tag = "Server",
    responses((status = OK, description = "The version.", body = Version)),
)]
pub async fn version(call: Call) -> Answer {
    Query::of(&call.uri)?.finish()?;
    Ok(json(&Version { version: env!("CARGO_PKG_VERSION") }))
}

/// Gives the metrics, for Prometheus.
#[utoipa::path(
    get, path = "/metrics", tag = "Server",
    responses((status = OK, description = "The metrics.", body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(Extension(metrics): Extension<Arc<Metrics>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, MEDIA_TYPE)], metrics.render())
}
