//! The `Backups` service.

use std::future::ready;
use std::time::Duration;

use arrayd_proto::v1;
use arrayd_tensor::{Cancel, Result, bail};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::UntilDeadline;
use super::call::{Call, next_message};
use super::errors::{finish, status};
use crate::backup::{self, Backup, Contents, Existing, Options, Outcome};

/// The path of the one call whose upload the server's timeout does not bound.
pub const RESTORE: &str = "/arrayd.v1.Backups/Restore";

type Responses = BoxStream<'static, Result<v1::BackupResponse, Status>>;

/// Writes and reads backups.
pub struct Backups;

#[tonic::async_trait]
impl v1::backups_server::Backups for Backups {
    type BackupStream = Responses;

    async fn backup(&self, request: Request<v1::BackupRequest>) -> Result<Response<Responses>, Status> {
        finish(send(request).await)
    }

    async fn restore(
        &self,
        request: Request<Streaming<v1::RestoreRequest>>,
    ) -> Result<Response<v1::RestoreResponse>, Status> {
        finish(restore(request).await)
    }
}

async fn send(request: Request<v1::BackupRequest>) -> Result<Responses> {
    let (call, v1::BackupRequest { prefix }) = Call::of(request)?;
    let cancel = Cancel::after(call.received, call.timeout.unwrap_or(Duration::MAX));
    let backup = Backup::take(call.engine, &prefix).await?;
    let Contents { arrays, programs, bytes } = backup.contents();
    let mut contents = Some(v1::BackupContents { arrays: arrays as u64, programs: programs as u64, bytes });
    let messages =
        backup.into_stream().map_ok(move |data| v1::BackupResponse { contents: contents.take(), data });
    Ok(UntilDeadline::new(messages.map_err(status).boxed(), cancel).boxed())
}

async fn restore(request: Request<Streaming<v1::RestoreRequest>>) -> Result<v1::RestoreResponse> {
    let (call, mut messages) = Call::of(request)?;
    let Some(v1::RestoreRequest { prefix, existing, dry_run, data }) = next_message(&mut messages).await?
    else {
        bail!(InvalidArgument, "a restore needs at least one message")
    };
    let existing = match v1::Existing::try_from(existing) {
        Ok(v1::Existing::Refuse) => Existing::Refuse,
        Ok(v1::Existing::Keep) => Existing::Keep,
        Ok(v1::Existing::Replace) => Existing::Replace,
        Err(_) => bail!(InvalidArgument, "existing must be REFUSE, KEEP or REPLACE, not {existing}"),
    };
    let rest = stream::try_unfold(messages, async |mut messages| {
        Ok(next_message(&mut messages).await?.map(|message| (message.data, messages)))
    });
    let pieces = stream::once(ready(Ok(data))).chain(rest).boxed();
    let Outcome { created, replaced, unchanged, kept, kept_names } =
        backup::restore(&call.engine, pieces, Options { prefix, existing, dry_run }).await?;
    Ok(v1::RestoreResponse { created, replaced, unchanged, kept, kept_names })
}
