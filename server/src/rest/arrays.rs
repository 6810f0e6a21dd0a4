//! `/v1/arrays` and `/v1/metadata`: fetching, describing and listing arrays.

use std::time::{Duration, Instant};

use arrayd_engine::Terms;
use arrayd_source::{Decoding, Dimension, Join, Opening};
use arrayd_store::{Described, MAX_PAGE, Metadata};
use arrayd_tensor::{Result, error};
use axum::Extension;
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::call::{Call, Named};
use super::conditions::{Conditions, Unmet};
use super::documents::{self, json};
use super::openapi::{parameters, schemas};
use super::problem::Answer;
use super::query::Query;
use super::results;
use crate::arrays::Selection;
use crate::waiters::Waiting;

/// How long a request waits for a change unless it says. Proxies commonly end a silent request after a minute.
const WAIT: Duration = Duration::from_secs(30);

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

/// Describes an array, or a group with its members. It can first wait for the array to change.
#[utoipa::path(
    get, path = "/v1/metadata/{name}", tag = "Arrays", operation_id = "describe_array",
    params(parameters::ArrayName, parameters::Opening, parameters::Wait, parameters::Conditions),
    responses(
        (
            status = OK, description = "Its metadata.", body = documents::Described,
            headers(("ETag" = Option<String>, description = "An array's version, in quotes.")),
        ),
        (status = NOT_MODIFIED, description = "It has a version that `If-None-Match` gives."),
    ),
)]
pub async fn describe(Extension(waiting): Extension<Waiting>, Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let join = Join::of(query.text("concat").map(Dimension::from), query.switch("stack")?)?;
    let decoding = Decoding::of(query.switch_or("decode", true)?, query.switch_or("decode_times", true)?);
    let (after_version, timeout) = (query.number("after_version", "a version")?, query.seconds("timeout")?);
    query.finish()?;
    let conditions = Conditions::of(&call.headers, "version", None)?;
    let (engine, opening) = (&call.engine, Opening { join, decoding });
    let found = match after_version {
        None => engine.store().inspect(&name, opening, &engine.deadline(call.received, timeout)).await?,
        Some(_) if opening.join.is_some() => {
            let refusal =
                error!(InvalidArgument, "after_version waits for one array, so it takes no concat or stack");
            return Err(refusal.into());
        }
        Some(version) => {
            let until = engine.deadline(call.received, timeout.or(Some(WAIT)));
            let array = waiting.begin(engine)?.changed(&name, version, &until).await?;
            if opening == Opening::default() {
                Described::Array(array)
            } else {
                engine.store().inspect(&name, opening, &engine.deadline(Instant::now(), None)).await?
            }
        }
    };
    let array = match found {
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
    Ok(json(&documents::Renewed { renewed: call.engine.store().renew(&prefix(&call)?)? }))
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
    let cancel = call.engine.deadline(call.received, None);
    let deleted = call.engine.store().delete_prefix(&prefix(&call)?, cancel).await?;
    Ok(json(&documents::Deleted { deleted }))
}

fn prefix(call: &Call) -> Result<String> {
    let mut query = Query::of(&call.uri)?;
    let prefix = query.text("prefix").unwrap_or_default();
    query.finish().map(|()| prefix)
}

/// The conditions in the headers, and in the query parameter `name`.
pub(super) fn conditions(query: &mut Query, name: &'static str, headers: &HeaderMap) -> Result<Conditions> {
    Conditions::of(headers, name, query.number(name, "a version")?)
}

/// The reply to a read of `version`, if a condition rules that read out.
fn instead_of_reading(name: &str, version: u64, conditions: &Conditions) -> Option<Response> {
    Some(match conditions.unmet(Some(version))? {
        Unmet::NoneMatch => tagged(version, StatusCode::NOT_MODIFIED.into_response()),
        unmet => unmet.refusal(name, Some(version)),
    })
}

/// The reply with an array's metadata.
pub(super) fn described(metadata: &Metadata) -> Response {
    tagged(metadata.version, json(&documents::Described::Array(metadata.into())))
}

fn tagged(version: u64, response: Response) -> Response {
    ([(ETAG, format!("\"{version}\""))], response).into_response()
}
