//! `/v1/arrays` and `/v1/metadata`: stored arrays.

use std::time::Instant;

use arrayd_engine::{Engine, Terms};
use arrayd_source::{Decoding, Dimension, Join, Opening};
use arrayd_store::{Described, MAX_PAGE, Metadata};
use arrayd_tensor::{Code, Error, Result, error};
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::body::Content;
use super::call::{Call, Named};
use super::conditions::{Conditions, Unmet};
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
        ("dims" = Option<String>, Query, description = "The names of its axes, joined by commas."),
        ("attrs" = Option<String>, Query, description = "Its attributes, as a JSON object."),
        parameters::Conditions,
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
    let (ttl, attrs) = (query.seconds("ttl")?, query.text("attrs"));
    let dims: Option<Vec<_>> =
        query.text("dims").map(|dims| dims.split_terminator(',').map(String::from).collect());
    let conditions = conditions(&mut query, "if_version", &call.headers)?;
    query.finish()?;

    let (engine, length) = (&call.engine, call.body.length());
    let destination = |if_version| Destination {
        name: name.clone(),
        ttl,
        if_version,
        dims: dims.clone(),
        attrs: attrs.clone(),
    };
    // Checked before the body is read too, so that a client awaiting `100 Continue` sends nothing.
    destination(conditions.version).admit(engine, 0)?;
    if let Err(refusal) = version_to_change(engine, call.received, &name, &conditions).await? {
        return Ok(refusal);
    }
    let body = Content::open(&mut call.body, &call.headers, length, engine.memory()).await?;
    if !body.is_binary() && boundary(&call.headers)?.is_some() {
        return Err(
            error!(InvalidArgument, "the body must be the tensor itself, not a form: use curl -T").into()
        );
    }
    destination(conditions.version).admit(engine, body.least_bytes()?)?;
    let tensor = body.tensor().await?;
    let received = call.received;
    change(engine, received, &name, &conditions, |if_version| {
        let (destination, tensor) = (destination(if_version), tensor.clone());
        async move { Ok(described(&destination.put(engine, tensor, received, None).await?)) }
    })
    .await
}

/// Fetches an array, or a slice of it.
#[utoipa::path(
    get, path = "/v1/arrays/{name}", tag = "Arrays", operation_id = "get_array",
    params(
        parameters::ArrayName,
        ("slice" = Option<String>, Query, description = "Only this part, as between Python's brackets: `0:10,::2`."),
        ("version" = Option<u64>, Query, description = "The version that it must have."),
        parameters::Style,
        parameters::Conditions,
    ),
    responses(schemas::Computed, (status = NOT_MODIFIED, description = "It has a version that `If-None-Match` gives.")),
)]
pub async fn get(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let style = results::style(&mut query, &call.headers)?;
    let slice = query.text("slice").unwrap_or_default();
    let conditions = conditions(&mut query, "version", &call.headers)?;
    query.finish()?;

    let selection = Selection { name: &name, slice: &slice, version: conditions.version };
    if conditions.need_checking() {
        // This finds the version, and any fault in the request, without computing an element.
        let terms = Terms { max_elements: Some(0), ..results::terms(style, &call) };
        let (_, version) = selection.get(&call.engine, terms, None).await?;
        if let Some(response) = instead_of_reading(&name, version, &conditions) {
            return Ok(([(VARY, "accept")], response).into_response());
        }
    }
    let (reply, version) = selection.get(&call.engine, results::terms(style, &call), None).await?;
    match instead_of_reading(&name, version, &conditions) {
        Some(response) => Ok(([(VARY, "accept")], response).into_response()),
        None => Ok(tagged(version, results::respond(reply, style, call).await?)),
    }
}

/// Drops an array.
#[utoipa::path(
    delete, path = "/v1/arrays/{name}", tag = "Arrays", operation_id = "delete_array",
    params(
        parameters::ArrayName,
        ("if_version" = Option<u64>, Query, description = "The version that it must have."),
        parameters::Conditions,
    ),
    responses((status = NO_CONTENT, description = "It is gone.")),
)]
pub async fn delete(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let conditions = conditions(&mut query, "if_version", &call.headers)?;
    query.finish()?;
    let (store, name) = (&call.engine.store(), &name);
    // RFC 9110 ignores conditions if the request would fail without them, so look for such a failure first: a
    // mounted array cannot be deleted, and a missing one is not found.
    if store.is_mounted(name) {
        store.delete(name, None).await?;
    } else if conditions.need_checking() {
        store.describe(name, &call.engine.deadline(call.received, None)).await?;
    }
    change(&call.engine, call.received, name, &conditions, |if_version| async move {
        store.delete(name, if_version).await.map(|()| StatusCode::NO_CONTENT.into_response())
    })
    .await
}

