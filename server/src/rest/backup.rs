//! `/v1/backup`: a backup of the running server, and its restore.

use arrayd_tensor::error;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::call::Call;
use super::documents::json;
use super::openapi::schemas;
use super::problem::Answer;
use super::query::Query;
use crate::backup::{self, Backup, Existing, Options, Outcome};
use crate::tasks::log_if_bug;

/// Gives a backup.
///
/// It is a tar file of the stored arrays and the published programs that the token may read, as they are at one instant.
#[utoipa::path(
    get, path = "/v1/backup", tag = "Backups", operation_id = "backup",
    params(("prefix" = Option<String>, Query, description = "Only arrays and programs whose names start with this.")),
    responses((status = OK, description = "The backup.", body = schemas::Binary, content_type = "application/x-tar")),
)]
pub async fn get(call: Call) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let prefix = query.text("prefix").unwrap_or_default();
    query.finish()?;
    let backup = Backup::take(call.engine, &prefix).await?;
    let headers = [(CONTENT_TYPE, "application/x-tar"), (CACHE_CONTROL, "no-store")];
    let length = [(CONTENT_LENGTH, backup.contents().bytes)];
    // An error here makes hyper abort the response, so that no client takes it for whole.
    Ok((headers, length, Body::from_stream(backup.into_stream().inspect_err(log_if_bug))).into_response())
}

/// Restores a backup.
///
/// Each array is stored, and each program is published, once its checksum has been verified.
#[utoipa::path(
    put, path = "/v1/backup", tag = "Backups", operation_id = "restore",
    params(
        ("prefix" = Option<String>, Query, description = "Only arrays and programs whose names start with this."),
        (
            "existing" = Option<String>, Query, pattern = "^(refuse|keep|replace)$",
            description = "What to do where the server has something else under a name: `refuse` (the default) keeps it, restores the rest and ends with a conflict; `keep` keeps it; `replace` replaces it.",
        ),
        ("dry_run" = Option<bool>, Query, description = "Verifies the backup and compares it with the server, but changes nothing."),
    ),
    request_body(description = "The backup, a tar file.", content((schemas::Binary = "application/octet-stream"))),
    responses((status = OK, description = "What was done.", body = Outcome)),
)]
pub async fn put(call: Call) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let existing = match query.text("existing").as_deref() {
        None | Some("refuse") => Existing::Refuse,
        Some("keep") => Existing::Keep,
        Some("replace") => Existing::Replace,
        Some(other) => {
            return Err(
                error!(InvalidArgument, "existing must be refuse, keep or replace, not {other:?}").into()
            );
        }
    };
    let options = Options {
        prefix: query.text("prefix").unwrap_or_default(),
        existing,
        dry_run: query.switch("dry_run")?,
    };
    query.finish()?;
    let mut body = call.body;
    body.stream_through();
    body.lift_deadline();
    let pieces = stream::try_unfold(body, async |mut body| Ok(body.next().await?.map(|piece| (piece, body))));
    Ok(json(&backup::restore(&call.engine, pieces.boxed(), options).await?))
}
