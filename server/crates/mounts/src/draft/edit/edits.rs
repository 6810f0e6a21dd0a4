//! A request's edits in one mount.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, bail};
use bytes::Bytes;
use parking_lot::Mutex;

use super::bucket::BucketEditor;
use super::document::current;
use super::editor::Editor;
use super::existing::Existing;
use super::folder::FolderEditor;
use super::groups::Groups;
use super::journal::{Edit, Journal, Kind, NewFiles};
use crate::draft::record::{Record, Records, RequestId};
use crate::storage::{Span, Storage, VersionToken};
use crate::zarr::{Changes, Metadata, Publishing, with_shape};
use crate::{name, parallel};

pub struct Edits {
    pub(super) id: RequestId,
    pub(super) storage: Storage,
    editor: Box<dyn Editor>,
    journal: Journal,
    pub groups: Groups,
    /// The chunks that have been read to be rewritten, and the version tokens that they had.
    read: Mutex<Vec<(String, Option<VersionToken>)>>,
}

fn editor(storage: &Storage, id: RequestId) -> Box<dyn Editor> {
    match storage {
        Storage::Folder(root) => Box::new(FolderEditor { root: root.clone(), id }),
        Storage::Bucket(bucket) => Box::new(BucketEditor { bucket: bucket.clone(), id }),
        Storage::Zip(_) => unreachable!("no mount is a zip archive"),
    }
}

impl Edits {
    pub fn new(storage: &Storage, id: RequestId) -> Self {
        let (journal, groups, read) = Default::default();
        Self { id, storage: storage.clone(), editor: editor(storage, id), journal, groups, read }
    }

