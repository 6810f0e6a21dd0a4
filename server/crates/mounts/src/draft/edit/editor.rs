//! The steps of an edit, which folders and buckets implement in different ways.

use std::fs::File;

use arrayd_tensor::{Cancel, Result};
use bytes::Bytes;

use super::document::Document;
use super::journal::Edit;
use crate::draft::record::{Record, Records};

/// Changes one request's arrays in one mount. All of its state is in storage, so any server can finish its work.
pub trait Editor: Send + Sync {
    /// Keeps out the edits of servers that mount another folder above the array at `key`, and so see other records. A
    /// lock that is a file lasts while that is open.
    fn lock(&self, key: &str, deletes: bool, records: &Records, cancel: &Cancel) -> Result<Option<File>>;

    /// Replaces or removes a small file, in one step.
    fn put_text(&self, key: &str, text: Option<&str>, cancel: &Cancel) -> Result<()>;

    /// Removes what an interrupted [`put_text`](Self::put_text) of `key` has left.
    fn tidy_text(&self, key: &str) -> Result<()>;

    /// Makes room for the new files.
    fn begin(&self, edit: &Edit) -> Result<()>;

    /// Writes the new file with this `number`, where no reader sees it.
    fn put(&self, edit: &Edit, number: usize, bytes: Bytes, cancel: &Cancel) -> Result<()>;

    /// Makes the edit visible.
    fn publish(&self, edit: &Edit, record: &dyn Record, cancel: &Cancel) -> Result<()>;

    /// Takes back as much as has been published, and says whether it could. It leaves alone an array whose metadata
    /// another program has written since.
    fn undo(&self, edit: &Edit, record: &dyn Record, cancel: &Cancel) -> Result<bool>;

    /// Removes the files that are no longer needed.
    fn tidy(&self, edit: &Edit, has_committed: bool, record: &dyn Record, cancel: &Cancel) -> Result<()>;

    /// Removes the folder at `key`, if it is empty.
    fn remove_folder(&self, key: &str) -> Result<()>;

    /// Gives a document its old text again if it has its new one, as `now`. Says whether it then has the old one.
    fn restore(&self, document: &Document, now: Option<String>, cancel: &Cancel) -> Result<bool> {
        if now == document.after {
            return self.put_text(&document.key, document.before.as_deref(), cancel).map(|()| true);
        }
        Ok(now == document.before)
    }
}