/// Describes an array, or a group with its members.
#[utoipa::path(
    get, path = "/v1/metadata/{name}", tag = "Arrays", operation_id = "describe_array",
    params(parameters::ArrayName, parameters::Opening, parameters::Conditions),
    responses(
        (
            status = OK, description = "Its metadata.", body = documents::Described,
            headers(("ETag" = Option<String>, description = "An array's version, in quotes.")),
        ),
        (status = NOT_MODIFIED, description = "It has a version that `If-None-Match` gives."),
    ),
)]
pub async fn describe(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let join = Join::of(query.text("concat").map(Dimension::from), query.switch("stack")?)?;
    let decoding = Decoding::of(query.switch_or("decode", true)?, query.switch_or("decode_times", true)?);
    query.finish()?;
    let conditions = Conditions::of(&call.headers, "version", None)?;
    let cancel = call.engine.deadline(call.received, None);
    let array = match call.engine.store().inspect(&name, Opening { join, decoding }, &cancel).await? {
        Described::Array(array) => array,
        Described::Group(_) if call.headers.contains_key(IF_MATCH) => {
            return Err(error!(
                InvalidArgument,
                "a group has no version, so its description takes no If-Match"
            )
            .into());
        }
        Described::Group(group) => return Ok(json(&documents::Described::Group((&group).into()))),
    };
    if let Some(expected) = conditions.version.filter(|&expected| expected != array.version) {
        let found = array.version;
        return Err(error!(
            Conflict,
            "expected version {expected}, but found version {found} of array {name:?}"
        )
        .into());
    }
    Ok(instead_of_reading(&name, array.version, &conditions).unwrap_or_else(|| described(&array)))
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
    if call.headers.contains_key(IF_MATCH) || call.headers.contains_key(IF_NONE_MATCH) {
        let refusal = error!(InvalidArgument, "a prefix has no version, so its deletion takes no condition");
        return Err(refusal.into());
    }
    Ok(json(&documents::Deleted { deleted: call.engine.store().delete_prefix(&prefix(&call)?).await? }))
}

fn prefix(call: &Call) -> Result<String> {
    let mut query = Query::of(&call.uri)?;
    let prefix = query.text("prefix").unwrap_or_default();
    query.finish().map(|()| prefix)
}

/// The conditions in the headers, and in the query parameter `name`.
fn conditions(query: &mut Query, name: &'static str, headers: &HeaderMap) -> Result<Conditions> {
    Conditions::of(headers, name, query.number(name, "a version")?)
}

/// The reply to a read of `version`, if a condition rules that read out.
fn instead_of_reading(name: &str, version: u64, conditions: &Conditions) -> Option<Response> {
    Some(match conditions.unmet(Some(version))? {
        Unmet::NoneMatch => tagged(version, StatusCode::NOT_MODIFIED.into_response()),
        unmet => unmet.refusal(name, Some(version)),
    })
}

/// The `if_version` under which a change meets `conditions` as the array is now, or else the refusal.
async fn version_to_change(
    engine: &Engine,
    received: Instant,
    name: &str,
    conditions: &Conditions,
) -> Result<Result<Option<u64>, Response>> {
    if !conditions.need_checking() {
        return Ok(Ok(conditions.version));
    }
    let current = match engine.store().describe(name, &engine.deadline(received, None)).await {
        Ok(array) => Some(array.version),
        Err(error) if error.code() == Code::NotFound => None,
        Err(error) => return Err(error),
    };
    Ok(match conditions.unmet(current) {
        Some(unmet) => Err(unmet.refusal(name, current)),
        None => Ok(Some(conditions.version.or(current).unwrap_or(0))),
    })
}

/// Makes a change under `conditions`. If another writer comes between the check and the commit, they are
/// checked again.
async fn change<F: Future<Output = Result<Response>>>(
    engine: &Engine,
    received: Instant,
    name: &str,
    conditions: &Conditions,
    attempt: impl Fn(Option<u64>) -> F,
) -> Answer {
    let mut last: Option<(Option<u64>, Error)> = None;
    loop {
        let if_version = match version_to_change(engine, received, name, conditions).await? {
            Ok(if_version) => if_version,
            Err(refusal) => return Ok(refusal),
        };
        // A stored array conflicts only if its version has changed, so another try may succeed unless the
        // client chose the version. A mounted array conflicts for lasting reasons too.
        let is_final = |tried: &Option<u64>| *tried == conditions.version || engine.store().is_mounted(name);
        if let Some((_, conflict)) = last.filter(|(tried, _)| is_final(tried)) {
            return Err(conflict.into());
        }
        match attempt(if_version).await {
            Err(error) if error.code() == Code::Conflict => last = Some((if_version, error)),
            changed => return Ok(changed?),
        }
        engine.deadline(received, None).check()?;
    }
}

fn described(metadata: &Metadata) -> Response {
    tagged(metadata.version, json(&documents::Described::Array(metadata.into())))
}

fn tagged(version: u64, response: Response) -> Response {
    ([(ETAG, format!("\"{version}\""))], response).into_response()
}
