//! The `Arrays` service.

use arrayd_proto::v1::delete_request::Target;
use arrayd_proto::{read_seconds, tensor_decoder, v1};
use arrayd_source::{Decoding, Dimension, Join, Opening};
use arrayd_store::{Described, MAX_PAGE, Metadata, UnavailableMount};
use arrayd_tensor::{Cancel, Result, bail, error};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::call::{Call, next_message};
use super::errors::{finish, status};
use super::messages;
use super::results::{self, Responses};
use crate::arrays::{Change, Destination, Selection};
use crate::upload::Storing;
use crate::waiters::Waiting;

/// Stores and fetches arrays.
pub struct Arrays;

#[tonic::async_trait]
impl v1::arrays_server::Arrays for Arrays {
    type GetStream = Responses;
    type WatchStream = BoxStream<'static, Result<v1::Metadata, Status>>;

    async fn put(
        &self,
        request: Request<Streaming<v1::PutRequest>>,
    ) -> Result<Response<v1::Metadata>, Status> {
        finish(put(request).await)
    }

    async fn get(&self, request: Request<v1::GetRequest>) -> Result<Response<Responses>, Status> {
        get(request).await.map_err(status)
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        finish(watch(request))
    }

    async fn describe(
        &self,
        request: Request<v1::DescribeRequest>,
    ) -> Result<Response<v1::Metadata>, Status> {
        finish(inspect(request).await.and_then(Described::into_array).map(|array| messages::metadata(&array)))
    }

    async fn describe_group(
        &self,
        request: Request<v1::DescribeRequest>,
    ) -> Result<Response<v1::Group>, Status> {
        finish(inspect(request).await.and_then(|described| match described {
            Described::Group(group) => messages::group(group),
            Described::Array(array) => bail!(InvalidArgument, "{:?} is an array, not a group", array.name),
        }))
    }

    async fn list(&self, request: Request<v1::ListRequest>) -> Result<Response<v1::ListResponse>, Status> {
        finish(list(request).await)
    }

    async fn renew(&self, request: Request<v1::RenewRequest>) -> Result<Response<v1::RenewResponse>, Status> {
        finish(renew(request))
    }

    async fn delete(
        &self,
        request: Request<v1::DeleteRequest>,
    ) -> Result<Response<v1::DeleteResponse>, Status> {
        finish(delete(request).await.map(|count| v1::DeleteResponse { deleted: count as u64 }))
    }
}

async fn put(request: Request<Streaming<v1::PutRequest>>) -> Result<v1::Metadata> {
    let (call, mut stream) = Call::of(request)?;
    let engine = &call.engine;
    let Some(first) = next_message(&mut stream).await? else {
        bail!(InvalidArgument, "an upload needs at least one message")
    };
    let v1::PutRequest { name, ttl, if_version, encoding, dtype, shape, data, dims, attrs, .. } = first;
    let destination = Destination {
        name: name.clone(),
        change: Change::of(first.append, first.slice.as_deref(), first.overwrite)?,
        ttl: ttl.map(|seconds| read_seconds("ttl", seconds)).transpose()?,
        if_version,
        dims: (!dims.is_empty()).then_some(dims),
        attrs,
        group_attrs: None,
    };
    let decoder = tensor_decoder(encoding, &dtype, &shape, engine.memory())?;
    let cancel = engine.deadline(call.received, call.timeout);
    let mut storing = Storing::begin(engine, destination, decoder, cancel)?;
    storing.push(&data).await?;
    drop(data);
    while let Some(v1::PutRequest { name: other, data, .. }) = next_message(&mut stream).await? {
        if !other.is_empty() && other != name {
            bail!(InvalidArgument, "an upload stores one array, but it went on to name {other:?}");
        }
        storing.push(&data).await?;
    }
    let stored = storing.finish().await?.put(if_version, call.received, call.timeout).await?;
    Ok(messages::metadata(&stored))
}

