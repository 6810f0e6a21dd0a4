//! `/v1/arrays` and `/v1/metadata`: stored arrays.

use arrayd_store::{MAX_PAGE, Metadata};
use arrayd_tensor::{Result, bail, error};
use axum::http::header::ETAG;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::body::Content;
use super::call::{Call, Named, header};
use super::documents::{self, json};
use super::multipart::boundary;
use super::openapi::{parameters, schemas};
use super::problem::Answer;
use super::query::Query;
use super::results;
use crate::arrays::{Destination, Selection};

/// Stores an array.
#[utoipa::path(
    put, path = "/v1/arrays/{name}", tag = "Arrays", operation_id = "put_array",
    params(
        parameters::ArrayName,
        ("ttl" = Option<f64>, Query, exclusive_minimum = 0, description = "Drops it after this many seconds without use."),
        ("if_version" = Option<u64>, Query, description = "Stores only over this version, or with 0 only if the name is new."),
        ("If-None-Match" = Option<String>, Header, nullable = false, description = "`*` stores only if the name is new."),
        parameters::IfMatch,
        parameters::RawBody,
    ),
    request_body(
        description = "The tensor. Arrow and npy are known by their first bytes.",
        content(
            (schemas::Tensor = "application/json"),
            (schemas::Binary = "application/vnd.apache.arrow.stream"),
            (schemas::Binary = "application/x-npy"),
            (schemas::Binary = "application/octet-stream"),
        ),
    ),
    responses((
        status = OK, description = "The array's metadata.", body = documents::Metadata,
        headers(("ETag" = String, description = "Its version, in quotes.")),
    )),
)]
pub async fn put(Named(name, mut call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let ttl = query.seconds("ttl")?;
    let if_version = expected_version(&mut query, "if_version", &call.headers)?;
    let if_version = only_if_new(&call.headers)?.or(if_version);
    query.finish()?;

    let (engine, length) = (&call.engine, call.body.length());
    let destination = Destination { name, ttl, if_version };
    // Asked before the first read too, so that a client awaiting `100 Continue` sends nothing.
    destination.admit(engine, 0)?;
    let body = Content::open(&mut call.body, &call.headers, length, engine.memory()).await?;
    if !body.is_binary() && boundary(&call.headers)?.is_some() {
        return Err(
            error!(InvalidArgument, "the body must be the tensor itself, not a form: use curl -T").into()
        );
    }
    destination.admit(engine, body.least_bytes()?)?;
    let tensor = body.tensor().await?;
    Ok(described(&destination.put(engine, tensor, call.received, None).await?))
}

/// Fetches an array, or a slice of it.
#[utoipa::path(
    get, path = "/v1/arrays/{name}", tag = "Arrays", operation_id = "get_array",
    params(
        parameters::ArrayName,
        ("slice" = Option<String>, Query, description = "Only this part, as between Python's brackets: `0:10,::2`."),
        ("version" = Option<u64>, Query, description = "The version that it must have."),
        parameters::Style,
        parameters::IfMatch,
    ),
    responses(schemas::Computed),
)]
pub async fn get(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let style = results::style(&mut query, &call.headers)?;
    let slice = query.text("slice").unwrap_or_default();
    let version = expected_version(&mut query, "version", &call.headers)?;
    query.finish()?;

    let selection = Selection { name: &name, slice: &slice, version };
    let (reply, version) = selection.get(&call.engine, results::terms(style, &call), None).await?;
    Ok(tagged(version, results::respond(reply, style, call).await?))
}

/// Drops an array.
#[utoipa::path(
    delete, path = "/v1/arrays/{name}", tag = "Arrays", operation_id = "delete_array",
    params(
        parameters::ArrayName,
        ("if_version" = Option<u64>, Query, description = "The version that it must have."),
        parameters::IfMatch,
    ),
    responses((status = NO_CONTENT, description = "It is gone.")),
)]
pub async fn delete(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let if_version = expected_version(&mut query, "if_version", &call.headers)?;
    query.finish()?;
    call.engine.store().delete(&name, if_version).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Describes an array.
#[utoipa::path(
    get, path = "/v1/metadata/{name}", tag = "Arrays", operation_id = "describe_array",
    params(parameters::ArrayName),
    responses((
        status = OK, description = "The array's metadata.", body = documents::Metadata,
        headers(("ETag" = String, description = "Its version, in quotes.")),
    )),
)]
pub async fn describe(Named(name, call): Named) -> Answer {
    Query::of(&call.uri)?.finish()?;
    Ok(described(&call.engine.store().describe(&name, &call.engine.deadline(call.received, None)).await?))
}

