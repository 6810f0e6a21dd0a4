//! Reads and creates the small objects on S3 that claims and records are made of.

use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Result};
use bytes::Bytes;

use crate::storage::{Bucket, Span, Storage};
use crate::zarr::MAX_METADATA;

/// A small object, if there is one.
pub fn read(bucket: &Arc<Bucket>, key: &str, cancel: &Cancel) -> Result<Option<Vec<u8>>> {
    let storage = Storage::Bucket(bucket.clone());
    let found = storage.read(key, Span::AtMost(MAX_METADATA), &Memory::unlimited(), cancel)?;
    Ok(found.map(|found| found.bytes.to_vec()))
}

/// Writes an object unless it exists, and says whether it now holds `bytes`. Comparing the contents makes
/// this safe to retry: a second try finds what the first one wrote.
pub fn put_new(bucket: &Arc<Bucket>, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<bool> {
    Ok(bucket.put_new(key, bytes.clone(), cancel)?
        || read(bucket, key, cancel)?.is_some_and(|found| found == bytes))
}
