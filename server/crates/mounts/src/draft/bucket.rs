//! Builds an array on S3, which has no rename. The chunks go straight to their final keys, and the request
//! that creates the claim object in the array's folder owns those keys.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use arrayd_tensor::{Cancel, Result, bail};
use bytes::Bytes;
use crc_fast::{CrcAlgorithm, checksum};
use serde::{Deserialize, Serialize};

use super::group::is_own;
use super::objects::{put_new, read};
use super::record::{Record, Records, RequestId, to_json};
use super::recovery::POLL;
use super::staging::Staging;
use super::target::{Target, check_group, taken};
use crate::name::{self, DRAFT};
use crate::storage::Bucket;

/// How long an upload is still waited for after its request's deadline.
const GRACE: Duration = Duration::from_secs(5);

/// A draft whose record is not in this mount counts as abandoned once nothing in it is younger than this.
const IDLE: Duration = Duration::from_secs(300);

/// How long an edit waits for a claim whose record is not in its mount.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize, Serialize)]
struct Claim {
    request: RequestId,
    /// The array's key in the writer's mount. If a reader finds the claim under the same key, the two mounts
    /// have the same root, and so the reader would see the writer's record.
    key: String,
    owns: Owns,
}

/// What the claim's request may remove from the array's folder, if it does not commit.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Owns {
    Nothing,
    /// The chunks, but only while the folder has no `zarr.json`.
    Chunks,
    /// The chunks, and a `zarr.json` with this checksum. Any other `zarr.json` comes from a writer that
    /// ignores claims, and then nothing is removed.
    Array(u64),
}

pub struct BucketStaging {
    bucket: Arc<Bucket>,
    id: RequestId,
    /// The array's key.
    key: String,
}

/// A cancellation token for an upload, which allows it [`GRACE`] beyond the request's deadline. An upload
/// that was broken off could still arrive after its draft had been removed.
pub fn uninterrupted(cancel: &Cancel) -> Result<Cancel> {
    cancel.check()?;
    let now = Instant::now();
    let extend = |deadline: Instant| Cancel::after(now, deadline.saturating_duration_since(now) + GRACE);
    Ok(cancel.deadline().map(extend).unwrap_or_default())
}

fn digest(metadata: &[u8]) -> u64 {
    checksum(CrcAlgorithm::Crc64Nvme, metadata)
}

fn read_claim(bucket: &Arc<Bucket>, key: &str, cancel: &Cancel) -> Result<Option<Claim>> {
    // The first release wrote nothing but a random id.
    let bare = |text: &[u8]| {
        Some(Claim {
            request: RequestId::parse(str::from_utf8(text).ok()?)?,
            key: String::new(),
            owns: Owns::Chunks,
        })
    };
    let text = read(bucket, &name::join(key, DRAFT), cancel)?;
    Ok(text.and_then(|text| serde_json::from_slice(&text).ok().or_else(|| bare(&text))))
}

/// The request that claims an unpublished draft at `key`, if the draft may be abandoned. The caller must
/// still check that this mount has no record of that request.
pub fn claimant(bucket: &Arc<Bucket>, key: &str, cancel: &Cancel) -> Result<Option<RequestId>> {
    let Some(claim) = read_claim(bucket, key, cancel)? else { return Ok(None) };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let idle_since = now.saturating_sub(IDLE).as_secs() as i64;
    let mut is_abandoned = true;
    bucket.scan(key, ["", ""], true, cancel, |file, object| {
        let is_idle = object.is_some_and(|object| object.last_modified.timestamp() < idle_since);
        is_abandoned = file != "zarr.json" && (claim.key == key || is_idle);
        Ok(is_abandoned)
    })?;
    Ok(is_abandoned.then_some(claim.request))
}

/// Whether the folder at `key` has the claim of request `id`.
pub fn has_claim(bucket: &Arc<Bucket>, id: RequestId, key: &str, cancel: &Cancel) -> Result<bool> {
    Ok(read_claim(bucket, key, cancel)?.is_some_and(|claim| claim.request == id))
}