/// Lists arrays, in order of name.
#[utoipa::path(
    get, path = "/v1/arrays", tag = "Arrays", operation_id = "list_arrays",
    params(
        ("prefix" = Option<String>, Query, description = "Only those whose names start with this."),
        ("page_size" = Option<u64>, Query, description = "The most to list. The default, and the limit, is 1,000."),
        ("page_token" = Option<String>, Query, description = "The previous page's `next_page_token`."),
    ),
    responses((status = OK, description = "One page.", body = documents::Page)),
)]
pub async fn list(call: Call) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let prefix = query.text("prefix").unwrap_or_default();
    let token = query.text("page_token").unwrap_or_default();
    let size = query.number("page_size", "a count")?.filter(|&size| size > 0).unwrap_or(MAX_PAGE);
    query.finish()?;
    let page =
        call.engine.store().list(&prefix, &token, size, &call.engine.deadline(call.received, None)).await?;
    Ok(json(&documents::Page::from(&page)))
}

/// Starts the ttls of arrays afresh.
#[utoipa::path(
    patch, path = "/v1/arrays", tag = "Arrays", operation_id = "renew_arrays",
    params(("prefix" = Option<String>, Query, description = "Only those whose names start with this.")),
    responses((status = OK, description = "They are renewed.", body = documents::Renewed)),
)]
pub async fn renew(call: Call) -> Answer {
    Ok(json(&documents::Renewed { renewed: call.engine.store().renew(&prefix(&call)?) }))
}

/// Drops every array whose name starts with a prefix.
#[utoipa::path(
    delete, path = "/v1/arrays", tag = "Arrays", operation_id = "delete_arrays",
    params(("prefix" = String, Query, min_length = 1, description = "It must not be empty.")),
    responses((status = OK, description = "They are gone.", body = documents::Deleted)),
)]
pub async fn delete_prefix(call: Call) -> Answer {
    Ok(json(&documents::Deleted { deleted: call.engine.store().delete_prefix(&prefix(&call)?).await? }))
}

fn prefix(call: &Call) -> Result<String> {
    let mut query = Query::of(&call.uri)?;
    let prefix = query.text("prefix").unwrap_or_default();
    query.finish().map(|()| prefix)
}

/// The version in `If-Match`, quoted or not, or in the query parameter `name`.
fn expected_version(query: &mut Query, name: &'static str, headers: &HeaderMap) -> Result<Option<u64>> {
    let in_query = query.number(name, "a version")?;
    let Some(tag) = header(headers, "If-Match")? else { return Ok(in_query) };
    let Ok(version) = tag.trim_matches('"').parse() else {
        bail!(InvalidArgument, "If-Match must be one version, as in an ETag, not {tag:?}")
    };
    if in_query.is_some_and(|other| other != version) {
        bail!(InvalidArgument, "If-Match and {name} give different versions");
    }
    Ok(Some(version))
}

/// `If-None-Match: *` is HTTP's own way to ask for version 0.
fn only_if_new(headers: &HeaderMap) -> Result<Option<u64>> {
    match header(headers, "If-None-Match")? {
        None => Ok(None),
        Some("*") => Ok(Some(0)),
        Some(tag) => bail!(InvalidArgument, "If-None-Match can only be *, not {tag:?}"),
    }
}

fn described(metadata: &Metadata) -> Response {
    tagged(metadata.version, json(&documents::Metadata::from(metadata)))
}

fn tagged(version: u64, response: Response) -> Response {
    ([(ETAG, format!("\"{version}\""))], response).into_response()
}
