//! The objects under a prefix of an S3 bucket.

use std::sync::Arc;
use std::time::Duration;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Result, bail, error};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::{self, Path};
use object_store::{
    Error as S3Error, GetOptions, GetRange, GetResult, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode,
};
use tokio::time::timeout;

use super::client::{Client, SLOW};
use super::entries::{Entries, Occupant};
use super::network::Network;
use super::object::{Got, Object, Span, changed};
use super::replies::{Sent, Truncated, failure, is_absent};
use super::settings::Settings;
use super::version_token::{VersionToken, now};
use crate::name;

const MAX_KEY: usize = 1024;

pub struct Bucket {
    client: Client,
    prefix: String,
    network: Arc<Network>,
}

// Prints no fields, since the clients hold credentials.
impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Bucket")
    }
}

impl Bucket {
    /// The most keys in one reply to a listing.
    pub const PAGE: usize = 1000;

    /// `place` is `BUCKET` or `BUCKET/PREFIX`, and perhaps a `?` and settings.
    pub fn new(place: &str, instance_credentials: bool, network: Arc<Network>) -> Result<Self> {
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        let (bucket, prefix) = name::split(place.trim_end_matches('/'));
        let is_bucket =
            name::is_valid(bucket) && bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !is_bucket || !(prefix.is_empty() || name::is_valid(prefix)) {
            bail!(InvalidArgument, "its location is not of the form s3://BUCKET/PREFIX");
        }
        let client = Client::new(bucket, Settings::parse(query)?, instance_credentials)?;
        Ok(Self { client, prefix: prefix.into(), network })
    }

    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>, cancel: &Cancel) -> Result<T> {
        self.network.wait(work, cancel)
    }

    fn path(&self, key: &str) -> Result<Path> {
        let path =
            Path::parse(name::join(&self.prefix, key)).ok().filter(|path| path.as_ref().len() <= MAX_KEY);
        path.ok_or_else(|| error!(InvalidArgument, "S3 cannot have such a key"))
    }

    pub async fn get(
        &self,
        key: &str,
        span: &Span,
        known: Option<&VersionToken>,
        memory: &Memory,
    ) -> Result<Got> {
        let Ok(path) = self.path(key) else { return Ok(Got::Absent) };
        let range = match span {
            Span::AtMost(_) => None,
            Span::First(len) => Some(GetRange::Bounded(0..*len as u64)),
            Span::Last(len) => Some(GetRange::Suffix(*len as u64)),
            Span::Range(range) => Some(GetRange::Bounded(range.clone())),
        };
        let options = GetOptions {
            range,
            if_none_match: known.and_then(VersionToken::etag).map(String::from),
            ..Default::default()
        };
        // A body that stalls or breaks is fetched once more, and the second try waits until the deadline.
        for patience in [SLOW, Duration::MAX] {
            let reply = self.client.read(async |s3| s3.store.get_opts(&path, options.clone()).await).await;
            let reply = match (reply, known) {
                (Ok(reply), _) => reply,
                (Err(S3Error::NotModified { .. }), Some(known)) => return Ok(Got::Unchanged(known.clone())),
                (Err(cause), _) if is_absent(&cause) => return Ok(Got::Absent),
                (Err(cause), _) => return Err(failure(cause)),
            };
            if let Some(object) = receive(reply, span, patience, memory).await? {
                return Ok(Got::Object(object));
            }
        }
        bail!(Unavailable, "the reply from S3 stalled or was cut short")
    }

    pub async fn version_token(&self, key: &str) -> Result<Option<VersionToken>> {
        let Ok(path) = self.path(key) else { return Ok(None) };
        match self.client.read(async |s3| s3.store.head(&path).await).await {
            Ok(object) => Ok(Some(VersionToken::of_object(&object))),
            Err(cause) if is_absent(&cause) => Ok(None),
            Err(cause) => Err(failure(cause)),
        }
    }

    /// Shows `visit` the keys in `folder` that start with `prefix` and sort after `from`, relative to
    /// it, until it returns false. Unless `deep`, a folder stands for its keys, and has no metadata.
    pub fn scan(
        &self,
        folder: &str,
        [prefix, from]: [&str; 2],
        deep: bool,
        cancel: &Cancel,
        mut visit: impl FnMut(&str, Option<&ObjectMeta>) -> Result<bool>,
    ) -> Result<()> {
        let base = name::join(&self.prefix, &name::join(folder, ""));
        let prefix = format!("{base}{prefix}");
        let prefix = Some(prefix.as_str()).filter(|prefix| !prefix.is_empty());
        let mut options = PaginatedListOptions {
            offset: (!from.is_empty()).then(|| format!("{base}{from}")),
            delimiter: (!deep).then_some("/".into()),
            ..Default::default()
        };
        let mut size = Self::PAGE;
        loop {
            options.max_keys = Some(size);
            let page = self.client.read(async |s3| s3.store.list_paginated(prefix, options.clone()).await);
            let page = match self.wait(async { Ok(page.await) }, cancel)? {
                Ok(page) => page,
                // object_store rejects a whole page for one invalid key, such as `a//b`. Halve the page until
                // it holds only that key, and then continue after it.
                Err(S3Error::InvalidPath { .. }) if size > 1 => {
                    size /= 2;
                    continue;
                }
                Err(S3Error::InvalidPath {
                    source: path::Error::EmptySegment { path } | path::Error::BadSegment { path, .. },
                }) if options.offset.as_ref().is_none_or(|offset| *offset < path) => {
                    let past =
                        if path.ends_with('/') && !deep { format!("{path}{}", char::MAX) } else { path };
                    (options.offset, options.page_token, size) = (Some(past), None, Self::PAGE);
                    continue;
                }
                Err(cause) => return Err(failure(cause)),
            };
            let folders = page.result.common_prefixes.iter().map(|path| (path, None));
            for (path, object) in
                page.result.objects.iter().map(|object| (&object.location, Some(object))).chain(folders)
            {
                if let Some(key) = path.as_ref().strip_prefix(&base)
                    && !visit(key, object)?
                {
                    return Ok(());
                }
            }
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_some() {
                continue;
            }
            // Some services give no token although more keys follow, so a full page is never taken for the last.
            let ListResult { objects, common_prefixes, extensions } = &page.result;
            if extensions.get::<Truncated>().is_none() && objects.len() + common_prefixes.len() < Self::PAGE {
                return Ok(());
            }
            let past_folders = common_prefixes.iter().map(|path| format!("{path}/{}", char::MAX));
            let last = objects.iter().map(|object| object.location.to_string()).chain(past_folders).max();
            if last <= options.offset {
                bail!(Unavailable, "S3 cut a listing short, and does not continue it");
            }
            options.offset = last;
        }
    }

    pub fn entries(
        &self,
        key: &str,
        prefix: &str,
        from: &str,
        entries: &mut Entries,
        cancel: &Cancel,
    ) -> Result<()> {
        // SeaweedFS compares the start of a listing with a folder's name without its slash, and would skip a
        // folder whose name is a prefix of `from`. So start a little earlier: for `run5.b`, at `run`.
        let mut stem = from.split(|c| c <= '/').next().unwrap_or_default().chars();
        stem.next_back();
        self.scan(key, [prefix, stem.as_str()], false, cancel, |name, object| {
            entries.push(name, object.is_none(), false, object.map(VersionToken::of_object)).map(|()| true)
        })
    }

    pub fn occupant(&self, key: &str, cancel: &Cancel) -> Result<Occupant> {
        let mut occupant = Occupant::Nothing;
        self.scan(key, ["", ""], true, cancel, |_, _| {
            occupant = Occupant::Folder;
            Ok(false)
        })?;
        let is_file = occupant == Occupant::Nothing
            && !key.is_empty()
            && self.wait(self.version_token(key), cancel)?.is_some_and(|token| token.size() > 0);
        Ok(if is_file { Occupant::File } else { occupant })
    }

    pub fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        let path = self.path(key)?;
        let put = self.client.send(async |s3| s3.uploader.put(&path, bytes.clone().into()).await);
        self.wait(async { put.await.map(drop).map_err(failure) }, cancel)
    }

    /// Writes a small object unless there is one, and says whether it did.
    pub fn put_new(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<bool> {
        let path = self.path(key)?;
        let put = self
            .client
            .send(async |s3| s3.store.put_opts(&path, bytes.clone().into(), PutMode::Create.into()).await);
        match self.wait(async { Ok(put.await) }, cancel)? {
            Ok(_) => Ok(true),
            Err(S3Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(failure(cause)),
        }
    }

    /// Copies an object within the bucket, without fetching it.
    pub fn copy(&self, from: &str, to: &str, cancel: &Cancel) -> Result<()> {
        let (from, to) = (self.path(from)?, self.path(to)?);
        let copy = self.client.send(async |s3| s3.uploader.copy(&from, &to).await);
        self.wait(async { copy.await.map_err(failure) }, cancel)
    }

    pub fn delete(&self, keys: impl IntoIterator<Item = String>, cancel: &Cancel) -> Result<()> {
        let paths = keys.into_iter().map(|key| self.path(&key)).collect::<Result<Vec<_>>>()?;
        let deleted = self.client.send(async |s3| {
            let deleted = s3.store.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
            deleted.try_for_each(async |_| Ok(())).await
        });
        self.wait(async { deleted.await.map_err(failure) }, cancel)
    }
}

/// The body of a reply, or `None` if it breaks off or pauses for longer than `patience`.
async fn receive(
    reply: GetResult,
    span: &Span,
    patience: Duration,
    memory: &Memory,
) -> Result<Option<Object>> {
    let token = VersionToken::of_object(&reply.meta);
    let read_at = reply.extensions.get::<Sent>().map_or_else(now, |sent| sent.0);
    let range = span.within(token.size())?;
    let mut bytes = memory.alloc((range.end - range.start) as usize)?;
    let (mut body, mut rest) = (reply.into_stream(), &mut bytes[..]);
    while let Ok(Ok(Some(piece))) = timeout(patience, body.try_next()).await {
        rest.split_off_mut(..piece.len()).ok_or_else(changed)?.copy_from_slice(&piece);
    }
    let is_whole = rest.is_empty();
    Ok(is_whole.then(|| Object { bytes, is_reliable: token.is_reliable(), token, read_at }))
}
