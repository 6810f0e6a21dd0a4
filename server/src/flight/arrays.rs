//! `DoPut` and the actions: changing stored arrays.
//!
//! The reply to a change is not charged to the budget. By then the change is committed, and an error for
//! lack of memory would tell the client that it was not.

use arrayd_formats::Decoder;
use arrayd_memory::Memory;
use arrayd_proto::flight::{self, Action, ActionType, PutResult};
use arrayd_proto::read_seconds;
use arrayd_request::did_you_mean;
use arrayd_tensor::{ByteCount, Result, bail, error};
use axum::response::Response;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::call::Call;
use super::descriptor::{self, Subject};
use super::{data, info, response};
use crate::arrays::{Change, Destination};
use crate::upload::Storing;

const DELETE: &str = "delete";

/// The longest command of a `DoPut`: twice the labels that a stored array can have.
const MAX_COMMAND: usize = 2 << 20;

/// The command of a `DoPut`, which has the options that a path cannot carry.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PutCommand<'a> {
    name: String,
    #[serde(default)]
    append: bool,
    slice: Option<String>,
    #[serde(default)]
    overwrite: bool,
    ttl: Option<f64>,
    if_version: Option<u64>,
    dims: Option<Vec<String>>,
    #[serde(borrow)]
    attrs: Option<&'a RawValue>,
}

/// `DoPut`
pub async fn put(Call { engine, received, timeout, cancel, mut messages, .. }: Call) -> Result<Response> {
    let destination = match data::subject(&mut messages).await? {
        Subject::Path(name) => Destination { name, ..Destination::default() },
        Subject::Command(json) => commanded(&json).map_err(|error| error.about("command"))?,
    };
    let (if_version, memory) = (destination.if_version, engine.memory());
    let mut storing = Storing::begin(&engine, destination, Decoder::new(memory, None), cancel)?;
    let Some(declared) = data::receive(&mut messages, &mut storing, memory).await? else {
        bail!(InvalidArgument, "the upload ended before its schema")
    };
    let mut arrived = storing.finish().await?;
    declared.check_complete(arrived.rows())?;
    let stored = arrived.put(if_version, received, timeout).await?;
    response::single(&PutResult { app_metadata: info::metadata(&stored) }, &Memory::unlimited())
}

fn commanded(json: &[u8]) -> Result<Destination> {
    if json.len() > MAX_COMMAND {
        bail!(TooLarge, "it is past the limit of {} for DoPut", ByteCount(MAX_COMMAND));
    }
    let PutCommand { name, append, slice, overwrite, ttl, if_version, dims, attrs } =
        serde_json::from_slice(json).map_err(|cause| {
            error!(InvalidArgument, "DoPut takes a path, or JSON with a name and options: {cause}")
        })?;
    Ok(Destination {
        name,
        change: Change::of(append, slice.as_deref(), overwrite)?,
        ttl: ttl.map(|seconds| read_seconds("ttl", seconds)).transpose()?,
        if_version,
        dims,
        attrs: attrs.map(|attrs| attrs.get().to_owned()),
        group_attrs: None,
    })
}

/// `DoAction`
pub async fn act(mut call: Call) -> Result<Response> {
    let Action { r#type: action, body } = call.messages.only().await?;
    if action != DELETE {
        let action = descriptor::name(action.as_bytes())?;
        bail!(InvalidArgument, "unknown action {action:?}{}", did_you_mean(action, [DELETE]));
    }
    call.engine.store().delete(descriptor::name(&body)?, None, call.cancel).await?;
    response::single(&flight::Result { body: r#"{"deleted":1}"#.into() }, &Memory::unlimited())
}

/// `ListActions`
pub fn actions(call: &Call) -> Result<Response> {
    let description = "Drops the stored array that the body names.".into();
    response::single(&ActionType { r#type: DELETE.into(), description }, call.engine.memory())
}
