//! `PUT`, `PATCH` and `DELETE /v1/arrays/{name}`: changing one array, under the request's conditions.

use std::time::Instant;

use arrayd_engine::Engine;
use arrayd_tensor::{Code, Error, Result, error};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::arrays::{conditions, described};
use super::body::{Content, Pieces};
use super::call::{Call, Named};
use super::conditions::Conditions;
use super::documents;
use super::multipart::boundary;
use super::openapi::{parameters, schemas};
use super::problem::Answer;
use super::query::Query;
use crate::arrays::{Change, Destination};
use crate::upload::{Storing, runs_for};

/// Stores an array.
#[utoipa::path(
    put, path = "/v1/arrays/{name}", tag = "Arrays", operation_id = "put_array",
    params(
        parameters::ArrayName,
        ("overwrite" = Option<bool>, Query, description = "Replaces a Zarr array in a mount that allows edits."),
        parameters::Saving,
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
pub async fn put(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    if query.text("append").or(query.text("slice")).is_some() {
        return Err(
            error!(InvalidArgument, "PUT replaces the whole array; append and slice go with PATCH").into()
        );
    }
    let change = Change::of(false, None, query.switch("overwrite")?)?;
    upload(name, change, query, call).await
}

/// Appends rows to an array, or writes a region of it.
#[utoipa::path(
    patch, path = "/v1/arrays/{name}", tag = "Arrays", operation_id = "patch_array",
    params(
        parameters::ArrayName,
        ("append" = Option<bool>, Query, description = "Adds the body's rows along axis 0, and creates the array if need be."),
        ("slice" = Option<String>, Query, description = "In place of `append`: writes this part, as between Python's brackets: `3,:10`."),
        parameters::Saving,
        parameters::Conditions,
        parameters::RawBody,
    ),
    request_body(
        description = "The values, which are cast to the array's dtype by the rule `same_kind`. Numbers in JSON or CSV need only fit it.",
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
pub async fn patch(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    match Change::of(query.switch("append")?, query.text("slice").as_deref(), false)? {
        Change::Replace => {
            Err(error!(InvalidArgument, "PATCH needs append or slice; PUT replaces a whole array").into())
        }
        change => upload(name, change, query, call).await,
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
    // mount may not allow deletion, and a missing array is not found.
    store.admit_deletion(name)?;
    if conditions.need_checking() {
        store.describe(name, &call.engine.deadline(call.received, None)).await?;
    }
    let mut tries = Tries::new(&call.engine, call.received, name, &conditions);
    loop {
        let if_version = match tries.version().await? {
            Ok(if_version) => if_version,
            Err(refusal) => return Ok(refusal),
        };
        let cancel = call.engine.deadline(call.received, None);
        if tries.outcome(if_version, store.delete(name, if_version, cancel).await)?.is_some() {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
    }
}

async fn upload(name: String, change: Change, mut query: Query, mut call: Call) -> Answer {
    let (ttl, attrs) = (query.seconds("ttl")?, query.text("attrs"));
    let dims = query.text("dims").map(|dims| dims.split_terminator(',').map(String::from).collect());
    let conditions = conditions(&mut query, "if_version", &call.headers)?;
    query.finish()?;

    let (engine, length, if_version) = (&call.engine, call.body.length(), conditions.version);
    let destination =
        Destination { name: name.clone(), change, ttl, if_version, dims, attrs, group_attrs: None };
    // Checked before the body is read too, so that a client awaiting `100 Continue` sends nothing.
    destination.admit(engine, 0)?;
    let mut tries = Tries::new(engine, call.received, &name, &conditions);
    if let Err(refusal) = tries.version().await? {
        return Ok(refusal);
    }
    let is_long = runs_for(engine, &destination).is_some_and(|runs| length > Some(runs.above));
    if is_long {
        call.body.stream_through();
    }
    let mut body = Content::open(&mut call.body, &call.headers, length, engine.memory()).await?;
    if !body.is_binary() && boundary(&call.headers)?.is_some() {
        return Err(
            error!(InvalidArgument, "the body must be the tensor itself, not a form: use curl -T").into()
        );
    }
    // A cast may make an append smaller than its upload, as that of `int64` to `int8` does.
    let shrinks = if matches!(destination.change, Change::Append) { 8 } else { 1 };
    destination.admit(engine, body.least_bytes()? / shrinks)?;
    if is_long && !body.may_stream() {
        body.source().hold().await?;
    }
    let mut storing = Storing::begin(engine, destination, body.decoder()?, body.cancel().clone())?;
    while let Some(piece) = body.next().await? {
        storing.push(&piece).await?;
    }
    let mut arrived = storing.finish().await?;
    tries.may_repeat &= arrived.is_held();
    loop {
        let if_version = match tries.version().await? {
            Ok(if_version) => if_version,
            Err(refusal) => return Ok(refusal),
        };
        if let Some(stored) = tries.outcome(if_version, arrived.put(if_version, call.received, None).await)? {
            return Ok(described(&stored));
        }
    }
}

/// The tries at one change. If another writer comes between the check of the conditions and the commit, they are
/// checked again.
struct Tries<'a> {
    engine: &'a Engine,
    received: Instant,
    name: &'a str,
    conditions: &'a Conditions,
    /// Whether another try may succeed. A mounted array conflicts for lasting reasons too.
    may_repeat: bool,
    /// The conflict that ends the tries, unless the conditions now give a refusal of their own.
    conflict: Option<Error>,
}

impl<'a> Tries<'a> {
    fn new(engine: &'a Engine, received: Instant, name: &'a str, conditions: &'a Conditions) -> Self {
        Self {
            engine,
            received,
            name,
            conditions,
            may_repeat: !engine.store().is_mounted(name),
            conflict: None,
        }
    }

    /// The `if_version` under which a change meets the conditions as the array is now, or else the refusal.
    async fn version(&mut self) -> Result<Result<Option<u64>, Response>> {
        let Self { engine, name, conditions, .. } = *self;
        let mut if_version = conditions.version;
        if conditions.need_checking() {
            let current = match engine.store().describe(name, &engine.deadline(self.received, None)).await {
                Ok(array) => Some(array.version),
                Err(error) if error.code() == Code::NotFound => None,
                Err(error) => return Err(error),
            };
            if let Some(unmet) = conditions.unmet(current) {
                return Ok(Err(unmet.refusal(name, current)));
            }
            if_version = Some(if_version.or(current).unwrap_or(0));
        }
        self.conflict.take().map_or(Ok(Ok(if_version)), Err)
    }

    /// The result of a try under `if_version`, or `None` if the conditions are to be checked again.
    fn outcome<T>(&mut self, if_version: Option<u64>, changed: Result<T>) -> Result<Option<T>> {
        match changed {
            Err(error) if error.code() == Code::Conflict => {
                // A stored array conflicts only if its version has changed, which is final if the client chose that.
                let is_final = !self.may_repeat || if_version == self.conditions.version;
                self.conflict = is_final.then_some(error);
                self.engine.deadline(self.received, None).check().map(|()| None)
            }
            changed => changed.map(Some),
        }
    }
}
