//! The steps of one array's life as a draft, which folders and buckets take in different ways.

use arrayd_tensor::{Cancel, Result};
use bytes::Bytes;

use super::bucket::BucketStage;
use super::folder::FolderStage;
use super::record::{Record, RequestId};
use super::site::Site;
use crate::storage::Storage;

/// The metadata of a group that is made for a new array. No other writer spells it just so.
pub const GROUP: &[u8] = br#"{"zarr_format": 3, "node_type": "group", "attributes": {}}"#;

/// Where an array is put together. All of its state is in storage.
pub trait Stage: Send + Sync {
    /// Makes the draft and its claim. `metadata` is what will be published.
    fn begin(&mut self, site: &Site, metadata: &[u8], cancel: &Cancel) -> Result<()>;

    /// Writes the file with this key in the array's folder.
    fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()>;

    /// Makes the missing groups, and then the array visible.
    fn publish(&self, site: &Site, metadata: Bytes, cancel: &Cancel) -> Result<()>;

    /// Removes the claim, if it is the request's, and leaves the array.
    fn keep(&self, cancel: &Cancel) -> Result<()>;

    /// Removes the draft, published or not, while `record` is held. Says whether there was one.
    fn remove(&self, record: &dyn Record, cancel: &Cancel) -> Result<bool>;

    /// Removes the group at `key` if it has the metadata [`GROUP`] and nothing else.
    fn remove_empty_group(&self, key: &str, cancel: &Cancel) -> Result<()>;
}

/// The stage of the array at `key`, which has this `position` in the record of request `id`.
pub fn of(storage: &Storage, id: RequestId, position: usize, key: &str) -> Box<dyn Stage> {
    match storage {
        Storage::Folder(root) => Box::new(FolderStage::new(root, id, position, key)),
        Storage::Bucket(bucket) => Box::new(BucketStage::new(bucket, id, key)),
    }
}
