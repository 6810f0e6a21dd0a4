//! `DoPut` and the actions: changing stored arrays.
//!
//! The reply to a change is not charged to the budget. By then the change is committed, and an error for
//! lack of memory would tell the client that it was not.

use arrayd_memory::Memory;
use arrayd_proto::flight::{self, Action, ActionType, PutResult};
use arrayd_request::did_you_mean;
use arrayd_tensor::{Result, bail};
use axum::response::Response;

use super::call::Call;
use super::descriptor::{self, Subject};
use super::{data, info, response};
use crate::arrays::Destination;

const DELETE: &str = "delete";

/// `DoPut`
pub async fn put(Call { engine, received, timeout, mut messages, .. }: Call) -> Result<Response> {
    let Subject::Path(name) = data::subject(&mut messages).await? else {
        bail!(InvalidArgument, "DoPut takes a path, not a command")
    };
    let destination = Destination { name, ttl: None, if_version: None, dims: None, attrs: None };
    destination.admit(&engine, 0)?;
    let Some(tensor) = data::receive(&mut messages, engine.memory()).await? else {
        bail!(InvalidArgument, "the upload ended before its schema")
    };
    let stored = destination.put(&engine, tensor, received, timeout).await?;
    response::single(&PutResult { app_metadata: info::metadata(&stored) }, &Memory::unlimited())
}

/// `DoAction`
pub async fn act(mut call: Call) -> Result<Response> {
    let Action { r#type: action, body } = call.messages.only().await?;
    if action != DELETE {
        let action = descriptor::name(action.as_bytes())?;
        bail!(InvalidArgument, "unknown action {action:?}{}", did_you_mean(action, [DELETE]));
    }
    call.engine.store().delete(descriptor::name(&body)?, None).await?;
    response::single(&flight::Result { body: r#"{"deleted":1}"#.into() }, &Memory::unlimited())
}

/// `ListActions`
pub fn actions(call: &Call) -> Result<Response> {
    let description = "Drops the stored array that the body names.".into();
    response::single(&ActionType { r#type: DELETE.into(), description }, call.engine.memory())
}