    /// Locks the array at `key` and reads its metadata, if there is one. `deletes` says what it is locked for.
    pub fn find(
        &self,
        key: &str,
        deletes: bool,
        records: &Records,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Option<(Existing, Option<File>)>> {
        if Existing::find(&self.storage, key, memory, cancel)?.is_none() {
            return Ok(None);
        }
        let lock = self.editor.lock(key, deletes, records, cancel)?;
        match Existing::find(&self.storage, key, memory, cancel)? {
            Some(existing) => Ok(Some((existing, lock))),
            None => bail!(Conflict, "it was removed while this request waited for it"),
        }
    }

    /// Adds an edit, and gives its number.
    pub(super) fn add(&mut self, edit: Edit) -> usize {
        self.journal.arrays.push(edit);
        self.journal.arrays.len() - 1
    }

    /// Gives an append or an overwrite the shape of `metadata`. An append replaces the files from `first_file` on.
    pub fn resize(&mut self, edit: usize, metadata: &Metadata, first_file: Option<usize>) -> Result<()> {
        let edit = &mut self.journal.arrays[edit];
        let (files, end) = (metadata.files(), edit.files.replacing.end);
        let replacing = if edit.replaces_all() { 0..files.count() } else { first_file.unwrap_or(end)..end };
        edit.files = NewFiles::new(&files, replacing);
        let Some(document) = edit.documents.last_mut() else { return Ok(()) };
        document
            .set(&with_shape(document.after.as_deref().unwrap_or_default(), &metadata.grid.shape)?, self.id)
    }

    /// Writes the journal, as it must be before the first chunk is written, and again after a [`resize`](Self::resize).
    pub fn write_journal(&mut self, cancel: &Cancel) -> Result<()> {
        let arrays: Vec<_> = self.journal.arrays.iter().flat_map(|edit| &edit.documents).collect();
        self.journal.groups = self.groups.changed(&arrays, self.id)?;
        if self.journal.documents().next().is_none() {
            return Ok(());
        }
        self.editor.put_text(&Journal::key(self.id), Some(&self.journal.text()?), cancel)?;
        self.journal.arrays.iter().try_for_each(|edit| self.editor.begin(edit))
    }

    /// Reads the file that the new one with this `number` is to replace.
    pub fn read_old(
        &self,
        edit: usize,
        number: usize,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Option<BufferMut>> {
        let Edit { key, files, .. } = &self.journal.arrays[edit];
        let Some(key) = files.keys(number..number + 1).map(|file| name::join(key, &file)).next() else {
            return Ok(None);
        };
        let (bytes, token) = self
            .storage
            .read(&key, Span::AtMost(usize::MAX), memory, cancel)?
            .map(|old| (old.bytes, old.token))
            .unzip();
        self.read.lock().push((key, token));
        Ok(bytes)
    }

    pub fn put(&self, edit: usize, number: usize, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        self.editor.put(&self.journal.arrays[edit], number, bytes, cancel)
    }

    /// Fails if another program has written any file that the edits replace.
    pub fn check_unchanged(&self, cancel: &Cancel) -> Result<()> {
        let mut files = self.read.lock().clone();
        files.extend(self.journal.documents().map(|document| (document.key.clone(), document.token.clone())));
        let check = |(key, token): &(String, Option<VersionToken>)| {
            if self.storage.version_token(key, cancel)? != *token {
                bail!(Conflict, "another program has changed {key:?} in the mount while this request ran");
            }
            Ok(())
        };
        parallel::map(&files, self.storage.is_remote(), check).map(drop)
    }

    /// Makes the edits visible. Until the results are dropped, readers that notice one of them wait.
    pub fn publish(
        &self,
        changes: &Arc<Changes>,
        record: &dyn Record,
        cancel: &Cancel,
    ) -> Result<Vec<Publishing>> {
        let publishing = self
            .journal
            .arrays
            .iter()
            .map(|edit| changes.publish(&edit.key, edit.kind == Kind::Append))
            .collect();
        parallel::map(&self.journal.arrays, self.storage.is_remote(), |edit| {
            cancel.check()?;
            self.editor
                .publish(edit, record, cancel)
                .map_err(|error| error.about(format_args!("{:?} in its mount", edit.key)))
        })?;
        for document in &self.journal.groups {
            record.check()?;
            self.editor.put_text(&document.key, document.after.as_deref(), cancel)?;
        }
        Ok(publishing)
    }
}

/// Whether a request may have published edits in this mount.
pub fn has_begun(storage: &Storage, id: RequestId, cancel: &Cancel) -> Result<bool> {
    storage.has(&Journal::key(id), cancel)
}

/// Keeps a request's edits if it has committed, and otherwise takes them back. Gives the positions of the edited arrays in
/// its record.
pub fn close(
    storage: &Storage,
    id: RequestId,
    has_committed: bool,
    record: &dyn Record,
    cancel: &Cancel,
) -> Result<HashSet<usize>> {
    let (editor, key) = (editor(storage, id), Journal::key(id));
    editor.tidy_text(&key)?;
    let Some(journal) = Journal::read(storage, id, cancel)? else { return Ok(HashSet::new()) };
    let warn = |key: &str| {
        tracing::warn!(
            "{key:?} was written by another program after the unfinished save {id}, and is left as it is"
        )
    };
    journal.documents().try_for_each(|document| editor.tidy_text(&document.key))?;
    for document in journal.groups.iter().rev().filter(|_| !has_committed) {
        let now = current(storage, &document.key, cancel)?;
        record.check()?;
        if !editor.restore(document, now, cancel)? {
            warn(&document.key);
        }
    }
    parallel::map(&journal.arrays, storage.is_remote(), |edit| {
        if !has_committed && !editor.undo(edit, record, cancel)? {
            warn(&edit.key);
        }
        editor.tidy(edit, has_committed, record, cancel)
    })?;
    for document in journal.groups.iter().filter(|document| has_committed && document.after.is_none()) {
        editor.remove_folder(name::parent(&document.key).0)?;
    }
    record.check()?;
    editor.put_text(&key, None, cancel)?;
    Ok(journal.arrays.iter().map(|edit| edit.position).collect())
}
