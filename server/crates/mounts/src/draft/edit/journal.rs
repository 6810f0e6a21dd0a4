//! All that is needed to undo a request's edits in one mount, or to tidy up after them.

use std::ops::Range;

use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};
use serde::{Deserialize, Serialize};

use super::document::Document;
use crate::draft::record::RequestId;
use crate::name::{self, DRAFT};
use crate::storage::{Span, Storage};
use crate::zarr::{Files, Keys, MAX_METADATA, METADATA_FILES};

const MAX_JOURNAL: usize = 8 * MAX_METADATA;

#[derive(Default, Deserialize, Serialize)]
pub struct Journal {
    pub arrays: Vec<Edit>,
    /// The metadata of groups that changes with those, from the deepest group up.
    pub groups: Vec<Document>,
}

/// What is done to one array.
#[derive(Deserialize, Serialize)]
pub struct Edit {
    /// Its position in the request's record.
    pub position: usize,
    pub key: String,
    pub kind: Kind,
    /// The metadata that changes. The last is the file that makes the folder an array.
    pub documents: Vec<Document>,
    pub files: NewFiles,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Append,
    Overwrite,
    Delete,
}

/// The chunks or shards that an edit writes, by their numbers in the array as it is to be.
#[derive(Default, Deserialize, Serialize)]
pub struct NewFiles {
    prefixed: bool,
    is_nested: bool,
    counts: Vec<usize>,
    /// Those that may have the keys of files that readers use.
    pub replacing: Range<usize>,
    /// Those that no reader looks for until the metadata changes.
    pub adding: Range<usize>,
}

impl NewFiles {
    /// The `files` from the number `replacing.start` on.
    pub fn new(files: &Files, replacing: Range<usize>) -> Self {
        let (Keys { prefixed, separator }, adding) = (files.keys, replacing.end..files.count());
        Self { prefixed, is_nested: separator == Some('/'), counts: files.counts.to_vec(), replacing, adding }
    }

    /// All the files of the array.
    pub fn files(&self) -> Files {
        let keys = Keys { prefixed: self.prefixed, separator: Some(if self.is_nested { '/' } else { '.' }) };
        Files { keys, counts: self.counts[..].into() }
    }

    /// The keys, in the array's folder, of the files with these `numbers`.
    pub fn keys(&self, numbers: Range<usize>) -> impl Iterator<Item = String> + use<> {
        let files = self.files();
        numbers.flat_map(move |number| files.keys(number))
    }

    /// Whether the file with this `key` is among those that it adds, or would be if the array had more rows. The
    /// journal of a value that grows may not know them all.
    pub fn may_add(&self, key: &str) -> bool {
        let mut files = self.files();
        if let [rows, others @ ..] = &mut files.counts[..] {
            *rows = others.iter().fold(usize::MAX, |rows, &count| rows / count.max(1));
        }
        files.number_of(key).is_some_and(|number| number >= self.adding.start)
    }

    pub fn all(&self) -> Range<usize> {
        self.replacing.start..self.adding.end
    }
}

impl Edit {
    /// Whether its chunks may all have the keys of old ones, and it has two documents, as an overwrite in Zarr v2 has.
    pub fn replaces_all(&self) -> bool {
        self.kind == Kind::Overwrite && self.documents.len() > 1
    }

    /// The key of the folder, beside the array, that holds its new files until they are published and its old ones
    /// afterwards.
    pub fn hidden(&self, id: RequestId) -> String {
        name::join(name::parent(&self.key).0, &format!("{DRAFT}.{id}.{}", self.position))
    }
}

impl Journal {
    pub fn key(id: RequestId) -> String {
        format!("{DRAFT}.{id}.journal")
    }

    pub fn text(&self) -> Result<String> {
        let text = serde_json::to_string(self).expect("a journal has only strings as keys");
        if text.len() > MAX_JOURNAL {
            bail!(
                TooLarge,
                "the metadata that one request changes is past the limit of {}",
                ByteCount(MAX_JOURNAL)
            );
        }
        Ok(text)
    }

    /// The journal of a request, if it has written one. One that would lead a server out of the mount is refused.
    pub fn read(storage: &Storage, id: RequestId, cancel: &Cancel) -> Result<Option<Self>> {
        let found = storage.read(&Self::key(id), Span::AtMost(MAX_JOURNAL), &Memory::unlimited(), cancel)?;
        let Some(found) = found else { return Ok(None) };
        let journal = serde_json::from_slice(&found.bytes).ok().filter(Self::is_valid);
        journal.map(Some).ok_or_else(|| error!(InvalidArgument, "its journal is damaged"))
    }

    pub fn documents(&self) -> impl Iterator<Item = &Document> {
        self.arrays.iter().flat_map(|edit| &edit.documents).chain(&self.groups)
    }

    fn is_valid(&self) -> bool {
        let is_folder = |key: &str| key.is_empty() || name::is_valid(key);
        let is_metadata = |document: &Document| {
            let (folder, file) = name::parent(&document.key);
            is_folder(folder) && name::join(folder, file) == document.key && METADATA_FILES.contains(&file)
        };
        let is_edit = |Edit { key, documents, files, .. }: &Edit| {
            let count = files.counts.iter().try_fold(1, |count: usize, &more| count.checked_mul(more));
            let is_inside = count.is_some_and(|count| files.adding.end.max(files.replacing.end) <= count);
            is_folder(key) && !documents.is_empty() && is_inside
        };
        self.arrays.iter().all(is_edit) && self.documents().all(is_metadata)
    }
}
