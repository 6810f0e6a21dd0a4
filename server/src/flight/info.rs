//! `ListFlights`, `GetFlightInfo` and `GetSchema`, which describe a result without sending it.

use std::collections::HashSet;

use arrayd_engine::PlannedOutput;
use arrayd_formats::Header;
use arrayd_formats::ipc::Outline;
use arrayd_memory::Memory;
use arrayd_proto::flight::{Criteria, FlightEndpoint, FlightInfo, SchemaResult, Ticket};
use arrayd_store::{MAX_PAGE, Metadata, Page, UnavailableMount};
use arrayd_tensor::{Result, bail};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use serde_json::json;

use super::call::Call;
use super::compute::check_outputs;
use super::descriptor::{self, Subject};
use super::response;
use crate::metadata::{self, to_json};

/// The output of a stored array's ticket, which names its column.
const OUTPUT: &str = "result";

/// `ListFlights`
pub async fn list(Call { engine, cancel, mut messages, .. }: Call) -> Result<Response> {
    let Criteria { expression } = messages.only().await?;
    let (prefix, memory) = (descriptor::name(&expression)?.to_owned(), engine.memory().clone());
    let first = (engine, prefix, cancel.clone(), Some(String::new()), HashSet::new());
    let pages = stream::try_unfold(first, async |(engine, prefix, cancel, after, mut reported)| {
        let Some(after) = after else { return Ok(None) };
        let Page { arrays, next, mut unavailable, .. } =
            engine.store().list(&prefix, &after, MAX_PAGE, &cancel).await?;
        unavailable.retain(|unavailable| reported.insert(unavailable.mount.clone()));
        let memory = engine.memory().clone();
        let infos = arrays.into_iter().map(move |array| stored(array, &memory));
        let infos = infos.chain(unavailable.into_iter().map(|mount| Ok(unlisted(&mount))));
        Ok(Some((stream::iter(infos), (engine, prefix, cancel, next, reported))))
    });
    let frame = move |info: FlightInfo| std::future::ready(response::framed(&info, &memory));
    Ok(response::streamed(pages.try_flatten().and_then(frame), cancel))
}

/// `GetFlightInfo`
pub async fn describe(mut call: Call) -> Result<Response> {
    response::single(&requested_info(&mut call).await?, call.engine.memory())
}

/// `GetSchema`
pub async fn schema(mut call: Call) -> Result<Response> {
    let FlightInfo { schema, .. } = requested_info(&mut call).await?;
    if schema.is_empty() {
        bail!(InvalidArgument, "the output's shape depends on data, so only DoGet can give its schema");
    }
    response::single(&SchemaResult { schema }, call.engine.memory())
}

/// The JSON that REST gives for `array`.
pub fn metadata(array: &Metadata) -> Bytes {
    to_json(&metadata::Metadata::from(array)).into()
}

async fn requested_info(call: &mut Call) -> Result<FlightInfo> {
    match Subject::of(call.messages.only().await?)? {
        Subject::Path(name) => {
            stored(call.engine.store().describe(&name, &call.cancel).await?, call.engine.memory())
        }
        Subject::Command(json) => planned(json, call).await,
    }
}

fn stored(array: Metadata, memory: &Memory) -> Result<FlightInfo> {
    let ticket = json!({ "steps": [{ "id": OUTPUT, "op": "load", "args": [array.name] }], "device": "cpu" });
    let app_metadata = metadata(&array);
    let header = Header { name: OUTPUT.into(), dtype: array.dtype, shape: array.shape };
    let outline = Outline::of(&header, memory)?;
    Ok(FlightInfo { app_metadata, ..info(Subject::Path(array.name), to_json(&ticket).into(), Some(outline)) })
}

/// The entry that stands for the arrays of a mount that could not be listed. It has nothing to fetch.
fn unlisted(mount: &UnavailableMount) -> FlightInfo {
    let app_metadata = to_json(&metadata::UnavailableMount::from(mount)).into();
    FlightInfo {
        app_metadata,
        endpoint: Vec::new(),
        ..info(Subject::Path(mount.mount.clone()), Bytes::new(), None)
    }
}

async fn planned(json: Bytes, call: &mut Call) -> Result<FlightInfo> {
    let request = call.request(&json).map_err(|error| error.about("command"))?;
    let mut plan = call.engine.plan(request, call.received).await?;
    // A plan that stopped early may not know how many outputs there are.
    if plan.stopped_at.is_none() || plan.outputs.len() > 1 {
        check_outputs(plan.outputs.len())?;
    }
    let outline = match plan.outputs.pop() {
        Some(PlannedOutput { name, dtype: Some(dtype), shape: Some(shape) }) => {
            Some(Outline::of(&Header { name, dtype, shape }, call.engine.memory())?)
        }
        _ => None,
    };
    Ok(info(Subject::Command(json.clone()), json, outline))
}

fn info(subject: Subject, ticket: Bytes, outline: Option<Outline>) -> FlightInfo {
    let count = |count: Option<u64>| count.and_then(|count| count.try_into().ok()).unwrap_or(-1);
    FlightInfo {
        flight_descriptor: Some(subject.descriptor()),
        endpoint: vec![FlightEndpoint { ticket: Some(Ticket { ticket }) }],
        total_records: count(outline.as_ref().map(|outline| outline.rows as u64)),
        total_bytes: count(outline.as_ref().map(|outline| outline.len)),
        schema: outline.map(|outline| outline.schema).unwrap_or_default(),
        app_metadata: Bytes::new(),
    }
}