/// The server's own timeout does not apply, since a watch does no work while it waits.
fn watch(mut request: Request<v1::WatchRequest>) -> Result<BoxStream<'static, Result<v1::Metadata, Status>>> {
    let waiting = request.extensions_mut().remove::<Waiting>();
    let (call, v1::WatchRequest { name, after_version }) = Call::of(request)?;
    let waiter =
        waiting.ok_or_else(|| error!(Internal, "a watch was given no way to wait"))?.begin(&call.engine)?;
    let cancel = call.timeout.map_or_else(Cancel::default, |timeout| Cancel::after(call.received, timeout));
    let changes =
        stream::try_unfold((waiter, name, after_version, cancel), async |(waiter, name, seen, cancel)| {
            let changed = waiter.changed(&name, seen, &cancel).await;
            let array = cancel.check().and(changed)?;
            Ok(Some((messages::metadata(&array), (waiter, name, array.version, cancel))))
        });
    Ok(changes.map_err(status).boxed())
}

async fn get(request: Request<v1::GetRequest>) -> Result<Response<Responses>> {
    let (
        Call { received, timeout, engine, right, .. },
        v1::GetRequest { name, slice, version, encoding, flat },
    ) = Call::of(request)?;
    let engine = &engine;
    let style = results::style(encoding, flat)?;
    let selection = Selection { name: &name, slice: &slice, version };
    let (reply, version) =
        selection.get(engine, results::terms(style, received, right, engine), timeout).await?;
    results::respond(reply, Some(version), style, received, engine).await
}

async fn inspect(request: Request<v1::DescribeRequest>) -> Result<Described<Metadata>> {
    let (call, v1::DescribeRequest { name, concat, stack, decode, decode_times }) = Call::of(request)?;
    let join = Join::of(concat.map(Dimension::from), stack)?;
    let decoding = Decoding::of(decode.unwrap_or(true), decode_times.unwrap_or(true));
    let cancel = call.engine.deadline(call.received, call.timeout);
    call.engine.store().inspect(&name, Opening { join, decoding }, &cancel).await
}

async fn list(request: Request<v1::ListRequest>) -> Result<v1::ListResponse> {
    let (call, v1::ListRequest { prefix, page_size, page_token }) = Call::of(request)?;
    let size = if page_size == 0 { MAX_PAGE } else { page_size as usize };
    let cancel = call.engine.deadline(call.received, call.timeout);
    let page = call.engine.store().list(&prefix, &page_token, size, &cancel).await?;
    let arrays = page.arrays.iter().map(messages::metadata).collect();
    let unavailable = |UnavailableMount { mount, cause }| v1::UnavailableMount {
        mount,
        code: cause.code().name().into(),
        detail: cause.message().into(),
    };
    let unavailable_mounts = page.unavailable.into_iter().map(unavailable).collect();
    let unreadable = page.unreadable.into_iter().map(messages::unreadable).collect();
    Ok(v1::ListResponse {
        arrays,
        next_page_token: page.next.unwrap_or_default(),
        unavailable_mounts,
        unreadable,
    })
}

fn renew(request: Request<v1::RenewRequest>) -> Result<v1::RenewResponse> {
    let (call, v1::RenewRequest { prefix }) = Call::of(request)?;
    Ok(v1::RenewResponse { renewed: call.engine.store().renew(&prefix)? as u64 })
}

async fn delete(request: Request<v1::DeleteRequest>) -> Result<usize> {
    let (call, v1::DeleteRequest { target, if_version }) = Call::of(request)?;
    let (store, cancel) = (call.engine.store(), call.engine.deadline(call.received, call.timeout));
    match (target, if_version) {
        (Some(Target::Name(name)), _) => store.delete(&name, if_version, cancel).await.map(|()| 1),
        (Some(Target::Prefix(prefix)), None) => store.delete_prefix(&prefix, cancel).await,
        (Some(Target::Prefix(_)), Some(_)) => {
            bail!(InvalidArgument, "\"if_version\" goes only with \"name\"")
        }
        (None, _) => bail!(InvalidArgument, "give either \"name\" or \"prefix\""),
    }
}
