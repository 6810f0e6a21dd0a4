//! How the server is: its probes, its metrics, its usage and its version.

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
use crate::usage::{TokenUsage, Viewer};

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

/// The usage that a caller may see.
#[derive(Serialize, ToSchema)]
struct Usage {
    /// The caller's token first, and then any others in the order of the token file.
    tokens: Vec<TokenUsage>,
}

/// Says what the caller's token has stored and asked for.
///
/// A write token without prefixes gets the usage of every token.
#[utoipa::path(
    get, path = "/v1/usage", tag = "Server",
    responses((status = OK, description = "The usage.", body = Usage)),
)]
pub async fn usage(Extension(viewer): Extension<Viewer>, call: Call) -> Answer {
    Query::of(&call.uri)?.finish()?;
    Ok(json(&Usage { tokens: viewer.usage(&call.engine) }))
}

/// Gives the metrics, for Prometheus.
#[utoipa::path(
    get, path = "/metrics", tag = "Server",
    responses((status = OK, description = "The metrics.", body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(
    Extension(metrics): Extension<Arc<Metrics>>,
    Extension(viewer): Extension<Viewer>,
) -> impl IntoResponse {
    ([(CONTENT_TYPE, MEDIA_TYPE)], metrics.render(&viewer))
}