/// Claims the array at `key` for an edit, once no other request does.
pub fn claim_existing(
    bucket: &Arc<Bucket>,
    id: RequestId,
    key: &str,
    records: &Records,
    cancel: &Cancel,
) -> Result<()> {
    let (own, start) =
        (to_json(&Claim { request: id, key: key.into(), owns: Owns::Nothing }), Instant::now());
    while !put_new(bucket, &name::join(key, DRAFT), own.clone(), &uninterrupted(cancel)?)? {
        // A request removes its claims before its record, so a claim that outlasts the record is abandoned.
        if let Some(other) = read_claim(bucket, key, cancel)?
            && (other.key == key || matches!(other.owns, Owns::Chunks))
            && records.plan(other.request, cancel)?.is_none()
            && has_claim(bucket, other.request, key, cancel)?
        {
            bucket.delete([name::join(key, DRAFT)], cancel)?;
        } else if start.elapsed() > PATIENCE {
            bail!(Conflict, "another server is writing it; if none is, remove {DRAFT:?} from its folder");
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}

impl BucketStaging {
    pub fn new(bucket: &Arc<Bucket>, id: RequestId, key: &str) -> Self {
        Self { bucket: bucket.clone(), id, key: key.into() }
    }

    fn key(&self, file: &str) -> String {
        name::join(&self.key, file)
    }

    fn own_claim(&self, cancel: &Cancel) -> Result<Option<Claim>> {
        Ok(read_claim(&self.bucket, &self.key, cancel)?.filter(|claim| claim.request == self.id))
    }

    /// Whether `folder` has no key but `file`.
    fn has_only(&self, folder: &str, file: &str, cancel: &Cancel) -> Result<bool> {
        let mut only = true;
        self.bucket.scan(folder, ["", ""], true, cancel, |key, _| {
            only = key == file;
            Ok(only)
        })?;
        Ok(only)
    }

    fn remove_chunks(&self, record: &dyn Record, cancel: &Cancel) -> Result<()> {
        let mut keys = Vec::new();
        self.bucket.scan(&self.key, ["c", ""], true, cancel, |key, _| {
            keys.extend((name::split(key).0 == "c").then(|| self.key(key)));
            if keys.len() == Bucket::PAGE {
                record.check()?;
                self.bucket.delete(keys.drain(..), cancel)?;
            }
            Ok(true)
        })?;
        record.check()?;
        self.bucket.delete(keys, cancel)
    }
}

impl Staging for BucketStaging {
    fn begin(&mut self, _: &Target, metadata: &[u8], cancel: &Cancel) -> Result<()> {
        // Another writer may have created an array here since the name was found free. So the claim owns
        // nothing until the folder has been seen to hold only the claim.
        let claim = Claim { request: self.id, key: self.key.clone(), owns: Owns::Nothing };
        if !put_new(&self.bucket, &self.key(DRAFT), to_json(&claim), &uninterrupted(cancel)?)? {
            bail!(Conflict, "another request is writing it");
        }
        if !self.has_only(&self.key, DRAFT, cancel)? {
            return Err(taken());
        }
        self.revise(metadata, cancel)
    }

    fn revise(&self, metadata: &[u8], cancel: &Cancel) -> Result<()> {
        let claim = Claim { request: self.id, key: self.key.clone(), owns: Owns::Array(digest(metadata)) };
        self.put(DRAFT, to_json(&claim), cancel)
    }

    fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        self.bucket.put(&self.key(key), bytes, &uninterrupted(cancel)?)
    }

    fn publish(&self, target: &Target, metadata: Bytes, cancel: &Cancel) -> Result<()> {
        if self.own_claim(cancel)?.is_none() {
            bail!(Conflict, "its folder was cleared or taken over while it was being written");
        }
        for group in &target.groups {
            if !self.bucket.put_new(&name::join(group, "zarr.json"), target.group_document(group), cancel)? {
                check_group(&target.storage, group, cancel)?;
            }
        }
        let is_published = put_new(&self.bucket, &self.key("zarr.json"), metadata, &uninterrupted(cancel)?)?;
        if is_published { Ok(()) } else { Err(taken()) }
    }

    fn remove_claim(&self, cancel: &Cancel) -> Result<()> {
        self.bucket.delete(self.own_claim(cancel)?.map(|_| self.key(DRAFT)), cancel)
    }

    fn remove(&self, record: &dyn Record, cancel: &Cancel) -> Result<bool> {
        let Some(claim) = self.own_claim(cancel)? else { return Ok(false) };
        let published = read(&self.bucket, &self.key("zarr.json"), cancel)?.map(|text| digest(&text));
        let is_own = match claim.owns {
            Owns::Nothing => false,
            Owns::Chunks => published.is_none(),
            Owns::Array(own) => published.is_none_or(|published| published == own),
        };
        if is_own {
            self.bucket.delete(published.map(|_| self.key("zarr.json")), cancel)?;
            self.remove_chunks(record, cancel)?;
        }
        record.check()?;
        self.bucket.delete([self.key(DRAFT)], cancel).map(|()| true)
    }

    fn remove_empty_group(&self, key: &str, cancel: &Cancel) -> Result<()> {
        let metadata = name::join(key, "zarr.json");
        let is_empty = self.has_only(key, "zarr.json", cancel)?
            && read(&self.bucket, &metadata, cancel)?.is_some_and(|found| is_own(&found));
        self.bucket.delete(is_empty.then_some(metadata), cancel)
    }
}
