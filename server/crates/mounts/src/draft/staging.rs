//! The steps of writing one draft, which folders and buckets implement in different ways.

use arrayd_tensor::{Cancel, Result};
use bytes::Bytes;

use super::record::Record;
use super::target::Target;

/// The staging area in which one array is put together. All of its state is in storage, so any server can
/// finish or remove it.
pub trait Staging: Send + Sync {
    /// Makes the draft and its claim. `metadata` is what will be published.
    fn begin(&mut self, target: &Target, metadata: &[u8], cancel: &Cancel) -> Result<()>;

    /// Says that other `metadata` will be published.
    fn revise(&self, metadata: &[u8], cancel: &Cancel) -> Result<()>;

    /// Writes the file with this key in the array's folder.
    fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()>;

    /// Makes the missing groups, and then the array visible.
    fn publish(&self, target: &Target, metadata: Bytes, cancel: &Cancel) -> Result<()>;

    /// Removes the claim, if it is the request's, and leaves the array.
    fn remove_claim(&self, cancel: &Cancel) -> Result<()>;

    /// Removes the draft, published or not, while `record` is held. Says whether there was one.
    fn remove(&self, record: &dyn Record, cancel: &Cancel) -> Result<bool>;

    /// Removes the group at `key` if arrayd made it, and it holds nothing.
    fn remove_empty_group(&self, key: &str, cancel: &Cancel) -> Result<()>;
}
